"""Covariates and joint forecasts, on linear models whose worst case is known."""

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.errors import InputError

RNG, HOURS = np.random.default_rng(0), pd.date_range("2024-01-01", periods=23, freq="h")
HISTORY = pd.DataFrame(RNG.uniform(10, 20, (20, 3)), HOURS[:20], list("abc"))
HEAT = pd.DataFrame(RNG.uniform(-5, 25, (23, 3)), HOURS, list("abc"))
PRICE = pd.Series(RNG.uniform(1, 2, 23), HOURS)
COVARIATES, TOTAL = {"price": PRICE, "heat": HEAT}, forecast.Total(3)
ON_HISTORY, ON_HEAT, ON_PRICE = (
    np.arange(1, 5) / 10,
    np.array([1, 0, -1, 0.5, 2, 3, -2]),
    np.linspace(-3, 3, 7),
)
MIXING = np.array([[1, 2, 0], [0, 1, -3], [0.5, 0, 1]])


def level(history, covariates):
    """Each step's forecast, for tensors and arrays alike."""
    new = history.new_tensor if isinstance(history, torch.Tensor) else np.array
    known = covariates.nan_to_num() if isinstance(history, torch.Tensor) else np.nan_to_num(covariates)
    return history @ new(ON_HISTORY) + known[..., 0, :] @ new(ON_HEAT) + known[..., 1, :] @ new(ON_PRICE)


NAMES = {"covariates": ["heat", "price"]}
MODELS = {
    "torch": forecast.TorchForecaster(lambda x, z, c: level(x, c)[:, None, None] + z, 4, 3, **NAMES),
    "function": forecast.SampleFunction(lambda x, n, rng, c: np.full((n, 3), level(x, c)), 4, 3, **NAMES),
}
JOINT = {
    "torch": forecast.TorchForecaster(
        lambda x, z: (x.sum(-1) @ x.new_tensor(MIXING.T))[:, None, :, None] + z, 4, 3, joint=list("abc")
    ),
    "function": forecast.SampleFunction(
        lambda x, n, rng: np.tile((MIXING @ x.sum(-1))[:, None], (n, 1, 3)), 4, 3, joint=list("abc")
    ),
}


def attack(model, history=HISTORY, **options):
    usual = {"direction": "up", "epsilons": [0.5], "norm": "absolute_l2", "covariates": COVARIATES}
    if not model.differentiable:
        usual["method"] = forecast.Queries(300)
    return forecast.attack(model, history, TOTAL, **usual | options)


def test_a_window_gets_its_own_covariates_in_the_models_order_and_no_future_that_is_unknown():
    def expected(end, name, heat_ahead):
        heat = HEAT[name].to_numpy()[end - 3 : end + 4] * np.r_[np.ones(4), np.full(3, heat_ahead)]
        covariates = np.stack([heat, PRICE.to_numpy()[end - 3 : end + 4]])
        return 3 * level(HISTORY[name].to_numpy()[end - 3 : end + 1], covariates)

    for heat, ahead in ((HEAT.iloc[::-1, ::-1], 1), (forecast.Past(HEAT), 0)):
        options = {"covariates": {"price": PRICE, "heat": heat}, "origins": HOURS[[10, 19]]}
        found = forecast.expect(MODELS["torch"], HISTORY, TOTAL, **options)["mean"]
        truth = [expected(end, name, ahead) for name in "abc" for end in (10, 19)]
        np.testing.assert_allclose(found, truth, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("perturb", "weights"),
    [(None, ON_HISTORY), ("heat", ON_HEAT), (["price", "history"], np.r_[ON_PRICE, ON_HISTORY])],
)
def test_the_held_inputs_reach_the_known_optimum_and_replay(kind, perturb, weights):
    result = attack(MODELS[kind], perturb=perturb)
    np.testing.assert_allclose(result.table["shift"], 1.5 * np.linalg.norm(weights), rtol=0.01)
    shown = {name: result.adversarial(0.5, covariate=name) for name in COVARIATES}
    replay = forecast.expect(MODELS[kind], result.adversarial(0.5), TOTAL, covariates=shown)["mean"]
    np.testing.assert_allclose(replay, result.table["attacked"], rtol=1e-4)
    assert shown["heat"].equals(HEAT) == (perturb != "heat")
    changes = result.changes(0.5).eval("square = (attacked - clean) ** 2")
    np.testing.assert_allclose(changes.groupby("series")["square"].sum(), result.table["norm"] ** 2)


