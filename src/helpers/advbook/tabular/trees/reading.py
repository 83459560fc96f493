"""From a fitted estimator to an `Ensemble`, and the check that the two agree.

No step's arithmetic is imitated. Each threshold is traced back to the last float64 of its feature that passes
it, by bisection through the model's own steps.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special

from advbook.core.errors import InputError, model_errors
from advbook.tabular.search.state import MARGIN, Search
from advbook.tabular.trees.ensemble import Cells, Ensemble
from advbook.tabular.trees.libraries import FORESTS, Nodes, NotTreesError
from advbook.tabular.trees.pipelines import sources, unwrapped
from advbook.tabular.victims import Victim
from advbook.tabular.victims.estimators import Estimator

CHECKED = 4096  # rows on which the ensemble must agree with the model
BISECTED = 4096  # values that one step of the bisection tries, unless there are more thresholds
BATCH_VALUES = 2**22  # numbers in one table that goes through the model's steps
_READ: WeakKeyDictionary[Victim, Ensemble | str] = WeakKeyDictionary()


def read_trees(victim: Victim, row: torch.Tensor) -> Ensemble | str:
    """The victim's trees, which are read once, or why they cannot be. It must accept the encoded `row`."""
    if not isinstance(victim, Estimator):
        return "The classifier takes tensors, and has no trees."
    if victim not in _READ:
        try:
            with model_errors("to have its trees read"):
                _READ[victim] = _Reader(victim, row.cpu().numpy()).ensemble()
        except InputError as error:
            _READ[victim] = str(error)
    return _READ[victim]


def has_trees(search: Search) -> bool:
    """Whether `ensemble_of` can read the victim."""
    return isinstance(read_trees(search.victim, search.clean[0]), Ensemble)


def ensemble_of(search: Search) -> Ensemble:
    """The victim's trees. Any other model is an error that names the cause."""
    if isinstance(found := read_trees(search.victim, search.clean[0]), str):
        raise InputError(found)
    return found


def _ranks(values: np.ndarray) -> np.ndarray:
    """From the bits of floats to integers in the same order, and back."""
    return np.where(values < 0, np.iinfo(np.int64).min - values, values)


