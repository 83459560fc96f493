"""The paper's attack: minimise Equation 10 for each `c`, and keep the best result within the budget."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advbook.core.checks import Count, Flag, Positive, Settings, check
from advbook.core.errors import InputError, choose
from advbook.core.progress import progress
from advbook.forecast.inference.estimators import Estimator, Estimators, Pathwise
from advbook.forecast.methods.problem import Problem
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.models.smoothing import unsmoothed

_OPTIMIZERS = {"rmsprop": torch.optim.RMSprop, "adam": torch.optim.Adam}


def _scale(problem: Problem) -> Tensor:
    """The paper's `v` for each window, or for an external model the mean absolute value."""
    if isinstance(inner := unsmoothed(problem.estimand.model), Forecaster):
        return inner.scale(problem.batch)
    size = problem.batch.values.abs().nanmean(-1)
    return torch.where(size > 0, size, 1)


@dataclass(frozen=True)
class Penalty(Settings):
    """The defaults are the published settings for prices (Appendix B.4).

    As in the authors' code the norm is squared, and the samples are plain ones. An attack in a
    direction has no target, so its φ is minus the gain.

    Attributes:
        c: the weights of the distance φ against the norm.
        steps: for each `c`.
        samples: the paper's `L`.
        optimizer: `"rmsprop"` or `"adam"`.
        learning_rate: the optimiser's.
        per_scale: measure the statistic in units of the window's scale `v`.
        squared_norm: `False` gives Equation 10 as printed.
    """

    c: tuple[float, ...] = (1e-2, 1e-1, 1, 10, 1e2, 1e3, 1e4, 1e5, 1e6)
    steps: Count = 1000
    samples: Count = 50
    optimizer: str = "rmsprop"
    learning_rate: Positive = 0.001
    per_scale: Flag = False
    squared_norm: Flag = True

    def __post_init__(self) -> None:
        super().__post_init__()
        choose("optimizer", self.optimizer, _OPTIMIZERS)
        if np.ndim(self.c) != 1 or not len(self.c):
            raise InputError(f"c must list numbers above 0, not {self.c!r}.")
        for weight in self.c:
            check("Each of c", weight, Positive)

    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> Tensor:
        rows, zero = problem.rows, torch.zeros_like(problem.units)
        if (limits := problem.threat.limits).points is not None or limits.keep_total:
            raise InputError(
                "The penalty method cannot keep to points or keep_total: its optimiser moves all values alike, so "
                "little would be left of its steps, and the model would look robust. Use method='projected'."
            )
        if budgets[-1] == 0:
            return zero[None]
        problem.refuse_zero_gradient(estimators)
        candidates = torch.cat(
            [zero[None], *(deque(self.sweep(problem, one), maxlen=1)[0] for one in estimators)]
        )
        merits = zero.new_tensor(
            np.stack([problem.merit(rows, problem.gain(rows, one)) for one in candidates])
        )
        sizes = problem.ball.size(candidates)
        best = [merits.masked_fill(sizes > budget, -np.inf).argmax(0) for budget in budgets]
        return torch.stack([candidates[index, rows] for index in best])

    def sweep(self, problem: Problem, estimator: Estimator) -> Iterator[Tensor]:
        """The perturbation for each `c`, `(len(c), W, context)`, after each step. It changes in place."""
        if isinstance(estimator, Pathwise):
            estimator = replace(estimator, reduced=False)
        batch, rows = problem.batch, np.tile(problem.rows, len(self.c))
        delta = torch.zeros_like(problem.units[rows])
        c, distance = map(delta.new_tensor, (np.repeat(self.c, len(batch)), problem.distance[rows]))
        scale = _scale(problem)[rows] if self.per_scale else 1
        optimizer = _OPTIMIZERS[self.optimizer]([delta], lr=self.learning_rate)
        with progress(self.steps, "Sweeping c", "step") as bar:
            for step in range(self.steps):
                gain, gradient = problem.gradient(estimator, rows, delta, self.samples, step)
                pull = (
                    torch.where(distance.isinf(), 1, 2 * (distance - gain) / scale).nan_to_num(0) * c / scale
                )
                with torch.enable_grad():
                    leaf = delta.detach().requires_grad_()
                    (cost,) = torch.autograd.grad(
                        (problem.ball.size(leaf) ** (1 + self.squared_norm)).sum(), leaf
                    )
                delta.grad = cost - pull[:, None] * gradient
                optimizer.step()
                delta.copy_(problem.clamp(rows, delta))
                bar.update()
                yield delta.unflatten(0, (len(self.c), -1))


ELECTRICITY_PENALTY = Penalty(
    c=(0.1, 0.2, 0.3, 0.5, 0.7, 1, 2, 3, 5, 7, 10, 20, 30, 50, 70, 100, 200, 300),
    optimizer="adam",
    learning_rate=0.01,
    per_scale=True,
)
