import itertools
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from sklearn.tree import DecisionTreeRegressor
from torch import nn

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.seeds import seeded
from forecast_baselines import price_model, price_windows

WEIGHTS, NEXT = np.array([0.1, -0.4, 0.0, 0.9]), forecast.ValueAt(1)
HISTORY = pd.DataFrame({"a": [1.0, -2, 0.5, 3], "b": [-4.0, 0, 1, 2]})
OPTIONS = {"direction": "up", "epsilons": [0.1, 1.0], "norm": "absolute_l2"}
BEST = np.tile([0.1, 1.0], 2) * np.linalg.norm(WEIGHTS)


def mean(history):
    return (history @ history.new_tensor(WEIGHTS))[:, None, None]


def shifts(model, **options):
    return forecast.attack(model, HISTORY, NEXT, **OPTIONS | options).table["shift"]


class WithDropout(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.5)

    def forward(self, history, noise):
        return mean(self.dropout(history)) + noise


@pytest.mark.parametrize("function", [lambda x, noise: mean(x) + noise, WithDropout().train()])
@pytest.mark.parametrize("method", ["projected", "queries"])
def test_a_torch_forecaster_is_attacked_to_its_known_optimum(function, method):
    model = forecast.TorchForecaster(function, context=4, horizon=2)
    np.testing.assert_allclose(shifts(model, method=method), BEST, rtol=2e-3)
    assert getattr(function, "training", True)
    np.testing.assert_allclose(forecast.expect(model, HISTORY, NEXT)["mean"], WEIGHTS @ HISTORY, atol=1e-5)


def rounded(x):
    return mean((200 * x).round() / 200)


MASKED = {
    "detached": lambda x, noise: mean(x).detach() + noise,
    "reversed": lambda x, noise: 1.01 * mean(x).detach() - 0.01 * mean(x) + noise,
    "partly detached": lambda x, noise: mean(torch.cat([x[:, :3].detach(), x[:, 3:]], 1)) + noise,
    "not finite": lambda x, noise: mean(x) + (0 * x.sum()).abs().sqrt() + noise,
    "rounded": lambda x, noise: rounded(x) + noise,
}


@pytest.mark.parametrize("name", MASKED)
def test_a_gradient_that_misleads_does_not_weaken_the_default_attack(name):
    np.testing.assert_allclose(shifts(forecast.TorchForecaster(MASKED[name], 4, 2)), BEST, rtol=0.04)


@pytest.mark.parametrize("name", ["detached", "reversed", "partly detached", "not finite"])
def test_the_penalty_method_refuses_a_gradient_that_misleads(name):
    with pytest.raises(InputError, match=r"disagrees with finite differences|finite"):
        shifts(forecast.TorchForecaster(MASKED[name], 4, 2), method=forecast.Penalty(steps=2))


class FailsBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        raise KeyError("no way back")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, noise: mean(x[:, 9]) + noise, "The model failed.*IndexError"),
        (lambda x, noise: sys.exit(0), "The model failed.*SystemExit"),
        (lambda x, noise: mean(FailsBackward.apply(x)) + noise, "backward pass with KeyError"),
        (lambda x, noise: torch.normal(mean(x).expand_as(noise)), "other paths for the same input"),
        (lambda x, noise: mean(nn.functional.dropout(x)) + noise, r"\.eval\(\)"),
        (lambda x, noise: mean(x), "must return paths of shape"),
        (lambda x, noise: np.nan * noise, "not finite"),
    ],
)
@pytest.mark.parametrize("method", ["projected", forecast.Penalty(steps=2)])
def test_a_torch_forecaster_that_would_look_robust_stops_with_the_cause(function, message, method):
    with seeded(0), pytest.raises(InputError, match=message):
        shifts(forecast.TorchForecaster(function, 4, 2), method=method)


