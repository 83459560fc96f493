"""What a forecast budget measures, and which histories it allows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advbook.core.budgets import BALLS, Ball
from advbook.core.errors import choose
from advbook.forecast.inputs.domains import Domain
from advbook.forecast.inputs.windows import Windows


def _size(windows: Windows, rows: np.ndarray) -> np.ndarray:
    return np.abs(windows.exact(rows))


def _one(windows: Windows, rows: np.ndarray) -> np.ndarray:
    return np.ones((len(rows), 1))


_UNITS: dict[str, Callable[[Windows, np.ndarray], np.ndarray]] = {
    "relative": _size,  # Equation 11
    "scaled": Windows.spread,
    "absolute": _one,
}


@dataclass(frozen=True)
class Norm:
    """A perturbation δ changes each value by `δ * unit`. Arrays are `(rows, context)` in float64."""

    name: str
    ball: Ball
    unit: Callable[[Windows, np.ndarray], np.ndarray]

    def units(self, windows: Windows, rows: np.ndarray) -> np.ndarray:
        """Zero for a value that cannot be changed."""
        return np.where(windows.domain.movable(windows.exact(rows)), self.unit(windows, rows), 0)

    def room(self, windows: Windows, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `units`, and the least δ that each value allows."""
        units = self.units(windows, rows)
        fall = np.where(units > 0, windows.lowest(rows) - windows.exact(rows), 0)
        return units, fall / np.where(units > 0, units, 1)

    def apply(self, windows: Windows, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """The attacked histories that the user gets. `delta` may have a first axis for the budgets."""
        return np.maximum(windows.exact(rows) + delta * self.units(windows, rows), windows.lowest(rows))


NORMS = {
    f"{units}_{shape}": Norm(f"{units}_{shape}", ball, unit)
    for units, unit in _UNITS.items()
    for shape, ball in BALLS.items()
}


def norm_for(name: str, domain: Domain) -> Norm:
    """A user's `norm`. A relative budget cannot move a zero, so it is the default only where none is a reading."""
    units = "relative" if domain.proportional else "scaled"
    return choose("norm", name, NORMS | {shape: NORMS[f"{units}_{shape}"] for shape in BALLS})
