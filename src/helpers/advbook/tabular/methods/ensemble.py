"""The ensemble of searches in the default attack. Each scores only valid rows, or probes next to one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from advbook.core.budgets import L2
from advbook.core.descent import Schedule
from advbook.tabular.methods.mutation import mutated
from advbook.tabular.methods.reallocation import ALLOCATIONS, VALUES, allocations, trial_values
from advbook.tabular.schema import limits
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.pgd import descend_in_box
from advbook.tabular.search.projection import Projector
from advbook.tabular.search.state import Search

STARTS, STEPS, DIFFERENCE_STEPS, GENERATIONS, OFFSPRING = 6, 12, 5, 14, 30
LONG_STEPS, LONG_GENERATIONS = 50, 110
CLOSE = 0.05  # this and the first number of each pair below are shares for `Ensemble.near`
LONG_RUNS = ((0.15, 24), (0.05, 72))  # in L-infinity, a margin this near gets this many long PGD runs
REALLOCATIONS = ((1.0, 2), (0.3, 5), (0.1, 16))  # in L2 without gradients, it gets this many turns


def selection_turns(schema: Schema) -> int:
    """Those of `Ensemble.select`: one to fill each place, and as many to exchange."""
    return 2 * min(schema.max_changed or 0, len(schema.features))


def round_queries(schema: Schema, norm: str) -> int:
    """The most queries that one round makes for one row, to a classifier without gradients."""
    columns = sum(feature.mutable for feature in schema.owners)
    differences = DIFFERENCE_STEPS + (2 * STEPS if schema.rules and norm == "linf" else 0)
    turns = sum(count for _, count in REALLOCATIONS) if norm == "l2" else 0
    probes = differences * (1 + 2 * columns) + turns * (ALLOCATIONS + VALUES * columns)
    probes += selection_turns(schema) * (ALLOCATIONS + 3 * columns)
    return (STARTS + 1) * STEPS + GENERATIONS * OFFSPRING + 3 + probes


@dataclass
class _Batch:
    """Several candidates for each of `rows`, flat: `owners` has each candidate's row."""

    rows: Tensor
    owners: Tensor
    lattice: Lattice
    goals: Tensor | None  # the criterion's goal that each aims at. Without them, whichever is nearest
    last: tuple[Tensor, Tensor, Tensor] | None = None  # the previous points, losses and gradients


Gradient = Callable[[_Batch, Tensor, Tensor, int], Tensor]  # `Ensemble.gradient` or `Ensemble.differences`


