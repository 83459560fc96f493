"""The check that a wrapped forecaster keeps the windows of a batch apart.

An attack puts many versions of many windows in one call. A model that lets one row see another would answer
differently when its owner runs it, so nothing that the attack reported would replay.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from advbook.core.errors import InputError

Function = Callable[[Tensor, Tensor], Tensor]
_FIRST_CHECKS = 4
_ROUNDING = 1e-5  # of a row's size
_OTHER_KERNELS = 0.02  # another place or size of batch may round differently, by this much in 16 bits


def _changes(history: Tensor, paths: Tensor, again: Tensor) -> float:
    """The most that a row's typical path differs, as a share of that row's size."""
    size = torch.maximum(*(part.nan_to_num(0, 0, 0).abs().flatten(1).amax(1) for part in (history, paths)))
    return float(((again - paths).nan_to_num(0).abs().median(1).values.amax(1) / size).nan_to_num(0).max())


def _refuse_mixing(function: Function, history: Tensor, noise: Tensor, context: int) -> None:
    """Stop if some rows' paths change when they have other neighbours, another place, or no neighbour."""
    rows, paths = torch.arange(len(history), device=history.device), function(history, noise)
    # The rows to show, and the places among them to compare. Rows that keep their places are rounded as before.
    trials = [
        (rows.where(kept, rows[-1]), kept, _ROUNDING)
        for kept in (rows % 2 == 0, rows % 2 == 1, rows == rows[-1])
    ]
    trials += [(chosen, chosen >= 0, _OTHER_KERNELS) for chosen in (rows.flip(0), rows[-1:])]
    for chosen, kept, tolerance in trials:
        again = function(history[chosen], noise[chosen])
        if _changes(history[chosen][kept, :context], paths[chosen][kept], again[kept]) > tolerance:
            raise InputError(
                "The forecaster mixes series: a window's forecast changes with the other windows in its batch, or "
                "with its place there. An attack changes one window at a time, so its result would not replay. "
                "Make each row of the output depend on the same row of the input alone, or name the series in joint=."
            )


class MixingCheck:
    """It checks the first few batches in full. Some models mix only under attack, so every later one carries a
    control row with known paths, and is checked in full if those move further than rounding has moved them before.
    """

    def __init__(self, context: int) -> None:
        self.context, self.left, self.harmless = context, _FIRST_CHECKS, _ROUNDING
        self.controls: dict[torch.Size, tuple[Tensor, Tensor, Tensor]] = {}

    def __call__(self, function: Function, history: Tensor, noise: Tensor) -> Tensor:
        """`function(history, noise)`, checked. Other inputs may follow the `context` values in a row of `history`."""
        if (shape := noise.shape[1:]) not in self.controls:
            first = next(iter(self.controls.values()))[0] if self.controls else history[:1].detach().clone()
            with torch.no_grad():
                self.controls[shape] = first, noise[:1].clone(), function(first, noise[:1])
        control, control_noise, known = self.controls[shape]
        history, noise = torch.cat([history, control]), torch.cat([noise, control_noise])
        paths = function(history, noise)
        with torch.no_grad():
            moved = _changes(control[:, : self.context], known, paths[-1:])
            if moved > self.harmless or (self.left and (history.nan_to_num() != control.nan_to_num()).any()):
                _refuse_mixing(function, history, noise, self.context)
                self.left, self.harmless = max(self.left - 1, 0), max(self.harmless, 2 * moved)
        return paths[:-1]
