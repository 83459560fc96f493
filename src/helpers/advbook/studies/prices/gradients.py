"""The estimators against an exact gradient, and the paper's Figures 2 and 3."""

import copy
import time
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook import forecast
from advbook.core.means import leads, mean_and_interval
from advbook.core.tasks.runner import Tables, Task
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.estimators import Pathwise
from advbook.forecast.inference.objective import Objective, normalised
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.methods.problem import Problem
from advbook.forecast.models.base import frozen
from advbook.forecast.threats.threat_model import ThreatModel
from advbook.studies.prices.periods import Period
from advbook.studies.prices.portfolios import PER_MILLE
from advbook.studies.prices.trading import GAIN, MARGIN
from advbook.studies.run import Run

ESTIMATORS: dict[str, dict[str, Any]] = {
    "score, as published": {"estimator": "published_score"},
    "score, with baseline": {"estimator": "score"},
    "reparametrisation, as published": {"estimator": "reparametrization", "reduce_variance": False},
    "reparametrisation, variance reduced": {"estimator": "reparametrization"},
}
_EARLY = 1000  # samples drawn, at which the speed of each L is compared


def exact_gradient(
    model: forecast.Forecaster, history: pd.Series, statistic: Statistic, given: Observation | None = None
) -> pd.Series:
    """A Gaussian model's gradient by lag, by Gauss-Hermite quadrature in float64, for up to three steps."""
    estimand = Estimand(frozen(copy.deepcopy(model).double(), "cpu"), statistic, given)
    batch, (nodes, weights) = estimand.loader(history, None)[:], np.polynomial.hermite_e.hermegauss(24)
    grid = np.array(list(product(range(len(nodes)), repeat=estimand.horizon)))
    leaf = batch.values.requires_grad_()
    state, noise = estimand.model.encode(leaf, batch), torch.from_numpy(nodes[grid])[None]
    values, log_weight = Objective(estimand, batch).samples(state, leaf, noise, reduced=False)
    log_node_weight = torch.from_numpy(np.log(weights)[grid].sum(-1))[None]
    (normalised(log_node_weight + (0 if log_weight is None else log_weight)) * values).sum().backward()
    assert leaf.grad is not None
    return pd.Series(leaf.grad[0].numpy(), batch.lags)


def estimator_errors(
    model: forecast.Forecaster,
    history: pd.Series,
    statistic: Statistic,
    given: Observation | None,
    counts: Sequence[int],
    repeats: int,
    run: Run,
) -> pd.DataFrame:
    """Bias and variance, relative to the exact gradient's norm, and cost in microseconds a gradient.

    `bias` is the norm of the mean error. `floor` is what it would be from noise alone, with no bias.
    """
    exact, rows = exact_gradient(model, history, statistic, given).to_numpy(), []
    copies = pd.concat(dict.fromkeys(range(repeats), history), axis=1)  # each with its own random numbers
    forecast.gradient(model, copies, statistic, given=given, **run.options)  # warms up
    for (name, options), count in product(ESTIMATORS.items(), counts):
        start = time.perf_counter()
        found = forecast.gradient(
            model, copies, statistic, given=given, samples=count, **options, **run.options
        )
        cost = 1e6 * (time.perf_counter() - start) / repeats
        errors = (found.to_numpy() - exact) / np.linalg.norm(exact)
        variance = errors.var(0, ddof=1).sum()
        rows.append(
            (name, count, np.linalg.norm(errors.mean(0)), np.sqrt(variance / repeats), variance, cost)
        )
    return pd.DataFrame(rows, columns=["estimator", "samples", "bias", "floor", "variance", "cost"])


def _raising(model: forecast.Forecaster, history: pd.DataFrame, run: Run) -> Problem:
    """The problem of raising each 10-day return by λ. A sweep never sees the samples of its `gain`."""
    estimand = Estimand(frozen(model, run.device), GAIN)
    batch = estimand.loader(history, None)[:]
    targets = forecast.expect(model, history, GAIN, **run.options)["mean"].to_numpy() + MARGIN
    return Problem(
        objective_for(estimand, batch), ThreatModel.of(batch, "relative_l2"), targets, 256, run.seed
    )


