"""The contract between a forecaster and everything that samples or attacks it.

Shapes: `W` windows, `S` samples of each, `H` steps ahead.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.checks import checked
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, model_errors
from advbook.core.progress import progress
from advbook.forecast.inputs.channels import Inputs
from advbook.forecast.inputs.domains import Domain
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Batch, Context, Horizon, Selection, Windows

_KNOWN_PACKAGES = "advbook.", "torch.", "gluonts.", "chronos.", "transformers."
M = TypeVar("M", bound="Model")
Features = Callable[[Windows], dict[str, Tensor]]


@dataclass(frozen=True)
class Sampling:
    """How a model's paths are drawn.

    Attributes:
        noise: turns uniform numbers into the noise that `simulate` takes.
        random: if not, one path is the whole forecast.
        discrete: the values are counts, so their pathwise gradient is biased.
        any_horizon: it can forecast any number of steps, and not only its `horizon`.
        controlled: `simulate` less a control variate, if the model has one. Only each step's mean stays right.
        extra_draws: random numbers that a path takes beyond one for each step.
        chunk_multiple: samples are drawn in multiples of this.
        floats_per_step: roughly what a backward pass keeps, which sets the size of a chunk.
    """

    noise: Callable[[Tensor], Tensor] = lambda uniforms: uniforms
    random: bool = True
    discrete: bool = False
    any_horizon: bool = False
    controlled: Callable[[Any, Tensor], Tensor] | None = None
    extra_draws: int = 0
    chunk_multiple: int = 2
    floats_per_step: int = 2000


class Model(nn.Module):
    """The base class of every forecaster: advbook's own, a wrapped one, or a smoothed one.

    Attributes:
        context: how many past values a forecast reads.
        horizon: how many steps it forecasts by default.
    """

    inputs = Inputs()
    shares_weights = True  # with its frozen copies
    differentiable = True
    external = True  # others wrote it, so an attack may not trust its gradient
    smooth = False  # unless its architecture is known to have no dead zone, step or blocked gradient

    @checked
    def __init__(self, context: Context, horizon: Horizon) -> None:
        super().__init__()
        self.context, self.horizon = context, horizon

    @property
    def domain(self) -> Domain:
        """The values that it accepts."""
        raise NotImplementedError

    @property
    def sampling(self) -> Sampling:
        return Sampling()

    def prepare(self, history: History, horizon: int) -> Features:
        """Refuse a `history` that the model cannot forecast. Return what gives its windows their features."""
        return lambda windows: {}

    def encode(self, history: Tensor, batch: Batch) -> Any:
        """The state after reading `history` `(W, context)`: the batch's values, or an attacker's version of them."""
        return history

    def simulate(self, state: Any, noise: Tensor) -> Tensor:
        """Paths `(W, S, H)` for `noise` of that shape (Section 3.2)."""
        raise NotImplementedError

    def frozen(self, device: str | torch.device) -> Self:
        """A copy on `device`, in eval mode and with no gradients for its weights.

        It shares their memory if all its modules are known to leave their weights alone.
        """
        known = all(type(part).__module__.startswith(_KNOWN_PACKAGES) for part in self.modules())
        shared = [weight for weight in self.parameters() if known and self.shares_weights]
        copies: dict[int, Tensor] = {id(weight): nn.Parameter(weight.detach(), False) for weight in shared}
        # Pruning and weight normalisation keep a computed weight, which deepcopy refuses.
        computed = (
            value for part in self.modules() for value in vars(part).values() if isinstance(value, Tensor)
        )
        copies |= {id(value): value.detach().clone() for value in computed if not value.is_leaf}
        with model_errors("to be copied"), torch.no_grad():
            private = copy.deepcopy(self, copies).to(resolve_device(device)).requires_grad_(False).eval()
        for part in private.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                part.dropout, part.training = 0.0, True
                part.flatten_parameters()
        return private


class QuantileModel(Model):
    """A model that gives quantiles of each step at its rising `levels`, and no joint distribution.

    Its one path is the median forecast. A point forecast has the one level 0.5.
    """

    levels: tuple[float, ...]

    @property
    def sampling(self) -> Sampling:
        return Sampling(random=False)

    def quantiles(self, state: Any) -> Tensor:
        """The forecasts `(W, levels, H)`."""
        raise NotImplementedError

    def at(self, state: Any, levels: Sequence[float]) -> Tensor:
        """The forecasts `(W, len(levels), H)`, interpolated between the model's own levels."""
        if outside := [
            level for level in levels if not self.levels[0] - 1e-9 <= level <= self.levels[-1] + 1e-9
        ]:
            raise InputError(
                f"The model gives the quantiles {self.levels[0]:g} to {self.levels[-1]:g}, and not {outside[0]:g}."
            )
        forecasts, places = (
            self.quantiles(state),
            np.interp(levels, self.levels, range(len(self.levels))).round(9),
        )
        below, above = (forecasts[:, rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
        return torch.lerp(below, above, forecasts.new_tensor(places % 1)[:, None])

    def simulate(self, state: Any, noise: Tensor) -> Tensor:
        return self.at(state, [0.5])


@runtime_checkable
class Density(Protocol):
    """A model that gives the density of each step. The score estimator and exact observations need one."""

    def log_prob(self, state: Any, paths: Tensor) -> Tensor:
        """The log density of each step of `paths`, in the data's units (Equation 3)."""

    def simulate_through(
        self, state: Any, noise: Tensor, observed: Mapping[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Paths forced through the raw value `observed[step]` `(W,)` at each such step, counted from 1.

        Also returns each path's log weight `(W, S)`: the density that the model gave to those values.
        """


def frozen(model: M, device: str | torch.device) -> M:
    """`model.frozen(device)`, for a user's `model`."""
    if not isinstance(model, Model):
        raise InputError(
            f"model is a {type(model).__name__}. It must come from forecast.fit, load or from_gluonts, "
            "or be wrapped as a TorchForecaster or a SampleFunction."
        )
    return model.frozen(device)


def like(model: Model) -> Tensor:
    """A tensor with the model's dtype and device."""
    tensors = chain(model.buffers(recurse=False), model.parameters(), model.buffers())
    return next(tensor for tensor in tensors if tensor.is_floating_point())


class Loader:
    """It turns `windows` into batches for a model that is to forecast `horizon` steps. Indexing gives one."""

    def __init__(self, model: Model, windows: Windows, horizon: int) -> None:
        self.windows, self._horizon, self._like = windows, horizon, like(model)
        self._features = model.prepare(windows.history, horizon)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, rows: Selection) -> Batch:
        part = self.windows[rows]
        shared = {field.name: getattr(part, field.name) for field in fields(Windows)}
        channels = np.full((len(part), len(part.channels), part.context + self._horizon), np.nan)
        for place, channel in enumerate(part.channels.values()):
            channels[:, place, : channel.width] = channel.exact()
        values, inputs = map(self._like.new_tensor, (part.exact(), channels))
        return Batch(**shared, values=values, inputs=inputs, features=self._features(part))

    def batches(self, size: int, description: str) -> Iterator[tuple[slice, Batch]]:
        """All windows in order, at most `size` at a time and under a progress bar, with each batch's place."""
        with progress(len(self), description, "window") as bar:
            for place in (slice(start, start + size) for start in range(0, len(self), size)):
                yield place, (batch := self[place])
                bar.update(len(batch))
