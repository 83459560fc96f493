"""The default attack: it searches among valid rows, with integers and categories kept discrete."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.descent import Schedule, descend
from advbook.core.errors import whole_number
from advbook.core.seeds import stream
from advbook.tabular.methods.lattice import Lattice
from advbook.tabular.methods.mending import Mender
from advbook.tabular.methods.mutation import mutated
from advbook.tabular.search import Search, margins

MORE_ROUNDS, STARTS, STEPS, SECANT_STEPS, GENERATIONS, OFFSPRING = 8, 6, 12, 5, 14, 30
CLOSE = 0.05  # a margin this small, as a share of what the search has removed, deserves more rounds
INSISTENCE = ((0.15, 24), (0.05, 72))  # in L-infinity, a margin this small gets this many long descents
LONG_STEPS, LONG_GENERATIONS = 50, 110
SURPRISE = 0.35  # so does a row where gradients mispredict this share of the changes in the loss


@dataclass(frozen=True)
class Auto:
    """Rounds of three searches, each on the rows that the last one left.

    1. Gradient descent from several starts, with each gradient taken at the rounded, repaired point.
    2. The same descent on differences over wide steps, which masked gradients cannot mislead.
    3. Evolution from the best point of the round.

    A row is given up after one round only if its margin is still well above zero and gradients have
    predicted its loss well. Otherwise it gets eight more. In L-infinity a row that came near also gets
    long descents and a long evolution, since a box has many corners that are almost the best. `effort`
    multiplies all of these.
    """

    needs_gradients: ClassVar[bool] = False
    effort: int = 1

    def __post_init__(self) -> None:
        whole_number("effort", self.effort)

    def run(self, search: Search) -> None:
        hunt = _Hunt(search)
        if not hunt.lattice.free.any():
            return
        clean = hunt.least.clone()
        for rows in search.batches(1) if search.victim.differentiable else ():
            hunt.descend(rows, range(1), STEPS, hunt.gradient)
        hunt.round(0)
        smooth = hunt.mispredicted < SURPRISE * hunt.travelled
        doubtful = ~(smooth & (hunt.least > CLOSE * (clean - hunt.least)))
        for wave in range(1, self.effort + 1):
            _more_rounds(search, doubtful, MORE_ROUNDS, wave)
            if wave > 1:
                _more_rounds(search, ~doubtful, 1, wave)
            if search.victim.has_gradients and not hunt.lattice.euclidean:
                hunt.insist(clean, wave)


def _more_rounds(search: Search, among: Tensor, count: int, wave: int) -> None:
    """Independent rounds side by side, on copies of each row: few rows are left, so batches have room."""
    for rows in search.batches(count, among):
        owners = rows.repeat_interleave(count)
        copies = search.of(owners.cpu().numpy())
        for copy in range(count):
            copies.keys[copy::count] = stream(copies.keys[copy::count], 0, "round", wave, copy)
        _Hunt(copies).round(wave)
        search.offer(owners, copies.found, search.victim(copies.found))


@dataclass
class _Batch:
    """Several candidates for each of `rows`, flat: `owners` has each candidate's row."""

    rows: Tensor
    owners: Tensor
    lattice: Lattice
    rivals: Tensor | None  # the class that each aims at; without them, whichever is closest
    last: tuple[Tensor, Tensor, Tensor] | None = None  # the previous points, losses and gradients


