"""Simple relations that hold on every row of a table, to suggest as rules."""

import json
import keyword
import operator
from collections.abc import Iterator, Mapping
from itertools import islice, permutations
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import InputError
from advbook.tabular.schema.schema import Schema

MOST_FEATURES, MOST_RULES, MOST_CANDIDATES = 80, 30, 2_000
EVIDENCE = 10  # rows that would break a relation if it were a coincidence
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def named(name: str) -> str:
    """A feature as a rule refers to it."""
    bare = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if bare else f"feature({json.dumps(name, ensure_ascii=False)})"


def _rounding(column: np.ndarray) -> float:
    """How far a value may lie from its formula: a little over half of the last decimal that the column has."""
    for digits in range(10):
        if (column.round(digits) == column).all():
            return float(f"6e-{digits + 1}")
    return float(f"{2e-7 * np.abs(column).max():.0e}")  # it may have been computed in float32


def _formulas(values: np.ndarray) -> Iterator[tuple[int, int, str, int, float]]:
    """`target, left, sign, right, tolerance` where a few rows agree. Later columns are defined first."""
    few = values[:: -(-len(values) // 128)]
    results = {sign: apply(few[:, :, None], few[:, None, :]) for sign, apply in OPERATIONS.items()}
    for target in reversed(range(values.shape[1])):
        tolerance = _rounding(values[:, target])
        if tolerance > 0.05 * values[:, target].std():
            tolerance = 0.0  # so coarse a column would fit too many formulas
        for sign, result in results.items():
            close = (np.abs(result - few[:, target, None, None]) <= tolerance).all(0)
            for left, right in np.argwhere(close).tolist():
                if len({target, left, right}) == 3 and (left < right or sign in "-/"):
                    yield target, left, sign, right, tolerance


def _equalities(values: np.ndarray, names: list[str]) -> Iterator[dict[str, Any]]:
    triples, defined = set(), set()
    for target, left, sign, right, tolerance in islice(_formulas(values), MOST_CANDIDATES):
        triple, column = frozenset((target, left, right)), values[:, target]
        if triple in triples or target in defined:
            continue
        error = np.abs(OPERATIONS[sign](values[:, left], values[:, right]) - column)
        differing = (np.abs(column[:, None] - values[:, [left, right]]) > tolerance).sum(0)
        if differing.min() >= EVIDENCE and (error <= tolerance).all():
            triples.add(triple)
            defined.add(target)
            rule = {"rule": f"{names[target]} == {names[left]} {sign} {names[right]}"}
            yield rule if (error <= 1e-13 * np.abs(column)).all() else rule | {"tolerance": tolerance}


def _orders(values: np.ndarray, names: list[str]) -> Iterator[dict[str, Any]]:
    """`a <= b` where the two columns overlap, without those that follow from two others."""
    below, same = (np.zeros((len(names), len(names)), bool) for _ in range(2))
    ranked, needed = np.sort(values, axis=0), max(EVIDENCE, 0.01 * len(values))
    for a, b in permutations(range(len(names)), 2):
        if (values[:100, a] <= values[:100, b]).all() and (values[:, a] <= values[:, b]).all():
            same[a, b] = a > b and (values[:, a] == values[:, b]).all()
            by_chance = np.searchsorted(ranked[:, b], ranked[:, a]).mean()
            below[a, b] = by_chance >= needed and (values[:, a] < values[:, b]).any()
    for sign, pairs in (("==", same), ("<=", below & ~(below @ below))):
        yield from ({"rule": f"{names[a]} {sign} {names[b]}"} for a, b in np.argwhere(pairs))


def _few_values(values: np.ndarray, names: list[str]) -> Iterator[dict[str, Any]]:
    for name, column in zip(names, values.T, strict=True):
        kinds, counts = np.unique(column, return_counts=True)
        if len(kinds) <= 5 and counts.min() >= EVIDENCE and (np.diff(kinds) != 1).any():
            yield {"rule": f"{name} in [{', '.join(repr(x).removesuffix('.0') for x in kinds.tolist())}]"}


def suggest(rows: pd.DataFrame, features: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Constraints that can be used together, and that every row keeps.

    They are sums, differences, products and ratios of two features, orders, and short lists of values, among
    the first `MOST_FEATURES` numeric features that vary.
    """
    varying = [name for name, f in features.items() if f.get("min") != f.get("max")][:MOST_FEATURES]
    values = rows[varying].to_numpy(float, na_value=np.nan)
    values, names = values[np.isfinite(values).all(1)], [named(name) for name in varying]
    if len(values) < 3 * EVIDENCE or not varying:
        return []
    with np.errstate(all="ignore"):
        found = [rule for search in (_equalities, _orders, _few_values) for rule in search(values, names)]
    kept: list[dict[str, Any]] = []
    for rule in found[:MOST_RULES]:
        try:
            schema = Schema({name: features[name] for name in varying}, [*kept, rule])
        except InputError:  # it closes a cycle of definitions, so the others say as much
            continue
        if not schema.nullable or rule["rule"] not in schema.violations(rows):
            kept.append(rule)
    return kept
