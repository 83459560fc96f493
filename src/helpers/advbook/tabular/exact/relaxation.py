"""A schema's rules as conditions of a program, such that every valid row meets them.

Linear comparisons, `and`, `or`, `implies`, `if`, `abs`, `min` and `max` are exact, and a strict inequality between
reals admits equality. A product, a quotient or a curve is enclosed piece by piece, and a comparison that cannot
be enclosed is dropped. Each of those lets the attacker do more, never less, so a proof stands.
"""

import copy
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from advbook.tabular.exact.program import Linear, Program
from advbook.tabular.schema import expressions as tree
from advbook.tabular.schema.schema import Schema

PIECES = 8


@dataclass(frozen=True)
class _Joined:
    """`every` part must hold, or else one of them. A `Linear` holds where it is at most 0."""

    every: bool
    parts: tuple["_Joined | Linear", ...] = ()


TRUE, FALSE = _Joined(every=True), _Joined(every=False)
Formula = _Joined | Linear


class _Unbounded(Exception):
    """A value may be undefined or infinite somewhere within the budget."""


def _join(every: bool, parts: Iterable[Formula]) -> Formula:
    neutral, decisive = (TRUE, FALSE) if every else (FALSE, TRUE)
    kept = tuple(part for part in parts if part is not neutral)
    if any(part is decisive for part in kept):
        return decisive
    return _Joined(every, kept) if len(kept) > 1 else kept[0] if kept else neutral


def _number(value: Linear) -> float | None:
    return None if value.terms[1:].any() else float(value.terms[0])


def _applied(function: Callable[..., Tensor], *numbers: float) -> float:
    result = float(function(*torch.tensor(numbers, dtype=torch.float64, device="cpu")))
    if not np.isfinite(result):
        raise _Unbounded
    return result


def _pieces(low: float, high: float) -> Iterable[tuple[float, float]]:
    """Equal ratios where the range is positive, since a quotient or a logarithm bends most near zero."""
    return pairwise((np.geomspace if low > 0 else np.linspace)(low, high, PIECES + 1).tolist())


