"""Which windows of a history a forecaster is trained on, and which are held out to choose it."""

from dataclasses import replace

import numpy as np

from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import LOADS
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import LEAST_READINGS, Windows, sums_before
from advbook.forecast.models.forecaster import Forecaster


def split(model: Forecaster, history: History, validation: float) -> tuple[Windows, Windows, int]:
    """Training windows, validation windows, and the first validation row.

    Training windows lie wholly before that row. Validation windows predict only from it on.
    """
    known, horizon = ~np.isnan(history.values), model.horizon
    alive = known.cumsum(0).astype(bool) & known[::-1].cumsum(0)[::-1].astype(bool)
    history.check(known if model.preprocessing.trains_across_gaps else alive, model.domain)
    if model.likelihood.discrete:  # an attack may leave fractions in a history, but none can be learnt from
        history.refuse(np.abs(history.values - history.values.round()) > 1e-6, "a whole number")
    length, cut = model.context + horizon, len(known) - max(round(validation * len(known)), horizon)
    counts = sums_before(known)
    if model.domain.gaps or model.domain == LOADS:
        # Enough readings to scale by, and one to predict. For loads, an absent reading is read as an idle meter.
        least = max(model.context // 4, LEAST_READINGS) if model.domain.gaps else 3 * model.context // 4
        past = counts - counts[(np.arange(len(counts)) - model.context).clip(0)]
        ahead = counts[horizon:] - counts[: max(len(counts) - horizon, 0)]
        after, columns = np.nonzero((past[: len(ahead)] >= min(least, model.context)) & (ahead > 0))
        ends = after - 1
        if not model.domain.gaps:
            history, whole = replace(history, values=np.nan_to_num(history.values)), after >= model.context
            ends, columns = ends[whole], columns[whole]
    else:
        starts, columns = np.nonzero(counts[length:] - counts[: max(len(counts) - length, 0)] == length)
        ends = starts + model.context - 1
    early, late = ends + horizon < cut, ends + 1 >= cut
    lacking = np.setdiff1d(np.arange(known.shape[1]), columns[early])
    if len(lacking) and not (model.domain.gaps and early.any()):
        series, time = history.name(max(cut - 1, 0), lacking[0])
        raise InputError(
            f"{series} is too short: training needs {length} values in a row (context {model.context} and "
            f"horizon {horizon}) up to {time}, where validation starts. Drop it, or lower context."
        )
    if not late.any():
        raise InputError(f"No series has {length} values in a row that end after {history.name(cut, 0)[1]}.")
    train, validate = (Windows(model, history, columns[part], ends[part], horizon) for part in (early, late))
    return train, validate, cut
