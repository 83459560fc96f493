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
from advbook.forecast.inference.estimand import Question
from advbook.forecast.inference.estimators import estimators_for
from advbook.forecast.inference.expectation import checked_samples
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.methods.constrained import within_limits
from advbook.forecast.methods.penalty import ELECTRICITY_PENALTY, Penalty
from advbook.forecast.methods.problem import Method, Problem
from advbook.forecast.methods.projected import Projected
from advbook.forecast.methods.queries.search import Ensemble, Queries
from advbook.forecast.methods.queries.simple import LevelShift, RandomSearch, Spike, Ties
from advbook.forecast.models.base import Model, frozen
from advbook.forecast.threats.limits import Limits, limited
from advbook.forecast.threats.norms import Norm, norm_for
from advbook.forecast.threats.region import Region

WINDOWS_PER_SEARCH = 512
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
        return windows.each("target", target, np.arange(len(windows)))
    return np.full(len(windows), choose("direction", direction, {"up": np.inf, "down": -np.inf}))


def _method(method: str | Method, model: Model) -> Method:
    if isinstance(method, str | type) or not hasattr(method, "search"):
        methods: dict[str, Method] = {
            "projected": Projected() if model.has_gradients else Queries(),
            "penalty": Penalty() if model.domain == PRICES else ELECTRICITY_PENALTY,
            "queries": Queries(),
            "spike": Spike(),
            "level_shift": LevelShift(),
            "ties": Ties(),
            "random": RandomSearch(),
        }
        method = choose("method", method, methods)
    if isinstance(method, Projected | Penalty) and not model.has_gradients:
        raise InputError(
            f"{type(method).__name__} follows gradients, and this model has none. Use method='queries'."
        )
    return method


def _suited(method: Method, problem: Problem) -> Method:
    """`method` within the problem's limits, and with a check on the gradients of a model that others wrote."""
    confined, model = within_limits(method, problem), problem.question.model
    if model.foreign and isinstance(method, Projected):
        return Ensemble(confined, max(method.effort(model) / Projected().effort(model), 1))
    if model.foreign and isinstance(method, Penalty):
        refuse_masked(problem.without_region())
    return confined


def _inside(
    deltas: Tensor, norm: Norm, budgets: tuple[float, ...], batch: Batch, region: Region | None
) -> np.ndarray:
    """Perturbations pulled in by more than any rounding, so that the norm holds exactly in float64."""
    units, sizes = norm.units(batch.windows, batch.rows), np.abs(batch.windows.exact(batch.rows))
    resolution = np.divide(sizes, units, out=np.zeros_like(units), where=units > 0).max(-1, keepdims=True)
    blurred = (budgets[-1] > 0) & (budgets[-1] < 100 * torch.finfo(deltas.dtype).eps * resolution[:, 0])
    if blurred.any():
        raise InputError(
            f"Even the largest budget is lost in the model's rounding for {batch.first(blurred)}, so it "
            "would look robust. Use larger budgets, or take a large constant off the series."
        )
    slack, changes = (
        1e-15 * resolution * units.shape[1] ** 0.5,
        deltas.cpu().double() * torch.from_numpy(units > 0),
    )
    radii = [torch.from_numpy((budget * (1 - 3e-7) - slack).clip(0)) for budget in budgets]
    if region:
        return np.stack([region.exact(*each, slack) for each in zip(changes, budgets, radii, strict=True)])
    return torch.stack([norm.ball.project(*pair) for pair in zip(changes, radii, strict=True)]).numpy()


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
    origins: Any = None,
    samples: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> AttackResult:
    """Change each series' history, within each budget, so as to move the expected `statistic`.

    `model`, `history`, `statistic`, `given`, `origins`, `seed` and `device` are as in `expect`.

    Args:
        epsilons: the budgets.
        direction: `"up"` or `"down"`, to move the expectation as far as possible.
        target: instead, a value to bring it to: a number, or a Series by series or by series and origin.
        method: `"projected"`, `"penalty"` with the paper's settings, `"queries"`, which a model
            with no gradients gets by default, or a `Projected`, `Penalty` or `Queries` with other settings. The
            simple attackers are `"spike"`, `"level_shift"`, `"ties"` and `"random"`.
        estimator: `"auto"`, `"reparametrization"`, `"smoothed"`, `"score"` or `"published_score"`.
        norm: `"relative_l2"` (Equation 11), `"scaled_l2"` (in units of the window's standard deviation),
            `"absolute_l2"`, or the same with `linf`. A bare `"l2"` or `"linf"` is relative for a model of
            prices or loads, and scaled for any other.
        limits: what else the attacker must keep to, such as `Limits(last=5, cap=0.01, tick=0.01)`.
        samples: fresh paths behind each reported figure. Candidates are compared on half as many others.
            By default 128 where the control variate applies, 4,000 with `given`, and 1,000 otherwise.
    """
    question = Question(frozen(model, device), statistic, given)
    budgets, chosen_norm = _budgets(epsilons), norm_for(norm, model.domain)
    searcher, estimators = _method(method, model), estimators_for(estimator, question)
    if estimator == "reparametrization" and question.continuous is False and model.likelihood.random:
        raise InputError(
            "The pathwise gradient of an indicator or an event is zero or biased. Use estimator='auto'."
        )
    windows = question.windows(history, origins)
    targets, chosen_norm = _targets(windows, direction, target), limited(chosen_norm, limits, windows)
    samples = checked_samples(question.enough_samples if samples is None else samples, question)

    precision = np.float64 if limits else np.float32  # a total or a tick needs every digit
    deltas, parts = np.empty((len(budgets), len(windows), model.context), precision), []
    responded = np.empty(len(windows), bool)
    for batch in windows.batches(question.room * WINDOWS_PER_SEARCH, "Attacking"):
        problem = Problem(question, batch, chosen_norm, targets[batch.rows], max(samples // 4 * 2, 4), seed)
        found = _suited(searcher, problem).search(problem, estimators, budgets)
        responded[batch.rows] = problem.responded
        deltas[:, batch.rows] = _inside(found, chosen_norm, budgets, batch, problem.region)
        parts.append(recheck(question, batch, chosen_norm, budgets, deltas[:, batch.rows], samples, seed))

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
    return AttackResult(table, budgets, windows, chosen_norm, deltas, history.index)