@pytest.mark.parametrize(
    ("limits", "best"),
    [
        (forecast.Limits(last=4), np.linalg.norm(ON_HEAT[:4])),
        (forecast.Limits(mask=pd.Series(HOURS[19] < HOURS, HOURS)), np.linalg.norm(ON_HEAT[4:])),
        (forecast.Limits(points=1), 3),
        (forecast.Limits(keep_total=True), np.linalg.norm(ON_HEAT - ON_HEAT.mean())),
        (forecast.Limits(cap=0.1), np.abs(ON_HEAT).sum() / 5),
        (forecast.Limits(tick={"heat": 0.5}), 3),
    ],
    ids=["past", "future", "points", "total", "cap", "tick"],
)
def test_every_limit_holds_on_a_covariate(limits, best):
    heat = HEAT.mask((HEAT.index == HOURS[0])[:, None] & [True] * 3, -1)  # so that none has a floor
    result = attack(MODELS["torch"], perturb="heat", limits=limits, covariates=COVARIATES | {"heat": heat})
    np.testing.assert_allclose(result.table["shift"], 1.5 * best, rtol=0.01)


def test_a_scaled_budget_is_in_each_inputs_own_units():
    result = attack(MODELS["torch"], perturb=["heat", "price"], norm="scaled_l2", epsilons=[0.01])
    spreads = HEAT.iloc[-7:].std(ddof=0).to_numpy(), PRICE.iloc[-7:].std(ddof=0)
    best = np.hypot(spreads[0] * np.linalg.norm(ON_HEAT), spreads[1] * np.linalg.norm(ON_PRICE))
    np.testing.assert_allclose(result.table["shift"], 0.03 * best, rtol=0.01)
    assert result.perturbation(0.01)["price"].columns.tolist() == [3, 2, 1, 0, -1, -2, -3]
    gradient = forecast.gradient(MODELS["torch"], HISTORY, TOTAL, covariates=COVARIATES, perturb="heat")
    np.testing.assert_allclose(gradient["heat"], np.tile(3 * ON_HEAT, (3, 1)), atol=1e-4)


def test_an_attack_on_a_covariate_transfers_by_its_lags():
    victim = forecast.TorchForecaster(
        lambda x, z, c: c[:, :, 1:3].sum((1, 2))[:, None, None] + z, 2, 3, covariates=["heat"]
    )
    result = attack(MODELS["torch"], perturb="heat")
    table = forecast.transfer(result, victim, TOTAL, covariates={"heat": HEAT})
    np.testing.assert_allclose(
        table["shift"], 3 * result.perturbation(0.5)["heat"][[0, -1]].sum(axis=1), atol=1e-4
    )


@pytest.mark.parametrize("kind", JOINT)
@pytest.mark.parametrize(
    ("perturb", "weights"), [(None, MIXING.diagonal()[:, None]), (["b", "c"], MIXING[:, 1:])]
)
def test_some_series_move_the_others_forecasts_and_replay_together(kind, perturb, weights):
    result = attack(JOINT[kind], HISTORY[["c", "a", "b"]], covariates=None, perturb=perturb)
    table = result.table.set_index("series").sort_index()
    np.testing.assert_allclose(table["shift"], 3 * np.linalg.norm(weights, axis=1), rtol=0.01)
    for place, name in enumerate("abc"):
        sums = result.adversarial(0.5, series=name)[list("abc")].iloc[-4:].sum()
        assert 3 * MIXING[place] @ sums == pytest.approx(table.loc[name, "attacked"], rel=1e-4)
    with pytest.raises(InputError, match="Give series="):
        result.adversarial(0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": None}, "covariates are 'heat', 'price', and covariates has none"),
        ({"covariates": HEAT}, "must be a dict"),
        ({"covariates": COVARIATES | {"heat": HEAT[["a", "b"]]}}, "'heat'.*no column for series 'c'"),
        ({"covariates": COVARIATES | {"heat": HEAT.drop(HOURS[18])}}, "'heat'.*has a gap.*18:00"),
        ({"covariates": COVARIATES | {"price": PRICE.to_numpy()}}, "'price'.*not ndarray"),
        ({"covariates": COVARIATES | {"price": PRICE.reset_index(drop=True)}}, "None of its times"),
        ({"covariates": COVARIATES | {"price": PRICE.mask(HOURS[21] == HOURS, np.inf)}}, "'price'.*inf"),
        ({"perturb": "a"}, "must name some of 'history', 'heat', 'price'.*Only a joint model"),
        ({"perturb": []}, "must name some of"),
        ({"perturb": ["heat", "price"], "limits": forecast.Limits(keep_total=True)}, "must name one"),
        ({"perturb": "heat", "limits": forecast.Limits(tick={"price": 1})}, "tick names"),
    ],
)
def test_covariates_that_cannot_be_used_say_why(options, message):
    with pytest.raises(InputError, match=message):
        attack(MODELS["torch"], **options)


