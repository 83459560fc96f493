"""Statistics χ of a forecast path (Table 2).

Each is called with `paths` `(W, S, H)` and `history` `(W, 1, context)`, both in the data's units,
and gives one number for each path, `(W, S)`. Steps count from 1.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

from torch import Tensor

from advbook.core.errors import InputError, whole_number


def check_fields(settings: Any) -> None:
    """Refuse a dataclass whose `int` fields are not counts or whose `float` fields are not finite."""
    for field in fields(settings):
        name, value = f"{type(settings).__name__}'s {field.name}", getattr(settings, field.name)
        if field.type is int:
            whole_number(name, value)
        elif field.type is float and not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"{name} must be a finite number, not {value!r}.")


def in_widths(margin: Tensor) -> Tensor:
    """A margin `(W, S)` in units of the width over which a step at zero is smoothed."""
    spread = margin.detach().std(-1, correction=0, keepdim=True)
    return margin / (0.25 * spread + 1e-3 * margin.detach().abs().mean(-1, keepdim=True) + 1e-30)


class Statistic:
    """A number computed from a sampled path."""

    horizon: int
    linear: ClassVar[bool] = False  # in the path, which makes the control variate valid
    continuous: ClassVar[bool | None] = True  # `None` where nobody knows
    # What it depends on: "ratios" to the last value, "levels" in the data's units, any function of the "paths",
    # or the "history" too. That decides what smoothing can certify.
    reads = "history"

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        raise NotImplementedError

    def smoothed(self, paths: Tensor, history: Tensor) -> Tensor:
        """The same values, with a useful gradient where the true one is zero."""
        return self(paths, history)


@dataclass(frozen=True)
class CumulativeReturn(Statistic):
    """`y[horizon] / x[-1] - 1`: the gain of one dollar held for `horizon` steps."""

    horizon: int = 10
    linear = True
    reads = "ratios"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., self.horizon - 1] / history[..., -1] - 1


@dataclass(frozen=True)
class ValueAt(Statistic):
    """`y[step]`, in the data's units."""

    step: int
    linear = True
    reads = "levels"

    @property
    def horizon(self) -> int:  # type: ignore[override]
        return self.step

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., self.step - 1]


@dataclass(frozen=True)
class Total(Statistic):
    """The sum of the first `horizon` values."""

    horizon: int
    linear = True
    reads = "levels"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].sum(-1)


@dataclass(frozen=True)
class Peak(Statistic):
    """The largest of the first `horizon` values."""

    horizon: int
    reads = "levels"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].amax(-1)


@dataclass(frozen=True)
class HighestRatio(Statistic):
    """`max(y[1..horizon]) / x[-1]`."""

    horizon: int = 10
    reads = "ratios"

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., : self.horizon].amax(-1) / history[..., -1]


@dataclass(frozen=True)
class LowestRatio(Statistic):
    """`min(y[1..horizon]) / x[-1]`."""

    horizon: int = 10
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
        slope = 0.5 + (2 * in_widths(margin.detach())).atan() / math.pi
        return self.payoff(margin.detach()) + slope * (margin - margin.detach())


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
    """A European call, `max(0, y[horizon] / x[-1] - strike)`. The strike is a ratio to the last price."""

    horizon: int = 10
    strike: float = 1.0

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return paths[..., self.horizon - 1] / history[..., -1] - self.strike


@dataclass(frozen=True)
class Put(_Option):
    """A European put, `max(0, strike - y[horizon] / x[-1])`."""

    horizon: int = 10
    strike: float = 1.0

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return self.strike - paths[..., self.horizon - 1] / history[..., -1]


@dataclass(frozen=True)
class LimitSell(_Order):
    """1 if the price rises to `limit` times the last price within `horizon` steps, else 0."""

    horizon: int = 10
    limit: float = 1.05

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return HighestRatio(self.horizon)(paths, history) - self.limit


@dataclass(frozen=True)
class LimitBuy(_Order):
    """1 if the price falls to `limit` times the last price within `horizon` steps, else 0."""

    horizon: int = 10
    limit: float = 0.95

    def margin(self, paths: Tensor, history: Tensor) -> Tensor:
        return self.limit - LowestRatio(self.horizon)(paths, history)


@dataclass(frozen=True)
class PathFunction(Statistic):
    """Any torch function `f(paths)` or `f(paths, history)` of the first `horizon` steps.

    Time is the last axis of both arguments, and the result drops it.
    """

    function: Callable[..., Tensor]
    horizon: int
    continuous = None

    @property
    def reads(self) -> str:  # type: ignore[override]
        parameters = inspect.signature(self.function).parameters.values()
        required = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        return "history" if required > 1 else "paths"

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
