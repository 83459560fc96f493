"""Sparse random changes to a move, at every scale from the whole budget down."""

import torch
from torch import Tensor

from advbook.tabular.search.lattice import Lattice

SHRINK, UNDO, SKIP = 0.3, 0.2, 0.4  # chances: to shorten the parent, to undo a column, to change fewer


def mutated(lattice: Lattice, parents: Tensor, draws: Tensor) -> Tensor:
    """Children `(rows, children, width)` of the scaled changes `parents`, with up to three columns altered.

    `draws` holds uniform numbers `(rows, children, 4, 4)`.
    """
    free, box = lattice.free.nonzero()[:, 0], lattice.box
    owner = lattice.layout.owner[free]
    chances = (1 / owner.bincount()[owner].float()).cumsum(0)  # a category counts as one feature
    # Some parents are shortened, since a costly step does not fit beside one that spends the whole budget.
    children = parents[:, None] * (draws[:, :, 0, :1] / SHRINK).clamp_max(1).square()
    for count in (1, 2, 3):
        pick, kind, size, side = draws[:, :, count].split(1, -1)
        column = free[torch.searchsorted(chances, pick * chances[-1]).clamp_max(len(free) - 1)]
        cost, old = lattice.cost[column], children.gather(2, column)
        low, high = (bound.gather(1, column[..., 0])[..., None] for bound in box)
        jump = (lattice.radius * (1 - 4 * size - 6 * size**4).exp2()).maximum(cost)
        up = ((side < 0.5) | (old <= low)) & (old < high)
        new = (old + torch.where(up, jump, -jump)).clamp(low, high)
        new = torch.where((kind < UNDO) & (old != 0), 0, new)
        for place in lattice.categories:  # the new value must win over the parent's
            children[..., place] *= (column < place.start) | (column >= place.stop)
        skipped = (draws[:, :, 0, count, None] < SKIP) & (count > 1)
        children.scatter_(2, column, torch.where(skipped, old, new))
    return children
