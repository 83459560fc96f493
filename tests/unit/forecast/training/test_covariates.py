"""Fitting with covariates, on demand that depends on them in a known way."""

import copy

import numpy as np
import pandas as pd
import pytest
import safetensors
import torch

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.storage import weights
from toy_models import untrained

RNG, HOURS = np.random.default_rng(0), pd.date_range("2024-01-01", periods=1203, freq="h")
HEAT = pd.DataFrame(RNG.normal(15, 5, (1203, 2)), HOURS, ["a", "b"])
PRICE = pd.Series(RNG.normal(1000, 100, 1203), HOURS)
# A degree adds 0.4 at once, and a unit of price takes 0.02 off an hour later.
DEMAND = (100 + 0.4 * HEAT.sub(0.05 * PRICE.shift(fill_value=1000), axis=0) + RNG.normal(0, 0.3, (1203, 2)))[
    :-3
]
COVARIATES, TOTAL = {"heat": HEAT, "price": PRICE}, forecast.Total(3)
PAST = {"heat": HEAT, "price": forecast.Past(PRICE)}
BRIEF = forecast.Training(rounds=1, updates=2, batch=256)


def fit(history=DEMAND, covariates=COVARIATES, known=("heat",), training=BRIEF, **options):
    options = {"context": 24, "preprocessing": "standardised", "hidden": 12} | options
    return forecast.fit(history, 3, covariates=covariates, known=known, training=training, **options)


def mean(model, covariates, statistic=TOTAL, history=DEMAND, **options):
    return forecast.expect(model, history, statistic, covariates=covariates, **options)["mean"].to_numpy()


def raised(readings, time, by):
    return readings.add(by * pd.Series(readings.index == time, readings.index), axis=0)


@pytest.fixture(scope="module")
def model():
    return fit(training=forecast.Training(rounds=15, updates=20, batch=64))


def test_it_recovers_the_dependence_on_a_known_and_on_a_past_covariate(model):
    def effect(name, ahead, step):
        by, found = {"heat": 2, "price": 40}[name], []
        for origin in HOURS[1100:1200:20]:
            moved = raised(COVARIATES[name], origin + pd.Timedelta(hours=ahead), by)
            clean, shifted = (
                mean(model, given, forecast.ValueAt(step), origins=origin, samples=100)
                for given in (COVARIATES, COVARIATES | {name: moved})
            )
            found.append((shifted - clean) / by)
        return np.mean(found)

    assert effect("heat", 1, 1) == pytest.approx(0.4, rel=0.15)
    assert effect("heat", 3, 3) == pytest.approx(0.4, rel=0.15)
    assert effect("price", 0, 1) == pytest.approx(-0.02, rel=0.15)
    assert effect("heat", 2, 1) == effect("price", 1, 3) == 0


def test_a_covariate_is_past_by_default_so_a_copy_of_the_target_tells_nothing_of_the_future():
    noise, training = HEAT[:-3], forecast.Training(rounds=3, updates=20)
    past, known = (fit(noise, {"copy": HEAT}, names, training) for names in ((), "copy"))
    assert (past.known, known.known, past.inputs.covariates) == ((), ("copy",), ("copy",))
    entropy = 0.5 * np.log(2 * np.pi * np.e)
    assert past.training_log.min(axis=None) > entropy - 0.1 > known.training_log["validation"].min() + 0.5
    marked = fit(noise, {"copy": forecast.Past(HEAT)}, (), training)
    pd.testing.assert_frame_equal(marked.training_log, past.training_log, check_exact=True)


def test_held_out_readings_touch_neither_the_weights_nor_the_standardisation():
    altered = {name: pd.concat([one[:1020], 3 * one[1020:]]) for name, one in COVARIATES.items()}
    first, second = fit(), fit(covariates=altered)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert first.training_log["validation"][0] != second.training_log["validation"][0]
    np.testing.assert_allclose(
        first.exogenous.spread, [HEAT[:1020].to_numpy().std(), PRICE[:1020].std(ddof=0)]
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"network": "tcn", "layers": 2},
        {"preprocessing": "returns"},
        {"preprocessing": "scaled", "embedding": 2, "lags": (2, 5)},
    ],
    ids=["gaps", "tcn", "returns", "lags"],
)
def test_gradients_reach_the_covariates_and_match_finite_differences(options, device):
    model, history = fit(context=6, **options), DEMAND[["a"]].copy()
    if not options:
        history.iloc[-3] = np.nan
    exact, shared = copy.deepcopy(model).double(), {"samples": 4000, "device": device}
    found = forecast.gradient(model, history, TOTAL, covariates=PAST, perturb=["heat", "price"], **shared)
    for name, lag, step in (("heat", -2, 0.1), ("heat", 1, 0.1), ("price", 0, 2), ("price", 3, 2)):
        up, down = (
            mean(
                exact,
                COVARIATES | {name: raised(COVARIATES[name], HOURS[-4 - lag], by)},
                TOTAL,
                history,
                **shared,
            )
            for by in (step, -step)
        )
        assert up != down
        error = 0.02 * found[name].abs().max(axis=None)
        assert found[name, lag].item() == pytest.approx((up - down).item() / (2 * step), abs=error)


