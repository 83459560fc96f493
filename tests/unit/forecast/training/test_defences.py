import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import ndtri

from advbook import forecast
from advbook.core.errors import InputError
from toy_models import loads, prices, random_walk, untrained

RETURN, NEXT = forecast.CumulativeReturn(1), forecast.ValueAt(1)
BRIEF = forecast.Training(rounds=1, updates=2, batch=4)
LEVELS = pd.DataFrame({"a": [3.0, 5.0], "b": [40.0, 20.0]})


def shift(model, history, epsilon, **options):
    return forecast.attack(model, history, RETURN, direction="up", epsilons=[epsilon], **options).table[
        "shift"
    ]


@pytest.fixture(scope="module")
def reverting():
    """Prices whose return is -0.5 of the last one plus noise of 0.01, and a model of them."""
    generator, returns = np.random.default_rng(0), np.zeros((600, 30))
    for t in range(1, len(returns)):
        returns[t] = -0.5 * returns[t - 1] + generator.normal(0, 0.01, 30)
    history = pd.DataFrame(100 * (1 + returns).cumprod(0))
    return history, forecast.fit(history, 1, context=12, hidden=6, training=forecast.Training(rounds=25))


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_adversarial_training_leaves_the_share_of_the_shift_that_was_asked(reverting, share, device):
    history, model = reverting
    before, state = {name: value.clone() for name, value in model.state_dict().items()}, torch.get_rng_state()
    hardened = forecast.harden(model, history, forecast.AdversarialTraining(0.01, share), device=device)
    left = (
        shift(hardened, history, 0.01, method=forecast.Projected(320)).mean()
        / shift(model, history, 0.01).mean()
    )
    assert left == pytest.approx(share, abs=0.1)
    clean = [forecast.expect(one, history, RETURN)["mean"] for one in (model, hardened)]
    assert clean[0].corr(clean[1]) > 0.8  # it still reads its input
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_noise_augmentation_learns_the_regression_on_noisy_returns(reverting, device):
    history, model = reverting
    lags = np.subtract.outer(np.arange(12), np.arange(12))
    covariance = 0.01**2 / 0.75 * (-0.5) ** np.abs(lags)
    noise = 0.01**2 * (2 * (lags == 0) - (np.abs(lags) == 1))  # a return is a difference of two noisy logs
    best = np.linalg.solve((covariance + noise)[1:, 1:], covariance[0, 1:])
    hardened = forecast.harden(model, history, forecast.NoiseAugmentation(0.01), device=device)
    slope = (forecast.gradient(hardened, history, RETURN)[0] * history.iloc[-1]).mean()
    assert slope == pytest.approx(best[0], abs=0.05)  # about -0.21, where it was -0.5


@pytest.mark.parametrize("defence", [forecast.AdversarialTraining(0.3), forecast.NoiseAugmentation(0.1)])
@pytest.mark.parametrize(
    "options",
    [
        {"architecture": forecast.DEEPAR, "layers": 1},
        {"preprocessing": "standardised", "likelihood": "student_t"},
        {"likelihood": "negative_binomial"},
        {"network": "tcn", "likelihood": "point", "layers": 2},
    ],
)
def test_every_kind_of_model_can_be_hardened_saved_and_smoothed(defence, options, tmp_path):
    history = loads(5).round()
    if "preprocessing" in options or "architecture" in options:
        history.iloc[::17] = np.nan if "preprocessing" in options else 0
    model = forecast.fit(history, 2, context=12, training=BRIEF, **options)
    with torch.device("meta"):
        first = forecast.harden(model, history, defence, training=BRIEF, device="cpu")
    first.save(tmp_path / "model.safetensors")
    again = forecast.harden(model, history, defence, training=BRIEF, device="cpu")
    torch.testing.assert_close(forecast.load(tmp_path / "model.safetensors").state_dict(), again.state_dict())
    assert not torch.equal(again.network.head.weight, model.network.head.weight)
    smoothed, options = forecast.Smoothed(again, 0.1), {"samples": 64, "method": forecast.Projected(2)}
    assert (
        forecast.attack(smoothed, history, NEXT, direction="up", epsilons=[0.3], **options).table["shift"] > 0
    ).all()


def last_value(x, noise):
    return x[:, -1:, None] + 0 * noise


@pytest.mark.parametrize(
    "model",
    [
        forecast.TorchForecaster(last_value, 2, 1),
        forecast.SampleFunction(lambda x, n, rng: np.full((n, 1), x[-1]), 2, 1),
    ],
)
def test_a_smoothed_forecast_is_lognormal_and_the_attack_sees_through_its_noise(model):
    smoothed = forecast.Smoothed(model, 0.3, log=True)
    found = forecast.attack(smoothed, LEVELS, NEXT, direction="up", epsilons=[0.1], norm="relative_l2").table
    np.testing.assert_allclose(found["clean"], LEVELS.iloc[-1] * np.exp(0.3**2 / 2), rtol=0.01)
    np.testing.assert_allclose(found["shift"], 0.1 * found["clean"], rtol=1e-3)


def test_smoothing_adds_no_spread_to_returns_that_ignore_the_history(device):
    paths = forecast.sample(forecast.Smoothed(random_walk(), 0.1), prices(), samples=4000, device=device)
    np.testing.assert_allclose(
        (paths.values[..., 0].T / prices().iloc[-1].to_numpy()).std(0), 0.02, rtol=0.05
    )


