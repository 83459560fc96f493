"""`attack`: the one entry to every forecast attack (Equation 9)."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.budgets import checked_budgets
from advbook.core.errors import InputError, NoResponseError, choose
from advbook.forecast.attacks.gradient_check import refuse_masked
from advbook.forecast.attacks.recheck import recheck
from advbook.forecast.attacks.result import AttackResult
from advbook.forecast.inference.estimand import WINDOWS_PER_BATCH, Estimand
from advbook.forecast.inference.estimators import estimators_for
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.channels import Covariates
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.methods.penalty import ELECTRICITY_PENALTY, Penalty
from advbook.forecast.methods.pgd import PGD
from advbook.forecast.methods.problem import Method, Problem
from advbook.forecast.methods.projected import Projected
from advbook.forecast.methods.queries.search import Queries
from advbook.forecast.methods.queries.simple import LevelShift, RandomSearch, Spike, Ties
from advbook.forecast.models.base import Model, frozen
from advbook.forecast.threats.limits import Limits
from advbook.forecast.threats.threat_model import ThreatModel

LEAST_BUDGET, LARGEST_BUDGET = 1e-16, 1e16  # their squares stay within float32


def _budgets(epsilons: float | Iterable[float]) -> tuple[float, ...]:
    budgets = checked_budgets(epsilons)
    if wrong := [budget for budget in budgets if budget and not LEAST_BUDGET <= budget <= LARGEST_BUDGET]:
        raise InputError(
            f"A budget must be 0, or from {LEAST_BUDGET:g} to {LARGEST_BUDGET:g}, not {wrong[0]:g}. "
            "For data in very large or small units, use a relative or a scaled norm."
        )
    return budgets


def _targets(windows: Windows, direction: str | None, target: float | pd.Series | None) -> np.ndarray:
    if (direction is None) == (target is None):
        raise InputError("Give either direction='up' or 'down', or a target, and not both.")
    if target is not None:
        return windows.each("target", target)
    return np.full(len(windows), choose("direction", direction, {"up": np.inf, "down": -np.inf}))


def _method(method: str | Method, model: Model) -> Method:
    if isinstance(method, str | type) or not hasattr(method, "search"):
        methods: dict[str, Method] = {
            "projected": Projected() if model.differentiable else Queries(),
            "pgd": PGD(),
            "penalty": Penalty() if model.domain == PRICES else ELECTRICITY_PENALTY,
            "queries": Queries(),
            "spike": Spike(),
            "level_shift": LevelShift(),
            "ties": Ties(),
            "random": RandomSearch(),
        }
        method = choose("method", method, methods)
    if isinstance(method, Projected | PGD | Penalty) and not model.differentiable:
        raise InputError(
            f"{type(method).__name__} follows gradients, and this model has none. Use method='queries'."
        )
    return method


def attack(
    model: Model,
    history: pd.DataFrame | pd.Series,
    statistic: Statistic | Callable[..., Tensor],
    *,
    epsilons: float | Iterable[float],
    direction: str | None = None,
    target: float | pd.Series | None = None,
    method: str | Method = "projected",
    estimator: str = "auto",
    norm: str = "l2",
    limits: Limits | None = None,
    given: Observation | None = None,
    covariates: Covariates | None = None,
    perturb: Any = None,
    origins: Any = None,
    samples: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> AttackResult:
    """Change each series' history, within each budget, so as to move the expected `statistic`.

    `model`, `history`, `statistic`, `given`, `covariates`, `origins`, `seed` and `device` are as in `expect`.

    Args:
        epsilons: the budgets.
        direction: `"up"` or `"down"`, to move the expectation as far as possible.
        target: instead, a value to bring it to: a number, or a Series by series or by series and origin.
        method: `"projected"`, `"pgd"` for the plain baseline, `"penalty"` with the paper's settings, or
            `"queries"`, which a model with no gradients gets by default. The simple attackers are `"spike"`,
            `"level_shift"`, `"ties"` and `"random"`. For other settings give an object, such as `PGD(steps=50)`.
        estimator: `"auto"`, `"reparametrization"`, `"smoothed"`, `"score"` or `"published_score"`.
        norm: `"relative_l2"` (Equation 11), `"scaled_l2"` (in units of the window's standard deviation),
            `"absolute_l2"`, or the same with `linf`. A bare `"l2"` or `"linf"` is relative for a model of
            prices or loads, and scaled for any other.
        limits: what else the attacker must keep to, such as `Limits(last=5, cap=0.01, tick=0.01)`.
        perturb: the inputs that the attacker holds, which share one budget: names of covariates, of series for a
            joint model, and `"history"` for each forecast's own series, which is the default.
        samples: fresh paths behind each reported figure. Candidates are compared on half as many others.
            By default 128 where the control variate applies, 4,000 with `given`, and 1,000 otherwise.
    """
    estimand, budgets = Estimand(frozen(model, device), statistic, given), _budgets(epsilons)
    method, estimators = _method(method, model), estimators_for(estimator, estimand)
    if estimator == "reparametrization" and estimand.continuous is False and estimand.sampling.random:
        raise InputError(
            "The pathwise gradient of an indicator or an event is zero or biased. Use estimator='auto'."
        )
    windows = (loader := estimand.loader(history, origins, covariates, perturb)).windows
    targets, samples = _targets(windows, direction, target), estimand.samples(samples)
    threats = ThreatModel.of(windows, norm, limits, estimand.like.device)

    precision = np.float64 if limits else np.float32  # a total or a tick needs every digit
    deltas, parts = np.empty((len(budgets), len(windows), len(windows.held_lags)), precision), []
    responded = np.empty(len(windows), bool)
    for place, batch in loader.batches(estimand.chunk_factor * WINDOWS_PER_BATCH, "Attacking"):
        objective, threat = objective_for(estimand, batch), threats[place]
        problem = Problem(objective, threat, targets[place], max(samples // 4 * 2, 4), seed)
        if model.external and not model.smooth and isinstance(method, PGD | Penalty):
            refuse_masked(problem.unconstrained())  # the default checks by queries instead
        deltas[:, place] = threat.project(method.search(problem, estimators, budgets), budgets)
        responded[place] = problem.responded
        parts.append(recheck(objective, threat, budgets, deltas[:, place], samples, seed))

    if not responded.any():
        raise NoResponseError(
            "No change to any value moved the statistic at all, so an attack would prove nothing. Check that "
            "the forecaster reads the history that it is given, or try larger budgets."
        )
    table = windows.labels.loc[windows.labels.index.repeat(len(budgets))].reset_index(drop=True)
    table["epsilon"] = np.tile(budgets, len(windows))
    for name in parts[0]:
        table[name] = np.concatenate([part[name] for part in parts]).ravel()
    table["responded"] = responded.repeat(len(budgets))
    table.loc[~table["responded"], ["shift_low", "shift_high"]] = np.nan
    return AttackResult(table, budgets, threats, deltas, history.index)
