import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from advbook import forecast
from advbook.core.seeds import seeded
from advbook.forecast.models.base import frozen
from advbook.forecast.models.fused.lstm import FusedLSTM, fastest
from advbook.forecast.models.likelihoods import LINKS, Gaussian
from advbook.forecast.models.networks import LSTM
from toy_models import prices, untrained


class fused_on:
    """The device's kernel, called with tensors on the CPU."""

    def __init__(self, device, network):
        self.device, self.network = device, fastest(copy.deepcopy(network).to(device))
        assert isinstance(self.network, FusedLSTM)

    def __getattr__(self, name):
        def call(*arguments):
            moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), arguments)
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, getattr(self.network, name)(*moved))

        return call


def with_gradients(outputs, leaves):
    with seeded(1):
        total = sum((output * torch.randn(output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(total, leaves)]


@pytest.mark.parametrize(
    ("hidden", "layers", "extra", "outputs", "sequences", "steps", "size"),
    [
        (1, 1, 0, 1, 1, 1, 1),
        (25, 1, 0, 2, 33, 240, 1),
        (7, 2, 3, 9, 5, 11, 1),
        (40, 3, 24, 2, 70, 30, 1),
        (13, 4, 1, 3, 31, 9, 1),
        (25, 1, 0, 2, 17, 20, 1130),  # a 27-fold price jump is 1,130 standard deviations
        (6, 2, 0, 2, 3, 20, 1e12),
    ],
)
def test_values_and_gradients_match_torch_lstm(
    hidden, layers, extra, outputs, sequences, steps, size, device
):
    with seeded(0):
        network, truth = (
            LSTM(1 + extra, outputs, hidden, layers),
            nn.LSTM(1 + extra, hidden, layers, batch_first=True),
        )
        inputs, covariates = torch.randn(sequences, steps), torch.randn(sequences, steps, extra)
        start = torch.randn(sequences, layers, 2, hidden, requires_grad=True)
    inputs[:, steps // 2] *= size
    inputs.requires_grad_()
    for mine, theirs in zip(network.layers.parameters(), truth.parameters(), strict=True):
        theirs.data = mine.data.double()

    params, end = fused_on(device, network).read(start, inputs, covariates)
    features = torch.cat([inputs[..., None], covariates], -1).double()
    _, state = truth(features, tuple(start.double().permute(2, 1, 0, 3)))
    expected_end = torch.stack(state).permute(2, 1, 0, 3).float()
    expected_last = network.head(expected_end[:, :, 0].flatten(1)).T

    found = with_gradients([params[..., -1], end], [inputs, start])
    assert_close(found, with_gradients([expected_last, expected_end], [inputs, start]), atol=5e-5, rtol=1e-4)
    every_step = with_gradients(network.read(start, inputs, covariates), [inputs, start])
    assert_close(with_gradients([params, end], [inputs, start]), every_step, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("link", LINKS)
def test_feeding_draws_back_matches_the_torch_loop(link, device):
    with seeded(0):
        network, start = LSTM(3, 2, 11, 2), torch.randn(5, 2, 2, 11, requires_grad=True)
        noise, covariates = torch.randn(35, 8, requires_grad=True), torch.randn(5, 7, 2)
    network.head.weight.data *= 5
    arguments = (start, noise, covariates, Gaussian(LINKS[link]), torch.ones(35, 1), True)
    fused, plain = (
        with_gradients(n.generate(*arguments), [start, noise]) for n in (fused_on(device, network), network)
    )
    assert_close(fused, plain, atol=2e-4, rtol=2e-4)


def test_filling_missing_inputs_matches_the_torch_loop(device):
    with seeded(0):
        network, inputs, missing = (
            LSTM(1, 2, 9, 3),
            torch.randn(6, 15, requires_grad=True),
            torch.rand(6, 15) < 0.3,
        )
    missing[:, 0] = False
    fused, plain = (n.fill(inputs, None, missing, Gaussian()) for n in (fused_on(device, network), network))
    assert_close(with_gradients(fused, [inputs]), with_gradients(plain, [inputs]), atol=5e-5, rtol=1e-4)


def test_a_nan_stays_in_its_own_sequence(device):
    inputs = torch.ones(4, 6)
    inputs[1, 2] = np.nan
    _, end = fused_on(device, untrained().network).read(None, inputs, None)
    assert end.isnan().flatten(1).any(1).tolist() == [False, True, False, False]


def test_a_reused_tape_does_not_spoil_a_pass_that_is_still_open(device):
    network, leaf = (
        fused_on(device, untrained().network),
        torch.linspace(-1, 1, 12).view(2, 6).requires_grad_(),
    )
    (alone,) = torch.autograd.grad(network.read(None, leaf, None)[0].sum(), leaf)
    first, _ = network.read(None, leaf, None)
    network.read(None, 5 * leaf, None)
    assert torch.equal(torch.autograd.grad(first.sum(), leaf)[0], alone)


def test_the_kernel_is_chosen_only_where_it_applies():
    assert isinstance(frozen(untrained(), "cpu").network, FusedLSTM)
    assert isinstance(frozen(untrained().double(), "cpu").network, LSTM)
    with forecast.torch_path():
        assert isinstance(frozen(untrained(), "cpu").network, LSTM)


@pytest.mark.parametrize("likelihood", ["gaussian", "student_t", "mixture", "point"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_path_gives_the_same_answer(likelihood, dtype, device):
    model, gain = untrained(likelihood=likelihood, layers=2), forecast.CumulativeReturn(5)
    for call in (forecast.expect, forecast.gradient):
        fused = call(model.float(), prices(), gain, samples=64, device="cpu")
        with forecast.torch_path():
            plain = call(model.to(dtype), prices(), gain, samples=64, device=device)
        here = call(model.float(), prices(), gain, samples=64, device=device)
        np.testing.assert_allclose(here, fused, atol=2e-6, rtol=1e-3)
        np.testing.assert_allclose(plain, fused, atol=2e-6, rtol=1e-3 if device == "cpu" else 1e-2)


def test_the_kernel_keeps_the_callers_thread_count():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        forecast.sample(untrained(), prices())
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)


def test_a_saturated_gate_passes_no_gradient(device):
    history, gain = prices(), forecast.CumulativeReturn(5)
    history.iloc[-6] *= 1e10

    def slopes():
        return (
            forecast.gradient(untrained(), history, gain, samples=8, device=device)
            * history.T.to_numpy()[:, -20:]
        )

    fused = slopes()
    with forecast.torch_path():
        np.testing.assert_allclose(fused, slopes(), atol=1e-4)
