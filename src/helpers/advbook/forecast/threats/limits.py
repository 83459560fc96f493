"""What a realistic attacker may do besides keeping to the budget, and the check that it did no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import InputError, positive_number, whole_number
from advbook.forecast.inputs.checks import check_positive, check_type, flag
from advbook.forecast.inputs.history import when
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.threats.norms import Norm

_ROUNDING = 4 * np.finfo(float).eps  # of a value that was rebuilt in float64, as a share of it


@dataclass(frozen=True, eq=False)
class Limits:
    """What an attacker must keep to besides its budget. Any may be given together, and each holds for every window.

    Attributes:
        last: only this many values up to the origin may change.
        mask: only the values marked `True` may change: a DataFrame of times by series, a Series by time, or a
            list with a mark for each value that the model reads, oldest first.
        points: at most this many values change.
        cap: no value changes by more than this, in the budget's units. Under a relative norm, 0.01 is 1%.
        tick: every change is a whole multiple of this, in the data's units, so 1 keeps counts whole. A number,
            or a Series by series.
        keep_total: the sum of the values that the model reads stays the same.
    """

    last: int | None = None
    mask: pd.DataFrame | pd.Series | Sequence[bool] | np.ndarray | None = None
    points: int | None = None
    cap: float | None = None
    tick: float | pd.Series | None = None
    keep_total: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "keep_total", flag("keep_total", self.keep_total))
        for name in ("last", "points"):
            if (
                (count := getattr(self, name)) is not None
                and whole_number(name, count) == 1
                and self.keep_total
            ):
                raise InputError(
                    f"With {name}=1 and keep_total nothing can change: a total needs two values."
                )
        if self.cap is not None:
            object.__setattr__(self, "cap", positive_number("cap", self.cap))
        if self.tick is not None:
            check_positive("tick", self.tick)
        if self.mask is not None:
            marks = np.asarray(self.mask, object if isinstance(self.mask, Sequence) else None)
            if not marks.ndim or pd.api.types.infer_dtype(marks.ravel(), skipna=False) != "boolean":
                raise InputError("mask must hold only True and False, as [False, True, True] does.")

    @property
    def given(self) -> dict[str, Any]:
        """The limits that are set, by name."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    @property
    def shape_the_ball(self) -> bool:
        """Whether they do more than to say which values may change."""
        return bool(self.given.keys() - {"last", "mask"})

    def touchable(self, windows: Windows, rows: np.ndarray) -> np.ndarray:
        """Which values of some windows `last` and `mask` leave to the attacker."""
        recent = np.asarray(windows.lags < (self.last or windows.context))
        return np.broadcast_to(recent & self._marks(windows, rows), (len(rows), windows.context))

    def _marks(self, windows: Windows, rows: np.ndarray) -> np.ndarray | bool:
        if self.mask is None:
            return True
        if not isinstance(self.mask, pd.DataFrame | pd.Series):
            if np.shape(self.mask) != (windows.context,):
                raise InputError(
                    f"mask has the shape {np.shape(self.mask)}, and the model reads {windows.context} values. Give "
                    "a mark for each of those, or a Series or DataFrame with the history's times."
                )
            return np.asarray(self.mask, bool)
        mask, history, span = pd.DataFrame(self.mask), windows.history, windows.span(rows)
        if mask.index.has_duplicates or mask.columns.has_duplicates:
            raise InputError("mask has a time or a series twice.")
        times, columns = mask.index.get_indexer(history.times)[span.clip(0)], np.zeros(len(rows), int)
        if isinstance(self.mask, pd.DataFrame):
            columns = mask.columns.get_indexer(history.series)[windows.columns[rows]]
        # A missing mark is not taken as False: a mask that misses the history would make any model look robust.
        if (columns < 0).any():
            raise InputError(f"mask has no column for {windows.name(rows[columns.argmin()])}.")
        if (absent := (times < 0) & (span >= 0)).any():
            raise InputError(
                f"mask has no row for {when(history.times[span[absent][0]])}, which the model reads."
            )
        return mask.to_numpy(bool)[times, columns[:, None]]

    def ticks(self, windows: Windows, rows: np.ndarray) -> np.ndarray | None:
        """Each window's tick, `(rows, 1)`."""
        return None if self.tick is None else windows.each("tick", self.tick, rows)[:, None]


@dataclass(frozen=True)
class LimitedNorm(Norm):
    """A norm whose unit is zero outside the mask, and whose changes are whole ticks."""

    limits: Limits

    def units(self, windows: Windows, rows: np.ndarray) -> np.ndarray:
        return super().units(windows, rows) * self.limits.touchable(windows, rows)

    def apply(self, windows: Windows, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        if (tick := self.limits.ticks(windows, rows)) is None:
            return super().apply(windows, rows, delta)
        clean, moves = windows.exact(rows), np.rint(delta * self.units(windows, rows) / tick)
        # Dividing by 100 gives the very number that a user writes as 12.35. Multiplying by 0.01 may not.
        count, per_unit = np.rint(clean / tick), 1 / tick
        moved = np.where(count / per_unit == clean, (count + moves) / per_unit, clean + moves * tick)
        return np.where(moves == 0, clean, np.maximum(moved, windows.lowest(rows)))


def limited(norm: Norm, limits: Limits | None, windows: Windows) -> Norm:
    """`norm` under a user's `limits`, which must leave something to change."""
    if limits is None:
        return norm
    check_type("limits", limits, Limits, "forecast.Limits(last=5, cap=0.01)")
    norm = LimitedNorm(norm.name, norm.ball, norm.unit, limits)
    parts = np.array_split(np.arange(len(windows)), len(windows) // 4096 + 1)
    if max((norm.units(windows, rows) > 0).sum(-1).max() for rows in parts) <= limits.keep_total:
        raise InputError("The limits leave no value that can change, in any window.")
    return norm


def leeway(limits: Limits, clean: np.ndarray, attacked: np.ndarray, units: np.ndarray) -> np.ndarray:
    """By how much rounding may put each δ past a bound. Only whole ticks may meet one exactly."""
    error = _ROUNDING * np.fmax(np.abs(clean), np.abs(attacked)) * (limits.tick is not None)
    return np.divide(error, units, out=np.zeros_like(units), where=(units > 0) & (attacked != clean))


def breaches(
    limits: Limits, windows: Windows, rows: np.ndarray, attacked: np.ndarray, units: np.ndarray
) -> dict[str, np.ndarray]:
    """For each limit, which of some windows break it. This reads the values alone, and no search's δ."""
    clean = windows.exact(rows)
    change = np.nan_to_num(attacked - clean)
    rounding = _ROUNDING * np.nan_to_num(np.abs(clean) + np.abs(attacked)) * (change != 0)
    found = {"mask": ((change != 0) & ~limits.touchable(windows, rows)).any(-1)}
    if limits.points is not None:
        found["points"] = (change != 0).sum(-1) > limits.points
    if limits.cap is not None:
        found["cap"] = (np.abs(change) > (limits.cap + leeway(limits, clean, attacked, units)) * units).any(
            -1
        )
    if (tick := limits.ticks(windows, rows)) is not None:
        found["tick"] = (np.abs(change - np.rint(change / tick) * tick) > rounding).any(-1)
    if limits.keep_total:
        sizes = np.nansum(np.abs(clean) + np.abs(attacked), -1)
        found["keep_total"] = np.abs(change.sum(-1)) > _ROUNDING * sizes
    return found
