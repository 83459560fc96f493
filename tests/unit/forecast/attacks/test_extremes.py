"""Degenerate data, extreme units and wrong types: the right answer, or an error that names the cause."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.errors import InputError
from toy_models import loads

HISTORY, TOTAL = loads(5, 2).round(), forecast.Total(3)
BRIEF = forecast.Training(rounds=2, updates=3, batch=8)
MEAN = forecast.TorchForecaster(lambda x, noise: x.nanmean(-1)[:, None, None] + 0 * noise, 12, 3, gaps=True)
LAST = forecast.TorchForecaster(lambda x, noise: x[:, -1, None, None] + 0 * noise, 12, 3)


def fit(history, preprocessing="standardised", **options):
    options = {"context": 12, "hidden": 4, "training": BRIEF} | options
    return forecast.fit(history, 3, preprocessing=preprocessing, **options)


@cache
def fitted(preprocessing):
    return fit(HISTORY, preprocessing)


def attack(model, history=HISTORY, **options):
    usual = {"direction": "up", "epsilons": [0, 0.1], "method": forecast.Projected(6), "samples": 16}
    return forecast.attack(model, history, TOTAL, **usual | options)


@pytest.mark.parametrize("preprocessing", ["returns", "scaled", "standardised"])
@pytest.mark.parametrize("unit", [1e-12, 1e12, 1e26])
def test_units_change_nothing_in_training_or_in_an_attack(preprocessing, unit):
    found, usual = attack(fit(HISTORY * unit, preprocessing), HISTORY * unit), attack(fitted(preprocessing))
    columns = ["clean", "shift"]
    np.testing.assert_allclose(found.table[columns] / unit, usual.table[columns], rtol=2e-3)
    assert found.table["shift"].tolist()[::2] == [0, 0] and (found.table["shift"][1::2] > 0).all()


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_budget_of_a_window_of_zeros_follows_the_units_of_its_series(unit):
    history = pd.DataFrame({"rare": [np.nan, 4, 0, 6] + [0] * 12}) * unit
    assert attack(MEAN, history).table["shift"][1] / unit == pytest.approx(3 * 0.1 * 5 / 12**0.5, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-30, 1e26])
def test_a_blocked_gradient_is_noticed_in_any_units(unit):
    blocked = forecast.TorchForecaster(
        lambda x, noise: (x[:, -1] + 5 * x.mean(-1).detach())[:, None, None] + unit * noise, 12, 3
    )
    with pytest.raises(InputError, match="disagrees with finite differences"):
        attack(blocked, HISTORY * unit, method="penalty")
    free = forecast.TorchForecaster(
        lambda x, noise: (x[:, -1] + 5 * x.mean(-1))[:, None, None] + unit * noise, 12, 3
    )
    found, best = (attack(model, HISTORY * unit).table["shift"] for model in (blocked, free))
    np.testing.assert_allclose(found, best, rtol=0.01)


@pytest.mark.parametrize("preprocessing", ["scaled", "standardised"])
def test_a_series_that_the_model_cannot_tell_from_zero_is_not_called_robust(preprocessing):
    for model in (fitted(preprocessing), forecast.Smoothed(fitted(preprocessing), 0.1)):
        with pytest.raises(InputError, match=r"'C1' never passes .* units of the training data"):
            attack(model, HISTORY * [1, 1e-12])


@pytest.mark.parametrize(
    ("history", "options", "message"),
    [
        (HISTORY * 0 + 0.1, {}, "Every series is constant"),
        (HISTORY + 1e12, {}, "take a constant off"),
        (HISTORY * 0, {"preprocessing": "counts", "likelihood": "negative_binomial"}, "is zero"),
        (HISTORY / 8, {"preprocessing": "counts", "likelihood": "negative_binomial"}, "a whole number"),
        (HISTORY * [1e-12, 1], {"preprocessing": "scaled"}, "'C0' never passes"),
        (-HISTORY, {"preprocessing": "returns"}, "preprocessing='standardised'"),
        (HISTORY[:1], {}, "'C0' is too short"),
        (HISTORY.set_axis([1, "1"], axis=1), {}, "occurs twice"),
        (HISTORY.set_axis([None, 1.5], axis=1), {}, "Column 1 of the history has no name"),
        (HISTORY, {"architecture": "deepar"}, "architecture must be an instance of"),
        (HISTORY, {"training": 5}, "training must be an instance of"),
    ],
)
def test_what_cannot_be_trained_on_says_why(history, options, message):
    with pytest.raises(InputError, match=message):
        fit(history, **options)


@pytest.mark.parametrize(("last", "found"), [(0, "0"), (-2, "-2"), (np.nan, "missing")])
@pytest.mark.parametrize(
    ("statistic", "given"),
    [
        (forecast.LimitSell(3), None),
        (TOTAL, forecast.AtLeast(forecast.CumulativeReturn(3), 0.0)),
        (TOTAL, forecast.RatioEquals(2, 1.0)),
    ],
)
def test_a_ratio_needs_a_last_value_above_zero(last, found, statistic, given):
    history = HISTORY.copy()
    history.iloc[-1, 1] = last
    with pytest.raises(InputError, match=f"ratio to the last value.*'C1'.* it is {found}"):
        forecast.expect(fitted("standardised"), history, statistic, given=given)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "int64[pyarrow]", object])
def test_any_kind_of_missing_value_is_a_gap(dtype):
    history = HISTORY.astype("Int64").astype(dtype)
    history.iloc[-2] = pd.NA
    truth = 3 * HISTORY.iloc[-12:].drop(HISTORY.index[-2]).mean()
    np.testing.assert_allclose(forecast.expect(MEAN, history, TOTAL)["mean"], truth, rtol=1e-6)


def test_a_very_fine_tick_costs_nothing_and_one_beyond_counting_is_refused():
    options = {"norm": "absolute_l2", "epsilons": [10]}
    table = attack(LAST, limits=forecast.Limits(tick=1e-11, keep_total=True), **options).table
    np.testing.assert_allclose(table["shift"], 3 * 10 * (11 / 12) ** 0.5, rtol=1e-3)
    with pytest.raises(InputError, match="tick is too fine"):
        attack(LAST, limits=forecast.Limits(tick=1e-30), **options)


def test_a_nullable_mask_and_a_vast_cap_are_ordinary_limits():
    limits = forecast.Limits(mask=(HISTORY > 0).astype("boolean"), cap=10**30)
    np.testing.assert_allclose(
        attack(LAST, limits=limits).table["shift"], attack(LAST).table["shift"], rtol=1e-4
    )


def wrapped(function):
    return forecast.TorchForecaster(function, 12, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: forecast.sample(wrapped(lambda x, noise: noise.log()), HISTORY),
            "forecast is not finite.*'C0'",
        ),
        (lambda: forecast.sample(wrapped(lambda x, noise: {}), HISTORY), "one array of numbers, not a dict"),
        (lambda: forecast.sample(LAST, HISTORY).quantile(True), "q must be"),
        (lambda: forecast.sample(LAST, HISTORY, origins=pd.MultiIndex.from_arrays([["C0"]])), "two levels"),
        (lambda: forecast.expect(LAST, HISTORY, torch.mean), r"must take \(paths\)"),
        (
            lambda: forecast.expect(LAST, HISTORY, TOTAL, reduce_variance="no"),
            "reduce_variance must be a boolean",
        ),
        (
            lambda: forecast.certify(forecast.Smoothed(LAST, 1), HISTORY, TOTAL, epsilons=0, samples=10**12),
            "samples must be less than",
        ),
        (lambda: forecast.Total(10**9), "horizon must be less than or equal to 10000"),
        (lambda: forecast.Call(3, True), "strike must be a number"),
        (lambda: forecast.Smoothed(LAST, 1, log="no"), "log must be a boolean"),
        (lambda: forecast.TorchForecaster(torch.add, 10**10, 1), "context must be less than"),
        (lambda: forecast.Training(validation="a"), "validation"),
        (lambda: forecast.Training(batch=10**10), "batch must be less than"),
        (lambda: forecast.Limits(mask=[[True], [True, False]]), "mask must hold only"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
