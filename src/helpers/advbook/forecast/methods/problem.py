"""Equation 9 for a batch of windows, as a search method sees it.

A method works on perturbations `(rows, width)` of the held values, in the budget's units. `rows` are positions in
the batch. It gets stochastic gradients to follow, and one fixed set of samples on which to compare candidates.
"""

import copy
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.estimators import Estimator, Estimators
from advbook.forecast.inference.expectation import LEAST_EFFECTIVE_SAMPLES, refuse_unreliable
from advbook.forecast.inference.intervals import Estimates
from advbook.forecast.inference.noise import STRATIFIED
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.threats.region import Region
from advbook.forecast.threats.threat_model import ThreatModel

_ROUGH_SAMPLES = 16


class Problem:
    """An objective, a threat model and a target for each window. A *gain* is the statistic's move toward its target.

    Attributes:
        clean: the statistic's clean expectation.
        side, distance: the sign and the size of the way to the target. An attack in a direction has an infinite one.
        constrained: whether a search must project onto the `region`, and not only onto the ball and the floors.
        responded: False where a search by queries found that the forecast never moves.
    """

    def __init__(
        self, objective: Objective, threat: ThreatModel, targets: np.ndarray, samples: int, seed: int
    ) -> None:
        self.objective, self.threat, self.samples, self.seed = objective, threat, samples, seed
        self.ball, self.constrained = threat.norm.ball, threat.limits.constrain_the_ball
        self.units, self.floor = map(self.batch.values.new_tensor, (threat.units, threat.floor))
        self.rows, self.responded = np.arange(len(targets)), np.ones(len(targets), bool)
        clean = self._compare(self.rows, self.batch.clean, samples)
        refuse_unreliable(clean, objective, 2 * samples)
        self.clean = self._rough_clean = clean.mean[0]
        self._rough = self.estimand.controlled and self.estimand.sampling.random and samples > _ROUGH_SAMPLES
        if self._rough:
            self._rough_clean = self._compare(self.rows, self.batch.clean, _ROUGH_SAMPLES).mean[0]
        self.side, self.distance = np.where(targets < self.clean, -1.0, 1.0), np.abs(targets - self.clean)

    def unconstrained(self) -> "Problem":
        """The same problem, with no limit but which values may change."""
        free = copy.copy(self)
        free.constrained = False
        return free

    @property
    def estimand(self) -> Estimand:
        return self.objective.estimand

    @property
    def batch(self) -> Batch:
        return self.objective.batch

    @property
    def region(self) -> Region:
        return self.threat.region

    @property
    def width(self) -> int:
        """How many values of a window a perturbation covers."""
        return self.units.shape[1]

    def clamp(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """The nearest perturbation that keeps each value above its floor, and within any cap."""
        return self.region[rows].clamp(delta) if self.constrained else torch.maximum(delta, self.floor[rows])

    def project(self, rows: np.ndarray, delta: Tensor, radius: Tensor | float) -> Tensor:
        """The nearest perturbation within `radius` and the limits, but for its rounding to ticks."""
        if self.constrained:
            return self.region[rows].project(delta, radius)
        return self.clamp(rows, self.ball.project(delta, radius))

    def feasible(self, rows: np.ndarray, delta: Tensor, gradient: Tensor) -> Tensor:
        """`gradient` without the parts that push a value that is on its floor further down."""
        return gradient.masked_fill((delta <= self.floor[rows]) & (gradient < 0), 0)

    def _held(self, rows: np.ndarray, delta: Tensor, discretised: bool = True) -> Tensor:
        if discretised and self.constrained:
            delta = self.region[rows].discretised(delta)
        if self.estimand.model.external:  # it may test a value for equality
            return self.threat.probe(rows, delta.to(self.units))
        return torch.addcmul(self.batch.clean[rows], delta, self.units[rows])

    def _compare(self, rows: np.ndarray, held: Tensor, samples: int) -> Estimates:
        keys = stream(self.batch.keys[rows], self.seed, "compare")
        return self.objective[rows].estimate([held], keys, samples, STRATIFIED)

    def gradient(
        self, estimator: Estimator, rows: np.ndarray, delta: Tensor, samples: int, *step: object
    ) -> tuple[Tensor, Tensor]:
        """The gain `(rows,)` and its gradient in the budget's units, on samples of this `step` alone."""
        keys = stream(self.batch.keys[rows], self.seed, "search", *step)
        mean, gradient = self.objective[rows].gradient(estimator, self._held(rows, delta), keys, samples)
        side = mean.new_tensor(self.side[rows])
        gradient = (gradient * self.units[rows] * side[:, None]).nan_to_num_(0, 0, 0)
        return side * (mean - mean.new_tensor(self.clean[rows])), gradient

    def value(self, rows: np.ndarray, delta: Tensor, samples: int, *step: object) -> Tensor:
        """The statistic, signed toward the target, on samples of this `step` alone. `delta` need not be allowed."""
        keys = stream(self.batch.keys[rows], self.seed, "search", *step)
        mean = self.objective[rows].value(self._held(rows, delta, discretised=False), keys, samples)
        return (mean * mean.new_tensor(self.side[rows])).nan_to_num(-np.inf, -np.inf, -np.inf)

    def _gain(self, rows: np.ndarray, delta: Tensor, samples: int, clean: np.ndarray) -> np.ndarray:
        found = self._compare(rows, self._held(rows, delta), samples)
        reliable = np.isfinite(found.mean[0])
        if self.estimand.conditional:
            reliable &= found.effective_samples[0] >= LEAST_EFFECTIVE_SAMPLES
        return np.where(reliable, self.side[rows] * (found.mean[0] - clean[rows]), -np.inf)

    def gain(self, rows: np.ndarray, delta: Tensor, rough: bool = False) -> np.ndarray:
        """The gain on the samples for comparing, and minus infinity where it cannot be estimated.

        A `rough` one takes fewer samples where the control variate allows, unless it comes close to the target.
        """
        if not (rough and self._rough):
            return self._gain(rows, delta, self.samples, self.clean)
        gain = self._gain(rows, delta, _ROUGH_SAMPLES, self._rough_clean)
        if (close := np.abs(gain - self.distance[rows]) < 0.1 * self.distance[rows]).any():
            gain[close] = self._gain(rows[close], delta[close], self.samples, self.clean)
        return gain

    def merit(self, rows: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """By how much a gain shortens the distance to the target. Going past the target counts against it."""
        return np.minimum(gain, 2 * self.distance[rows] - gain)

    def refuse_zero_gradient(self, estimators: Estimators, gradients: Sequence[Tensor] = ()) -> None:
        """Stop where every estimator's gradient is zero: an attack that cannot move would read as robustness.

        `gradients` are theirs at the clean history, if those are known.
        """
        zero = torch.zeros_like(self.units)
        gradients = gradients or [self.gradient(one, self.rows, zero, 1000, "clean")[1] for one in estimators]
        flat = ~torch.stack(list(gradients)).any(0).any(-1) & self.units.any(-1)
        if flat.any():
            raise InputError(
                f"The gradient for {self.batch.first(flat.cpu().numpy())} is zero or not finite, so an attack would "
                "prove nothing. The statistic may be the same on every sample: use estimator='auto' with a built-in "
                "statistic such as LimitSell, which is smoothed. If the model blocks gradients, use method='queries'."
            )


class Method(Protocol):
    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> Tensor:
        """The best perturbation found for each of the rising `budgets`, `(budgets, W, context)`."""
