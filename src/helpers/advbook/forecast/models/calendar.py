"""DeepAR's covariates, derived from a history's index and column names: age, calendar, identity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from advbook.core.errors import InputError
from advbook.forecast.inputs.history import History, usual_step, when


def _dates(times: pd.Index) -> pd.DatetimeIndex:
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        raise InputError(
            "Calendar covariates need a history whose index is a DatetimeIndex of two times or more."
        )
    return times


def frequency_of(times: pd.Index) -> str:
    """The pandas frequency that `times` keep, or else their usual step."""
    kept = pd.DatetimeIndex(_dates(times), freq="infer").freqstr
    return kept or pd.tseries.frequencies.to_offset(usual_step(times)).freqstr


def check_regular(times: pd.Index, frequency: str, horizon: int) -> pd.DatetimeIndex:
    """`times`, which must keep `frequency`, and `horizon` steps more."""
    regular = pd.date_range(_dates(times)[0], periods=len(times) + horizon, freq=frequency)
    if (wrong := regular[: len(times)] != times).any():
        row = wrong.argmax()
        raise InputError(
            f"The history's index is irregular: it has {when(times[row])} where the frequency "
            f"{frequency!r} gives {when(regular[row])}. Across a clock change, give it a time zone."
        )
    return regular


def _clock(times: pd.DatetimeIndex) -> np.ndarray:
    """Hours since 1970, weekday, hour and month, `(times, 4)`."""
    hours = times.as_unit("s").asi8 / 3600
    return np.column_stack([hours, times.day_of_week, times.hour, times.month])


class Calendar(nn.Module):
    """Age, weekday, hour and month as z-scores, then an embedding of the series.

    Age and month stay at zero for a series with less than a year of training readings.
    """

    centre: Tensor  # (series, 4): an age is scored over its own series' life
    spread: Tensor

    def __init__(self, series: Sequence[str], frequency: str, embedding: int) -> None:
        super().__init__()
        self.series, self.frequency, self.width = pd.Index(series), frequency, 4 + embedding
        self.embedding = nn.Embedding(len(series), embedding)
        self.register_buffer("centre", torch.zeros(len(series), 4))
        self.register_buffer("spread", torch.ones(len(series), 4))

    def calibrate(self, times: pd.DatetimeIndex, values: np.ndarray) -> None:
        """Set the z-scores from the training period. A series' age counts from its first non-zero value."""
        clock = _clock(times)
        centre = np.tile(clock.mean(0), (len(self.series), 1))
        spread = np.tile(clock.std(0), (len(self.series), 1))
        for column, start in enumerate((np.nan_to_num(values) != 0).argmax(0)):
            centre[column, 0], spread[column, 0] = clock[start:, 0].mean(), clock[start:, 0].std()
        self.centre.copy_(torch.from_numpy(centre))
        # In under a year, age and month only tell the training weeks apart, and every later value is a new one.
        brief = np.isfinite(values).sum(0) * (times[-1] - times[0]).days / len(times) < 365
        spread[np.ix_(brief, [0, 3])] = 0
        # What never varied in training was never learnt, so it must stay at zero.
        self.spread.copy_(torch.from_numpy(np.where(spread > 0, spread, np.inf)))

    def identities(self, history: History) -> np.ndarray:
        """Each series' row in the embedding."""
        rows = self.series.get_indexer(history.series.astype(str))
        if (rows < 0).any():
            unknown = history.series.tolist()[rows.argmin()]
            known = ", ".join(self.series[:3]) + (", ..." if len(self.series) > 3 else "")
            raise InputError(f"The model was not trained on the series {unknown!r}. It knows {known}.")
        return rows

    def clock(self, times: pd.Index, horizon: int) -> np.ndarray:
        """The raw covariates of `times` and of `horizon` steps more, which must keep the model's frequency."""
        return _clock(check_regular(times, self.frequency, horizon))

    def forward(self, clock: Tensor, identity: Tensor) -> Tensor:
        """Features `(W, T, width)` from raw covariates `(W, T, 4)` and embedding rows `(W,)`."""
        scores = (clock - self.centre[identity, None]) / self.spread[identity, None]
        return torch.cat([scores, self.embedding(identity)[:, None].expand(-1, clock.shape[1], -1)], -1)
