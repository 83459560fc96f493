"""The best candidates of a search so far, and the line search that puts them on a target."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advbook.forecast.methods.problem import Problem


class Incumbents:
    """The best perturbation of each window at each of the rising `radii`. One counts for larger radii too.

    Methods take pairs of `indices`, positions among the radii, and `rows`, positions in the batch.
    """

    def __init__(self, problem: Problem, radii: Sequence[float]) -> None:
        self.problem, self.radii, values = problem, np.array(radii), problem.units
        self._delta = values.new_zeros(len(radii), *values.shape)
        self._gain = np.zeros((len(radii), len(values)))
        self._source = np.zeros(self._gain.shape, int)  # the radius index that holds each incumbent
        # The least radius index at which a candidate passed the target, and that candidate.
        self._met = np.where((problem.distance > 0) & problem.units.any(-1).cpu().numpy(), len(radii), -1)
        self._past = torch.zeros_like(values)

    @property
    def open(self) -> np.ndarray:
        """Which pairs `(radii, W)` are still short of their target."""
        return np.arange(len(self.radii))[:, None] < self._met

    def gain(self, indices: np.ndarray | int, rows: np.ndarray) -> np.ndarray:
        return self._gain[self._source[indices, rows], rows]

    def delta(self, indices: np.ndarray | int, rows: np.ndarray) -> Tensor:
        """The incumbents, or for a pair that has met its target the candidate that passed it."""
        delta, past = self._delta[self._source[indices, rows], rows], indices >= self._met[rows]
        if past.any():
            delta[past] = self._past[rows[past]]
        return delta

    def offer(self, indices: np.ndarray | int, rows: np.ndarray, delta: Tensor, gain: np.ndarray) -> None:
        """Keep those candidates for open pairs, each with its `gain`, that are better."""
        indices, past = np.broadcast_to(indices, rows.shape), gain >= self.problem.distance[rows]
        order, leading = np.argsort(-gain, kind="stable"), np.zeros_like(past)  # among those for one pair
        leading[order[np.unique((indices * len(self._met) + rows)[order], return_index=True)[1]]] = True
        np.minimum.at(self._met, rows[past], indices[past])
        if (first := leading & past & (indices == self._met[rows])).any():
            self._past[rows[first]] = delta[first]
        better = leading & ~past & (gain > self.gain(indices, rows))
        self._delta[indices[better], rows[better]] = delta[better]
        self._gain[indices[better], rows[better]] = gain[better]
        leads = self._gain >= np.maximum.accumulate(self._gain)
        self._source = np.maximum.accumulate(leads * np.arange(len(self.radii))[:, None])

    def solutions(self, budgets: Sequence[float]) -> Tensor:
        """The final perturbations `(budgets, W, context)`, for budgets that are among the radii or zero."""
        rows = np.flatnonzero((self._met >= 0) & (self._met < len(self.radii)))
        self._past[rows] = self._on_target(rows)
        indices = self.radii.searchsorted(budgets).tolist()
        found = [self.delta(index, self.problem.rows) for index in indices]
        return torch.stack([delta * (budget > 0) for delta, budget in zip(found, budgets, strict=True)])

    def _on_target(self, rows: np.ndarray) -> Tensor:
        """Find the target on the line from the best point short of it to the one past it, by false position."""
        near, far = self._delta[self._source[self._met[rows], rows], rows], self._past[rows]
        distance = self.problem.distance[rows]
        if not len(rows):
            return far
        short, over = distance - self.problem.gain(rows, near), self.problem.gain(rows, far) - distance
        best, miss = far.clone(), np.minimum(np.abs(short), np.abs(over))
        best[np.abs(short) < np.abs(over)] = near[np.abs(short) < np.abs(over)]
        for attempt in range(12):
            if not len(left := np.flatnonzero((miss > 2e-3 * distance) & (short > 0) & (over > 0))):
                break
            # Every third try halves the line, since false position is slow on a curve.
            share = np.full(len(left), 0.5) if attempt % 3 == 2 else short[left] / (short + over)[left]
            point = torch.lerp(near[left], far[left], near.new_tensor(share)[:, None])
            error = np.maximum(self.problem.gain(rows[left], point) - distance[left], -1e300)
            past, nearer = error >= 0, np.abs(error) < miss[left]
            best[left[nearer]], miss[left[nearer]] = point[nearer], np.abs(error[nearer])
            far[left[past]], over[left[past]] = point[past], error[past]
            near[left[~past]], short[left[~past]] = point[~past], -error[~past]
        return best
