"""`advise`, and its result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.advice import wording
from advbook.audits.forecaster.advice.adaptive import Effort
from advbook.audits.forecaster.advice.measuring import Attacks, Measured, measure
from advbook.audits.report import plain
from advbook.core.budgets import budget_position
from advbook.core.errors import InputError
from advbook.core.numerals import percent
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.models.base import frozen

OWN = Effort(windows=32, glitches=32, steps=30, queries=0, pursued=0)
PRETRAINED = Effort(windows=8, glitches=8, steps=12, queries=0, pursued=0.8)
WRAPPED = Effort(windows=8, glitches=256, steps=24, queries=100, pursued=0.5)
BY_QUERIES = Effort(windows=8, glitches=512, steps=0, queries=400, pursued=0.5)
_PRETRAINED_FLOATS, _LEAST_WINDOWS = 2**21, 3  # a larger network or a longer context gets fewer windows


class Advice:
    """What `advise` returns. In its tables `moved` is a mean shift in the threshold's unit, and `crossed` the share of
    windows that reach the threshold. `shift` and `error` are shares of the first row's, with 95% intervals.

    Attributes:
        sentences: The advice in words.
        note: How many windows it rests on.
        summary: All of it, as plain dicts, lists, numbers and text.
        exposure: The `share` of the shift that the readings of an `input` from `first_lag` to `last_lag` carry.
        fixes: No fix, and then each fix, best first. `helps` says whether it is worth its cost.
        detection: An attacker who ignores a residual check, and one who stays under it.
        yardstick: The model and the naive rules.
        moved: How far its own attacker moved each window that it took, with no fix.
    """

    def __init__(self, found: Measured, words: wording.Words, failure: str | None = None) -> None:
        self.exposure, self.fixes, self._words = found.exposure, found.fixes, words
        self.detection, self.yardstick, self.moved = found.detection, found.yardstick, found.moved
        self.sentences = [failure] if failure else wording.sentences(found, words)
        self.note = "" if failure else wording.note(found)
        tables = {name: table for name, table in vars(found).items() if isinstance(table, pd.DataFrame)}
        self.summary = plain({"sentences": self.sentences} | found.figures | tables)

    def __repr__(self) -> str:
        return "\n".join(self.sentences)

    def shown(self, name: str) -> pd.DataFrame:
        """The table `fixes`, `detection` or `yardstick` in words, for a page."""
        return wording.shown(getattr(self, name), self._words)


def _effort(model: forecast.Model, method: object, channels: int) -> Effort:
    if isinstance(method, forecast.Queries) or not model.differentiable:
        most = method.budget if isinstance(method, forecast.Queries) else None
        return replace(BY_QUERIES, queries=min(BY_QUERIES.queries, most or BY_QUERIES.queries))
    if not model.smooth:
        return WRAPPED if model.external else OWN
    affordable = _PRETRAINED_FLOATS // (model.sampling.floats_per_step * model.context * (1 + channels))
    return replace(PRETRAINED, windows=int(np.clip(affordable, _LEAST_WINDOWS, PRETRAINED.windows)))


def advise(
    model: forecast.Model,
    statistic: Statistic,
    results: Mapping[str, forecast.AttackResult],
    *,
    budget: float,
    size: float | pd.Series,
    threshold: float,
    words: wording.Words = percent,
    method: object = None,
    seed: int = 0,
    device: str = "auto",
) -> Advice:
    """Measure where `model` is exposed, what cheap fixes leave, what a check would notice, and a yardstick.

    Args:
        results: the attacks `"up"` and `"down"`, on the same windows. Their threat model holds for all that is tried.
        budget: one of their budgets.
        size: what a shift is divided by to give `moved`: a number, or a Series by series or by series and origin.
        threshold: the `moved` that matters.
        words: writes a `moved`.
        method: that of `results`. With `Queries`, no gradient is used.
    """
    threat, deltas, shifts = results["up"]._threat, [], []
    for result in (results["up"], results["down"]):
        place = budget_position(budget, result.epsilons)
        rows = pd.Index(result._threat.windows.keys).get_indexer(threat.windows.keys)
        if (rows < 0).any():
            raise ValueError("The attacks up and down must be on the same windows.")
        deltas.append(result._deltas[place, rows])
        shifts.append(result.table["shift"].to_numpy()[rows * len(result.epsilons) + place])
    sizes = threat.windows.each("size", size)
    attacks = Attacks(threat, budget, threshold, np.stack(deltas), np.stack(shifts), sizes)
    if not attacks.shifts.any():
        return Advice(Measured(), words, "No attack moved any forecast, so there is nothing to fix.")
    effort = _effort(model, method, len(threat.windows.channels))
    try:
        found = measure(Estimand(frozen(model, device), statistic), attacks, effort, seed)
    except (
        InputError
    ) as error:  # a model may refuse a glitch or a filtered history, and the verdict still holds
        return Advice(Measured(), words, f"Glitches and fixes could not be tried on this model. {error}")
    return Advice(found, words)
