"""The default attack's PGD runs. Each row has its own window and radius, and stops when it has converged."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.descent import descend
from advbook.forecast.inference.estimators import Estimator, Pathwise
from advbook.forecast.methods.incumbents import Incumbents
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.settings import SearchSettings, Stage

Indices = np.ndarray | int  # among the incumbents' radii


@dataclass(frozen=True)
class Gradients:
    """Where a search gets its gradients: an estimator, its samples, and its gradient at the `clean` history."""

    estimator: Estimator
    samples: int
    clean: Tensor


@dataclass(frozen=True)
class Runs:
    """It follows the `source` of gradients on `problem`, and offers what it finds to `best`."""

    problem: Problem
    best: Incumbents
    source: Gradients
    settings: SearchSettings

    def radius(self, indices: Indices, rows: np.ndarray) -> Tensor:
        return self.problem.units.new_tensor(self.best.radii[np.broadcast_to(indices, rows.shape)])[:, None]

    def dual_norm(self, gradient: Tensor) -> Tensor:
        """What the best move of norm 1 gains along `gradient`, `(rows, 1)`."""
        return (gradient * self.problem.ball.steepest(gradient)).sum(-1, keepdim=True)

    def gradient(self, rows: np.ndarray, delta: Tensor, *step: object) -> tuple[Tensor, Tensor]:
        return self.problem.gradient(self.source.estimator, rows, delta, self.source.samples, *step)

    def probe(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """The gradient on a few samples that are the same at every call."""
        return self.gradient(rows, delta, "probe")[1]

    def offer(self, indices: Indices, rows: np.ndarray, delta: Tensor) -> np.ndarray:
        """Offer `delta` as an incumbent, and return its gain."""
        if not len(rows):
            return np.zeros(0)
        whole = torch.nn.functional.pad(delta, (self.best.problem.width - self.problem.width, 0))
        gain = self.problem.gain(rows, delta, rough=True)
        self.best.offer(indices, rows, whole, gain)
        return gain

    def incumbents(self, indices: Indices, rows: np.ndarray) -> Tensor:
        return self.best.delta(indices, rows)[:, -self.problem.width :].contiguous()

    def improve(self, stage: Stage, indices: Indices, rows: np.ndarray) -> None:
        """`run` from those incumbents that are still short of their target."""
        indices = np.broadcast_to(indices, rows.shape)
        indices, rows = (part[self.best.open[indices, rows]] for part in (indices, rows))
        self.run(stage, indices, rows, self.incumbents(indices, rows))

    def _trust_radius(self, indices: Indices, rows: np.ndarray, radius: Tensor) -> Tensor:
        """Twice the distance at which the clean gradient would give the gain so far."""
        rate = self.dual_norm(self.source.clean[rows])
        distance = 2 * rate.new_tensor(self.best.gain(indices, rows))[:, None] / rate
        return distance.nan_to_num(np.inf).clamp(self.settings.least_step * radius, radius)

    def run(
        self, stage: Stage, indices: Indices, rows: np.ndarray, start: Tensor, scale: np.ndarray | float = 1.0
    ) -> tuple[Tensor, np.ndarray]:
        """PGD from `start`, with steps times `scale`. Offer its end, and return that with its gain."""
        problem, settings, schedule = self.problem, self.settings, stage.schedule(self.settings.steps)
        if not (len(rows) and schedule.steps):
            return start, np.full(len(rows), -np.inf)
        radius, squares = self.radius(indices, rows), torch.zeros_like(start)
        length = radius if stage.damping is None else self._trust_radius(indices, rows, radius)
        length = length * length.new_tensor(scale).reshape(-1, 1)
        # Only with the control variate do a step's few samples tell that the target has been passed.
        precise = problem.estimand.controlled and isinstance(self.source.estimator, Pathwise)
        goal, active = settings.overshoot * problem.distance[rows], np.arange(len(rows))
        label = stage.label, indices if isinstance(indices, int | np.integer) else ""

        def loss_gradient(delta: Tensor, step: int) -> Tensor | None:
            nonlocal active
            everyone = len(active) == len(rows)
            gain, gradient = self.gradient(rows[active], delta if everyone else delta[active], *label, step)
            if not everyone:
                places = torch.as_tensor(active, device=delta.device)
                gradient = torch.zeros_like(delta).index_copy_(0, places, gradient)
            gradient = problem.feasible(rows, delta, gradient)
            most = (self.dual_norm(gradient) * radius)[:, 0]
            done = ((gradient * delta).sum(-1) > settings.converged * most).cpu().numpy()[active]
            if precise:
                done |= gain.cpu().numpy() > goal[active]
            if done.any():
                length[active[done]], active = 0, active[~done]
                if not len(active):
                    return None
            if isinstance(problem.ball, L2):
                # What points out of the ball would be projected away, so a step is spent along its surface.
                normal = delta * ((problem.ball.size(delta)[:, None] > settings.on_surface * radius) / radius)
                gradient = gradient - normal * (gradient * normal).sum(-1, keepdim=True).clamp_min(0)
            if stage.damping is None:
                return -gradient
            gradient = L2().steepest(gradient)  # RMSprop lets values with faint gradients move too
            squares.lerp_(gradient**2, settings.decay)
            return -gradient * (squares + stage.damping * squares.mean(-1, keepdim=True) + 1e-30).rsqrt()

        end = descend(
            loss_gradient, start, radius, problem.ball, schedule, partial(problem.clamp, rows), length
        )
        return end, self.offer(indices, rows, end)
