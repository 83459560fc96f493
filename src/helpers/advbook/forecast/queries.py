"""The attack on a forecaster that has no gradients: measure the slope by asking it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advbook.core.errors import InputError, whole_number
from advbook.forecast.best import Best
from advbook.forecast.estimators import Estimator
from advbook.forecast.problem import Problem

_STEPS = (0.125, 0.25, 0.5, 1.0, 4.0, 1000.0)  # shares of the radius; the last follows the slope alone


@dataclass(frozen=True)
class Queries:
    """Each round nudges every value up and down on common random numbers, then searches along the slope found.

    The first nudges are as large as the budget, so they also cross the steps of a tree.

    Attributes:
        budget: the most histories that the search shows the model, for each window and each ε. A round
            takes `2 * context + 8`, and the default allows four. Comparing and re-checking take up to 16 more.
        samples: paths drawn for each.
    """

    budget: int | None = None
    samples: int = 32

    def __post_init__(self) -> None:
        whole_number("samples", self.samples, least=2)

    def limit(self, context: int) -> int:
        """The query budget for a model that reads `context` values."""
        cost = self._cost(context)
        return 4 * cost if self.budget is None else whole_number("The query budget", self.budget, least=cost)

    @staticmethod
    def _cost(context: int) -> int:
        return 2 * context + len(_STEPS) + 2

    def search(
        self, problem: Problem, estimators: tuple[Estimator, ...], budgets: tuple[float, ...]
    ) -> Tensor:
        best, context = Best(problem, budgets), problem.units.shape[1]
        answered = ~best.open[0]
        for rung, radius in enumerate(budgets):
            if radius > 0 and len(rows := np.flatnonzero(best.open[rung])):
                point = best.delta(rung, rows)
                for turn in range(self.limit(context) // self._cost(context)):
                    point, moved = self._round(problem, rows, point, radius, turn)
                    answered[rows] |= moved
                best.offer(rung, rows, point, problem.gain(rows, point))
        if budgets[-1] > 0 and not answered.any():
            raise InputError(
                "No change to any value moved the statistic at all, so an attack would prove nothing. Check that "
                "the forecaster reads the history that it is given, or try larger budgets."
            )
        return best.winners(budgets)

    def _round(
        self, problem: Problem, rows: np.ndarray, point: Tensor, radius: float, turn: int
    ) -> tuple[Tensor, np.ndarray]:
        def ask(delta: Tensor) -> Tensor:
            return problem.value(rows, problem.constrain(rows, delta), self.samples, radius, turn)

        def nudge(lag: int) -> Tensor:
            change = torch.zeros_like(point)
            change[:, lag] = radius / (1 + 2 * turn)
            return change

        context, here = point.shape[1], ask(point)
        up, down = (
            torch.stack([ask(point + sign * nudge(i)) for i in range(context)], 1) for sign in (1, -1)
        )
        slope = (up - down).nan_to_num(0, 0, 0) * (problem.units[rows] > 0)
        # The best single nudge is a candidate too: across a step, the slope's direction may fall short.
        winner = torch.cat([up, down], 1).argmax(1)
        single = (
            torch.nn.functional.one_hot(winner % context, context) * (1 - 2 * (winner // context))[:, None]
        )
        if problem.region:  # toward the best point that the limits leave
            way = (problem.region[rows].best(slope, radius) - point) / radius
            moves = [way / 2**halvings for halvings in range(len(_STEPS))]
        else:
            moves = [share * problem.ball.steepest(problem.unblocked(rows, point, slope)) for share in _STEPS]
        moves.append(single / (1 + 2 * turn))
        candidates = [
            problem.settled(rows, problem.project(rows, point + radius * move, radius)) for move in moves
        ]
        choice = torch.stack([here, *map(ask, candidates)]).argmax(0)
        moved = ((up != here[:, None]) | (down != here[:, None])).any(1)
        return torch.stack([point, *candidates])[choice, np.arange(len(rows))], moved.cpu().numpy()
