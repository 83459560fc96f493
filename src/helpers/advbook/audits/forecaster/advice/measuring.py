"""All that the advice measures, as tables."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook.audits.forecaster.advice.accuracy import Naive, errors, with_later_values
from advbook.audits.forecaster.advice.adaptive import Attacker, Effort, starting_samples
from advbook.audits.forecaster.advice.detection import Check, calibrated
from advbook.audits.forecaster.advice.exposure import carried, glitches
from advbook.audits.forecaster.advice.fixes import FILTERS, Filtered, Verified
from advbook.audits.forecaster.spacing import season_of
from advbook.core.means import shares_of_first, wilson
from advbook.core.seeds import stream
from advbook.core.subsets import spread_out
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.estimators import estimators_for
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.models.base import Loader
from advbook.forecast.threats.threat_model import ThreatModel

NO_FIX, MODEL, IGNORES, EVADES = "none", "this model", "ignores the check", "stays under the check"
MOST_LEFT, MOST_ERROR = 0.75, 1.05  # a fix helps within these shares of the shift and the error without it
_SURELY_SAVED = 5  # this many fewer crossings pass a sign test at 5%
_CHECKED, _CHECKED_VALUES = 500, 2**20  # the most windows that the check is shown, and their values
_TESTED_FOR_EACH = 8  # windows whose errors count, for each that is attacked
_ON_NAIVE = Effort(windows=0, glitches=1, steps=6, queries=0, pursued=0)


@dataclass(frozen=True)
class Attacks:
    """What the audit found at its `budget`, up and then down: `deltas` `(2, W, values)` and `shifts` `(2, W)`.

    `size` `(W,)` turns a shift into `moved`, which is compared with the `threshold`. Indexing selects windows.
    """

    threat: ThreatModel
    budget: float
    threshold: float
    deltas: np.ndarray
    shifts: np.ndarray
    size: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Attacks":
        parts = {"deltas": self.deltas[:, rows], "shifts": self.shifts[:, rows], "size": self.size[rows]}
        return replace(self, threat=self.threat[rows], **parts)

    @property
    def side(self) -> np.ndarray:
        """The sign of each window's worse direction."""
        return np.where(self.shifts[0] >= -self.shifts[1], 1, -1)

    @property
    def attacked(self) -> np.ndarray:
        """The values under the attack in that direction."""
        return self.threat.apply(np.where(self.side[:, None] > 0, *self.deltas))

    def sample(self, count: int) -> "Attacks":
        """Windows at evenly spaced ranks of `moved`, among those that moved: only there can a fix show anything."""
        moved = pd.Series(np.maximum(self.shifts[0], -self.shifts[1]) / self.size).sort_values(kind="stable")
        moved = moved[moved > 0] if (moved > 0).any() else moved
        return self[np.sort(spread_out(moved.index, count))]


@dataclass(frozen=True)
class Measured:
    """The tables of `Advice`, and the single `figures` beside them."""

    exposure: pd.DataFrame = field(default_factory=pd.DataFrame)
    fixes: pd.DataFrame = field(default_factory=pd.DataFrame)
    detection: pd.DataFrame = field(default_factory=pd.DataFrame)
    yardstick: pd.DataFrame = field(default_factory=pd.DataFrame)
    figures: dict[str, Any] = field(default_factory=dict)
    moved: pd.Series = field(default_factory=pd.Series)


def _objective(estimand: Estimand, windows: Windows) -> Objective:
    return objective_for(estimand, Loader(estimand.model, windows, estimand.horizon)[:])


def _shares(values: dict[str, np.ndarray], name: str) -> pd.DataFrame:
    """Each mean as a share of the first one, from `name_low` to `name_high`. NaN without values, or if that is 0."""
    table = pd.DataFrame(np.nan, list(values), [name, f"{name}_low", f"{name}_high"])
    if next(iter(values.values())).any():
        long = pd.DataFrame(values).dropna().melt(ignore_index=False).reset_index(names="unit")
        table[:] = (
            shares_of_first(long.assign(all=""), ["all"], "variable")[["share", "low", "high"]].to_numpy()
            / 100
        )
    return table


