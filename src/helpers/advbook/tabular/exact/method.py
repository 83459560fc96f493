"""The solver as a method of attack that can also prove that there is nothing to find."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from advbook.tabular.exact import bounds
from advbook.tabular.exact.network import Network, check_agreement, filled, network_of, traced
from advbook.tabular.exact.polish import polished
from advbook.tabular.exact.program import Infeasible, Linear, OutOfTime, Program, Solver, padded
from advbook.tabular.exact.relaxation import Relaxation
from advbook.tabular.exact.rounding import rounding_error
from advbook.tabular.exact.tracing import Trace
from advbook.tabular.schema import limits
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.projection import Projector
from advbook.tabular.search.state import MARGIN, Method, Search

PROGRESS = 0.05  # bounds are narrowed again while a round closes this share of the gap to a proof
CANDIDATES = 64  # of the polished points, this many are projected and submitted
CHECKED = 256  # points of each row's box on which the network must agree with the classifier


@dataclass
class Exact:
    """For one classifier: runs `first`, and then gives each row that is left `seconds` of the solver."""

    needs_gradients: ClassVar[bool] = False
    seconds: float
    first: Method | None
    read: tuple[Trace, Network] | None = field(default=None, init=False)

    def run(self, search: Search) -> None:
        clean = filled(search.victim, search.clean)
        if self.read is None:
            trace = traced(search.victim, clean[:1])
            self.read = trace, network_of(trace, search.victim.offset)
        trace, network = self.read
        if self.first:
            self.first.run(search)
        lattice = Lattice(search.schema, search.ball, search.radius, search.clean)
        projector, (weights, biases) = Projector(lattice), network.head
        lows, highs = (clean.where(search.clean.isnan(), end) for end in search.box())
        for row in (~search.broken).nonzero()[:, 0].tolist():
            tolerance = MARGIN + rounding_error(trace, lows[row], highs[row])
            if tolerance == np.inf:
                continue
            points = _test_points(search, row, lows[row], highs[row])
            check_agreement(network, search.victim, points, tolerance)
            low, high, own = (x.cpu().numpy() for x in (lows[row], highs[row], search.clean[row]))
            deadline, criterion = time.monotonic() + self.seconds, search.criterion[[row]]
            logits = torch.from_numpy(network.logits(clean[[row]].cpu().numpy())).to(clean)
            offer, proved = partial(_offer, search, lattice, projector, row), []
            for factors, offset in criterion.affine_margins(logits):
                if not search.broken[row]:
                    room = tolerance * max(1, np.abs(factors).sum() / 2)  # it covers two logits' errors
                    bias = factors @ biases + offset - room
                    query = _Query(network, search.schema, low, high, own, factors @ weights, bias)
                    proved.append(query.proved(offer, deadline))
            search.safe[row] = all(proved) and not search.broken[row]
            search.update_bar(0)


def _test_points(search: Search, row: int, low: Tensor, high: Tensor) -> Tensor:
    """The row, its box's two extreme corners, and random corners and inner points. Missing values stay so."""
    clean = search.clean[[row]]
    shares = search.uniform(torch.tensor([row], device="cpu"), ("agreement",), CHECKED, len(low))[0].double()
    shares[::2], shares[0], shares[1] = shares[::2].round(), 0, 1
    return torch.cat([clean, clean.where(clean.isnan(), low.lerp(high, shares))])


def _offer(search: Search, lattice: Lattice, projector: Projector, row: int, points: np.ndarray) -> bool:
    """Submit the solver's points, and the valid row nearest to each, since they may break a relaxed rule."""
    layout, owners = search.layout, torch.full((len(points),), row, device=search.clean.device)
    clean = search.clean[owners]
    given = torch.from_numpy(points).to(clean)
    move = search.schema.change(given, clean)
    rounded = limits.clamped(
        search.schema, clean + move.round().where(layout.whole, move * (1 - 1e-9)), clean
    )
    search.offer(owners.repeat(2), torch.cat([rounded, projector.near(lattice[owners], given)]))
    return bool(search.broken[row])


