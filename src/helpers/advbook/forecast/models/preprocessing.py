"""From the data's own units to the network's and back, differentiably (Appendix B.1).

Time is the last axis. A window's `anchor` `(..., 1 or 2)`, which ends with its unit, is all that is needed of
its history to turn standardised future values into raw ones.
"""

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import COUNTS, LOADS, NUMBERS_WITH_GAPS, PRICES, Domain
from advbook.forecast.inputs.history import ROUNDING

_NOTHING_TO_LEARN = (
    "to six digits, so there is nothing to learn. If it varies below that, take a constant off."
)


class Preprocessing(nn.Module):
    domain: Domain
    trains_across_gaps: bool
    constants: tuple[str, ...] = ("floor",)
    floor: Tensor  # the least unit that a window is given, in the data's units. Returns need none.

    def __init__(self) -> None:
        super().__init__()
        for name in self.constants:
            self.register_buffer(name, torch.ones(()))

    def calibrate(self, values: np.ndarray) -> None:
        """Set the constants from training values `(times, series)`, which may hold NaN."""
        raise NotImplementedError

    def anchor(self, history: Tensor) -> Tensor:
        raise NotImplementedError

    def inputs(self, values: Tensor, anchor: Tensor) -> Tensor:
        """What the network reads for a window. The last input belongs to the last value."""
        raise NotImplementedError

    def missing(self, values: Tensor) -> Tensor | None:
        """Which of a window's inputs are no true readings, if any. The model reads its own mean there."""
        return None

    def standardise(self, paths: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        """Future values as the network sees them, and the derivative of each raw value by its standardised one."""
        raise NotImplementedError

    def restore(self, values: Tensor, anchor: Tensor) -> Tensor:
        """The inverse of `standardise`."""
        raise NotImplementedError

    def controlled(self, values: Tensor, means: Tensor, anchor: Tensor) -> Tensor:
        """Raw paths less a control variate of mean zero, given each step's conditional mean."""
        return self.restore(means, anchor)


class Returns(Preprocessing):
    """Each price over the one before, standardised. The anchor is the last price."""

    domain = PRICES
    trains_across_gaps = False
    constants = ("mean", "std")
    mean: Tensor
    std: Tensor

    def calibrate(self, values: np.ndarray) -> None:
        ratios = values[1:] / values[:-1]
        if np.nanstd(ratios) < ROUNDING:
            raise InputError(f"Every series has the same return at every step, {_NOTHING_TO_LEARN}")
        self.mean.fill_(np.nanmean(ratios))
        self.std.fill_(np.nanstd(ratios))

    def anchor(self, history: Tensor) -> Tensor:
        return history[..., -1:]

    def inputs(self, values: Tensor, anchor: Tensor) -> Tensor:
        return (values[..., 1:] / values[..., :-1] - self.mean) / self.std

    @staticmethod
    def _previous(paths: Tensor, anchor: Tensor) -> Tensor:
        return torch.cat([anchor.expand(*paths.shape[:-1], 1), paths[..., :-1]], -1)

    def standardise(self, paths: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        previous = self._previous(paths, anchor)
        return (paths / previous - self.mean) / self.std, previous * self.std

    def restore(self, values: Tensor, anchor: Tensor) -> Tensor:
        return anchor * torch.addcmul(self.mean, values, self.std).cumprod(-1)

    def controlled(self, values: Tensor, means: Tensor, anchor: Tensor) -> Tensor:
        # A price is the last one plus its daily changes. Put each change's conditional mean in its place.
        growth = self._previous(self.restore(values, anchor.new_ones(1)), anchor.new_ones(1))
        return anchor * (1 + (growth * torch.addcmul(self.mean - 1, means, self.std)).cumsum(-1))


def _refuse_zeros(values: np.ndarray) -> None:
    if not (values > 0).any():
        raise InputError("Every value in the training period is zero, so there is nothing to learn.")


class Scaled(Preprocessing):
    """Each value over the window's scale `v`, which is the anchor. A zero is an inactive meter.

    As in the authors' DeepAR, `v` is a small floor plus the mean of the non-zero values before the
    last, and the network reads a 0 first.
    """

    domain = LOADS
    trains_across_gaps = True

    def calibrate(self, values: np.ndarray) -> None:
        _refuse_zeros(values)
        # The authors' floor of 1 is 1/500 of their typical load. A share keeps that in any units.
        self.floor.fill_(np.median(values[values > 0]) / 500)

    def anchor(self, history: Tensor) -> Tensor:
        early = history[..., :-1]
        return self.floor + early.sum(-1, keepdim=True) / (early != 0).sum(-1, keepdim=True).clamp_min(1)

    def inputs(self, values: Tensor, anchor: Tensor) -> Tensor:
        return nn.functional.pad(values / anchor, (1, 0))

    def missing(self, values: Tensor) -> Tensor | None:
        zeros = nn.functional.pad(values[..., :-1] == 0, (1, 1))  # the last value is read as it is
        return zeros if zeros.any() else None

    def standardise(self, paths: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        return paths / anchor, anchor.expand_as(paths)

    def restore(self, values: Tensor, anchor: Tensor) -> Tensor:
        return values * anchor


class Counts(Scaled):
    """Scaled by one plus the window's mean. A zero is a true count."""

    domain = COUNTS

    def calibrate(self, values: np.ndarray) -> None:
        """Counts have a natural unit, so the floor stays at 1."""
        _refuse_zeros(values)

    def anchor(self, history: Tensor) -> Tensor:
        return self.floor + history.mean(-1, keepdim=True)

    def missing(self, values: Tensor) -> Tensor | None:
        return None


class Standardised(Preprocessing):
    """For any series: each value less the window's mean, over its deviation. Those two are the anchor.

    Zeros and negative values are true readings, and NaN is a missing one.
    """

    domain = NUMBERS_WITH_GAPS
    trains_across_gaps = True

    def calibrate(self, values: np.ndarray) -> None:
        values = values[:, np.isfinite(values).any(0)]
        deviations = np.nanstd(values, axis=0)
        varying = deviations > ROUNDING * np.nanmax(np.abs(values), axis=0)
        if not varying.any():
            raise InputError(f"Every series is constant in the training period, {_NOTHING_TO_LEARN}")
        self.floor.fill_(deviations[varying].min() / 100)  # keeps a constant window finite

    def anchor(self, history: Tensor) -> Tensor:
        known, history = ~history.isnan(), history.nan_to_num(0)
        count = known.sum(-1, keepdim=True)
        mean = history.sum(-1, keepdim=True) / count
        # In float64, because the squares of very large or small units leave float32's range.
        variance = ((history - mean) * known).double().square().sum(-1, keepdim=True) / count
        return torch.cat([mean, (variance + self.floor.double() ** 2).sqrt().to(mean)], -1)

    def inputs(self, values: Tensor, anchor: Tensor) -> Tensor:
        standard = self.standardise(values.nan_to_num(0), anchor)[0]
        return nn.functional.pad(standard.masked_fill(values.isnan(), 0), (1, 0))

    def missing(self, values: Tensor) -> Tensor | None:
        gaps = nn.functional.pad(values.isnan(), (1, 0))
        return gaps if gaps.any() else None

    def standardise(self, paths: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        return (paths - anchor[..., :1]) / anchor[..., 1:], anchor[..., 1:].expand_as(paths)

    def restore(self, values: Tensor, anchor: Tensor) -> Tensor:
        return torch.addcmul(anchor[..., :1], values, anchor[..., 1:])


PREPROCESSING: dict[str, type[Preprocessing]] = {
    "returns": Returns,
    "scaled": Scaled,
    "counts": Counts,
    "standardised": Standardised,
}
