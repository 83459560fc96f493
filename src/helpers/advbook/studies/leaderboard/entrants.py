"""The leaderboard's models. Each is a function that takes a `Case` and returns a forecaster."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.training.cached import cached_fit
from advbook.studies.leaderboard.cases import Case

Entrant = Callable[[Case], forecast.Model]
BOLT_TINY = "amazon/chronos-bolt-tiny"
NAIVE = "seasonal naive"


def _repeat(season: int, horizon: int, history: Tensor, noise: Tensor) -> Tensor:
    return history[:, None, torch.arange(horizon) % season - season] + 0 * noise


def seasonal_naive(case: Case) -> forecast.Model:
    """Repeat the last season."""
    return forecast.TorchForecaster(partial(_repeat, case.season, case.horizon), case.context, case.horizon)


def _long(wide: pd.DataFrame) -> pd.DataFrame:
    return wide.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")


def auto_ets(case: Case) -> forecast.Model:
    """Each series' form and parameters are fitted once. Whole seasons keep its first state in phase with a window."""
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    recent = case.training[case.scored.unique("series")].tail(2 * case.context // case.season * case.season)
    fitted = StatsForecast([AutoETS(case.season)], pd.infer_freq(recent.index)).fit(_long(recent))
    return forecast.from_nixtla(fitted, case.context, case.horizon, forward=True)


def boosted_trees(case: Case) -> forecast.Model:
    """LightGBM's default trees on a few lags, for all series. With no season it forecasts the changes."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.target_transforms import Differences, LocalStandardScaler

    season = case.season
    fitted = MLForecast(
        LGBMRegressor(random_state=case.run.seed % 2**31, n_jobs=1, verbose=-1),
        pd.infer_freq(case.training.index),
        lags=sorted({1, 2, 3, season, season + 1, 2 * season, 7 * season}),
        target_transforms=[Differences([1])] * (season == 1) + [LocalStandardScaler()],
    ).fit(_long(case.training))
    return forecast.from_nixtla(fitted, case.context, case.horizon)


def deepar(case: Case, **covariates: Any) -> forecast.Model:
    """The DeepAR of Chapter 5, with seasonal lags, and with any `covariates` known in advance."""
    return cached_fit(
        case.training,
        case.horizon,
        architecture=forecast.DEEPAR,
        lags=(case.season, case.season + 1, 2 * case.season),
        training=forecast.Training(rounds=case.run.size(quick=25, paper=200)),
        covariates=covariates,
        known=list(covariates),
        **case.run.options,
    )


def downloaded(name: str) -> Path | None:
    """The folder of a model of the Hugging Face Hub, if this machine has it. It asks no server."""
    if not find_spec("chronos"):
        return None
    from huggingface_hub import try_to_load_from_cache

    weights = try_to_load_from_cache(name, "model.safetensors")
    return Path(weights).parent if isinstance(weights, str) else None


def chronos(name: str, case: Case, joint: bool = False) -> Any:
    """As it was pretrained."""
    return forecast.from_chronos(downloaded(name) or name, case.context, case.horizon, joint)


def hardened_bolt(case: Case) -> forecast.Model:
    """Bolt tiny, after adversarial training at a budget of 3."""
    training = case.run.size(quick=forecast.Training(rounds=1, updates=2, batch=4), paper=None)
    defence = forecast.AdversarialTraining(3, share=0.07, steps=3)
    pretrained = chronos(BOLT_TINY, case)
    return forecast.harden(pretrained, case.training, defence, training=training, **case.run.options)


ENTRANTS: dict[str, Entrant] = {
    NAIVE: seasonal_naive,
    "AutoETS": auto_ets,
    "LightGBM": boosted_trees,
    "our DeepAR": deepar,
    "Bolt tiny": partial(chronos, BOLT_TINY),
    "Bolt small": partial(chronos, "amazon/chronos-bolt-small"),
    "Chronos-2": partial(chronos, "amazon/chronos-2"),
    "hardened Bolt": hardened_bolt,
}
_PACKAGES = {"AutoETS": ["statsforecast"], "LightGBM": ["mlforecast", "lightgbm"]}


def absent(names: Iterable[str]) -> list[str]:
    """Those that cannot run without a network: their package is not installed, or Bolt tiny was not fetched."""
    return [
        name
        for name in names
        if not all(map(find_spec, _PACKAGES.get(name, ())))
        or (name == "Bolt tiny" and not downloaded(BOLT_TINY))
    ]


def installed(names: Iterable[str]) -> dict[str, Entrant]:
    """These entrants, after a check that spares a long study from stopping halfway."""
    chosen = {name: ENTRANTS[name] for name in names}
    if missing := absent(name for name in _PACKAGES if name in chosen):
        raise InputError(f"{missing[0]} needs more packages: pip install {' '.join(_PACKAGES[missing[0]])}.")
    return chosen
