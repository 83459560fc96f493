"""The smallest change that breaks a row, and the largest shift of a prediction, each by bisection."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from advbook.tabular.criteria import Passes
from advbook.tabular.search.state import Method, Search, distance

FINEST = 1e-9  # no smaller budget is tried: a row on a threshold is broken by the next float
MOST_UNDECIDED = 3  # budgets for one row
LEAST_SHIFT = 1e-6  # the first that is tried, as a share of the prediction
BEYOND = (1.1, 2, 1000)  # multiples of an undecided shift, at which a proof is tried again


@dataclass(frozen=True)
class Bisection:
    """Leaves each row its nearest example, and a `bound` that is within the share `precision` of its distance."""

    needs_gradients: ClassVar[bool] = False
    solver: Method
    precision: float

    def run(self, search: Search) -> None:
        for row in range(len(search.clean)):
            lower, upper, undecided, radius = 0.0, math.inf, list[float](), search.radius
            while True:
                self.solver.run(trial := replace(search.of(np.array([row])), radius=radius))
                if trial.broken[0]:
                    search.found[row], search.broken[row] = trial.found[0], True
                    upper = min(radius, float(distance(search.schema, search.ball, trial.found, trial.clean)))
                elif trial.safe[0]:
                    lower = radius
                else:
                    undecided.append(radius)
                # What lies between two undecided budgets is not worth a try, so the wider gap beside them is next.
                ends = [lower, *sorted(x for x in undecided if lower < x < upper), min(upper, search.radius)]
                low, high = min(ends[:2], ends[-2:], key=lambda gap: gap[0] / gap[1])
                if high <= max(low * (1 + self.precision), FINEST) or len(undecided) == MOST_UNDECIDED:
                    break
                radius = math.sqrt(low * high) if low else high / 8
            search.bound[row], search.safe[row] = lower, lower == search.radius


@dataclass(frozen=True)
class Farthest:
    """Leaves each row the example that moves its prediction most, and a `bound` on that shift if `method` proves one.

    The criterion must be `Passes`, in one direction, with each row's own prediction for its level.
    """

    method: Method
    precision: float
    proves: bool

    @property
    def needs_gradients(self) -> bool:
        return self.method.needs_gradients

    def run(self, search: Search) -> None:
        criterion = search.criterion
        assert isinstance(criterion, Passes)
        own, reached = criterion.reference[:, 0], torch.zeros_like(search.bound)
        failed = search.bound.fill_(math.inf).clone()

        def attempt(wanted: torch.Tensor, shifts: torch.Tensor) -> None:
            if not len(rows := wanted.nonzero()[:, 0]):
                return
            levels = Passes((own + criterion.signs * shifts)[rows, None], criterion.signs)
            self.method.run(trial := replace(search.of(rows.cpu().numpy()), criterion=levels))
            won, lost, safe = rows[trial.broken], rows[~trial.broken], rows[trial.safe]
            if len(won):
                search.found[won], search.broken[won] = trial.found[trial.broken], True
                reached[won] = (
                    (search.victim.predict(search.found[won]) - own[won]).abs().maximum(shifts[won])
                )
            failed[lost], search.bound[safe] = failed[lost].minimum(shifts[lost]), shifts[safe]

        attempt(~search.broken, LEAST_SHIFT * own.abs().where(own != 0, 1))
        while (wanted := search.broken & (failed > reached * (1 + self.precision))).any():
            attempt(wanted, (reached * failed).sqrt().minimum(4 * reached))
        for multiple in BEYOND if self.proves else ():
            attempt(search.bound > multiple * failed, multiple * failed.maximum(reached))
