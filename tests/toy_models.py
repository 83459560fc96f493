"""Forecasters whose answers are known in closed form, and data for them."""

import numpy as np
import pandas as pd
import torch

from advbook.core.seeds import seeded
from advbook.forecast import Architecture, Forecaster
from advbook.forecast.models.networks import Network, branch
from advbook.forecast.models.preprocessing import Scaled


class Autoregression(Network):
    """The next location is `drift + weights @ (the last values, oldest first)`. The other outputs are constant."""

    floats_per_step = 8

    def __init__(self, weights, constants):
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.register_buffer("constants", torch.tensor(constants, dtype=torch.float32))

    def read(self, memory, inputs, covariates):
        order = len(self.weights)
        memory = inputs.new_zeros(1, order) if memory is None else memory
        values = torch.cat([branch(memory, len(inputs)), inputs], 1)
        location = values.unfold(1, order, 1) @ self.weights
        moved = torch.stack([location, *[torch.zeros_like(location)] * (len(self.constants) - 1)])
        return moved + self.constants[:, None, None], values[:, -order:]


class Unscaled(Scaled):
    def anchor(self, history):
        return torch.ones_like(history[..., -1:])


def linear(weights=(0.2, -0.3, 0.9), sigma=0.5, horizon=4, likelihood="gaussian"):
    """`y[t] = weights @ (y[t-3], y[t-2], y[t-1]) + sigma * noise`, in the data's own units."""
    with seeded(0):
        model = Forecaster(Architecture(context=6, preprocessing="scaled", likelihood=likelihood), horizon)
    model.preprocessing = Unscaled()
    model.network = Autoregression(weights, [0, np.log(sigma)][: model.likelihood.outputs])
    return model


def gaussian_law(model, horizon):
    """For `linear`: the matrix from the history to the path's mean, and the path's covariance."""
    weights, context = model.network.weights.double().numpy(), model.context
    rows = list(np.eye(context + horizon)[:context])
    for step in range(horizon):
        rows.append(weights @ np.array(rows[-len(weights) :]) + np.eye(context + horizon)[context + step])
    future = np.array(rows[context:])
    noise = future[:, context:] * float(model.network.constants[-1].exp())
    return future[:, :context], noise @ noise.T


def random_walk(drift=0.001, sigma=0.02, horizon=10, memory=0.0):
    """Daily returns are Gaussian about `drift + memory * (the last return - drift)`."""
    with seeded(0):
        model = Forecaster(Architecture(context=6), horizon)
    model.preprocessing.mean.fill_(1 + drift)
    model.preprocessing.std.fill_(sigma)
    model.network = Autoregression([memory], [0, 0])
    return model


def untrained(horizon=5, seed=0, gain=2.0, **options):
    """A real network with random weights, large enough that it answers its input."""
    with seeded(seed):
        model = Forecaster(Architecture(context=20).changed(**options), horizon)
    with torch.no_grad():
        for weight in model.network.parameters():
            weight *= gain if model.architecture.network == "lstm" else 1
    if model.architecture.preprocessing == "returns":
        model.preprocessing.std.fill_(0.02)
    return model


def prices(days=40, series=3, seed=0):
    returns = np.random.default_rng(seed).normal(0, 0.02, (days, series))
    names = [f"S{i}" for i in range(series)]
    return pd.DataFrame(50 * np.exp(returns.cumsum(0)), pd.bdate_range("2020-01-01", periods=days), names)


def levels(copies=1):
    """The history for `linear`, under several names, each of which gets its own noise."""
    return pd.DataFrame({f"S{i}": [4.0, 5.0, 3.0, 4.5, 5.5, 5.0] for i in range(copies)})


def loads(days=30, clients=3, seed=0):
    hours = pd.date_range("2014-01-01", periods=24 * days, freq="h")
    daily = 2 + np.sin(2 * np.pi * hours.hour.to_numpy() / 24)[:, None]
    noise = np.random.default_rng(seed).lognormal(0, 0.05, (len(hours), clients))
    return pd.DataFrame(
        daily * noise * 100 * np.arange(1, clients + 1), hours, [f"C{i}" for i in range(clients)]
    )
