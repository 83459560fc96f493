"""The kernel behind the `Network` interface, through one autograd function."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from advbook.forecast.models.fused.cpu import CpuPasses
from advbook.forecast.models.fused.passes import Passes, Record, Weights
from advbook.forecast.models.likelihoods import Likelihood, LocationScale
from advbook.forecast.models.networks import LSTM, Lagged, Network

_WIDEST_ON_CUDA = 64  # wider states do not fit a program's registers, and cuDNN has enough to do on them
_ALLOWED = ContextVar("fused", default=True)


@contextmanager
def torch_path() -> Iterator[None]:
    """Run every forecaster in plain torch inside the block, to check or to time the kernel."""
    token = _ALLOWED.set(False)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def fastest(network: Network) -> Network:
    """The kernel's version of a network whose weights will not change, where the kernel applies."""
    if isinstance(network, Lagged):
        return Lagged(fastest(network.network), network.lags)
    if not (_ALLOWED.get() and type(network) is LSTM and network.head.weight.dtype == torch.float32):
        return network
    weights, device = Weights(network), network.head.weight.device
    if device.type == "cpu":
        return FusedLSTM(network, weights, CpuPasses(weights))
    if _triton_runs_on(device) and max(weights.hidden, weights.extra) <= _WIDEST_ON_CUDA:
        from advbook.forecast.models.fused.cuda import CudaPasses

        return FusedLSTM(network, weights, CudaPasses(weights, device))
    return network


def _triton_runs_on(device: torch.device) -> bool:
    """It needs bfloat16, from Ampere on, and a C compiler for its launcher."""
    if not (device.type == "cuda" and torch.version.cuda and find_spec("triton") and shutil.which("gcc")):
        return False
    return torch.cuda.get_device_capability(device) >= (8, 0)


def _needs_gradient(covariates: Tensor | None) -> bool:
    return covariates is not None and covariates.requires_grad and torch.is_grad_enabled()


class FusedLSTM(Network):
    """An `LSTM` with fixed weights.

    The kernel has gradients for its inputs and its memory only. Covariates that need one go through the `source`.
    """

    def __init__(self, source: LSTM, weights: Weights, passes: Passes) -> None:
        super().__init__()
        self.source, self.floats_per_step, self.passes = source, source.floats_per_step, passes
        self.shape = (len(weights.layers), 2, weights.hidden)
        self.outputs, self.extra = weights.outputs, weights.extra

    def _run(
        self,
        memory: Tensor | None,
        inputs: Tensor,
        covariates: Tensor | None,
        drawn: Tensor | None = None,
        softplus: bool = False,
        every_step: bool = True,
        remember: bool = True,
    ) -> tuple[Tensor, Tensor]:
        if drawn is None and _needs_gradient(covariates):
            return self.source.read(memory, inputs, covariates)
        memory = inputs.new_zeros(1, *self.shape) if memory is None else memory
        covariates = inputs.new_empty(1, inputs.shape[1], 0) if covariates is None else covariates
        return _Pass.apply(memory, inputs, self, covariates, drawn, softplus, every_step, remember)

    def read(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> tuple[Tensor, Any]:
        return self._run(memory, inputs, covariates)

    def advance(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> Any:
        return self._run(memory, inputs, covariates, every_step=False)[1]

    def fill(
        self, inputs: Tensor, covariates: Tensor | None, missing: Tensor, likelihood: Likelihood
    ) -> tuple[Tensor, Any]:
        if not isinstance(likelihood, LocationScale) or _needs_gradient(covariates):
            return super().fill(inputs, covariates, missing, likelihood)
        # The mean is the draw whose noise is zero.
        params, memory = self._run(None, inputs.masked_fill(missing, 0), covariates, missing)
        return torch.where(missing, likelihood.mean(params[..., :-1]), inputs), memory

    def generate(
        self,
        memory: Any,
        noise: Tensor,
        covariates: Tensor | None,
        likelihood: Likelihood,
        unit: Tensor,
        remember: bool,
    ) -> tuple[Tensor, Tensor, Any]:
        if not isinstance(likelihood, LocationScale) or _needs_gradient(covariates):
            return super().generate(memory, noise, covariates, likelihood, unit, remember)
        fed = noise[:, :-1]
        drawn = torch.ones_like(fed, dtype=torch.bool)
        softplus = likelihood.link is functional.softplus
        params, memory = self._run(memory, fed, covariates, drawn, softplus, remember=remember)
        return params, likelihood.draw(params, noise, unit), memory


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        memory: Tensor,
        inputs: Tensor,
        network: FusedLSTM,
        covariates: Tensor,
        drawn: Tensor | None,
        softplus: bool,
        every_step: bool,
        remember: bool,
    ) -> tuple[Tensor, Tensor]:
        sequences, steps = inputs.shape
        # The kernel checks no bounds, so nothing of another shape may reach it.
        if memory.shape[1:] != network.shape or sequences % len(memory) or sequences % len(covariates):
            raise ValueError(f"A memory of {memory.shape} does not fit inputs of {inputs.shape}.")
        if covariates.shape[1:] != (steps, network.extra):
            raise ValueError(f"Covariates of {covariates.shape} do not fit inputs of {inputs.shape}.")
        params = inputs.new_empty(network.outputs, sequences, steps + 1 if every_step else 1)
        end = inputs.new_empty(sequences if remember else 0, *network.shape)
        tape = network.passes.tape(inputs) if any(ctx.needs_input_grad) else inputs.new_empty(0)
        drawn = inputs.new_empty(0, 0, dtype=torch.bool) if drawn is None else drawn.contiguous()
        ctx.record = Record(softplus, inputs.detach().contiguous(), drawn, params.detach(), tape)
        network.passes.forward(ctx.record, memory.contiguous(), covariates.contiguous(), end)
        ctx.set_materialize_grads(False)
        ctx.passes, ctx.starts = network.passes, len(memory)
        return params, end

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_params: Tensor | None, d_end: Tensor | None) -> tuple[Tensor | None, ...]:
        d_params, d_end = (
            ctx.record.inputs.new_empty((0,) * dimensions) if given is None else given.contiguous()
            for given, dimensions in ((d_params, 3), (d_end, 4))
        )
        d_start, d_inputs = ctx.passes.backward(ctx.record, d_params, d_end)
        return d_start.unflatten(0, (ctx.starts, -1)).sum(1), d_inputs, *[None] * 6