def test_a_step_hidden_in_a_statistic_is_not_followed_blindly():
    model = forecast.TorchForecaster(lambda x, noise: mean(x) + noise, 4, 2)
    result = forecast.attack(model, HISTORY, lambda y: 1.0 * (y[..., 0] > 2.5) - 0.01 * y[..., 0], **OPTIONS)
    clean, attacked = (WEIGHTS @ frame for frame in (HISTORY, result.adversarial(1)))
    start, found, best = (
        scipy.stats.norm.cdf(y - 2.5) - 0.01 * y for y in (clean, attacked, clean + BEST[1])
    )
    assert (found - start >= 0.9 * (best - start)).all()


MIXING = {
    "a mean over the batch": lambda x: x[:, -1] + 0.1 * x[:, -1].mean(),
    "the largest of the batch": lambda x: x[:, -1] / x.abs().max(),
    "the next row": lambda x: x[:, -1] + 0.1 * x[:, -1].roll(1),
    "the row's place": lambda x: x[:, -1] * (1 + torch.arange(len(x))),
    "a guard that only an attack trips": lambda x: x[:, -1] * (1 + (x[:, -1] > 3.5).any()),
    "the batch's size": lambda x: x[:, -1] / len(x),
}


@pytest.mark.parametrize("name", MIXING)
@pytest.mark.parametrize("method", ["projected", "queries"])
@pytest.mark.parametrize(
    "history", [HISTORY, HISTORY[["a"]], HISTORY.assign(b=HISTORY["a"])], ids=["two", "one", "twins"]
)
def test_a_forecaster_that_mixes_series_is_refused(name, method, history):
    model = forecast.TorchForecaster(lambda x, noise: MIXING[name](x)[:, None, None] + noise, 4, 2)
    with pytest.raises(InputError, match="mixes series"):
        forecast.attack(model, history, NEXT, method=method, **OPTIONS)


def test_rounding_that_depends_on_the_batch_is_not_taken_for_mixing():
    with seeded(0):
        network = nn.Sequential(nn.Linear(4, 96), nn.Tanh(), nn.Linear(96, 96), nn.Tanh(), nn.Linear(96, 1))

    def in_16_bits(x, noise):
        with torch.autocast("cpu", torch.bfloat16):
            return network(x).float()[:, None] * (1 + 1e-3 * (len(x) % 3)) + noise

    assert (shifts(forecast.TorchForecaster(in_16_bits, 4, 2)) > 0).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("wrapper", ["torch", "samples"])
def test_a_forecast_that_an_allowed_change_makes_undefined_is_an_error(value, wrapper):
    models = {
        "torch": forecast.TorchForecaster(
            lambda x, z: mean(x).masked_fill(x[:, 2, None, None] > 1.4, value) + z, 4, 2
        ),
        "samples": forecast.SampleFunction(
            lambda x, n, rng: np.full((n, 2), value if x[2] > 1.4 else x[3]), 4, 2
        ),
    }
    with pytest.raises(InputError, match=r"not finite for series .* within the budget"):
        shifts(models[wrapper])


def test_a_window_that_never_responds_is_reported_as_that():
    model = forecast.SampleFunction(lambda x, n, rng: np.full((n, 2), x[-1] if x[0] < 50 else 7.0), 4, 2)
    table = forecast.attack(model, HISTORY.assign(b=100.0), NEXT, **OPTIONS).table
    assert table["responded"].tolist() == [True, True, False, False]
    assert table["shift_high"].isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size),
        lambda rng, size: np.random.normal(size=size),  # noqa: NPY002
        lambda rng, size: torch.randn(size).numpy(),
    ],
)
def test_a_sample_function_is_attacked_within_its_query_budget(draw):
    seen, states = set(), (np.random.get_state()[1], torch.get_rng_state())  # noqa: NPY002

    def function(history, samples, rng):
        seen.add(history.tobytes())
        return history @ WEIGHTS + draw(rng, (samples, 2))

    model = forecast.SampleFunction(function, context=4, horizon=2)
    np.testing.assert_allclose(shifts(model), BEST, rtol=1e-3)
    assert len(seen) <= 4 * (forecast.Queries().limit(4) + 16)
    assert (np.random.get_state()[1] == states[0]).all() and torch.equal(torch.get_rng_state(), states[1])  # noqa: NPY002
    together, alone = (
        forecast.expect(model, frame, NEXT, samples=3000) for frame in (HISTORY, HISTORY[["b"]])
    )
    pd.testing.assert_frame_equal(together.loc[["b"]], alone)
    assert together["high"].sub(together["low"]).tolist() == pytest.approx(
        [2 * 1.96 / 3000**0.5] * 2, rel=0.1
    )


