import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.errors import InputError
from advbook.studies.prices.periods import HORIZON, TEST_YEARS, Period, periods
from advbook.studies.run import Run


@pytest.fixture(scope="module")
def study():
    return periods(Run(), TEST_YEARS)


@pytest.mark.parametrize("horizon", [1, HORIZON])
def test_training_ends_before_the_test_year_and_every_outcome_lies_in_it(study, horizon):
    for period in study:
        assert set(period.training.index.year) == set(range(period.year - 3, period.year))
        rows = period.prices.index.get_indexer(period.days(horizon=horizon))
        outcomes = period.prices.index[np.unique(rows[:, None] + np.arange(1, horizon + 1))]
        assert outcomes.equals(period.prices.loc[str(period.year)].index)


def test_the_test_year_reaches_neither_the_weights_nor_the_normalisation(study, tmp_path, monkeypatch):
    period = study[0]
    changed = period.prices.copy()
    changed.loc[str(period.year)] *= np.random.default_rng(0).uniform(
        0.5, 2, changed.loc[str(period.year)].shape
    )
    first = period.model(hidden=2)
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path))  # so that the second is really trained
    second = Period(period.run, period.year, changed).model(hidden=2)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_an_outcome_is_that_of_its_stock_and_day(study):
    prices, days = study[0].prices, study[0].days(3)
    truth = (prices.shift(-5) / prices - 1).loc[days].unstack()
    np.testing.assert_allclose(study[0].outcome(forecast.CumulativeReturn(5), days), truth)


def test_a_days_random_stocks_do_not_depend_on_the_other_days(study):
    period, days = study[0], study[0].days(3)
    windows = period.windows(days, stocks=4)
    assert windows.is_unique and len(windows) == 12 and len(windows.unique("series")) > 4
    assert period.windows(days[1:], stocks=4).equals(windows[4:])


@pytest.mark.parametrize("years", [[1992], [], 1997, "1997"])
def test_other_years_are_refused(years):
    with pytest.raises(InputError, match=r"years must .*1993"):
        periods(Run(), years)


def test_a_data_dir_without_prices_is_named(tmp_path):
    with pytest.raises(InputError, match=r"close_split_only\.parquet"):
        periods(Run(data_dir=tmp_path), [1997])
    (tmp_path / "sp500").mkdir()
    pd.DataFrame({"A": 1.0}, pd.bdate_range("1997", "1998")).to_parquet(
        tmp_path / "sp500/close_split_only.parquet"
    )
    with pytest.raises(InputError, match="lack two stocks"):
        periods(Run(data_dir=tmp_path), [1997])


def test_random_days_cover_the_year_and_follow_the_seed(study):
    period, days = study[0], study[0].days()
    assert (days.get_indexer(period.random_days(9)) // (len(days) / 9)).tolist() == pytest.approx(
        range(9), abs=1
    )
    assert period.random_days(9).is_unique and period.random_days(1000).equals(days)
    assert not Period(Run(seed=1), period.year, period.prices).random_days(9).equals(period.random_days(9))


def test_a_year_that_is_named_twice_counts_once():
    assert [period.year for period in periods(Run(), [1997, 1993, 1997])] == [1997, 1993]
