"""The searches that the default attack is made of. Each scores only valid rows, or probes beside one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from advbook.core.budgets import L2
from advbook.core.descent import Schedule
from advbook.tabular.methods import reallocation as ladder
from advbook.tabular.methods.mutation import mutated
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.pgd import descend_in_box
from advbook.tabular.search.projection import Mender
from advbook.tabular.search.state import Search

STARTS, STEPS, SECANT_STEPS, GENERATIONS, OFFSPRING = 6, 12, 5, 14, 30
# A margin is *near* by some share if it is less than that share of what the search has removed from it.
CLOSE = 0.05
INSISTENCE = ((0.15, 24), (0.05, 72))  # in L-infinity, a margin this near gets this many long descents
LONG_STEPS, LONG_GENERATIONS = 50, 110
TRADING = ((1.0, 2), (0.3, 5), (0.1, 16))  # in L2 without gradients, a margin this near gets this many trades


@dataclass
class _Batch:
    """Several candidates for each of `rows`, flat: `owners` has each candidate's row."""

    rows: Tensor
    owners: Tensor
    lattice: Lattice
    goals: Tensor | None  # the criterion's goal that each aims at. Without them, whichever is nearest
    last: tuple[Tensor, Tensor, Tensor] | None = None  # the previous points, losses and gradients


Gradient = Callable[[_Batch, Tensor, Tensor, int], Tensor]


