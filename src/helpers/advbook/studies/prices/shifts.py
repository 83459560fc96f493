"""How far attacks move a statistic, and which days they touch."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from advbook import forecast
from advbook.core.means import mean_and_interval
from advbook.studies.prices.periods import Period
from advbook.studies.prices.portfolios import PER_MILLE


def shifts(
    model: forecast.Forecaster,
    period: Period,
    windows: pd.MultiIndex,
    variants: Mapping[str, Mapping[str, Any]],
    budgets: Sequence[float],
    scale: float | None = PER_MILLE,
) -> pd.DataFrame:
    """The mean `shift`, times `scale`, and the share of the budget `used`, for each set of attack options.

    With no `scale`, the shift is a percent of the mean clean value.
    """
    shared = {"origins": windows, "epsilons": budgets, **period.run.options}
    tables = [
        forecast.attack(model, period.prices, **options, **shared).table.assign(attacker=name)
        for name, options in variants.items()
    ]
    table, by = pd.concat(tables, ignore_index=True), ["attacker", "epsilon"]
    table["window"] = table.groupby(["series", "origin"]).ngroup()
    factor = scale or 100 / table.groupby(by)["clean"].transform("mean")
    curves = mean_and_interval(table.assign(shift=factor * table["shift"]), by, "shift", "window")
    used = (table["norm"] / table["epsilon"]).groupby([table[key] for key in by], sort=False).mean()
    return curves.assign(used=used.to_numpy())


def touched_days(result: forecast.AttackResult) -> pd.DataFrame:
    """For each budget and lag, the mean percent of the perturbation's squared norm that falls on that day."""
    parts = []
    for budget in result.epsilons:
        squares = result.perturbation(budget) ** 2
        share = 100 * squares.div(squares.sum(axis=1), axis=0).mean()
        parts.append(share.rename("share").reset_index().assign(epsilon=budget))
    return pd.concat(parts, ignore_index=True)
