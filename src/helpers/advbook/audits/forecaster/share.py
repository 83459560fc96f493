"""The gate: the share of windows whose forecast can be moved by the threshold, in all and for each series."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from advbook.audits.forecaster.origins import blocks_of
from advbook.audits.gate import decide
from advbook.core.means import mean_and_interval, wilson

_Z = ndtri(0.975)


def _shares(table: pd.DataFrame, by: str) -> pd.DataFrame:
    """The weighted share `crossed` in each group, with Wilson's interval at the effective sample size.

    That size is what the spread between blocks of origins implies (Korn and Graubard, 1998), and at most the number
    of dates. The intervals of all groups hold together, by Bonferroni's rule.
    """
    found = mean_and_interval(table, [by], "crossed", "block", "weight").set_index(by)
    groups, share = table.groupby(by, sort=False), found["crossed"].clip(0, 1)
    implied = (_Z**2 * share * (1 - share) / (found["high"] - found["crossed"]) ** 2).where(share % 1 > 1e-9)
    size = np.fmin(implied, groups["origin"].nunique()) * (_Z / ndtri(1 - 0.025 / len(found))) ** 2
    low, high = wilson(share * size, size)
    counts = {"windows": groups.size(), "crossed": groups["crossed"].sum().astype(int)}
    return pd.DataFrame(counts | {"share": share, "low": low, "high": high})


@dataclass(frozen=True, eq=False)
class Share:
    """The share of windows that crossed, from `low` to `high`, in which each series counts alike.

    `series` has the same for each series, with its numbers of `windows` and of those that `crossed`.
    """

    value: float
    low: float
    high: float
    series: pd.DataFrame
    allowed: float

    @classmethod
    def of(cls, crossed: pd.Series, allowed: float) -> "Share":
        """From whether each window, by series and origin, `crossed`."""
        table = crossed.astype(float).rename("crossed").reset_index().assign(block=blocks_of(crossed.index))
        weights = 1 / table.groupby("series")["crossed"].transform("size")
        whole = _shares(table.assign(weight=weights, all=0), "all").iloc[0]
        series = _shares(table.assign(weight=1.0), "series")
        return cls(float(whole["share"]), float(whole["low"]), float(whole["high"]), series, allowed)

    @property
    def over(self) -> pd.DataFrame:
        """The series whose own share is more than is allowed, the most exposed first."""
        return self.series[self.series["share"] > self.allowed].sort_values("low", ascending=False)

    @property
    def decision(self) -> bool | None:
        """Whether the sample shows a pass or a failure. None if it cannot tell."""
        whole = decide(self.low, self.high, self.allowed, "lower")
        if whole is False or (self.series["low"] > self.allowed).any():
            return False
        return True if whole and self.over.empty else None

    @property
    def passed(self) -> bool:
        """The verdict once no more windows can be had. If they are too few for the interval, none may cross."""
        return bool(self.decision or self.value == 0)


def too_close(moved: pd.Series, threshold: float, allowed: float) -> tuple[float, float]:
    """The thresholds that the sample cannot judge: it fails any up to the first, and passes any above the second."""
    values = np.r_[np.unique(moved), np.inf]
    own = int(values.searchsorted(threshold))

    def first(test: str, outcome: bool) -> int:
        def met(value: float) -> bool:
            return (getattr(Share.of(moved >= value, allowed), test) is outcome) == outcome

        # The share's interval need not fall with it at every step, so the audit's own threshold anchors the search.
        return bisect_left(values, True, *((0, own) if met(values[own]) else (own + 1, len(values))), key=met)

    low, high = (
        max(values[place - 1], 0) if place else 0
        for place in (first("decision", False), first("passed", True))
    )
    return float(low), float(high)