def _compared(
    attacks: Attacks, name: str, shifts: dict[str, np.ndarray], missed: dict[str, np.ndarray] | None = None
) -> pd.DataFrame:
    """A row for each of `shifts`. It and the errors `missed` are given as shares of the first row's."""
    moved = {key: shift / attacks.size for key, shift in shifts.items()}
    each = pd.DataFrame(moved)
    parts = [
        each.mean().rename("moved"),
        _shares(moved, "shift"),
        (each >= attacks.threshold).mean().rename("crossed"),
    ]
    return pd.concat(parts + ([_shares(missed, "error")] if missed else []), axis=1).reset_index(names=name)


def _attacker(
    estimand: Estimand, attacks: Attacks, effort: Effort, seed: int
) -> tuple[Attacker, np.ndarray, pd.DataFrame]:
    """The adaptive attacker, the statistic's slope in each held value, and each window's worst glitch."""
    objective, threat = _objective(estimand, attacks.threat.windows), attacks.threat
    batch, new = objective.batch, objective.batch.values.new_tensor
    slopes = torch.zeros_like(batch.clean)
    if effort.steps:
        estimator, keys = estimators_for("auto", estimand)[0], stream(batch.keys, seed, "slopes")
        for held in (batch.clean, *new(threat.apply(attacks.deltas))):
            _, gradient = objective.gradient(estimator, held, keys, starting_samples(objective))
            slopes += gradient.nan_to_num(0, 0, 0) / 3
    promises = [
        np.abs(attacks.deltas).sum(0),
        slopes.abs().cpu().numpy() * batch.side_by_side(Windows.spread),
    ]
    promise = sum(one / one.sum(1, keepdims=True).clip(1e-30) for one in promises)
    worst, secants = glitches(objective, threat, np.asarray(promise), effort.glitches, seed)
    models = [slopes] * bool(effort.steps) + [secants] * bool(effort.queries)
    # Under an L2 budget, the best attack on a linear model is proportional to its weights.
    implied = new(attacks.deltas / np.where(threat.units > 0, threat.units, np.inf)).flatten(0, 1)
    surrogates = [implied, *(torch.cat([one, -one]) for one in models)]
    attacker = Attacker(
        objective, threat, attacks.budget, effort, seed, surrogates, [new(attacks.deltas).flatten(0, 1)]
    )
    return attacker, models[-1].cpu().numpy(), worst


def _naive_rules(estimand: Estimand, season: int) -> dict[str, Estimand]:
    context, seasons = estimand.model.context, {"repeat the last value": 1}
    seasons |= {f"repeat the last {season} steps": season} if 1 < season <= context else {}
    return {
        name: Estimand(Naive(context, estimand.horizon, steps, estimand.like), estimand.statistic)
        for name, steps in seasons.items()
    }


def _errors(estimands: dict[str, Estimand], windows: Windows, seed: int) -> dict[str, np.ndarray]:
    """The errors of each forecaster, and of the model behind each filter."""
    if not len(windows):
        return {}
    objectives = {name: _objective(estimand, windows) for name, estimand in estimands.items()}
    own = objectives[MODEL]
    objectives |= {name: replace(own, batch=batch) for name, batch in Filtered.variants(own.batch).items()}
    return {name: errors(objective, seed) for name, objective in objectives.items()}


def _caught(attacks: Attacks, check: Check, clean: pd.Series) -> dict[str, Any]:
    """What the `check` makes of the attacks on windows that pass it when clean, and of the `clean` windows."""
    change = torch.from_numpy(np.nan_to_num(attacks.attacked - attacks.threat.clean))
    caught = pd.Series(check.alarms(change)[change.any(-1) & ~check.alarms(0 * change)], dtype=float)
    low, high = wilson(caught.sum(), len(caught)) if len(caught) else (np.nan, np.nan)
    shares = {"caught": caught.mean(), "caught_low": low, "caught_high": high, "false_alarms": clean.mean()}
    return shares | {"attacks": len(caught), "clean_windows": len(clean)}


