"""Equalities that define a feature, and the repair that recomputes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.tabular.schema.expressions import AllOf, Column, Comparison, Value, columns_read, flatten
from advbook.tabular.schema.features import Feature
from advbook.tabular.schema.rules import Rule, quoted


@dataclass(frozen=True)
class Definition:
    """The encoded column `target` equals `formula`, as `equality` in the rule `text` demands."""

    target: int
    formula: Value
    whole: bool
    equality: Comparison
    text: str

    @cached_property
    def reads(self) -> frozenset[int]:
        """The columns in its formula."""
        return columns_read(self.formula)


def _ordered(found: dict[int, Definition]) -> list[Definition]:
    graph = {target: definition.reads for target, definition in found.items()}
    return [found[target] for target in TopologicalSorter(graph).static_order() if target in found]


def definitions(rules: Sequence[Rule], owners: Sequence[Feature]) -> tuple[Definition, ...]:
    """The definitions of mutable features, each after those it reads. `owners` has each column's feature.

    `feature == formula` defines that feature, unless an earlier rule does. Any other equality
    defines a lone feature on its right, where that closes no cycle.
    """
    equalities = [
        (part, rule.text)
        for rule in rules
        for part in flatten(rule.condition, AllOf)
        if isinstance(part, Comparison) and part.sign == "=="
    ]
    found: dict[int, Definition] = {}

    def define(side: Value, formula: Value, equality: Comparison, text: str) -> int | None:
        if not isinstance(side, Column) or side.position in found or owners[side.position].values:
            return None
        whole = owners[side.position].type == "integer"
        found[side.position] = Definition(side.position, formula, whole, equality, text)
        return side.position

    for equality, text in equalities:
        define(equality.left, equality.right, equality, text)
    try:
        found = {item.target: item for item in _ordered(found) if owners[item.target].mutable}
    except CycleError as error:
        cycle = " and ".join(dict.fromkeys(quoted(found[target].text) for target in error.args[1]))
        raise InputError(
            f"A feature is defined in terms of itself, in a cycle: {cycle}. "
            "Remove one rule, or write it as `left - right == 0`."
        ) from None
    used = {id(item.equality) for item in found.values()}
    for equality, text in equalities:
        target = None if id(equality) in used else define(equality.right, equality.left, equality, text)
        if target is not None and (not owners[target].mutable or target in sources(found, equality.left)):
            del found[target]
    return tuple(_ordered(found))


def sources(defined: dict[int, Definition], node: object) -> set[int]:
    """The columns that `node` reads, directly or through the formulas of defined columns."""
    seen: set[int] = set()
    waiting = set(columns_read(node))
    while waiting:
        seen.add(column := waiting.pop())
        if column in defined:
            waiting |= defined[column].reads - seen
    return seen


def repaired(encoded: Tensor, order: Sequence[Definition]) -> Tensor:
    """The poster's R_Ω: set each defined feature to its formula, in the rows where the two differ."""
    if not order:
        return encoded
    columns = list(encoded.unbind(-1))
    for definition in order:
        value = definition.formula.value(columns)
        keep = definition.equality.holds(columns) | ~value.isfinite()
        value = value.round() if definition.whole else value
        columns[definition.target] = torch.where(keep, columns[definition.target], value)
    return torch.stack(columns, -1)
