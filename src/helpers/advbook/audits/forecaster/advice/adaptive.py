"""The adaptive attack: on a few windows, against a fix or a check that the attacker knows.

A model is costly to run and a fix is not. So the attack first solves the fix for linear surrogates of the model. It
tries those solutions on the model itself, beside the simple attackers and all that it found before, and improves the
best by PGD, by queries, or by both. A perturbation is `(rows, values)`: each window for up, and then each for down.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advbook.audits.forecaster.advice.detection import Check
from advbook.audits.forecaster.advice.fixes import Filtered
from advbook.core.descent import Schedule, descend
from advbook.forecast.attacks.recheck import recheck
from advbook.forecast.inference.estimators import estimators_for
from advbook.forecast.inference.objective import Objective
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.queries.search import refine
from advbook.forecast.threats.threat_model import ThreatModel

_SHIFTED = (1, 2, 3, 6, np.inf)  # how many of the last readings each level shift covers
_SPIKES, _SURROGATE_STEPS = 8, 24


@dataclass(frozen=True)
class Effort:
    """The cap on work.

    Attributes:
        windows: how many are attacked.
        glitches: at how many places of each a glitch is tried.
        steps, queries: of PGD and of the search by queries, for each window, direction and fix.
        pursued: a direction is dropped if its best start gains less than this share of the other's.
    """

    windows: int
    glitches: int
    steps: int
    queries: int
    pursued: float


class _Problem(Problem):
    """A problem whose attacker keeps under a `check`, if there is one."""

    check: Check | None = None

    def project(self, rows: np.ndarray, delta: Tensor, radius: Tensor | float) -> Tensor:
        delta = super().project(rows, delta, radius)
        if self.check is None:
            return delta
        check = self.check[rows]
        return check.shrunk(super().project(rows, check.approached(delta), radius))

    def allowed(self, rows: np.ndarray, delta: Tensor, radius: float) -> Tensor:
        """`project`, in whole ticks. Where rounding raises an alarm, a smaller change is rounded."""
        delta = self.project(rows, delta, radius)
        if self.region.tick is None:
            return delta
        rounded = partial(self.region[rows].rounded, radius=self.region.low.new_full((len(rows), 1), radius))
        found = rounded(delta)
        for share in (0.8, 0.5, 0):
            if self.check is not None and (loud := self.check[rows].alarms(found)).any():
                found = rounded(share * delta).where(loud[:, None], found)
        return found

    def value(self, rows: np.ndarray, delta: Tensor, samples: int, *step: object) -> Tensor:
        return super().value(
            rows, delta if self.check is None else self.check[rows].shrunk(delta), samples, *step
        )


@dataclass
class Attacker:
    """It attacks the windows of `objective`, and remembers its `solutions` as starts for later attacks.

    Attributes:
        surrogates: linear models of the gain, each `(rows, values)` in the data's units.
        latest: the last attack's `deltas` `(2, W, values)` and `shifts` `(2, W)`, up and then down.
    """

    objective: Objective
    threat: ThreatModel
    budget: float
    effort: Effort
    seed: int
    surrogates: list[Tensor]
    solutions: list[Tensor] = field(default_factory=list)
    latest: dict[str, Any] = field(default_factory=dict)

    def attack(
        self, threat: ThreatModel | None = None, filtered: Filtered | None = None, check: Check | None = None
    ) -> np.ndarray:
        """Each window's largest shift either way, re-checked. It is from the fixed model's own clean forecast."""
        twice, budgets = np.tile(np.arange(len(self.objective.batch)), 2), (self.budget,)
        objective = (self.objective if filtered is None else replace(self.objective, batch=filtered))[twice]
        threat, samples = (threat or self.threat)[twice], objective.estimand.samples()
        problem = _Problem(
            objective, threat, np.repeat([np.inf, -np.inf], len(twice) // 2), samples // 4, self.seed
        )
        problem.check = check and check[twice].in_units(problem.units)
        self.solutions.append(found := self._search(problem))
        deltas = threat.project(found[None], budgets)
        shifts = recheck(objective, threat, budgets, deltas, samples, self.seed)["shift"][:, 0]
        self.latest = {"deltas": deltas.reshape(2, len(twice) // 2, -1), "shifts": shifts.reshape(2, -1)}
        return (problem.side * shifts).reshape(2, -1).max(0).clip(0)

    def _search(self, problem: _Problem) -> Tensor:
        best = self._best_start(problem)
        gains = problem.gain(problem.rows, best).clip(0)
        rows = np.flatnonzero(gains >= self.effort.pursued * np.roll(gains, len(gains) // 2))

        def offer(delta: Tensor) -> None:
            delta = problem.allowed(rows, delta, self.budget)
            won = (gain := problem.gain(rows, delta)) > gains[rows]
            best[rows[won]], gains[rows[won]] = delta[won], gain[won]  # type: ignore[index]

        if steps := self.effort.steps:
            estimator = estimators_for("auto", problem.estimand)[0]
            samples = estimator.default_samples(problem.estimand)

            def gradient(on: Problem, delta: Tensor, step: int) -> Tensor:
                return on.gradient(estimator, rows, delta, samples, "advice", step)[1]

            runs = (
                (_approximated(problem), Schedule(steps // 3, 0.6, 0.1)),
                (problem, Schedule(steps - steps // 3, 0.3, 0.03)),
            )
            for on, schedule in runs:
                offer(self._ascend(problem, rows, partial(gradient, on), best[rows], schedule))
        if self.effort.queries:
            problem.distance[np.setdiff1d(problem.rows, rows)] = 0  # so they get no queries
            found = refine(problem, self.budget, best, self.effort.queries)[rows]
            offer(found if problem.check is None else problem.check[rows].shrunk(found))
        return best

    def _ascend(
        self,
        problem: Problem,
        rows: np.ndarray,
        gradient: Callable[[Tensor, int], Tensor],
        start: Tensor,
        schedule: Schedule,
    ) -> Tensor:
        project = partial(problem.project, rows, radius=self.budget)
        return descend(
            lambda delta, step: -problem.feasible(rows, delta, gradient(delta, step)),
            start,
            np.inf,
            problem.ball,
            schedule,
            project,
            self.budget,
        )

    def _best_start(self, problem: _Problem) -> Tensor:
        """For each row, the best of all candidates for its window, whichever direction they were meant for."""
        lags = problem.batch.held_lags.get_level_values("lag").to_numpy()
        side, maximiser = problem.units.new_tensor(problem.side)[:, None], problem.region.maximiser
        starts = [maximiser(side * side.new_tensor(lags < count), self.budget) for count in _SHIFTED]
        starts += [self._for_surrogate(problem, weights) for weights in self.surrogates]
        ranked = (self.surrogates[-1] * problem.units).abs().argsort(dim=-1, descending=True, stable=True)
        for place in ranked.T[: _SPIKES if self.effort.queries else 1]:
            starts.append(
                maximiser(torch.zeros_like(problem.units).scatter(-1, place[:, None], side), self.budget)
            )
        starts += [one * (problem.units > 0) for one in self.solutions]
        count = len(problem.rows) // 2
        rows = np.tile(np.arange(count), 2 * len(starts))
        deltas = problem.allowed(rows, torch.cat(starts), self.budget)
        values = problem.value(rows, deltas, starting_samples(problem.objective), "starts").view(-1, count)
        chosen = torch.cat([values.argmax(0), values.nan_to_num(neginf=np.inf).argmin(0)]).cpu().numpy()
        return deltas[chosen * count + problem.rows % count]

    def _for_surrogate(self, problem: _Problem, weights: Tensor) -> Tensor:
        """The perturbation that gains most through the fix, if the model were linear with these `weights`."""
        start, batch = problem.region.maximiser(weights * problem.units, self.budget), problem.batch
        if not isinstance(batch, Filtered) and problem.check is None:
            return start

        def gain(on: Problem, delta: Tensor) -> Tensor:
            held = torch.addcmul(batch.clean, delta, problem.units)
            shown = on.batch.filtered(held) if isinstance(on.batch, Filtered) else held
            return ((shown - batch.clean).nan_to_num() * weights).sum(-1)

        @torch.enable_grad()
        def gradient(on: Problem, delta: Tensor, step: int) -> Tensor:
            leaf = delta.detach().requires_grad_()
            return torch.autograd.grad(gain(on, leaf).sum(), leaf)[0]

        def ascend(on: Problem, start: Tensor) -> Tensor:
            return self._ascend(
                problem, problem.rows, partial(gradient, on), start, Schedule(_SURROGATE_STEPS)
            )

        exact = ascend(problem, start)
        if not isinstance(batch, Filtered):
            return exact
        other = ascend(problem, ascend(_approximated(problem), start))
        return exact.where((gain(problem, exact) > gain(problem, other))[:, None], other)


def starting_samples(objective: Objective) -> int:
    """Enough common samples to rank candidates."""
    return 2 * estimators_for("auto", objective.estimand)[0].default_samples(objective.estimand)


def _approximated(problem: Problem) -> Problem:
    """`problem` with gradients that no filter masks."""
    if isinstance(batch := problem.batch, Filtered):
        problem = copy.copy(problem)
        problem.objective = replace(problem.objective, batch=replace(batch, approximate=True))
    return problem
