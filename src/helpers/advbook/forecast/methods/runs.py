"""Descents for the default attack. Each row has its own window and radius, and stops when it has converged."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.descent import Schedule, descend
from advbook.forecast.inference.estimators import Estimator, Pathwise
from advbook.forecast.methods.incumbents import Best
from advbook.forecast.methods.problem import Problem

_UNIT = L2().steepest
Rungs = np.ndarray | int
_PAST = 1.05  # times the gain that meets the target
_ALIGNED = 0.985  # of the most that the gradient promises anywhere in the ball


@dataclass(frozen=True)
class Walker:
    """It follows one estimator on `problem`, and offers what it finds to `best`."""

    problem: Problem
    best: Best
    estimator: Estimator
    samples: int
    clean_gradient: Tensor

    def radius(self, rungs: Rungs, rows: np.ndarray) -> Tensor:
        return self.problem.units.new_tensor(self.best.radii[np.broadcast_to(rungs, rows.shape)])[:, None]

    def steepness(self, gradient: Tensor) -> Tensor:
        """What a move of norm 1 gains along `gradient`, `(rows, 1)`."""
        return (gradient * self.problem.ball.steepest(gradient)).sum(-1, keepdim=True)

    def probe(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """The gradient on a few samples that are the same at every call."""
        return self.problem.slope(self.estimator, rows, delta, self.samples, "probe")[1]

    def offer(self, rungs: Rungs, rows: np.ndarray, delta: Tensor) -> np.ndarray:
        """Enter `delta` for those places, and return its gain."""
        if not len(rows):
            return np.zeros(0)
        whole = torch.nn.functional.pad(delta, (self.best.problem.width - self.problem.width, 0))
        gain = self.problem.gain(rows, delta, rough=True)
        self.best.offer(rungs, rows, whole, gain)
        return gain

    def winners(self, rungs: Rungs, rows: np.ndarray) -> Tensor:
        return self.best.delta(rungs, rows)[:, -self.problem.width :].contiguous()

    def polish(self, rungs: Rungs, rows: np.ndarray, stage: str, steps: int) -> None:
        """Take short steps from the winners at those places that are still open."""
        rungs = np.broadcast_to(rungs, rows.shape)
        rungs, rows = (part[self.best.open[rungs, rows]] for part in (rungs, rows))
        self.walk(rungs, rows, self.winners(rungs, rows), stage, Schedule(steps, 0.2, 0.02, 0.7), 1.0)

    def _reach(self, rungs: Rungs, rows: np.ndarray, radius: Tensor) -> Tensor:
        """How far a gradient stays true: twice the distance at which the clean slope would give the gain so far."""
        slope = self.steepness(self.clean_gradient[rows])
        reach = 2 * slope.new_tensor(self.best.gain(rungs, rows))[:, None] / slope
        return reach.nan_to_num(np.inf).clamp(0.03 * radius, radius)

    def walk(
        self,
        rungs: Rungs,
        rows: np.ndarray,
        start: Tensor,
        stage: str,
        schedule: Schedule,
        damping: float | None = None,
        pace: np.ndarray | float = 1.0,
    ) -> tuple[Tensor, np.ndarray]:
        """Descend from `start` in shares of `pace` times the radius. Offer the end, and return it with its gain.

        With `damping` the steps are shorter, and each value's gradient is divided by its running size, as in
        RMSprop, plus that share of the mean size. Values with faint gradients then move too.
        """
        if not (len(rows) and schedule.steps):
            return start, np.full(len(rows), -np.inf)
        problem, squares = self.problem, torch.zeros_like(start)
        radius = self.radius(rungs, rows)
        reach = radius if damping is None else self._reach(rungs, rows, radius)
        reach = reach * reach.new_tensor(pace).reshape(-1, 1)
        # Only with the control variate do a step's few samples tell that the target has been passed.
        sure = problem.question.steadied and isinstance(self.estimator, Pathwise)
        goal, moving = _PAST * problem.wanted[rows], np.arange(len(rows))
        label = stage, rungs if isinstance(rungs, int | np.integer) else ""

        def downhill(delta: Tensor, step: int) -> Tensor | None:
            nonlocal moving
            whole = len(moving) == len(rows)
            gain, gradient = problem.slope(
                self.estimator, rows[moving], delta if whole else delta[moving], self.samples, *label, step
            )
            if not whole:
                gradient = torch.zeros_like(delta).index_copy_(
                    0, torch.as_tensor(moving, device=delta.device), gradient
                )
            gradient = problem.unblocked(rows, delta, gradient)
            ahead = (self.steepness(gradient) * radius)[:, 0]
            done = ((gradient * delta).sum(-1) > _ALIGNED * ahead).cpu().numpy()[moving]
            if sure:
                done |= gain.cpu().numpy() > goal[moving]
            if done.any():
                reach[moving[done]], moving = 0, moving[~done]
                if not len(moving):
                    return None
            if isinstance(problem.ball, L2):
                # What points out of the ball would be projected away, so a step is spent along its surface.
                outward = delta * ((problem.ball.size(delta)[:, None] > 0.98 * radius) / radius)
                gradient = gradient - outward * (gradient * outward).sum(-1, keepdim=True).clamp_min(0)
            if damping is None:
                return -gradient
            gradient = _UNIT(gradient)
            squares.lerp_(gradient**2, 0.2)
            return -gradient * (squares + damping * squares.mean(-1, keepdim=True) + 1e-30).rsqrt()

        end = descend(
            downhill, start, radius, problem.ball, schedule, partial(problem.constrain, rows), reach
        )
        return end, self.offer(rungs, rows, end)
