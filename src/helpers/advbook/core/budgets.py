"""Budgets, and the balls that they describe.

A perturbation is a tensor `(..., coordinates)` in the budget's units, and a radius is a number or
a tensor `(..., 1)`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from advbook.core.checks import NonNegative, check
from advbook.core.errors import InputError, is_number


class Ball(Protocol):
    """The geometry of one norm."""

    def size(self, delta: Tensor) -> Tensor:
        """The norm over the last axis."""

    def steepest(self, gradient: Tensor) -> Tensor:
        """The move of norm 1 that gains most along `gradient`, and zero where that is zero."""

    def project(self, delta: Tensor, radius: Tensor | float) -> Tensor:
        """The nearest point of the ball."""


class L2:
    """The Euclidean norm."""

    def size(self, delta: Tensor) -> Tensor:
        return torch.linalg.vector_norm(delta, dim=-1)

    def steepest(self, gradient: Tensor) -> Tensor:
        # Dividing by the largest entry first keeps the squares of a faint gradient from underflowing.
        largest = gradient.abs().amax(-1, keepdim=True)
        gradient = gradient / largest.clamp_min(torch.finfo(gradient.dtype).tiny)
        return gradient / self.size(gradient).clamp_min(1)[..., None]

    def project(self, delta: Tensor, radius: Tensor | float) -> Tensor:
        size = self.size(delta)[..., None].clamp_min(torch.finfo(delta.dtype).tiny)
        return delta * (radius / size).clamp_max(1)


class LInfinity:
    """The largest change to any one coordinate."""

    def size(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(-1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, delta: Tensor, radius: Tensor | float) -> Tensor:
        return delta.clamp_max(radius).clamp_min(-radius)


BALLS: dict[str, Ball] = {"l2": L2(), "linf": LInfinity()}


def checked_budgets(epsilons: float | Iterable[float]) -> tuple[float, ...]:
    """The user's budgets in rising order, each once."""
    given = list(epsilons) if isinstance(epsilons, Iterable) and not isinstance(epsilons, str) else [epsilons]
    if not given:
        raise InputError("epsilons is empty: give at least one budget.")
    return tuple(sorted({check("Each budget in epsilons", epsilon, NonNegative) for epsilon in given}))


def budget_position(epsilon: float, budgets: Sequence[float]) -> int:
    """Where `epsilon` stands among the budgets of a result, to rounding."""
    if not is_number(epsilon):
        raise InputError(f"epsilon must be one of the budgets {list(budgets)}, not {epsilon!r}.")
    position = min(range(len(budgets)), key=lambda i: abs(budgets[i] - epsilon))
    if not math.isclose(budgets[position], epsilon, rel_tol=1e-6):
        raise InputError(f"No attack was run at the budget {epsilon!r}. The budgets are {list(budgets)}.")
    return position
