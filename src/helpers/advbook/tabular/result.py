"""What an attack found."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.budgets import budget_position
from advbook.tabular.schema.frames import rewritten
from advbook.tabular.schema.schema import Schema

NOT_ROBUST = ("invalid_input", "misclassified", "broken")


class Findings:
    """For each row: its encoded example, or else the row itself, and the least budget that broke it."""

    def __init__(self, points: Tensor) -> None:
        self.points, self.correct = points, np.zeros(len(points), bool)
        self.budgets, self.norms = np.full(len(points), np.inf), np.zeros(len(points))
        self.proved = np.zeros(len(points))  # the largest budget at which it is known to be safe
        self.bounds = np.zeros(len(points))  # from a bisection
        self.before, self.after = np.full(
            (2, len(points)), np.nan
        )  # the decisions on the row and on its example


@dataclass(frozen=True, repr=False, eq=False)
class AttackResult:
    """The verdict on each row at each budget, and the examples behind it.

    Attributes:
        schema: The schema that the attack kept to.
        rows: The rows as they were given.
        epsilons: The budgets, in rising order.
        violations: True where a row fails a check, with a column for each check that some row fails.
            Those rows were not attacked, and count on neither side of `robust_accuracy`.
    """

    schema: Schema
    rows: pd.DataFrame
    epsilons: tuple[float, ...]
    violations: pd.DataFrame
    _findings: Findings
    _robust: ClassVar[tuple[str, ...]] = ("not_broken",)

    def _unbroken(self, epsilon: float) -> np.ndarray | str:
        return self._robust[0]

    def _share(self, statuses: Sequence[str]) -> pd.Series:
        counted = self.table[self.table["status"] != "invalid_input"]
        shares = counted["status"].isin(statuses).groupby(counted["epsilon"]).mean()
        return shares.reindex(pd.Index(self.epsilons, name="epsilon"))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A line for each row and budget, with `row` (its index label), `epsilon`, `norm` and `status`.

        `status` is `invalid_input`, `misclassified`, `broken` or `not_broken`. An unchanged row has norm 0.
        """
        found, invalid, parts = self._findings, self.violations.to_numpy(bool).any(1), []
        for epsilon in self.epsilons:
            broken = found.budgets <= epsilon
            status = np.select([invalid, ~found.correct, broken], NOT_ROBUST, self._unbroken(epsilon))
            part = {"row": self.rows.index.to_flat_index(), "epsilon": epsilon, "norm": found.norms * broken}
            parts.append(pd.DataFrame(part).assign(status=status))
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def robust_accuracy(self) -> pd.Series:
        """By budget, the share of `not_broken` among the valid rows. It is an upper bound on the true share."""
        return self._share(self._robust).rename("robust_accuracy")

    def adversarial(self, epsilon: float) -> pd.DataFrame:
        """The rows as attacked at one of the budgets. A row that was not broken is unchanged."""
        broken = self._findings.budgets <= self.epsilons[budget_position(epsilon, self.epsilons)]
        return rewritten(self.schema, self.rows, self._findings.points, broken)

    @property
    def counts(self) -> pd.DataFrame:
        """By budget, how many rows have each status."""
        counts = pd.crosstab(self.table["epsilon"], self.table["status"])
        return counts.reindex(columns=[*NOT_ROBUST, *self._robust], fill_value=0).rename_axis(columns=None)

    def __repr__(self) -> str:
        return self.counts.join(self.robust_accuracy).to_string()


def merged(result: AttackResult, other: AttackResult, positions: np.ndarray) -> AttackResult:
    """`result` with the proofs of `other`, which attacked its rows at `positions`, and its nearer examples."""
    ours, theirs = deepcopy(result._findings), other._findings
    better = np.flatnonzero(theirs.budgets < ours.budgets[positions])
    for name in ("points", "budgets", "norms", "after"):
        getattr(ours, name)[positions[better]] = getattr(theirs, name)[better]
    ours.proved[positions] = np.maximum(ours.proved[positions], theirs.proved)
    return replace(result, _findings=ours)


def tightened(result: AttackResult) -> AttackResult:
    """`result` with each example counted at every budget that it fits, and not only from the one that found it."""
    found, budgets = deepcopy(result._findings), np.array([*result.epsilons, np.inf])
    fitting = np.minimum(found.budgets, budgets[budgets.searchsorted(found.norms)])
    found.budgets = np.where(np.isfinite(found.budgets), fitting, np.inf)
    return replace(result, _findings=found)


def joined(result: AttackResult, other: AttackResult) -> AttackResult:
    """`result` followed by `other`, which attacked more rows at the same budgets."""
    ours, theirs = result._findings, other._findings
    both = Findings(torch.cat([ours.points, theirs.points]))
    for name in vars(both).keys() - {"points"}:
        setattr(both, name, np.append(getattr(ours, name), getattr(theirs, name)))
    violations = pd.concat([result.violations, other.violations]).eq(True)
    return replace(result, rows=pd.concat([result.rows, other.rows]), violations=violations, _findings=both)
