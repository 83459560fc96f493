"""The check that a wrapped forecaster keeps the windows of a batch apart.

An attack puts many versions of many windows in one call. A model that lets one row see another would answer
differently when its owner runs it, so nothing that the attack reported would replay.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from advbook.core.errors import InputError


@torch.no_grad()
def refuse_mixing(
    function: Callable[[Tensor, Tensor], Tensor], history: Tensor, noise: Tensor, paths: Tensor
) -> None:
    """Stop if some rows' `paths` change when they have other neighbours, another place, or no neighbour."""
    rows = torch.arange(len(history), device=history.device)
    size = torch.maximum(*(part.nan_to_num(0, 0, 0).abs().flatten(1).amax(1) for part in (history, paths)))
    rounding = max(torch.finfo(paths.dtype).eps, torch.finfo(torch.float32).eps)
    halves = [half.flip(0).repeat(3)[: len(rows)] for half in rows.chunk(2)]
    # A batch of another size may take other kernels, which round differently.
    for chosen, slack in ((halves[0], 100), (halves[-1], 100), (rows[-1:], 10_000)):
        again = function(history[chosen], noise[chosen])
        change = (again - paths[chosen]).nan_to_num(0).abs().median(1).values.amax(1)
        if (change > min(slack * rounding, 0.05) * size[chosen]).any():
            raise InputError(
                "The forecaster mixes series: a window's forecast changes with the other windows in its batch, or "
                "with its place there. An attack changes one window at a time, so its result would not replay. "
                "Make each row of the output depend on the same row of the input alone."
            )
