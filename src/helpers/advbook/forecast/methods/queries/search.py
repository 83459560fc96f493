"""The attack on a forecaster that has no gradients, and the check on one whose gradients may mislead."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from advbook.core.checks import Count, Settings, Several
from advbook.forecast.inference.estimators import Estimators
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.queries.ablation import ablate
from advbook.forecast.methods.queries.evolution import evolve
from advbook.forecast.methods.queries.finite_differences import ascend
from advbook.forecast.methods.queries.knapsack import knapsack
from advbook.forecast.methods.queries.oracle import Oracle, Steps, search_budgets
from advbook.forecast.methods.queries.racing import SAMPLES, calibrate, race
from advbook.forecast.methods.queries.simple import LevelShift, RandomSearch, Spike, Ties

LEAST_QUERIES, USUAL_QUERIES = 10, 2000
_SHORT_STEP, _LONGEST_STEP = 0.1, 8  # of finite differences, in radii
_CHECK = 32  # queries for each stage of the check on a gradient method's solution
_BEATEN = 1.01


@dataclass(frozen=True)
class Queries(Settings):
    """The search by queries alone: finite differences from coarse to fine, the simple attackers, then evolution.

    It restarts until the queries are spent, so a larger `budget` finds more. Only where the forecast is smooth, and
    nothing else beats the finite differences, does it stop early.

    Attributes:
        budget: the most histories that the search shows the model, for each window and each ε. By default 2,000,
            and two for each value that the model reads. Comparing and re-checking take up to 16 more.
        samples: paths drawn for each. Where common random numbers leave a comparison noisy, it takes more.
    """

    budget: Annotated[Count, Field(ge=LEAST_QUERIES)] | None = None
    samples: Several = SAMPLES

    def limit(self, context: int) -> int:
        """The query budget for a model that reads `context` values."""
        return USUAL_QUERIES + 2 * context if self.budget is None else self.budget

    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> Tensor:
        return search_budgets(problem, budgets, _full_search, self.limit(problem.width), self.samples)


def _start(oracle: Oracle, starts: np.ndarray, effort: float) -> Steps[float]:
    """Measure the noise and try `starts`. Return a step for finite differences that stands out from that noise."""
    ratio = yield from calibrate(oracle, starts, effort)
    return float(np.clip(20 * ratio, 1, _LONGEST_STEP)) if oracle.noise else _SHORT_STEP


def _full_search(oracle: Oracle, starts: np.ndarray) -> Steps[tuple[np.ndarray, float]]:
    queries = oracle.left
    step = yield from _start(oracle, starts, max(queries / USUAL_QUERIES, 1))
    scan = 2 * oracle.width * (queries >= 4 * oracle.width)
    aim = yield from ascend(oracle, step, min(0.9 * oracle.left - scan, 300 + 0.1 * queries), fresh=True)
    smooth = oracle.gains[0] if oracle.noise or (yield from _rises_steadily(oracle, aim)) else 0
    yield from LevelShift().steps(oracle, oracle.left - scan)
    yield from Spike().steps(oracle, scan or oracle.left // 2)
    yield from _explore(oracle, queries, smooth)
    return (yield from race(oracle, aim))


def _rises_steadily(oracle: Oracle, point: np.ndarray) -> Steps[bool]:
    """Whether the gain rises at much the same rate all the way to `point`."""
    shares = np.array([0, 0.01, 0.99, 1])
    gains = np.nan_to_num((yield from oracle.probe(shares[1:, None] * point))[1], neginf=0)
    derivatives = np.diff(gains, prepend=0) / np.diff(shares)
    return bool(0 < derivatives.max() < 1.3 * derivatives.min())


def _explore(oracle: Oracle, queries: float, smooth: float) -> Steps[None]:
    """Search across plateaus until the `queries` are spent, or a whole turn has not beaten the gain `smooth`."""
    yield from Ties().steps(oracle, queries // 16)
    yield from RandomSearch().steps(oracle, queries // 32)
    if not (oracle.noise or oracle.done):
        yield from ascend(oracle, 1.0, min(oracle.left / 8, 2 * oracle.width + 12), fresh=True)
        yield from ascend(oracle, _SHORT_STEP, oracle.left / 8)
    if not (oracle.noise or oracle.done or 0 < oracle.gains[0] <= _BEATEN * smooth):
        yield from knapsack(oracle, min(oracle.left / 2, 12 * oracle.width))
    while not oracle.done:
        yield from ablate(oracle, queries / 8)
        yield from evolve(oracle, queries / 12)
        # The luckiest of many noisy gains leads by about four standard errors.
        if smooth > 0 and oracle.gains[0] - 4 * oracle.noise <= _BEATEN * smooth:
            return
        yield from RandomSearch(int(queries)).steps(oracle, queries // (32 if oracle.euclidean else 8))
        yield from ablate(oracle, queries / 8)
        yield from evolve(oracle, min(queries / 12, 150), fresh=True)


def challenge(problem: Problem, budgets: tuple[float, ...], known: Tensor, effort: float) -> Tensor:
    """A gradient method's `known` solutions on an external model, or better ones that queries find.

    The simple attackers go first. Where one does better, the gradient is not to be trusted, and that window gets
    the whole search by queries. With an `effort` above 1, every window gets at least one turn of that search.
    """
    queries = effort * Queries().limit(problem.width)
    samples = SAMPLES // 4 if problem.estimand.statistic.linear else SAMPLES
    found = search_budgets(problem, budgets, partial(_check, effort=effort), queries, samples, known)
    for ours, theirs in zip(found, known, strict=True):
        if len(rows := (ours != theirs).any(-1).nonzero()[:, 0].cpu().numpy()):
            new, old = (problem.merit(rows, problem.gain(rows, one[rows])) for one in (ours, theirs))
            kept = torch.as_tensor(rows[old >= new], device=ours.device)
            ours[kept] = theirs[kept]
    return found


def _check(oracle: Oracle, starts: np.ndarray, effort: float) -> Steps[tuple[np.ndarray, float]]:
    queries, few = oracle.left, int(_CHECK * effort)
    # Only a clear lead over a solution matters here, and fewer samples show one.
    step = yield from _start(oracle, starts, effort / 4 if starts[0].any() else effort)
    (solution,), (gain,) = yield from oracle.ask(starts[:1])
    if gain < 0.98 * oracle.distance:
        # The largest budget comes first. Its spikes show which lags are worth one at the smaller.
        most = 2 * few if oracle.influence.any() else np.inf
        shifts = most * len(oracle.runs)
        for attacker, count in (
            (Spike(), most),
            (LevelShift(), shifts),
            (Ties(), few),
            (RandomSearch(), few),
        ):
            yield from attacker.steps(oracle, count)
        aim = yield from ascend(oracle, step, few, fresh=bool(oracle.noise))
        solution = solution if gain > 0 else aim
        yield from ablate(oracle, 2 * few)
        yield from evolve(oracle, few)
        if gain <= 0 or oracle.gains[0] - 4 * oracle.noise > _BEATEN * gain:
            yield from _explore(oracle, queries, 0)
        elif effort > 1:
            yield from _explore(oracle, queries, gain)
    return (yield from race(oracle, solution))


def refine(problem: Problem, budget: float, known: Tensor, queries: int) -> Tensor:
    """Solutions at least as good as the `known` ones `(W, context)`, from a few `queries` for each window."""

    def search(oracle: Oracle, starts: np.ndarray) -> Steps[tuple[np.ndarray, float]]:
        step = yield from _start(oracle, starts, 0.25)
        yield from Ties().steps(oracle, queries // 8)
        yield from ascend(oracle, step, queries / 3)
        yield from ablate(oracle, queries / 6)
        yield from evolve(oracle, oracle.left)
        return (yield from race(oracle, starts[0]))

    samples = SAMPLES // 4 if problem.estimand.statistic.linear else SAMPLES
    return search_budgets(problem, (budget,), search, queries, samples, known[None])[0]
