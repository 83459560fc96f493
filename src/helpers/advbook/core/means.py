"""Means of results that come in clusters, such as the stocks of one day."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy.special


def mean_and_interval(
    frame: pd.DataFrame, by: list[str], value: str, unit: str, weight: str | None = None
) -> pd.DataFrame:
    """The mean of `value` in each group, with a 95% interval that takes each `unit` as one observation.

    A group of one unit has no interval: its `low` and `high` are NaN.
    """
    weights = frame[weight] if weight else 1.0
    terms = frame.assign(total=frame[value] * weights, weight=weights)
    clusters = terms.groupby([*by, unit], sort=False)[["total", "weight"]].sum()
    whole = clusters.groupby(by, sort=False).transform("sum")
    residual = clusters["total"] - clusters["weight"] * whole["total"] / whole["weight"]
    groups = clusters.assign(square=(residual / whole["weight"]) ** 2).groupby(by, sort=False)
    sums, units = groups.sum(), groups.size()
    mean = sums["total"] / sums["weight"]
    error = scipy.special.stdtrit(units - 1, 0.975) * np.sqrt(sums["square"] * units / (units - 1))
    return pd.DataFrame({value: mean, "low": mean - error, "high": mean + error}).reset_index()


def leads(
    frame: pd.DataFrame, by: list[str], between: str, value: str, unit: str, weight: str | None = None
) -> pd.DataFrame:
    """For each two values of the column `between`, the `lead` of the `first` over the `second` in mean `value`.

    Both were measured on the same units, so the interval is that of the paired differences.
    """
    weights = frame[weight] if weight else 1.0
    terms = frame.assign(total=frame[value] * weights, weight=weights)
    sums = terms.groupby([between, *by, unit], sort=False)[["total", "weight"]].sum()
    each = {name: part.droplevel(0) for name, part in sums.groupby(level=0, sort=False)}
    means = {name: part["total"] / part["weight"] for name, part in each.items()}
    pairs = [
        each[first].assign(first=first, second=second, lead=means[first] - means[second]).reset_index()
        for first, second in combinations(each, 2)
    ]
    return mean_and_interval(pd.concat(pairs), ["first", "second", *by], "lead", unit, "weight")


def bootstrap(measure: Callable[[np.ndarray], Any], units: Any, draws: int = 400) -> tuple[np.ndarray, ...]:
    """`measure` of all row positions, and its 95% interval over draws of whole `units` with replacement."""
    members = list(pd.Series(0, units).groupby(level=0).indices.values())
    picks = np.random.default_rng(0).integers(len(members), size=(draws, len(members)))
    found = [measure(np.concatenate([members[i] for i in pick])) for pick in picks]
    low, high = np.quantile(found, [0.025, 0.975], axis=0) * (1 if len(members) > 1 else np.nan)
    return np.asarray(measure(np.arange(len(units)))), low, high


def with_interval(table: pd.DataFrame, value: str, digits: int = 1, prefix: str = "") -> list[str]:
    """Each row's `value` and its interval if any, as text. The bounds are `low` and `high` after `prefix`."""
    rows = table[[value, f"{prefix}low", f"{prefix}high"]].to_numpy(float)
    return [
        f"{mean:.{digits}f}"
        + (f" ({low:.{digits}f} to {high:.{digits}f})" if 0 < high - low < np.inf else "")
        for mean, low, high in rows
    ]


@np.errstate(invalid="ignore", divide="ignore")
def shares_of_first(frame: pd.DataFrame, by: list[str], between: str) -> pd.DataFrame:
    """In each group, the mean `value` for each of `between`, and its `share` of the first one's, in percent.

    All were measured on the same `unit`s, so the share's interval, `low` to `high`, resamples those together.
    It is NaN where too few units have a value other than 0.
    """
    parts = []
    for labels, group in frame.groupby(by, sort=False):
        sums = group.pivot_table("value", "unit", between, "sum", sort=False)
        found = bootstrap(partial(_percent_of_first, sums.to_numpy()), sums.index)
        means = group.groupby(between, sort=False)["value"].agg(value="mean", count="size").loc[sums.columns]
        part = means.assign(**dict(zip(("share", "low", "high"), found, strict=True)))
        parts.append(part.reset_index().assign(**dict(zip(by, labels, strict=True))))
    return pd.concat(parts, ignore_index=True)[[*by, between, "value", "share", "low", "high", "count"]]


def _percent_of_first(sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return 100 * sums[rows].sum(0) / sums[rows, 0].sum()


def wilson(successes: Any, trials: Any) -> tuple[Any, Any]:
    """The 95% Wilson score interval of a share. Both counts may be arrays."""
    share, pull = successes / trials, scipy.special.ndtri(0.975) ** 2 / trials
    error = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * error) / (1 + pull) for side in (-1, 1))
    return np.clip(low, 0, share), np.clip(high, share, 1)
