"""The leaderboard's data sets, each with its training period and the windows that every model gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.storage.digests import digest
from advbook.data.datasets.electricity import load_electricity, victoria
from advbook.data.datasets.prices import load_prices
from advbook.data.datasets.ridership import load_ridership
from advbook.forecast.models.base import QuantileModel
from advbook.studies.run import Run

CONTEXT = 168
SEASONS = {"electricity": 24, "ridership": 7, "stocks": 1}
_MOST_TRAINING_SERIES = 100


@dataclass(frozen=True, eq=False)
class Case:
    """One data set. A model may learn from `training`, reads `context` values, and forecasts `horizon` steps.

    Attributes:
        history: times by series, with no gap. It runs past `training`, except in the case that a model is built from.
        season: the steps in its main cycle, or 1 if it has none.
        scored: the series and origins on which accuracy is measured. They all follow `training`.
        attacked: some of those.
    """

    history: pd.DataFrame
    training: pd.DataFrame
    season: int
    horizon: int
    scored: pd.MultiIndex
    attacked: pd.MultiIndex
    run: Run
    context: int = CONTEXT

    @classmethod
    def of(cls, history: pd.DataFrame, cut: str, season: int, horizon: int, run: Run) -> "Case":
        """Train up to `cut`, and test after it, at origins that are whole seasons apart."""
        history = history.loc[:, (history > 0).all()]
        if history.empty or len(history.loc[cut:]) <= 2 * horizon + season:
            raise InputError(f"The data has no series with every reading above zero, well past {cut}.")
        # An order that does not depend on the other series, so that a partial copy of the data gives the same ones.
        history = history[sorted(history, key=lambda name: digest(name, run.seed))[:_MOST_TRAINING_SERIES]]
        training, rng = history.loc[:cut], np.random.default_rng(run.seed)
        origins = history.index[len(training) - 1 : -horizon : season]
        tested = history.columns[: run.size(quick=3, paper=20)]
        each = run.size(quick=3, paper=20) // len(tested)
        picks = {name: origins[rng.permutation(len(origins))] for name in tested}
        scored, attacked = (
            pd.MultiIndex.from_tuples(
                [(name, origin) for name in tested for origin in picks[name][:count].sort_values()],
                names=["series", "origin"],
            )
            for count in (10 * each, each)
        )
        return cls(history, training, season, horizon, scored, attacked, run)

    def values(self, windows: pd.MultiIndex, first: int, last: int) -> np.ndarray:
        """The readings `(windows, steps)` from step `first` to step `last`, where 0 is each window's origin."""
        ends = self.history.index.get_indexer(windows.get_level_values("origin"))
        columns = self.history.columns.get_indexer(windows.get_level_values("series"))
        return self.history.to_numpy()[ends[:, None] + np.arange(first, last + 1), columns[:, None]]

    def spread(self, windows: pd.MultiIndex) -> np.ndarray:
        """The unit of every budget, shift and error: the standard deviation of the last `CONTEXT` readings."""
        return self.values(windows, 1 - CONTEXT, 0).std(1)

    def errors(self, model: forecast.Model) -> pd.DataFrame:
        """For each scored window, as its `value`, the mean absolute error of the forecast that `attack` moves.

        That is the mean of the paths, or a quantile model's median.
        """
        paths = forecast.sample(
            model, self.history, self.horizon, origins=self.scored, samples=200, **self.run.options
        )
        centre = paths.quantile(0.5) if isinstance(model, QuantileModel) else paths.mean()
        error = np.abs(centre[self.scored].T - self.values(self.scored, 1, self.horizon))
        return (error.mean(axis=1) / self.spread(self.scored)).rename("value").reset_index()

    def attack(self, model: forecast.Model, **options: Any) -> forecast.AttackResult:
        """The default attack on the total of the horizon, in the attacked windows."""
        options = {"norm": "scaled_l2", "origins": self.attacked} | self.run.options | options
        return forecast.attack(model, self.history, forecast.Total(self.horizon), **options)

    def shifts(self, table: pd.DataFrame) -> pd.DataFrame:
        """An attack's table, with the shift of the horizon's mean as its `value`."""
        spread = self.spread(pd.MultiIndex.from_frame(table[["series", "origin"]]))
        return table[["series", "origin", "epsilon"]].assign(value=table["shift"] / self.horizon / spread)

    def before_test(self) -> "Case":
        """This case with copies of `training` for data, so that a model can neither read nor change its test."""
        return replace(self, history=self.training.copy(), training=self.training.copy())

    def first(self, count: int) -> "Case":
        """This case, with at most `count` attacked windows."""
        return replace(self, attacked=self.attacked[:count])


def meters(run: Run) -> Case:
    """Five weeks of hourly loads, of which three are for training."""
    loads = load_electricity(run.profile, run.folder).loc["2014-11-27":"2014-12-31"]
    return Case.of(loads, "2014-12-17", SEASONS["electricity"], 24, run)


def ridership(run: Run) -> Case:
    """Three years of days for training, and one for the test."""
    return Case.of(load_ridership().loc["2012":"2015"], "2014-12-31", SEASONS["ridership"], 14, run)


def stocks(run: Run) -> Case:
    """Four years of weekdays for training, and two for the test. A holiday repeats the last close."""
    return Case.of(
        load_prices("quick", None).asfreq("B").ffill().loc["1995":], "1998-12-31", SEASONS["stocks"], 10, run
    )


def state_demand(run: Run) -> Case:
    """Victoria's hourly demand, with eight months for training. Only this one has a year of hours and a covariate."""
    return Case.of(victoria()[["Victoria"]], "2014-08-31", 24, 24, run)


CASES: dict[str, Callable[[Run], Case]] = {"electricity": meters, "ridership": ridership, "stocks": stocks}
