"""Nixtla's StatsForecast and MLForecast, through their own public calls on a private copy."""

import copy
import re
import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from advbook.core.checks import Flag, check, checked
from advbook.core.errors import InputError, choose
from advbook.forecast.adapters.frames import KEYS, FrameForecaster
from advbook.forecast.inputs.history import when
from advbook.forecast.inputs.windows import Context, Horizon


def _places(known: Any, series: pd.Series) -> np.ndarray:
    """Each row's place among the series that were fitted."""
    if ((places := pd.Index(known).get_indexer(series.cat.categories)[series.cat.codes]) < 0).any():
        raise InputError(f"The model was not fitted on the series {series.iloc[places.argmin()]!r}.")
    return places


def _forecast(fitted: Any, past: pd.DataFrame, future: pd.DataFrame, **options: Any) -> pd.DataFrame:
    past, future = past.drop(columns="series"), future.drop(columns="series")
    return copy.copy(fitted).forecast(df=past, X_df=future if future.shape[1] > 2 else None, **options)


def _forward(fitted: Any, past: pd.DataFrame, future: pd.DataFrame, **options: Any) -> pd.DataFrame:
    models = fitted.fitted_[_places(fitted.uids, future["series"])[:: options["h"]], 0]
    before, after = (np.split(part.iloc[:, 3:].to_numpy(float), len(models)) for part in (past, future))
    found = [
        model.forward(y=old[:, 0], **({"X": old[:, 1:], "X_future": new} if new.size else {}), **options)
        for model, old, new in zip(models, before, after, strict=True)
    ]
    names = {key: f"{fitted.models[0]!r}-{key}".removesuffix("-mean") for key in found[0]}
    return future[KEYS].assign(**{names[key]: np.concatenate([one[key] for one in found]) for key in names})


def _predict(fitted: Any, past: pd.DataFrame, future: pd.DataFrame, **options: Any) -> pd.DataFrame:
    call, ts = copy.copy(fitted), copy.copy(fitted.ts)  # `predict` replaces the object's stored series
    static, call.ts = ts.static_features_, ts
    if (
        ts.id_col in ts.features_order_
    ):  # the name stays a feature, and another column tells the windows apart
        ts.id_col = "_window"
    names = {"unique_id": ts.id_col, "ds": ts.time_col, "y": ts.target_col}
    new = past.drop(columns="series").rename(columns=names)
    if len(features := static.columns.difference([ts.id_col])):
        new[features] = static[features].take(_places(ts.uids, past["series"])).set_axis(new.index)
    order = [name for name in ts.features_order_ if name in new]  # a regressor reads its features by position
    known = future.drop(columns="series").rename(columns=names) if future.shape[1] > 3 else None
    with warnings.catch_warnings():
        for name, transform in ts.transforms.items():
            if type(transform).__name__ != "Combine":  # which may divide 0 by 0
                warnings.filterwarnings("error", f"Found null values in .*{re.escape(name)}[,.]")
        try:
            found = call.predict(new_df=new[[*order, *new.columns.difference(order)]], X_df=known, **options)
        except UserWarning as warning:
            raise InputError(f"context is too short for the model's features. {warning}") from None
    if call.ts.features_order_ != ts.features_order_:
        raise InputError(f"The model's features are {ts.features_order_}, not {call.ts.features_order_}.")
    return found.rename(columns={theirs: ours for ours, theirs in names.items()})


def _quantiles(call: Any, columns: dict[float, str], past: pd.DataFrame, future: pd.DataFrame) -> Any:
    for name in past.columns[4:]:
        if (missing := future.reindex(columns=[name])[name].isna()).any():
            time = when(future["ds"][missing.idxmax()])
            raise InputError(
                f"Nixtla needs the future of the covariate {name!r}, which is not known at {time}."
            )
    # Where each series comes once it keeps its name, so the mixing check also compares with the owner's own call.
    ids = future.drop_duplicates("unique_id").set_index("unique_id")["series"]
    if named := ids.is_unique:
        past, future = (part.assign(unique_id=np.asarray(part["series"])) for part in (past, future))
    found = call(past, future)
    if named:
        found["unique_id"] = ids.index[pd.Index(ids).get_indexer(found["unique_id"])]
    return found[KEYS].assign(**{str(level): found[column] for level, column in columns.items()})


