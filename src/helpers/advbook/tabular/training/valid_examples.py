"""Training examples from a short form of the default attack: each is a valid row within the budget."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from advbook.core.budgets import BALLS
from advbook.core.checks import Count, NonNegative, Settings
from advbook.core.descent import Schedule
from advbook.tabular.criteria import Misclassified
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.pgd import descend_in_box
from advbook.tabular.search.projection import Projector
from advbook.tabular.search.state import admissible, useful_radius
from advbook.tabular.victims.functions import input_dtypes

MOST_COSTLY = 4  # columns with a costly step that are tried in one batch
Margin = Callable[[Lattice, Tensor, Tensor], Tensor]  # of some rows, given scaled changes and labels


@dataclass(frozen=True)
class ValidExamples(Settings):
    """Training examples that are valid rows: a short PGD run, projected as in the default attack.

    Integers stay whole, categories one-hot, and every rule holds. A row for which it finds no valid
    neighbour comes back as it is.

    Args:
        epsilon: The budget.
        steps: How many gradient steps it takes.
        norm: `"l2"` or `"linf"`.
    """

    epsilon: NonNegative = 0.5
    steps: Count = 5
    norm: Literal["l2", "linf"] = "l2"

    @torch.no_grad()
    def __call__(
        self, model: Callable[[Tensor], Tensor], schema: Schema, encoded: Tensor, labels: Tensor
    ) -> Tensor:
        """Perturb encoded rows, whose `labels` are positions among the logits. Equalities need float64."""
        ball, clean = BALLS[self.norm], encoded.double()
        radius = useful_radius(schema, ball, self.epsilon)
        if not radius or not (lattice := Lattice(schema, ball, radius, clean)).free.any():
            return clean
        dtype = input_dtypes(model, schema)[0]

        def margin(part: Lattice, delta: Tensor, truth: Tensor) -> Tensor:
            scores = model(part.points(delta / part.cost).to(dtype))
            return Misclassified(truth).margins(scores).nan_to_num(torch.inf)

        delta = _with_costly_step(lattice, _pgd(lattice, margin, labels, self.steps), margin, labels)
        with torch.enable_grad():  # the projection takes Newton steps
            moves, _ = _projector(schema, self.norm, radius, clean.device).project(lattice, delta)
        points = lattice.points(moves)
        return points.where(admissible(schema, ball, radius, points, clean)[:, None], clean)


@lru_cache(maxsize=1)
def _projector(schema: Schema, norm: str, radius: float, device: torch.device) -> Projector:
    """It does not depend on the rows, so one serves every batch of a training."""
    return Projector(Lattice(schema, BALLS[norm], radius, schema.layout(device).low[None]))


def _pgd(lattice: Lattice, margin: Margin, labels: Tensor, steps: int) -> Tensor:
    """The scaled change of least margin along a PGD run over the columns that can move."""
    best, least = torch.zeros_like(lattice.low), torch.full_like(lattice.low[:, :1], torch.inf)

    @torch.enable_grad()
    def gradient(delta: Tensor, _: int) -> Tensor:
        nonlocal best, least
        margins = margin(lattice, leaf := delta.detach().requires_grad_(), labels)[:, None]
        best, least = delta.where(margins < least, best), least.minimum(margins.detach())
        return torch.autograd.grad(margins.sum(), leaf)[0]

    schedule = Schedule(steps + 1, first=0.8, last=0.1)
    descend_in_box(gradient, best, lattice.box, lattice.radius, lattice.ball, schedule)
    return best


def _with_costly_step(lattice: Lattice, delta: Tensor, margin: Margin, labels: Tensor) -> Tensor:
    """The change of least margin among `delta`, rounded, and single steps that cost over half the budget.

    A network can learn to be flat near each whole value and steep in between, where no gradient sees it.
    """
    costly = (lattice.free & (lattice.cost > lattice.radius / 2)).nonzero()[:, 0]
    if not len(costly):
        return delta
    costly = costly[torch.randperm(len(costly), device=costly.device)[:MOST_COSTLY]]
    steps = lattice.cost * (torch.arange(delta.shape[1], device=costly.device) == costly[:, None])
    steps = torch.cat([steps, -steps])
    spent = (steps / lattice.radius).square().sum(1, keepdim=True) * lattice.euclidean
    rest = (1 - spent).clamp_min(0).sqrt()
    owners, kinds = ((steps.sign() @ lattice.high.T > 0) | (steps.sign() @ lattice.low.T > 0)).T.nonzero().T
    candidates = torch.where(steps == 0, rest * delta[:, None], steps)
    margins = torch.full_like(candidates[..., 0], torch.inf)
    margins[owners, kinds] = margin(lattice[owners], candidates[owners, kinds], labels[owners])
    least, kind = margins.min(1)
    rounded = lattice.nearest(delta, torch.ones_like(labels, dtype=torch.bool)) * lattice.cost
    best = candidates.take_along_dim(kind[:, None, None], 1)[:, 0]
    return best.where((least < margin(lattice, rounded, labels))[:, None], rounded)
