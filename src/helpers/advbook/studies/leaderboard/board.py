"""The leaderboard: each model's error against the worst shift of its forecast."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

from advbook import forecast
from advbook.core.checks import check
from advbook.core.errors import InputError, choose
from advbook.core.means import mean_and_interval, shares_of_first
from advbook.core.tasks.runner import Tables, Task
from advbook.studies import results
from advbook.studies.leaderboard.cases import CASES, CONTEXT, SEASONS, Case
from advbook.studies.leaderboard.entrants import ENTRANTS, NAIVE, Entrant, installed, seasonal_naive
from advbook.studies.run import Run

BUDGETS = (0.3, 3.0)


def _series_errors(case: Case, model: forecast.Model) -> pd.DataFrame:
    return case.errors(model).groupby("series", sort=False)["value"].mean().reset_index()


def _takes_a_case(entrant: Entrant) -> bool:
    try:
        signature(entrant).bind(None)
    except TypeError:
        return False
    return not isinstance(entrant, forecast.Model | nn.Module)


def measure(entrant: Entrant, case: Case) -> Tables:
    """The `errors` of each series, and the `shifts` of each attacked window in its worse direction."""
    model = entrant(case.before_test())
    if not isinstance(model, forecast.Model):
        raise InputError(f"The function must return a forecaster, not a {type(model).__name__}.")
    if model.context != case.context:
        raise InputError(
            f"The model reads {model.context} values. Give it context=case.context, which is {case.context}, "
            "so that a budget means the same for every model."
        )
    up, down = (
        case.shifts(case.attack(model, direction=direction, epsilons=BUDGETS).table)
        for direction in ("up", "down")
    )
    worst = up.assign(value=np.maximum(up["value"], -down["value"]))
    return {"errors": _series_errors(case, model), "shifts": worst}


def full_study(run: Run) -> Tables:
    """Every entrant on every data set."""
    entrants, cases = installed(ENTRANTS), {data: load(run) for data, load in CASES.items()}
    return run.tables(
        Task(measure, entrant, case).labelled(data=data, model=name)
        for data, case in cases.items()
        for name, entrant in entrants.items()
    )


def standings(tables: Tables) -> pd.DataFrame:
    """For each `data`, `model` and `epsilon`: the `error` in percent of seasonal naive's, and the mean `shift`.

    Their 95% intervals take each series as one observation.
    """
    errors = shares_of_first(tables["errors"].rename(columns={"series": "unit"}), ["data"], "model")
    errors = errors.rename(columns={"share": "error", "low": "error_low", "high": "error_high"})
    shifts = mean_and_interval(tables["shifts"], ["data", "model", "epsilon"], "value", "series")
    shifts = shifts.rename(columns={"value": "shift", "low": "shift_low", "high": "shift_high"})
    return shifts.merge(errors.drop(columns=["value", "count"]))


def references(epsilon: float) -> pd.DataFrame:
    """Two worst shifts with closed forms, by data set: seasonal naive's, and that of the mean of the context."""
    seasons = pd.Series(SEASONS)
    lines = {
        "repeating the last season": seasons**-0.5,
        "the least for a model that follows its level": CONTEXT**-0.5,
    }
    return epsilon * pd.DataFrame(lines)


def with_model(
    name: str,
    entrant: Entrant,
    data: str | Sequence[str] = tuple(CASES),
    data_dir: str | Path | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """The stored `standings`, and a model of yours measured on the same windows.

    Args:
        name: what to call it.
        entrant: takes a `Case`, and returns a forecaster that has learnt from `case.training` at most.
        data: some of `"electricity"`, `"ridership"` and `"stocks"`. Only the first needs a download or `data_dir`.
        data_dir: as for a chapter.
        device: as in `forecast.attack`.
    """
    if check("name", name, str) in ENTRANTS:
        raise InputError(f"The leaderboard already has a model called {name!r}. Choose another name.")
    if not name.strip():
        raise InputError("Give the model a name that is not blank.")
    if not data:
        raise InputError(f"data must name at least one of {', '.join(CASES)}.")
    if not _takes_a_case(entrant):
        raise InputError("Give a function that takes a case and returns the forecaster for its data.")
    loaders = {one: choose("data", one, CASES) for one in ([data] if isinstance(data, str) else data)}
    stored = {kind: results.read(f"leaderboard_{kind}") for kind in ("errors", "shifts")}
    parts = {kind: [table[table["data"].isin(loaders)]] for kind, table in stored.items()}
    for one, load in loaders.items():
        case = load(Run("paper", data_dir, device=device))
        recorded = stored["errors"].set_index("model").loc[NAIVE].set_index("data").loc[one, "value"]
        naive = _series_errors(case, seasonal_naive(case))["value"]
        if len(naive) != len(recorded) or not np.allclose(naive, recorded, rtol=1e-3):
            raise InputError(
                f"Your {one} data is not the leaderboard's: seasonal naive has other errors on it. "
                "Record the leaderboard again on yours."
            )
        for kind, table in measure(entrant, case).items():
            parts[kind].append(table.assign(data=one, model=name))
    return standings({kind: pd.concat(tables, ignore_index=True) for kind, tables in parts.items()})
