"""The default attack within limits: start from the free attack's winner, and descend on what the limits leave."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.descent import Schedule, descend
from advbook.core.errors import InputError
from advbook.forecast.inference.estimators import Estimator
from advbook.forecast.methods.incumbents import Best
from advbook.forecast.methods.penalty import Penalty
from advbook.forecast.methods.problem import Method, Problem
from advbook.forecast.methods.projected import Projected
from advbook.forecast.threats.region import Region


def within_limits(method: Method, problem: Problem) -> Method:
    """The version of `method` that keeps to the problem's region."""
    if (region := problem.region) is None:
        return method
    if isinstance(method, Penalty) and (region.points is not None or region.weights is not None):
        raise InputError(
            "The penalty method cannot keep to points or keep_total: its optimiser moves all values alike, so "
            "little would be left of its steps, and the model would look robust. Use method='projected'."
        )
    return _Confined(method) if isinstance(method, Projected) else method


@dataclass(frozen=True)
class _Confined:
    """Limits that do not bind cost nothing, since the winner without them is a candidate."""

    free: Projected

    def search(
        self, problem: Problem, estimators: tuple[Estimator, ...], budgets: tuple[float, ...]
    ) -> Tensor:
        winners, best = (
            self.free.search(problem.without_region(), estimators, budgets),
            Best(problem, budgets),
        )
        steps = self.free.effort(problem.question.model)
        walks = [
            _Walk(problem, best, one, self.free.samples or one.enough(problem.question)) for one in estimators
        ]
        for rung in np.flatnonzero(budgets).tolist():
            for walk in walks:
                walk.rise(rung, winners[rung], steps)
        return best.winners(budgets)


class _Walk:
    """One estimator's search."""

    def __init__(self, problem: Problem, best: Best, estimator: Estimator, samples: int) -> None:
        assert problem.region is not None
        self.problem, self.region, self.best = problem, problem.region, best
        self.estimator, self.samples = estimator, samples
        zero = torch.zeros_like(problem.units)
        self.clean_gradient = problem.slope(estimator, problem.rows, zero, 16 * samples, "clean")[1]

    def rise(self, rung: int, winner: Tensor, steps: int) -> None:
        """Offer candidates for the budget at `rung`, where the free attack found `winner`."""
        best, region, radius = self.best, self.region, float(self.best.radii[rung])
        starts = [
            region.project(winner, radius),
            *(region.best(g, radius) for g in (self.clean_gradient, winner)),
        ]
        if region.points is not None:
            starts += self._scanned(radius, winner, steps)
        for start in starts:
            self._offer(rung, self.problem.rows, start)
        # Long steps can swap the points that change. Short ones then polish the best choice.
        leap, polish = Schedule(steps - steps // 2, 1.0, 0.02, 0.3), Schedule(steps // 2, 0.2, 0.01, 0.5)
        for schedule in (leap, polish):
            if len(rows := np.flatnonzero(best.open[rung])):
                start, part = best.delta(rung, rows), region[rows]
                if schedule is polish and region.points is not None:
                    part = part.only(start != 0)
                self._descend(rung, rows, part, start, schedule)

    def _offer(self, rung: int, rows: np.ndarray, delta: Tensor) -> None:
        if len(live := np.flatnonzero(self.best.open[rung, rows])):
            rows, radius = rows[live], self.region.low.new_full((len(live), 1), self.best.radii[rung])
            # With the whole radius to spend, a tick up can be paid for by a tick down.
            delta = self.region[rows].rounded(delta[live], radius)
            self.best.offer(rung, rows, delta, self.problem.gain(rows, delta, rough=True))

    def _descend(
        self, rung: int, rows: np.ndarray, region: Region, start: Tensor, schedule: Schedule
    ) -> None:
        """Each step heads for the region's best point under the gradient there, as Frank and Wolfe's does.

        A step along the gradient itself would be spent on values that are already at their cap.
        """
        mean, jumps = torch.zeros_like(start), region.points is not None or region.grain is not None
        radius = float(self.best.radii[rung])

        def downhill(delta: Tensor, step: int) -> Tensor:
            # Where points and ticks come and go, the last step need not be the best.
            if jumps and step % 6 == 5:
                self._offer(rung, rows, delta)
            _, gradient = self.problem.slope(
                self.estimator, rows, delta, self.samples, radius, schedule, step
            )
            return delta - region.best(mean.lerp_(gradient, 0.5), radius)

        reach = L2().size(region.best(self.clean_gradient[rows], radius))[:, None]
        end = descend(downhill, start, np.inf, L2(), schedule, lambda d: region.project(d, radius), reach)
        self._offer(rung, rows, end)

    def _scanned(self, radius: float, winner: Tensor, count: int) -> list[Tensor]:
        """Starts from moving each of `count` likely values alone: a few large changes go where no gradient sees."""
        problem, region, zero = self.problem, self.region, torch.zeros_like(winner)
        assert region.points is not None
        likely = L2().steepest(self.clean_gradient).abs() + L2().steepest(winner).abs()
        size = radius / region.points**0.5 if isinstance(region.ball, L2) else radius
        rows, starts = problem.rows, []
        clean = problem.value(rows, zero, self.samples, "scan")[:, None]
        for share in (1, 0.3):
            gains, moves = zero.clone(), zero.clone()
            for column in likely.topk(min(count, zero.shape[1])).indices.T:
                for side in (1, -1):
                    move = region.clamp(zero.scatter(-1, column[:, None], side * share * size))
                    gain = (problem.value(rows, move, self.samples, "scan")[:, None] - clean).where(
                        move != 0, 0
                    )
                    moves, gains = move.where(gain > gains, moves), torch.maximum(gain, gains)
            starts.append(region.best(gains * moves.sign(), share * radius))
        return starts
