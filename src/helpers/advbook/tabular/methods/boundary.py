"""A decision-based attack: from misclassified rows outside the budget towards it, by labels alone.

It is differential evolution (Storn and Price, 1997). Each member of a population is a change that fools
the classifier. It is replaced by a trial that also does and lies no farther from the budget.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.tabular.methods.candidates import Candidates

POPULATION, ELITE = 32, 10
EPOCH = 15  # generations between two checks of a population's progress
# A population goes on while, at its last epoch's pace, it would come near the budget's ball soon enough.
PATIENCE = ((8, 0.05), (200, 0.0))  # each pair must hold: within so many epochs, to this share of the budget
DIFFERENCE, CROSSOVER, JUMP = 0.35, 0.25, 0.25  # shares of the trials. The rest only shorten their parent.


class Populations(NamedTuple):
    """One population in each entry of the first axis. A row may have several, and rows ascend."""

    rows: Tensor
    restarts: Tensor  # tells a row's populations apart
    changes: Tensor  # (populations, members, width)
    distances: Tensor  # of each member from the budget, and infinite unless it fools the classifier

    def take(self, index: Tensor) -> "Populations":
        """Some of them."""
        return Populations(*(part[index] for part in self))

    def ranked(self) -> "Populations":
        """The nearest members in order. The best one replaces those that do not fool the classifier."""
        distances, order = (x[:, :POPULATION] for x in self.distances.sort(dim=1, stable=True))
        order = order.where(distances.isfinite(), order[:, :1])
        changes = self.changes.take_along_dim(order[..., None], 1)
        return self._replace(changes=changes, distances=self.distances.gather(1, order))


def joined(parts: Iterable[Populations]) -> Populations:
    """Them all, one after another."""
    return Populations(*map(torch.cat, zip(*parts, strict=True)))


def shrink(candidates: Candidates, now: Populations, epochs: Tensor) -> None:
    """Evolve ranked populations until their rows break or they stall, for at most each restart's `epochs`."""
    search, now = candidates.search, now.take(now.distances[:, 0].isfinite())
    for epoch in range(int(epochs.max())):
        before = now.distances.mean(1)
        for generation in range(epoch * EPOCH, (epoch + 1) * EPOCH):
            if not (left := ~search.broken[now.rows]).any():
                return
            parts = left.nonzero()[:, 0].split(search.capacity(POPULATION))
            now = joined(_next(candidates, now.take(part), generation) for part in parts)
            before = before[left]
        progress, nearest = before - now.distances.mean(1), now.distances[:, 0]
        on_course = [nearest < count * progress + share * search.radius for count, share in PATIENCE]
        now = now.take(torch.stack(on_course).all(0) & (epoch + 1 < epochs[now.restarts]))


def _next(candidates: Candidates, now: Populations, generation: int) -> Populations:
    shape = POPULATION, 3, 6 + candidates.search.schema.width
    draws = candidates.search.uniform(now.rows, ("shrink", generation), *shape, copy=now.restarts)
    trials = _shortened(candidates, now, _varied(candidates, now, draws[:, :, :2]), draws[:, :, 2])
    trials, distances = candidates.tried(now.rows, trials, now.distances)
    changes = trials.where(distances.isfinite()[..., None], now.changes)
    return now._replace(changes=changes, distances=distances.minimum(now.distances)).ranked()


def _varied(candidates: Candidates, now: Populations, draws: Tensor) -> Tensor:
    """A variation of each member, in whole steps."""
    lattice, cost, parents = candidates.lattice, candidates.cost, now.changes
    kind, rate, weight, best, plus, minus = draws[:, :, 0, :6].split(1, -1)
    column, size, side = draws[:, :, 1, :3].split(1, -1)
    each, whose = draws[..., 6:].unbind(2)

    def member(draw: Tensor, among: int = POPULATION) -> Tensor:
        return parents.take_along_dim((draw * among).long(), 1)

    # Differences between members follow a slanted boundary.
    mutants = parents + (0.4 + 0.6 * weight) * (member(best, ELITE) - parents + member(plus) - member(minus))
    trials = mutants.where((kind < DIFFERENCE) & (each < 0.2 + 1.5 * rate), parents)
    # Crossover copies values exactly, so that one that just passes a threshold spreads.
    crossed = (kind > DIFFERENCE) & (kind < DIFFERENCE + CROSSOVER) & (each < (-3 * rate).exp2())
    trials = member(whose[..., lattice.layout.owner]).where(crossed, trials)
    # A jump in one column brings in what no member has.
    free = lattice.free.nonzero()[:, 0]
    column = free[(column * len(free)).long()]
    across = candidates.search.radius * (1 if isinstance(candidates.search.ball, L2) else 2)
    jumps = 1.01 * (across * (-3 * size).exp2()).maximum(cost[column]) * (side - 0.5).sign()
    trials = trials.scatter_add(2, column, jumps * (kind > 1 - JUMP))
    owners = now.rows.repeat_interleave(POPULATION)
    moves = lattice[owners].nearest(trials.flatten(0, 1) * (lattice.cost / cost), owners >= 0)
    return moves.view_as(parents) * cost


def _shortened(candidates: Candidates, now: Populations, trials: Tensor, draws: Tensor) -> Tensor:
    """Each trial, shortened until it is a little nearer to the budget than its parent.

    A trial that differs in many columns is first scaled as a whole. Then columns are undone in a random
    order, with those that the variation changed last.
    """
    search, cost = candidates.search, candidates.cost
    gain, whole, turns = draws[..., :1], draws[..., 1:2], draws[..., 6:]
    # In L-infinity only the part outside the box has to shrink.
    before, part = (x if isinstance(search.ball, L2) else candidates.excess(x) for x in (now.changes, trials))
    gain = now.distances[..., None].float() * (0.5 - 7 * gain).exp2().clamp_max(1) + 1e-4 * search.radius
    allowed = ((before.norm(dim=-1, keepdim=True) - gain).clamp_min(0) / search.radius).square()
    squares, varied = (part / search.radius).square(), trials != now.changes

    fine = squares * (cost < search.radius / 20)
    surplus = (squares.sum(-1, keepdim=True) - allowed) / fine.sum(-1, keepdim=True).clamp_min(1e-30)
    dense = varied.sum(-1, keepdim=True) > 3
    squares = squares - fine * surplus.clamp(0, 0.75) * (whole < 0.15 + 0.6 * dense)

    order = (turns - (varied & ~dense).float()).argsort(-1)
    ordered = squares.gather(-1, order)
    kept = (allowed - ordered.cumsum(-1) + ordered).clamp_min(0).minimum(ordered)
    squares = squares.scatter(-1, order, kept)
    steps = (trials - part + part.sign() * squares.sqrt() * search.radius) / cost
    return (steps + 0.01 * steps.sign()).trunc() * cost
