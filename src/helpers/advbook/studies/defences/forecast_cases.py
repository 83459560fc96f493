"""The forecasters of Chapter 7, each with its test windows, its budget and its measure of quality."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.forecast import Limits
from advbook.forecast.inference import scores
from advbook.forecast.inference.statistics import Statistic
from advbook.studies import authors
from advbook.studies.electricity.demand import EVENING, HORIZON, TRAINING, WEEK, Demand, unit
from advbook.studies.prices.forecast_quality import scored_returns
from advbook.studies.prices.periods import Period, periods, with_models
from advbook.studies.prices.portfolios import PER_MILLE, long_short, with_month
from advbook.studies.prices.trading import GAIN
from advbook.studies.run import Run

HELD_OUT_YEARS = (1997, 1998, 1999, 2000)  # the defences' settings were chosen on 1996
_UNREACHABLE = 1e30  # a target this far away gives each window its own direction


class Case:
    """A trained forecaster, and all that an experiment on it needs. Tables have a `unit` for their intervals."""

    name: str
    model: forecast.Forecaster
    statistic: Statistic
    budget: float
    sigma: float  # of the defences' noise
    hardening: forecast.Training
    limits: dict[str, Limits]

    @property
    def source(self) -> Period | Demand:
        raise NotImplementedError

    @property
    def run(self) -> Run:
        return self.source.run

    @property
    def training(self) -> pd.DataFrame:
        return self.source.training

    @property
    def schedule(self) -> forecast.Training:
        """How an attacker trains a surrogate."""
        return self.source.schedule if isinstance(self.source, Period) else TRAINING["quick"]

    def windows(self, count: int) -> tuple[pd.DataFrame, pd.MultiIndex]:
        """A history, and the series and origin of about `count` test windows in it."""
        raise NotImplementedError

    def with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        """An attack's table with its `unit`, and the `factor` that brings its values to the chapter's units."""
        raise NotImplementedError

    def quality(self, model: forecast.Model) -> pd.DataFrame:
        """The `value` of each `measure` of the clean forecasts."""
        raise NotImplementedError

    def attack(self, model: forecast.Model, count: int, **options: Any) -> forecast.AttackResult:
        """Attack `count` windows, up and down in turn."""
        history, origins = self.windows(count)
        target = pd.Series(np.resize([_UNREACHABLE, -_UNREACHABLE], len(origins)), origins)
        options = {"epsilons": [self.budget], "origins": origins, **options, **self.run.options}
        return forecast.attack(model, history, self.statistic, target=target, **options)

    def shifts(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each window's shift in the direction that `attack` gave it, as its `value`."""
        sized = self.with_units(table)
        return sized[["unit"]].assign(value=np.resize([1, -1], len(table)) * sized["shift"] * sized["factor"])


@dataclass(frozen=True, eq=False)
class Prices(Case):
    """Shifts and scores are of the 10-day return, in per mille."""

    period: Period
    model: forecast.Forecaster

    name, statistic, budget, sigma = "prices", GAIN, 0.03, 0.02
    hardening = forecast.Training(rounds=20, updates=20, learning_rate=0.005)
    limits = {  # noqa: RUF012
        "the last 5 days": Limits(last=5),
        "the last day": Limits(last=1),
        "3 days": Limits(points=3),
        "0.5% a day": Limits(cap=0.005),
        "ticks of 1/16": Limits(tick=1 / 16),
        "the same total": Limits(keep_total=True),
        "all together": Limits(last=5, points=3, cap=0.005, tick=1 / 16, keep_total=True),
    }

    @property
    def source(self) -> Period:
        return self.period

    def windows(self, count: int) -> tuple[pd.DataFrame, pd.MultiIndex]:
        prices, days = self.period.prices, self.period.random_days(count)
        stocks = np.random.default_rng([self.run.seed, self.period.year]).choice(prices.columns, len(days))
        return prices, pd.MultiIndex.from_arrays([stocks, days])

    def with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(unit=with_month(table.assign(day=table["origin"]))["month"], factor=PER_MILLE)

    def quality(self, model: forecast.Model) -> pd.DataFrame:
        """The CRPS, the long-short gain as the mean over its sizes, and the `spread` of a day's forecasts."""
        prices, days = self.period.prices, self.period.random_days(self.run.size(quick=60, paper=120))
        options, truth = {"origins": days, **self.run.options}, self.period.outcome(GAIN, days)
        day, truth = truth.index.to_series().reset_index(drop=True), truth.reset_index(drop=True)
        expected = forecast.expect(model, prices, GAIN, samples=32, **options)["mean"].reset_index(drop=True)
        daily = {
            "CRPS": scored_returns(self.period, model, days, 16).groupby("day")["crps"].mean(),
            "gain": long_short(expected, truth, day).groupby("day")["gain"].mean(),
            "spread": PER_MILLE * expected.groupby(day).std(),
        }
        table = with_month(pd.DataFrame(daily).reset_index(names="day")).rename(columns={"month": "unit"})
        return table.melt("unit", list(daily), var_name="measure")


