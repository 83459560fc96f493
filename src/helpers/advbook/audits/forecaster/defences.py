"""The optional parts of a forecaster's audit: the shift under each limit on the attacker, and under each defence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster import comparison
from advbook.audits.forecaster.origins import before
from advbook.audits.forecaster.quality import quality_of
from advbook.audits.forecaster.setup import Setup
from advbook.audits.forecaster.verdict import limit_in_words
from advbook.audits.parameters import chosen_defences
from advbook.core.errors import InputError
from advbook.core.means import shares_of_first
from advbook.core.subsets import spread_out
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.training.pretrained import Trainable

DEFENCES, MOST_SIGMA = ("adversarial", "noise", "smoothing"), 10
# The windows attacked for each limit or defence. Ten times the effort is slow, above all on others' models.
_MOST_WINDOWS, _MOST_EXTERNAL, _MOST_BY_QUERIES = 32, 12, 4


def checked_defences(defences: str | Sequence[str] | None, sigma: float | None) -> list[str]:
    """The kinds that `defences` names, if `sigma` suits them."""
    kinds = chosen_defences(defences, DEFENCES)
    if sigma and sigma > MOST_SIGMA:
        raise InputError(f"sigma must be at most {MOST_SIGMA}, not {sigma!r}: more noise drowns the history.")
    if sigma and not {"noise", "smoothing"} & set(kinds):
        raise InputError("sigma is used only by noise and smoothing. Set defences to one of them.")
    return kinds


def _some(setup: Setup, count: int) -> pd.MultiIndex:
    """Up to `count` windows of the first sample, of as many series as possible."""
    return spread_out(setup.sample[: max(count, len(setup.origins.available))], count)


def under_limits(setup: Setup) -> pd.DataFrame:
    """The mean shift at the verdict's budget with no limit, with each alone, and with all. Empty without any."""
    if not setup.limits:
        return pd.DataFrame()
    given = setup.limits.given
    attackers: dict[str, forecast.Limits | None] = {"no limit": None}
    attackers |= {limit_in_words(setup, name): forecast.Limits(**{name: given[name]}) for name in given}
    attackers |= {"all together": setup.limits} if len(given) > 1 else {}
    windows = _some(setup, _MOST_WINDOWS)
    found = pd.concat(
        setup.worst(windows, limits=limits).assign(attacker=name) for name, limits in attackers.items()
    )
    if not found.loc[found["attacker"] == "no limit", "value"].any():
        raise InputError(
            f"A budget of {setup.budget:g} moves no forecast, even with no limits. Raise budget."
        )
    return shares_of_first(found.assign(data=""), ["data"], "attacker").drop(columns="data")


@dataclass(frozen=True)
class Defences:
    """`compared` is a table of `comparison`, and `certificate` has smoothing's bounds by budget."""

    kinds: Sequence[str] = ()
    sigma: float | None = None
    compared: pd.DataFrame = field(default_factory=pd.DataFrame)
    certificate: pd.DataFrame = field(default_factory=pd.DataFrame)


def _spreads(setup: Setup) -> pd.Series:
    """Each series' usual standard deviation."""
    return setup.scales(setup.sample)["spread"].groupby("series").median()


def _usual_step(setup: Setup) -> float:
    """The median over the series of the standard deviation of one step, in the units of `sigma`."""
    values = setup.history
    values = np.log(values.where(values > 0)) if setup.model.domain.proportional else values / _spreads(setup)
    return float(f"{np.clip(np.nan_to_num(values.diff().std().median()), 1e-3, 0.5):.2g}")


def _defended(setup: Setup, kinds: Sequence[str], sigma: float) -> dict[str, forecast.Model]:
    model, models = setup.model, {"none": setup.model}
    if trainings := comparison.trainings(kinds, setup.budget, sigma, setup.norm):
        if not isinstance(model, Trainable):
            raise InputError(
                "Only a forecaster of forecast.fit or Chronos-Bolt can be trained further. For this "
                "model, set defences to smoothing."
            )
        trainable: Any = model  # either kind
        seen = before(setup.history, setup.origins.starts)
        for name, defence in trainings.items():
            models[name] = forecast.harden(
                trainable, seen, defence, covariates=setup.covariates, **setup.options
            )
    if "smoothing" in kinds:
        smoothed = comparison.smoothed(
            models, sigma if model.domain.proportional else sigma * _spreads(setup)
        )
        models.update([smoothed.popitem()])  # only the last: the one trained on noise, where there is one
    return models


def _certificate(setup: Setup, model: forecast.Smoothed, origins: pd.MultiIndex) -> pd.DataFrame:
    options = {"epsilons": setup.epsilons, "norm": setup.norm, "origins": origins, **setup.options}
    options |= {"covariates": setup.covariates}
    bounds = forecast.certify(model, setup.history, setup.statistic, **options)
    most = np.maximum(bounds["high"] - bounds["clean"], bounds["clean"] - bounds["low"])
    size = setup.scales(pd.MultiIndex.from_frame(bounds[origins.names]))["size"].to_numpy()
    moves = (most / size).groupby(bounds["epsilon"])
    return moves.agg(
        worst_move="max",
        proved_under_threshold=lambda move: int((move < setup.threshold).sum()),
        windows="size",
    ).reset_index()


def compare_defences(setup: Setup, kinds: Sequence[str], sigma: float | None) -> Defences:
    """Apply each defence, and attack it at the verdict's budget and limits with one and ten times the effort."""
    if not kinds:
        return Defences()
    sigma = sigma or _usual_step(setup)
    models, parts, certificate = _defended(setup, kinds, sigma), [], pd.DataFrame()
    by_queries = isinstance(setup.method, forecast.Queries)
    count = _MOST_BY_QUERIES if by_queries else _MOST_EXTERNAL if setup.model.external else _MOST_WINDOWS
    origins, plain = _some(setup, count), setup.own_history_alone and setup.test.quantile is None
    certifiable = plain and (setup.statistic.reads == "levels" or setup.model.domain == PRICES)
    for name, model in models.items():
        for measure, method in comparison.attack_methods(model, setup.statistic, setup.method).items():
            shifts = setup.worst(origins, model=model, method=method)
            parts.append(shifts.assign(measure=measure, defence=name))
        crps = quality_of(setup, model).crps
        if crps.empty:
            raise InputError("The data is too short to measure what a defence costs in accuracy.")
        parts.append(pd.DataFrame({"unit": crps.index, "value": crps, "measure": "CRPS", "defence": name}))
        if isinstance(model, forecast.Smoothed) and certifiable:
            certificate = _certificate(setup, model, origins)
    found = pd.concat(parts)
    if not (undefended := found[found["defence"] == "none"].groupby("measure")["value"].sum()).all():
        raise InputError(
            f"The undefended model's {undefended.abs().idxmin()} is 0, so a defence has nothing to be compared with. "
            "Leave defences unset."
        )
    return Defences(kinds, sigma, comparison.compare(found.assign(data="")), certificate)
