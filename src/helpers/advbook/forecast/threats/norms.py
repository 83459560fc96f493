"""What a forecast budget measures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advbook.core.budgets import BALLS, Ball
from advbook.core.errors import choose
from advbook.forecast.inputs.domains import Domain
from advbook.forecast.inputs.windows import Windows


@dataclass(frozen=True)
class Norm:
    """A perturbation δ changes each value by `δ * unit(windows)`, and must lie in the `ball`."""

    name: str
    ball: Ball
    unit: Callable[[Windows], np.ndarray]


def _relative(windows: Windows) -> np.ndarray:
    return np.abs(windows.exact())  # Equation 11


def _absolute(windows: Windows) -> np.ndarray:
    return np.ones((len(windows), 1))


NORMS = {
    f"{units}_{shape}": Norm(f"{units}_{shape}", ball, unit)
    for units, unit in {"relative": _relative, "scaled": Windows.spread, "absolute": _absolute}.items()
    for shape, ball in BALLS.items()
}


def norm_for(name: str | Norm, domain: Domain) -> Norm:
    """A user's `norm`. A relative budget cannot move a zero, so it is the default only where none is a reading."""
    if isinstance(name, Norm):
        return name
    units = "relative" if domain.proportional else "scaled"
    return choose("norm", name, NORMS | {shape: NORMS[f"{units}_{shape}"] for shape in BALLS})
