"""The exact answer under an L-infinity budget: each row is broken, proved safe, or undecided."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from advbook.core.checks import Positive, checked
from advbook.tabular.attacks import attack, method_of
from advbook.tabular.exact.method import Exact
from advbook.tabular.result import AttackResult
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Method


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


@checked
def prove(
    classifier: Any,
    rows: pd.DataFrame,
    labels: Any,
    schema: Schema,
    epsilons: float | Iterable[float],
    *,
    seconds: Positive = 20,
    first: str | Method | None = "auto",
    cutoff: float | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> ProofResult:
    """Decide for each of `rows` whether any valid row within an L-infinity budget gets a wrong class.

    Args:
        classifier: A torch module or function from `schema.encode(rows)` to logits, made of affine steps and
            ReLUs, such as the networks `"mlp"`, `"rln"` and `"vime"`.
        rows: As for `attack`.
        labels: As for `attack`.
        schema: As for `attack`. A rule that is not linear is relaxed, which can leave a row undecided.
        epsilons: Budgets on the largest change to an encoded column, divided by its scale.
        seconds: The solver's time for one row at one budget, by the clock.
        first: An attack to run first, whose broken rows skip the solver, or None for the solver alone.
        cutoff: As for `attack`.
        seed: For that attack.
        device: Where the classifier runs. The solver works on the CPU.

    Returns:
        Each row's status at each budget, with the robust accuracy bounded from both sides.
    """
    method = Exact(seconds, None if first is None else method_of(first))
    problem = classifier, rows, labels, schema, epsilons
    found = attack(*problem, method=method, norm="linf", cutoff=cutoff, seed=seed, device=device)
    return ProofResult(**vars(found))
