"""A pruned tree ensemble as a mixed-integer program (Kantchelian et al., 2016; Mišić, 2020)."""

import numpy as np
from scipy import sparse

from advbook.tabular.exact.program import Linear, Program, Solver, padded
from advbook.tabular.exact.relaxation import Relaxation
from advbook.tabular.trees.pruning import BUDGET, Goal, Pruned

TANGENTS = 24  # under the squared change of each feature that a rule ties to others


class LeafProgram:
    """A binary variable for each indicator, a share for each leaf, and the rules. Its solutions may reach `goal`.

    `harmless` has combinations of leaves, as their nodes, that are known not to.
    """

    def __init__(self, pruned: Pruned, goal: Goal, harmless: list[np.ndarray]) -> None:
        self.pruned, self.program, cells = pruned, Program(), pruned.cells
        program, (low, high) = self.program, np.nan_to_num([pruned.low, pruned.high])
        schema = pruned.search.schema
        rules = Relaxation(program, schema, low, high, np.isnan(pruned.clean))
        self.columns = rules.columns
        # Only a column that some condition reads needs a value as well as a cell.
        read = {int(place) for terms, _ in program.conditions for place in np.flatnonzero(terms)}
        self.tied = [int(k) for k in np.flatnonzero(low < high) if len(self.columns[k].terms) - 1 in read]
        later, identity = np.flatnonzero(~cells.first), sparse.eye_array(len(cells), format="csr")
        self.indicators = np.zeros(len(cells), int)  # their variables. A first cell's is the number 1
        self.indicators[later] = program.shares(len(later), whole=True)
        program.block(identity[later] - identity[later - 1], self.indicators)
        self._tie()
        if schema.max_changed:
            self._count(rules.gates(schema, pruned.clean, self.tied), schema.max_changed)
        self._add_leaves(goal, harmless)

    def _function(self, values: np.ndarray, among: np.ndarray) -> Linear:
        """The sum of `values` at the chosen cells of the features that have the cells `among`."""
        return Linear(np.bincount(self.indicators, self.pruned.cells.increments(np.where(among, values, 0))))

    def _tie(self) -> None:
        """Keep each tied column within its cell, and the costs within the budget."""
        pruned, program, cells = self.pruned, self.program, self.pruned.cells
        layout, loose, spent = pruned.search.layout, np.ones(len(cells), bool), Linear(-BUDGET)
        for k in self.tied:
            own, value = cells.feature == int(layout.owner[k]), self.columns[k]
            program.at_most_zero(self._function(cells.start * (cells.column == k), own) - value)
            program.at_most_zero(value - self._function(cells.end * (cells.column == k), own))
            if pruned.euclidean and not pruned.one_hot[k]:
                # A rule can push it past the nearest value of its cell, so its cost also lies above these lines.
                cost, change = program.variable(0, BUDGET), (value - pruned.clean[k]) * (1 / pruned.reach[k])
                program.at_most_zero(self._function(pruned.costs, own) - cost)
                left = right = np.linspace(pruned.low[k], pruned.high[k], TANGENTS)
                if layout.whole[k]:  # no whole number lies under the chord between two neighbours
                    left = np.unique(np.floor(left))
                    right = left + 1
                for a, b in (np.stack([left, right], 1) - pruned.clean[k]) / pruned.reach[k]:
                    program.at_most_zero(change * (a + b) - a * b - cost)
                loose, spent = loose & ~own, spent + cost
        program.at_most_zero(spent + self._function(pruned.costs, loose))

    def _count(self, gates: dict[int, Linear], most: int) -> None:
        """A feature changes if it leaves the row's own cell, or if it is tied and opens its gate."""
        pruned, features = self.pruned, self.pruned.cells.feature
        for feature, gate in gates.items():
            self.program.at_most_zero(self._function(pruned.changes, features == feature) - gate)
        others = self._function(pruned.changes, ~np.isin(features, list(gates)))
        self.program.at_most_zero(sum(gates.values(), others - most))

    def _add_leaves(self, goal: Goal, harmless: list[np.ndarray]) -> None:
        """Each tree takes one leaf, and its leaves behind an answer take no more than that answer gives."""
        pruned, program, (values, floor) = self.pruned, self.program, self.pruned.bounds(goal)
        kept = np.flatnonzero(floor + values <= goal.room)  # any other leaf alone keeps the margin too high
        shares, trees = program.shares(len(kept)), pruned.tree[kept]
        members, and_one = (
            sparse.coo_array((np.ones(len(kept)), (trees, range(len(kept))))),
            np.append(shares, 0),
        )
        program.block(sparse.hstack([members, -np.ones((members.shape[0], 1))]), and_one, equal=True)
        paths, count = pruned.paths[kept].tocoo(), pruned.answers.shape[0]
        keys, lines = np.unique(trees[paths.row] * count + paths.col, return_inverse=True)
        behind = sparse.csr_array((np.ones(len(lines)), (lines, paths.row)), (len(keys), len(kept)))
        program.block(
            sparse.hstack([behind, -pruned.answers[keys % count]]), np.append(shares, self.indicators)
        )
        self.margin = Linear(np.bincount(shares, values[kept])) + floor
        sums = [np.append(values[kept], floor - goal.room)]
        sums += [np.append(np.isin(pruned.leaves[kept], leaves), 1 - len(leaves)) for leaves in harmless]
        program.block(sparse.coo_array(np.array(sums)), and_one)

    def solution(self, deadline: float, nodes: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Chosen cells, and the row with the solver's values in its tied columns. None if the solver gives up."""
        found: list[np.ndarray] = []

        def accept(variables: np.ndarray) -> bool:
            found.append(variables)
            return True

        Solver(self.program, deadline).search(self.margin, accept, nodes)
        if not found:
            return None
        cells, point = self.pruned.cells, self.pruned.clean.copy()
        point[self.tied] = [padded(self.columns[k].terms, len(found[0])) @ found[0] for k in self.tied]
        return cells.least(-np.arange(len(cells)) * (found[0][self.indicators] > 0.5)), point
