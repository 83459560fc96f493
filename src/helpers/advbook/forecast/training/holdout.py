"""Which windows of a history a forecaster is trained on, and which are held out to choose it."""

from dataclasses import replace

import numpy as np

from advbook.core.errors import InputError
from advbook.forecast.inputs.channels import Covariates, with_channels
from advbook.forecast.inputs.domains import LEAST_READINGS, LOADS, window_sums
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.models.exogenous import incomplete
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.training.pretrained import Trainable


def split(
    model: Trainable, history: History, validation: float, covariates: Covariates | None = None
) -> tuple[Windows, Windows, int]:
    """Training windows, validation windows, and the first validation row.

    Training windows lie wholly before that row. Validation windows predict only from it on.
    A window whose horizon lacks a value of a known covariate is left out.
    """
    known, horizon = ~np.isnan(history.values), model.horizon
    alive = known.cumsum(0).astype(bool) & known[::-1].cumsum(0)[::-1].astype(bool)
    unbroken = isinstance(model, Forecaster) and not model.preprocessing.trains_across_gaps
    history.check(alive if unbroken else known, model.domain)
    if model.sampling.discrete:  # an attack may leave fractions in a history, but none can be learnt from
        history.refuse(np.abs(history.values - history.values.round()) > 1e-6, "a whole number")
    length, cut = model.context + horizon, len(known) - max(round(validation * len(known)), horizon)
    past, ahead = window_sums(known, model.context)[:-horizon], window_sums(known, horizon)[horizon:]
    # A window needs enough readings to scale by, and one to predict.
    if model.domain.gaps:
        eligible = (past >= min(max(model.context // 4, LEAST_READINGS), model.context)) & (ahead > 0)
    elif model.domain == LOADS:  # an absent reading is read as an idle meter
        history = replace(history, values=np.nan_to_num(history.values))
        whole = model.domain.usable(history.values, model.context)[:-horizon]
        eligible = whole & (past >= 3 * model.context // 4) & (ahead > 0)
    else:
        eligible = model.domain.usable(history.values, length)[horizon:]
    ends, columns = np.nonzero(eligible)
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
    windows = Windows(history, columns, ends, model.context, model.domain, by_origin=True)
    windows = with_channels(windows, model.inputs, covariates, None, horizon)
    for name in model.known if isinstance(model, Forecaster) else ():
        complete = ~incomplete(windows.channels[name])
        early, late = early & complete, late & complete
        if not (early.any() and late.any()):
            raise InputError(
                f"The covariate {name!r} is to be known in advance, but no "
                f"{'validation' if early.any() else 'training'} window has its future. Do not mark it as Past."
            )
    return windows[early], windows[late], cut