@checked
def from_nixtla(
    fitted: Any,
    context: Context,
    horizon: Horizon,
    model: str | None = None,
    level: Sequence[float] = (),
    forward: Flag = False,
    joint: bool | Sequence[Hashable] = False,
) -> FrameForecaster:
    """A `StatsForecast` or a fitted `MLForecast`, which is left as it is. It is attacked by queries.

    The last `context` values of a series go to `MLForecast.predict(new_df=...)`, which keeps the regressor and
    refits the target transforms, or to `StatsForecast.forecast(df=...)`, which refits the model.

    Args:
        fitted: the object. Its exogenous features are the attack's `covariates`.
        context: how many values it is given.
        horizon: how many steps it forecasts.
        model: which of several models, by the name of its column of forecasts.
        level: its prediction intervals in percent, as Nixtla takes them. `[80]` adds the quantiles 0.1 and 0.9.
        forward: for StatsForecast, keep each series' fitted parameters, and call that model's `forward`.
        joint: as for `FrameForecaster`. It is always on for MLForecast's intervals and pooled lag transforms,
            which read all series.
    """
    kinds, private = {kind.__name__ for kind in type(fitted).__mro__}, copy.copy(fitted)
    if not kinds & {"StatsForecast", "MLForecast"}:
        raise InputError(
            f"from_nixtla needs a StatsForecast or an MLForecast, not a {type(fitted).__name__}."
        )
    trees = "MLForecast" in kinds
    if (trees or forward) and not hasattr(fitted, "models_" if trees else "fitted_"):
        raise InputError(f"The {type(fitted).__name__} is not fitted. Call its fit first.")
    models = fitted.models_ if trees else {repr(one): one for one in fitted.models}
    name = next(iter(models)) if model is None and len(models) == 1 else str(model)
    chosen = choose("model", model or name, models)
    if trees:
        ts, private.models, private.models_ = fitted.ts, {name: fitted.models[name]}, {name: chosen}
        lost = sum(sum(getattr(one, "differences", ())) for one in ts.target_transforms or ())
        needs = {key: lost + getattr(one, "update_samples", 1) for key, one in ts.transforms.items()}
        inputs = dict.fromkeys([*ts.features_order_, *sorted(getattr(ts, "_partition_cols", ()))])
        covariates: Any = [key for key in inputs if key not in (*ts.static_features_, *ts.features)]
        joint = joint or bool(np.size(level) or getattr(ts, "_pooled_states", None))
    else:
        private.models, private.n_jobs, private.verbose = [chosen], 1, False
        if forward:
            private.fitted_ = fitted.fitted_[:, [list(models).index(name)]]
        needs = {name: np.max(getattr(chosen, "season_length", 1) or 1) * getattr(chosen, "window_size", 1)}
        covariates = getattr(fitted, "_exog", None) if chosen.uses_exog else ()
    if needs and needs[longest := max(needs, key=needs.__getitem__)] > context:
        raise InputError(f"context is {context}, and {longest} needs the last {needs[longest]} values.")
    level = [check("level", one, Annotated[int | float, Field(gt=0, lt=100)]) for one in np.ravel(level)]
    sides = [(sign, side, one) for sign, side in ((-1, "lo"), (1, "hi")) for one in level]
    columns = {0.5: name} | {
        round(0.5 + sign * one / 200, 9): f"{name}-{side}-{one}" for sign, side, one in sides
    }
    method = _predict if trees else _forward if forward else _forecast
    call = partial(method, copy.deepcopy(private), h=horizon, level=level or None)
    predict = partial(_quantiles, call, columns)
    return FrameForecaster(predict, context, horizon, list(columns), covariates=covariates, joint=joint)
