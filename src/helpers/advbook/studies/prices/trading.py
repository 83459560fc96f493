"""The buy/sell attack (Section 5.1 and Appendix C.3)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.means import leads, mean_and_interval, with_interval
from advbook.core.seeds import row_keys
from advbook.core.tasks.runner import Tables, Task
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.studies.attackers import ATTACKERS, DEFAULT, PROJECTED
from advbook.studies.prices.periods import HORIZON, Period, with_models
from advbook.studies.run import Run

BUDGETS = tuple(np.logspace(-3, 0, 16).round(6))
FEW_BUDGETS = (0.001, 0.004, 0.01, 0.016, 0.04, 0.1, 0.3)
MARGIN = 0.03  # the paper's λ
VICTIM_SAMPLES = 10_000
GAIN = forecast.CumulativeReturn(HORIZON)


@dataclass(frozen=True)
class Trader:
    """The victim of Section 5.1. It buys (+1) or sells (-1) when its whole interval clears the threshold.

    The interval is as wide as 10,000 plain samples make it, but is centred with `samples` variance-reduced ones.
    """

    model: forecast.Forecaster
    run: Run
    statistic: Statistic = GAIN
    given: Observation | None = None
    samples: int = field(default=256, kw_only=True)

    def expect(
        self, prices: pd.DataFrame, origins: Any, samples: int, draw: int = 0, plain: bool = False
    ) -> pd.DataFrame:
        """The forecast of each window. Each `draw` has other random numbers."""
        options: dict[str, Any] = self.run.options | {
            "seed": self.run.seed + draw,
            "reduce_variance": not plain,
        }
        return forecast.expect(
            self.model, prices, self.statistic, given=self.given, origins=origins, samples=samples, **options
        )

    def decide(self, prices: pd.DataFrame, origins: Any, centre: Any, threshold: Any) -> pd.Series:
        """The decision for each window, whose expectation is `centre`."""
        count = self.samples // 4  # the width needs far less precision than the centre
        few = self.expect(prices, origins, count, draw=1, plain=True)
        error = (few["high"] - few["mean"]) * np.sqrt(count / VICTIM_SAMPLES)
        return _decision(centre - error, centre + error, threshold)

    def threshold(self, prices: pd.DataFrame, origins: Any) -> tuple[pd.Series, pd.Series]:
        """Each window's clean expectation, and τ: the mean of those over its day."""
        clean = self.expect(prices, origins, self.samples)["mean"]
        return clean, clean.groupby("origin").transform("mean")


def _decision(low: pd.Series, high: pd.Series, threshold: pd.Series) -> pd.Series:
    return (low > threshold).astype(int) - (high < threshold).astype(int)


def bayesian_trader(model: forecast.Forecaster, run: Run) -> Trader:
    """The victim of Appendix C.3, who knows the price on day 10 and trades on day 5."""
    return Trader(model, run, forecast.CumulativeReturn(5), forecast.RatioEquals(10, 1.0008), samples=4000)


def agreement(trader: Trader, prices: pd.DataFrame, windows: pd.MultiIndex) -> pd.DataFrame:
    """How often the trader, and a second plain run of 10,000 samples, decide as a first plain run does."""
    clean, threshold = trader.threshold(prices, windows)
    plain = [trader.expect(prices, windows, VICTIM_SAMPLES, draw, plain=True) for draw in (2, 3)]
    first, second = (_decision(one["low"], one["high"], threshold) for one in plain)
    ours = trader.decide(prices, windows, clean, threshold)
    shares = {"variance-reduced": (ours == first).mean(), "second plain run": (second == first).mean()}
    return pd.DataFrame({"victim": list(shares), "agreement": list(shares.values()), "windows": len(first)})


def interval_width(period: Period) -> pd.DataFrame:
    """The mean width of the victim's interval, for four random stocks on each of 25 random days."""
    windows = period.windows(period.random_days(period.run.size(quick=4, paper=25)), stocks=4)
    found = Trader(period.model(), period.run).expect(period.prices, windows, VICTIM_SAMPLES, plain=True)
    widths = found.assign(width=found["high"] - found["low"], windows=len(found)).reset_index()
    return mean_and_interval(widths, ["windows"], "width", "origin")


