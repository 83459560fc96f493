"""What expectations and attacks need of a forecaster, ours or anyone's.

Shapes: `W` windows, `S` samples of each, `H` steps ahead.
"""

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, whole_number
from advbook.forecast.inputs.checks import MOST_CONTEXT, MOST_STEPS
from advbook.forecast.inputs.domains import Domain
from advbook.forecast.inputs.history import History
from advbook.forecast.models.likelihoods import Likelihood

if TYPE_CHECKING:
    from advbook.forecast.inputs.windows import Batch, Windows

M = TypeVar("M", bound="Model")
Extras = Callable[["Windows", np.ndarray], dict[str, Tensor]]
_NO_DENSITY = "needs the density of each step, which only advbook's own forecasters give."


class Model(nn.Module):
    """The base class of every forecaster: ours, a wrapped one, or a smoothed one.

    Attributes:
        context: how many past values a forecast reads.
        horizon: how many steps it forecasts by default.
    """

    likelihood: Likelihood
    has_gradients = True
    has_density = False  # and so the score estimator, exact observations, and any horizon
    has_control_variate = False
    movable = True  # a function's own tensors cannot follow it to another device
    samples_at_once = 2  # chunks of samples are whole multiples of this
    history_noise = 0  # random numbers that each path takes for its own reading of the history

    def __init__(self, context: int, horizon: int) -> None:
        super().__init__()
        self.context = whole_number("context", context, most=MOST_CONTEXT)
        self.horizon = whole_number("horizon", horizon, most=MOST_STEPS)

    @property
    def domain(self) -> Domain:
        raise NotImplementedError

    @property
    def like(self) -> Tensor:
        """A tensor with the model's dtype and device."""
        raise NotImplementedError

    @property
    def floats_per_step(self) -> int:
        """Roughly what a backward pass keeps, which sets the size of a chunk."""
        return 2000

    @property
    def foreign(self) -> bool:
        """Whether others wrote it, so that its gradient must be checked before an attack follows it."""
        return not self.has_density

    def check(self, history: History) -> None:
        """Refuse series whose values are in the `domain`, but which this model cannot forecast."""

    def extras(self, history: History, horizon: int) -> Extras:
        """Check `history`, and return what gives some of its windows their covariates, a row each."""
        return lambda windows, rows: {}

    def scale(self, batch: "Batch") -> Tensor:
        """The size `(W,)` of each clean window's values: the paper's `v`."""
        size = batch.values.abs().nanmean(-1)
        return torch.where(size > 0, size, 1)

    def tune(self) -> None:
        """Make a frozen copy as fast as it can be."""

    def encode(self, history: Tensor, batch: "Batch") -> Any:
        """Read `history` `(W, context)`, which is the batch's own or an attacker's version of it."""
        return history

    def simulate(self, state: Any, noise: Tensor) -> Tensor:
        """Paths `(W, S, H)` for `noise` of that shape (Section 3.2)."""
        raise NotImplementedError

    def simulate_steadied(self, state: Any, noise: Tensor) -> Tensor:
        """Like `simulate`, less a control variate. Only the mean at each step is still right."""
        raise NotImplementedError

    def simulate_through(
        self, state: Any, noise: Tensor, pins: Mapping[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Paths forced through the raw value `pins[step]` `(W,)` at each such step, counted from 1.

        Also returns the log weight `(W, S)` of each: the density that the model gave to those values.
        """
        raise InputError(f"An exact observation {_NO_DENSITY} Use a narrow Belief instead.")

    def log_prob(self, state: Any, paths: Tensor) -> Tensor:
        """The log density of each step of `paths`, in the data's units (Equation 3)."""
        raise InputError(f"The score estimator {_NO_DENSITY} Use estimator='auto'.")

    def private_copy(self: M) -> M:
        """A copy that may be moved and frozen without the caller's model changing."""
        return copy.deepcopy(self)


def frozen(model: M, device: str | torch.device) -> M:
    """A private copy with fixed weights on `device`, in eval mode, on the fused kernel where that applies."""
    if not isinstance(model, Model):
        raise InputError(
            f"model is a {type(model).__name__}. It must come from forecast.fit, load or from_gluonts, "
            "or be wrapped as a TorchForecaster or a SampleFunction."
        )
    device = "cpu" if device == "auto" and not model.movable else device
    private = model.private_copy().to(resolve_device(device)).requires_grad_(False).eval()
    for module in private.modules():
        if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
            module.dropout = 0.0
            module.train().flatten_parameters()
    private.tune()
    return private
