"""How far a classifier's floating-point logits may lie from those of exact arithmetic."""

import torch
from torch import Tensor, fx

from advbook.tabular.exact.tracing import MOVES, PRODUCTS, Trace, name_of


def _summands(node: fx.Node) -> int:
    """How many terms a matrix product, a sum or a mean adds up for each of its results."""
    inputs = [given.meta["val"] for given in node.args if isinstance(given, fx.Node)]
    if name_of(node) in ("sum", "mean"):
        return inputs[0].numel() // max(node.meta["val"].numel(), 1)
    return inputs[-2].shape[-1] if name_of(node) in PRODUCTS - {"mul"} else 1


def _error(node: fx.Node, size: Tensor) -> Tensor:
    """One rounding, in the dtype of `node`, of a number up to `size`. It is infinite if that may overflow."""
    limits = torch.finfo(node.meta["val"].dtype)
    return (limits.eps * size + limits.tiny).masked_fill(size > limits.max, torch.inf)


def rounding_error(trace: Trace, low: Tensor, high: Tensor) -> float:
    """An estimate of the largest error in a difference of two logits, for a row between `low` and `high`.

    An operation that adds up n terms is charged √n roundings of their summed sizes, which interval arithmetic
    bounds. The network's weights would not do: they show `(x + 1e8) - 1e8` as `x`.
    """
    row = trace.source
    centres, radii = {row: (low + high)[None] / 2}, {row: (high - low)[None] / 2}
    sizes, zeros = {row: centres[row].abs() + radii[row]}, {row: torch.zeros_like(centres[row])}
    errors = {row: _error(row, sizes[row])}
    for node in trace.steps:
        offset, radius, error, terms = (
            trace.apply(node, values, unsigned=True) for values in (zeros, radii, errors, sizes)
        )
        centre, radius, error = trace.apply(node, centres), radius - offset, error - offset
        if node in trace.relus:
            least, most = ((centres[node.all_input_nodes[0]] + side).relu() for side in (-radius, radius))
            centre, radius = (least + most) / 2, (most - least) / 2
        elif name_of(node) not in MOVES:
            error = error + _summands(node) ** 0.5 * _error(node, terms)
        centres[node], radii[node], errors[node] = centre, radius, error
        sizes[node], zeros[node] = centre.abs() + radius + error, torch.zeros_like(centre)
    return 2 * float(errors[trace.result].nan_to_num(torch.inf, torch.inf).max())