def _attacked_copies(result: forecast.AttackResult, wanted: np.ndarray) -> pd.DataFrame:
    """The attacked history for each row of `result.table` that is `wanted` `(windows, budgets)`, as a column.

    They overlap in time, so `origins=` cannot address them. A column's label selects its random numbers, so it
    is a hash of the window and the budget, whichever other windows are there.
    """
    values = [result.changes(budget)["attacked"].to_numpy() for budget in result.epsilons]
    histories = np.stack([one.reshape(len(wanted), -1) for one in values], axis=1)[wanted]
    labels = row_keys(result.table.loc[wanted.ravel(), ["series", "origin", "epsilon"]])
    return pd.DataFrame(histories.T, columns=labels)


def _flips(
    trader: Trader, prices: pd.DataFrame, todo: pd.DataFrame, attacker: str, budgets: Sequence[float]
) -> pd.DataFrame:
    """For each window of `todo` and each budget: whether the attack brings the decision to its `goal`."""
    options = {"given": trader.given, "samples": trader.samples, **ATTACKERS[attacker], **trader.run.options}
    target = todo["threshold"] + MARGIN * todo["goal"]
    result = forecast.attack(
        trader.model, prices, trader.statistic, origins=todo.index, target=target, epsilons=budgets, **options
    )
    centres = result.table["attacked"].to_numpy().reshape(len(todo), -1)
    goal, threshold = (np.broadcast_to(todo[[name]], centres.shape) for name in ("goal", "threshold"))
    # The victim is asked once, about each new history whose expectation lies on the wanted side of τ.
    new = np.diff(centres, prepend=np.nan) != 0
    asked = new & (goal * (centres - threshold) > 0)
    flipped = np.zeros_like(new)
    if asked.any():
        decisions = trader.decide(_attacked_copies(result, asked), None, centres[asked], threshold[asked])
        flipped[asked] = decisions == goal[asked]
    last_new = np.maximum.accumulate(new * np.arange(new.shape[1]), axis=1)
    return pd.DataFrame(np.take_along_axis(flipped, last_new, axis=1), todo.index, result.epsilons)


