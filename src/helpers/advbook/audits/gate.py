"""Deciding from a sample: a figure against its threshold, and one model against another."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import scipy.special

from advbook.core.errors import InputError
from advbook.core.means import mean_and_interval

Better = Literal["lower", "higher"]
Estimate = tuple[float, float, float]  # a value, and the ends of its 95% interval


def decide(low: float, high: float, threshold: float, better: Better) -> bool | None:
    """Whether an interval passes `threshold`, which itself counts as a pass.

    None means that the sample cannot tell, so take more: the interval spans the threshold, or is missing.
    """
    worst, best, bar = (low, high, threshold) if better == "higher" else (-high, -low, -threshold)
    return True if worst >= bar else False if best < bar else None


@dataclass(frozen=True)
class Difference:
    """A model's mean less that of the `other`, with its 95% interval.

    `pairs` counts the rows or windows that both were attacked on, and is 0 where the comparison is unpaired.
    `worse` is the gate: the whole interval is on the wrong side of 0.
    """

    mean: float
    other: float
    difference: float
    low: float
    high: float
    pairs: int
    worse: bool


def _difference(mean: float, other: float, low: float, high: float, pairs: int, better: Better) -> Difference:
    figures = float(mean), float(other), float(mean - other), float(low), float(high)
    return Difference(*figures, pairs, decide(low, high, 0, better) is False)


def paired(values: pd.Series, other: pd.Series, better: Better, cluster: str | None = None) -> Difference:
    """Compare two models on the rows or windows that are in the index of both.

    `cluster` names a level of the index whose members are not independent, such as the windows of one date.
    The interval is Student's across the clusters. For outcomes of 0 and 1 it is no narrower than Bonett and Price's,
    which keeps its coverage where few pairs differ.
    """
    both = pd.concat({"new": values, "old": other}, axis=1, join="inner").dropna().astype(float)
    if both.empty:
        raise InputError("The two models were not attacked on any of the same rows or windows.")
    change, count = (both["new"] - both["old"]).to_numpy(), len(both)
    units = both.index.get_level_values(cluster) if cluster else range(count)
    terms = pd.DataFrame({"all": 0, "change": change, "unit": units})
    low, high = mean_and_interval(terms, ["all"], "change", "unit").loc[0, ["low", "high"]]
    if both.isin((0, 1)).all(axis=None):
        shares = overlapping(both["new"], both["old"], better)
        low, high = np.clip([np.fmin(low, shares.low), np.fmax(high, shares.high)], -1, 1)
    return _difference(both["new"].mean(), both["old"].mean(), low, high, count, better)


def overlapping(values: pd.Series, other: pd.Series, better: Better) -> Difference:
    """Compare two shares, each of its own rows, where some rows are in the index of both.

    The interval is Wald's, after adding a pair that differs each way. With all rows shared, it is Bonett and Price's.
    """
    both = pd.concat([values, other], axis=1).to_numpy(float, na_value=np.nan)
    padded = np.vstack([both, np.eye(2)])
    shares = np.nanmean(padded, 0)
    influence = np.nan_to_num(padded - shares) / np.isfinite(padded).sum(0)
    error = scipy.special.ndtri(0.975) * np.linalg.norm(influence @ [1, -1])
    low, high = np.clip(shares[0] - shares[1] + np.array([-error, error]), -1, 1)
    return _difference(values.mean(), other.mean(), low, high, int(np.isfinite(both).all(1).sum()), better)


def unpaired(estimate: Estimate, other: Estimate, better: Better) -> Difference:
    """Compare two models of which only a figure and its interval are known, by Newcombe's method."""
    (new, new_low, new_high), (old, old_low, old_high) = estimate, other
    below, above = np.hypot(new - new_low, old_high - old), np.hypot(new_high - new, old - old_low)
    return _difference(new, old, new - old - below, new - old + above, 0, better)
