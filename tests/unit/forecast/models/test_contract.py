"""What the model contract promises: shared weights, and one path for a model with no randomness."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from advbook import forecast
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.models.base import Sampling, frozen
from toy_models import levels, untrained


class Level(forecast.Model):
    """The least that a model must define. It forecasts a weighted sum, and counts the paths that it is asked for."""

    domain, sampling = NUMBERS, Sampling(random=False)
    asked = set()  # noqa: RUF012

    def __init__(self):
        super().__init__(context=6, horizon=2)
        self.weights = torch.nn.Parameter(torch.arange(6.0))

    def simulate(self, state, noise):
        self.asked.add(noise.shape[1])
        return (state @ self.weights)[:, None, None] + 0 * noise


@pytest.mark.parametrize(
    "method", ["projected", "pgd", forecast.Queries(200)], ids=["projected", "pgd", "queries"]
)
def test_a_model_with_no_randomness_draws_one_path_and_has_no_sampling_error(method):
    options = {"direction": "up", "epsilons": [0.5], "norm": "absolute_l2", "method": method}
    (row,) = forecast.attack(Level(), levels(), forecast.ValueAt(2), **options).table.itertuples()
    assert row.shift == pytest.approx(0.5 * np.linalg.norm(np.arange(6)), rel=1e-3)
    assert row.shift_low == row.shift == row.shift_high
    paths = forecast.sample(Level(), levels(), samples=5).values
    np.testing.assert_allclose(paths, np.full((1, 5, 2), levels()["S0"] @ np.arange(6)))
    assert Level.asked == {1}


def test_a_frozen_model_shares_the_weights_and_leaves_their_owner_trainable():
    model = untrained(network="tcn").train()
    for private in (frozen(model, "cpu"), frozen(forecast.Smoothed(model, 0.1), "cpu")):
        for ours, theirs in zip(private.parameters(), model.parameters(), strict=True):
            assert ours.data_ptr() == theirs.data_ptr()
            assert theirs.requires_grad and not ours.requires_grad
    assert model.network.training


class Sum(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 1, bias=False)
        nn.init.ones_(self.layer.weight)

    def forward(self, history, noise):
        return self.layer(history)[..., None] + noise


class Merging(Sum):
    """As LoRA does, it adds to its weights when it enters eval mode."""

    def train(self, mode=True):
        self.layer.weight.data += self.training - mode
        return super().train(mode)


def changed(change):
    change((module := Sum()).layer)
    return module


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make", "weight"),
    [
        (Merging, 2),
        (lambda: changed(nn.utils.weight_norm), 1),
        (lambda: changed(lambda layer: prune.identity(layer, "weight")), 1),
        (lambda: torch.jit.trace(Sum(), (torch.ones(1, 6), torch.ones(1, 1, 2))), 1),
        (lambda: Sum().bfloat16(), 1),
        (lambda: Sum().half(), 1),
    ],
    ids=["merging", "weight norm", "pruned", "traced", "bfloat16", "float16"],
)
def test_a_users_module_is_attacked_alike_each_time_and_left_as_it_was(make, weight):
    module, options = make(), {"direction": "up", "epsilons": [2], "norm": "absolute_linf"}
    before, model = copy.deepcopy(module.state_dict()), forecast.TorchForecaster(module, 6, 2)
    for _ in range(2):
        table = forecast.attack(model, levels(), forecast.ValueAt(1), **options).table
        assert table["shift"].item() == pytest.approx(12 * weight, rel=0.02)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_dropout_on_an_lstms_weights_stays_off():
    lstm = nn.LSTM(1, 2)
    nn.utils.parametrize.register_parametrization(lstm, "weight_hh_l0", nn.Dropout(0.5))
    private = frozen(forecast.TorchForecaster(lstm, 6, 2), "cpu").function
    assert torch.equal(private.weight_hh_l0, lstm.eval().weight_hh_l0)
