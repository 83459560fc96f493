"""Constrained PGD: the default attack within limits, warm-started from the solutions without them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.descent import Schedule, descend
from advbook.forecast.methods.incumbents import Incumbents
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.runs import Gradients, Runs
from advbook.forecast.methods.settings import SearchSettings
from advbook.forecast.threats.region import Region


def constrained(
    problem: Problem,
    sources: list[Gradients],
    budgets: tuple[float, ...],
    settings: SearchSettings,
    free: Tensor,
) -> Tensor:
    """The solutions within the limits. Limits that do not bind cost nothing, since the `free` ones are candidates."""
    best = Incumbents(problem, budgets)
    for index in np.flatnonzero(budgets).tolist():
        for source in sources:
            _ConstrainedRuns(problem, best, source, settings).search(index, free[index])
    return best.solutions(budgets)


@dataclass(frozen=True)
class _ConstrainedRuns(Runs):
    def search(self, index: int, free: Tensor) -> None:
        """Offer candidates for the budget at `index`, whose solution without the limits is `free`."""
        best, region, radius = self.best, self.problem.region, float(self.best.radii[index])
        starts = [region.project(free, radius)]
        starts += [region.maximiser(direction, radius) for direction in (self.source.clean, free)]
        if region.points is not None:
            starts += self._single_values(radius, free)
        for start in starts:
            self._offer_rounded(index, self.problem.rows, start)
        for stage in (self.settings.swap, self.settings.settle):
            if len(rows := np.flatnonzero(best.open[index])):
                start, part = best.delta(index, rows), region[rows]
                if stage is self.settings.settle and region.points is not None:
                    part = part.only(start != 0)
                self._frank_wolfe(index, rows, part, start, stage.schedule(self.settings.steps))

    def _offer_rounded(self, index: int, rows: np.ndarray, delta: Tensor) -> None:
        if len(kept := np.flatnonzero(self.best.open[index, rows])):
            # With the whole radius to spend, a tick up can be paid for by a tick down.
            region = self.problem.region[rows[kept]]
            radius = region.low.new_full((len(kept), 1), self.best.radii[index])
            self.offer(index, rows[kept], region.rounded(delta[kept], radius))

    def _frank_wolfe(
        self, index: int, rows: np.ndarray, region: Region, start: Tensor, schedule: Schedule
    ) -> None:
        """Each step heads for the region's best point under the gradient there.

        A step along the gradient itself would be spent on values that are already at their cap.
        """
        mean, discrete = torch.zeros_like(start), region.points is not None or region.tick is not None
        radius, settings = float(self.best.radii[index]), self.settings

        def loss_gradient(delta: Tensor, step: int) -> Tensor:
            if discrete and (step + 1) % settings.offer_every == 0:  # the last step need not be the best
                self._offer_rounded(index, rows, delta)
            mean.lerp_(self.gradient(rows, delta, radius, schedule, step)[1], settings.averaging)
            return delta - region.maximiser(mean, radius)

        length = L2().size(region.maximiser(self.source.clean[rows], radius))[:, None]
        end = descend(
            loss_gradient, start, np.inf, L2(), schedule, lambda d: region.project(d, radius), length
        )
        self._offer_rounded(index, rows, end)

    def _single_values(self, radius: float, free: Tensor) -> list[Tensor]:
        """Starts from moving each likely value alone: a few large changes reach where no gradient points."""
        problem, region, zero = self.problem, self.problem.region, torch.zeros_like(free)
        assert region.points is not None
        likely = L2().steepest(self.source.clean).abs() + L2().steepest(free).abs()
        size = radius / region.points**0.5 if isinstance(region.ball, L2) else radius

        def value(delta: Tensor) -> Tensor:
            return problem.value(problem.rows, delta, self.source.samples, "scan")[:, None]

        clean, starts = value(zero), []
        for share in self.settings.scan_sizes:
            gains, moves = zero, zero
            for column in likely.topk(min(self.settings.steps, problem.width)).indices.T:
                for side in (1, -1):
                    move = region.clamp(zero.scatter(-1, column[:, None], side * share * size))
                    gain = (value(move) - clean).where(move != 0, 0)
                    moves, gains = move.where(gain > gains, moves), torch.maximum(gain, gains)
            starts.append(region.maximiser(gains * moves.sign(), share * radius))
        return starts
