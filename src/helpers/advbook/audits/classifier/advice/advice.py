"""The advice on a classifier's first screen: its measurements, and what they say in words."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from advbook.audits.classifier.advice import checks
from advbook.audits.classifier.advice.fixes import CLIPPED_TAIL, fixes
from advbook.audits.classifier.advice.retrial import Retrial
from advbook.audits.classifier.phrases import listed, points
from advbook.audits.classifier.trial import Trial
from advbook.audits.report import counted
from advbook.core.numerals import interval, percent

MOST_NAMED = 3
_LEFT_OUT = "Clipping, an outlier check and a linear model are not measured for a regressor."


@dataclass(frozen=True, repr=False)
class Advice:
    """What was measured on the first `rows` attacked rows, at the verdict's budget. Shares run from 0 to 1.

    Attributes:
        exposure: Each `feature`'s `share` of the attack's effect, and the share of answers that a glitch `flipped`.
        fixes: Each `fix` of some `features`, the best first: the `robust_accuracy` that it leaves, its paired
            `gain` from `low` to `high`, and its cost on clean rows, as `accuracy_change` and `answers_changed`.
        detection: What an outlier check catches, or None if there were no attacks or too few rows for one.
        yardstick: `clean_accuracy` and `robust_accuracy` of the audited `model` and of a linear one.
    """

    rows: int
    exposure: pd.DataFrame
    fixes: pd.DataFrame
    detection: checks.Detection | None
    yardstick: pd.DataFrame
    of_decisions: bool
    of_regressor: bool = False

    @property
    def sentences(self) -> list[str]:
        """A short paragraph for each measurement."""
        rest = [_LEFT_OUT] if self.of_regressor else [self._noticed(), self._linear()]
        return [text for text in (self._exposed(), self._fixed(), *rest) if text]

    def _exposed(self) -> str:
        used = self.exposure[self.exposure["share"] > 0].head(MOST_NAMED)
        names = listed([f"{line.feature} ({percent(line.share, 2)})" for line in used.itertuples()])
        worst, text = (
            self.exposure.nlargest(1, "flipped").iloc[0],
            f"The attack relies most on {names}. " * bool(names),
        )
        far = " by that much" * self.of_regressor
        if not worst["flipped"]:
            return f"{text}No honest glitch (another row's value in one feature) changed an answer{far}."
        return (
            f"{text}One honest glitch, another row's value in {worst['feature']}, changes "
            f"{percent(worst['flipped'], 2)} of the answers{far}."
        )

    def _fixed(self) -> str:
        if self.fixes.empty:
            return (
                "No cheap fix applies, short of verifying every feature."
                if self.exposure["share"].any()
                else ""
            )
        helping = self.fixes[self.fixes["low"] > 0]
        if helping.empty:
            tried = "; ".join(_name(line) for line in self.fixes.itertuples())
            return f"No cheap fix clearly helps against an attacker who knows it. Tried: {tried}."
        answers = "predictions" if self.of_regressor else "decisions"
        figure = f"the share of {answers} that stand" if self.of_decisions else "robust accuracy"
        items = [f"{_name(line)} (+{points(line.gain)}, {_cost(line)})" for line in helping.itertuples()]
        return f"To raise {figure} against an attacker who knows the fix, best first: {'; '.join(items)}."

    def _noticed(self) -> str:
        if (found := self.detection) is None:
            few = f"An outlier check was not tried: it needs {checks.LEAST_FOR_A_CHECK} rows besides those attacked."
            return few if self.exposure["share"].any() else ""
        return (
            f"An outlier check with {percent(checks.FALSE_ALARMS)} false alarms catches "
            f"{percent(found.caught, 2) if found.caught else 'none'} of {counted(found.attacks, 'attack')}. An "
            f"attacker who stays under it breaks {percent(found.broken_unseen, 2)} of the rows, against "
            f"{percent(found.broken, 2)} with no check."
        )

    def _linear(self) -> str:
        table = self.yardstick
        if len(table) < 2:
            return (
                "There is no linear classifier to compare with: too few rows of each class were left for it."
            )
        if self.of_decisions:
            own, linear = (percent(x, 2) for x in 1 - table["robust_accuracy"])
            return f"The attack overturns {linear} of a logistic regression's decisions, and {own} of this model's."
        own, linear = (f"from {percent(x[1], 2)} to {percent(x[2], 2)}" for x in table.to_numpy())
        return (
            f"On {counted(self.rows, 'row')}, the same attack takes a logistic regression's accuracy {linear}, and "
            f"this model's {own}."
        )

    @property
    def fixes_in_words(self) -> pd.DataFrame:
        """`fixes`, formatted for the report."""
        lines = [
            (
                _name(x),
                percent(x.robust_accuracy),
                points(x.gain),
                interval(100 * x.low, 100 * x.high),
                _cost(x),
            )
            for x in self.fixes.itertuples()
        ]
        return pd.DataFrame(lines, columns=["fix", "answers that stand", "gain", "95% interval", "cost"])


def _name(line: Any) -> str:
    if line.fix == "verify":
        return f"verify {listed(line.features)}"
    return f"clip the numbers to their central {percent(1 - 2 * CLIPPED_TAIL)}"


def _cost(line: Any) -> str:
    if not line.answers_changed or line.accuracy_change >= 0:
        return "no loss of accuracy"
    if line.accuracy_change < 0:
        return f"costs {points(-line.accuracy_change)} of accuracy"
    return f"changes {percent(line.answers_changed)} of honest decisions"


def advise(trial: Trial, effects: pd.Series) -> Advice:
    """Measure the advice. `effects` has each feature's share of the attack's effect."""
    case, effects = Retrial(trial), effects.sort_values(ascending=False, kind="stable")
    exposure = effects.rename_axis("feature").reset_index(name="share").merge(checks.glitches(case))
    tried = fixes(case, effects.index[effects > 0].tolist())
    if trial.plan.shift:
        return Advice(len(case.index), exposure, tried, None, pd.DataFrame(), True, of_regressor=True)
    detection, yardstick = checks.detection(case), checks.yardstick(case)
    return Advice(len(case.index), exposure, tried, detection, yardstick, bool(trial.plan.direction))
