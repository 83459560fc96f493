"""The default search finds cliffs, and its shortcuts lose nothing that they claim to keep."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.seeds import uniform
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.objective import Objective
from advbook.forecast.methods.continuation import radii
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.truncation import memory_length, truncated
from advbook.forecast.models.base import frozen
from advbook.forecast.threats.threat_model import ThreatModel
from toy_models import Autoregression, levels, linear, prices, untrained

SETTINGS = forecast.SearchSettings()
GAIN, HISTORY = forecast.CumulativeReturn(5), prices(days=200)


def forgetting(bias):
    """An LSTM whose forget gates stand at about `sigmoid(bias)`."""
    model = untrained(context=200, gain=1)
    with torch.no_grad():
        model.network.layers[0].bias_ih_l0[25:50] = bias
        model.network.layers[0].weight_hh_l0 *= 0.1
    return model


def problem_of(model, statistic=GAIN, device="cpu"):
    estimand = Estimand(frozen(model, device), statistic)
    batch = estimand.loader(HISTORY, None)[:]
    return Problem(
        Objective(estimand, batch), ThreatModel.of(batch, "relative_l2"), np.full(3, np.inf), 64, 0
    )


def test_the_length_follows_the_models_memory():
    lengths = [memory_length(frozen(forgetting(bias), "cpu"), 5, 0.99) for bias in (-2, 1, 3)]
    assert lengths[0] < 8 < lengths[1] < lengths[2] / 2


def test_the_truncated_problem_has_the_gains_of_the_whole(device):
    whole = problem_of(forgetting(1), device=device)
    short = truncated(whole, SETTINGS)
    assert short.width < whole.width / 2
    delta = 0.1 * (uniform(whole.batch.keys, short.width).to(device) - 0.5) * (short.units > 0)
    padded = torch.nn.functional.pad(delta, (whole.width - short.width, 0))
    np.testing.assert_allclose(short.gain(whole.rows, delta), whole.gain(whole.rows, padded), atol=1e-6)


@pytest.mark.parametrize("bias", [-2, 1, 3, 6])
@pytest.mark.parametrize(("norm", "dual"), [("l2", 2), ("linf", 1)])
def test_any_memory_is_attacked_to_its_first_order_optimum(bias, norm, dual):
    model, budgets = forgetting(bias).double(), np.geomspace(1e-5, 1e-4, 7)
    rate = np.linalg.norm(forecast.gradient(model, HISTORY, GAIN) * HISTORY.T.to_numpy(), dual, axis=1)
    table = forecast.attack(model, HISTORY, GAIN, direction="up", epsilons=budgets, norm=norm).table
    assert (table["shift"] > 0.975 * np.outer(rate, budgets).ravel()).all()


def test_a_users_statistic_may_read_the_oldest_value():
    def against_the_first(paths, history):
        return paths[..., 0] / history[..., 0]

    table = forecast.attack(forgetting(-2), HISTORY, against_the_first, direction="up", epsilons=[0.01]).table
    assert (table["shift"] > 0.0135 * table["clean"]).all()  # √2 of the budget, from both ends


@pytest.mark.parametrize("budgets", [(1.0,), (0, 0.01, 5), tuple(np.geomspace(0.001, 1, 16)), (0.9, 0.95, 1)])
def test_the_radii_span_the_budgets_in_bounded_strides(budgets):
    found = np.array(radii(budgets, SETTINGS))
    assert found[-1] == budgets[-1] and found[0] <= min(filter(None, budgets)) / 3
    assert ((found[1:] / found[:-1] > 1.4) & (found[1:] / found[:-1] <= 2.6)).all()


@pytest.mark.parametrize("direction", ["up", "down"])
def test_one_huge_budget_does_as_well_as_smaller_ones(direction):
    def shifts(budgets):
        table = forecast.attack(untrained(), HISTORY, GAIN, direction=direction, epsilons=budgets).table
        return table["shift"].abs().groupby(table["series"]).max()

    assert (shifts([1024]) > 0.98 * shifts([0.25, 0.5, 1])).all()


class Cliff(Autoregression):
    """It repeats the oldest of six values, less 10 where those at `pair` have a sum well under `edge`."""

    def __init__(self, pair, edge):
        super().__init__([1, 0, 0, 0, 0, 0], [0, -3])
        self.pair, self.edge = pair, edge

    def read(self, memory, inputs, covariates):
        params, memory = super().read(memory, inputs, covariates)
        fall = 10 * (6 * (self.edge - memory[:, self.pair].sum(-1, keepdim=True))).sigmoid()
        return torch.stack([params[0] - fall, params[1]]), memory


@pytest.mark.parametrize("held", [0, 2])
def test_a_cliff_that_no_gradient_points_to_is_found(held, device):
    model, history, pair = linear(horizon=1), levels(), [4 - held, 5 - held]
    model.network = Cliff(pair, history["S0"][pair].sum() - 2)
    options = {"norm": "absolute_l2", "limits": forecast.Limits(mask=[True] * (6 - held) + [False] * held)}
    table = forecast.attack(
        model,
        history,
        forecast.ValueAt(1),
        direction="down",
        epsilons=[0.5, 1.8, 2],
        device=device,
        **options,
    ).table
    # Every way to share the budget between the oldest value and the pair.
    angle, budgets = np.linspace(0, np.pi / 2, 1000)[:, None], table["epsilon"].to_numpy()
    best = (budgets * np.cos(angle) + 10 * expit(6 * (2**0.5 * budgets * np.sin(angle) - 2))).max(0)
    np.testing.assert_allclose(-table["shift"], best, rtol=0.03)


@pytest.mark.parametrize("budgets", [[1e39], [1e-300, 1]])
def test_a_budget_beyond_float32_is_refused(budgets):
    with pytest.raises(InputError, match="A budget must be 0, or from"):
        forecast.attack(untrained(), HISTORY, GAIN, direction="up", epsilons=budgets)


@pytest.mark.parametrize(("function", "what"), [(torch.log, "statistic"), (torch.sqrt, "gradient")])
def test_a_gradient_that_is_not_finite_is_refused(function, what):
    with pytest.raises(InputError, match=f"The {what} is not finite.*S0"):
        forecast.gradient(
            untrained(), HISTORY, lambda y: function(0 * y[..., 0]), estimator="reparametrization", samples=4
        )


@pytest.mark.parametrize(
    ("model", "method", "steps"),
    [
        (untrained(), forecast.Projected(), 32),
        (untrained(context=2), forecast.Projected(effort=3), 96),
        (forecast.Smoothed(untrained(), 0.01), forecast.Projected(), 32),
        (untrained(preprocessing="standardised"), forecast.Projected(), 64),
        (linear(horizon=5), forecast.Projected(), 64),
        (untrained(), forecast.Projected(steps=5, effort=2), 10),
    ],
)
def test_the_effort_follows_what_the_network_reads_of_the_same_prices(model, method, steps, monkeypatch):
    def recorded(problem, sources, budgets, settings):
        taken.append(settings.steps)
        return torch.zeros_like(problem.units)[None]

    taken = []
    monkeypatch.setattr("advbook.forecast.methods.projected.continuation", recorded)
    forecast.attack(model, HISTORY, GAIN, direction="up", epsilons=[0.01], method=method)
    assert taken == [steps]


def test_plain_pgd_refuses_a_gradient_that_is_zero_or_masked():
    options = {"direction": "up", "epsilons": [0.1], "method": "pgd"}
    with pytest.raises(InputError, match="is zero or not finite"):
        forecast.attack(untrained(), HISTORY, lambda y: 0 * y[..., 0], estimator="smoothed", **options)
    masked = forecast.TorchForecaster(
        lambda x, noise: (x[:, 0] + 5 * x[:, 1].detach())[:, None, None] + noise, 2, 1
    )
    with pytest.raises(InputError, match="disagrees with finite differences"):
        forecast.attack(masked, HISTORY, forecast.Total(1), **options)


def test_plain_pgd_chooses_its_points_under_l_infinity():
    options = {
        "direction": "up",
        "epsilons": [0.5],
        "norm": "absolute_linf",
        "limits": forecast.Limits(points=1),
    }
    table = forecast.attack(linear(), levels(), forecast.ValueAt(1), method="pgd", **options).table
    assert table["shift"].item() == pytest.approx(0.5 * 0.9, rel=1e-3)


@pytest.mark.parametrize(
    "setting", [{"ramp_lengths": ()}, {"escape_steps": (1,)}, {"linear": np.nan}, {"refine": 3}]
)
def test_a_search_setting_that_cannot_be_used_is_named(setting):
    with pytest.raises(InputError, match=f"^{next(iter(setting))} must"):
        forecast.SearchSettings(**setting)