def _ranked(fixes: pd.DataFrame, windows: int) -> pd.DataFrame:
    """No fix, those that help, and the rest: by their crossings, then their shift, then the cheaper first."""
    fixes.loc[~fixes["fix"].isin(FILTERS), ["error", "error_low", "error_high"]] = 1.0  # no forecast changes
    crossed = (windows * fixes["crossed"]).round()
    saved, smaller = crossed[0] - crossed, (fixes["shift"] < 1) & ~(fixes["shift_high"] >= 1)
    halves = (saved > 0) & (saved >= crossed) & (smaller | (saved >= _SURELY_SAVED))
    helps = (halves | smaller & (fixes["shift"] <= MOST_LEFT)) & (fixes["error"] <= MOST_ERROR)
    fewer_first, shift = -fixes.index, (20 * fixes["shift"]).round()
    order = np.lexsort((fewer_first, fixes["error"], shift, crossed, ~helps, fixes.index > 0))
    return fixes.assign(helps=helps).iloc[order].reset_index(drop=True)


def _glitch(worst: pd.DataFrame, size: np.ndarray) -> dict[str, Any]:
    """The mean and largest `moved`, and the most common worst place with its share of the windows."""
    counts, moved = worst.groupby(["input", "lag"], sort=False)["alone"].sum(), worst["shift"] / size
    name, lag = counts.idxmax()
    place = {"input": name, "lag": int(lag), "share_of_windows": counts.max() / len(worst)}
    return {
        "size": worst["size"].median(skipna=False),
        "moved": moved.mean(),
        "most_moved": moved.max(),
    } | place


def measure(estimand: Estimand, audited: Attacks, effort: Effort, seed: int) -> Measured:
    """Measure the advice on a sample of the windows that were `audited`."""
    most = max(min(_CHECKED, _CHECKED_VALUES // audited.deltas.shape[-1]), effort.windows)
    checked, season = audited.sample(most), season_of(audited.threat.windows.history.times)
    attacks = checked.sample(effort.windows)
    attacker, slopes, worst = _attacker(estimand, attacks, effort, seed)
    objective, threat = attacker.objective, attacks.threat

    verified = {name: attacker.attack(one) for name, one in Verified.variants(threat).items()}
    filtered = {
        name: attacker.attack(filtered=one) for name, one in Filtered.variants(objective.batch).items()
    }
    check, clean = calibrated(checked.threat.windows, season)
    rows = pd.Index(checked.threat.windows.keys).get_indexer(threat.windows.keys)
    evading = {EVADES: attacker.attack(check=check[rows])} if check else {}
    # This comes last, so that all other solutions are its candidates.
    undefended = np.max([attacker.attack(), *verified.values(), *evading.values()], 0)
    best = replace(attacks, **attacker.latest)

    rules = _naive_rules(estimand, season)
    naive = {name: _attacker(rule, attacks, _ON_NAIVE, seed)[0].attack() for name, rule in rules.items()}
    some = audited.threat.windows[spread_out(pd.RangeIndex(len(audited.size)), most).to_numpy()]
    tested = with_later_values(some, estimand.statistic.horizon, _TESTED_FOR_EACH * effort.windows)
    missed = _errors({MODEL: estimand} | rules, tested, seed)

    def compared(name: str, shifts: dict[str, np.ndarray]) -> pd.DataFrame:
        own = missed.get(MODEL, np.zeros(0))
        return _compared(attacks, name, shifts, {key: missed.get(key, own) for key in shifts})

    return Measured(
        carried(objective, threat, best.attacked, slopes, best.side / best.size, seed),
        _ranked(compared("fix", {NO_FIX: undefended} | verified | filtered), len(attacks.size)),
        _compared(attacks, "attacker", {IGNORES: undefended} | evading) if check else pd.DataFrame(),
        compared("forecaster", {MODEL: undefended} | naive),
        {
            "windows": len(attacks.size),
            "tested_windows": len(tested),
            "glitch": _glitch(worst, attacks.size),
            "check": check and _caught(checked, check, clean),
        },
        pd.Series(undefended / attacks.size, pd.MultiIndex.from_frame(threat.windows.labels)),
    )
