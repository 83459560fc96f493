"""A schema's limits on a change: each feature's direction, amount and share, and how many features may change."""

import torch
from torch import Tensor

from advbook.tabular.schema.schema import Schema


def _moved(clean: Tensor, change: Tensor) -> Tensor:
    """Their sum, or the short decimal that it misses only by rounding, so that 0.7 + 0.1 is 0.8.

    A wider allowance would cross a threshold that lies exactly at the limit, as round numbers often do.
    """
    end = clean + change
    size = end.abs().maximum(clean.abs())
    unit = (10 ** (11 - size.log10().floor())).round()
    short = (end * unit).round() / unit
    return short.where((short - end).abs() <= (1e-15 * size).minimum(1e-6 * change.abs()), end)


def bounds(schema: Schema, clean: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each column, under its bounds and its limits. NaN where it is missing."""
    layout = schema.layout(clean.device)
    share = (layout.share * clean.abs()).nan_to_num(torch.inf, torch.inf)
    low = _moved(clean, -share.minimum(layout.fall)).maximum(layout.low)
    high = _moved(clean, share.minimum(layout.rise)).minimum(layout.high)
    return low.ceil().where(layout.whole, low), high.floor().where(layout.whole, high)


def _sizes(schema: Schema, change: Tensor) -> Tensor:
    """`(..., features)`: the largest change among each counted feature's columns."""
    layout, sizes = schema.layout(change.device), change.new_zeros(*change.shape[:-1], len(schema.features))
    return sizes.scatter_reduce(-1, layout.owner.expand_as(change), change.abs() * layout.counted, "amax")


def few_enough(schema: Schema, change: Tensor) -> Tensor | bool:
    """Which changes keep to `max_changed`."""
    return not schema.max_changed or (_sizes(schema, change) > 0).sum(-1) <= schema.max_changed


def largest(schema: Schema, change: Tensor, count: int | None) -> Tensor:
    """The columns of the `count` features that change most, or of all, and of those that are not counted."""
    if count is None:
        return torch.ones_like(change, dtype=torch.bool)
    layout, order = schema.layout(change.device), _sizes(schema, change).argsort(stable=True, descending=True)
    return (order.argsort()[..., layout.owner] < count) | ~layout.counted


def kept(schema: Schema, points: Tensor, clean: Tensor) -> Tensor:
    """Which `points` keep every limit, as changes of `clean`."""
    low, high = bounds(schema, clean)
    return ~((points < low) | (points > high)).any(-1) & few_enough(schema, schema.change(points, clean))


def clamped(schema: Schema, points: Tensor, clean: Tensor) -> Tensor:
    """`points` within the bounds and the limits. Where too many features change, the least changes are undone."""
    points = points.clamp(*bounds(schema, clean))
    change = schema.change(points, clean) / schema.layout(points.device).scale
    return points.where(largest(schema, change, schema.max_changed), clean)
