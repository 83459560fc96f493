"""The exact answer: each row is broken, proved safe, or undecided."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from advbook.core.checks import Positive, checked
from advbook.core.errors import InputError
from advbook.tabular.attacks import attack, method_of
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


def _solver(classifier: Any, norm: str, seconds: float, first: str | Method | None) -> Method:
    attacker = None if first is None else method_of(first)
    if takes_frames(classifier):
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
    method = _solver(classifier, norm, seconds, first)
    problem = classifier, rows, labels, schema, epsilons
    found = attack(*problem, method=method, norm=norm, cutoff=cutoff, seed=seed, device=device)
    return ProofResult(**vars(found))
