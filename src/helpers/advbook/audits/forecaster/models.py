"""The forecasters of an audit: a user's, in each form that it may come in, or one that is trained here."""

import os
import re
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.spacing import season_of
from advbook.audits.loading import load_named
from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import LEAST_READINGS
from advbook.forecast.training.cached import cached_fit

USUAL_HORIZON, CHRONOS_CONTEXT = 10, 512
TRAINED_HERE = "an LSTM trained here"
_TRAINING = forecast.Training(rounds=100, patience=12)
_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+(?<!\.py)")


def _loaded(
    model: Any, horizon: int, context: int | None, joint: bool, quantile: float | None
) -> forecast.Model:
    if isinstance(model, str | Path):
        if str(model).endswith(".safetensors"):
            return forecast.load(model)
        if not (os.path.isdir(model) or _HUB_NAME.fullmatch(str(model))):  # noqa: PTH112  Path raises on long text
            model = load_named(str(model))
    kinds = {kind.__name__ for kind in type(model).__mro__}
    if isinstance(model, str | Path) or "BaseChronosPipeline" in kinds:
        return forecast.from_chronos(model, context or CHRONOS_CONTEXT, horizon, joint)
    if kinds & {"StatsForecast", "MLForecast"}:
        if context is None:
            raise InputError(
                "Set context to the number of readings that you give the Nixtla model in production: its "
                "forecast depends on that."
            )
        level = [round(abs(200 * quantile - 100), 6)] if quantile not in (None, 0.5) else []
        return forecast.from_nixtla(model, context, horizon, level=level, joint=joint)
    if hasattr(model, "prediction_net"):
        return forecast.from_gluonts(model)
    if not isinstance(model, forecast.Model):
        raise InputError(
            f"model is of type {type(model).__name__}. Give a forecaster of advbook.forecast, such as your own in a "
            "TorchForecaster, a Chronos pipeline, a Nixtla object or a GluonTS predictor. As text, name a "
            "module:function, a .safetensors file, or a Chronos model or its folder."
        )
    return model


def load_models(
    named: Mapping[str, Any], horizon: int | None, context: int | None, joint: bool, quantile: float | None
) -> tuple[dict[str, forecast.Model], int]:
    """Each of a user's models as a forecaster, and the horizon of all: by default the first one's."""
    models = {}
    for name, given in named.items():
        model = models[name] = _loaded(given, horizon or USUAL_HORIZON, context, joint, quantile)
        horizon = horizon or model.horizon
        if horizon > model.horizon and not model.sampling.any_horizon:
            raise InputError(f"horizon is {horizon}, and {name} forecasts {model.horizon} steps.")
    if context and models and all(model.context != context for model in models.values()):
        raise InputError(
            f"context is {context}, and {name} reads {model.context} values. Leave context unset."
        )
    if joint and not any(model.inputs.joint for model in models.values()):
        raise InputError(
            "joint is for Chronos-2 and Nixtla. Any other model says itself whether it is joint."
        )
    return models, horizon or USUAL_HORIZON


def _readings(covariate: Any) -> Any:
    return covariate.readings if isinstance(covariate, forecast.Past) else covariate


def covariates_for(
    model: forecast.Model | None,
    covariates: Mapping[Hashable, Any],
    known: Collection[str] | None,
    end: Any,
    horizon: int,
) -> dict[Hashable, Any]:
    """Those of `covariates` that `model` reads, with each wrapped in `Past` unless its future is `known`.

    By default that is what a model that names its covariates reads in advance. For any other it is those that run
    a whole `horizon` past the history's `end`: one that is merely reported sooner would leak its future.
    """
    names, past = (model.inputs.covariates, model.inputs.past) if model else (None, ())
    chosen = {}
    for name in covariates if names is None else names:
        if not isinstance(readings := _readings(covariates.get(name)), pd.DataFrame | pd.Series):
            raise InputError(f"covariates must have a DataFrame or a Series for {name!r}.")
        if model and model.inputs.joint and readings.ndim == 2 and readings.nunique(axis=1).max() == 1:
            readings = readings.bfill(axis=1).iloc[:, 0]  # a long table repeats it for each series
        ahead = names is not None or (
            end in readings.index and (readings.dropna(how="all").index > end).sum() >= horizon
        )
        ahead = (
            (ahead and not isinstance(covariates[name], forecast.Past))
            if known is None
            else str(name) in known
        )
        chosen[name] = readings if ahead and name not in past else forecast.Past(readings)
    return chosen


def default_forecaster(
    seen: pd.DataFrame,
    horizon: int,
    context: int | None,
    covariates: Mapping[Hashable, Any],
    device: str,
) -> forecast.Forecaster:
    """An LSTM with Student-t errors, trained on `seen`, the readings before the audit's origins.

    Its seed is fixed, so that the audit's seed changes the sample and the attacks, and not the model.
    """
    if len(seen) < (needed := 2 * horizon + 4 * LEAST_READINGS) or seen.empty:
        raise InputError(
            f"The data has {len(seen)} times before the audit's origins, and training a forecaster of horizon "
            f"{horizon} takes {needed}. Lower horizon, or name your own model."
        )
    usual = max(min(max(2 * season_of(seen.index), 4 * horizon, 56), 336, len(seen) // 4), LEAST_READINGS)
    given = {name: _readings(one) for name, one in covariates.items()}
    early = {name: one[one.index.isin(seen.index)] for name, one in given.items()}
    varying = {name: one for name, one in early.items() if pd.DataFrame(one).stack().nunique() > 1}
    return cached_fit(
        seen,
        horizon,
        covariates=varying,
        known=[name for name in varying if not isinstance(covariates[name], forecast.Past)],
        context=context or usual,
        hidden=32,
        preprocessing="standardised",
        likelihood="student_t",
        training=_TRAINING,
        device=device,
    )
