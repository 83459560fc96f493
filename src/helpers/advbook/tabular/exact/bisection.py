"""The smallest change that breaks a row, by bisection on the budget of a solver."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from advbook.tabular.search.state import Method, Search, distance

FINEST = 1e-9  # no smaller budget is tried: a row on a threshold is broken by the next float
MOST_UNDECIDED = 3  # budgets for one row


@dataclass(frozen=True)
class Bisection:
    """Leaves each row its nearest example, and a `floor` that is within the share `precision` of its distance."""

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
            search.floor[row], search.safe[row] = lower, lower == search.radius
