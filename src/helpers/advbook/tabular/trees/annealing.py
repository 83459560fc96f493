"""An attack that reads the thresholds: simulated annealing over each feature's cells."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch

from advbook.core.compiled import compiled
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.projection import Projector
from advbook.tabular.search.state import Search
from advbook.tabular.trees.pruning import Goal, Pruned, goals
from advbook.tabular.trees.reading import ensemble_of

SWEEPS = (10, 30, 30, 100, 100)  # the length of each run, in visits to every feature
HOT, COLD = 1.0, 0.02  # the first and the last temperature, in typical differences between leaves


@compiled()
def _anneal(
    starts: np.ndarray,
    entries: tuple[np.ndarray, np.ndarray, np.ndarray],
    lacking: np.ndarray,
    values: np.ndarray,
    costs: np.ndarray,
    chosen: np.ndarray,
    temperatures: np.ndarray,
    seed: int,
    best: np.ndarray,
) -> float:
    """Gibbs sampling of one feature's cell at a time. Returns the least change in the sum within the budget.

    Its cells are left in `best`. `entries` are the columns of `Pruned.progress`, and `lacking` counts the answers
    that each leaf lacks at `chosen`. The budget has a price, which rises while it is overspent.
    """
    pointers, leaves, gains = entries
    total, spent, least, price = 0.0, 0.0, 0.0, 10 * temperatures[0]
    for temperature in temperatures:
        for feature in range(len(chosen)):
            first, last, at = starts[feature], starts[feature + 1] - 1, chosen[feature]
            others, lowest, pick = spent - costs[at], np.inf, at
            for leg in range(
                3 if last > first else 0
            ):  # down to the first cell, up to the last, back to the pick
                target = first if leg == 0 else last if leg == 1 else pick
                while True:
                    if leg == 1:
                        if total < least and others + costs[at] <= 1:
                            least = total
                            for k in range(len(chosen)):
                                best[k] = at if k == feature else chosen[k]
                        seed = (seed * 48271) % 2147483647
                        noise = np.log(-np.log(seed / 2147483647))
                        energy = total + price * costs[at] + temperature * noise
                        if energy < lowest:
                            lowest, pick = energy, at
                    if at == target:
                        break
                    way = 1 if target > at else -1
                    for k in range(pointers[max(at, at + way)], pointers[max(at, at + way) + 1]):
                        before = lacking[leaves[k]]
                        lacking[leaves[k]] = after = before - way * gains[k]
                        total += values[leaves[k]] * ((after == 0) - (before == 0))
                    at += way
            chosen[feature], spent = at, others + costs[at]
            if last > first:
                price = min(max(price * (1.03 if spent > 1 else 0.97), temperature / 100), temperature * 1e6)
    return least


def _annealed(pruned: Pruned, goal: Goal, sweeps: int, seed: int) -> tuple[np.ndarray, float]:
    """The best cells of one run from the row's own, and the margin there. It knows nothing of the rules."""
    cells, progress, (values, floor) = pruned.cells, pruned.progress, pruned.bounds(goal)
    home = cells.least(pruned.distances)
    lacking = (pruned.depths - progress @ cells.indicators(home)).astype(np.int32)
    margin, best = floor + values[lacking == 0].sum(), home.copy()
    if values.any():
        temperatures = np.geomspace(HOT, COLD, sweeps) * values[values > 0].mean()
        entries = tuple(x.astype(np.int32) for x in (progress.indptr, progress.indices, progress.data))
        starts = np.flatnonzero(np.append(cells.first, True))
        # One budget stands for both the norm and the number of changes.
        costs = np.maximum(
            pruned.costs, pruned.changes / ((pruned.search.schema.max_changed or np.inf) + 0.5)
        )
        margin += _anneal(starts, entries, lacking, values, costs, home, temperatures, seed, best)
    return best, margin


def _examples(pruned: Pruned, open_goals: list[Goal], runs: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Encoded rows that may reach a goal, from runs of these lengths and seeds, until one is valid and surely does."""
    pruned.describe()
    for (sweeps, seed), goal in product(runs, open_goals):
        chosen, margin = _annealed(pruned, goal, sweeps, seed)
        if margin <= goal.room:
            yield (point := pruned.clean.clip(*pruned.region(chosen)))
            if margin < -goal.room and pruned.search.schema.valid(torch.from_numpy(point)):
                return


def anneal(search: Search, effort: int = 1) -> None:
    """Mark the rows that bounds prove safe, and attack the others."""
    ensemble, (lows, highs) = ensemble_of(search), (end.cpu().numpy() for end in search.box())
    lattice = Lattice(search.schema, search.ball, search.radius, search.clean)
    projector, lengths = Projector(lattice), SWEEPS * effort
    for rows in search.batches(len(lengths) * len(ensemble.base)):
        draws = search.uniform(rows, ("anneal",), len(lengths)).double().cpu().numpy()
        found: list[tuple[int, np.ndarray]] = []
        for row, seeds in zip(rows.tolist(), (1 + draws * 2**30).astype(int), strict=True):
            pruned = Pruned(search, row, ensemble, lows[row], highs[row])
            if open_goals := [goal for goal in goals(search, row, ensemble) if not pruned.excludes(goal)]:
                runs = list(zip(lengths, seeds, strict=True))
                found += [(row, point) for point in _examples(pruned, open_goals, runs)]
            search.safe[row] = not open_goals
            search.update_bar(0)
        if found:
            owners, points = (torch.from_numpy(np.array(x)).to(rows.device) for x in zip(*found, strict=True))
            search.offer(owners, search.schema.repair(points))
            if (left := ~search.broken[owners]).any():
                search.offer(owners[left], projector.near(lattice[owners[left]], points[left]))
