"""Your own forecaster, as a torch function or as any function that draws samples."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.checks import Flag, check
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, model_errors
from advbook.forecast.adapters.mixing import MixingCheck
from advbook.forecast.inputs.channels import Inputs
from advbook.forecast.inputs.domains import NUMBERS, NUMBERS_WITH_GAPS, Domain
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import Model, Sampling
from advbook.forecast.models.likelihoods import normal_quantile


def _as_paths(returned: Any) -> Tensor:
    try:
        return returned if isinstance(returned, Tensor) else torch.from_numpy(np.array(returned, float))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The forecaster must return one array of numbers, not a {type(returned).__name__}."
        ) from error


class Wrapper(Model):
    example: Tensor  # of the device that the function works on, and of its dtype or float32 if that is wider
    shares_weights = False  # a module may write to them, as LoRA does when it enters eval mode

    def __init__(
        self, function: Callable[..., Any], context: int, horizon: int, gaps: bool, inputs: Inputs
    ) -> None:
        super().__init__(context, horizon)
        if inputs.joint is True or inputs.covariates is None:
            raise InputError(
                "covariates and joint must list names, in the order that the function takes them."
            )
        self.inputs, self.series = inputs, len(inputs.joint or ())
        if not callable(function):
            raise InputError(f"{type(self).__name__} needs a function, not a {type(function).__name__}.")
        self.function, self.gaps, self.repeats_left = function, check("gaps", gaps, Flag), 4

    @property
    def domain(self) -> Domain:
        return NUMBERS_WITH_GAPS if self.gaps else NUMBERS

    def frozen(self, device: str | torch.device) -> Self:
        if isinstance(self.function, nn.Module):
            return super().frozen(device)
        # A plain function may hold what cannot be copied, and its tensors cannot follow it to another device.
        private = copy.deepcopy(self, {id(self.function): self.function})
        return private.to(resolve_device("cpu" if device == "auto" else device))

    def encode(self, history: Tensor, batch: Batch) -> Tensor:
        """One row for each window: its history, its channels, and for a joint model which of those is its own."""
        if not (self.inputs.covariates or self.series):
            return history
        own = history.new_tensor(batch.own if self.series else np.zeros(len(batch)))
        return torch.cat([history, batch.inputs.flatten(1), own[:, None]], 1)

    def _decoded(self, state: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """From `encode`: the function's history, its covariates if any, and each window's own series."""
        count = self.series + len(self.inputs.covariates or ())
        channels = state[:, self.context : -1].unflatten(1, (count, self.context + self.horizon))
        history = channels[:, : self.series, : self.context] if self.series else state[:, : self.context]
        return (
            history,
            [channels[:, self.series :]] * bool(self.inputs.covariates),
            state[:, -1].detach().long(),
        )

    def _checked(self, call: Callable[[], Any], shape: tuple[int, ...], advice: str) -> Tensor:
        """The paths of `call`. The first few calls are repeated, to refuse a function whose noise we do not control."""
        with model_errors("to draw paths"):
            returned = [call() for _ in range(1 + bool(self.repeats_left))]
        if (paths := _as_paths(returned[0])).shape != shape:
            raise InputError(f"The forecaster must return paths of shape {shape}, not {tuple(paths.shape)}.")
        if self.repeats_left:
            tolerance = 1e-5 * float(paths.detach().nan_to_num(0, 0, 0).abs().max())
            if not torch.allclose(paths, _as_paths(returned[1]), rtol=0, atol=tolerance, equal_nan=True):
                raise InputError(
                    f"The forecaster gave other paths for the same input, so it cannot be judged. {advice}"
                )
            self.repeats_left -= 1
        return paths.to(self.example)


class TorchForecaster(Wrapper):
    """Any differentiable torch forecaster.

    Args:
        function: a module or function `(history, noise) -> paths`. `history` is `(W, context)` in the data's
            units, `noise` is standard normal of shape `(W, S, horizon)`, and `paths` has that shape too. It
            does all its own preprocessing, and takes all its randomness from `noise`. A window's paths must not
            depend on the other windows.
        context: how many values it reads.
        horizon: how many it forecasts.
        gaps: it accepts NaN for a missing reading, and for the time before a series starts.
        covariates: the names of other inputs. The function then takes a last argument
            `(W, covariates, context + horizon)`, with NaN for what is not known at the origin.
        joint: the names of series that it forecasts together. `history` is then `(W, series, context)`, and `noise`
            and `paths` are `(W, S, series, horizon)`.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        context: int,
        horizon: int,
        gaps: bool = False,
        covariates: Sequence[Hashable] = (),
        joint: Sequence[Hashable] = (),
    ) -> None:
        super().__init__(function, context, horizon, gaps, Inputs(covariates, joint))
        self.mixing_check = MixingCheck(context)
        self.register_buffer(
            "example", torch.zeros((), dtype=torch.promote_types(self._dtype, torch.float32))
        )

    @property
    def _dtype(self) -> torch.dtype:
        return next(
            (weight.dtype for weight in self.parameters() if weight.is_floating_point()), torch.float32
        )

    @property
    def sampling(self) -> Sampling:
        return Sampling(normal_quantile, extra_draws=max(self.series - 1, 0) * self.horizon)

    def simulate(self, state: Tensor, noise: Tensor) -> Tensor:
        return self.mixing_check(self._simulate, state, noise)

    def _simulate(self, state: Tensor, noise: Tensor) -> Tensor:
        advice = "Take all randomness from `noise`, and call .eval() on its networks, or wrap it as a SampleFunction."
        (history, covariates, own), dtype = self._decoded(state), self._dtype
        arguments = history, noise.unflatten(-1, (self.series, -1)) if self.series else noise, *covariates
        paths = self._checked(
            lambda: self.function(*(part.to(dtype, copy=True) for part in arguments)),
            tuple(arguments[1].shape),
            advice,
        )
        return paths[torch.arange(len(paths)), :, own] if self.series else paths