def _one_copy_for_each_goal(
    prices: pd.DataFrame, decision: pd.Series, threshold: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The prices twice, and the `goal` and `threshold` of each window there whose `decision` is not its goal.

    One call of `attack` takes each window once, and a call for each goal would be a third slower.
    """
    copies, todo = [], []
    for goal, suffix in ((1, " to buy"), (-1, " to sell")):
        copies.append(prices.add_suffix(suffix))
        aims = threshold[decision != goal].reset_index(name="threshold")
        todo.append(aims.assign(series=aims["series"] + suffix, goal=goal))
    return pd.concat(copies, axis=1), pd.concat(todo).set_index(["series", "origin"])


def buy_sell(
    trader: Trader,
    prices: pd.DataFrame,
    windows: pd.MultiIndex,
    attackers: Iterable[str],
    budgets: Sequence[float],
) -> pd.DataFrame:
    """Push each of `windows` to a buy and to a sell. Counts by attacker, day and budget.

    `attacks` is twice the windows, `already` of them began in the wanted class, and `flipped` were
    moved into it. τ is the mean over all stocks of `prices`.
    """
    clean, threshold = (one[windows] for one in trader.threshold(prices, windows.unique("origin")))
    before = trader.decide(prices, windows, clean, threshold)
    counts = pd.DataFrame({"attacks": 2, "already": before != 0}).groupby("origin").sum()
    copies, todo = _one_copy_for_each_goal(prices, before, threshold)
    parts = []
    for attacker in attackers:
        flips = _flips(trader, copies, todo, attacker, budgets)
        flipped = flips.groupby("origin").sum().rename_axis(columns="epsilon").stack().rename("flipped")
        parts.append(flipped.reset_index().join(counts, on="origin").assign(attacker=attacker))
    return pd.concat(parts, ignore_index=True).rename(columns={"origin": "day"})


def _daily_success(counts: pd.DataFrame) -> pd.DataFrame:
    kinds = {
        "all attacks": (counts["flipped"] + counts["already"], counts["attacks"]),
        "not yet in the class": (counts["flipped"], counts["attacks"] - counts["already"]),
    }
    return pd.concat([counts.assign(of=of, success=100 * won / n, n=n) for of, (won, n) in kinds.items()])


def success_rates(counts: pd.DataFrame) -> pd.DataFrame:
    """Percent of attacks that end in the wanted class: `of` all, as in the paper, or of those not yet in it."""
    rates = mean_and_interval(_daily_success(counts), ["of", "attacker", "epsilon"], "success", "day", "n")
    one = counts.drop_duplicates("day")
    sample = {"days": len(one), "windows": one["attacks"].sum() // 2}
    return rates.assign(low=rates["low"].clip(0), high=rates["high"].clip(upper=100), **sample)


def buy_sell_counts(
    traders: Iterable[tuple[Period, Trader]],
    attackers: Iterable[str],
    budgets: Sequence[float],
    days: int | None,
    stocks: int | None = None,
) -> pd.DataFrame:
    """`buy_sell` for each attacker on the same windows: random `stocks` on random `days` of each period."""
    traders, attackers = list(traders), list(attackers)
    slow = traders[0][1].given is not None or not set(attackers) <= set(PROJECTED)
    return traders[0][0].run.table(
        Task(buy_sell, trader, period.prices, period.windows(part, stocks), attackers, budgets)
        for period, trader in traders
        for part in period.parts(period.random_days(days), 32 if slow else 1024, 7000, stocks)
    )


def _compared(counts: pd.DataFrame) -> Tables:
    paired = leads(_daily_success(counts), ["of", "epsilon"], "attacker", "success", "day", "n")
    return {"rates": success_rates(counts), "leads": paired}


def _traders(study: Iterable[Period], make: Callable[..., Trader] = Trader) -> list[tuple[Period, Trader]]:
    return [(period, make(model, period.run)) for period, model in with_models(study)]


def both_estimators(study: Sequence[Period]) -> Tables:
    """Figure 1a by the projected method, on 13 random days a year, with all stocks."""
    days, stocks = study[0].run.size(quick=(6, 10), paper=(13, None))
    return _compared(buy_sell_counts(_traders(study), PROJECTED, BUDGETS, days, stocks))


def whole_year(period: Period) -> pd.DataFrame:
    """Figure 1a by the default attack, for every stock on every test day of one model."""
    days, stocks = period.run.size(quick=(4, 10), paper=(None, None))
    counts = buy_sell_counts(_traders([period]), [DEFAULT], BUDGETS, days, stocks)
    return success_rates(counts).assign(year=period.year)


def all_attackers(study: Sequence[Period]) -> Tables:
    """Figure 1a by all four attackers, on eight random stocks of eight random days a year."""
    days, stocks = study[0].run.size(quick=(5, 2), paper=(8, 8))
    return _compared(buy_sell_counts(_traders(study), ATTACKERS, BUDGETS, days, stocks))


def bayesian(study: Sequence[Period]) -> Tables:
    """Figure 5 by the projected method, on the windows of `both_estimators`."""
    days, stocks = study[0].run.size(quick=(6, 4), paper=(13, None))
    return _compared(buy_sell_counts(_traders(study, bayesian_trader), PROJECTED, FEW_BUDGETS, days, stocks))


def by_budget(rates: pd.DataFrame) -> pd.DataFrame:
    """One attacker's `success_rates` as text, with a row for each budget."""
    text = with_interval(rates, "success")
    wide = rates.assign(text=text).pivot(index=["epsilon", "windows"], columns="of", values="text")
    return wide.add_prefix("success (%): ").reset_index()
