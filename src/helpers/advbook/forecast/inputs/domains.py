"""Which histories a model accepts, and so which ones an attacker may show it."""

from dataclasses import dataclass

import numpy as np

# A price must stay above zero, and a load of exactly zero would be read as a missing one.
_LEAST_SHARE = 1e-3
LEAST_READINGS = 4  # in a window of a model that accepts gaps


def window_sums(values: np.ndarray, length: int) -> np.ndarray:
    """`(times, series)`: the sum of the `length` values that end at each time, with NaN as 0."""
    sums = np.nancumsum(values, 0)
    sums[length:] -= sums[:-length].copy()
    return sums


@dataclass(frozen=True)
class Domain:
    """`needs` says in words what a value must be, and `advice` what to do about one that is not."""

    needs: str
    negatives: bool = False
    zeros: bool = True
    gaps: bool = False  # a missing reading, or a history shorter than the context
    proportional: bool = False  # every true reading is above zero, so a relative budget is sound
    advice: str = " A model of forecast.fit(..., preprocessing='standardised') takes any number, and gaps."

    def refuses(self, values: np.ndarray) -> np.ndarray:
        """Which finite values cannot be used."""
        return (values < 0) & (not self.negatives) | (values == 0) & (not self.zeros)

    def least_readings(self, context: int) -> int:
        """How many of a window's `context` values must be present."""
        return min(LEAST_READINGS, context) if self.gaps else context

    def usable(self, values: np.ndarray, context: int) -> np.ndarray:
        """`(times, series)`: whether the window that ends at each time has enough readings."""
        return window_sums(~np.isnan(values), context) >= self.least_readings(context)

    def movable(self, history: np.ndarray) -> np.ndarray:
        """The true readings. An attacker cannot change one that is missing."""
        return history > 0 if self.proportional else ~np.isnan(history)

    def lowest(self, history: np.ndarray, was_negative: np.ndarray) -> np.ndarray:
        """The least that each value may become. A series that has never been negative stays so."""
        if self.proportional:
            return _LEAST_SHARE * history
        return np.broadcast_to(np.where(was_negative, -np.inf, 0)[:, None], history.shape)


PRICES = Domain("a price above zero", zeros=False, proportional=True)
LOADS = Domain("a value of zero or more", proportional=True)
COUNTS = Domain("a count of zero or more")
NUMBERS = Domain("a number", negatives=True, advice=" If the model takes NaN, wrap it with gaps=True.")
NUMBERS_WITH_GAPS = Domain("a number", negatives=True, gaps=True)
