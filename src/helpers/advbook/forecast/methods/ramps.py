"""Starts that spend the whole budget on the last few values.

A forecaster may take a sudden change for a new regime, and then moves far more than its slope suggests.
No gradient near the clean history points to such a cliff.
"""

import numpy as np
import torch
from torch import Tensor

from advbook.core.descent import Schedule
from advbook.forecast.methods.runs import Walker

_LENGTHS = (2, 4, 8, 16)


def best_burst(walker: Walker, rung: int, rows: np.ndarray, steps: int) -> Tensor:
    """For each of `rows`, the ramp over its last movable values that gains most after a trial of `steps`."""
    problem, tiled = walker.problem, np.tile(rows, len(_LENGTHS))
    if not len(rows):
        return problem.units[rows]
    movable = problem.units[rows] > 0
    age = movable.flip(-1).cumsum(-1).flip(-1) - 1
    ramps = torch.cat([(length - age).clamp_min(0) * movable for length in _LENGTHS]).to(problem.units)
    up = walker.radius(rung, tiled) * problem.ball.steepest(ramps)
    down = problem.constrain(tiled, -up)
    values = problem.value(np.tile(tiled, 2), torch.cat([up, down]), max(walker.samples // 2, 2), "burst")
    better, side = values.view(2, -1).max(0)
    starts, gains = up.where(side[:, None] == 0, down), better.cpu().numpy()
    if steps:
        starts, gains = walker.walk(rung, tiled, starts, "trial", Schedule(steps, 0.3, 0.2, 0.4))
    return starts[gains.reshape(-1, len(rows)).argmax(0) * len(rows) + np.arange(len(rows))]
