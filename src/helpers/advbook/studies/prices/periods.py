"""The study periods of Section 5: three years to train on and a fourth to test on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from advbook import forecast
from advbook.core.checks import Count, check, checked
from advbook.core.errors import InputError
from advbook.core.subsets import spread_out
from advbook.core.tasks.runner import Task
from advbook.data.datasets.prices import load_prices
from advbook.forecast.inference.statistics import Statistic
from advbook.studies.run import Run

TEST_YEARS = tuple(range(1993, 2001))
Year = Annotated[int, Field(ge=TEST_YEARS[0], le=TEST_YEARS[-1])]
HORIZON = 10
MODELS: dict[str, dict[str, Any]] = {
    "TCN": {"network": "tcn", "likelihood": "point"},
    "LSTM": {"likelihood": "point"},
    "probabilistic TCN": {"network": "tcn"},
    "probabilistic LSTM": {},
}


@dataclass(frozen=True, eq=False)
class Period:
    """The stocks that have a price on every day of the four years up to the test `year`."""

    run: Run
    year: int
    prices: pd.DataFrame

    @property
    def training(self) -> pd.DataFrame:
        """All that a model may see. `fit` holds out the end of it for validation."""
        return self.prices.loc[: str(self.year - 1)]

    @property
    def example(self) -> tuple[str, pd.Timestamp]:
        """A stock and a day in the middle of the test year, for pictures."""
        return "JNJ" if "JNJ" in self.prices else self.prices.columns[0], self.days(1)[0]

    @checked
    def days(self, count: Count | None = None, horizon: int = HORIZON) -> pd.DatetimeIndex:
        """The origins whose next `horizon` days all lie in the test year, or `count` spread over them."""
        return spread_out(self.prices.index[len(self.training) - 1 : len(self.prices) - horizon], count)

    @checked
    def random_days(self, count: Count | None, horizon: int = HORIZON) -> pd.DatetimeIndex:
        """One of `days` at random from each of `count` equal stretches of the year, or all of them."""
        days = self.days(horizon=horizon)
        if count is None or count >= len(days):
            return days
        bounds = np.arange(count + 1) * len(days) // count
        return days[np.random.default_rng([self.run.seed, self.year]).integers(bounds[:-1], bounds[1:])]

    def parts(self, days: pd.DatetimeIndex, cpu: int, cuda: int, stocks: int | None = None) -> list[pd.Index]:
        """Split `days` among tasks. A part has at most `cpu` windows (`cuda` on a GPU), or else one day."""
        each = min(stocks or np.inf, self.prices.shape[1])
        return self.run.parts(days, cpu / each, cuda / each)

    @property
    def schedule(self) -> forecast.Training:
        """How long its models are trained."""
        return self.run.size(quick=forecast.Training(rounds=40, patience=8), paper=forecast.Training())

    def fitting(self, seed: int = 0, **options: Any) -> Task:
        """The task that trains the period's model, with `options` as in `forecast.fit`."""
        return Task(
            forecast.fit,
            self.training,
            HORIZON,
            training=self.schedule,
            seed=seed + self.run.seed,
            device="cpu",  # kernels this small are limited by a GPU's launch overhead
            architecture=forecast.Architecture().changed(**options),
        )

    def model(self, seed: int = 0, **options: Any) -> forecast.Forecaster:
        """The model of `fitting`. Chapters share it through the cache."""
        return self.run.models([self.fitting(seed, **options)], forecast.load)[0]

    def windows(self, days: Sequence[pd.Timestamp], stocks: int | None = None) -> pd.MultiIndex:
        """The `origins=` of every stock on each of `days`, or of a random choice of `stocks` for each day."""
        tickers, pairs = self.prices.columns, []
        for day in days:
            order = np.random.default_rng([self.run.seed, day.toordinal()]).permutation(len(tickers))
            pairs += [(ticker, day) for ticker in tickers[np.sort(order[:stocks])]]
        return pd.MultiIndex.from_tuples(pairs, names=["series", "origin"])

    def outcome(self, statistic: Statistic, days: pd.DatetimeIndex) -> pd.Series:
        """The statistic of each true future, in the order of `forecast.expect(..., origins=days)`, by day alone."""
        padded = np.pad(self.prices.to_numpy(), ((0, HORIZON), (0, 0)), constant_values=np.nan)
        steps = self.prices.index.get_indexer(days)[:, None] + np.arange(HORIZON + 1)
        paths = torch.tensor(padded.T[:, steps].reshape(-1, 1, HORIZON + 1))
        index = pd.Index(np.tile(days, self.prices.shape[1]), name="day")
        return pd.Series(statistic(paths[..., 1:], paths[..., :1])[:, 0].numpy(), index)


def with_models(study: Iterable[Period]) -> list[tuple[Period, forecast.Forecaster]]:
    """Each period with its `model()`, all trained side by side."""
    study = list(study)
    return list(zip(study, study[0].run.models([one.fitting() for one in study], forecast.load), strict=True))


@checked
def one_period(run: Run, year: Year) -> Period:
    """The period with that test year."""
    return periods(run, [year])[0]


def periods(run: Run, years: Sequence[int] | None = None, quick: Sequence[int] = (1997,)) -> list[Period]:
    """The periods with those test years: by default all eight, or in the quick profile those of `quick`.

    `period.prices.attrs["source"]` describes the data.
    """
    years = run.size(years, quick=quick, paper=TEST_YEARS)
    if not isinstance(years, list | tuple) or not years:
        raise InputError(
            f"years must be a list of test years from 1993 to 2000, such as [1997], not {years!r}."
        )
    years = list(dict.fromkeys(check("Each of years", year, Year) for year in years))
    prices = load_prices(run.profile, run.folder)
    found = [Period(run, year, prices.loc[str(year - 3) : str(year)].dropna(axis=1)) for year in years]
    for period in found:
        if period.prices.shape[1] < 2 or len(period.prices) - len(period.training) <= HORIZON:
            raise InputError(
                f"The prices lack two stocks with every day from {period.year - 3} to {period.year}."
            )
    return found