@pytest.mark.parametrize(("name", "epsilon", "least"), [("heat", 1, 1.1), ("price", 50, 0.9)])
@pytest.mark.parametrize("covariates", [COVARIATES, PAST], ids=["plain", "marked"])
def test_an_attack_on_a_covariate_replays(model, covariates, name, epsilon, least):
    options = {"direction": "up", "norm": "absolute_linf", "epsilons": [epsilon], "samples": 2000}
    result = forecast.attack(model, DEMAND[["a"]], TOTAL, covariates=covariates, perturb=name, **options)
    attacked = COVARIATES | {name: result.adversarial(epsilon, covariate=name)}
    assert (result.table["shift"] > least).all()
    replayed = mean(model, attacked, history=DEMAND[["a"]], samples=20_000)
    np.testing.assert_allclose(replayed, result.table["attacked"], atol=0.05)


def test_an_absent_future_is_refused_only_for_a_known_covariate(model):
    np.testing.assert_array_equal(mean(model, {"price": PRICE[:-3], "heat": HEAT}), mean(model, COVARIATES))
    for heat in (HEAT[:-3], HEAT[:-1], forecast.Past(HEAT)):
        with pytest.raises(InputError, match=r"'heat' in advance, and its future is absent for series 'a'"):
            mean(model, {"heat": heat, "price": PRICE})
    with pytest.raises(InputError, match="'heat' in advance"):
        mean(model, COVARIATES, forecast.Total(4))
    with pytest.raises(InputError, match="covariates are 'heat', 'price', and covariates has none"):
        mean(model, None)


def test_training_goes_on_across_gaps_in_the_covariates():
    gappy = {name: one.drop(HOURS[50::50]) for name, one in COVARIATES.items()}
    assert np.isfinite(fit(covariates=gappy).training_log).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": ["wind"]}, r"known must name some of the covariates \['heat', 'price'\]"),
        ({"known": True}, "known must name"),
        ({"covariates": PAST, "known": "price"}, "'price' is to be known in advance, but no training window"),
        ({"covariates": {"heat": HEAT * 0 + 3}}, "'heat' is constant"),
        ({"covariates": {1: HEAT}, "known": ()}, "name must be a string"),
        ({"covariates": HEAT, "known": ()}, "covariates must be a dict"),
        ({"covariates": {"heat": HEAT[["a"]]}}, "'heat' cannot be used. It has no column for series 'b'"),
    ],
)
def test_bad_covariates_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


@pytest.mark.parametrize(
    "defence", [forecast.NoiseAugmentation(0.1), forecast.AdversarialTraining(0.5, steps=2)]
)
def test_hardening_keeps_the_covariates(defence):
    model = fit(lags=[2, 12])
    hardened = forecast.harden(model, DEMAND, defence, covariates=COVARIATES, training=BRIEF)
    assert hardened.known == ("heat",)
    assert torch.equal(hardened.exogenous.centre, model.exogenous.centre)
    assert 0 < np.abs(mean(hardened, COVARIATES) / mean(model, COVARIATES) - 1).max() < 0.05
    with pytest.raises(InputError, match="covariates has none"):
        forecast.harden(model, DEMAND, defence)


def test_only_the_new_settings_need_format_2(model, tmp_path, monkeypatch):
    plain, lagged = untrained(), untrained(preprocessing="scaled", lags=(2, 7))
    for name, one, covariates in (
        ("covariates", model, COVARIATES),
        ("lags", lagged, {}),
        ("plain", plain, {}),
    ):
        one.save(tmp_path / name)
        again = forecast.load(tmp_path / name)
        assert (again.architecture, again.inputs, again.known) == (one.architecture, one.inputs, one.known)
        np.testing.assert_array_equal(mean(again, covariates), mean(one, covariates))
    monkeypatch.setattr(weights, "FORMAT_VERSION", 1)
    forecast.load(tmp_path / "plain")
    for name in ("covariates", "lags"):
        with pytest.raises(InputError, match="format version, 2, needs a newer advbook"):
            forecast.load(tmp_path / name)


@pytest.mark.parametrize("name", ["prices", "tcn", "deepar"])
def test_a_released_file_is_written_back_with_the_same_metadata(name, released_dir, tmp_path):
    forecast.load(released := released_dir / f"{name}.safetensors").save(tmp_path / name)
    with safetensors.safe_open(released, "pt") as old, safetensors.safe_open(tmp_path / name, "pt") as new:
        assert new.metadata() == old.metadata()
