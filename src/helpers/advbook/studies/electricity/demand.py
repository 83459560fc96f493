"""DeepAR on electricity loads: its test windows and its scores (Section 5.3)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.means import bootstrap
from advbook.core.tasks.runner import Task
from advbook.data.datasets.electricity import load_electricity
from advbook.forecast.inference import scores
from advbook.forecast.inference.statistics import Statistic
from advbook.studies.run import Run

HORIZON, WEEK, EVENING = 24, 168, forecast.ValueAt(step=18)
FIRST_ORIGIN = pd.Timestamp("2014-08-31 23:00")
TRAINING = {
    "quick": forecast.Training(rounds=80, updates=20, patience=15, batch=8),
    "paper": forecast.Training(rounds=100, updates=50, patience=20, batch=32, learning_rate=0.005),
}


@dataclass(frozen=True, eq=False)
class Demand:
    """The loads, and the test `windows`: each client at the end of each day from 31 August 2014."""

    run: Run
    loads: pd.DataFrame
    windows: pd.MultiIndex

    @classmethod
    def load(cls, run: Run) -> "Demand":
        loads = load_electricity(run.profile, run.folder)
        days = 7 if loads.shape[1] > 1 else 56  # one series needs more days than the paper's test week
        origins = pd.date_range(FIRST_ORIGIN, periods=days, freq="24h")
        return cls(
            run, loads, pd.MultiIndex.from_product([loads.columns, origins], names=["series", "origin"])
        )

    @property
    def training(self) -> pd.DataFrame:
        """All that precedes the test week."""
        return self.loads.loc[:FIRST_ORIGIN]

    def model(self) -> forecast.Forecaster:
        """Our DeepAR, trained once and then read from the cache."""
        options = {
            "architecture": forecast.DEEPAR,
            "training": TRAINING[self.run.profile],
            **self.run.options,
        }
        return self.run.models([Task(forecast.fit, self.training, HORIZON, **options)], forecast.load)[0]

    def some(self, count: int | None, active: bool = False) -> "Demand":
        """A random choice of `count` test windows, or all. `active` leaves out meters that read zero all week."""
        order = np.random.default_rng(self.run.seed).permutation(len(self.windows))
        order = order[self.active().to_numpy()[order]] if active else order
        return Demand(self.run, self.loads, self.windows[np.sort(order[:count])])

    def parts(self, cpu: int, cuda: int) -> list["Demand"]:
        """The windows in parts for tasks, each with only the loads that it needs."""
        parts = []
        for windows in self.run.parts(self.windows, cpu, cuda):
            ends = self.loads.index.get_indexer(windows.get_level_values(1))
            loads = self.loads.iloc[max(ends.min() + 1 - WEEK, 0) : ends.max() + 1 + HORIZON]
            parts.append(Demand(self.run, loads[windows.unique("series")], windows.remove_unused_levels()))
        return parts

    def true_day(self, offset: int = 0) -> np.ndarray:
        """The loads `(windows, 24)` that follow each origin, or those `offset` hours later."""
        columns = self.loads.columns.get_indexer(self.windows.get_level_values(0))
        ends = self.loads.index.get_indexer(self.windows.get_level_values(1))
        if ends.min() < 0 or ends.max() + HORIZON >= len(self.loads):
            raise InputError("The loads do not cover the test days that start on 1 September 2014.")
        return self.loads.to_numpy()[ends[:, None] + offset + np.arange(1, HORIZON + 1), columns[:, None]]

    def expect(self, model: forecast.Forecaster, statistic: Statistic) -> pd.Series:
        """Each window's clean expectation."""
        options = {"origins": self.windows, "samples": 256, **self.run.options}
        return forecast.expect(model, self.loads, statistic, **options)["mean"]

    def active(self) -> pd.Series:
        """Which windows have a load in their history. For the others a relative error means nothing."""
        week = np.hstack([self.true_day(-HORIZON * back) for back in range(1, 8)])
        return pd.Series(week.any(1), self.windows)


def unit(windows: pd.DataFrame) -> str:
    """The column that an interval clusters by: the client, whose days are correlated, or with one client the day."""
    return "series" if windows["series"].nunique() > 1 else "origin"


def _quantiles(demand: Demand, model: forecast.Forecaster) -> pd.DataFrame:
    options = {"origins": demand.windows, "samples": 200, **demand.run.options}
    values = forecast.sample(model, demand.loads, HORIZON, **options).values
    median, upper = np.quantile(values, [0.5, 0.9], axis=1, method="inverted_cdf")
    return pd.DataFrame({"median": median.ravel(), "upper": upper.ravel()})


def quality(demand: Demand, model: forecast.Forecaster) -> pd.DataFrame:
    """DeepAR's scores over the non-zero loads, beside forecasts that repeat the last day or week."""
    found = demand.run.table(Task(_quantiles, part, model) for part in demand.parts(512, 4096))
    forecasts = {"DeepAR": found.to_numpy().T}
    for name, back in (("day", HORIZON), ("week", WEEK)):
        forecasts[f"repeat the last {name}"] = np.tile(demand.true_day(-back).ravel(), (2, 1))
    truth, windows = demand.true_day().ravel(), demand.windows.to_frame()
    units, parts = np.repeat(pd.factorize(windows[unit(windows)])[0], HORIZON), []
    for name, quantiles in forecasts.items():
        measure = partial(_scores, np.vstack([quantiles, truth])[:, truth != 0])
        columns = dict(zip(("value", "low", "high"), bootstrap(measure, units[truth != 0]), strict=True))
        parts.append(
            pd.DataFrame({"forecast": name, "score": ["ND", "NRMSE", "0.9-quantile loss"], **columns})
        )
    return pd.concat(parts, ignore_index=True).assign(windows=len(windows))


def _scores(loads: np.ndarray, rows: np.ndarray) -> tuple[float, ...]:
    median, upper, truth = loads[:, rows]
    errors = scores.normalised_deviation(median, truth), scores.normalised_rmse(median, truth)
    return *errors, scores.quantile_loss(upper, truth, 0.9)
