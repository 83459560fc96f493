import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from advbook.core.errors import InputError
from toy_models import prices, untrained

GAIN = forecast.CumulativeReturn(5)
CALLS = {
    "fit": lambda h: forecast.fit(h, 5, context=20, training=forecast.Training(rounds=1, updates=1)),
    "sample": lambda h: forecast.sample(untrained(), h),
    "expect": lambda h: forecast.expect(untrained(), h, GAIN),
    "attack": lambda h: forecast.attack(untrained(), h, GAIN, direction="up", epsilons=[0.1]),
}


def with_cell(value):
    history = prices().astype({"S1": object if isinstance(value, str) else float})
    history.loc["2020-02-12", "S1"] = value
    return history


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("history", "message"),
    [
        (with_cell(np.nan), "'S1' has a gap.*2020-02-12"),
        (with_cell(0), "'S1' has 0 on 2020-02-12.*above zero"),
        (with_cell(-3), "'S1' has -3 on 2020-02-12"),
        (with_cell(np.inf), "'S1' has inf on 2020-02-12"),
        (with_cell(1e200), r"'S1' has 1e\+200 on 2020-02-12"),
        (with_cell("n/a"), "'S1' is not numeric.*'n/a' on 2020-02-12"),
        (prices().assign(S2=True), "'S2' is not numeric"),
        (prices().reset_index(), "'index' is not numeric"),
        (prices().iloc[:12], "'S0' is too short.*2020-01-"),
        (prices().assign(S2=prices()["S2"].iloc[-8:]), "'S2' is too short.*2020-02-"),
        (prices(60).drop(prices(60).index[40:52]), "'S0' has a gap.*2020-02-25 and 2020-03-13"),
        (prices().iloc[[*range(40), 39]], "2020-02-25 occurs twice"),
        (prices()[["S0", "S0"]], "'S0' occurs twice"),
        (prices().rename(index=str), "to_datetime"),
        (prices().iloc[:0], "empty"),
        (prices().to_numpy(), "DataFrame"),
    ],
)
def test_a_bad_history_is_refused_by_series_and_date(call, history, message):
    with pytest.raises(InputError, match=message):
        CALLS[call](history)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilons": [0.1, -0.2]}, r"epsilons .* -0\.2"),
        ({"epsilons": [np.nan]}, "epsilons"),
        ({"epsilons": []}, "epsilons is empty"),
        ({"epsilons": "0.1"}, "epsilons"),
        ({"direction": "sideways"}, "'up', 'down'"),
        ({"direction": None}, "either direction"),
        ({"target": 0.1}, "not both"),
        ({"direction": None, "target": pd.Series({"S0": 0.1})}, "target .* 'S1'"),
        ({"method": "fgsm"}, "'projected', 'pgd', 'penalty'"),
        ({"estimator": "magic"}, "estimator"),
        ({"samples": 1}, "samples"),
        ({"seed": -1}, "seed"),
        ({"device": "abacus"}, "device"),
        ({"origins": ["2021-01-01"]}, "origin 2021-01-01 is not a time"),
        ({"origins": ["2020-01-06"]}, "'S0' is too short: it has 4 values up to 2020-01-06"),
    ],
)
def test_a_bad_argument_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        forecast.attack(untrained(), prices(), GAIN, **{"direction": "up", "epsilons": [0.1]} | options)


def test_a_misspelt_model_option_lists_the_real_ones():
    with pytest.raises(InputError, match=r"'likelihood'.*not 'likelyhood'"):
        forecast.fit(prices(), likelyhood="laplace")


@pytest.mark.parametrize(
    "change",
    [
        lambda h: h.iloc[::-1],
        lambda h: h * 1e-20,
        lambda h: h * 1e20,
        lambda h: h.astype("Float64"),
        lambda h: h.set_axis(h.index.as_unit("s")),
        lambda h: h.mask(np.arange(40)[:, None].repeat(3, 1) == 5),  # a gap that the model does not read
    ],
)
def test_the_same_prices_in_another_form_give_the_same_result(change):
    options = {"direction": "up", "epsilons": [0.003]}
    found = forecast.attack(untrained(), change(prices()), GAIN, **options)
    clean = forecast.attack(untrained(), prices(), GAIN, **options)
    np.testing.assert_allclose(found.table["shift"], clean.table["shift"], rtol=5e-3)
    assert found.adversarial(0.003).index.equals(change(prices()).index)