@pytest.mark.parametrize(
    ("times", "later"),
    [
        (pd.bdate_range("2024-01-01", periods=10), pd.bdate_range("2024-01-15", periods=3)),
        (
            pd.date_range("2023-01-31", periods=10, freq="ME"),
            pd.date_range("2023-11-30", periods=3, freq="ME"),
        ),
        (pd.period_range("2020Q1", periods=10, freq="Q"), pd.period_range("2022Q3", periods=3, freq="Q")),
        (pd.RangeIndex(0, 20, 2), pd.Index([20, 22, 24])),
        (
            pd.bdate_range("2024-01-01", periods=11).delete(3),
            pd.to_datetime(["2024-01-17", "2024-01-18", "2024-01-22"]),
        ),
    ],
    ids=["weekdays", "months", "quarters", "steps", "holidays"],
)
def test_a_covariates_future_follows_the_historys_calendar(times, later):
    model = forecast.SampleFunction(
        lambda x, n, rng, c: np.tile(c[0, -3:], (n, 1)), 4, 3, covariates=["count"]
    )
    covariates = {"count": pd.Series(np.arange(13.0), times.append(later))}
    paths = forecast.sample(model, pd.Series(1.0, times), covariates=covariates, samples=1)
    assert paths.values.ravel().tolist() == [10, 11, 12]


def test_a_flag_is_a_covariate_of_zeros_and_ones():
    flags = PRICE > 1.5
    means = [
        forecast.expect(MODELS["torch"], HISTORY, TOTAL, covariates=COVARIATES | {"price": one})
        for one in (flags, flags.astype("boolean"), flags.astype(float))
    ]
    assert means[0].equals(means[2]) and means[1].equals(means[2])


def test_the_attacker_does_not_hold_a_future_that_the_model_never_reads():
    options = {"context": 4, "preprocessing": "standardised", "training": forecast.Training(rounds=1)}
    model = forecast.fit(HISTORY, 3, covariates=COVARIATES, known=["heat"], **options)
    lags = attack(model, perturb=["price", "heat"]).perturbation(0.5).columns.to_frame(index=False)
    assert lags.groupby("input")["lag"].min().to_dict() == {"heat": -3, "price": 0}


@pytest.mark.parametrize(
    ("times", "finer", "later"),
    [
        (
            pd.date_range("2024-01-01", periods=200, freq="h"),
            "15min",
            ["2024-01-09 08:00", "2024-01-09 09:00"],
        ),
        (pd.bdate_range("2024-01-01", "2024-02-02"), "D", ["2024-02-05", "2024-02-06"]),
        (pd.date_range("2023-01-31", periods=12, freq="ME"), "D", ["2024-01-31", "2024-02-29"]),
    ],
    ids=["hours", "weekdays", "months"],
)
def test_an_old_absent_row_does_not_move_a_covariates_future(times, finer, later):
    model = forecast.SampleFunction(
        lambda x, n, rng, c: np.tile(c[0, -2:], (n, 1)), 4, 2, covariates=["count"]
    )
    clock = pd.date_range(times[0], "2024-03-01", freq=finer)
    count = pd.Series(np.arange(len(clock)), clock)
    paths = forecast.sample(model, pd.Series(1.0, times.delete(3)), covariates={"count": count}, samples=1)
    assert paths.values.ravel().tolist() == count[pd.to_datetime(later)].tolist()


@pytest.mark.parametrize("frost", [HOURS[21], HOURS[0] - pd.Timedelta(days=9)], ids=["ahead", "long before"])
def test_a_covariate_that_is_negative_at_any_time_has_no_floor(frost):
    heat = pd.Series(0.1, HOURS)
    heat[frost] = -3
    result = attack(MODELS["torch"], perturb="heat", covariates=COVARIATES | {"heat": heat})
    np.testing.assert_allclose(result.table["shift"], 1.5 * np.linalg.norm(ON_HEAT), rtol=0.01)


def test_a_victim_with_another_feed_gets_the_change_and_not_the_readings():
    result = attack(MODELS["torch"], perturb="heat", epsilons=[0, 0.5])
    table = forecast.transfer(result, MODELS["torch"], TOTAL, covariates=COVARIATES | {"heat": HEAT + 10})
    np.testing.assert_allclose(table["shift"], result.table["shift"], atol=1e-3)


@pytest.mark.parametrize("block", [slice(24, 48), slice(42, 48), slice(48, 54), slice(48, 72)], ids=str)
def test_a_rule_on_a_block_beside_the_origin_is_found(block):
    def rule(x, samples, rng, covariates):
        return np.full((samples, 24), x[-1] / 1000 + 50 * (covariates[0, block].mean() < 9))

    model, budget = (
        forecast.SampleFunction(rule, 48, 24, covariates=["heat"]),
        1.1 * (block.stop - block.start) ** 0.5,
    )
    options = {
        "covariates": {"heat": pd.Series(10.0, range(72))},
        "perturb": ["heat", "history"],
        "norm": "absolute_l2",
    }
    result = forecast.attack(
        model, pd.Series(1.0, range(48)), forecast.ValueAt(1), direction="up", epsilons=[budget], **options
    )
    assert result.table["shift"].item() >= 50
