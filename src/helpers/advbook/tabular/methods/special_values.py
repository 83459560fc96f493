"""Values that a rule may test for equality, as in `amount % 1000 == 0`. No search meets one by chance."""

import torch
from torch import Tensor

from advbook.tabular.search.lattice import Lattice

SPECIAL_VALUES = 6  # for each number of a row


def special_values(lattice: Lattice) -> Tensor:
    """Six values for each number, `(rows, width, 6)`. A category keeps its own.

    On either side of it: the nearest multiples of two powers of ten that bracket its budget, and the row's
    nearest other number.
    """
    numbers = [column for column, feature in enumerate(lattice.schema.owners) if not feature.values]
    special = lattice.clean[..., None].repeat(1, 1, SPECIAL_VALUES)
    values, found = lattice.clean[:, numbers], []
    power = (lattice.radius * lattice.layout.scale[numbers]).log10().floor()
    for exponent in (power, power + 1):
        # Dividing by 10 gives the float that 0.3 is read as, and multiplying by 0.1 does not.
        times, over = ((10 ** side.clamp_min(0)).round() for side in (exponent, -exponent))
        found += [whole(values * over / times) * times / over for whole in (torch.floor, torch.ceil)]
    ordered = values.nan_to_num(torch.inf).sort().values
    for place in (torch.searchsorted(ordered, values) - 1, torch.searchsorted(ordered, values, right=True)):
        found.append(ordered.gather(1, place.clamp(0, len(numbers) - 1)))
    special[:, numbers] = torch.stack(found, -1)
    return special


def nearest(ordered: Tensor, points: Tensor) -> Tensor:
    """For each value of `points`, the nearest in its column of `ordered`, which is `(width, count)` and sorted."""
    middles = (ordered[:, 1:] + ordered[:, :-1]) / 2
    return ordered.gather(1, torch.searchsorted(middles, points.T.contiguous())).T


def snapped(lattice: Lattice, points: Tensor, aims: Tensor) -> Tensor:
    """Set each real that has moved to within two steps of `aims` to that value, if the row stays valid."""
    close = ~lattice.layout.whole & (points != lattice.clean) & ((aims - points).abs() <= 2 * lattice.step)
    if not len(rows := close.any(1).nonzero()[:, 0]):
        return points
    exact = lattice.schema.repair(aims[rows].where(close[rows], points[rows]))
    valid = lattice.schema.valid(exact)
    return points.index_put((rows[valid],), exact[valid])
