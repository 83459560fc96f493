"""Your own forecaster, as a torch function or as any function that draws samples."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.checks import Flag, check
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, model_errors
from advbook.forecast.adapters.mixing import MixingCheck
from advbook.forecast.inputs.domains import NUMBERS, NUMBERS_WITH_GAPS, Domain
from advbook.forecast.models.base import Model, Sampling
from advbook.forecast.models.likelihoods import normal_quantile


def _as_paths(returned: Any) -> Tensor:
    try:
        return returned if isinstance(returned, Tensor) else torch.from_numpy(np.array(returned, float))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The forecaster must return one array of numbers, not a {type(returned).__name__}."
        ) from error


class _Wrapper(Model):
    example: Tensor  # of the dtype and the device that the function works in

    def __init__(self, function: Callable[..., Any], context: int, horizon: int, gaps: bool) -> None:
        super().__init__(context, horizon)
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


class TorchForecaster(_Wrapper):
    """Any differentiable torch forecaster.

    Args:
        function: a module or function `(history, noise) -> paths`. `history` is `(W, context)` in the data's
            units, `noise` is standard normal of shape `(W, S, horizon)`, and `paths` has that shape too. It
            does all its own preprocessing, and takes all its randomness from `noise`. A window's paths must not
            depend on the other windows.
        context: how many values it reads.
        horizon: how many it forecasts.
        gaps: it accepts NaN for a missing reading, and for the time before a series starts.
    """

    def __init__(
        self, function: Callable[[Tensor, Tensor], Tensor], context: int, horizon: int, gaps: bool = False
    ) -> None:
        super().__init__(function, context, horizon, gaps)
        self.mixing_check = MixingCheck()
        dtype = next((p.dtype for p in self.parameters() if p.is_floating_point()), torch.float32)
        self.register_buffer("example", torch.zeros((), dtype=dtype))

    @property
    def sampling(self) -> Sampling:
        return Sampling(normal_quantile)

    def simulate(self, state: Tensor, noise: Tensor) -> Tensor:
        return self.mixing_check(self._simulate, state, noise)

    def _simulate(self, history: Tensor, noise: Tensor) -> Tensor:
        advice = "Take all randomness from `noise`, and call .eval() on its networks, or wrap it as a SampleFunction."
        return self._checked(
            lambda: self.function(history.clone(), noise.clone()), tuple(noise.shape), advice
        )


class SampleFunction(_Wrapper):
    """Any function that draws forecast samples. It needs no gradients, and is attacked by queries.

    Args:
        function: `(history, samples, rng) -> paths`, for one series. `history` is a numpy array of `context`
            values and `paths` is `(samples, horizon)`. Its randomness must come from `rng`, a numpy Generator,
            or from numpy's or torch's global generator, which are seeded for the call and then put back.
        context: how many values it reads.
        horizon: how many it forecasts.
        gaps: it accepts NaN for a missing reading, and for the time before a series starts.
    """

    differentiable = False
    sampling = Sampling(chunk_multiple=512, floats_per_step=20)  # its uniform noise only makes a seed

    def __init__(
        self,
        function: Callable[[np.ndarray, int, np.random.Generator], Any],
        context: int,
        horizon: int,
        gaps: bool = False,
    ) -> None:
        super().__init__(function, context, horizon, gaps)
        self.register_buffer("example", torch.zeros((), dtype=torch.float64))

    def _draw(self, history: np.ndarray, uniforms: np.ndarray) -> Tensor:
        entropy = (uniforms[:4].ravel()[:8] * 2**24).astype(np.uint32)

        def call() -> Any:
            np.random.seed(entropy)  # noqa: NPY002
            torch.default_generator.manual_seed(int(entropy[0]) << 24 | int(entropy[-1]))
            return self.function(history.copy(), len(uniforms), np.random.default_rng(entropy))

        return self._checked(call, uniforms.shape, "Draw from the `rng` that it is given.").detach().clone()

    def simulate(self, state: Tensor, noise: Tensor) -> Tensor:
        numpy_state, size = np.random.get_state(), self.sampling.chunk_multiple  # noqa: NPY002
        try:
            with torch.random.fork_rng(devices=[]):
                histories, uniforms = state.detach().cpu().numpy(), noise.cpu().numpy()
                chunks = [
                    self._draw(history, u[start : start + size])
                    for history, u in zip(histories, uniforms, strict=True)
                    for start in range(0, len(u), size)
                ]
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
        return torch.cat(chunks).view(noise.shape)
