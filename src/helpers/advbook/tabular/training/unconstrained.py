"""Projected gradient descent as it is run on images: it ignores types and rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from advbook.core.budgets import BALLS
from advbook.core.checks import Count, NonNegative, Settings
from advbook.core.descent import Schedule, descend
from advbook.tabular.schema.schema import Schema


@dataclass(frozen=True)
class PGD(Settings):
    """Training examples that raise the cross-entropy (Madry et al., 2018). They need not be valid rows.

    Args:
        epsilon: The budget.
        steps: How many gradient steps it takes.
        norm: `"l2"` or `"linf"`.
        bounded: Whether it keeps to the bounds and the mutable features.
    """

    epsilon: NonNegative = 0.2
    steps: Count = 3
    norm: Literal["l2", "linf"] = "l2"
    bounded: bool = True

    def __call__(
        self, model: Callable[[Tensor], Tensor], schema: Schema, encoded: Tensor, labels: Tensor
    ) -> Tensor:
        """Perturb encoded rows, whose `labels` are positions among the logits."""
        layout = schema.layout(encoded.device)
        scale = layout.scale.to(encoded)
        low, high = (schema.change(end.to(encoded), encoded) / scale * layout.mutable for end in layout[:2])

        @torch.enable_grad()
        def gradient(delta: Tensor, _: int) -> Tensor:
            delta = delta.detach().requires_grad_()
            loss = functional.cross_entropy(model(encoded + delta * scale), labels, reduction="sum")
            negated = -torch.autograd.grad(loss, delta)[0]
            return negated * layout.mutable if self.bounded else negated

        def constrain(delta: Tensor) -> Tensor:
            return delta.clamp(low.clamp_max(0), high.clamp_min(0)) if self.bounded else delta

        schedule = Schedule(self.steps, first=0.8, last=0.1)
        start = torch.zeros_like(encoded)
        return encoded + scale * descend(gradient, start, self.epsilon, BALLS[self.norm], schedule, constrain)
