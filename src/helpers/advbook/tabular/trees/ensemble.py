"""A tree ensemble over *cells*: the ranges of one feature within which no split changes its answer."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Cells:
    """Each feature's cells in rising order, one feature after another.

    A cell holds the values from `start` to `end` of an encoded `column`. A category's value is the cell from 1
    to 1 of its one-hot column, and a missing value is the cell from NaN to NaN.

    A choice of one cell for each feature is written as *indicators*: 1 for each cell up to the chosen one, and
    0 for those after it. Any function of one feature's cell is linear in them (Kantchelian et al., 2016).
    """

    feature: np.ndarray
    column: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def first(self) -> np.ndarray:
        """Whether each is the first of its feature."""
        return np.diff(self.feature, prepend=-1) > 0

    def meeting(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Which cells have a value between the encoded rows `low` and `high`."""
        low, high = low[..., self.column], high[..., self.column]
        return ((self.end >= low) & (self.start <= high)) | (np.isnan(low) & np.isnan(self.end))

    def indicators(self, chosen: np.ndarray) -> np.ndarray:
        """The indicators of a `chosen` cell for each feature."""
        return np.arange(len(self)) <= chosen[..., self.feature]

    def increments(self, values: np.ndarray) -> np.ndarray:
        """The weights on the indicators that give each feature the one of `values` for its cell."""
        return np.where(self.first, values, np.diff(values, prepend=0))

    def least(self, values: np.ndarray) -> np.ndarray:
        """For each feature, its first cell with the least of `values`."""
        starts = np.flatnonzero(self.first)
        best = np.flatnonzero(values == np.minimum.reduceat(values, starts)[self.feature])
        return best[np.searchsorted(best, starts)]


@dataclass(frozen=True)
class Ensemble:
    """Trees whose class scores are `base` plus the `values` of the leaves reached. The largest is the decision.

    Attributes:
        cells: Those of every feature of the schema.
        tests: A line for each distinct split, of weights on the indicators. It is 1 for right and 0 for left.
        feature: The one that each test reads.
        roots: The first node of each tree.
        test: Each node's test, or -1 at a leaf.
        children: Each node's left and right child.
        values: `(nodes, classes)`.
        base: `(classes,)`.
        tolerance: The least margin that a proof relies on. It covers the model's own rounding, and the solver's.
        logarithmic: Whether a regressor's score is the logarithm of its prediction.
        votes: For a forest, the leaves that give all their weight to one class. Their sums are exact, and
            a margin of such leaves is either a tie or far more than a proof's tolerance.
    """

    cells: Cells
    tests: sparse.csr_array
    feature: np.ndarray
    roots: np.ndarray
    test: np.ndarray
    children: np.ndarray
    values: sparse.csr_array
    base: np.ndarray
    tolerance: float
    logarithmic: bool
    votes: np.ndarray

    def scores(self, chosen: np.ndarray) -> np.ndarray:
        """`(rows, classes)` for the `chosen` cells, `(rows, features)`."""
        # The weights of a test, in the order of the cells, add up to its answer.
        answers = np.append(0, self.tests.data.cumsum()).astype(int)
        keys = self.tests.tocoo().row.astype(int) * len(self.cells) + self.tests.indices
        total = np.tile(self.base, (len(chosen), 1))
        for root in self.roots:
            nodes = np.full(len(chosen), root)
            while len(rows := np.flatnonzero(self.test[nodes] >= 0)):
                tests = self.test[nodes[rows]]
                passed = np.searchsorted(
                    keys, tests * len(self.cells) + chosen[rows, self.feature[tests]], "right"
                )
                nodes[rows] = self.children[nodes[rows], answers[passed] - answers[self.tests.indptr[tests]]]
            total += self.values[nodes].toarray()
        return total