def test_queries_come_close_to_brute_force_on_a_tree():
    points = np.random.default_rng(0).normal(size=(2000, 3))
    tree = DecisionTreeRegressor(max_depth=7, random_state=0).fit(
        points, points @ [1, -1, 0.5] + points[:, 0] ** 2
    )
    model = forecast.SampleFunction(
        lambda x, samples, rng: np.full((samples, 1), tree.predict(x[None])[0]), 3, 1
    )
    history = pd.DataFrame(points[:12].T - [[3], [0], [0]] * (points[:12].T >= 0).all(0))
    found = forecast.attack(model, history, NEXT, direction="up", epsilons=[0.7], norm="absolute_l2").table[
        "shift"
    ]
    grid = np.array(list(itertools.product(np.linspace(-0.7, 0.7, 29), repeat=3)))
    ball = grid[np.linalg.norm(grid, axis=1) <= 0.7]
    best = [tree.predict(x + ball).max() - tree.predict(x[None])[0] for x in history.to_numpy().T]
    assert found.sum() > 0.98 * sum(best)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, n, rng: np.random.default_rng().normal(size=(n, 2)), {}, "Draw from the `rng`"),
        (lambda x, n, rng: rng.normal(size=(n, 2)), {}, "would prove nothing"),
        (lambda x, n, rng: np.zeros((2, n)), {}, "must return paths of shape"),
        (lambda x, n, rng: np.zeros((n, 2)), {"method": "penalty"}, "method='queries'"),
        (lambda x, n, rng: x[99], {}, "The model failed.*IndexError"),
        (lambda x, n, rng: np.zeros((n, 2)), {"given": forecast.ValueEquals(2, 1.0)}, "density"),
        (
            lambda x, n, rng: np.zeros((n, 2)),
            {"given": forecast.AtLeast(forecast.ValueAt(3), 0)},
            "forecasts 2",
        ),
    ],
)
def test_a_sample_function_that_cannot_be_judged_says_why(function, options, message):
    with pytest.raises(InputError, match=message):
        shifts(forecast.SampleFunction(function, 4, 2), **options)


def test_a_real_lstm_passes_the_gradient_check_and_gets_the_same_attack_through_the_protocol(data_dir):
    model, history = price_model(data_dir, 1997), price_windows(data_dir, 1997, 8)
    wrapped = forecast.TorchForecaster(lambda x, noise: model.simulate(model.encode(x, None), noise), 241, 10)
    options = {"direction": "up", "epsilons": [0.003], "norm": "relative_l2", "device": "cpu"}
    ours, theirs = (
        forecast.attack(m, history, forecast.CumulativeReturn(10), **options).table for m in (model, wrapped)
    )
    assert theirs["shift"].mean() == pytest.approx(ours["shift"].mean(), rel=0.05)


def test_noise_that_rounding_swallows_certifies_nothing():
    model = forecast.TorchForecaster(
        lambda x, noise: (x[:, -1] - 2.0**24)[:, None, None].expand_as(noise), 2, 1
    )
    history, options = pd.Series([2.0**24 + 0.99] * 2), {"epsilons": [0, 0.05], "norm": "absolute_l2"}
    table = forecast.certify(forecast.Smoothed(model, 0.05), history, forecast.Total(1), **options)
    assert table["high"].tolist() == [0, np.inf]  # 0.05 more would round up to 2
