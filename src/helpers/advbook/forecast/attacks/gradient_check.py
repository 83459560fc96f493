"""The check that an external model's autograd gradient is its true one.

A gradient that is cut in part, by `detach` or by rounding, is not zero. It leads a search astray, and
the model then looks robust.
"""

import copy

import numpy as np
import torch

from advbook.core.errors import InputError
from advbook.core.seeds import stream, uniform
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.estimators import Pathwise
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.statistics import Total
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.methods.problem import Problem

_WINDOWS, _DIRECTIONS, _SAMPLES = 16, 8, 256
# In units of a series' usual step. Shorter ones would miss the steps of a rounded value.
_STEPS = (0.1, 0.03)


def _usual_step(windows: Windows) -> np.ndarray:
    squares = np.nansum(np.diff(windows.exact()) ** 2, -1, keepdims=True) / max(windows.width - 1, 1)
    return np.where(squares > 0, np.sqrt(squares), windows.spread())


def refuse_masked(problem: Problem) -> None:
    """Stop if finite differences on common random numbers contradict autograd on over a quarter of some windows."""
    estimand = problem.estimand
    if estimand.sampling.discrete:  # its draws are smoothed on purpose
        return
    if estimand.continuous is False:  # and so is this statistic, which leaves the model to check
        problem = copy.copy(problem)
        problem.objective = objective_for(Estimand(estimand.model, Total(estimand.horizon)), problem.batch)
    rows, batch = problem.rows[:_WINDOWS], problem.batch[:_WINDOWS]
    zero = torch.zeros_like(batch.clean)
    usual = zero.new_tensor(batch.side_by_side(_usual_step))
    scale = usual / problem.units[rows].where(problem.units[rows] > 0, np.inf)
    signs = (uniform(stream(batch.keys, problem.seed, "check"), _DIRECTIONS, problem.width) - 0.5).sign()
    moves = signs.to(zero).transpose(0, 1) * scale * (problem.floor[rows] < -max(_STEPS) * scale)

    claimed = (problem.gradient(Pathwise(), rows, zero, _SAMPLES, "check")[1] * moves).sum(-1)
    claimed = claimed.double()  # the squares of very large or small units leave float32's range
    errors = []
    for step in _STEPS:
        up, down = (
            torch.stack([problem.value(rows, s * move, _SAMPLES, "check") for move in moves])
            for s in (step, -step)
        )
        found = (up - down).double() / (2 * step)
        errors.append((found - claimed).norm(dim=0) / torch.maximum(found.norm(dim=0), claimed.norm(dim=0)))
    if torch.stack(errors).nan_to_num(0).amin(0).quantile(0.75) > 0.2:
        raise InputError(
            "The gradient disagrees with finite differences, so following it would make the model look robust. "
            "Something blocks it, such as detach, no_grad, rounding or a step. Fix that, or use method='queries'."
        )
