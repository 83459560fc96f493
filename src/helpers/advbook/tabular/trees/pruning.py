"""What is left of an ensemble within one row's budget."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from advbook.core.budgets import L2
from advbook.tabular.search.state import Search
from advbook.tabular.trees.ensemble import Cells, Ensemble
from advbook.tabular.trees.libraries import NotTreesError

BUDGET = 1 + 1e-9  # the most that the costs may add up to, with room for their rounding


@dataclass(frozen=True)
class Goal:
    """A row's margin to one goal: `constant` plus the `values` of the leaves reached, by node.

    The model itself can reach the goal only where the margin is at most `room`.
    """

    values: np.ndarray
    constant: float
    room: float


def goals(search: Search, row: int, ensemble: Ensemble) -> Iterator[Goal]:
    """Those of the row's criterion."""
    for factors, offset in search.criterion[[row]].affine_margins(
        torch.from_numpy(ensemble.base[None]).to(search.clean)
    ):
        if ensemble.logarithmic:  # a prediction is positive, so it never falls below a level that is not
            level = -offset * factors[1]
            offset = -factors[1] * np.log(level) if level > 0 else np.inf * factors[1]
        room = ensemble.tolerance * max(1, np.abs(factors).sum() / 2)
        yield Goal(ensemble.values @ factors, factors @ ensemble.base + offset, room)


