"""The attack on the long-short strategy (Section 5.2)."""

from collections.abc import Sequence

import pandas as pd

from advbook import forecast
from advbook.core.tasks.runner import Tables, Task
from advbook.studies.attackers import ATTACKERS, DEFAULT
from advbook.studies.prices.periods import Period, with_models
from advbook.studies.prices.portfolios import gain_leads, long_short, mean_gain
from advbook.studies.prices.trading import FEW_BUDGETS, GAIN, Trader

REVERSAL = 0.1  # the paper's α
_ATTACKERS = {
    "knows the future, reparametrisation": (DEFAULT, True),
    "knows the future, score": ("projected, score", True),
    "does not know it, reparametrisation": (DEFAULT, False),
}


def _attacked_gains(
    period: Period, model: forecast.Forecaster, days: pd.DatetimeIndex, stocks: int | None
) -> pd.DataFrame:
    """The daily gain under each attacker, budget and portfolio size. Budget 0 is the clean strategy.

    The paper's attacker reverses the true returns about τ. The other reverses the model's own forecasts.
    """
    prices, windows, parts = period.prices, period.windows(days, stocks), []
    truth = period.outcome(GAIN, days).set_axis(pd.MultiIndex.from_product([prices.columns, days]))[windows]
    clean, threshold = Trader(model, period.run).threshold(prices, windows)
    options = {"origins": windows, "epsilons": [0, *FEW_BUDGETS], **period.run.options}
    for name, (attacker, knows) in _ATTACKERS.items():
        target = threshold - (REVERSAL * (truth - threshold) if knows else clean - threshold)
        result = forecast.attack(model, prices, GAIN, target=target, **options, **ATTACKERS[attacker])
        for budget, rows in result.table.groupby("epsilon"):
            gain = long_short(rows["attacked"].set_axis(windows), truth, windows.to_frame()["origin"])
            parts.append(gain.assign(attacker=name, epsilon=budget))
    return pd.concat(parts)


def attacked(study: Sequence[Period]) -> Tables:
    """Figure 1b by the projected method, on 13 random days a year, with all stocks."""
    days, stocks = study[0].run.size(quick=(10, 20), paper=(13, None))
    daily = study[0].run.table(
        Task(_attacked_gains, period, model, part, stocks).labelled(year=period.year)
        for period, model in with_models(study)
        for part in period.parts(period.random_days(days), 1024, 7000, stocks)
    )
    return {
        "gains": mean_gain(daily, ["attacker", "k", "epsilon"]),
        "leads": gain_leads(daily, ["k", "epsilon"], "attacker"),
        "break_even": _break_even(daily),
    }


def _break_even(daily: pd.DataFrame) -> pd.DataFrame:
    """The gain at the least and the largest budget, its spread across years, and the least budget with a loss."""
    by = ["attacker", "k"]
    yearly = daily.groupby([*by, "epsilon", "year"], sort=False)["gain"].mean()
    curves = yearly.groupby([*by, "epsilon"], sort=False).agg(["mean", "std"]).reset_index("epsilon")
    clean, last = (curves[curves["epsilon"] == budget] for budget in (0, daily["epsilon"].max()))
    table = {
        "clean gain": clean["mean"],
        "its spread": clean["std"],
        "at the largest budget": last["mean"],
        "spread there": last["std"],
    }
    if daily["year"].nunique() == 1:
        del table["its spread"], table["spread there"]
    losing = curves[curves["mean"] < 0].groupby(by)["epsilon"].min().reindex(clean.index)
    return pd.DataFrame(table | {"loses from": losing}).reset_index()
