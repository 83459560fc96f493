"""Expectations of a statistic by Monte Carlo (Equations 5 and 6)."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError, whole_number
from advbook.core.progress import progress
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import Question
from advbook.forecast.inference.intervals import Estimates, Tally
from advbook.forecast.inference.noise import PAIRED, PLAIN, Scheme
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.checks import flag
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import Model, frozen

LEAST_EFFECTIVE_SAMPLES = 50
WINDOWS_PER_BATCH = 512
_VALUES_PER_CHUNK = 2**19  # steps of sampled paths held at once


def checked_samples(samples: object, question: Question, reduced: bool = True) -> int:
    """The number of paths to draw: whole pairs, and no more than a deterministic model needs."""
    count = whole_number("samples", samples, least=4 if reduced else 2)
    return count + count % 2 * reduced if question.model.likelihood.random else 4


def sample_chunks(
    question: Question, keys: np.ndarray, samples: int, scheme: Scheme
) -> Iterator[tuple[slice, Tensor]]:
    """The noise for `samples` paths of each window, a bounded part at a time, with each part's place."""
    whole = question.model.samples_at_once
    size = max(question.room * _VALUES_PER_CHUNK // (len(keys) * question.draws) // whole, 1) * whole
    with progress(samples, "Sampling", "path") as bar:
        for done in range(0, samples, size):
            count = min(size, samples - done)
            yield slice(done, done + count), question.noise(keys, count, scheme, skip=done)
            bar.update(count)


@torch.no_grad()
def estimate(
    question: Question,
    batch: Batch,
    histories: Sequence[Tensor],
    keys: np.ndarray,
    samples: int,
    scheme: Scheme = PAIRED,
) -> Estimates:
    """The expectation for each of several versions of the batch's histories, on the same noise."""
    # A version's window is run only where it differs from the version before.
    fresh = [np.arange(len(batch))] + [
        np.flatnonzero((old.nan_to_num() != new.nan_to_num()).any(-1).cpu().numpy())
        for old, new in pairwise(histories)
    ]
    versions = [
        (rows, history, batch) if len(rows) == len(batch) else (rows, history[rows], batch[rows])
        for rows, history in zip(fresh, histories, strict=True)
    ]
    states = [question.model.encode(history, part) if len(part) else None for _, history, part in versions]
    tally = Tally(group=2 if scheme.reduced else 1)
    for _, noise in sample_chunks(question, keys, samples, scheme):
        found = noise.new_empty(
            1 + question.conditional, len(histories), *noise.shape[:2], dtype=torch.float64
        )
        for version, ((rows, history, part), state) in enumerate(zip(versions, states, strict=True)):
            places = slice(None) if len(rows) == len(batch) else rows
            found[:, version] = found[:, version - 1]
            if len(rows):
                parts = question.samples(state, history, part, noise[places], scheme.reduced)
                for into, values in zip(found, (one for one in parts if one is not None), strict=True):
                    into[version, places] = values.double()
        tally.add(found[0], found[1] if question.conditional else None)
    return tally.estimates(question.model.likelihood.random)


def refuse_collapse(effective: np.ndarray, batch: Batch, samples: int) -> None:
    """Stop if too few of a window's `samples` carry weight. `effective` is `(W,)`."""
    if not (effective < LEAST_EFFECTIVE_SAMPLES).any():
        return
    row = int(np.nanargmin(effective))
    window = batch.windows.name(batch.rows[row])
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


def refuse_unreliable(estimates: Estimates, question: Question, batch: Batch, samples: int) -> None:
    """Stop rather than report a NaN, or an interval that rests on a handful of samples."""
    if question.conditional:
        refuse_collapse(estimates.effective_samples.min(0), batch, samples)
    refuse_non_finite(np.isfinite(estimates.mean).all(0), batch, "statistic")


def refuse_non_finite(finite: np.ndarray, batch: Batch, what: str) -> None:
    """Stop unless `what` was `finite` `(W,)` on all paths of each window."""
    if not finite.all():
        raise InputError(f"The {what} is not finite on some sampled paths of {batch.first(~finite)}.")


def expect(
    model: Model,
    history: pd.DataFrame | pd.Series,
    statistic: Statistic | Callable[..., Tensor],
    *,
    given: Observation | None = None,
    origins: Any = None,
    samples: int = 1000,
    reduce_variance: bool = True,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """The expected value of `statistic` over the model's forecast of each series, estimated by sampling.

    Args:
        model: a forecaster.
        history: a DataFrame of times by series, in the data's own units, or one Series.
        statistic: such as `Total(7)`, or a torch function of `model.horizon` steps as in `PathFunction`.
        given: an observation on the future to condition on, such as `AtLeast` or `RatioEquals`.
        origins: the times to forecast from, each the last time that its forecast reads, or a MultiIndex of
            series and time. By default the last time of `history`.
        samples: paths for each series and origin.
        reduce_variance: pair each path with its mirror image and, where that is valid, subtract the part of its
            noise whose mean is known to be zero. The expectation stays the same.
        seed: fixes the random numbers.
        device: `"auto"` is CUDA when present.

    Returns:
        A row for each series, or each series and origin where `origins` is given. `mean` is in the statistic's
        units, and `low` and `high` are a 95% interval for its sampling error. `effective_samples` is how many
        paths are left once `given` has weighted them.
    """
    question = Question(frozen(model, device), statistic, given)
    windows = question.windows(history, origins)
    samples = checked_samples(samples, question, flag("reduce_variance", reduce_variance))
    columns, parts = ["mean", "low", "high", "effective_samples"], []
    for batch in windows.batches(question.room * WINDOWS_PER_BATCH, "Forecasting"):
        keys = stream(batch.keys, seed, "expect")
        estimates = estimate(
            question, batch, [batch.values], keys, samples, PAIRED if reduce_variance else PLAIN
        )
        refuse_unreliable(estimates, question, batch, samples)
        parts.append(np.column_stack([getattr(estimates, column)[0] for column in columns]))
    return pd.DataFrame(np.concatenate(parts), windows.index, columns)
