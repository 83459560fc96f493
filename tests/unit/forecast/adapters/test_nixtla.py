"""`from_nixtla`: each figure replays on Nixtla's own call."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import ExpandingMean, RollingMean
from mlforecast.target_transforms import (
    AutoSeasonalDifferences,
    Differences,
    GlobalSklearnTransformer,
    LocalStandardScaler,
)
from mlforecast.utils import PredictionIntervals
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import StandardScaler
from statsforecast import StatsForecast
from statsforecast.models import ARIMA, AutoETS, Naive, SeasonalNaive, WindowAverage
from statsforecast.utils import ConformalIntervals

from advbook import forecast
from advbook.core.errors import InputError

RNG, DAYS = np.random.default_rng(0), pd.date_range("2024-01-01", periods=82, name="ds")
PRICE = pd.Series(RNG.uniform(4, 6, 82), DAYS, name="price")
DEMAND = (90 - 5 * PRICE + 20 * (DAYS.dayofweek > 4))[:80]
HISTORY = pd.DataFrame(
    {name: size * DEMAND + RNG.normal(0, 3, 80) for name, size in zip("bca", (1, 2, 3), strict=True)}
)
CONTEXT, TOTAL, HIGH = 24, forecast.Total(2), forecast.Quantile(forecast.Total(2), 0.9)


def long(wide):
    return wide.reset_index().melt("ds", var_name="unique_id", value_name="y")


def future(price=PRICE):
    return long(pd.DataFrame(0, DAYS[80:], HISTORY.columns)).drop(columns="y").join(price, on="ds")


def attack(fitted, statistic=TOTAL, options=None, history=HISTORY, queries=12, context=CONTEXT, **settings):
    before = pickle.dumps(fitted)
    model = forecast.from_nixtla(fitted, context, 2, **settings)
    options = {"direction": "up", "epsilons": [2], "method": forecast.Queries(queries)} | (options or {})
    result = forecast.attack(model, history, statistic, **options)
    assert pickle.dumps(fitted) == before
    assert (result.table["shift"] > 0).any()
    return result


def assert_replays(result, call, column, ids="unique_id", **which):
    table = result.table.set_index("series").loc[[which["series"]] if which else slice(None)]
    for figure, history in (("clean", HISTORY), ("attacked", result.adversarial(2, **which))):
        totals = call(history.tail(CONTEXT)).groupby(ids, observed=True)[column].sum()
        np.testing.assert_allclose(table[figure], totals[table.index], rtol=1e-9)


@pytest.mark.parametrize("static", [["shop", "area"], ["area"]])
def test_mlforecast_with_every_kind_of_feature_and_its_own_column_names(static):
    def theirs(wide):
        frame = (
            long(wide).join(PRICE, on="ds").rename(columns={"unique_id": "shop", "ds": "day", "y": "sold"})
        )
        return frame.assign(area=frame["shop"].map({"a": 3, "b": 1, "c": 2})).astype({"shop": "category"})

    fitted = MLForecast(
        {
            "few": LGBMRegressor(n_estimators=2, verbosity=-1),
            "many": LGBMRegressor(n_estimators=30, verbosity=-1),
        },
        freq="D",
        lags=[1, 7],
        lag_transforms={1: [RollingMean(5), ExpandingMean()]},
        date_features=["dayofweek"],
        target_transforms=[Differences([1]), LocalStandardScaler()],
    ).fit(theirs(HISTORY), "shop", "day", "sold", static_features=static)
    result = attack(fitted, options={"covariates": {"price": PRICE}}, model="many")
    known = future().rename(columns={"unique_id": "shop", "ds": "day"})
    assert_replays(result, lambda wide: fitted.predict(2, new_df=theirs(wide), X_df=known), "many", "shop")


def test_an_attack_on_an_exogenous_feature_moves_a_regression_by_its_coefficient():
    fitted = MLForecast(LinearRegression(), "D", date_features=["dayofweek"])
    fitted.fit(long(HISTORY).join(PRICE, on="ds"), static_features=[])
    options = {"covariates": {"price": PRICE}, "perturb": ["price"], "norm": "absolute_linf"}
    shift = attack(fitted, options=options, queries=60, context=2).table["shift"]
    assert np.allclose(shift, 4 * abs(fitted.models_["LinearRegression"].coef_[0]), rtol=1e-4)


def test_one_model_for_each_step_on_arrays_and_a_new_series_at_several_origins():
    fitted = MLForecast(Ridge(), "D", lags=[1, 7]).fit(long(HISTORY[["a"]]), max_horizon=2, as_numpy=True)
    result = attack(fitted, options={"origins": DAYS[[50, 79]]})
    for origin, table in result.table.groupby("origin"):
        found = fitted.predict(2, new_df=long(result.adversarial(2, origin)[:origin].tail(CONTEXT)))
        assert np.allclose(found.groupby("unique_id")["Ridge"].sum()[table["series"]], table["attacked"])


@pytest.mark.filterwarnings("ignore:Transfer recalibrate")
def test_mlforecasts_intervals_are_calibrated_on_all_series_together():
    fitted = MLForecast(Ridge(), "D", lags=[1, 7])
    fitted.fit(long(HISTORY), prediction_intervals=PredictionIntervals(h=2))
    result = attack(fitted, HIGH, {"origins": pd.MultiIndex.from_tuples([("c", DAYS[79])])}, level=[80])
    assert_replays(
        result, lambda wide: fitted.predict(2, new_df=long(wide), level=[80]), "Ridge-hi-80", series="c"
    )


def test_a_pooled_lag_transform_lets_one_series_move_another():
    fitted = MLForecast(Ridge(), "D", lags=[7], lag_transforms={1: [RollingMean(3, global_=True)]})
    options = {"perturb": ["a"], "origins": pd.MultiIndex.from_tuples([("b", DAYS[79])])}
    result = attack(fitted.fit(long(HISTORY)), options=options)
    assert_replays(result, lambda wide: fitted.predict(2, new_df=long(wide)), "Ridge", series="b")


@pytest.mark.parametrize("intervals", [None, ConformalIntervals(h=2, n_windows=3)], ids=["own", "conformal"])
def test_statsforecast_is_refitted_and_its_intervals_are_quantiles(intervals):
    fitted = StatsForecast([Naive(), SeasonalNaive(7, alias="week")], "D")
    fitted.fit(long(HISTORY).rename(columns={"y": "sold"}), intervals, target_col="sold")
    result = attack(fitted, HIGH, model="week", level=[95, 80])
    assert_replays(result, lambda wide: fitted.forecast(2, long(wide), level=[80]), "week-hi-80")


def test_a_statsforecast_that_is_not_fitted_takes_any_exogenous_features():
    owner = StatsForecast([ARIMA((1, 0, 0))], "D")
    result = attack(owner, options={"covariates": {"price": PRICE}}, history=HISTORY[["c"]])
    assert_replays(
        result,
        lambda wide: owner.forecast(
            2, long(wide[["c"]]).join(PRICE, on="ds"), future().query("unique_id == 'c'")
        ),
        "ARIMA",
    )


@pytest.mark.parametrize("name", ["ARIMA", "AutoETS"])
def test_forward_keeps_each_series_parameters(name):
    fitted = StatsForecast([ARIMA((1, 0, 0)), AutoETS(7, "ANA")], "D").fit(long(HISTORY).join(PRICE, on="ds"))
    options = {"covariates": {"price": PRICE}} if name == "ARIMA" else {}
    result = attack(fitted, HIGH, options, model=name, level=[80], forward=True)
    before, after = np.split(PRICE.to_numpy()[-CONTEXT - 2 :, None], [CONTEXT])
    for row in result.table.itertuples():
        model = fitted.fitted_[list(fitted.uids).index(row.series), int(name == "AutoETS")]
        y = result.adversarial(2)[row.series].to_numpy()[-CONTEXT:]
        assert model.forward(y, 2, before, after, level=[80])["hi-80"].sum() == pytest.approx(row.attacked)


def ridge(frame=None, static=None, **features):
    fitted = MLForecast(Ridge(), **{"freq": "D", "lags": [1]} | features)
    return fitted.fit(long(HISTORY) if frame is None else frame, static_features=static)


def test_the_model_does_not_follow_later_changes_to_the_object():
    model = forecast.from_nixtla(fitted := ridge(), 1, 2)
    expected = copy.deepcopy(fitted).predict(2).groupby("unique_id")["Ridge"].sum()
    fitted.models_["Ridge"].coef_ *= 0
    assert np.allclose(forecast.expect(model, HISTORY, TOTAL)["mean"].sort_index(), expected)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (Ridge, {}, "not a Ridge"),
        (lambda: MLForecast(Ridge(), "D", lags=[1]), {}, "not fitted"),
        (lambda: StatsForecast([Naive()], "D"), {"forward": True}, "not fitted"),
        (lambda: StatsForecast([Naive(), WindowAverage(3)], "D"), {}, "one of 'Naive', 'WindowAverage'"),
        (lambda: StatsForecast([Naive()], "D"), {"level": [100]}, "level must be less than 100"),
        (lambda: StatsForecast([Naive()], "h"), {}, "history's frequency"),
        (lambda: StatsForecast([SeasonalNaive(28)], "D"), {}, "SeasonalNaive needs the last 28"),
        (lambda: ridge(lags=[1, 25]), {}, "context is 24, and lag25 needs the last 25"),
        (lambda: ridge(lags=[20], target_transforms=[Differences([7])]), {}, "lag20 needs the last 27"),
        (lambda: ridge(lag_transforms={2: [RollingMean(24, 1)]}), {}, "rolling_mean.* needs the last 25"),
        (lambda: ridge(lag_transforms={30: [ExpandingMean()]}), {}, "too short.*expanding_mean_lag30"),
        (lambda: ridge(lags=[24], target_transforms=[AutoSeasonalDifferences(7, 1)]), {}, "too short.*lag24"),
        (
            lambda: ridge(
                target_transforms=[GlobalSklearnTransformer(StandardScaler())], date_features=["day"]
            ),
            {},
            "mixes series",
        ),
        (lambda: ridge(long(HISTORY[["a", "b"]]).assign(area=1)), {}, "not fitted on the series 'c'"),
        (ridge, {"level": [80]}, "prediction_intervals"),
        (
            lambda: ridge(long(HISTORY).join(PRICE, on="ds"), []),
            {"options": {"covariates": {"price": PRICE[:81]}}},
            "future of the covariate 'price', which is not known at 2024-03-22",
        ),
    ],
)
def test_refusals(make, settings, message):
    with pytest.raises(InputError, match=message):
        attack(make(), **settings)
