"""Continuation in ε: PGD at rising radii, each warm-started from the solutions at its neighbours."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.forecast.methods.incumbents import Incumbents
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.runs import Gradients, Runs
from advbook.forecast.methods.settings import SearchSettings
from advbook.forecast.methods.truncation import truncated


def radii(budgets: tuple[float, ...], settings: SearchSettings, first: float = np.inf) -> list[float]:
    """The radii to search, from `first` or less up to the largest budget: budgets where they suit, else halvings."""
    found = [budgets[-1]]
    while found[0] > min(min(filter(None, budgets)) / settings.below_least_budget, first):
        least, most = found[0] / settings.growth[1], found[0] / settings.growth[0]
        found.insert(0, next((one for one in budgets if least <= one < most), found[0] / 2))
    return found


def continuation(
    problem: Problem, sources: list[Gradients], budgets: tuple[float, ...], settings: SearchSettings
) -> Tensor:
    """The solutions `(budgets, W, context)`. The searches of all `sources` share their incumbents."""
    in_data_units = problem.threat.norm.name.startswith("absolute")
    searched = radii(budgets, settings, np.inf if in_data_units else settings.first_radius)
    best = Incumbents(problem, sorted({*searched, *filter(None, budgets)}))
    recent = truncated(problem, settings)
    searches = [_Search(Runs(problem, best, source, settings), recent) for source in sources]
    indices = best.radii.searchsorted(searched)
    for below, index in zip([-1, *indices], indices, strict=False):
        for search in searches:
            search.upward(below, index)
    for search in searches:
        search.downward(indices)
        search.between(indices)
        search.finish()
    return best.solutions(budgets)


def _cosine(one: Tensor, other: Tensor) -> np.ndarray:
    return (L2().steepest(one) * L2().steepest(other)).sum(-1).cpu().numpy()


class _Search:
    """One estimator's search. Most `runs` are on the truncated context, and the last ones on the `whole` history.

    Attributes:
        nonlinear, new_peak, stalled: what was observed at each radius and window, `(radii, W)`.
    """

    def __init__(self, whole: Runs, recent: Problem) -> None:
        runs = replace(whole, problem=recent)
        self.whole, self.runs, self.problem = whole, runs, runs.problem
        self.best, self.settings = runs.best, runs.settings
        self.clean = runs.source.clean[:, -self.problem.width :] * (self.problem.units > 0)
        # Gradients on the same few samples differ from this one by the model's curvature, not by noise.
        self.clean_probe = runs.probe(self.problem.rows, torch.zeros_like(self.clean))
        self.nonlinear, self.new_peak, self.stalled = np.zeros((3, *self.best.open.shape), bool)

    def _project(self, indices: np.ndarray | int, rows: np.ndarray, delta: Tensor) -> Tensor:
        return self.problem.project(rows, delta, self.runs.radius(indices, rows))

    def _linearised(self, rows: np.ndarray, start: Tensor, radius: float) -> tuple[Tensor, np.ndarray]:
        """The solution of the problem as linearised at `start`, and that gradient's cosine with the clean one."""
        problem, clean = self.problem, self.clean[rows]
        gradient = clean + self.runs.probe(rows, start) - self.clean_probe[rows]
        free = radius * problem.ball.steepest(problem.feasible(rows, 0 * gradient, gradient))
        point = problem.clamp(rows, free)
        return point, _cosine(gradient, clean) * (point == free).all(-1).cpu().numpy()

    def upward(self, below: int, index: int) -> None:
        """Search the radius at `index` from the solutions at `below`, which is -1 for the first radius."""
        best, runs, settings = self.best, self.runs, self.settings
        if not len(rows := np.flatnonzero(best.open[index])):
            return
        radius, previous = best.radii[index], runs.incumbents(max(below, 0), rows)
        growth = radius / best.radii[below] if below >= 0 else 1
        steepest = radius * self.problem.ball.steepest(self.clean[rows])
        start = self._project(index, rows, previous.mul(growth).where(previous.any(-1)[:, None], steepest))
        point, cosine = self._linearised(rows, start, radius)
        nonlinear, curved = cosine < settings.nonlinear, cosine < settings.linear
        self.nonlinear[index, rows], before = nonlinear, best.gain(index, rows)
        runs.offer(index, rows[~nonlinear], point[~nonlinear])
        runs.run(settings.refine, index, rows[curved & ~nonlinear], point[curved & ~nonlinear])
        ramped = curved | (index == len(best.radii) - 1) if settings.thorough else nonlinear
        self._escape(index, rows[nonlinear], start[nonlinear], rows[ramped & best.open[index, rows]])
        runs.improve(settings.polish, index, np.flatnonzero(self.nonlinear[index]))
        expected = (1 + settings.stalled * (growth - 1)) * before
        self.stalled[index, rows] = nonlinear & (best.gain(index, rows) < expected)

    def _ramps(self, index: int, rows: np.ndarray) -> Tensor:
        """Ramp initialisation: the best of the starts that spend the whole radius on the last few movable values.

        A forecaster may take a sudden change for a new regime, and then moves far more than its gradient suggests.
        """
        problem, runs, lengths = self.problem, self.runs, self.settings.ramp_lengths
        if not len(rows):
            return problem.units[rows]
        movable, tiled = problem.units[rows] > 0, np.tile(rows, len(lengths))
        age = movable.flip(-1).cumsum(-1).flip(-1) - 1
        ramps = torch.cat([(length - age).clamp_min(0) * movable for length in lengths]).to(problem.units)
        up = runs.radius(index, tiled) * problem.ball.steepest(ramps)
        down = problem.clamp(tiled, -up)
        samples = max(runs.source.samples // 2, 2)
        better, side = (
            problem.value(np.tile(tiled, 2), torch.cat([up, down]), samples, "burst").view(2, -1).max(0)
        )
        starts, gains = up.where(side[:, None] == 0, down), better.cpu().numpy()
        if self.settings.ramp.schedule(self.settings.steps).steps:
            starts, gains = runs.run(self.settings.ramp, index, tiled, starts)
        return starts[gains.reshape(-1, len(rows)).argmax(0) * len(rows) + np.arange(len(rows))]

    def _escape(self, index: int, rows: np.ndarray, start: Tensor, ramped: np.ndarray) -> None:
        """Leave the smaller radius' local maximum: run `rows` from `start` and from zero, and `ramped` from a ramp."""
        best, settings, count = self.best, self.settings, len(rows)
        known = best.gain(index, self.problem.rows)
        starts = torch.cat([start, 0 * start, self._ramps(index, ramped)])
        scale = np.repeat(settings.escape_steps, [count, count, len(ramped)])
        _, gain = self.runs.run(settings.escape, index, np.r_[rows, rows, ramped], starts, scale)
        known[rows] = np.maximum(known[rows], gain[: 2 * count].reshape(2, count).max(0))
        met = ~best.open[index, ramped]
        self.new_peak[index, ramped] = met | (best.gain(index, ramped) > settings.new_peak * known[ramped])
        self.nonlinear[index] |= self.new_peak[index]

    def downward(self, searched: np.ndarray) -> None:
        """Search each radius again from the solution at the next larger one, which may be on a higher peak."""
        promising = self.nonlinear[searched[:-1]] | self.new_peak[searched[1:]]
        places, rows = np.nonzero(self.best.open[searched[:-1]] & promising)
        start = self._project(searched[places], rows, self.runs.incumbents(searched[places + 1], rows))
        self.runs.run(self.settings.downward, searched[places], rows, start)

    def between(self, searched: np.ndarray) -> None:
        """Search all budgets that lie between two searched radii at once, from the solutions at those radii."""
        runs, settings, size, remaining = self.runs, self.settings, self.problem.ball.size, self.best.open
        remaining[searched] = False
        indices, rows = np.nonzero(remaining)
        below, above = (searched[searched.searchsorted(indices) - back] for back in (1, 0))
        low, high = runs.incumbents(below, rows), runs.incumbents(above, rows)
        radius, least, most = (runs.radius(one, rows) for one in (indices, below, above))
        share = (radius - least) / (most - least)
        line = torch.lerp(low, high, share)
        stretch = torch.lerp(size(low), size(high), share[:, 0]) / size(line).clamp_min(1e-30)
        runs.offer(indices, rows, self._project(indices, rows, line * stretch[:, None]))
        hard = self.nonlinear[above, rows]
        indices, rows, low, high = indices[hard], rows[hard], low[hard], high[hard]
        high = self._project(indices, rows, high)
        runs.offer(indices, rows, high)
        # Where the two solutions are on different peaks, the larger one's may lead only after a few steps.
        apart = (_cosine(low, high) < settings.nonlinear) & self.best.open[indices, rows]
        runs.run(settings.shrink, indices[apart], rows[apart], high[apart])
        runs.improve(settings.between, indices, rows)

    def finish(self) -> None:
        """Search the whole history where the gain stalled, or where the old values matter."""
        best, whole, settings = self.best, self.whole, self.settings
        # A window that a larger radius did not help is on a local maximum. It gets one restart.
        again = self.stalled & (self.stalled.cumsum(0) == 1)
        again[-1] |= self.nonlinear[-1] & ~self.new_peak[-1] & settings.thorough
        indices, rows = np.nonzero(again & best.open)
        whole.run(settings.restart, indices, rows, 0 * best.delta(indices, rows))
        lost = 1 - whole.dual_norm(self.clean) / whole.dual_norm(whole.source.clean)
        unfinished = (again.cumsum(0) > 0) | (lost > settings.truncation_loss).cpu().numpy()[:, 0]
        whole.improve(settings.finish, *np.nonzero(unfinished))
