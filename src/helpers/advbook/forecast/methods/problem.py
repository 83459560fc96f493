"""Equation 9 for a batch of windows, as a search method sees it.

A method works on perturbations `(rows, context)` in the budget's units, where `rows` are positions
in the batch. It gets noisy gradients to follow, and one fixed set of samples to compare candidates on.
"""

import copy
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import Question
from advbook.forecast.inference.estimators import Estimator, Pathwise, differentiate
from advbook.forecast.inference.expectation import LEAST_EFFECTIVE_SAMPLES, estimate, refuse_unreliable
from advbook.forecast.inference.intervals import Estimates
from advbook.forecast.inference.noise import STRATIFIED
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.threats.limits import LimitedNorm, Limits
from advbook.forecast.threats.norms import Norm
from advbook.forecast.threats.region import Region

_ROUGH_SAMPLES = 16


class Problem:
    """`targets` `(W,)` is infinite for an attack in a direction. A gain is a move toward the target."""

    def __init__(
        self, question: Question, batch: Batch, norm: Norm, targets: np.ndarray, samples: int, seed: int
    ) -> None:
        self.question, self.batch, self.ball, self.samples, self.seed = (
            question,
            batch,
            norm.ball,
            samples,
            seed,
        )
        self.rows, self.unitless = np.arange(len(batch)), not norm.name.startswith("absolute")
        self._units, floor = norm.room(batch.windows, batch.rows)
        self.units, self.floor = map(batch.values.new_tensor, (self._units, floor))
        self.limits = norm.limits if isinstance(norm, LimitedNorm) else Limits()
        self.norm = norm
        self.region = self.bounds if self.limits.shape_the_ball else None
        self.responded = np.ones(len(batch), bool)  # a search by queries may find that a forecast never does
        clean = self._compare(batch, batch.values, samples)
        refuse_unreliable(clean, question, batch, 2 * samples)
        self.clean = clean.mean[0]
        self._few = min(_ROUGH_SAMPLES, samples) if question.steadied else samples
        self._rough_clean = (
            self._compare(batch, batch.values, self._few).mean[0] if self._few < samples else self.clean
        )
        self.side = np.where(targets < self.clean, -1.0, 1.0)
        self.wanted = np.abs(targets - self.clean)  # the gain that meets the target

    @cached_property
    def bounds(self) -> Region:
        """The threat model as a region, also where the floors are its only limits."""
        return Region.of(self.norm, self.limits, self.batch)

    @property
    def width(self) -> int:
        """How many values of a window a perturbation covers."""
        return self.units.shape[1]

    def constrain(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """The nearest perturbation that keeps each value above its floor, and within any cap."""
        return self.region[rows].clamp(delta) if self.region else torch.maximum(delta, self.floor[rows])

    def project(self, rows: np.ndarray, delta: Tensor, radius: Tensor | float) -> Tensor:
        """The nearest perturbation within `radius` and the limits, but for its rounding to ticks."""
        if self.region:
            return self.region[rows].project(delta, radius)
        return self.constrain(rows, self.ball.project(delta, radius))

    def settled(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """What the victim would be shown of `delta`. Slopes and gains are taken there."""
        return self.region[rows].settle(delta) if self.region else delta

    def without_region(self) -> "Problem":
        """The same problem, with no limit but which values may change."""
        free = copy.copy(self)
        free.region = None
        return free

    def unblocked(self, rows: np.ndarray, delta: Tensor, gradient: Tensor) -> Tensor:
        """`gradient` without the parts that push a value that is on its floor further down."""
        return gradient.masked_fill((delta <= self.floor[rows]) & (gradient < 0), 0)

    def _attacked(self, rows: np.ndarray, delta: Tensor) -> tuple[Batch, Tensor]:
        batch = self.batch[rows]
        if self.question.model.foreign:
            return batch, self._exactly(rows, delta)
        return batch, torch.addcmul(batch.values, delta, self.units[rows])

    @cached_property
    def _float64(self) -> list[Tensor]:
        """The clean values, their units, the least that each may become, and any tick."""
        windows, rows = self.batch.windows, self.batch.rows
        parts = windows.exact(rows), self._units, windows.lowest(rows), self.limits.ticks(windows, rows)
        return [self.bounds.low.new_tensor(part) for part in parts if part is not None]

    def _exactly(self, rows: np.ndarray, delta: Tensor) -> Tensor:
        """The history with its floors and whole ticks free of rounding, since a rule may test for equality."""
        clean, units, lowest, *ticks = (part[rows] for part in self._float64)
        change = delta * units
        for tick in ticks:
            whole = (change / tick).round() * tick
            change = whole.where((change - whole).abs() < 1e-6 * whole.abs(), change)
        return torch.maximum(clean + change, lowest).to(self.units)

    def _compare(self, batch: Batch, history: Tensor, samples: int) -> Estimates:
        keys = stream(batch.keys, self.seed, "compare")
        return estimate(self.question, batch, [history], keys, samples, STRATIFIED)

    def slope(
        self, estimator: Estimator, rows: np.ndarray, delta: Tensor, samples: int, *step: object
    ) -> tuple[Tensor, Tensor]:
        """The gain `(rows,)` and its gradient, on samples that belong to this `step` alone."""
        batch, history = self._attacked(rows, self.settled(rows, delta))
        keys = stream(batch.keys, self.seed, "search", *step)
        mean, gradient = differentiate(estimator, self.question, batch, history, keys, samples)
        side = mean.new_tensor(self.side[rows])
        gradient = (gradient * self.units[rows] * side[:, None]).nan_to_num_(0, 0, 0)
        return side * (mean - mean.new_tensor(self.clean[rows])), gradient

    def value(self, rows: np.ndarray, delta: Tensor, samples: int, *step: object) -> Tensor:
        """The statistic, signed toward the target, on the samples of one `step` of a search that has no gradients."""
        batch, history = self._attacked(rows, delta)
        keys, size = stream(batch.keys, self.seed, "search", *step), self.question.windows_per_chunk(samples)
        parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        with torch.no_grad():
            mean = torch.cat(
                [Pathwise()(self.question, batch[p], history[p], keys[p], samples) for p in parts]
            )
        return (mean * mean.new_tensor(self.side[rows])).nan_to_num(-np.inf, -np.inf, -np.inf)

    def _gain(self, rows: np.ndarray, delta: Tensor, samples: int, clean: np.ndarray) -> np.ndarray:
        found = self._compare(*self._attacked(rows, self.settled(rows, delta)), samples)
        sound = np.isfinite(found.mean[0])
        if self.question.conditional:
            sound &= found.effective_samples[0] >= LEAST_EFFECTIVE_SAMPLES
        return np.where(sound, self.side[rows] * (found.mean[0] - clean[rows]), -np.inf)

    def gain(self, rows: np.ndarray, delta: Tensor, rough: bool = False) -> np.ndarray:
        """The gain on the samples for comparing, and minus infinity where it cannot be estimated.

        A `rough` one takes fewer samples where the control variate allows, unless it comes close to the target.
        """
        if not rough or self._few == self.samples:
            return self._gain(rows, delta, self.samples, self.clean)
        gain = self._gain(rows, delta, self._few, self._rough_clean)
        if (close := np.abs(gain - self.wanted[rows]) < 0.1 * self.wanted[rows]).any():
            gain[close] = self._gain(rows[close], delta[close], self.samples, self.clean)
        return gain

    def merit(self, rows: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """By how much a gain shortens the distance to the target. Going past it counts against."""
        return np.minimum(gain, 2 * self.wanted[rows] - gain)

    def refuse_blind(self, gradients: list[Tensor]) -> None:
        """Stop where no estimator shows a way to go: an attack that cannot move would read as robustness."""
        blind = ~torch.stack(gradients).any(0).any(-1) & self.units.any(-1)
        if blind.any():
            window = self.batch.first(blind.cpu().numpy())
            raise InputError(
                f"The gradient for {window} is zero or not finite, so an attack would prove nothing. The "
                "statistic may be the same on every sample: use estimator='auto' with a built-in statistic "
                "such as LimitSell, which is smoothed. If the model blocks gradients, use method='queries'."
            )


class Method(Protocol):
    def search(
        self, problem: Problem, estimators: tuple[Estimator, ...], budgets: tuple[float, ...]
    ) -> Tensor:
        """The best perturbation found for each of the rising `budgets`, `(budgets, W, context)`."""