class Hunt:
    """The searches. For each row it holds the `best` valid move so far, whose margin is `least`."""

    def __init__(self, search: Search) -> None:
        self.search, self.lattice = search, Lattice(search.schema, search.ball, search.radius, search.clean)
        self.mender = Mender(self.lattice)
        margins = search.criterion.goal_margins(search.victim(search.clean))
        self.best, self.least = torch.zeros_like(search.clean), margins.amin(1)
        self.goals = margins.argsort(dim=1, stable=True)  # the nearest first
        self.clean_margins = self.least.clone()
        self.travelled, self.mispredicted = torch.zeros_like(self.least), torch.zeros_like(self.least)

    def near(self, share: float) -> Tensor:
        """The rows whose margin is less than `share` of what the search has removed from it."""
        return self.least < share * (self.clean_margins - self.least)

    def round(self, wave: int) -> None:
        """The searches in turn. In wave 0 the second one starts from the clean row."""
        search, starts = self.search, range(1 + wave * STARTS, 1 + (wave + 1) * STARTS)
        for rows in search.batches(STARTS) if search.victim.differentiable else ():
            self.descend(rows, starts, STEPS, self.gradient)
        for rows in search.batches(1) if self.mender.clauses and not self.lattice.euclidean else ():
            self.slide(rows, self.gradient if search.victim.differentiable else self.secants)
        for rows in search.batches(1):
            self.descend(rows, range(wave, wave + 1), SECANT_STEPS, self.secants)
        for rows in search.batches(OFFSPRING):
            self.evolve(rows, range(GENERATIONS))
        if self.lattice.euclidean and not search.victim.has_gradients:
            for stage, (near, count) in enumerate(TRADING):
                for rows in search.batches(ladder.RUNGS + ladder.OFFERS, self.near(near)):
                    self.trade(rows, range(100 * stage, 100 * stage + count))

    def insist(self, wave: int) -> None:
        """Longer searches on ever fewer rows."""
        for stage, (near, count) in enumerate(INSISTENCE):
            first = 1000 * (wave * len(INSISTENCE) + stage)  # keeps the stages' random numbers apart
            for rows in self.search.batches(count, self.near(near)):
                self.descend(rows, range(first, first + count), LONG_STEPS, self.gradient)
            for rows in self.search.batches(OFFSPRING, self.near(CLOSE)):
                self.evolve(rows, range(first, first + LONG_GENERATIONS))

    def _batch(self, rows: Tensor, count: int, goals: Tensor | None = None) -> _Batch:
        owners = rows.repeat_interleave(count)
        return _Batch(rows, owners, self.lattice[owners], goals)

    def _score(self, batch: _Batch, moves: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Submit moves and remember the best. Returns their points, their scores, and margins by row."""
        rows, shape = batch.rows, (len(batch.rows), -1)
        points = batch.lattice.points(moves)
        scores = self.search.offer(batch.owners, points)
        margin = self.search.criterion[batch.owners].margins(scores.detach())
        margin = margin.masked_fill(~allowed | margin.isnan(), torch.inf).view(shape)
        least, position = margin.min(1)
        better = (least <= self.least[rows]) & (least < torch.inf)  # ties cross the plateaus of trees
        self.least[rows[better]] = least[better]
        self.best[rows[better]] = moves.detach().unflatten(0, shape)[better, position[better]]
        return points, scores, margin

    def _loss(self, batch: _Batch, scores: Tensor, index: Tensor | slice) -> Tensor:
        margins = self.search.criterion[batch.owners[index]].goal_margins(scores)
        return margins.amin(1) if batch.goals is None else margins.gather(1, batch.goals[index, None])[:, 0]

    def gradient(self, batch: _Batch, moves: Tensor, allowed: Tensor, step: int) -> Tensor:
        """The loss's gradient with respect to the moves."""
        lattice, moves = batch.lattice, moves.requires_grad_()
        points, scores, _ = self._score(batch, moves, allowed)
        loss = self._loss(batch, scores, slice(None))
        (slope,) = torch.autograd.grad(loss.sum(), points)
        if self.search.schema.nullable:
            slope = slope.masked_fill(points.isnan(), 0)
        self._compare(batch, points.detach(), loss.detach(), slope)
        linear = (slope * points).sum()
        if lattice.euclidean and lattice.definitions:
            # Derived columns spend budget too. Charge for them at the price that the whole move pays.
            gain = -(slope * self.search.schema.change(points.detach(), lattice.clean)).sum(1).clamp_max(0)
            linear = linear + (gain / 2 * lattice.spent_on_derived(points.unbind(1))).sum()
        return torch.autograd.grad(linear, moves)[0]

    def _compare(self, batch: _Batch, points: Tensor, loss: Tensor, slope: Tensor) -> None:
        """Add up the loss's change over the last step, and how far the trapezoid rule misses it."""
        if batch.last:
            rise = loss - batch.last[1]
            error = (
                rise - (self.search.schema.change(points, batch.last[0]) * (slope + batch.last[2])).sum(1) / 2
            )
            self.travelled[batch.rows] += rise.abs().view(len(batch.rows), -1).sum(1)
            self.mispredicted[batch.rows] += error.abs().view(len(batch.rows), -1).sum(1)
        batch.last = points, loss, slope

    def secants(self, batch: _Batch, moves: Tensor, allowed: Tensor, step: int) -> Tensor:
        """The loss's slope between probes on either side of each free column, ever closer in."""
        self._score(batch, moves, allowed)
        lattice = batch.lattice
        width = (0.8 * 0.6**step * lattice.radius / lattice.cost).round().clamp_min(1)
        ends = torch.stack([(moves - width).maximum(lattice.low), (moves + width).minimum(lattice.high)], 2)
        apart = (ends[..., 1:] > ends[..., :1]) & ~self.search.broken[batch.owners, None, None]
        rises = self._probe(batch, moves, ends, apart.expand_as(ends)).diff()
        return (rises / ends.diff()).where(apart, 0)[..., 0]

    def _probe(self, batch: _Batch, moves: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
        """The loss with one column of a move set to each of its `values`, `(moves, width, values)`, where `wanted`."""
        search, lattice, owner = self.search, batch.lattice, batch.lattice.layout.owner
        losses, places = torch.full_like(values, torch.inf), wanted.nonzero()
        for part in places.split(2 * search.capacity(2)) if len(places) else ():
            index, column, rung = part.T
            probes = moves[index]
            if lattice.categories:
                probes.masked_fill_(owner == owner[column, None], 0)
            points = lattice[index].points(
                probes.scatter_(1, column[:, None], values[index, column, rung, None])
            )
            scores = search.offer(batch.owners[index], points.clamp_(lattice.layout.low, lattice.layout.high))
            losses[index, column, rung] = self._loss(batch, scores, index)
        return losses

    def trade(self, rows: Tensor, turns: range) -> None:
        """Try other values for each column of the best move, and buy the best set that the budget allows."""
        search, width = self.search, self.search.schema.width
        for turn in turns:
            if not len(rows := rows[~search.broken[rows]]):
                return
            batch, offers, moves = self._batch(rows, 1), self._batch(rows, ladder.OFFERS), self.best[rows]
            draws = search.uniform(rows, ("trade", turn), width, ladder.RUNGS + ladder.OFFERS)
            values = ladder.rungs(batch.lattice, moves, draws[..., : ladder.RUNGS]).double().sort(-1).values
            new = (values != moves[..., None]) & (values.diff(prepend=values[..., :1] - 1) != 0)
            rises = self._probe(batch, moves, values, new) - self.least[rows, None, None]
            values = torch.cat([moves[..., None], values], -1).float()
            rises = functional.pad(rises.nan_to_num(torch.inf, torch.inf), (1, 0))
            wishes = ladder.purchases(batch.lattice, values, rises, draws[..., ladder.RUNGS :].mT)
            self._score(offers, *self.mender.settle(offers.lattice, wishes.flatten(0, 1)))

    def descend(self, rows: Tensor, starts: range, steps: int, slopes: Gradient) -> None:
        """Descend on a real-valued wish, and score its valid neighbour. Start 0 is the clean row."""
        search, radius = self.search, self.search.radius
        ranks = [(start - 1) % self.goals.shape[1] for start in starts]
        batch = self._batch(rows, len(starts), self.goals[rows][:, ranks].flatten() if starts[0] else None)
        lattice, (low, high) = batch.lattice, batch.lattice.box
        wish, eagerness = torch.zeros_like(low), torch.ones_like(low)
        if starts[0]:
            draws = search.uniform(rows, ("start", starts), len(starts), 3, search.schema.width)
            # Every second start holds some features still, so that a steep one cannot take every step.
            held = draws[:, :, 2] < draws.new_tensor([0.4 * (start % 2 == 0) for start in starts])[:, None]
            low, high = (bound.masked_fill(held.flatten(0, 1), 0) for bound in (low, high))
            noise, favour, _ = draws.flatten(0, 1).unbind(1)
            wish = search.ball.project((torch.special.ndtri(noise) * radius).clamp(low, high), radius)
            # Rounding alone would seldom pay for a dear step, so each start favours some of them.
            eagerness = torch.where(
                (lattice.cost > radius / 8) & lattice.euclidean, (4 * favour - 1.5).exp2(), 1
            )

        def gradient(wish: Tensor, step: int) -> Tensor | None:
            return self._at_projection(batch, slopes, wish * eagerness, step)

        descend_in_box(
            gradient, wish, (low, high), radius, search.ball, Schedule(steps, first=1.0, last=0.03)
        )

    def slide(self, rows: Tensor, slopes: Gradient) -> None:
        """Euclidean steps from each valid point to the next, for a box that rules cut through.

        A step along the gradient's signs forgets which of two features that a rule ties matters more.
        """
        batch = self._batch(rows, 1)
        lattice, start = batch.lattice, torch.zeros_like(batch.lattice.low)
        descend_in_box(
            partial(self._at_projection, batch, slopes),
            start,
            lattice.box,
            lattice.radius * math.sqrt(start.shape[1]),
            L2(),
            Schedule(2 * STEPS, first=0.2, last=0.02),
            lambda wish: self.mender.settle(lattice, wish)[0].float() * lattice.cost,
        )

    def _at_projection(self, batch: _Batch, slopes: Gradient, wish: Tensor, step: int) -> Tensor | None:
        """The gradient at the projection of `wish` onto the valid rows, or None once all rows are broken."""
        if self.search.broken[batch.rows].all():
            return None
        return slopes(batch, *self.mender.settle(batch.lattice, wish), step) / batch.lattice.cost

    def evolve(self, rows: Tensor, generations: range) -> None:
        """Mutate each row's best move, and try the sums of the changes that helped most."""
        search, cost = self.search, self.lattice.cost
        batch, blends = self._batch(rows, OFFSPRING), self.best[rows, :0, None]
        for generation in generations:
            if not (left := ~search.broken[rows]).all():
                if not len(rows := rows[left]):
                    return
                batch, blends = self._batch(rows, OFFSPRING), blends[left]
            parents, before = self.best[rows].float() * cost, self.least[rows, None]
            draws = search.uniform(rows, ("evolve", generation), OFFSPRING, 4, 4)
            wishes = mutated(self.lattice[rows], parents, draws)
            if generation > generations.start:
                wishes[:, -2:] = blends
            moves, allowed = self.mender.settle(batch.lattice, wishes.flatten(0, 1))
            margin, order = (x[:, :4] for x in self._score(batch, moves, allowed)[2].sort(dim=1, stable=True))
            changes = (moves.float() * cost).view_as(wishes).take_along_dim(order[..., None], 1)
            sums = ((changes - parents[:, None]) * (margin < before)[..., None]).cumsum(1)
            blends = parents[:, None] + sums[:, 1::2]
