"""The optional parts of a forecaster's audit: what each limit on the attacker leaves, and what defences gain."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster import comparison
from advbook.audits.forecaster import quality as audit_quality
from advbook.audits.forecaster import series as audit_series
from advbook.audits.forecaster import verdict as audit_wording
from advbook.audits.forecaster.setup import Audit
from advbook.core.errors import InputError, choose, positive_number
from advbook.core.means import shares_of_first
from advbook.core.subsets import spread_out
from advbook.forecast.inputs.domains import PRICES

DEFENCES, MOST_SIGMA = ("adversarial", "noise", "smoothing"), 10
_MOST_SERIES, _MOST_BY_QUERIES = 32, 4  # attacked for each defence, since ten times the effort is slow


def _shares(found: pd.DataFrame, by: list[str], between: str) -> pd.DataFrame:
    """`shares_of_first`. An interval is NaN where too few series moved to give one."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return shares_of_first(found.assign(data=""), ["data", *by], between)


def under_limits(audit: Audit) -> pd.DataFrame:
    """The mean shift at the verdict's budget with no limit, with each alone, and with all. Empty without any."""
    if not audit.limits:
        return pd.DataFrame()
    given = audit.limits.given
    attackers: dict[str, forecast.Limits | None] = {"no limit": None}
    attackers |= {audit_wording.limit(audit, name): forecast.Limits(**{name: given[name]}) for name in given}
    attackers |= {"all together": audit.limits} if len(given) > 1 else {}
    found = pd.concat(audit.worst(limits=limits).assign(attacker=name) for name, limits in attackers.items())
    if not found.loc[found["attacker"] == "no limit", "value"].any():
        raise InputError(
            f"A budget of {audit.budget:g} moves no forecast even without the limits. Raise budget."
        )
    return _shares(found, [], "attacker").drop(columns="data")


@dataclass(frozen=True)
class Wanted:
    """The defences that a user asks for, by name, and the `sigma` of their noise where that was set."""

    names: tuple[str, ...] = ()
    sigma: float | None = None

    @classmethod
    def of(cls, defences: str | Sequence[str] | None, sigma: float | None = None) -> "Wanted":
        """Check the audit's parameters of these names, which needs neither the data nor the model."""
        if defences is None or defences == "all":
            defences = DEFENCES if defences else ()
        elif not isinstance(defences, list | tuple):
            defences = [name.strip() for name in str(defences).split(",")]
        for name in defences:
            choose("defences must be 'all', or names between commas. Each", name, dict.fromkeys(DEFENCES))
        if sigma is not None:
            if positive_number("sigma", sigma) > MOST_SIGMA:
                raise InputError(
                    f"sigma must be at most {MOST_SIGMA}, not {sigma!r}: such noise leaves no history."
                )
            if not {"noise", "smoothing"} & set(defences):
                raise InputError(
                    "sigma is the noise of the defences noise and smoothing. Set defences to one."
                )
        return cls(tuple(defences), sigma)


@dataclass(frozen=True)
class Defences:
    """`compared` is as in `comparison.compare`, and `certificate` is that of smoothing, by budget."""

    compared: pd.DataFrame = field(default_factory=pd.DataFrame)
    certificate: pd.DataFrame = field(default_factory=pd.DataFrame)
    sigma: float | None = None

    @property
    def verdicts(self) -> pd.DataFrame:
        return comparison.verdicts(self.compared).drop(columns="data")


def _usual_step(audit: Audit) -> float:
    """The typical series' change from one reading to the next: in its logarithm, or in standard deviations."""
    values = audit.history
    values = np.log(values.where(values > 0)) if audit.model.domain.proportional else values / audit.spread
    return float(f"{np.clip(np.nan_to_num(values.diff().std().median()), 1e-3, 0.5):.2g}")


def _defended(audit: Audit, names: Sequence[str], sigma: float) -> dict[str, forecast.Model]:
    model, models = audit.model, {"none": audit.model}
    if trainings := comparison.trainings(names, audit.budget, sigma, audit.norm):
        if not isinstance(model, forecast.Forecaster):
            raise InputError(
                "Only a forecaster of forecast.fit can be trained further. For this model, set defences to smoothing."
            )
        seen = audit_series.before_the_test(audit.history, audit.horizon)
        for name, defence in trainings.items():
            models[name] = forecast.harden(model, seen, defence, **audit.run.options)
    if "smoothing" in names:
        smoothed = comparison.smoothed(models, sigma if model.domain.proportional else sigma * audit.spread)
        models.update([smoothed.popitem()])  # only the last: the one trained on noise, where there is one
    return models


def _certificate(audit: Audit, model: forecast.Smoothed, origins: pd.MultiIndex) -> pd.DataFrame:
    options = {"epsilons": audit.epsilons, "norm": audit.norm, "origins": origins, **audit.run.options}
    bounds = forecast.certify(model, audit.history, audit.statistic, **options)
    most = np.maximum(bounds["high"] - bounds["clean"], bounds["clean"] - bounds["low"])
    moves = (most / bounds["series"].map(audit.size)).groupby(bounds["epsilon"])
    return moves.agg(
        worst_move="max",
        proved_under_threshold=lambda move: int((move < audit.threshold).sum()),
        series="size",
    ).reset_index()


def defences(audit: Audit, wanted: Wanted) -> Defences:
    """Apply each defence, and attack it at the verdict's budget and limits with one and ten times the effort."""
    if not wanted.names:
        return Defences()
    sigma = wanted.sigma or _usual_step(audit)
    models, parts, certificate = _defended(audit, wanted.names, sigma), [], pd.DataFrame()
    by_queries = isinstance(audit.method, forecast.Queries)
    origins = spread_out(audit.origins, _MOST_BY_QUERIES if by_queries else _MOST_SERIES)
    for name, model in models.items():
        for measure, method in comparison.attack_methods(model, audit.statistic, audit.method).items():
            parts.append(
                audit.worst(model=model, method=method, origins=origins).assign(measure=measure, defence=name)
            )
        crps = audit_quality.quality(audit.history, model, audit.horizon, audit.run).crps
        if crps.empty:
            raise InputError(
                "The data is too short to test a forecast, so a defence's cost cannot be measured."
            )
        parts.append(pd.DataFrame({"unit": crps.index, "value": crps, "measure": "CRPS", "defence": name}))
        if isinstance(model, forecast.Smoothed) and (
            audit.statistic.reads == "levels" or model.domain == PRICES
        ):
            certificate = _certificate(audit, model, origins)
    found = pd.concat(parts)
    if not (undefended := found[found["defence"] == "none"].groupby("measure")["value"].sum()).all():
        raise InputError(
            f"The undefended model's {undefended.abs().idxmin()} is 0, so a defence has nothing to be compared with. "
            "Leave defences unset."
        )
    return Defences(_shares(found, ["measure"], "defence"), certificate, sigma)
