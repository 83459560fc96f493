"""What the model contract promises: shared weights, and one path for a model with no randomness."""

import numpy as np
import pytest
import torch

from advbook import forecast
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.models.base import Sampling, frozen
from toy_models import levels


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
    model = forecast.TorchForecaster(torch.nn.Bilinear(6, 2, 2), 6, 2).train()
    for private in (frozen(model, "cpu"), frozen(forecast.Smoothed(model, 0.1), "cpu")):
        for ours, theirs in zip(private.parameters(), model.parameters(), strict=True):
            assert ours.data_ptr() == theirs.data_ptr()
            assert theirs.requires_grad and not ours.requires_grad
    assert model.function.training
