"""An attack that was found on one forecaster, shown to another."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.forecast.attacks.recheck import measure
from advbook.forecast.attacks.result import AttackResult
from advbook.forecast.inference.estimand import WINDOWS_PER_BATCH, Estimand
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.channels import Covariates
from advbook.forecast.models.base import Model, frozen


def transfer(
    result: AttackResult,
    victim: Model,
    statistic: Statistic | Callable[..., Tensor],
    *,
    given: Observation | None = None,
    covariates: Covariates | None = None,
    samples: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """What the histories of an attack on a surrogate do to a `victim` that the search never saw.

    The other arguments are as in `attack`.

    Args:
        result: what `attack` returned for the surrogate.
        victim: any forecaster that reads the attacked inputs. It may read more or fewer values of them.
        covariates: the victim's, clean.

    Returns:
        `result.table` with the victim's expectations and shifts. These need not grow with the budget.
        `responded` says whether any of them moved the window.
    """
    if not isinstance(result, AttackResult):
        raise InputError(f"result must come from forecast.attack, and is a {type(result).__name__}.")
    estimand, attacked = Estimand(frozen(victim, device), statistic, given), result._threat.windows
    history = pd.DataFrame(attacked.history.values, attacked.history.times, attacked.history.series)
    loader = estimand.loader(history, pd.MultiIndex.from_frame(attacked.labels), covariates, attacked.held)
    theirs, parts = attacked.held_lags.get_indexer(loader.windows.held_lags), []
    for place, batch in loader.batches(WINDOWS_PER_BATCH, "Transferring"):
        threat = replace(result._threat, windows=batch)
        source = result._threat[place]
        shown, clean = source.apply(result._deltas[:, place])[..., theirs], source.clean[:, theirs]
        # The victim's covariates may differ from the surrogate's. It then gets the same change.
        shown = np.where(clean == threat.clean, shown, threat.clean + np.nan_to_num(shown - clean))
        histories = np.where(theirs >= 0, shown, threat.clean)
        if (wrong := np.asarray(threat.refused(histories).any((0, 2)))).any():
            raise InputError(
                f"The attack on {batch.first(wrong)} has a value where the victim needs {victim.domain.needs}."
            )
        parts.append(measure(objective_for(estimand, batch), histories, estimand.samples(samples), seed))
    table = result.table.assign(
        **{name: np.concatenate([part[name] for part in parts]).ravel() for name in parts[0]}
    )
    return table.assign(
        responded=(table["shift"] != 0).groupby(table.index // len(result.epsilons)).transform("any")
    )
