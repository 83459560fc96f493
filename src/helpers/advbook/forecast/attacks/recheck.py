"""The check of an attack's results, which no search method steers.

It rebuilds each history in float64 exactly as the user will get it, measures it against the clean
one, and has the victim read it afresh, on samples that no search has seen.
"""

import numpy as np

from advbook.core.seeds import stream
from advbook.forecast.inference.expectation import refuse_unreliable
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.threats.threat_model import ThreatModel


def recheck(
    objective: Objective,
    threat: ThreatModel,
    budgets: tuple[float, ...],
    deltas: np.ndarray,
    samples: int,
    seed: int,
) -> dict[str, np.ndarray]:
    """The columns of the result, each `(W, budgets)`, for `deltas` `(budgets, W, context)`."""
    histories = threat.apply(deltas)
    norms = [threat.check(attacked, budget) for attacked, budget in zip(histories, budgets, strict=True)]
    return {"norm": np.stack(norms, 1)} | measure(objective, histories, samples, seed)


def measure(objective: Objective, attacked: np.ndarray, samples: int, seed: int) -> dict[str, np.ndarray]:
    """The expectations and shifts, each `(W, budgets)`, for the histories `attacked` `(budgets, W, context)`."""
    batch = objective.batch
    histories = [batch.clean, *batch.values.new_tensor(attacked)]
    found = objective.estimate(histories, stream(batch.keys, seed, "report"), samples)
    refuse_unreliable(found, objective, samples)
    changed = np.nan_to_num(attacked - batch.side_by_side(Windows.exact)).any(-1)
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
