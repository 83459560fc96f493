"""What a fix costs in accuracy on the values that really followed, and the naive rules that serve as a yardstick."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.audits.forecaster.advice.fixes import readings
from advbook.core.seeds import stream
from advbook.core.subsets import spread_out
from advbook.forecast.inference.noise import STRATIFIED
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inputs.domains import NUMBERS_WITH_GAPS, Domain
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.base import Model, Sampling

_STEPS_BACK, _SAMPLES = 3, 64


class Naive(Model):
    """It repeats the last `season` readings. A missing one is replaced by the one before."""

    external = False
    domain: Domain = NUMBERS_WITH_GAPS
    sampling = Sampling(random=False, floats_per_step=8)

    def __init__(self, context: int, horizon: int, season: int, example: Tensor) -> None:
        super().__init__(context, horizon)
        self.season = season
        self.register_buffer("example", example.new_zeros(()))

    def encode(self, history: Tensor, batch: Batch) -> Tensor:
        present = batch.domain.movable(batch.exact())
        latest = np.maximum.accumulate(
            np.where(present, np.arange(self.context), present.argmax(1)[:, None]), 1
        )
        repeated = latest[:, np.arange(self.horizon) % self.season - self.season]
        return history.gather(1, torch.as_tensor(repeated, device=history.device))

    def simulate(self, state: Tensor, noise: Tensor) -> Tensor:
        return state[:, None]


def _truth(windows: Windows, horizon: int) -> np.ndarray:
    return readings(replace(windows, ahead=horizon), 0)


def with_later_values(windows: Windows, horizon: int, count: int) -> Windows:
    """Up to `count` windows that real values follow: these, and where they are too few, some a few horizons earlier."""
    rows, back = np.divmod(np.arange(len(windows) * (1 + _STEPS_BACK)), 1 + _STEPS_BACK)
    ends, each = windows.ends[rows] - back * horizon, windows[rows]
    channels = {name: replace(one, ends=ends) for name, one in each.channels.items()}
    each = replace(each, ends=ends, channels=channels)
    values = each.exact()
    usable = np.isfinite(values).sum(1) >= each.domain.least_readings(each.context)
    usable &= ~(each.domain.refuses(values) | np.isinf(values)).any(1)
    for one in channels.values():
        usable &= (np.isfinite(values := one.exact()) & ~one.domain.refuses(values)).all(1)
    usable = (usable | (back == 0)) & ~np.isnan(_truth(each, horizon)).all(1)
    if (usable & (back == 0)).sum() >= count // 2:  # the model may have been trained on earlier ones
        usable &= back == 0
    kept = pd.DataFrame({"column": each.columns, "end": ends})[usable].drop_duplicates().index
    return each[spread_out(kept, count).to_numpy()]


@torch.no_grad()
def errors(objective: Objective, seed: int) -> np.ndarray:
    """Each window's mean absolute error of the median forecast, divided by its mean absolute step as in MASE."""
    batch, horizon = objective.batch, objective.estimand.statistic.horizon
    medians, size = [], max(objective.estimand.windows_per_chunk(_SAMPLES) // (1 + len(batch.channels)), 1)
    for start in range(0, len(batch), size):
        part = objective[start : start + size]
        noise = part.noise(stream(part.batch.keys, seed, "accuracy"), _SAMPLES, STRATIFIED)
        part, history = part.showing(part.batch.clean)
        medians.append(part.paths(part.encode(history), history, noise)[0][..., :horizon].quantile(0.5, 1))
    missed = np.ma.masked_invalid(_truth(batch, horizon)) - torch.cat(medians).cpu().numpy()
    steps = pd.DataFrame(readings(batch, max(batch.context, 100)).T).ffill().diff().abs().mean().to_numpy()
    return np.abs(missed).mean(1).filled(np.nan) / np.where(steps > 0, steps, batch.spread()[:, 0])
