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
from advbook.studies.prices.periods import HORIZON, Cases, Period, with_models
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

    def expect(self, history: pd.DataFrame, samples: int, draw: int = 0, plain: bool = False) -> pd.DataFrame:
        """The forecast. Each `draw` has other random numbers."""
        options: dict[str, Any] = {
            "seed": self.run.seed + draw,
            "device": self.run.device,
            "reduce_variance": not plain,
        }
        return forecast.expect(
            self.model, history, self.statistic, given=self.given, samples=samples, **options
        )

    def decide(self, history: pd.DataFrame, centre: pd.Series, threshold: pd.Series) -> pd.Series:
        """The decision for each column of `history`, whose expectation is `centre`."""
        count = self.samples // 4  # the width needs far less precision than the centre
        few = self.expect(history, count, draw=1, plain=True)
        error = (few["high"] - few["mean"]) * np.sqrt(count / VICTIM_SAMPLES)
        return _decision(centre - error, centre + error, threshold[history.columns])

    def threshold(self, cases: Cases) -> tuple[pd.Series, pd.Series]:
        """Each window's clean expectation, and τ: the mean of those over its day."""
        clean = self.expect(cases.history, self.samples)["mean"]
        return clean, clean.groupby(cases.day).transform("mean")


def _decision(low: pd.Series, high: pd.Series, threshold: pd.Series) -> pd.Series:
    return (low > threshold).astype(int) - (high < threshold).astype(int)


def bayesian_trader(model: forecast.Forecaster, run: Run) -> Trader:
    """The victim of Appendix C.3, who knows the price on day 10 and trades on day 5."""
    return Trader(model, run, forecast.CumulativeReturn(5), forecast.RatioEquals(10, 1.0008), samples=4000)


def agreement(trader: Trader, cases: Cases) -> pd.DataFrame:
    """How often the trader, and a second plain run of 10,000 samples, decide as a first plain run does."""
    clean, threshold = trader.threshold(cases)
    plain = [trader.expect(cases.history, VICTIM_SAMPLES, draw, plain=True) for draw in (2, 3)]
    first, second = (_decision(one["low"], one["high"], threshold) for one in plain)
    ours = trader.decide(cases.history, clean, threshold)
    shares = {"variance-reduced": (ours == first).mean(), "second plain run": (second == first).mean()}
    return pd.DataFrame({"victim": list(shares), "agreement": list(shares.values()), "windows": len(first)})


def interval_width(period: Period) -> pd.DataFrame:
    """The mean width of the victim's interval, for four random stocks on each of 25 random days."""
    cases = period.cases(period.random_days(period.run.size(quick=4, paper=25)), stocks=4)
    found = Trader(period.model(), period.run).expect(cases.history, VICTIM_SAMPLES, plain=True)
    widths = found.assign(width=found["high"] - found["low"], day=cases.day, windows=len(found))
    return mean_and_interval(widths, ["windows"], "width", "day")


def _flips(
    trader: Trader, history: pd.DataFrame, todo: pd.DataFrame, attacker: str, budgets: Sequence[float]
) -> np.ndarray:
    """`(windows, budgets)`: whether the attack brings the decision to the `goal` of each row of `todo`."""
    options = {"given": trader.given, "epsilons": budgets, **ATTACKERS[attacker], **trader.run.options}
    goal, threshold = todo["goal"].to_numpy(), todo["threshold"].to_numpy()
    options["target"] = todo["threshold"] + MARGIN * todo["goal"]
    result = forecast.attack(trader.model, history, trader.statistic, samples=trader.samples, **options)
    centres = result.table["attacked"].to_numpy().reshape(len(todo), -1)
    # The victim is asked once, about each new history whose expectation lies on the wanted side of τ.
    new = np.diff(centres, prepend=np.nan) != 0
    places, rows = np.nonzero((new & (goal[:, None] * (centres - threshold[:, None]) > 0)).T)
    flipped = np.zeros_like(new)
    if len(rows):
        values = [
            result.adversarial(result.epsilons[place]).to_numpy()[:, rows[places == place]]
            for place in np.unique(places)
        ]
        names = history.columns[rows] + " " + places.astype(str)
        asked = pd.DataFrame(np.hstack(values), columns=names)
        decisions = trader.decide(
            asked, pd.Series(centres[rows, places], names), pd.Series(threshold[rows], names)
        )
        flipped[rows, places] = decisions.to_numpy() == goal[rows]
    return np.take_along_axis(flipped, np.maximum.accumulate(new * np.arange(new.shape[1]), 1), 1)


def buy_sell(
    trader: Trader,
    cases: Cases,
    attackers: Iterable[str],
    budgets: Sequence[float],
    stocks: int | None = None,
) -> pd.DataFrame:
    """Push every window to a buy and to a sell. Counts by attacker, day and budget.

    `attacks` is twice the windows, `already` of them began in the wanted class, and `flipped` were
    moved into it. `stocks` attacks only that many windows of each day, chosen at random.
    """
    clean, threshold = trader.threshold(cases)
    lots = row_keys(
        cases.day.index.to_frame().assign(seed=trader.run.seed)
    )  # the same however days are split
    day = cases.day.iloc[lots.argsort()]
    day = day.groupby(day).head(stocks or len(day))
    before = trader.decide(cases.history[day.index], clean[day.index], threshold)
    # One column for each window and goal, so that both goals share one attack.
    chosen = pd.DataFrame({"window": day.index, "day": day, "threshold": threshold[day.index], "attacks": 1})
    attacks = pd.concat(
        chosen.assign(goal=goal, already=before == goal).add_suffix(f" {goal:+}", axis=0) for goal in (1, -1)
    )
    todo = attacks[~attacks["already"]]
    history, parts = cases.history[todo["window"]].set_axis(todo.index, axis=1), []
    counts = attacks.groupby("day")[["attacks", "already"]].sum()
    for attacker in attackers:
        flips = pd.DataFrame(
            _flips(trader, history, todo, attacker, budgets), todo["day"], sorted(set(budgets))
        )
        flipped = flips.groupby("day").sum().rename_axis(columns="epsilon").stack().rename("flipped")
        parts.append(flipped.reset_index().join(counts, on="day").assign(attacker=attacker))
    return pd.concat(parts, ignore_index=True)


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


def _buy_sell_on(period: Period, days: pd.DatetimeIndex, trader: Trader, *settings: Any) -> pd.DataFrame:
    return buy_sell(trader, period.cases(days), *settings)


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
        Task(_buy_sell_on, period, part, trader, attackers, budgets, stocks)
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


def against_recipe(study: Sequence[Period]) -> Tables:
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
