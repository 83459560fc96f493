"""`FrameForecaster`, against closed forms."""

import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from advbook.core.errors import InputError

DAYS = pd.date_range("2024-01-01", periods=32)
HISTORY = pd.DataFrame(np.random.default_rng(0).uniform(20, 30, (30, 3)), DAYS[:30], ["b", "c", "a"])
PRICE = pd.Series(np.arange(32.0) + 5, DAYS)
UP = {"direction": "up", "epsilons": [1], "norm": "absolute_linf", "method": forecast.Queries(60)}


def mean(past, future):
    return future.assign(mean=future["unique_id"].map(past.groupby("unique_id")["y"].mean()))


def attack(predict, history=HISTORY, statistic=None, options=None, **settings):
    model = forecast.FrameForecaster(predict, 4, 2, **settings)
    return forecast.attack(model, history, statistic or forecast.Total(2), **UP, **options or {})


def test_each_probe_has_its_true_times_and_name_and_rows_may_come_in_any_order():
    weights, sizes = {"a": 1, "b": 2, "c": 3}, []

    def predict(past, future):
        sizes.append(past["unique_id"].nunique())
        assert (past.groupby("unique_id")["ds"].max() + pd.Timedelta(days=1) == future["ds"][::2].array).all()
        values = mean(past, future)["mean"] * future["series"].map(weights).astype(float)
        return (
            future[["ds", "unique_id"]].assign(y=values + future["ds"].dt.day).sample(frac=1, random_state=0)
        )

    table = attack(predict, options={"origins": DAYS[[9, 20]]}).table
    for row in table.itertuples():
        level = HISTORY.loc[: row.origin, row.series].tail(4).mean()
        assert row.clean == pytest.approx(2 * weights[row.series] * level + 2 * row.origin.day + 3)
        assert row.shift == pytest.approx(2 * weights[row.series], rel=1e-4)
    assert max(sizes) > 50


@pytest.mark.parametrize(
    "index",
    [
        DAYS[:30].tz_localize("Europe/Lisbon"),
        DAYS[:30].as_unit("s"),
        DAYS[:30].to_period(),
        pd.RangeIndex(30),
    ],
    ids=["zone", "seconds", "periods", "steps"],
)
def test_any_kind_of_time_and_of_name(index):
    history = HISTORY.set_axis(index).set_axis([7, 3, 5], axis=1)
    model = forecast.FrameForecaster(lambda past, future: mean(past, future)[::-1], 4, 2)
    assert np.allclose(forecast.expect(model, history, forecast.ValueAt(2))["mean"], history.tail(4).mean())


@pytest.mark.parametrize("label", [str, float])
def test_quantiles(label):
    def predict(past, future):
        level = mean(past, future)["mean"]
        return future.join(pd.DataFrame({label(q): 2 * q * level for q in (0.9, 0.1, 0.5, 0.7)}))

    high = forecast.Quantile(forecast.ValueAt(1), 0.9)
    assert np.allclose(attack(predict, statistic=high, levels=[0.5, 0.9, 0.1]).table["shift"], 1.8, rtol=1e-4)


@pytest.mark.parametrize(("perturb", "shift"), [("price", 6), ("weather", 10), ("history", 2)])
def test_a_known_covariate_has_a_future_and_a_past_one_has_none(perturb, shift):
    def predict(past, future):
        assert list(future) == ["unique_id", "ds", "series", "price"]
        last = future["unique_id"].map(past.groupby("unique_id")["weather"].last())
        return future.assign(y=mean(past, future)["mean"] + 3 * future["price"] + 5 * last)

    options = {"covariates": {"price": PRICE, "weather": forecast.Past(2 * PRICE)}, "perturb": [perturb]}
    table = attack(predict, options=options, covariates=["weather", "price"]).table
    assert np.allclose(table["clean"], 2 * HISTORY.tail(4).mean() + 3 * (35 + 36) + 10 * 68)
    assert np.allclose(table["shift"], shift, rtol=1e-4)


def test_gaps_are_nan_and_times_before_the_history_have_no_row():
    history = HISTORY[:6].mask(HISTORY[:6] == HISTORY.iloc[2, 0])

    def predict(past, future):
        assert (past.groupby("unique_id").size() == 6).all()
        return mean(past, future)

    model = forecast.FrameForecaster(predict, 10, 2, gaps=True)
    result = forecast.attack(model, history, forecast.ValueAt(1), **UP)
    assert np.allclose(result.table["attacked"], result.adversarial(1).mean())
    assert np.allclose(result.table["shift"], 1, rtol=1e-4)


def pooled(past, future):
    return future.assign(y=mean(past, future)["mean"] + past["y"].mean())


def test_a_joint_model_gets_each_series_once_under_its_name():
    def predict(past, future):
        assert future["unique_id"].tolist() == [*"bbccaa"]
        return pooled(past, future).eval("y = y + price")

    options = {"perturb": ["c"], "covariates": {"price": PRICE}}
    table = attack(predict, options=options, joint=True, covariates=["price"]).table
    assert np.allclose(table["clean"], 2 * (HISTORY.tail(4).mean() + HISTORY.tail(4).mean(axis=None)) + 71)
    assert np.allclose(table["shift"], [2 / 3, 8 / 3, 2 / 3], rtol=1e-4)


def test_a_function_may_overwrite_its_frames_and_a_model_may_serve_several_histories():
    def predict(past, future):
        found = mean(past, future)
        past.loc[:, "y"], future.loc[:, "unique_id"] = 0.0, 0
        return found

    model = forecast.FrameForecaster(predict, 4, 2)
    for history in (HISTORY, HISTORY.iloc[:9, :1]):
        assert np.allclose(
            forecast.attack(model, history, forecast.Total(2), **UP).table["shift"], 2, rtol=1e-4
        )


def same_series(past, future):
    return future.assign(
        y=future["series"].map(past.groupby("series", observed=True)["y"].mean()).astype(float)
    )


def noisy(past, future, rng=np.random.default_rng(0)):  # noqa: B008
    return future.assign(y=rng.normal(size=len(future)))


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (pooled, "mixes series"),
        (same_series, "mixes series"),
        (noisy, "same input.*Fix its seed"),
        (lambda past, future: mean(past, future)[:-1], "no forecast for series 'b' at 2024-02-01"),
        (lambda past, future: pd.concat([mean(past, future)] * 2), "two rows"),
        (lambda past, future: mean(past, future).assign(other=1), r"just one, not \['mean', 'other'\]"),
        (lambda past, future: mean(past, future)["mean"], "DataFrame with the columns"),
        (lambda past, future: future.assign(y=np.nan), "not finite"),
        (lambda past, future: past["sales"], "failed to forecast with KeyError"),
    ],
)
def test_a_function_that_cannot_be_judged_is_refused(predict, message):
    with pytest.raises(InputError, match=message):
        attack(predict)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"levels": [10, 90]}, "levels must be less than 1"),
        ({"levels": [0.8, 0.9]}, "levels must have 0.5"),
        ({"levels": [0.1, 0.9]}, r"columns \['0.1', '0.9'\]"),
        ({"covariates": ["y"], "options": {"covariates": {"y": PRICE}}}, "'y' needs another name"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        attack(mean, **settings)