class Ensemble:
    """The searches. For each row it holds the `best` valid move so far, whose margin is `least`.

    `variation` adds up how far the loss changed along the PGD runs, and `mispredicted` how much of that
    the gradients failed to predict.
    """

    def __init__(self, search: Search) -> None:
        self.search, self.lattice = search, Lattice(search.schema, search.ball, search.radius, search.clean)
        self.projector = Projector(self.lattice)
        margins = search.criterion.goal_margins(search.victim(search.clean))
        self.best, self.least = torch.zeros_like(search.clean), margins.amin(1)
        self.goals = margins.argsort(dim=1, stable=True)  # the nearest first
        self.clean_margins = self.least.clone()
        self.variation, self.mispredicted = torch.zeros_like(self.least), torch.zeros_like(self.least)

    def near(self, share: float) -> Tensor:
        """The rows whose margin is less than `share` of what the search has removed from it."""
        return self.least < share * (self.clean_margins - self.least)

    def round(self, number: int) -> None:
        """The searches in turn. In round 0 the finite differences start from the clean row."""
        search, starts = self.search, range(1 + number * STARTS, 1 + (number + 1) * STARTS)
        for rows in search.batches(STARTS) if search.victim.differentiable else ():
            self.pgd(rows, starts, STEPS, self.gradient)
        for rows in search.batches(1) if self.projector.clauses and not self.lattice.euclidean else ():
            self.pgd_along_rules(rows, self.gradient if search.victim.differentiable else self.differences)
        for rows in search.batches(1):
            self.pgd(rows, range(number, number + 1), DIFFERENCE_STEPS, self.differences)
        for rows in search.batches(ALLOCATIONS) if search.schema.max_changed else ():
            self.select(rows, number)
        for rows in search.batches(OFFSPRING):
            self.evolve(rows, range(GENERATIONS))
        if self.lattice.euclidean and not search.victim.has_gradients:
            for stage, (near, count) in enumerate(REALLOCATIONS):
                for rows in search.batches(VALUES + ALLOCATIONS, self.near(near)):
                    self.reallocate(rows, range(100 * stage, 100 * stage + count))

    def intensify(self, number: int) -> None:
        """Longer searches on the rows that are nearest to breaking."""
        for stage, (near, count) in enumerate(LONG_RUNS):
            first = 1000 * (number * len(LONG_RUNS) + stage)  # keeps the stages' random numbers apart
            for rows in self.search.batches(count, self.near(near)):
                self.pgd(rows, range(first, first + count), LONG_STEPS, self.gradient)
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
        (gradient,) = torch.autograd.grad(loss.sum(), points)
        if self.search.schema.nullable:
            gradient = gradient.masked_fill(points.isnan(), 0)
        self._compare(batch, points.detach(), loss.detach(), gradient)
        linear = (gradient * points).sum()
        if lattice.euclidean and lattice.definitions:
            # Derived columns spend budget too. Penalise that with the whole move's Lagrange multiplier.
            gain = -(gradient * self.search.schema.change(points.detach(), lattice.clean)).sum(1).clamp_max(0)
            linear = linear + (gain / 2 * lattice.spent_on_derived(points.unbind(1))).sum()
        return torch.autograd.grad(linear, moves)[0]

    def _compare(self, batch: _Batch, points: Tensor, loss: Tensor, gradient: Tensor) -> None:
        """Add up the loss's change over the last step, and how far the trapezoid rule misses it."""
        if batch.last:
            rise = loss - batch.last[1]
            change = self.search.schema.change(points, batch.last[0])
            error = rise - (change * (gradient + batch.last[2])).sum(1) / 2
            self.variation[batch.rows] += rise.abs().view(len(batch.rows), -1).sum(1)
            self.mispredicted[batch.rows] += error.abs().view(len(batch.rows), -1).sum(1)
        batch.last = points, loss, gradient

    def differences(self, batch: _Batch, moves: Tensor, allowed: Tensor, step: int) -> Tensor:
        """Central differences of the loss in each free column. They are wide at first, and narrow with `step`."""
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
            index, column, value = part.T
            probes = moves[index]
            if lattice.categories:
                probes.masked_fill_(owner == owner[column, None], 0)
            probes.scatter_(1, column[:, None], values[index, column, value, None])
            points = lattice[index].points(probes)
            scores = search.offer(batch.owners[index], points.clamp_(lattice.layout.low, lattice.layout.high))
            losses[index, column, value] = self._loss(batch, scores, index)
        return losses

    def reallocate(self, rows: Tensor, turns: range) -> None:
        """Try other values for each column of the best move, and combine the best that fit the budget."""
        search, width = self.search, self.search.schema.width
        for turn in turns:
            if not len(rows := rows[~search.broken[rows]]):
                return
            batch, combined, moves = self._batch(rows, 1), self._batch(rows, ALLOCATIONS), self.best[rows]
            draws = search.uniform(rows, ("trade", turn), width, VALUES + ALLOCATIONS)
            values = trial_values(batch.lattice, moves, draws[..., :VALUES]).double().sort(-1).values
            new = (values != moves[..., None]) & (values.diff(prepend=values[..., :1] - 1) != 0)
            rises = self._probe(batch, moves, values, new) - self.least[rows, None, None]
            values = torch.cat([moves[..., None], values], -1).float()
            rises = functional.pad(rises.nan_to_num(torch.inf, torch.inf), (1, 0))
            deltas = allocations(batch.lattice, values, rises, draws[..., VALUES:].mT)
            self._score(combined, *self.projector.project(combined.lattice, deltas.flatten(0, 1)))

    def select(self, rows: Tensor, number: int) -> None:
        """Under `max_changed`: each turn adds the feature that helps most, in place of another if need be."""
        search, schema, moves = self.search, self.search.schema, torch.zeros_like(self.best[rows])
        for turn in range(selection_turns(schema)):
            batch, tried = self._batch(rows, 1), self._batch(rows, ALLOCATIONS)
            draws = search.uniform(rows, ("select", number, turn), schema.width, 2)
            moves = moves * limits.largest(
                schema, (moves != 0) * draws[..., 0], (schema.max_changed or 0) - 1
            )
            low, high = batch.lattice.low, batch.lattice.high
            values = torch.stack([low, high, low.lerp(high, draws[..., 1]).round()], -1).double()
            losses = self._probe(batch, moves, values, (values != 0) & ~search.broken[rows, None, None])
            least, places = losses.nan_to_num(torch.inf, torch.inf).min(-1)
            columns = least.argsort(stable=True)[
                :, torch.arange(ALLOCATIONS, device=rows.device) % schema.width, None
            ]
            others = moves[:, None] * (search.layout.owner != search.layout.owner[columns])
            chosen = values.gather(2, places[..., None]).mT.expand_as(others).gather(2, columns)
            deltas = others.scatter(2, columns, chosen).float() * self.lattice.cost
            found, allowed = self.projector.project(tried.lattice, deltas.flatten(0, 1))
            best = self._score(tried, found, allowed)[2].argmin(1)
            moves = found.view_as(others).take_along_dim(best[:, None, None], 1)[:, 0]

    def pgd(self, rows: Tensor, starts: range, steps: int, estimate: Gradient) -> None:
        """PGD on a continuous perturbation, scored at its projection. Start 0 is the clean row."""
        search, radius = self.search, self.search.radius
        ranks = [(start - 1) % self.goals.shape[1] for start in starts]
        batch = self._batch(rows, len(starts), self.goals[rows][:, ranks].flatten() if starts[0] else None)
        lattice, (low, high) = batch.lattice, batch.lattice.box
        delta, rescaling = torch.zeros_like(low), torch.ones_like(low)
        if starts[0]:
            draws = search.uniform(rows, ("start", starts), len(starts), 3, search.schema.width)
            # Every second start holds some features still, so that a steep one cannot take every step.
            held = draws[:, :, 2] < draws.new_tensor([0.4 * (start % 2 == 0) for start in starts])[:, None]
            low, high = (bound.masked_fill(held.flatten(0, 1), 0) for bound in (low, high))
            noise, exponent, _ = draws.flatten(0, 1).unbind(1)
            delta = search.ball.project((torch.special.ndtri(noise) * radius).clamp(low, high), radius)
            # A step that costs over ε/8 usually rounds to zero, so each start rescales its feature at random.
            costly = (lattice.cost > radius / 8) & lattice.euclidean
            rescaling = torch.where(costly, (4 * exponent - 1.5).exp2(), 1)

        def gradient(delta: Tensor, step: int) -> Tensor | None:
            return self._at_projection(batch, estimate, delta * rescaling, step)

        schedule = Schedule(steps, first=1.0, last=0.03)
        descend_in_box(gradient, delta, (low, high), radius, search.ball, schedule)

    def pgd_along_rules(self, rows: Tensor, estimate: Gradient) -> None:
        """PGD with Euclidean steps, projected onto the rules at each, for an L-infinity box that they cut.

        Where a rule ties two features, the gradient's signs alone do not say which of them matters more.
        """
        batch = self._batch(rows, 1)
        lattice, gradient = batch.lattice, partial(self._at_projection, batch, estimate)

        def project(delta: Tensor) -> Tensor:
            return self.projector.project(lattice, delta)[0].float() * lattice.cost

        start, schedule = torch.zeros_like(lattice.low), Schedule(2 * STEPS, first=0.2, last=0.02)
        diagonal = lattice.radius * math.sqrt(start.shape[1])
        descend_in_box(gradient, start, lattice.box, diagonal, L2(), schedule, project)

    def _at_projection(self, batch: _Batch, estimate: Gradient, delta: Tensor, step: int) -> Tensor | None:
        """The gradient at the projection of `delta` onto the valid rows, or None once all rows are broken."""
        if self.search.broken[batch.rows].all():
            return None
        return estimate(batch, *self.projector.project(batch.lattice, delta), step) / batch.lattice.cost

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
            deltas = mutated(self.lattice[rows], parents, draws)
            if generation > generations.start:
                deltas[:, -2:] = blends
            moves, allowed = self.projector.project(batch.lattice, deltas.flatten(0, 1))
            margin, order = (x[:, :4] for x in self._score(batch, moves, allowed)[2].sort(dim=1, stable=True))
            changes = (moves.float() * cost).view_as(deltas).take_along_dim(order[..., None], 1)
            totals = ((changes - parents[:, None]) * (margin < before)[..., None]).cumsum(1)
            blends = parents[:, None] + totals[:, 1::2]
