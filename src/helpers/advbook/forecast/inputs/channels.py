"""A window's channels: the covariates that a model reads beside the history, and for a joint model all series."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import NUMBERS, NUMBERS_WITH_GAPS
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import HISTORY, Windows


@dataclass(frozen=True, eq=False)
class Past:
    """A covariate whose future is never known, though its `readings` run past some origins.

    Without it, a forecast from an earlier origin would be shown the readings that came after.
    """

    readings: pd.DataFrame | pd.Series


Covariates = Mapping[Hashable, pd.DataFrame | pd.Series | Past]


@dataclass(frozen=True)
class Inputs:
    """What a model reads beside each series' own history.

    Attributes:
        covariates: their names, in the model's order. `None` accepts any.
        joint: it forecasts all series together: any series, or those named, in that order.
        past: the covariates whose future it never reads.
    """

    covariates: Sequence[Hashable] | None = ()
    joint: bool | Sequence[Hashable] = False
    past: Collection[Hashable] = ()

    def __post_init__(self) -> None:
        for name, other in (("covariates", None), ("joint", bool)):
            names = getattr(self, name)
            if not (names is other or type(names) is other):
                if not pd.api.types.is_list_like(names) or pd.Index(names).has_duplicates:
                    raise InputError(f"{name} must be a list of different names, not {names!r}.")
                object.__setattr__(self, name, tuple(names))


def _listed(names: Iterable[Hashable]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _covariate(windows: Windows, name: Hashable, given: object, horizon: int, shared: bool) -> Windows:
    """The windows of one covariate. They reach `horizon` steps past the origin if any of its values lie there."""
    readings, history = given.readings if isinstance(given, Past) else given, windows.history
    if not isinstance(readings, pd.DataFrame | pd.Series):
        raise InputError(
            f"It must be a DataFrame like the history, or one Series, not {type(readings).__name__}."
        )
    if shared and isinstance(readings, pd.DataFrame):
        raise InputError("A joint model takes one Series for all, not a DataFrame.")
    frame = readings if isinstance(readings, pd.DataFrame) else readings.to_frame(name)
    table = History.of(frame.astype(dict.fromkeys(frame.select_dtypes(["bool", "boolean"]), "Float64")))
    columns = (
        table.series.get_indexer(history.series) if isinstance(readings, pd.DataFrame) else np.zeros(1, int)
    )
    if len(columns) == len(history.series) and (absent := columns[windows.columns] < 0).any():
        raise InputError(f"It has no column for {windows.first(absent)}.")
    if (table.times.get_indexer(history.times) < 0).all():
        raise InputError(f"None of its times, such as {table.times[0]!r}, is a time of the history.")
    times = history.extended(horizon, table.times)
    rows = table.times.get_indexer(times)
    values = np.where((rows >= 0)[:, None] & (columns >= 0), table.values[rows][:, columns], np.nan)
    table.refuse(np.isinf(table.values), "a finite number")
    values = np.broadcast_to(values, (len(times), len(history.series)))
    was_negative = (table.values[table.times < times[0]] < 0).any(0)[columns]
    known = not np.isnan(values[windows.ends.min() + 1 :]).all()
    domain = NUMBERS_WITH_GAPS if windows.domain.gaps else replace(NUMBERS, advice="")
    channel = replace(
        windows,
        history=History(times, history.series, values, was_negative),
        domain=domain,
        ahead=horizon * known,
    )
    return channel.checked()


def _series(windows: Windows, joint: bool | Sequence[Hashable]) -> dict[Hashable, Windows]:
    """For a joint model, the windows of each series at the same origins."""
    series = windows.history.series
    names = [] if joint is False else series.tolist() if joint is True else list(joint)
    if names and set(names) != set(series):
        raise InputError(
            f"The model forecasts the series {_listed(names)} together, and the history has {_listed(series)}."
        )
    return {
        name: replace(windows, columns=np.full(len(windows), series.get_loc(name))).checked()
        for name in names
    }


def with_channels(
    windows: Windows, inputs: Inputs, covariates: Covariates | None, perturb: Any, horizon: int
) -> Windows:
    """`windows` with the channels that a model with these `inputs` reads, and those that the attacker holds."""
    if not isinstance(covariates := {} if covariates is None else covariates, Mapping):
        raise InputError(f"covariates must be a dict of readings by name, not {type(covariates).__name__}.")
    names = list(covariates if inputs.covariates is None else inputs.covariates)
    if set(names) != set(covariates):
        raise InputError(
            f"The model's covariates are {_listed(names)}, and covariates has {_listed(covariates)}."
        )
    channels = _series(windows, inputs.joint)
    series = len(channels)
    for name in names:
        if name == HISTORY or name in channels:
            raise InputError(
                f"The covariate {name!r} needs another name: perturb would take it for a series."
            )
        ahead = 0 if name in inputs.past or isinstance(covariates[name], Past) else horizon
        try:
            channels[name] = _covariate(windows, name, covariates[name], ahead, shared=bool(series))
        except InputError as error:
            raise InputError(f"The covariate {name!r} cannot be used. {error}") from None
    listed = perturb if pd.api.types.is_list_like(perturb) else [HISTORY if perturb is None else perturb]
    held = tuple(dict.fromkeys(listed))
    if not held or any(name != HISTORY and name not in channels for name in held):
        raise InputError(
            f"perturb must name some of {_listed([HISTORY, *channels])}, not {perturb!r}."
            + " Only a joint model reads other series." * (not series)
        )
    if HISTORY in held and set(held) & set(list(channels)[:series]):
        raise InputError(
            f"perturb has {HISTORY!r}, which is each forecast's own series. Name the series instead."
        )
    return replace(windows, channels=channels, joint=series, held=held)
