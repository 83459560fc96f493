"""What a realistic attacker may do besides keeping to the budget."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.checks import Count, Flag, Positive, Settings
from advbook.core.errors import InputError
from advbook.forecast.inputs.history import when
from advbook.forecast.inputs.windows import Windows, check_positive


@dataclass(frozen=True, eq=False)
class Limits(Settings):
    """What an attacker must keep to besides its budget. Any may be given together, and each holds for every window.

    Attributes:
        last: only this many values up to the origin may change, and so none of a covariate's future.
        mask: only the values marked `True` may change: a DataFrame of times by series, a Series by time, or a
            list with a mark for each value that the model reads, oldest first.
        points: at most this many values change.
        cap: no value changes by more than this, in the budget's units. Under a relative norm, 0.01 is 1%.
        tick: every change is a whole multiple of this, in the data's units, so 1 keeps counts whole. A number,
            a Series by series, or a dict of those for each input in `perturb`.
        keep_total: the sum of the values that the model reads stays the same.
    """

    last: Count | None = None
    mask: pd.DataFrame | pd.Series | Sequence[bool] | np.ndarray | None = None
    points: Count | None = None
    cap: Positive | None = None
    tick: float | pd.Series | Mapping[Hashable, float | pd.Series] | None = None
    keep_total: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("last", "points"):
            if getattr(self, name) == 1 and self.keep_total:
                raise InputError(
                    f"With {name}=1 and keep_total nothing can change: a total needs two values."
                )
        if self.tick is not None:
            for tick in self.tick.values() if isinstance(self.tick, Mapping) else [self.tick]:
                check_positive("tick", tick)
        if self.mask is not None:
            marks = np.asarray(self.mask, object if isinstance(self.mask, Sequence) else None)
            if not marks.ndim or pd.api.types.infer_dtype(marks.ravel(), skipna=False) != "boolean":
                raise InputError("mask must hold only True and False, as [False, True, True] does.")

    @property
    def given(self) -> dict[str, Any]:
        """The limits that are set, by name."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    @property
    def constrain_the_ball(self) -> bool:
        """Whether they do more than say which values may change."""
        return bool(self.given.keys() - {"last", "mask"})

    def changeable(self, windows: Windows) -> np.ndarray:
        """Which values `last` and `mask` leave to the attacker."""
        recent = True if self.last is None else np.isin(windows.lags, range(min(self.last, windows.context)))
        return np.broadcast_to(recent & self._marks(windows), (len(windows), windows.width))

    def ticks(self, windows: Windows) -> np.ndarray | None:
        """The tick of each held value."""
        if self.tick is None:
            return None
        ticks = self.tick if isinstance(self.tick, Mapping) else dict.fromkeys(windows.held, self.tick)
        if set(ticks) != set(windows.held):
            raise InputError(f"tick names {list(ticks)}, and the attacker holds {list(windows.held)}.")
        parts = ((windows.input(name), ticks[name]) for name in windows.held)
        return np.hstack([one.each("tick", tick)[:, None].repeat(one.width, 1) for one, tick in parts])

    def _marks(self, windows: Windows) -> np.ndarray | bool:
        if self.mask is None:
            return True
        if not isinstance(self.mask, pd.DataFrame | pd.Series):
            if np.shape(self.mask) != (windows.width,):
                raise InputError(
                    f"mask has the shape {np.shape(self.mask)}, and the model reads {windows.width} values. Give "
                    "a mark for each of those, or a Series or DataFrame with the history's times."
                )
            return np.asarray(self.mask, bool)
        mask, history, span = pd.DataFrame(self.mask), windows.history, windows.span()
        if mask.index.has_duplicates or mask.columns.has_duplicates:
            raise InputError("mask has a time or a series twice.")
        times, columns = mask.index.get_indexer(history.times)[span.clip(0)], np.zeros(len(windows), int)
        if isinstance(self.mask, pd.DataFrame):
            columns = mask.columns.get_indexer(history.series)[windows.columns]
        # A missing mark is not taken as False: a mask that misses the history would make any model look robust.
        if (columns < 0).any():
            raise InputError(f"mask has no column for {windows.first(columns < 0)}.")
        if (absent := (times < 0) & (span >= 0) & ((windows.lags >= 0) | ~np.isnan(windows.exact()))).any():
            raise InputError(
                f"mask has no row for {when(history.times[span[absent][0]])}, which the model reads."
            )
        return mask.to_numpy(bool)[times, columns[:, None]]