class SampleFunction(Wrapper):
    """Any function that draws forecast samples. It needs no gradients, and is attacked by queries.

    Args:
        function: `(history, samples, rng) -> paths`, for one series. `history` is a numpy array of `context`
            values and `paths` is `(samples, horizon)`. Its randomness must come from `rng`, a numpy Generator,
            or from numpy's or torch's global generator, which are seeded for the call and then put back.
        context: how many values it reads.
        horizon: how many it forecasts.
        gaps: it accepts NaN for a missing reading, and for the time before a series starts.
        covariates: the names of other inputs. The function then takes a last argument
            `(covariates, context + horizon)`, with NaN for what is not known at the origin.
        joint: the names of series that it forecasts together. `history` is then `(series, context)`, and `paths`
            is `(samples, series, horizon)`.
    """

    differentiable = False
    sampling = Sampling(chunk_multiple=512, floats_per_step=20)  # its uniform noise only makes a seed

    def __init__(
        self,
        function: Callable[..., Any],
        context: int,
        horizon: int,
        gaps: bool = False,
        covariates: Sequence[Hashable] = (),
        joint: Sequence[Hashable] = (),
    ) -> None:
        super().__init__(function, context, horizon, gaps, Inputs(covariates, joint))
        self.register_buffer("example", torch.zeros((), dtype=torch.float64))

    def _draw(self, uniforms: np.ndarray, own: int, history: np.ndarray, *covariates: np.ndarray) -> Tensor:
        entropy = (uniforms[:4].ravel()[:8] * 2**24).astype(np.uint32)

        def call() -> Any:
            np.random.seed(entropy)  # noqa: NPY002
            torch.default_generator.manual_seed(int(entropy[0]) << 24 | int(entropy[-1]))
            return self.function(
                history.copy(), len(uniforms), np.random.default_rng(entropy), *map(np.copy, covariates)
            )

        shape = len(uniforms), *history.shape[:-1], self.horizon
        paths = self._checked(call, shape, "Draw from the `rng` that it is given.")
        return (paths[:, own] if self.series else paths).detach().clone()

    def simulate(self, state: Tensor, noise: Tensor) -> Tensor:
        numpy_state, size = np.random.get_state(), self.sampling.chunk_multiple  # noqa: NPY002
        try:
            with torch.random.fork_rng(devices=[]):
                history, covariates, own = self._decoded(state)
                arrays = (part.detach().cpu().numpy() for part in (noise, own, history, *covariates))
                chunks = [
                    self._draw(u[start : start + size], *window)
                    for u, *window in zip(*arrays, strict=True)
                    for start in range(0, len(u), size)
                ]
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
        return torch.cat(chunks).view(noise.shape)