def _last(holds: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Each last float that `holds`, where `low` does and `high` does not. It is asked about `(floats, count)`."""
    low, high = _ranks(low.view(np.int64)), _ranks(high.view(np.int64))
    ways = int(np.clip(BISECTED // max(len(low), 1), 2, 256))  # a call costs more than a few thousand values
    while (low + 1 < high).any():
        stride = np.maximum(high // ways - low // ways, 1)
        tried = np.minimum(low[:, None] + stride[:, None] * np.arange(ways + 1), high[:, None])
        tried[:, -1] = high
        passed = holds(_ranks(tried[:, 1:-1]).view(float)).sum(1)
        low, high = (tried[np.arange(len(low)), passed + side] for side in (0, 1))
    return _ranks(low).view(float)


class _Reader:
    """`row` is an encoded row that the model accepts."""

    def __init__(self, victim: Estimator, row: np.ndarray) -> None:
        self.victim, self.row, self.schema = victim, row, victim.inputs.schema
        *self.steps, model = unwrapped(victim.classifier)
        names = reduce(
            lambda names, step: sources(step, names, victim.inputs), self.steps, victim.inputs.order
        )
        if getattr(model, "_preprocessor", None):  # a histogram booster puts its categories first
            names = [names[k] for k in np.argsort(~model.is_categorical_, stable=True)]
        if victim.rule.method == "decision_function":
            raise NotTreesError(f"has a threshold on its {victim.rule.method}")
        self.nodes = Nodes(model)
        self.source = pd.Index(list(self.schema.features)).get_indexer(names)  # of each input
        layout = self.schema.layout(torch.device("cpu"))
        self.owner, self.whole = layout.owner.numpy(), layout.whole.numpy()
        self.low = layout.low.ceil().where(layout.whole, layout.low).numpy()
        self.high = layout.high.floor().where(layout.whole, layout.high).numpy()
        self.starts = np.array([place.start for place in self.schema.slices.values()])

    def _points(self, count: int, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`count` copies of the row, with `values` at these places."""
        points, blank = np.tile(self.row, (count, 1)), np.zeros((count, len(self.starts))) - 1
        blank[rows, self.owner[columns]] = 0 * values  # for a category's other columns
        np.copyto(points, blank[:, self.owner], where=blank[:, self.owner] != -1)
        points[rows, columns] = values
        return points

    def _table(self, points: np.ndarray) -> np.ndarray:
        """The inputs of encoded rows."""
        frame = self.victim.inputs.frame(torch.from_numpy(points))
        return self.nodes.inputs(reduce(lambda table, step: step.transform(table), self.steps, frame))

    def _inputs(self, inputs: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """What each of `inputs` is, where its feature's encoded column has this value."""
        rows = pd.Series(inputs).groupby(self.source[inputs]).cumcount().to_numpy()
        found, size = np.empty(len(inputs)), max(1, BATCH_VALUES // max(len(self.row), len(self.source)))
        for first in range(0, rows.max(initial=-1) + 1, size):
            part = np.flatnonzero((first <= rows) & (rows < first + size))
            at = rows[part] - first
            points = self._points(at.max() + 1, at, columns[part], values[part])
            found[part] = self._table(points)[at, inputs[part]]
        return found

    def _listed(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The columns and the values of a feature's cells, if it takes only some values that the model knows."""
        inputs, place = self.victim.inputs, self.schema.slices[name]
        if name in inputs.numbers:
            return np.full(len(inputs.numbers[name]), place.start), inputs.numbers[name]
        if not self.schema.features[name].values:
            return None
        columns = np.arange(place.start, place.stop)
        if name in inputs.codings:
            columns = columns[[value in inputs.codings[name].values for value in inputs.spelt[name]]]
        return columns, np.ones(len(columns))

    def _cuts(self, inputs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The last value of each input's feature at which it is at most its level, or NaN if it never crosses."""
        columns = self.starts[self.source[inputs]]
        low, high, whole = self.low[columns], self.high[columns], self.whole[columns]
        crosses = (self._inputs(inputs, columns, low) <= levels) & (
            self._inputs(inputs, columns, high) > levels
        )
        inputs, columns, levels, whole = (x[crosses] for x in (inputs, columns, levels, whole))

        def rounded(values: np.ndarray) -> np.ndarray:
            return np.where(whole, np.floor(values.T), values.T).T

        def holds(values: np.ndarray) -> np.ndarray:
            count = values.shape[1]
            found = self._inputs(inputs.repeat(count), columns.repeat(count), rounded(values).ravel())
            return found.reshape(values.shape) <= levels[:, None]

        cuts = np.full(len(crosses), np.nan)
        cuts[crosses] = rounded(_last(holds, low[crosses], high[crosses]))
        return cuts

    def _cells(self, listed: list[Any], features: np.ndarray, cuts: np.ndarray) -> Cells:
        parts: list[list[Any]] = []
        for k, (feature, values) in enumerate(zip(self.schema.features.values(), listed, strict=True)):
            if values:
                columns, starts, ends = values[0], values[1], values[1]
            else:
                ends, whole = np.unique(cuts[(features == k) & ~np.isnan(cuts)]), feature.type == "integer"
                starts = np.append(-np.inf, ends + 1 if whole else np.nextafter(ends, np.inf))
                columns, ends = np.full(len(starts), self.starts[k]), np.append(ends, np.inf)
            parts.append([np.full(len(starts), k), columns, starts, ends])
            if feature.nullable:
                lacking = self._points(1, np.zeros(1, int), self.starts[[k]], np.full(1, np.nan))
                if self.victim.answers(torch.from_numpy(lacking)):
                    parts.append([[k], [self.starts[k]], [np.nan], [np.nan]])
        return Cells(*map(np.concatenate, zip(*parts, strict=True)))

    def _edges(self, cells: Cells) -> np.ndarray:
        """`(2, cells)`: the values at both ends of each cell. An end that is no threshold gives way to the other."""
        edges = np.stack([cells.start, cells.end])
        edges = np.where(np.isinf(edges), edges[::-1], edges)
        return np.where(np.isinf(edges), np.fmax(self.row, self.low)[cells.column], edges)

    def _tests(self, splits: np.ndarray) -> tuple[Cells, sparse.csr_array]:
        """The cells, and the answer of each of the nodes `splits` as weights on their indicators."""
        nodes, names = self.nodes, list(self.schema.features)
        listed, inputs = [self._listed(name) for name in names], nodes.input[splits]
        features = self.source[inputs]
        ranged = np.array([values is None for values in listed])[features]
        if (odd := ranged & nodes.categorical[splits]).any():
            raise NotTreesError(
                f"takes {names[features[odd][0]]} for a category, and keeps no list of its values"
            )
        self._table(self.row[None])  # shows whether the table is sparse, which adds a marker
        # A number's answer changes at the threshold, and on either side of a value that counts as missing.
        markers = [level for x in nodes.markers if not np.isnan(x) for level in (np.nextafter(x, -np.inf), x)]
        levels = np.column_stack(np.broadcast_arrays(nodes.threshold[splits[ranged]], *markers))
        owners = np.flatnonzero(ranged).repeat(levels.shape[1])
        pairs, inverse = np.unique(inputs[owners] + 1j * np.nan_to_num(levels.ravel()), return_inverse=True)
        cuts = self._cuts(pairs.real.astype(int), pairs.imag)[inverse]
        cells = self._cells(listed, features[owners], cuts)

        # Each test is asked at its first cell, after each of its cuts, and at every cell of a single value.
        bounds = np.searchsorted(cells.feature, np.arange(len(names) + 1))
        asked = [np.arange(len(splits)) * len(cells) + bounds[features]]
        for k in np.unique(features):
            mine, own = np.flatnonzero((features[owners] == k) & ~np.isnan(cuts)), slice(*bounds[k : k + 2])
            asked.append(
                owners[mine] * len(cells) + bounds[k] + np.searchsorted(cells.end[own], cuts[mine]) + 1
            )
            single = bounds[k] + np.flatnonzero(np.isnan(cells.end[own]) | bool(listed[k]))
            asked.append((np.flatnonzero(features == k)[:, None] * len(cells) + single).ravel())
        tests, places = np.divmod(np.unique(np.concatenate(asked)), len(cells))
        pairs, inverse = np.unique(inputs[tests].astype(int) * len(cells) + places, return_inverse=True)
        which, where = np.divmod(pairs, len(cells))
        values = self._inputs(which, cells.column[where], self._edges(cells)[0, where])[inverse]
        right = nodes.go_right(splits[tests], values).astype(float)
        weights = np.where(cells.first[places], right, np.diff(right, prepend=0))
        matrix = sparse.csr_array((weights, (tests, places)), (len(splits), len(cells)))
        matrix.eliminate_zeros()
        return cells, matrix

    def ensemble(self) -> Ensemble:
        nodes, offset, splits = self.nodes, self.victim.offset, self.nodes.splits
        # Nodes that ask the same share one test.
        lists = pd.Series(
            {node: (codes.tobytes(), side) for node, (codes, side) in nodes.categories.items()}, dtype=object
        )
        asks = pd.DataFrame(
            {name: getattr(nodes, name)[splits] for name in ("input", "threshold", "missing_right")}
        )
        asks["codes"] = pd.factorize(lists.reindex(splits))[0]
        test = np.full(len(nodes.input), -1)
        test[splits] = asks.groupby(list(asks), dropna=False).ngroup()
        distinct = splits[np.unique(test[splits], return_index=True)[1]]
        cells, tests = self._tests(distinct)

        # A cut-off shifts a logit, and weighs a probability.
        forest, shift = (
            nodes.kind in FORESTS and not self.victim.regresses,
            np.append(np.zeros(len(nodes.base) - 1), offset),
        )
        weights = np.exp(shift - shift.max()) if forest else np.ones_like(shift)
        sizes = abs(nodes.values).max(1).toarray().ravel()
        total = np.maximum.reduceat(sizes, nodes.roots).sum() + np.abs(nodes.base).max()
        # Each addition rounds, and so does the probability, which is coarsest near a cut-off close to 1.
        rounding = nodes.precision * (
            (len(nodes.roots) + 2) * total + 4 * (1 if forest else 1 + np.exp(abs(offset)))
        )
        margin = MARGIN * (sizes.max() if self.victim.regresses else 1)  # a prediction has units of its own
        ensemble = Ensemble(
            cells=cells,
            tests=tests,
            feature=self.source[nodes.input[distinct]],
            roots=nodes.roots,
            test=test,
            children=nodes.children,
            values=sparse.csr_array(nodes.values @ sparse.diags_array(weights)),
            base=nodes.base + shift * (not forest),
            tolerance=rounding + margin,
            logarithmic=nodes.logarithmic,
            votes=(forest and 1 / len(nodes.roots) > 4 * MARGIN) & (sizes == 1 / len(nodes.roots)),
        )
        chosen, theirs = self._probes(cells)
        scores, allowed = ensemble.scores(chosen), rounding + margin / 10
        if self.victim.regresses:
            wrong = ~(np.abs((np.log(theirs) if nodes.logarithmic else theirs) - scores[:, 1:]) <= allowed)
        else:
            ours = scores / weights if forest else special.softmax(scores - shift, 1)
            wrong = ~(np.abs(theirs - ours) <= allowed * ours + 4 * nodes.precision)
        if wrong.any():
            raise NotTreesError("gives other outputs than the trees that were read from it")
        return ensemble

    def _probes(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The cells of rows whose every value is at a threshold or the next one past it, and the model's outputs."""
        random = np.random.default_rng(0)
        count, sizes = (
            min(CHECKED, BATCH_VALUES // len(self.row), 64 * len(cells)),
            np.bincount(cells.feature),
        )
        draws = np.stack([random.permutation(max(count, 2 * n))[:count] % (2 * n) for n in sizes], 1)
        chosen = np.flatnonzero(cells.first) + draws // 2
        values, rows = self._edges(cells)[draws % 2, chosen], np.arange(count)[:, None]
        points = torch.from_numpy(self._points(count, rows, cells.column[chosen], values))
        return chosen, self.victim.outputs(points).cpu().numpy()
