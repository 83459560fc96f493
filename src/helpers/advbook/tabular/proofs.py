"""The exact answer: each row is broken, proved safe, or undecided."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from advbook.core.checks import Fraction, Positive, checked
from advbook.core.errors import InputError
from advbook.tabular.attacks import attack, method_of
from advbook.tabular.criteria import Shift
from advbook.tabular.exact.bisection import Bisection
from advbook.tabular.exact.method import Exact
from advbook.tabular.exact.trees import ExactTrees
from advbook.tabular.result import AttackResult
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Method
from advbook.tabular.victims import takes_frames


@dataclass(frozen=True, repr=False, eq=False)
class ProofResult(AttackResult):
    """An `AttackResult` whose `not_broken` rows are told apart as `proved_safe` and `undecided`.

    The true robust accuracy lies between `proved_accuracy` and `robust_accuracy`.
    """

    _robust: ClassVar[tuple[str, ...]] = ("proved_safe", "undecided")

    def _unbroken(self, epsilon: float) -> np.ndarray | str:
        return np.where(self._findings.proved >= epsilon, *self._robust)

    @cached_property
    def proved_accuracy(self) -> pd.Series:
        """By budget, the share of `proved_safe` among the valid rows. It is a lower bound on the true share."""
        return self._share(["proved_safe"]).rename("proved_accuracy")


@dataclass(frozen=True, repr=False, eq=False)
class SmallestChanges:
    """Bounds on the norm of the smallest valid change that gives each row a wrong class.

    Attributes:
        table: By row, `lower`, `upper` and `status`, which is as in a `ProofResult` at the budget `limit`. No change
            up to `lower` breaks the row, and its example in `adversarial` has the norm `upper`. Without an example
            `upper` is infinite. Both are 0 for a `misclassified` row, and NaN for an `invalid_input`.
        adversarial: The rows with the smallest change found. A row that was not broken is unchanged.
    """

    table: pd.DataFrame
    adversarial: pd.DataFrame

    def __repr__(self) -> str:
        return repr(self.table)


def solver_for(classifier: Any, labels: Any, norm: str, seconds: float, first: str | Method | None) -> Method:
    """The method that proves rows for this kind of model."""
    attacker = None if first is None else method_of(first)
    if takes_frames(classifier, isinstance(labels, Shift)):
        return ExactTrees(seconds, attacker)
    if norm == "l2":
        raise InputError("A proof in L2 needs a tree ensemble. For a network, use norm='linf'.")
    return Exact(seconds, attacker)


@checked
def prove(
    classifier: Any,
    rows: pd.DataFrame,
    labels: Any,
    schema: Schema,
    epsilons: float | Iterable[float],
    *,
    norm: str = "linf",
    seconds: Positive = 20,
    first: str | Method | None = "auto",
    cutoff: float | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> ProofResult:
    """Decide for each of `rows` whether any valid row within a budget gets a wrong class.

    Args:
        classifier: Trees of scikit-learn, XGBoost or LightGBM, alone or after scaling, imputing and encoding.
            Or a torch module or function from `schema.encode(rows)` to logits, made of affine steps and ReLUs,
            such as the networks `"mlp"`, `"rln"` and `"vime"`.
        rows: As for `attack`.
        labels: As for `attack`.
        schema: As for `attack`. A rule that is not linear is relaxed, which can leave a row undecided.
        epsilons: As for `attack`.
        norm: `"linf"`, or for trees also `"l2"`.
        seconds: The solver's time for one row at one budget, by the clock.
        first: An attack to run first, whose broken rows skip the solver, or None for the solver alone. For
            trees a search over their thresholds takes its place, and it gets the rows left undecided.
        cutoff: As for `attack`.
        seed: For that attack.
        device: Where the classifier runs. The solver works on the CPU.

    Returns:
        Each row's status at each budget, with the robust accuracy bounded from both sides.
    """
    method = solver_for(classifier, labels, norm, seconds, first)
    problem = classifier, rows, labels, schema, epsilons
    found = attack(*problem, method=method, norm=norm, cutoff=cutoff, seed=seed, device=device)
    return ProofResult(**vars(found))


@checked
def smallest_changes(
    classifier: Any,
    rows: pd.DataFrame,
    labels: Any,
    schema: Schema,
    *,
    norm: str = "linf",
    limit: Positive | None = None,
    precision: Fraction = 0.01,
    seconds: Positive = 20,
    first: str | Method | None = "auto",
    cutoff: float | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> SmallestChanges:
    """Bound from both sides the smallest valid change that gives each of `rows` a wrong class.

    It proves or breaks each row at about a dozen budgets. The arguments are those of `prove`, and these:

    Args:
        limit: The largest budget to try. By default any change within the schema's bounds counts.
        precision: A row is finished when its upper bound exceeds its lower by at most this share.
    """
    method, budget = (
        Bisection(solver_for(classifier, labels, norm, seconds, first), precision),
        limit or sys.float_info.max,
    )
    problem = classifier, rows, labels, schema, budget
    found = ProofResult(
        **vars(attack(*problem, method=method, norm=norm, cutoff=cutoff, seed=seed, device=device))
    )
    table = (
        found.table.set_axis(rows.index)
        .assign(lower=found._findings.bounds)
        .rename(columns={"norm": "upper"})
    )
    table.loc[table["status"].isin(found._robust), "upper"] = np.inf
    table.loc[table["status"] == "proved_safe", "lower"] = limit or np.inf
    table.loc[table["status"] == "invalid_input", ["lower", "upper"]] = np.nan
    return SmallestChanges(table[["lower", "upper", "status"]], found.adversarial(budget))
