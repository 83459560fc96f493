"""The default attack: descent on the ball itself, through a ladder of rising budgets."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.descent import Schedule
from advbook.core.errors import whole_number
from advbook.forecast.inference.estimators import Estimator
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.methods.incumbents import Best
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.ramps import best_burst
from advbook.forecast.methods.runs import Walker
from advbook.forecast.methods.truncation import recent
from advbook.forecast.models.base import Model

_UNIT = L2().steepest
# The cosine between a candidate's gradient and the clean one sets the effort: one step above the
# first of these, a few steps above the second, and the full search below it.
_LINEAR, _BENT = 0.97, 0.8
_STRIDE = 2.6  # the most that one rung's radius is of the last
_FOOT = 0.1  # of the values, or of their spread: a search that starts further out may find only saturation
_LOST = 0.02  # a window that loses this share of its slope with the old values is searched with them too
_JUMP = 1.05  # a burst that gains this many times what the ladder did has found another peak


def _cosine(one: Tensor, other: Tensor) -> np.ndarray:
    return (_UNIT(one) * _UNIT(other)).sum(-1).cpu().numpy()


def ladder(budgets: tuple[float, ...], foot: float = np.inf) -> list[float]:
    """Radii from below `foot` and well below the least budget: budgets a stride apart, or else halvings."""
    rungs = [budgets[-1]]
    while rungs[0] > min(min(filter(None, budgets)) / 3, foot):
        below = [budget for budget in budgets if rungs[0] / _STRIDE <= budget < rungs[0] / 1.4]
        rungs.insert(0, below[0] if below else rungs[0] / 2)
    return rungs


@dataclass(frozen=True)
class Projected:
    """Each budget starts from the winners of a smaller and of a larger one, from zero, and from a burst at the end.

    A window that meets its target is dropped.

    Attributes:
        steps: about how many for each rung at which the model no longer answers linearly. By default 32 for a model of
            prices, and 64 for any other: a forecast that rests on many old values takes longer to converge.
        samples: for each gradient. By default 4 to 256, by the estimator and the statistic.
    """

    steps: int | None = None
    samples: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            whole_number("steps", self.steps)
        if self.samples is not None:
            whole_number("samples", self.samples, least=2)

    def effort(self, model: Model) -> int:
        """`steps`, or their default for `model`."""
        return self.steps or (32 if model.domain == PRICES else 64)

    def search(
        self, problem: Problem, estimators: tuple[Estimator, ...], budgets: tuple[float, ...]
    ) -> Tensor:
        if budgets[-1] == 0:
            return torch.zeros_like(problem.batch.values)[None]
        steps = self.effort(problem.question.model)
        rungs, quick = ladder(budgets, _FOOT if problem.unitless else np.inf), recent(problem)
        best = Best(problem, sorted({*rungs, *filter(None, budgets)}))
        climbs = [
            _Climb(problem, quick, best, one, self.samples or one.enough(problem.question), steps)
            for one in estimators
        ]
        if not problem.question.model.foreign:  # such a model is searched by queries too
            problem.refuse_blind([climb.clean_gradient for climb in climbs])
        places = best.radii.searchsorted(rungs)
        for below, rung in zip([-1, *places], places, strict=False):
            for climb in climbs:
                climb.rise(below, rung)
        for climb in climbs:
            climb.step_back(places)
            climb.fill(places)
            climb.finish()
        return best.winners(budgets)


class _Climb:
    """One estimator's way up the ladder. Most steps are taken on `quick`, the recent part of the problem."""

    def __init__(
        self, problem: Problem, quick: Problem, best: Best, estimator: Estimator, samples: int, steps: int
    ) -> None:
        self.best, self.steps, zero = best, steps, torch.zeros_like(problem.batch.values)
        self.clean_gradient = problem.slope(estimator, problem.rows, zero, 16 * samples, "clean")[1]
        self.whole, self.quick = (
            Walker(one, best, estimator, samples, self.clean_gradient) for one in (problem, quick)
        )
        self.clean = self.clean_gradient[:, -quick.width :] * (quick.units > 0)
        # Gradients on the same few samples differ from this one by the model's bend, not by noise.
        self.clean_probe = quick.slope(estimator, problem.rows, zero[:, -quick.width :], samples, "probe")[1]
        self.bent, self.jumped, self.stalled = np.zeros((3, *best.open.shape), bool)
        # A thorough search tries more starts, which add about 1% on a price model.
        self.thorough = problem.question.model.domain != PRICES

    def _inside(self, rungs: np.ndarray | int, rows: np.ndarray, delta: Tensor) -> Tensor:
        return self.quick.problem.project(rows, delta, self.quick.radius(rungs, rows))

    def _aim(self, rows: np.ndarray, start: Tensor, radius: Tensor | float) -> tuple[Tensor, np.ndarray]:
        """The point of the ball that the gradient at `start` aims at, and that gradient's cosine with the clean one."""
        problem, clean = self.quick.problem, self.clean[rows]
        gradient = clean + self.quick.probe(rows, start) - self.clean_probe[rows]
        free = radius * problem.ball.steepest(problem.unblocked(rows, 0 * gradient, gradient))
        point = problem.constrain(rows, free)
        return point, _cosine(gradient, clean) * (point == free).all(-1).cpu().numpy()

    def rise(self, below: int, rung: int) -> None:
        """Search the radius at `rung`, from the winners at `below`, which is -1 at the foot of the ladder."""
        best, walker, steps = self.best, self.quick, self.steps
        if not len(rows := np.flatnonzero(best.open[rung])):
            return
        radius, winner = best.radii[rung], walker.winners(max(below, 0), rows)
        growth = radius / best.radii[below] if below >= 0 else 1
        straight = radius * walker.problem.ball.steepest(self.clean[rows])
        start = self._inside(rung, rows, torch.where(winner.any(-1, keepdim=True), winner * growth, straight))
        point, cosine = self._aim(rows, start, radius)
        curved, bent = (cosine >= _BENT) & (cosine < _LINEAR), cosine < _BENT
        self.bent[rung, rows], before = bent, best.gain(rung, rows)
        walker.offer(rung, rows[~bent], point[~bent])
        walker.walk(rung, rows[curved], point[curved], "nudge", Schedule(steps // 8, 0.4, 0.1, 0.3))
        tried = (cosine < _LINEAR) | (rung == len(best.radii) - 1) if self.thorough else bent
        self._leap(rung, rows[bent], start[bent], rows[tried & best.open[rung, rows]])
        walker.polish(rung, np.flatnonzero(self.bent[rung]), "polish", steps // 4)
        self.stalled[rung, rows] = bent & (best.gain(rung, rows) < (1 + 0.03 * (growth - 1)) * before)

    def _leap(self, rung: int, rows: np.ndarray, start: Tensor, tried: np.ndarray) -> None:
        """Leave a peak that suited the smaller budget.

        `rows` take long steps from `start`, and short ones from zero. Those `tried` take short ones from a burst.
        """
        best, walker, count = self.best, self.quick, len(rows)
        known = best.gain(rung, walker.problem.rows)
        bursts = best_burst(walker, rung, tried, self.steps // 32 if self.thorough else 0)
        starts = torch.cat([start, 0 * start, bursts])
        pace = np.repeat([1, 0.15, 0.2], [count, count, len(tried)])
        leap = Schedule(-(-self.steps // 4), 1.5, 0.02, 0.5)
        _, gain = walker.walk(rung, np.r_[rows, rows, tried], starts, "leap", leap, pace=pace)
        known[rows] = np.maximum(known[rows], gain[: 2 * count].reshape(2, count).max(0))
        met = ~best.open[rung, tried]
        self.jumped[rung, tried] = met | (best.gain(rung, tried) > _JUMP * known[tried])
        self.bent[rung] |= self.jumped[rung]

    def step_back(self, ladder: np.ndarray) -> None:
        """Search each rung again from the winner above it, which may have found a higher peak."""
        worth = self.bent[ladder[:-1]] | self.jumped[ladder[1:]]
        places, rows = np.nonzero(self.best.open[ladder[:-1]] & worth)
        start = self._inside(ladder[places], rows, self.quick.winners(ladder[places + 1], rows))
        self.quick.walk(ladder[places], rows, start, "back", Schedule(self.steps // 4, 0.3, 0.02, 0.5), 1.0)

    def fill(self, ladder: np.ndarray) -> None:
        """Search all budgets that lie between two rungs at once, from the winners of those rungs."""
        walker, size, between = self.quick, self.quick.problem.ball.size, self.best.open
        between[ladder] = False
        rungs, rows = np.nonzero(between)
        below, above = (ladder[ladder.searchsorted(rungs) - back] for back in (1, 0))
        low, high = walker.winners(below, rows), walker.winners(above, rows)
        radius, least, most = (walker.radius(one, rows) for one in (rungs, below, above))
        share = (radius - least) / (most - least)
        line = torch.lerp(low, high, share)
        stretch = torch.lerp(size(low), size(high), share[:, 0]) / size(line).clamp_min(1e-30)
        walker.offer(rungs, rows, self._inside(rungs, rows, line * stretch[:, None]))
        bent = self.bent[above, rows]
        rungs, rows, low, high = rungs[bent], rows[bent], low[bent], high[bent]
        high = self._inside(rungs, rows, high)
        walker.offer(rungs, rows, high)
        # Where the two winners are on different peaks, the higher one's may lead only after a few steps.
        apart = (_cosine(low, high) < _BENT) & self.best.open[rungs, rows] & self.thorough
        walker.walk(
            rungs[apart], rows[apart], high[apart], "shrink", Schedule(self.steps // 8, 0.3, 0.1, 0.3)
        )
        walker.polish(rungs, rows, "fill", self.steps // 6 + 3)

    def finish(self) -> None:
        """Search the whole history where the ladder stalled, or where the old values matter."""
        best, walker = self.best, self.whole
        # A window that a larger budget did not help sits on a peak. Once, look for a higher one:
        # many small steps from zero that move old and recent values alike.
        again = self.stalled & (self.stalled.cumsum(0) == 1)
        again[-1] |= self.bent[-1] & ~self.jumped[-1] & self.thorough
        rungs, rows = np.nonzero(again & best.open)
        first, momentum = (0.3, 0.9) if self.thorough else (0.2, 0.8)
        crawl = Schedule(3 * self.steps // 2, first, 0.03, momentum)
        walker.walk(rungs, rows, 0 * best.delta(rungs, rows), "restart", crawl, 1e-6)
        lost = 1 - walker.steepness(self.clean) / walker.steepness(self.clean_gradient)
        unsettled = (again.cumsum(0) > 0) | (lost > _LOST).cpu().numpy()[:, 0]
        rungs, rows = np.nonzero(unsettled)
        walker.polish(rungs, rows, "finish", self.steps // 3)
