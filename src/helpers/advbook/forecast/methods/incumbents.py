"""The winners so far among a search's candidates, and how they land on a target."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advbook.forecast.methods.problem import Problem


class Best:
    """The best perturbation of each window at each of the rising `radii`. A winner counts for larger ones too.

    A place is a pair of arrays: `rungs`, positions among the radii, and `rows`, positions in the batch.
    """

    def __init__(self, problem: Problem, radii: Sequence[float]) -> None:
        self.problem, self.radii, values = problem, np.array(radii), problem.batch.values
        self._delta, self._gain = (
            values.new_zeros(len(radii), *values.shape),
            np.zeros((len(radii), len(values))),
        )
        self._source = np.zeros(self._gain.shape, int)  # the rung that holds each place's winner
        # The least rung at which a candidate passed the target, and that candidate.
        self._met = np.where((problem.wanted > 0) & problem.units.any(-1).cpu().numpy(), len(radii), -1)
        self._far = torch.zeros_like(values)

    @property
    def open(self) -> np.ndarray:
        """Which places `(radii, W)` are still short of their target."""
        return np.arange(len(self.radii))[:, None] < self._met

    def gain(self, rungs: np.ndarray | int, rows: np.ndarray) -> np.ndarray:
        return self._gain[self._source[rungs, rows], rows]

    def delta(self, rungs: np.ndarray | int, rows: np.ndarray) -> Tensor:
        """The winners, or for a place that has met its target the candidate that passed it."""
        delta, past = self._delta[self._source[rungs, rows], rows], rungs >= self._met[rows]
        if past.any():
            delta[past] = self._far[rows[past]]
        return delta

    def offer(self, rungs: np.ndarray | int, rows: np.ndarray, delta: Tensor, gain: np.ndarray) -> None:
        """Keep those candidates for open places, each with its `gain`, that are better."""
        rungs, past = np.broadcast_to(rungs, rows.shape), gain >= self.problem.wanted[rows]
        order, leading = np.argsort(-gain, kind="stable"), np.zeros_like(past)  # among those for one place
        leading[order[np.unique((rungs * len(self._met) + rows)[order], return_index=True)[1]]] = True
        np.minimum.at(self._met, rows[past], rungs[past])
        if (first := leading & past & (rungs == self._met[rows])).any():
            self._far[rows[first]] = delta[first]
        better = leading & ~past & (gain > self.gain(rungs, rows))
        self._delta[rungs[better], rows[better]], self._gain[rungs[better], rows[better]] = (
            delta[better],
            gain[better],
        )
        leads = self._gain >= np.maximum.accumulate(self._gain)
        self._source = np.maximum.accumulate(leads * np.arange(len(self.radii))[:, None])

    def winners(self, budgets: Sequence[float]) -> Tensor:
        """The final perturbations `(budgets, W, context)`, for budgets that are among the radii or zero."""
        rows = np.flatnonzero((self._met >= 0) & (self._met < len(self.radii)))
        self._far[rows] = self._landed(rows)
        return torch.stack(
            [
                self.delta(int(self.radii.searchsorted(budget)), self.problem.rows) * (budget > 0)
                for budget in budgets
            ]
        )

    def _landed(self, rows: np.ndarray) -> Tensor:
        """Find the target on the line from the best point short of it to the one past it, by false position."""
        near, far = self._delta[self._source[self._met[rows], rows], rows], self._far[rows]
        wanted = self.problem.wanted[rows]
        if not len(rows):
            return far
        short, over = wanted - self.problem.gain(rows, near), self.problem.gain(rows, far) - wanted
        best, miss = far.clone(), np.minimum(np.abs(short), np.abs(over))
        best[np.abs(short) < np.abs(over)] = near[np.abs(short) < np.abs(over)]
        for attempt in range(12):
            if not len(left := np.flatnonzero((miss > 2e-3 * wanted) & (short > 0) & (over > 0))):
                break
            # Every third try halves the line, since false position crawls where the curve bends.
            share = np.full(len(left), 0.5) if attempt % 3 == 2 else short[left] / (short + over)[left]
            point = torch.lerp(near[left], far[left], near.new_tensor(share)[:, None])
            error = np.maximum(self.problem.gain(rows[left], point) - wanted[left], -1e300)
            past, nearer = error >= 0, np.abs(error) < miss[left]
            best[left[nearer]], miss[left[nearer]] = point[nearer], np.abs(error[nearer])
            far[left[past]], over[left[past]] = point[past], error[past]
            near[left[~past]], short[left[~past]] = point[~past], -error[~past]
        return best
