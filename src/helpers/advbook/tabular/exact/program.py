"""A mixed-integer linear program, and its solution by HiGHS in well-scaled units."""

import time
from collections.abc import Callable

import highspy
import numpy as np
from scipy import sparse

SAFETY = 1e-6  # widens each bound that comes from the solver: ten times its tolerance
MOST_STEPS = 2_000  # an integer with more values in reach is taken for a real, which only helps the attacker
CUTS_OVER_LP = 5  # a round of cuts can take about this many times as long as the linear program before it
_Status = highspy.HighsModelStatus


def padded(terms: np.ndarray, size: int) -> np.ndarray:
    """`terms` with zeros on its last axis, for the variables that were made after it."""
    result = np.zeros((*terms.shape[:-1], size))
    result[..., : terms.shape[-1]] = terms
    return result


class Linear:
    """A weighted sum of a program's variables. Variable 0 is the number 1."""

    __array_ufunc__ = None  # so that a numpy number leaves the arithmetic to this class

    def __init__(self, terms: np.ndarray | float) -> None:
        self.terms = np.atleast_1d(np.asarray(terms, float))

    def __add__(self, other: "Linear | float") -> "Linear":
        terms = other.terms if isinstance(other, Linear) else np.array([other])
        size = max(len(self.terms), len(terms))
        return Linear(padded(self.terms, size) + padded(terms, size))

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.terms * factor)

    def __sub__(self, other: "Linear | float") -> "Linear":
        return self + other * -1


class Program:
    """Variables between finite bounds, some of them whole, and linear conditions on them."""

    def __init__(self) -> None:
        self.low, self.high, self.whole = [1.0], [1.0], [False]
        self.conditions: list[tuple[np.ndarray, float]] = []
        self.blocks: list[tuple[sparse.coo_array, float]] = []  # of many conditions, with few terms in each

    def __len__(self) -> int:
        return len(self.low)

    def variable(self, low: float, high: float, whole: bool = False) -> Linear:
        """A new variable, or a number where the bounds meet."""
        if low >= high:
            return Linear(low)
        self.low.append(low)
        self.high.append(high)
        self.whole.append(whole and high - low <= MOST_STEPS)
        return Linear(np.arange(len(self)) == len(self) - 1)

    def shares(self, count: int, whole: bool = False) -> np.ndarray:
        """The positions of `count` new variables between 0 and 1."""
        self.low += [0.0] * count
        self.high += [1.0] * count
        self.whole += [whole] * count
        return np.arange(len(self) - count, len(self))

    def block(self, weights: sparse.sparray, positions: np.ndarray, equal: bool = False) -> None:
        """Each line of `weights`, on the variables at `positions`, is at most zero or else `equal` to it."""
        weights = weights.tocoo()
        entries = weights.data, (weights.row, positions[weights.col])
        self.blocks.append(
            (sparse.coo_array(entries, (weights.shape[0], len(self))), 0 if equal else -np.inf)
        )

    def matrix(self) -> tuple[sparse.csr_array, np.ndarray]:
        """A line of weights for each condition, and the least that it may add up to. The most is zero."""
        size = max(len(terms) for terms, _ in self.conditions)
        blocks = [sparse.coo_array(np.stack([padded(terms, size) for terms, _ in self.conditions]))]
        blocks += [block for block, _ in self.blocks]
        lines = [
            sparse.coo_array((block.data, block.coords), (block.shape[0], len(self))) for block in blocks
        ]
        lows = [[low for _, low in self.conditions], *([low] * block.shape[0] for block, low in self.blocks)]
        return sparse.vstack(lines, "csr"), np.concatenate(lows)

    def extent(self, value: Linear) -> tuple[float, float]:
        """The least and the greatest `value` within the variables' bounds."""
        ends = value.terms * np.array([self.low, self.high])[:, : len(value.terms)]
        return float(ends.min(0).sum()), float(ends.max(0).sum())

    def at_most_zero(self, value: Linear) -> None:
        self.conditions.append((value.terms, -np.inf))

    def zero(self, value: Linear) -> None:
        self.conditions.append((value.terms, 0.0))

    def relu(self, value: Linear, low: float, high: float) -> Linear:
        """`max(value, 0)` exactly, for a value between `low` and `high`. It costs one binary variable."""
        if low >= 0 or high <= 0:
            return value * float(low >= 0)
        above, below, on = self.variable(0, high), self.variable(0, -low), self.variable(0, 1, whole=True)
        self.zero(above - below - value)
        self.at_most_zero(above - on * high)
        self.at_most_zero(below - on * low + low)
        return above