@dataclass
class _Query:
    """Is `weights @ values + bias` above zero on every valid row between `low` and `high`?

    The proof is by contradiction: it narrows the bounds to the counterexamples, until none is left.
    """

    network: Network
    schema: Schema
    low: np.ndarray
    high: np.ndarray
    clean: np.ndarray  # the row itself, with NaN where it has no value
    weights: np.ndarray
    bias: float

    def __post_init__(self) -> None:
        self.whole = self.schema.layout(torch.device("cpu")).whole.numpy()
        units = np.full(len(self.weights) - self.network.width, np.inf)
        self.low, self.high = np.append(self.low, -units), np.append(self.high, units)

    def proved(self, offer: Callable[[np.ndarray], bool], deadline: float) -> bool:
        """The cheapest first: back-substitution, linear programs, and then branch and bound."""
        try:
            self._refute(offer, deadline)
        except Infeasible:
            return True
        except OutOfTime:
            pass
        return False

    def _refute(self, offer: Callable[[np.ndarray], bool], deadline: float) -> None:
        """Returns when `offer` takes a point, or when the program's best point is no counterexample."""
        bounds.tighten(self.network, self.low, self.high)
        if bounds.least(self.network, self.weights[None], self.low, self.high)[0] + self.bias > 0:
            raise Infeasible
        last, width = -np.inf, self.network.width
        while True:
            program, values, margin = self._program()
            solver = Solver(program, deadline)
            gap = solver.least(margin)
            if gap > -np.inf and offer(self._candidates([solver.point], values[:width])):
                return
            if gap <= last * (1 - PROGRESS):
                break
            last, vertices = gap, self._narrow(solver, values)
            if vertices and offer(self._candidates(vertices, values[:width])):
                return
        # A unit was taken to be on, or off, for every counterexample. Hold it to that, or false solutions appear.
        for terms, low, high in zip(values[width:], self.low[width:], self.high[width:], strict=True):
            if low >= 0 or high <= 0:
                program.at_most_zero(Linear(-terms if low >= 0 else terms))
        Solver(program, deadline).search(margin, lambda point: offer((values[:width] @ point)[None]))

    def _candidates(self, vertices: list[np.ndarray], columns: np.ndarray) -> np.ndarray:
        """Encoded rows: the first solution as it is, and the best of all once polished."""
        starts, box = np.array(vertices) @ columns.T, np.stack([self.low, self.high])[:, : self.network.width]
        best = polished(self.network, self.weights, starts, box, self.whole)
        return np.vstack([starts[0], best[:CANDIDATES]])

    def _program(self) -> tuple[Program, np.ndarray, Linear]:
        """The program, each value before any ReLU as a line of weights on its variables, and the margin.

        A unit that is always on, or always off, needs no variable.
        """
        program, width = Program(), self.network.width
        rules = Relaxation(program, self.schema, self.low[:width], self.high[:width], np.isnan(self.clean))
        if most := self.schema.max_changed:
            program.at_most_zero(
                sum(rules.gates(self.schema, self.clean, range(width)).values(), Linear(-most))
            )
        before = rules.columns
        after = list(before)

        def stacked(values: list[Linear]) -> np.ndarray:
            return np.stack([padded(value.terms, len(program)) for value in values])

        for place in self.network.layers:
            weights, biases = self.network.layer(place)
            sums = weights @ stacked(after)
            sums[:, 0] += biases
            before += map(Linear, sums)
            after += map(program.relu, before[place], self.low[place], self.high[place])
        margin = Linear(self.weights @ stacked(after)) + self.bias
        program.at_most_zero(margin)
        return program, stacked(before), margin

    def _narrow(self, solver: Solver, values: np.ndarray) -> list[np.ndarray]:
        """Minimise and maximise each free column, and each unit that may be on or off. Returns the solutions."""
        low, high, width, vertices = self.low, self.high, self.network.width, []

        def least(terms: np.ndarray) -> float:
            if (bound := solver.least(Linear(terms))) > -np.inf:
                vertices.append(solver.point)
            return bound

        for k in np.flatnonzero(np.append((low < high)[:width], ((low < 0) & (high > 0))[width:])):
            low[k] = max(low[k], least(values[k]))
            if k < width or low[k] < 0:
                high[k] = min(high[k], -least(-values[k]))
            if k < width and self.whole[k]:
                low[k], high[k] = np.ceil(low[k]), np.floor(high[k])
            if low[k] > high[k]:
                raise Infeasible
        return vertices
