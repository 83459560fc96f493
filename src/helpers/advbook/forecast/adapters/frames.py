"""Any forecaster that takes and returns long frames, as those of Nixtla, darts, sktime and Chronos do."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.checks import Fraction, check
from advbook.core.errors import InputError, model_errors
from advbook.forecast.adapters.functions import Wrapper
from advbook.forecast.adapters.mixing import MixingCheck
from advbook.forecast.inputs.channels import Inputs
from advbook.forecast.inputs.history import History, when
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import QuantileModel, Sampling

KEYS = ["unique_id", "ds"]


class FrameForecaster(Wrapper, QuantileModel):
    """Any function of long frames that gives a point forecast or quantiles. It is attacked by queries.

    Args:
        predict: `(past, future) -> forecasts`. `past` has `unique_id`, `ds`, `series`, `y` and the covariates, and
            `future` the rows to forecast, with the known covariates. One call holds many versions of many
            windows, so `unique_id` is a number, and `series` has the name. It returns `unique_id`, `ds` and one
            column of forecasts, or a column for each level, such as `"0.9"`, in any row order.
        context: how many values it reads.
        horizon: how many it forecasts.
        levels: those of its quantiles.
        gaps: it accepts NaN for a missing reading, and a history shorter than the context.
        covariates: the names of other inputs, or `None` for any.
        joint: it forecasts all series together. A call then holds each series once, with its name as `unique_id`.
    """

    differentiable = False
    sampling = Sampling(random=False, floats_per_step=40)

    def __init__(
        self,
        predict: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame],
        context: int,
        horizon: int,
        levels: Sequence[float] = (0.5,),
        gaps: bool = False,
        covariates: Sequence[Hashable] | None = (),
        joint: bool | Sequence[Hashable] = False,
    ) -> None:
        super().__init__(predict, context, horizon, gaps, Inputs())
        self.inputs, self._history = Inputs(covariates, joint), None
        self.levels = tuple(sorted({check("levels", level, Fraction) for level in np.ravel(levels)}))
        if not self.levels or not self.levels[0] <= 0.5 <= self.levels[-1]:
            raise InputError(f"levels must have 0.5 or lie on both sides of it, not {levels!r}.")
        self.register_buffer("example", torch.zeros((), dtype=torch.float64))

    def encode(self, history: Tensor, batch: Batch) -> tuple[Tensor, Batch]:  # type: ignore[override]
        """A row for each window: its series and its covariates side by side, then its origin and its column."""
        own = torch.nn.functional.pad(history, (0, self.horizon), value=np.nan)[:, None]
        variates = torch.cat([own] * (not batch.joint) + [batch.inputs], 1)
        return torch.cat([variates.flatten(1), own.new_tensor(np.c_[batch.ends, batch.columns])], 1), batch

    def quantiles(self, state: tuple[Tensor, Batch]) -> Tensor:
        rows, batch = state
        if batch.history is not self._history:  # the check's control row points into one history
            table: History = [batch, *batch.channels.values()][-1].history
            self._times = batch.history.extended(self.horizon, table.times)
            self._history, self._mixing_check = batch.history, MixingCheck(self.context)  # type: ignore[assignment]
        forecast = partial(self._together if batch.joint else self._apart, batch)
        found = forecast(rows) if batch.joint else self._mixing_check(forecast, rows, rows[:, :0])
        return found.view(len(rows), len(self.levels), self.horizon)

    def _apart(self, batch: Batch, rows: Tensor, noise: Tensor | None = None) -> Tensor:
        values, (ends, columns) = rows[:, :-2].cpu().numpy(), rows[:, -2:].long().cpu().numpy().T
        variates = values.reshape(len(rows), -1, self.context + self.horizon)
        return self._forecast(batch, pd.RangeIndex(len(rows)), ends, columns, variates)

    def _together(self, batch: Batch, rows: Tensor) -> Tensor:
        names, found, table = list(batch.channels)[: batch.joint], {}, rows[:, :-1].cpu().numpy()
        columns = batch.history.series.get_indexer(names)
        for key, row in {row.tobytes(): row for row in table}.items():  # one call serves all its series
            series, shared = np.split(row[:-1].reshape(-1, self.context + self.horizon), [batch.joint])
            variates = np.concatenate([series[:, None], np.tile(shared, (batch.joint, 1, 1))], 1)
            ends = np.full(batch.joint, int(row[-1]))
            found[key] = self._forecast(batch, batch.history.series[columns], ends, columns, variates)
        return torch.stack([found[row.tobytes()][own] for row, own in zip(table, batch.own, strict=True)])

    def _forecast(
        self, batch: Batch, ids: pd.Index, ends: np.ndarray, columns: np.ndarray, variates: np.ndarray
    ) -> Tensor:
        """`(W, 1, levels * H)`, for `variates` `(W, 1 + covariates, context + horizon)`."""
        covariates = list(batch.channels)[batch.joint :]
        if taken := {*KEYS, "series", "y"}.intersection(covariates):
            raise InputError(
                f"The covariate {taken.pop()!r} needs another name: the frames have that column."
            )

        def frame(steps: slice, names: list[Hashable]) -> pd.DataFrame:
            span = ends[:, None] + np.arange(1 - self.context, 1 + self.horizon)[steps]
            counts = (inside := span >= 0).sum(1)
            series = pd.Categorical.from_codes(columns.repeat(counts), batch.history.series, validate=False)
            keys = {"unique_id": ids.repeat(counts), "ds": self._times[span[inside]], "series": series}
            values = {name: variates[:, ["y", *covariates].index(name), steps][inside] for name in names}
            return pd.DataFrame(keys | values, copy=False)

        def call() -> np.ndarray:
            future = frame(
                slice(self.context, None), [one for one in covariates if batch.channels[one].ahead]
            )
            with model_errors("to forecast"):
                returned = self.function(frame(slice(self.context), ["y", *covariates]), future.copy())
                return self._read(returned, future).reshape(len(ids), self.horizon, -1).swapaxes(1, 2)

        shape = len(ids), len(self.levels), self.horizon
        return self._checked(call, shape, "Fix its seed inside predict.").reshape(len(ids), 1, -1)

    def _read(self, returned: pd.DataFrame, future: pd.DataFrame) -> np.ndarray:
        """The forecasts for the rows of `future`, with a column for each level."""
        if not isinstance(returned, pd.DataFrame) or not set(KEYS) <= set(returned):
            raise InputError("predict must return a DataFrame with the columns 'unique_id' and 'ds'.")
        others = {str(name): name for name in returned if name not in future}
        wanted = list(others) if len(others) == len(self.levels) == 1 else list(map(str, self.levels))
        if not set(wanted) <= set(others):
            raise InputError(
                f"predict must return the columns {wanted}{' or just one' * (len(wanted) == 1)}, not {list(others)}."
            )
        values = returned[[others[name] for name in wanted]].to_numpy(float)
        if returned[KEYS].reset_index(drop=True).equals(future[KEYS]):
            return values
        if (index := pd.MultiIndex.from_frame(returned[KEYS])).has_duplicates:
            raise InputError("predict returned two rows with the same unique_id and ds.")
        if ((places := index.get_indexer(pd.MultiIndex.from_frame(future[KEYS]))) < 0).any():
            series, time = future[["series", "ds"]].iloc[places.argmin()]
            raise InputError(
                f"The model gave no forecast for series {series!r} at {when(time)}. It must return each unique_id "
                "and ds of future, and so have the history's frequency."
            )
        return values[places]
