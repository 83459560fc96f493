"""What the label-only searches share: random rows, and projecting a change onto the valid rows to try it."""

import torch
from torch import Tensor
from torch.nn import functional

from advbook.core.budgets import LInfinity
from advbook.tabular.methods import special_values
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.projection import Projector
from advbook.tabular.search.state import ROUNDING, Search


def random_shares(schema: Schema, draws: Tensor, extreme: Tensor | float) -> Tensor:
    """Each column's position in its range, from 0 to 1, given uniform `draws` `(..., width)`.

    A number is at one end with the probability `extreme`, and otherwise uniform. A category is one-hot.
    """
    shares = (0.5 + (draws - 0.5) / (1 - extreme + 1e-9)).clamp(0, 1)
    for place in schema.categories:
        shares[..., place] = functional.one_hot(draws[..., place].argmax(-1), place.stop - place.start)
    return shares


class Candidates:
    """Tries changes to the rows of a search. A change is a move times the `cost` of each step.

    Changes are held to the budget or, given a `reach`, to that many budgets in each column.
    """

    def __init__(self, search: Search, reach: float | None = None) -> None:
        self.search = search
        self.lattice = within = Lattice(search.schema, search.ball, search.radius, search.clean)
        if reach:
            self.lattice = Lattice(search.schema, LInfinity(), reach * search.radius, search.clean)
            for part in (self.lattice.free, self.lattice.low, self.lattice.high):
                part *= within.free  # a step that is over budget on its own leads nowhere
        self.projector = Projector(self.lattice)
        self.cost = within.cost * (self.lattice.step / within.step).float()
        self.low, self.high = self.lattice.low * self.cost, self.lattice.high * self.cost
        self.borrowed: Tensor | None = None  # each column's sorted values among the donors
        self.ever_fooled = torch.zeros_like(search.broken)  # by a change at any distance

    def excess(self, changes: Tensor) -> Tensor:
        """The part of each change that lies outside the budget."""
        return changes - self.search.ball.project(changes, self.search.radius * ROUNDING)

    def tried(
        self, rows: Tensor, changes: Tensor, below: Tensor | float = 0, aims: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Make `changes` `(rows, count, width)` valid, and submit those at most `below` outside the budget.

        A real that comes next to its value in `aims`, or else to a `borrowed` one, takes that value exactly.
        Returns the valid changes, and the Euclidean distance of each from the budget's ball. That is
        infinite unless the change was submitted and fooled the classifier.
        """
        search, layout, owners = self.search, self.search.layout, rows.repeat_interleave(changes.shape[1])
        lattice = self.lattice[owners]
        moves = self.projector.project(lattice, changes.flatten(0, 1) * (lattice.cost / self.cost))[0]
        points = lattice.points(moves).clamp_(layout.low, layout.high)
        if aims is None and self.borrowed is not None:
            aims = special_values.nearest(self.borrowed, points)
        if aims is not None:
            points = special_values.snapped(lattice, points, aims)
        outside = self.excess(search.schema.change(points, lattice.clean) / layout.scale).norm(dim=1)
        wanted = (outside.view(len(rows), -1) <= below).flatten() & ~search.broken[owners]
        fooling = wanted.clone()
        if wanted.any():
            scores = search.offer(owners[wanted], points[wanted])
            fooling[wanted] = search.criterion[owners[wanted]].met(search.victim.decisions(scores))
        distances = outside.where(fooling, torch.inf)
        self.ever_fooled[owners[fooling]] = True
        return moves.float().view_as(changes) * self.cost, distances.view(len(rows), -1)