def _state(problem: Problem, delta: torch.Tensor) -> pd.DataFrame:
    distance = np.abs(problem.distance - problem.gain(problem.rows, delta))
    return pd.DataFrame(
        {"window": problem.rows, "norm": problem.ball.size(delta).cpu().numpy(), "distance": distance}
    )


def influence_of_c(model: forecast.Forecaster, history: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Figure 2: each window's norm, and distance to the target in per mille, after the paper's sweep."""
    problem, penalty = _raising(model, history, run), forecast.Penalty()
    *_, deltas = penalty.sweep(problem, Pathwise())
    ends = pd.concat(_state(problem, delta).assign(c=c) for c, delta in zip(penalty.c, deltas, strict=True))
    return ends.assign(distance=PER_MILLE * ends["distance"]).melt(["c", "window"], var_name="measure")


def influence_of_samples(
    model: forecast.Forecaster, history: pd.DataFrame, count: int, total: int, run: Run
) -> pd.DataFrame:
    """Figure 3: the loss at `c = 1000` against the samples `drawn` so far, with `L = count` for each step."""
    problem, c, parts, steps = _raising(model, history, run), 1000, [], min(total // count, 2000)
    checkpoints = {*np.geomspace(1, steps, 20).round(), _EARLY // count}
    for step, deltas in enumerate(forecast.Penalty((c,), steps, count).sweep(problem, Pathwise()), 1):
        if step in checkpoints:
            state = _state(problem, deltas[0])
            loss = state["norm"] ** 2 + c * state["distance"] ** 2
            parts.append(state.assign(L=count, drawn=step * count, loss=loss))
    return pd.concat(parts)


def errors(period: Period) -> pd.DataFrame:
    """`estimator_errors` for the period's example, plain and given the price on day 3."""
    (stock, today), model, run = period.example, period.model(), period.run
    settings = {
        "plain": (forecast.CumulativeReturn(3), None),
        "Bayesian": (forecast.CumulativeReturn(2), forecast.RatioEquals(3, 1.0008)),
    }
    history, counts = period.prices.loc[:today, stock], [4, 16, 64, 256, 1024]
    repeats = run.size(quick=200, paper=2000)
    return run.table(
        Task(estimator_errors, model, history, *setting, counts, repeats, run).labelled(setting=name)
        for name, setting in settings.items()
    )


def _lead(table: pd.DataFrame, value: str, setting: str, pair: list[float]) -> pd.DataFrame:
    """The paired difference in `value` between the first and the second of a `pair` of values of `setting`."""
    return leads(table.set_index(setting).loc[pair].reset_index(), [], setting, value, "window")


def hyperparameters(period: Period) -> Tables:
    """Figures 2 and 3, as `c` and `samples`, and the paper's `claims` on them, for 32 random stocks on one day."""
    model, run = period.model(), period.run
    stocks, total = run.size(quick=(8, 20_000), paper=(32, 100_000))
    today = period.example[1]
    history = period.prices.loc[:today, period.windows([today], stocks).get_level_values("series")]
    by_c = run.table([Task(influence_of_c, model, history, run)])
    losses = run.table(
        Task(influence_of_samples, model, history, L, total, run) for L in (1, 10, 50, 200, 1000)
    )
    ends = losses[losses["drawn"] == losses.groupby("L")["drawn"].transform("max")]
    norms, distances = (by_c[by_c["measure"] == name] for name in ("norm", "distance"))
    early = losses[losses["drawn"] == _EARLY]
    contrasts = {
        (2, "norm at the largest c less at the least"): _lead(norms, "value", "c", [1e6, 1e-2]),
        (2, "distance at the least c less at the largest"): _lead(distances, "value", "c", [1e-2, 1e6]),
        (3, f"loss after {_EARLY:,} samples, L = 1,000 less L = 10"): _lead(early, "loss", "L", [1000, 10]),
        (3, "final loss, L = 1 less L = 50"): _lead(ends, "loss", "L", [1, 50]),
    }
    claims = pd.concat(contrasts, names=["figure", "what"]).reset_index()
    tables = {
        "c": mean_and_interval(by_c, ["measure", "c"], "value", "window"),
        "samples": mean_and_interval(losses, ["L", "drawn"], "loss", "window"),
        "claims": claims[["figure", "what", "lead", "low", "high"]],
    }
    return {name: table.assign(windows=history.shape[1]) for name, table in tables.items()}
