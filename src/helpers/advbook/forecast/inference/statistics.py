"""Statistics χ of a forecast path (Table 2).

Each is called with `paths` `(W, S, H)` and `history` `(W, 1, context)`, both in the data's units,
and gives one number for each path, `(W, S)`. Steps count from 1.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from advbook.core.checks import Finite, Settings
from advbook.core.errors import InputError
from advbook.forecast.inputs.windows import Horizon


def in_widths(margin: Tensor) -> Tensor:
    """A margin `(W, S)` in units of the width over which a step at zero is smoothed."""
    spread = margin.detach().std(-1, correction=0, keepdim=True)
    return margin / (0.25 * spread + 1e-3 * margin.detach().abs().mean(-1, keepdim=True) + 1e-30)


class Statistic(Settings):
    """A number computed from a sampled path, of which it reads the first `horizon` steps."""

    horizon: int
    linear: ClassVar[bool] = False  # in the path, which makes the control variate valid
    continuous: ClassVar[bool | None] = True  # `None` for a user's function
    # What it depends on: "ratios" to the last value, "levels" in the data's units, any function of the "paths",
    # or the "history" too. That decides what smoothing can certify.
    reads = "history"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        raise NotImplementedError

    def smoothed(self, paths: Tensor, history: Tensor) -> Tensor:
        """The same values, with a useful gradient where the true one is zero."""
        return self(paths, history)


@dataclass(frozen=True)
class CumulativeReturn(Statistic):
    """The gain of one dollar held for `horizon` steps: `y[horizon] / x[-1] - 1`, so 0.01 is 1%.

    Here and in the other statistics, `y[1]` is the first forecast value and `x[-1]` the last value of the
    history. A statistic that divides by `x[-1]` needs it to be above zero.
    """

    horizon: Horizon = 10
    linear = True
    reads = "ratios"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., self.horizon - 1] / history[..., -1] - 1


@dataclass(frozen=True)
class ValueAt(Statistic):
    """The value `step` steps ahead, in the data's units. The first forecast value is step 1."""

    step: Horizon
    linear = True
    reads = "levels"

    @property
    def horizon(self) -> int:  # type: ignore[override]
        return self.step

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., self.step - 1]


@dataclass(frozen=True)
class Total(Statistic):
    """The sum of the next `horizon` values, in the data's units."""

    horizon: Horizon
    linear = True
    reads = "levels"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].sum(-1)


@dataclass(frozen=True)
class Peak(Statistic):
    """The largest of the next `horizon` values, in the data's units."""

    horizon: Horizon
    reads = "levels"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].amax(-1)


@dataclass(frozen=True)
class HighestRatio(Statistic):
    """The largest of the next `horizon` values over the last value of the history, so 1.05 is 5% up."""

    horizon: Horizon = 10
    reads = "ratios"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].amax(-1) / history[..., -1]


@dataclass(frozen=True)
class LowestRatio(Statistic):
    """The smallest of the next `horizon` values over the last value of the history, so 0.95 is 5% down."""

    horizon: Horizon = 10
    reads = "ratios"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].amin(-1) / history[..., -1]


class _Contract(Statistic):
    """A payoff that is zero until a margin turns positive."""

    reads = "ratios"

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        raise NotImplementedError

    def payoff(self, margin: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return self.payoff(self.margin(paths, history))


class _Option(_Contract):
    def payoff(self, margin: Tensor) -> Tensor:
        return margin.clamp_min(0)

    def smoothed(self, paths: Tensor, history: Tensor) -> Tensor:
        # Far out of the money no sample pays, and the exact gradient of every one is zero.
        margin = self.margin(paths, history)
        derivative = 0.5 + (2 * in_widths(margin.detach())).atan() / math.pi
        return self.payoff(margin.detach()) + derivative * (margin - margin.detach())


class _Order(_Contract):
    continuous = False

    def payoff(self, margin: Tensor) -> Tensor:
        return (margin >= 0).to(margin.dtype)

    def smoothed(self, paths: Tensor, history: Tensor) -> Tensor:
        # The arctangent's heavy tails keep a gradient when every sample is far from the limit.
        margin = self.margin(paths, history)
        soft = (2 * in_widths(margin)).atan() / math.pi
        return self.payoff(margin) + (soft - soft.detach())


@dataclass(frozen=True)
class Call(_Option):
    """A European call's payoff, `max(0, y[horizon] / x[-1] - strike)`. Both are ratios to the last price."""

    horizon: Horizon = 10
    strike: Finite = 1.0

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., self.horizon - 1] / history[..., -1] - self.strike


@dataclass(frozen=True)
class Put(_Option):
    """A European put's payoff, `max(0, strike - y[horizon] / x[-1])`. Both are ratios to the last price."""

    horizon: Horizon = 10
    strike: Finite = 1.0

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return self.strike - paths[..., self.horizon - 1] / history[..., -1]


@dataclass(frozen=True)
class LimitSell(_Order):
    """1 if the price rises to `limit` times the last price within `horizon` steps, else 0."""

    horizon: Horizon = 10
    limit: Finite = 1.05

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return HighestRatio(self.horizon)(paths, history) - self.limit


@dataclass(frozen=True)
class LimitBuy(_Order):
    """1 if the price falls to `limit` times the last price within `horizon` steps, else 0."""

    horizon: Horizon = 10
    limit: Finite = 0.95

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return self.limit - LowestRatio(self.horizon)(paths, history)


@dataclass(frozen=True)
class PathFunction(Statistic):
    """Your own statistic, as a torch function of the next `horizon` steps.

    Attributes:
        function: `f(paths)` or `f(paths, history)`. `paths` is `(windows, samples, horizon)` and `history` is
            `(windows, 1, context)`, both in the data's units. It returns `(windows, samples)`.
        horizon: how many steps it reads. A bare function given as a statistic reads the model's horizon.
    """

    function: Callable[..., Tensor]
    horizon: Horizon
    continuous = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._arguments() not in (1, 2):
            raise InputError(
                "A function of the path must take (paths) or (paths, history), as lambda paths: paths.sum(-1) "
                f"does. {self.function!r} does not."
            )

    def _arguments(self) -> int:
        """How many the function needs, or 0 where it is no function that says."""
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):
            return 0
        positional = [p for p in parameters if p.kind <= p.VAR_POSITIONAL]
        required = sum(p.default is p.empty and p.kind != p.VAR_POSITIONAL for p in positional)
        return max(required, bool(positional))

    @property
    def reads(self) -> str:  # type: ignore[override]
        return "history" if self._arguments() == 2 else "paths"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        paths = paths[..., : self.horizon]
        # Copies, so that a function that writes to its arguments spoils nothing.
        values = self.function(paths.clone(), *([history.clone()] if self.reads == "history" else []))
        if not isinstance(values, Tensor) or values.shape != paths.shape[:-1]:
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"A function of the path must return a tensor with one number for each path. For paths of "
                f"shape {tuple(paths.shape)} that is {tuple(paths.shape[:-1])}, and it returned {found}."
            )
        return values.to(paths.dtype)


def as_statistic(statistic: Statistic | Callable[..., Tensor], horizon: int) -> Statistic:
    """A statistic as it is, or a plain function as one of `horizon` steps."""
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, type) or not callable(statistic):
        raise InputError(
            f"statistic must be like CumulativeReturn(horizon=10) or a function, not {statistic!r}."
        )
    return PathFunction(statistic, horizon)