@dataclass(frozen=True, eq=False)
class Loads(Case):
    """Shifts are of the 18th hour, in percent of the week's mean load. The CRPS is over all 24 hours."""

    name: str
    test: Demand
    model: forecast.Forecaster
    sigma: float
    hardening: forecast.Training

    statistic, budget = EVENING, 0.5
    limits = {  # noqa: RUF012
        "the last 24 hours": Limits(last=24),
        "nights only": Limits(mask=list(np.arange(WEEK) % 24 < 6)),  # every window starts at midnight
        "6 hours": Limits(points=6),
        "5% an hour": Limits(cap=0.05),
        "whole units": Limits(tick=1),
        "the same total": Limits(keep_total=True),
        "all together": Limits(last=24, points=6, cap=0.05, tick=1, keep_total=True),
    }

    @property
    def source(self) -> Demand:
        return self.test

    def windows(self, count: int) -> tuple[pd.DataFrame, pd.MultiIndex]:
        (part,) = self.test.some(count, active=True).parts(count, count)
        return part.loads, part.windows

    def with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        windows = table[["series", "origin"]].itertuples(index=False)
        means = [self.test.loads.loc[:origin, client].iloc[-WEEK:].mean() for client, origin in windows]
        return table.assign(unit=table[unit(table)].astype(str), factor=100 / np.array(means))

    def quality(self, model: forecast.Model) -> pd.DataFrame:
        """The CRPS in percent of the mean load. Like the ND, it leaves out zeros, and large clients weigh most."""
        test, truth = self.test, self.test.true_day()
        samples = 512 if len(truth) < 100 else 64
        options = {"origins": test.windows, "samples": samples, **self.run.options}
        paths = forecast.sample(model, test.loads, HORIZON, **options)
        errors = (scores.crps(paths.values.swapaxes(1, 2), truth) * (truth > 0)).mean(1)
        windows = test.windows.to_frame(index=False)
        units = windows[unit(windows)].astype(str)
        return pd.DataFrame({"unit": units, "measure": "CRPS", "value": 100 * errors / truth.mean()})


def price_cases(run: Run, years: int | None = None) -> list[Case]:
    """The first `years` test years after 1996: by default all four, or in the quick profile one."""
    held_out = HELD_OUT_YEARS[: run.size(years, quick=1, paper=4)]
    return [Prices(period, model) for period, model in with_models(periods(run, held_out))]


def load_case(run: Run) -> Loads:
    """Chapter 5's DeepAR on the run's own loads, or the authors' far better one where `data_dir` has it."""
    test = Demand.load(run)
    if test.loads.shape[1] == 1:
        return Loads("Victoria", test, test.model(), 0.05, replace(Prices.hardening, batch=8))
    theirs = run.folder and (run.folder / authors.DEEPAR_FILE).is_file()
    name, model = ("authors' DeepAR", authors.deepar(run.folder)) if theirs else ("clients", test.model())
    return Loads(name, test, model, 0.1, replace(Prices.hardening, learning_rate=0.001))


def load_cases(run: Run) -> list[Case]:
    """Victoria's demand, and the Portuguese clients' where the run has them."""
    victoria = load_case(replace(run, profile="quick", data_dir=None))
    return [victoria, load_case(run)] if run.profile == "paper" or run.folder else [victoria]
