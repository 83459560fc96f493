"""The long-short strategy of Section 4.1."""

import pandas as pd

from advbook.core.means import leads, mean_and_interval

PER_MILLE = 1000


def long_short(predicted: pd.Series, realised: pd.Series, day: pd.Series) -> pd.DataFrame:
    """For each day and size `k`, half the mean return of the `k` best forecasts less that of the `k` worst.

    The columns are `day`, `k` and `gain`, in per mille. The sizes are the paper's where there are enough stocks.
    """
    days, returns = (series.reindex(predicted.index).to_numpy() for series in (day, realised))
    groups = predicted.reset_index(drop=True).groupby(days)
    rank, stocks = groups.rank(method="first"), groups.transform("size")
    sizes = (10, 30, 100) if stocks.min() >= 200 else [k for k in (1, 3, 10) if 2 * k <= stocks.min()]
    shares = pd.DataFrame({k: ((rank > stocks - k) * 1.0 - (rank <= k)) * returns / (2 * k) for k in sizes})
    gains = PER_MILLE * shares.groupby(days).sum()
    return gains.rename_axis(index="day", columns="k").stack().rename("gain").reset_index()


def with_month(daily: pd.DataFrame) -> pd.DataFrame:
    """Holding periods overlap, so intervals take each `month` as one observation."""
    return daily.assign(month=12 * daily["day"].dt.year + daily["day"].dt.month)


def mean_gain(gains: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean daily gain with its interval, and how many `days` it is over."""
    days = gains.groupby(by)["day"].nunique().rename("days")
    return mean_and_interval(with_month(gains), by, "gain", "month").join(days, on=by)


def gain_leads(gains: pd.DataFrame, by: list[str], between: str) -> pd.DataFrame:
    """The paired differences in mean daily gain, as in `means.leads`."""
    return leads(with_month(gains), by, between, "gain", "month")
