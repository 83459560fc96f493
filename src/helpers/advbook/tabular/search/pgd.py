"""PGD within a lattice's bounds, which the default attack and adversarial training share."""

from collections.abc import Callable

import torch
from torch import Tensor

from advbook.core.budgets import Ball
from advbook.core.descent import Schedule, descend


def descend_in_box(
    gradient: Callable[[Tensor, int], Tensor | None],
    start: Tensor,
    box: tuple[Tensor, Tensor],
    radius: float,
    ball: Ball,
    schedule: Schedule,
    constrain: Callable[[Tensor], Tensor] | None = None,
) -> None:
    """`descend` in float32, where a column at its bound in `box` takes no share of a step that points outwards.

    Each point is clamped to the box, unless `constrain` is given. `gradient` must record the best one.
    """
    low, high = box

    def inward(delta: Tensor, step: int) -> Tensor | None:
        if (direction := gradient(delta, step)) is None:
            return None
        direction = direction.nan_to_num(0, 0, 0) * torch.where(direction > 0, delta > low, delta < high)
        largest = direction.abs().amax(1, keepdim=True).clamp_min(torch.finfo(direction.dtype).tiny)
        return (direction / largest).float()  # scaled first, since a float64 gradient may not fit float32

    descend(inward, start, radius, ball, schedule, constrain or (lambda delta: delta.clamp(low, high)))