class Infeasible(Exception):
    """No point meets the program's conditions."""


class OutOfTime(Exception):
    """The deadline has passed."""


class Solver:
    """HiGHS on one program, until `deadline` by `time.monotonic`.

    It sees each real variable on [0, 1], and each condition with a largest weight of 1, so that its
    tolerances mean the same whatever the features' units.
    """

    def __init__(self, program: Program, deadline: float) -> None:
        self.deadline, self.origin, self.whole = deadline, np.array(program.low), np.array(program.whole)
        spans = np.array(program.high) - self.origin
        self.unit = np.where(self.whole, 1, spans)
        matrix, lows = program.matrix()
        constants, matrix = matrix @ self.origin, matrix @ sparse.diags_array(self.unit)
        sizes = abs(matrix).max(1).toarray().ravel()
        sizes[sizes == 0] = 1
        rows = sparse.csr_array(sparse.diags_array(1 / sizes) @ matrix)
        self.highs = highspy.Highs()
        self.highs.silent()
        # Infeasibility is the proof, and HiGHS's presolve has called feasible programs infeasible.
        self.highs.setOptionValue("presolve", "off")
        self.highs.addVars(len(program), 0 * spans, np.where(self.whole, spans, 1))
        lower, upper = (lows - constants) / sizes, -constants / sizes
        self.highs.addRows(len(sizes), lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
        self.everything = np.arange(len(program), dtype=np.int32)

    def _run(self, objective: Linear, **options: int) -> float:
        """Minimise. Returns the size of one unit of the objective that HiGHS sees."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        costs = padded(objective.terms, len(self.unit)) * self.unit
        size = float(np.abs(costs).max()) or 1.0
        self.highs.changeColsCost(len(costs), self.everything, costs / size)
        for name, value in options.items():
            self.highs.setOptionValue(name, value)
        self.highs.setOptionValue("time_limit", left + self.highs.getRunTime())
        self.highs.run()
        if self.highs.getModelStatus() == _Status.kInfeasible:
            raise Infeasible
        return size

    def least(self, value: Linear) -> float:
        """A lower bound on `value`, from the program with integrality relaxed."""
        size = self._run(value, simplex_strategy=4)  # primal: the last basis stays feasible
        if self.highs.getModelStatus() != _Status.kOptimal:
            return -np.inf
        constant = value.terms @ self.origin[: len(value.terms)]
        return constant + size * (self.highs.getObjectiveValue() - SAFETY * len(self.unit) ** 0.5)

    @property
    def point(self) -> np.ndarray:
        """The variables where `least` was reached."""
        return self.origin + self.unit * self.highs.getSolution().col_value

    def search(
        self, objective: Linear, accept: Callable[[np.ndarray], bool], nodes: int = highspy.kHighsIInf
    ) -> None:
        """Branch and bound, until `accept` takes the variables of a solution, none is better, or `nodes` are spent."""
        accepted, last_look = [False], [time.monotonic()]

        def look(event: highspy.HighsCallbackEvent) -> None:
            # HiGHS ignores the clock during a round of cuts at the root, so start none that may not end in time.
            before, last_look[0] = last_look[0], time.monotonic()
            ends = last_look[0] + CUTS_OVER_LP * (last_look[0] - before)
            event.interrupt(accepted[0] or (ends > self.deadline and not event.data_out.mip_node_count))

        def found(event: highspy.HighsCallbackEvent) -> None:
            accepted[0] = accepted[0] or accept(self.origin + self.unit * event.data_out.mip_solution)

        self.highs.changeColsIntegrality(len(self.unit), self.everything, self.whole.astype(np.uint8))
        self.highs.cbMipSolution.subscribe(found)
        self.highs.cbMipInterrupt.subscribe(look)
        self._run(objective, mip_max_nodes=nodes)
        if not self.whole.any() and self.highs.getModelStatus() == _Status.kOptimal:
            accept(self.point)  # a linear program makes no callback