@dataclass
class Pruned:
    """The leaves that a row can reach between the encoded rows `low` and `high`, and the cells that decide which.

    Attributes:
        leaves: Their nodes, tree by tree. There are none if the box has no row within the budget.
        tree: The tree of each.
        cells: Those in the box. Neighbours that no remaining split tells apart are merged.
        costs: The share of the squared L2 budget that it takes to reach each cell. In L-infinity it is 0.
        distances: The same share in either norm.
        changes: 1 for each cell that counts towards the schema's `max_changed`.
        answers: A line for each answer to a remaining split, of weights on the indicators. It is 1 where it is given.
        paths: `(leaves, answers)`, with 1 for each answer on the way to a leaf.
    """

    search: Search
    row: int
    ensemble: Ensemble
    low: np.ndarray
    high: np.ndarray

    def __post_init__(self) -> None:
        search, cells, tests = self.search, self.ensemble.cells, self.ensemble.tests
        self.clean, self.euclidean = search.clean[self.row].cpu().numpy(), isinstance(search.ball, L2)
        self.one_hot = np.array([bool(feature.values) for feature in search.schema.owners])
        self.reach = search.radius * search.layout.scale.cpu().numpy()
        if cells.meeting(self.clean, self.clean).sum() != len(search.schema.features):
            raise NotTreesError("does not know a value of a row")  # an empty box would pass for a proof
        inside = cells.meeting(self.low, self.high)
        distances = np.where(inside, self._distances(self._clipped(cells)), np.inf)
        inside &= distances <= BUDGET
        home = cells.least(distances)
        self.spent = self.euclidean * distances[home].sum()
        self.leaves = self.tree = np.zeros(0, int)
        if not inside[home].all() or self.spent > BUDGET:
            return
        # A test's answer can change between a cell and the one before it. The cheapest such change prices it.
        self._crossed = inside & np.roll(inside, 1) & ~cells.first
        extra = np.maximum(distances, np.roll(distances, 1)) - distances[home][cells.feature]
        prices = np.full(tests.shape[0], np.inf)
        owners = np.arange(len(prices)).repeat(np.diff(tests.indptr))
        np.minimum.at(prices, owners, np.where(self._crossed, extra, np.inf)[tests.indices])
        self._inside = inside
        self._descend((tests @ cells.indicators(home)).astype(int), prices)

    def _clipped(self, cells: Cells) -> Cells:
        start, end = (
            np.maximum(cells.start, self.low[cells.column]),
            np.minimum(cells.end, self.high[cells.column]),
        )
        return Cells(cells.feature, cells.column, start, end)

    def _distances(self, cells: Cells) -> np.ndarray:
        values = self.clean[cells.column]
        gaps = np.nan_to_num(values.clip(cells.start, cells.end) - values) / self.reach[cells.column]
        with np.errstate(over="ignore"):
            return gaps**2 * (
                1 + self.euclidean * self.one_hot[cells.column]
            )  # one column rises, another falls

    def _descend(self, sides: np.ndarray, prices: np.ndarray) -> None:
        """Go down all trees a level at a time. A path lists `2 * test + side`, or -1 where there was no choice."""
        ensemble, found = self.ensemble, []
        nodes, trees = ensemble.roots, np.arange(len(ensemble.roots))
        paths, spent = np.zeros((len(nodes), 0), np.int32), np.full(len(nodes), float(self.spent))
        while len(nodes):
            done = ensemble.test[nodes] < 0
            found.append((nodes[done], trees[done], paths[done]))
            nodes, trees, paths, spent = (x[~done] for x in (nodes, trees, paths, spent))
            tests = ensemble.test[nodes]
            more = np.where(prices[tests] < np.inf, spent, np.inf)
            if self.euclidean:  # a feature pays only for its farthest threshold
                earlier = paths // 2
                same = (
                    (paths >= 0)
                    & (paths % 2 != sides[earlier])
                    & (ensemble.feature[earlier] == ensemble.feature[tests, None])
                )
                more += np.maximum(prices[tests] - np.where(same, prices[earlier], 0).max(1, initial=0), 0)
            crossing = np.flatnonzero(more <= BUDGET)
            parents = np.append(np.arange(len(nodes)), crossing)
            taken = np.append(sides[tests], 1 - sides[tests[crossing]])
            step = np.where(more[parents] <= BUDGET, 2 * tests[parents] + taken, -1).astype(np.int32)
            nodes, trees = ensemble.children[nodes[parents], taken], trees[parents]
            paths, spent = np.column_stack([paths[parents], step]), np.append(spent, more[crossing])
        leaves, owners, steps = zip(*found, strict=True)
        order = np.concatenate(owners).argsort(stable=True)
        self.leaves, self.tree = np.concatenate(leaves)[order], np.concatenate(owners)[order]
        counts = np.concatenate([(part >= 0).sum(1) for part in steps])
        taken = np.concatenate([part[part >= 0] for part in steps])
        self._steps = order.argsort().repeat(counts), taken

    def bounds(self, goal: Goal) -> tuple[np.ndarray, float]:
        """How far each leaf lies above the least of its tree, and the margin if each tree took its least."""
        values = goal.values[self.leaves]
        least = np.minimum.reduceat(values, np.flatnonzero(np.diff(self.tree, prepend=-1)))
        return values - least[self.tree], goal.constant + least.sum()

    def excludes(self, goal: Goal) -> bool:
        """Whether the goal is out of reach even if each tree could choose its leaf alone."""
        return not len(self.leaves) or self.bounds(goal)[1] > goal.room

    def describe(self) -> None:
        """Work out the attributes after `tree`, which `excludes` does not need."""
        cells, inside = self.ensemble.cells, self._inside
        live, places = np.unique(self._steps[1] // 2, return_inverse=True)
        tests = self.ensemble.tests[live]
        kept = inside & (~self._crossed | self.one_hot[cells.column])
        kept[tests.indices] |= inside[tests.indices]
        # A cell before the box has the indicator of the first one within it, which is 1. One after it has 0.
        first = cells.least(~inside)[cells.feature]
        local = (kept.cumsum() - 1)[np.maximum(np.arange(len(cells)), first)]
        ends = np.flatnonzero(inside)[np.diff(local[inside], append=-1) != 0]
        self.cells = self._clipped(
            Cells(cells.feature[kept], cells.column[kept], cells.start[kept], cells.end[ends])
        )
        self.distances = self._distances(self.cells)
        counts = self.search.layout.counted.cpu().numpy()[self.cells.column]
        self.changes = 1.0 * (counts & ~self.cells.meeting(self.clean, self.clean))
        self.costs, size = self.distances * self.euclidean, len(self.cells)
        counted = (inside | (np.arange(len(cells)) < first))[tests.indices]
        right = sparse.csr_array(
            (tests.data * counted, local[tests.indices], tests.indptr), (len(live), size)
        )
        ones = np.flatnonzero(self.cells.first)[self.ensemble.feature[live]]
        always = sparse.csr_array((np.ones(len(live)), ones, np.arange(len(live) + 1)), right.shape)
        self.answers = sparse.vstack([always - right, right], "csr")
        entries = self._steps[0], places + self._steps[1] % 2 * len(live)
        self.paths = sparse.csr_array((np.ones(len(places)), entries), (len(self.leaves), 2 * len(live)))
        self.progress = sparse.csc_array(self.paths @ self.answers)  # how many of its answers each leaf has
        self.depths = self.paths.sum(1)

    def reached(self, chosen: np.ndarray) -> np.ndarray:
        """Which leaves the `chosen` cells lead to."""
        return self.progress @ self.cells.indicators(chosen) == self.depths

    def region(self, chosen: np.ndarray, kept: np.ndarray | bool = False) -> tuple[np.ndarray, np.ndarray]:
        """A box of encoded rows with the same leaves as the `chosen` cells, as near to the row as can be.

        It holds the chosen cell of each feature that is `kept`, since a rule may forbid a nearer one.
        """
        cells = self.cells
        given = (self.reached(chosen) @ self.progress).cumsum()
        same = given == given[chosen][cells.feature]
        nearest = np.where(kept, chosen, cells.least(np.where(same, self.distances, np.inf)))
        runs = (cells.first | (same != np.roll(same, 1)) | self.one_hot[cells.column]).cumsum()
        first, last = (np.searchsorted(runs, runs[nearest] + side) for side in (0, 1))
        low, high = 0 * self.clean, 0 * self.clean
        low[cells.column[nearest]], high[cells.column[nearest]] = cells.start[first], cells.end[last - 1]
        return low, high
