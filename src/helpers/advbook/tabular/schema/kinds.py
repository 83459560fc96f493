"""What the schema alone says about a value in a rule: whether it is whole, and how large it is."""

import math
import operator
from collections.abc import Sequence

import torch

from advbook.tabular.schema import expressions as tree
from advbook.tabular.schema.features import Feature


def is_whole(node: tree.Value, owners: Sequence[Feature]) -> bool:
    """Whether it is a whole number on every valid row. `owners` has each encoded column's feature."""
    match node:
        case tree.Number(number):
            return number.is_integer()
        case tree.Column(position):
            return owners[position].type != "real"
        case tree.Function(torch.neg | torch.abs, argument):
            return is_whole(argument, owners)
        case tree.Chain(first, rest):
            keeps = all(operation not in (tree.divide, operator.pow) for operation, _ in rest)
            return keeps and all(is_whole(part, owners) for part in (first, *(part for _, part in rest)))
    return False


def unit(left: tree.Value, right: tree.Value, owners: Sequence[Feature]) -> float:
    """The `unit` of a comparison: 1, unless its sides stay far below that."""
    try:
        size = max(_magnitude(left, owners), _magnitude(right, owners))
    except ArithmeticError:
        return 1.0
    return 1000 * size if 0 < size < 0.001 else 1.0


def _magnitude(node: tree.Value, owners: Sequence[Feature]) -> float:
    """Its order of size where each feature is as large as it can be. It is no bound."""
    match node:
        case tree.Number(number):
            return abs(number)
        case tree.Column(position):
            return owners[position].size
        case tree.Function(torch.neg | torch.abs, argument):
            return _magnitude(argument, owners)
        case tree.Function(torch.sqrt, argument):
            return math.sqrt(_magnitude(argument, owners))
        case tree.Choice(_, then, otherwise):
            return max(_magnitude(then, owners), _magnitude(otherwise, owners))
        case tree.Chain(first, rest):
            size = _magnitude(first, owners)
            for operation, part in rest:
                other = _magnitude(part, owners)
                if operation is operator.pow:
                    size = size**part.number if isinstance(part, tree.Number) else 1.0
                elif operation is operator.mul:
                    size *= other
                else:
                    size = size / (other or 1) if operation is tree.divide else max(size, other)
            return size
    return 1.0
