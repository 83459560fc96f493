"""`expect` and `gradient`: the expectation of a statistic by Monte Carlo (Equations 5 and 6), and its gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.checks import Count, Flag, checked
from advbook.core.errors import InputError
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import WINDOWS_PER_BATCH, Estimand
from advbook.forecast.inference.estimators import estimators_for
from advbook.forecast.inference.intervals import Estimates
from advbook.forecast.inference.noise import PAIRED, PLAIN
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.channels import Covariates
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import Density, Model, frozen

LEAST_EFFECTIVE_SAMPLES = 50


def refuse_collapse(effective: np.ndarray, batch: Batch, samples: int) -> None:
    """Stop if too few of a window's `samples` carry weight. `effective` is `(W,)`."""
    if not (effective < LEAST_EFFECTIVE_SAMPLES).any():
        return
    row = int(np.nanargmin(effective))
    window = batch.name(row)
    if effective[row] == 0:
        raise InputError(
            f"None of the {samples:,} samples for {window} meets the observation. "
            "Raise samples, or give an observation that the model finds more likely."
        )
    needed = 2 * LEAST_EFFECTIVE_SAMPLES * samples / effective[row]
    raise InputError(
        f"The weights for {window} have collapsed: {samples:,} samples count as {effective[row]:.1f}, and an "
        f"interval needs {LEAST_EFFECTIVE_SAMPLES}. Raise samples to {needed:,.0f} or more, or give an "
        "observation that the model finds more likely."
    )


def refuse_unreliable(estimates: Estimates, objective: Objective, samples: int) -> None:
    """Stop rather than report a NaN, or an interval that rests on a handful of samples."""
    if objective.estimand.conditional:
        refuse_collapse(estimates.effective_samples.min(0), objective.batch, samples)
    refuse_non_finite(np.isfinite(estimates.mean).all(0), objective.batch, "statistic")


def refuse_non_finite(finite: np.ndarray, batch: Batch, what: str) -> None:
    """Stop unless `what` was `finite` `(W,)` on all paths of each window."""
    if not finite.all():
        raise InputError(f"The {what} is not finite on some sampled paths of {batch.first(~finite)}.")


@checked
def expect(
    model: Model,
    history: pd.DataFrame | pd.Series,
    statistic: Statistic | Callable[..., Tensor],
    *,
    given: Observation | None = None,
    covariates: Covariates | None = None,
    origins: Any = None,
    samples: Count = 1000,
    reduce_variance: Flag = True,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """The expected value of `statistic` over the model's forecast of each series, estimated by sampling.

    Args:
        model: a forecaster.
        history: a DataFrame of times by series, in the data's own units, or one Series.
        statistic: such as `Total(7)`, or a torch function of `model.horizon` steps as in `PathFunction`.
        given: an observation on the future to condition on, such as `AtLeast` or `RatioEquals`.
        covariates: the model's other inputs, by name. Each is a DataFrame like `history`, or one Series for all.
            Where one runs past an origin, the model is shown its future too, unless it is wrapped in `Past`.
        origins: the times to forecast from, each the last time that its forecast reads, or a MultiIndex of
            series and time. By default the last time of `history`.
        samples: paths for each series and origin.
        reduce_variance: use antithetic pairs of paths and, for a statistic that is linear in the path, a control
            variate. The expectation stays the same.
        seed: fixes the random numbers.
        device: `"auto"` is CUDA when present.

    Returns:
        A row for each series, or each series and origin where `origins` is given. `mean` is in the statistic's
        units, and `low` and `high` are a 95% interval for its sampling error. `effective_samples` is how many
        paths are left once `given` has weighted them.
    """
    estimand = Estimand(frozen(model, device), statistic, given)
    loader, samples = (
        estimand.loader(history, origins, covariates),
        estimand.samples(samples, reduce_variance),
    )
    columns, parts = ["mean", "low", "high", "effective_samples"], []
    for _, batch in loader.batches(estimand.chunk_factor * WINDOWS_PER_BATCH, "Forecasting"):
        objective, keys = objective_for(estimand, batch), stream(batch.keys, seed, "expect")
        estimates = objective.estimate([batch.clean], keys, samples, PAIRED if reduce_variance else PLAIN)
        refuse_unreliable(estimates, objective, samples)
        parts.append(np.column_stack([getattr(estimates, column)[0] for column in columns]))
    return pd.DataFrame(np.concatenate(parts), loader.windows.index, columns)


@checked
def gradient(
    model: Model,
    history: pd.DataFrame | pd.Series,
    statistic: Statistic | Callable[..., Tensor],
    *,
    estimator: str = "auto",
    perturb: Any = None,
    given: Observation | None = None,
    covariates: Covariates | None = None,
    origins: Any = None,
    samples: Count = 1000,
    reduce_variance: Flag = True,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """One estimate of the expectation's gradient with respect to each value of the history.

    The arguments are those of `expect`, and `estimator` and `perturb` are those of `attack`. Here `"auto"` is an
    unbiased choice: the reparametrisation estimator where that is one, else the score estimator.

    Returns:
        A row for each series, or series and origin, and a column for each lag. Lag 0 is the last value.
    """
    estimand = Estimand(frozen(model, device), statistic, given)
    if not model.differentiable:
        raise InputError("This model has no gradient. forecast.attack searches it by queries.")
    if estimator == "auto":
        unbiased = not isinstance(model, Density) if estimand.continuous is None else estimand.continuous
        estimator = "reparametrization" if unbiased or not estimand.sampling.random else "score"
        estimator = "smoothed" if estimand.functional else estimator
    (chosen,) = estimators_for(estimator, estimand, reduce_variance)
    loader, parts = estimand.loader(history, origins, covariates, perturb), []
    for _, batch in loader.batches(estimand.windows_per_chunk(samples), "Differentiating"):
        keys = stream(batch.keys, seed, "gradient")
        mean, found = objective_for(estimand, batch).gradient(chosen, batch.clean, keys, samples)
        refuse_non_finite(mean.isfinite().cpu().numpy(), batch, "statistic")
        refuse_non_finite(found.isfinite().all(-1).cpu().numpy(), batch, "gradient")
        parts.append(found.cpu().double())
    return pd.DataFrame(torch.cat(parts).numpy(), loader.windows.index, loader.windows.held_lags)