class _Hunt:
    """The searches. For each row it holds the `best` valid move so far, whose margin is `least`."""

    def __init__(self, search: Search) -> None:
        self.search, self.lattice = search, Lattice(search.schema, search.ball, search.radius, search.clean)
        self.mender = Mender(self.lattice)
        scores = search.victim(search.clean)
        self.best, self.least = torch.zeros_like(search.clean), margins(scores, search.labels)
        self.travelled, self.mispredicted = torch.zeros_like(self.least), torch.zeros_like(self.least)
        others = scores.scatter(1, search.labels[:, None], torch.inf)
        self.rivals = others.argsort(dim=1, descending=True, stable=True)[:, 1:]

    def round(self, wave: int) -> None:
        """The three searches in turn. In wave 0 the second one starts from the clean row."""
        search, starts = self.search, range(1 + wave * STARTS, 1 + (wave + 1) * STARTS)
        for rows in search.batches(STARTS) if search.victim.differentiable else ():
            self.descend(rows, starts, STEPS, self.gradient)
        for rows in search.batches(1) if self.mender.clauses and not self.lattice.euclidean else ():
            self.slide(rows, self.gradient if search.victim.differentiable else self.secants)
        for rows in search.batches(1):
            self.descend(rows, range(wave, wave + 1), SECANT_STEPS, self.secants)
        for rows in search.batches(OFFSPRING):
            self.evolve(rows, range(GENERATIONS))

    def insist(self, clean: Tensor, wave: int) -> None:
        """Longer searches on ever fewer rows, whose margins were `clean` at first."""
        for stage, (near, count) in enumerate(INSISTENCE):
            first = 1000 * (wave * len(INSISTENCE) + stage)  # keeps the stages' random numbers apart
            for rows in self.search.batches(count, self.least < near * (clean - self.least)):
                self.descend(rows, range(first, first + count), LONG_STEPS, self.gradient)
            for rows in self.search.batches(OFFSPRING, self.least < CLOSE * (clean - self.least)):
                self.evolve(rows, range(first, first + LONG_GENERATIONS))

    def _batch(self, rows: Tensor, count: int, rivals: Tensor | None = None) -> _Batch:
        owners = rows.repeat_interleave(count)
        return _Batch(rows, owners, self.lattice[owners], rivals)

    def _score(self, batch: _Batch, moves: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Submit moves and remember the best. Returns their points, their scores, and margins by row."""
        rows, shape = batch.rows, (len(batch.rows), -1)
        points = batch.lattice.points(moves)
        scores = self.search.victim(points)
        self.search.offer(batch.owners, points, scores)
        margin = margins(scores.detach(), self.search.labels[batch.owners])
        margin = margin.masked_fill(~allowed | margin.isnan(), torch.inf).view(shape)
        least, position = margin.min(1)
        better = (least <= self.least[rows]) & (least < torch.inf)  # ties cross the plateaus of trees
        self.least[rows[better]] = least[better]
        self.best[rows[better]] = moves.detach().unflatten(0, shape)[better, position[better]]
        return points, scores, margin

    def _loss(self, batch: _Batch, scores: Tensor, index: Tensor | slice) -> Tensor:
        labels = self.search.labels[batch.owners[index]]
        if batch.rivals is None:
            return margins(scores, labels)
        return (scores.gather(1, labels[:, None]) - scores.gather(1, batch.rivals[index, None]))[:, 0]

    def gradient(self, batch: _Batch, moves: Tensor, allowed: Tensor, step: int) -> Tensor:
        """The loss's gradient with respect to the moves."""
        lattice, moves = batch.lattice, moves.requires_grad_()
        points, scores, _ = self._score(batch, moves, allowed)
        loss = self._loss(batch, scores, slice(None))
        (slope,) = torch.autograd.grad(loss.sum(), points)
        self._compare(batch, points.detach(), loss.detach(), slope)
        linear = (slope * points).sum()
        if lattice.euclidean and lattice.definitions:
            # Derived columns spend budget too. Charge for them at the price that the whole move pays.
            gain = -(slope * (points.detach() - lattice.clean)).sum(1).clamp_max(0)
            linear = linear + (gain / 2 * lattice.spent_on_derived(points.unbind(1))).sum()
        return torch.autograd.grad(linear, moves)[0]

    def _compare(self, batch: _Batch, points: Tensor, loss: Tensor, slope: Tensor) -> None:
        """Add up the loss's change over the last step, and how far the trapezoid rule misses it."""
        if batch.last:
            change = loss - batch.last[1]
            error = change - ((points - batch.last[0]) * (slope + batch.last[2])).sum(1) / 2
            self.travelled[batch.rows] += change.abs().view(len(batch.rows), -1).sum(1)
            self.mispredicted[batch.rows] += error.abs().view(len(batch.rows), -1).sum(1)
        batch.last = points, loss, slope

    def secants(self, batch: _Batch, moves: Tensor, allowed: Tensor, step: int) -> Tensor:
        """The loss's slope between probes on either side of each free column, ever closer in."""
        self._score(batch, moves, allowed)
        search, lattice = self.search, batch.lattice
        width = (0.8 * 0.6**step * lattice.radius / lattice.cost).round().clamp_min(1)
        ends = torch.stack([(moves - width).maximum(lattice.low), (moves + width).minimum(lattice.high)], 2)
        pairs = ((ends[..., 1] > ends[..., 0]) & ~search.broken[batch.owners, None]).nonzero()
        slopes, owner = torch.zeros_like(moves), lattice.layout.owner
        for part in pairs.split(search.capacity(2)) if len(pairs) else ():
            index, column = part.repeat_interleave(2, 0).T
            probes, values = moves[index], ends[part[:, 0], part[:, 1]]
            if lattice.categories:
                probes.masked_fill_(owner == owner[column, None], 0)
            points = lattice[index].points(probes.scatter_(1, column[:, None], values.view(-1, 1)))
            scores = search.victim(points.clamp_(lattice.layout.low, lattice.layout.high))
            search.offer(batch.owners[index], points, scores)
            rises = self._loss(batch, scores, index).view(-1, 2).diff()
            slopes[part[:, 0], part[:, 1]] = (rises / values.diff())[:, 0]
        return slopes

    def descend(self, rows: Tensor, starts: range, steps: int, slopes: Callable[..., Tensor]) -> None:
        """Descend on a real-valued wish, and score its valid neighbour. Start 0 is the clean row."""
        search, radius = self.search, self.search.radius
        ranks = [(start - 1) % self.rivals.shape[1] for start in starts]
        batch = self._batch(rows, len(starts), self.rivals[rows][:, ranks].flatten() if starts[0] else None)
        lattice = batch.lattice
        low, high = lattice.low * lattice.cost, lattice.high * lattice.cost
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

        def gradient(wish: Tensor, step: int) -> Tensor:
            return self._downhill(batch, wish * eagerness, slopes, step, (wish > low, wish < high))

        schedule = Schedule(steps, first=1.0, last=0.03)
        descend(gradient, wish, radius, search.ball, schedule, lambda wish: wish.clamp(low, high))

    def slide(self, rows: Tensor, slopes: Callable[..., Tensor]) -> None:
        """Euclidean steps from each valid point to the next, for a box that rules cut through.

        A step along the gradient's signs forgets which of two features that a rule ties matters more.
        """
        batch = self._batch(rows, 1)
        lattice, start = batch.lattice, torch.zeros_like(batch.lattice.low)
        low, high = lattice.low * lattice.cost, lattice.high * lattice.cost
        descend(
            lambda wish, step: self._downhill(batch, wish, slopes, step, (wish > low, wish < high)),
            start,
            lattice.radius * math.sqrt(start.shape[1]),
            L2(),
            Schedule(2 * STEPS, first=0.2, last=0.02),
            lambda wish: self.mender.settle(lattice, wish)[0].float() * lattice.cost,
        )

    def _downhill(
        self,
        batch: _Batch,
        wish: Tensor,
        slopes: Callable[..., Tensor],
        step: int,
        room: tuple[Tensor, Tensor],
    ) -> Tensor:
        """The slope at the valid neighbour of `wish`, where there is `room` to fall or to rise."""
        if self.search.broken[batch.rows].all():
            return torch.zeros_like(wish)
        moves, allowed = self.mender.settle(batch.lattice, wish)
        slope = (slopes(batch, moves, allowed, step) / batch.lattice.cost).nan_to_num(0, 0, 0)
        slope = slope * torch.where(slope > 0, *room)
        return (slope / slope.abs().amax(1, keepdim=True).clamp_min(1e-300)).float()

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
