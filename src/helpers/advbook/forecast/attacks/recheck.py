"""The check of an attack's winners, which no search method steers.

It rebuilds each history in float64 exactly as the user will get it, measures it against the clean
one, and has the victim read it afresh, on samples that no search has seen.
"""

import numpy as np
import torch

from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import Question
from advbook.forecast.inference.expectation import estimate, refuse_unreliable
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.threats.limits import LimitedNorm, breaches, leeway
from advbook.forecast.threats.norms import Norm


def _size(norm: Norm, units: np.ndarray, clean: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    change = np.where(np.isnan(clean) & np.isnan(attacked), 0, attacked - clean)
    with np.errstate(divide="ignore"):
        delta = np.divide(change, units, out=np.zeros_like(change), where=change != 0)
    return norm.ball.size(torch.from_numpy(delta)).numpy()


def recheck(
    question: Question,
    batch: Batch,
    norm: Norm,
    budgets: tuple[float, ...],
    deltas: np.ndarray,
    samples: int,
    seed: int,
) -> dict[str, np.ndarray]:
    """The columns of the result, each `(W, budgets)`, for `deltas` `(budgets, W, context)`."""
    clean, units = batch.windows.exact(batch.rows), norm.units(batch.windows, batch.rows)
    histories, sizes = norm.apply(batch.windows, batch.rows, deltas), []
    for budget, attacked in zip(budgets, histories, strict=True):
        sizes.append(_size(norm, units, clean, attacked))
        broken, allowed = {"domain": question.model.domain.refuses(attacked).any(-1)}, budget
        if isinstance(norm, LimitedNorm):
            broken |= breaches(norm.limits, batch.windows, batch.rows, attacked, units)
            allowed = (
                budget + norm.ball.size(torch.from_numpy(leeway(norm.limits, clean, attacked, units))).numpy()
            )
        for rule, wrong in (broken | {"norm": ~(sizes[-1] <= allowed)}).items():
            if wrong.any():
                window = batch.first(np.asarray(wrong))
                raise RuntimeError(
                    f"The search gave an invalid history for {window} at the budget {budget}: {rule}."
                )
    used = np.minimum(np.stack(sizes, 1), budgets)  # whole ticks may pass a budget by float64's rounding
    return {"norm": used} | measure(question, batch, histories, samples, seed)


def measure(
    question: Question, batch: Batch, attacked: np.ndarray, samples: int, seed: int
) -> dict[str, np.ndarray]:
    """The expectations and shifts, each `(W, budgets)`, for the histories `attacked` `(budgets, W, context)`."""
    histories = [batch.values, *batch.values.new_tensor(attacked)]
    found = estimate(question, batch, histories, stream(batch.keys, seed, "report"), samples)
    refuse_unreliable(found, question, batch, samples)
    changed = np.nan_to_num(attacked - batch.windows.exact(batch.rows)).any(-1)
    mean = np.where(changed, found.mean[1:], found.mean[0])
    shift, error = mean - found.mean[0], found.shift_error[1:] * changed
    columns = {
        "clean": np.broadcast_to(found.mean[0], shift.shape),
        "attacked": mean,
        "shift": shift,
        "shift_low": shift - error,
        "shift_high": shift + error,
    }
    return {name: column.T for name, column in columns.items()}
