"""A forecaster as a black box: what a search without gradients may ask about one window.

Such a search is a generator that yields queries and is sent their answers. So each window has its own course and
its own random numbers, and `run` still shows the model the queries of all windows in one batch.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2
from advbook.core.errors import InputError
from advbook.core.seeds import stream
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.methods.incumbents import Incumbents
from advbook.forecast.methods.problem import Problem
from advbook.forecast.threats.region import FAR

T = TypeVar("T")
BATCH = 32  # queries that a window sends at a time
_VALUES_PER_CALL = 2**20
_ELITE = 32


@dataclass(frozen=True)
class Query:
    """Perturbations `(K, movable values)`, each to be projected onto the threat model with the radius `radii` `(K,)`.

    Without `radii` they are probes, which keep only to each value's floor. `draw` names the random numbers.
    """

    deltas: np.ndarray
    radii: np.ndarray | None
    samples: int
    draw: int


Steps = Generator[Query, tuple[np.ndarray, np.ndarray], T]


def _runs(windows: Windows, movable: np.ndarray) -> list[np.ndarray]:
    """For each held input: its movable values from the origin back, and for a known covariate ahead and in all."""
    runs = []
    for place in windows.places.values():
        own = np.flatnonzero((movable >= place.start) & (movable < place.stop))
        past, future = np.split(own, [(movable[own] < place.start + windows.context).sum()])
        runs += [past[::-1], future, own[::-1] if len(past) and len(future) else own[:0]]
    return [run for run in runs if len(run)]


class Oracle:
    """One window's queries, and the best answers so far.

    A *point* is a change to the values that may move, oldest first, in units of the present radius. So the budget is
    the unit ball. A *gain* is the statistic's move toward the target, on random numbers that all points share.

    Attributes:
        readings: those values, and `steps`, by how much a change of 1 moves each.
        runs: positions in a point, in the order of their distance from an origin. Level shifts cover their first few.
        low, high: the bounds of a point.
        left: how many more points may be shown to the model at this radius.
        noise: the standard error of a gain.
        influence: for each value, the most that a spike in it moved the statistic.
        spikes: the gain of a spike up and of one down in each value, at this radius.
        finalists: each stage's best point. Noise may push one out of the elite, and it is still compared at the end.
        exact: the model is known to have no randomness.
        responded: whether any query has moved the statistic.
        elite, gains: the best points within the budget, best first.
    """

    def __init__(self, problem: Problem, row: int, samples: int) -> None:
        self.row, self.distance, self._samples = row, problem.distance[row], samples
        self.name = problem.batch.name(row)
        self.movable = (problem.units[row] > 0).nonzero()[:, 0].cpu().numpy()
        self._low, self._high, self._units, self.readings = (
            part[row].double().cpu().numpy()[self.movable]
            for part in (problem.region.low, problem.region.high, problem.units, problem.batch.clean)
        )
        self.runs = _runs(problem.batch, self.movable)
        self.euclidean, self.width = isinstance(problem.ball, L2), len(self.movable)
        self.rng = np.random.default_rng(stream(problem.batch.keys[[row]], problem.seed, "queries"))
        self.exact = not problem.estimand.sampling.random
        self.influence, self.responded = np.zeros(self.width), False
        self._clean: dict[tuple[int, int], float] = {}

    def begin(self, radius: float, queries: float) -> None:
        """Start on the budget `radius`, with that many queries."""
        self.radius, self.left, self.samples, self.noise = radius, queries, self._samples, 0.0
        self.low, self.high, self.steps = self._low / radius, self._high / radius, self._units * radius
        self.spikes = np.zeros((2, self.width))
        self.forget()

    def forget(self) -> None:
        """Drop the best points so far."""
        self.finalists: list[np.ndarray] = []
        self.elite, self.gains = np.zeros((1, self.width)), np.zeros(1)

    def record(self, points: np.ndarray, gains: np.ndarray) -> None:
        """Keep the best of some allowed points among the elite, and only the smaller of two that gain the same."""
        if len(self.gains) < _ELITE or (gains >= self.gains[-1]).any():
            points, gains = np.vstack([self.elite, points]), np.r_[self.gains, gains]
            order = np.lexsort(((points**2).sum(-1), -gains))
            order = order[np.unique(-gains[order], return_index=True)[1][:_ELITE]]
            self.elite, self.gains = points[order], gains[order]

    @property
    def done(self) -> bool:
        """Whether the queries are spent, or the target is surely met."""
        return self.left <= 0 or self.gains[0] - 4 * self.noise >= 1.01 * self.distance

    @property
    def random(self) -> bool:
        """Whether the clean statistic has been seen to change with the random numbers."""
        values = list(self._clean.values())
        return bool(np.ptp(values) > 1e-6 * np.abs(values).max())

    def size(self, points: np.ndarray) -> np.ndarray:
        return np.sqrt((points**2).sum(-1)) if self.euclidean else np.abs(points).max(-1)

    def steepest(self, direction: np.ndarray) -> np.ndarray:
        """What to `ask` for the allowed point that goes furthest along `direction`."""
        return FAR * direction / np.abs(direction).max(-1, keepdims=True).clip(1e-300)

    def measure(
        self, points: np.ndarray, radii: np.ndarray | None, samples: int, draw: int
    ) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """The points as the model saw them, and their gains. This counts no query, so it suits known points."""
        if (samples, draw) not in self._clean:
            _, (self._clean[samples, draw],) = yield Query(np.zeros((1, self.width)), None, samples, draw)
        shown, gains = np.empty_like(points), np.empty(len(points))
        for start in range(0, len(points), BATCH):
            part = slice(start, start + BATCH)
            scaled = None if radii is None else self.radius * radii[part]
            shown[part], gains[part] = yield Query(self.radius * points[part], scaled, samples, draw)
        clean = self._clean[samples, draw]
        gains = np.where(np.isfinite(gains), gains - clean, -np.inf)
        self.responded |= bool((np.isfinite(gains) & (gains != 0)).any())
        return shown / self.radius, gains

    def probe(self, points: np.ndarray) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """`measure` for points that need not be allowed. Those past the last query get a gain of minus infinity."""
        shown, gains = points.copy(), np.full(len(points), -np.inf)
        count = self._spend(len(points))
        shown[:count], gains[:count] = yield from self.measure(points[:count], None, self.samples, 0)
        return shown, gains

    def _spend(self, wanted: int) -> int:
        count = int(min(self.left, wanted))
        self.left -= count
        return count

    def ask(
        self, points: np.ndarray, radii: np.ndarray | float = 1.0
    ) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """Try the allowed points nearest to `points`, for as many as the queries last, and keep the elite."""
        points = points[: self._spend(len(points))]
        radii = np.resize(radii, len(points))
        points, gains = yield from self.measure(points, radii, self.samples, 0)
        if not np.isfinite(gains[radii <= 1]).all():
            raise InputError(
                f"The statistic is not finite for {self.name} after a change within the budget {self.radius:g}, so no "
                "shift can be given. The model must forecast from every history that the budget and the limits allow."
            )
        self.record(points[radii <= 1], gains[radii <= 1])
        return points, gains


def _answers(problem: Problem, asked: list[tuple[Oracle, Query]]) -> list[tuple[np.ndarray, np.ndarray]]:
    """One call of the model, for queries that differ only in their points and radii."""
    first, ends = asked[0][1], np.cumsum([len(query.deltas) for _, query in asked])
    rows = np.repeat([oracle.row for oracle, _ in asked], np.diff(ends, prepend=0))
    deltas = np.zeros((len(rows), problem.width))
    for (oracle, query), end in zip(asked, ends, strict=True):
        deltas[end - len(query.deltas) : end, oracle.movable] = query.deltas
    wanted = problem.region.low.new_tensor(deltas)
    delta = torch.maximum(wanted, problem.floor[rows])
    if (
        bounded := np.repeat([query.radii is not None for _, query in asked], np.diff(ends, prepend=0))
    ).any():
        radii = wanted.new_tensor(np.concatenate([q.radii for _, q in asked if q.radii is not None]))[:, None]
        # With a little to spare, the final check need not shrink a solution, which would lift it off its floors.
        radii = radii * (1 - 2e-6 * (problem.region.tick is None))
        nearest = problem.region[rows[bounded]].nearest(wanted[bounded], radii)
        # float32 must not round a value that is on its floor to just above.
        if problem.region.weights is None:
            nearest = nearest * (1 + 3e-7 * (nearest <= problem.floor[rows[bounded]] * (1 - 1e-7)))
        delta[bounded] = nearest
    values = problem.value(rows, delta.to(problem.units), first.samples, "queries", first.draw)
    parts = (np.split(part.double().cpu().numpy(), ends[:-1]) for part in (delta, values))
    return [
        (shown[:, oracle.movable], found) for (oracle, _), shown, found in zip(asked, *parts, strict=True)
    ]


def run(problem: Problem, searches: Mapping[Oracle, Steps[T]]) -> dict[Oracle, T]:
    """Advance all searches side by side, and return what each returned."""
    replies: dict[Oracle, Any] = dict.fromkeys(searches)
    results, size = {}, max(_VALUES_PER_CALL // (BATCH * problem.width), 1)
    # A black box may cost much for each call. A network's rounding depends on its batch, so its probes stay apart.
    apart = problem.estimand.model.differentiable
    while replies:
        alike = defaultdict(list)
        for oracle, reply in replies.items():
            try:
                query = searches[oracle].send(reply)
                alike[apart and query.radii is None, query.samples, query.draw].append((oracle, query))
            except StopIteration as end:
                results[oracle] = end.value
        replies = {}
        for group in alike.values():
            for part in (group[start : start + size] for start in range(0, len(group), size)):
                replies |= zip((oracle for oracle, _ in part), _answers(problem, part), strict=True)
    return results


def search_budgets(
    problem: Problem,
    budgets: tuple[float, ...],
    search: Callable[[Oracle, np.ndarray], Steps[tuple[np.ndarray, float]]],
    queries: float,
    samples: int,
    known: Tensor | None = None,
) -> Tensor:
    """The solutions `(budgets, W, context)` of `search(oracle, starts)`, which returns a point and its gain.

    The budgets are taken from the largest down. `starts` holds the solution at the next larger one, after any that
    is `known` at this one.
    """
    best, rows = Incumbents(problem, budgets), np.flatnonzero(problem.units.any(-1).cpu().numpy())
    oracles = [Oracle(problem, row, samples) for row in rows.tolist() if problem.distance[row] > 0]
    found = np.zeros((len(budgets) + 1, *problem.units.shape))
    for index in np.flatnonzero(budgets)[::-1].tolist():
        starts = np.stack([*([] if known is None else [known[index].cpu().numpy()]), found[index + 1]], 1)
        searches, gains = {}, np.zeros(len(problem.rows))
        for oracle in oracles:
            oracle.begin(budgets[index], queries)
            searches[oracle] = search(oracle, starts[oracle.row][:, oracle.movable] / oracle.radius)
        for oracle, (point, gain) in run(problem, searches).items():
            found[index, oracle.row, oracle.movable], gains[oracle.row] = point * oracle.radius, gain
        best.offer(index, rows, problem.units.new_tensor(found[index, rows]), gains[rows])
    for oracle in oracles if budgets[-1] else ():
        problem.responded[oracle.row] = oracle.responded
    return best.solutions(budgets)
