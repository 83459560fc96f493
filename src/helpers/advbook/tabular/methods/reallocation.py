"""Budget reallocation in L2, for a piecewise-constant model such as a forest.

There a gradient says little. What counts is to cross the thresholds that gain most, and each only just.
"""

import torch
from torch import Tensor

from advbook.tabular.search.lattice import Lattice

VALUES, ALLOCATIONS = 12, 8  # tried in one turn: for each column, and for each row


def trial_values(lattice: Lattice, moves: Tensor, draws: Tensor) -> Tensor:
    """Other values `(rows, width, VALUES)` for each column of `moves`, from uniform `draws` of that shape.

    Half are spread over the budget. The others shorten the column's present move, or stay near it.
    """
    half, present = VALUES // 2, moves.float()[..., None]
    spread = 2 * (draws[..., :half] + torch.arange(half, device=draws.device)) / half - 1
    reach = (lattice.radius / lattice.cost)[:, None]
    wide = spread * spread.abs() * reach
    near = torch.where(present != 0, present * (0.6 * spread + 0.6), wide.flip(-1) * draws[..., half:])
    near[..., 0] *= present[..., 0] == 0
    values = torch.cat([wide, near], -1).round()
    return values.clamp(lattice.low[..., None], lattice.high[..., None])


def allocations(lattice: Lattice, values: Tensor, rises: Tensor, draws: Tensor) -> Tensor:
    """Scaled changes `(rows, ALLOCATIONS, width)` within the budget, with one of `values` in each column.

    Each minimises the summed `rises` of the loss plus a Lagrange multiplier times the squared norm. The rises
    are not quite additive, so each weighs the columns at random, by `draws` `(rows, ALLOCATIONS, width)`.
    """
    changes = (values * lattice.cost[:, None])[:, None]
    squares = (changes / lattice.radius).square()
    rises = rises / rises.nan_to_num(0, 0, 0).abs().amax((1, 2), keepdim=True).clamp_min(1e-300)
    noise = torch.linspace(0, 3, ALLOCATIONS, device=draws.device)[:, None]
    rises = rises.float()[:, None] * (noise * (draws - 0.5)).exp2()[..., None]
    power = torch.full_like(rises[..., :1, :1], 12.0)  # the multiplier is 2 ** power

    def chosen(table: Tensor, power: Tensor) -> Tensor:
        return table.take_along_dim((rises + power.exp2() * squares).argmin(-1, keepdim=True), -1)

    for stride in (16 / 2**k for k in range(10)):
        fits = chosen(squares, power - stride).sum(-2, keepdim=True) <= 1
        power = power - stride * fits
    return chosen(changes, power)[..., 0]
