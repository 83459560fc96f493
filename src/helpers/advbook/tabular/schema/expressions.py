"""The tree of a rule. The check, the penalty and the repair all evaluate these nodes.

A node reads `columns`: the encoded columns of a batch of rows, each a tensor of the batch's shape.
Negations are pushed down to the comparisons when a rule is parsed, so no node negates. A missing value is
NaN, and a comparison that reads one holds, as a CHECK constraint does in SQL.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from typing import Protocol

import torch
from torch import Tensor

from advbook.tabular.schema.features import LARGEST_INTEGER

Columns = Sequence[Tensor]

ROUNDING = 1e-12  # two sides this close, relative to their size, are equal
INSIDE = 1e-9  # a broken inequality's penalty reaches zero this far inside it, so `<` can be met
UNDEFINED = 1e6  # the penalty of a comparison that divides by zero or overflows


class Value(Protocol):
    """A number for each row."""

    def value(self, columns: Columns) -> Tensor: ...


class Condition(Protocol):
    """A statement about each row, with a penalty that is zero exactly where it holds."""

    def holds(self, columns: Columns) -> Tensor: ...

    def penalty(self, columns: Columns) -> Tensor: ...


@dataclass(frozen=True)
class Number:
    number: float

    def value(self, columns: Columns) -> Tensor:
        return columns[0].new_full((), self.number)


@dataclass(frozen=True)
class Column:
    position: int
    nullable: bool = False

    def value(self, columns: Columns) -> Tensor:
        column = columns[self.position]
        # No verdict depends on the placeholder. It keeps NaN out of the gradients of the other columns.
        return column.masked_fill(column.isnan(), 1) if self.nullable else column


@dataclass(frozen=True)
class Function:
    function: Callable[[Tensor], Tensor]
    argument: Value

    def value(self, columns: Columns) -> Tensor:
        return self.function(self.argument.value(columns))


@dataclass(frozen=True)
class Chain:
    """Operations applied from left to right, so that a long sum is flat rather than deep."""

    first: Value
    rest: tuple[tuple[Callable[[Tensor, Tensor], Tensor], Value], ...]

    def value(self, columns: Columns) -> Tensor:
        result = self.first.value(columns)
        for operation, operand in self.rest:
            result = operation(result, operand.value(columns))
        return result


@dataclass(frozen=True)
class Choice:
    """`then if test else otherwise`."""

    test: Condition
    then: Value
    otherwise: Value

    def value(self, columns: Columns) -> Tensor:
        return torch.where(self.test.holds(columns), self.then.value(columns), self.otherwise.value(columns))


def divide(top: Tensor, bottom: Tensor) -> Tensor:
    """NaN where `bottom` is zero, with a gradient that stays finite when a `Choice` discards it."""
    zero = bottom == 0
    return (top / bottom.masked_fill(zero, 1)).masked_fill(zero, torch.nan)


def _terms(node: Value) -> list[Value]:
    """What a sum adds up, or else the value itself."""
    if not isinstance(node, Chain) or node.rest[-1][0] not in (operator.add, operator.sub):
        return [node]
    rest, terms = list(node.rest), []
    while rest and rest[-1][0] in (operator.add, operator.sub):
        terms += _terms(rest.pop()[1])
    return terms + _terms(Chain(node.first, tuple(rest)) if rest else node.first)


@dataclass(frozen=True)
class Comparison:
    """`left == right`, `left <= right` or `left < right`. It never holds where a side is not finite.

    `whole` says that both sides are whole numbers, which are not rounded. `unit` is 1, or less where the
    sides are always tiny: near zero, the allowance for rounding is relative to it.
    """

    left: Value
    sign: str
    right: Value
    tolerance: float = 0.0
    whole: bool = False
    unit: float = 1.0

    @cached_property
    def terms(self) -> list[Value]:
        """What the two sides add up, if either is a sum. The largest sets the size of the rounding."""
        terms = _terms(self.left) + _terms(self.right)
        return terms if len(terms) > 2 else []

    @cached_property
    def nullable(self) -> list[int]:
        """The columns that it reads and that may be missing."""
        return sorted({leaf.position for leaf in _leaves((self.left, self.right)) if leaf.nullable})

    def excused(self, columns: Columns) -> Tensor:
        """Where it reads a missing value."""
        missing = (columns[position].isnan() for position in self.nullable)
        return reduce(torch.logical_or, missing, columns[0].new_zeros((), dtype=torch.bool))

    def _rounding(self, columns: Columns, right: Tensor) -> Tensor:
        size = reduce(torch.maximum, (term.value(columns).abs() for term in self.terms), right.abs())
        rounding = ROUNDING * size.clamp_min(self.unit)
        return rounding * (size > LARGEST_INTEGER) if self.whole else rounding

    def _holds(self, columns: Columns, left: Tensor, right: Tensor) -> Tensor:
        excess = left - right
        if self.sign == "==":
            met = excess.abs() <= self._rounding(columns, right).clamp_min(self.tolerance)
        else:
            met = excess < 0 if self.sign == "<" else excess <= self.tolerance
        met = met & (excess.abs() < torch.inf)
        return met | self.excused(columns) if self.nullable else met

    def holds(self, columns: Columns) -> Tensor:
        return self._holds(columns, self.left.value(columns), self.right.value(columns))

    def penalty(self, columns: Columns) -> Tensor:
        left, right = self.left.value(columns), self.right.value(columns)
        gap = left - right
        gap = gap.abs() if self.sign == "==" else gap + INSIDE * (self.unit + right.abs().detach())
        met = self._holds(columns, left, right)
        return gap.nan_to_num(UNDEFINED, UNDEFINED, UNDEFINED).masked_fill(met, 0)


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Condition, ...]

    def holds(self, columns: Columns) -> Tensor:
        return reduce(torch.logical_and, (part.holds(columns) for part in self.parts))

    def penalty(self, columns: Columns) -> Tensor:
        return reduce(torch.add, (part.penalty(columns) for part in self.parts))


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Condition, ...]

    def holds(self, columns: Columns) -> Tensor:
        return reduce(torch.logical_or, (part.holds(columns) for part in self.parts))

    def penalty(self, columns: Columns) -> Tensor:
        return reduce(torch.minimum, (part.penalty(columns) for part in self.parts))


def flatten(condition: Condition, kind: type[AllOf] | type[AnyOf]) -> list[Condition]:
    """The parts that `kind` joins, however they were bracketed."""
    if not isinstance(condition, kind):
        return [condition]
    return [leaf for part in condition.parts for leaf in flatten(part, kind)]


def _leaves(node: object) -> Iterator[Column]:
    if isinstance(node, Column):
        yield node
    elif isinstance(node, tuple | Function | Chain | Choice | Comparison | AllOf | AnyOf):
        for part in node if isinstance(node, tuple) else (getattr(node, f.name) for f in fields(node)):
            yield from _leaves(part)


def columns_read(node: object) -> frozenset[int]:
    """The positions of the columns that a tree depends on."""
    return frozenset(leaf.position for leaf in _leaves(node))