@pytest.mark.parametrize("q", [0.2, 0.5])
def test_the_certificate_is_tight_for_a_forecast_that_repeats_the_last_value(q, device):
    model, last = forecast.TorchForecaster(last_value, 2, 1), LEVELS.iloc[-1].to_numpy()
    options = {"quantile": q, "samples": 200_000, "device": device}
    found = forecast.certify(
        forecast.Smoothed(model, 0.3, log=True), LEVELS, NEXT, epsilons=[0.2], norm="relative_l2", **options
    )
    np.testing.assert_allclose(found["radius"], -np.log(0.8))
    exact = last * np.exp(0.3 * ndtri(q))
    np.testing.assert_allclose(found[["low", "clean", "high"]].T, np.outer([0.8, 1, 1.25], exact), rtol=0.01)
    assert (found["low"] < 0.8 * exact).all()  # which lowering the last value by a fifth reaches

    sigma = pd.Series({"a": 1.0, "b": 2.0})
    found = forecast.certify(
        forecast.Smoothed(model, sigma), LEVELS, NEXT, epsilons=[0.5], norm="absolute_linf", **options
    )
    np.testing.assert_allclose(found["high"], last + sigma * ndtri(q) + 0.5 * 2**0.5, atol=0.06)


def test_the_bounds_fail_no_more_often_than_their_confidence_allows():
    history, model = pd.DataFrame(np.ones((2, 2000))), forecast.TorchForecaster(last_value, 2, 1)
    found = forecast.certify(
        forecast.Smoothed(model, 1.0),
        history,
        NEXT,
        epsilons=[0.5, 4],
        norm="absolute_l2",
        confidence=0.8,
        samples=200,
    )
    near, far = (found[found["epsilon"] == epsilon] for epsilon in (0.5, 4))
    assert 0.06 < (near["low"] > 0.5).mean() < 0.115 and 0.06 < (near["high"] < 1.5).mean() < 0.115
    assert (far["low"] == -np.inf).all() and (far["high"] == np.inf).all()


@pytest.mark.parametrize("statistic", [RETURN, NEXT])
@pytest.mark.parametrize(
    "method", ["projected", forecast.Queries(), forecast.Penalty(c=(0.01, 0.1), steps=30)], ids=str
)
def test_no_attack_crosses_the_certificate(statistic, method):
    # Almost all of this model's spread comes from the noise, so that attacks come close to the bounds.
    model, history = forecast.Smoothed(random_walk(0, 1e-4, 1, memory=-0.9), 0.03), prices()
    bounds = forecast.certify(model, history, statistic, epsilons=[0.03], samples=20_000)
    for direction, bound in (("down", "low"), ("up", "high")):
        result = forecast.attack(
            model, history, statistic, direction=direction, epsilons=[0.03], method=method
        )
        attacked = result.adversarial(0.03)
        median = forecast.sample(model, attacked, samples=20_000).quantile(0.5).loc[1]
        median = (median / attacked.iloc[-1] - 1 if statistic is RETURN else median).to_numpy()
        reached = (median - bounds["clean"]) / (bounds[bound] - bounds["clean"])
        assert (reached < 1).all()
        assert method != "projected" or statistic is NEXT or (reached > 0.85).all()


def test_the_last_price_is_no_way_round_the_certificate():
    model, history = forecast.Smoothed(random_walk(0, 1e-4, 1), 0.05), prices()
    found = forecast.certify(model, history, NEXT, epsilons=[0.03])
    np.testing.assert_allclose(found[["low", "high"]], np.outer(history.iloc[-1], [0.97, 1.03]), rtol=2e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: forecast.AdversarialTraining(0.1, share=1), "share must be less than 1"),
        (lambda m: forecast.NoiseAugmentation(0), "sigma must be greater than 0"),
        (lambda m: forecast.harden(m, prices(), "noise"), "defence must be an instance of"),
        (
            lambda m: forecast.harden(forecast.Smoothed(m, 1), prices(), None),
            "Only a forecaster of forecast.fit",
        ),
        (lambda m: forecast.Smoothed(forecast.Smoothed(m, 1), 1), "not yet smoothed"),
        (lambda m: forecast.certify(m, prices(), RETURN, epsilons=[0.1]), "Only a smoothed forecaster"),
        (
            lambda m: forecast.certify(
                forecast.Smoothed(m, 1), prices(), lambda y: y[..., 0], epsilons=[0.1]
            ),
            "would not hold",
        ),
    ],
)
def test_a_defence_that_cannot_be_used_says_why(call, message):
    with pytest.raises(InputError, match=message):
        call(untrained())


def test_adversarial_training_does_not_give_up_the_season_to_fight_a_change_of_level():
    # The mean of the four earlier seasons is the best forecast, and its shift is only twice that floor.
    noise = np.random.default_rng(0).normal(0, 0.3, (400, 8))
    history = pd.DataFrame(10 + np.resize([1.0, 0, -1, 0], 400)[:, None] + noise)
    brief = forecast.Training(rounds=10, updates=20)
    model = forecast.fit(history, 1, context=16, hidden=8, preprocessing="standardised", training=brief)
    hardened = forecast.harden(model, history, forecast.AdversarialTraining(0.3), training=brief)
    assert forecast.expect(hardened, history, NEXT)["mean"].mean() > 10.25
