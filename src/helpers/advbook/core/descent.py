"""Projected gradient descent (PGD) on a ball, for a batch of independent rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from advbook.core.budgets import Ball


@dataclass(frozen=True)
class Schedule:
    """Step lengths that fall from `first` to `last` along a cosine."""

    steps: int
    first: float = 0.51
    last: float = 0.01
    momentum: float = 0.5

    def length(self, step: int) -> float:
        return self.last + (self.first - self.last) * (1 + math.cos(math.pi * step / self.steps)) / 2


def descend(
    gradient: Callable[[Tensor, int], Tensor | None],
    start: Tensor,
    radius: Tensor | float,
    ball: Ball,
    schedule: Schedule,
    constrain: Callable[[Tensor], Tensor],
    scale: Tensor | float | None = None,
) -> Tensor:
    """Minimise a loss from `start`, `(rows, coordinates)`, and return the last point.

    `gradient(point, step)` gives the loss's gradient, or `None` to stop.
    `constrain` maps a point of the ball to one that the problem allows.
    Step lengths are shares of `scale`, which is the radius unless given.
    """
    point, velocity = start, torch.zeros_like(start)
    scale = radius if scale is None else scale
    for step in range(schedule.steps):
        if (found := gradient(point, step)) is None:
            break
        velocity = ball.steepest(found).add_(velocity, alpha=schedule.momentum)
        point = point - velocity * (schedule.length(step) * scale)
        point = constrain(ball.project(point, radius))
    return point
