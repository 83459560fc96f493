"""A schema's limits on a change: each feature's direction, amount and share, and how many features may change."""

import torch
from torch import Tensor

from advbook.tabular.schema.expressions import ROUNDING
from advbook.tabular.schema.schema import Schema


def reach(schema: Schema, clean: Tensor) -> tuple[Tensor, Tensor]:
    """How far each column of the encoded rows `clean` may fall and rise. A change of exactly a limit is within it."""
    layout = schema.layout(clean.device)
    share = (layout.share * clean.abs()).nan_to_num(torch.inf, torch.inf)
    return share.minimum(layout.fall) * (1 + ROUNDING), share.minimum(layout.rise) * (1 + ROUNDING)


def bounds(schema: Schema, clean: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each column, under its bounds and its limits. NaN where it is missing."""
    layout, (fall, rise) = schema.layout(clean.device), reach(schema, clean)
    low, high = (clean - fall).maximum(layout.low), (clean + rise).minimum(layout.high)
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