class Relaxation:
    """Adds a variable to `program` for each encoded column between `low` and `high`, and the schema's rules.

    `missing` marks the columns whose values are missing.
    """

    def __init__(
        self, program: Program, schema: Schema, low: np.ndarray, high: np.ndarray, missing: np.ndarray
    ) -> None:
        self.program, whole = program, [feature.type != "real" for feature in schema.owners]
        self.columns = [program.variable(*column) for column in zip(low, high, whole, strict=True)]
        self.free = set(np.flatnonzero(low < high).tolist())
        self.corner = torch.from_numpy(np.where(missing, np.nan, low)).unbind()
        for place in schema.categories:
            if not missing[place.start]:
                program.zero(sum(self.columns[place], Linear(-1)))
        for rule in schema.rules:
            self._require(self._formula(rule.condition))

    def gates(self, schema: Schema, clean: np.ndarray, columns: Iterable[int]) -> dict[int, Linear]:
        """By feature, a binary variable that is 1 if one of these `columns` differs from `clean`, where that counts."""
        layout, gates = schema.layout(torch.device("cpu")), dict[int, Linear]()
        for k in (k for k in columns if layout.counted[k] and not np.isnan(clean[k])):
            if (owner := int(layout.owner[k])) not in gates:
                gates[owner] = self.program.variable(0, 1, whole=True)
            least, most = self.program.extent(change := self.columns[k] - clean[k])
            self.program.at_most_zero(change - gates[owner] * most)
            self.program.at_most_zero(gates[owner] * least - change)
        return gates

    def _require(self, formula: Formula, gate: Linear | None = None) -> None:
        """Make `formula` hold wherever the binary `gate` is 1."""
        gate = gate or Linear(1)
        if isinstance(formula, Linear):
            self.program.at_most_zero(formula + (gate - 1) * self.program.extent(formula)[1])
        elif formula.every:
            for part in formula.parts:
                self._require(part, gate)
        else:
            gates = [self.program.variable(0, 1, whole=True) for _ in formula.parts]
            self.program.zero(gate - sum(gates, Linear(0)))
            for part, its_gate in zip(formula.parts, gates, strict=True):
                self._require(part, its_gate)

    def _at_most(self, left: Linear, right: Linear | float, room: float = 0) -> Formula:
        """`left <= right + room`, with more room than float64's rounding needs."""
        right = right if isinstance(right, Linear) else Linear(right)
        size = max(map(abs, (*self.program.extent(left), *self.program.extent(right))))
        excess = left - right - (room + 2 * tree.ROUNDING * size)
        least, most = self.program.extent(excess)
        if not np.isfinite(most - least):
            raise _Unbounded
        return TRUE if most <= 0 else FALSE if least > 0 else excess

    def _between(self, low: Linear | float, value: Linear, high: Linear | float) -> Formula:
        return _join(True, [self._at_most(value * -1, low * -1), self._at_most(value, high)])

    def _formula(self, node: tree.Condition) -> Formula:
        if not tree.columns_read(node) & self.free:
            return TRUE if node.holds(self.corner) else FALSE
        if isinstance(node, tree.AllOf | tree.AnyOf):
            return _join(isinstance(node, tree.AllOf), map(self._formula, node.parts))
        assert isinstance(node, tree.Comparison)
        if node.excused(self.corner):
            return TRUE
        try:
            left, right = self._value(node.left), self._value(node.right)
            # The check itself rounds, and by more where large terms cancel.
            room = 2 * tree.ROUNDING * max(node.unit, self._largest(node.terms))
            room += -float(node.whole) if node.sign == "<" else node.tolerance
            if node.sign == "==":
                return _join(True, [self._at_most(left, right, room), self._at_most(right, left, room)])
            return self._at_most(left, right, room)
        except _Unbounded:
            return TRUE

    def _largest(self, terms: list[tree.Value]) -> float:
        """A bound on the size of each of `terms`, worked out on a copy that leaves the program as it is."""
        scratch = copy.copy(self)
        scratch.program = copy.deepcopy(self.program) if terms else self.program
        ends = [end for term in terms for end in scratch.program.extent(scratch._value(term))]
        return max(map(abs, ends), default=0)

    def _value(self, node: tree.Value) -> Linear:
        if not tree.columns_read(node) & self.free:
            return Linear(_applied(lambda: node.value(self.corner)))
        match node:
            case tree.Column(position):
                return self.columns[position]
            case tree.Function(torch.neg, argument):
                return self._value(argument) * -1
            case tree.Function(torch.abs, argument):
                return self._relu(value := self._value(argument)) * 2 - value
            case tree.Function(function, argument):
                return self._curve(function, self._value(argument))
            case tree.Chain(first, rest):
                value = self._value(first)
                for operation, operand in rest:
                    value = self._combined(operation, value, self._value(operand))
                return value
        assert isinstance(node, tree.Choice)
        return self._choice(node)

    def _relu(self, value: Linear) -> Linear:
        return self.program.relu(value, *self.program.extent(value))

    def _combined(self, operation: Callable[..., Tensor], a: Linear, b: Linear) -> Linear:
        first, second = _number(a), _number(b)
        if first is not None and second is not None:
            return Linear(_applied(operation, first, second))
        if operation in (operator.add, operator.sub):
            return a + b if operation is operator.add else a - b
        if operation in (torch.maximum, torch.minimum):
            return b + self._relu(a - b) if operation is torch.maximum else a - self._relu(a - b)
        if operation is operator.mul:
            if first is not None:
                return b * first
            return a * second if second is not None else self._product(a, b)
        if operation is tree.divide:
            return a * _applied(tree.divide, 1, second) if second is not None else self._quotient(a, b)
        # What is left is a power. It is convex or concave if its base keeps one sign, or its exponent is even.
        low, high = self.program.extent(a)
        if second is not None and (low > 0 or high < 0 or (second > 0 and (low == 0 or second % 2 == 0))):
            return self._curve(lambda x: x**second, a)
        if first is not None and first > 0:
            return self._curve(lambda x: first**x, b)
        raise _Unbounded

    def _bounded(self, ends: Iterable[float]) -> Linear:
        low, high = np.sort(list(ends))[[0, -1]]
        if not np.isfinite(high - low):
            raise _Unbounded
        return self.program.variable(low, high)

    def _product(self, a: Linear, b: Linear) -> Linear:
        result = self._bounded(x * y for x, y in product(*map(self.program.extent, (a, b))))
        self._enclose(a, b, result)
        return result

    def _quotient(self, a: Linear, b: Linear) -> Linear:
        low, high = self.program.extent(b)
        if low <= 0 <= high:
            raise _Unbounded
        result = self._bounded(x / y for x, y in product(self.program.extent(a), (low, high)))
        self._enclose(result, b, a)
        return result

    def _enclose(self, a: Linear, b: Linear, result: Linear) -> None:
        """McCormick's four planes around `result = a * b`, on each piece of the range of `b`."""
        (least, most), pieces = self.program.extent(a), []
        for low, high in _pieces(*self.program.extent(b)):
            corners = (least, low), (least, high), (most, high), (most, low)
            planes = [a * y + b * x - x * y for x, y in corners]
            sides = [self._between(planes[k], result, planes[k + 1]) for k in (0, 2)]
            pieces.append(_join(True, [self._between(low, b, high), *sides]))
        self._require(_join(False, pieces))

    def _curve(self, function: Callable[[Tensor], Tensor], x: Linear) -> Linear:
        """A convex or concave function strays from a chord by at most twice as much as at its middle."""
        if (number := _number(x)) is not None:
            return Linear(_applied(function, number))
        bands = []
        for low, high in _pieces(*self.program.extent(x)):
            left, middle, right = (_applied(function, at) for at in (low, (low + high) / 2, high))
            chord = (x - low) * _applied(tree.divide, right - left, high - low) + left
            bands.append((low, high, chord, sorted([0, 2 * middle - left - right]), (left, right)))
        result = self._bounded(end + bend for *_, bends, ends in bands for end, bend in product(ends, bends))
        pieces = [
            _join(True, [self._between(low, x, high), self._between(chord + under, result, chord + over)])
            for low, high, chord, (under, over), _ in bands
        ]
        self._require(_join(False, pieces))
        return result

    def _negation(self, node: tree.Condition) -> Formula:
        """Holds wherever the test `node` does not. A test has no tolerance, and reads no missing value here."""
        if not tree.columns_read(node) & self.free:
            return FALSE if node.holds(self.corner) else TRUE
        if isinstance(node, tree.AllOf | tree.AnyOf):
            return _join(isinstance(node, tree.AnyOf), map(self._negation, node.parts))
        assert isinstance(node, tree.Comparison)
        above = replace(node, left=node.right, right=node.left, sign="<=" if node.sign == "<" else "<")
        return self._formula(tree.AnyOf((above, replace(node, sign="<"))) if node.sign == "==" else above)

    def _choice(self, node: tree.Choice) -> Linear:
        test = self._formula(node.test)
        if test is FALSE or not tree.columns_read(node.test) & self.free:
            return self._value(node.then if test is TRUE else node.otherwise)
        then, otherwise = self._value(node.then), self._value(node.otherwise)
        result = self._bounded([*self.program.extent(then), *self.program.extent(otherwise)])
        chosen = _join(True, [test, self._between(then, result, then)])
        other = _join(True, [self._negation(node.test), self._between(otherwise, result, otherwise)])
        self._require(_join(False, [chosen, other]))
        return result
