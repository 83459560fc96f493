"""Where a forecaster is exposed: which readings carry an attack, and what one bad reading does."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.audits.forecaster.advice.adaptive import starting_samples
from advbook.audits.forecaster.advice.fixes import readings
from advbook.core.seeds import stream
from advbook.forecast.attacks.recheck import measure
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.threats.threat_model import ThreatModel

GLITCH, GLITCH_READINGS = 3, 100  # it is so many standard deviations of so many last readings
_SINGLED_OUT, _MOST_INPUTS = 4, 3


def places(windows: Windows) -> pd.DataFrame:
    """The `input` and the `lag` of each held value."""
    names = pd.Series([name for name in windows.held for _ in windows.input(name).lags], dtype=object)
    return pd.DataFrame({"input": names, "lag": windows.held_lags.get_level_values("lag")})


def _groups(table: pd.DataFrame, importance: np.ndarray) -> np.ndarray:
    """A number for each value's group, by input and from the origin back. Groups double in length with their age, and
    the most important values are alone.
    """
    inputs, lags = table["input"].factorize()[0], table["lag"].to_numpy()
    order, alone = np.lexsort((lags, inputs)), np.zeros(len(table), bool)
    alone[np.argsort(-importance, kind="stable")[:_SINGLED_OUT]] = True
    alone &= importance > 3 * importance.mean()
    ages = np.where(lags < 0, -1, np.frexp(lags)[1]) * (inputs.max() < _MOST_INPUTS)
    keys = np.c_[inputs, ages, alone * (1 + np.arange(len(table)))][order]
    return np.r_[0, np.diff(keys, axis=0).any(1).cumsum()][order.argsort()]


def carried(
    objective: Objective,
    threat: ThreatModel,
    attacked: np.ndarray,
    slopes: np.ndarray,
    scale: np.ndarray,
    seed: int,
) -> pd.DataFrame:
    """For each group of readings, the `share` of the mean shift that it adds to those before it in the table.

    `attacked` has each window's attacked values, and `scale` turns its shift into `moved`.
    """
    table = places(objective.batch)
    groups = _groups(table, np.abs(np.nan_to_num(attacked - threat.clean) * slopes * scale[:, None]).sum(0))
    versions = np.stack(
        [np.where(groups <= group, attacked, threat.clean) for group in range(groups.max() + 1)]
    )
    moved = scale @ measure(objective, versions, objective.estimand.samples(), seed)["shift"]
    table = table.groupby(groups).agg(
        input=("input", "first"), first_lag=("lag", "min"), last_lag=("lag", "max")
    )
    return table.assign(share=np.diff(moved, prepend=0) / (moved[-1] if moved[-1] > 0 else np.nan))


def _glitch(one: Windows) -> np.ndarray:
    values = np.ma.masked_invalid(readings(one, GLITCH_READINGS))
    deviation = values.std(1, keepdims=True).filled(0)
    return GLITCH * np.where(
        deviation > 1e-12 * np.abs(values).max(1, keepdims=True).filled(0), deviation, one.spread()
    )


def glitches(
    objective: Objective, threat: ThreatModel, promise: np.ndarray, count: int, seed: int
) -> tuple[pd.DataFrame, Tensor]:
    """Put a glitch, up and down, at the `count` places of each window with the most `promise`, and at its origin.

    Returns:
        For each window the worst one's `input`, `lag` and `shift`, its `size` as a share of the mean reading, and
        whether it is `alone` in being so bad. And the slope `(W, values)` between the two glitches at each place,
        which is 0 where none was tried.
    """
    batch, clean, table = objective.batch, threat.clean, places(objective.batch)
    size, rows = batch.side_by_side(_glitch), np.arange(len(batch))
    # An honest glitch keeps to no budget or limit. A positive reading stays so, since a model may need that.
    lowest = np.where(threat.lowest == 0, 1e-3 * clean, threat.lowest)
    present = batch.side_by_side(lambda one: one.domain.movable(one.exact()))
    wrong = np.where(present, np.stack([clean + size, np.maximum(clean - size, lowest)]), clean)
    recency, latest = np.broadcast_to(table["lag"].abs(), clean.shape), table["lag"].to_numpy() == 0
    tried = np.lexsort((recency, -np.where(latest, np.inf, promise), ~present))[:, :count]

    def with_glitch(side: np.ndarray | int, place: np.ndarray) -> np.ndarray:
        return np.where(place[:, None] == np.arange(clean.shape[1]), wrong[side, rows], clean)

    def values(versions: list[np.ndarray]) -> np.ndarray:
        own = objective[np.tile(rows, len(versions))]
        held, keys = batch.values.new_tensor(np.vstack(versions)), stream(own.batch.keys, seed, "glitch")
        return (
            own.value(held, keys, starting_samples(objective)).view(len(versions), -1).double().cpu().numpy()
        )

    parts = np.array_split(tried.T, len(tried.T) // 32 + 1)
    shifts = np.stack(
        [np.vstack([values([with_glitch(side, at) for at in part]) for part in parts]) for side in (0, 1)]
    )
    shifts = np.nan_to_num(shifts - values([clean]), posinf=0, neginf=0)  # (2, places, W)
    side, which = np.divmod(np.abs(shifts).reshape(-1, len(rows)).argmax(0), tried.shape[1])
    worst, by_place = tried[rows, which], np.abs(shifts).max(0)
    alone = (by_place >= 0.99 * by_place.max(0)).sum(0) == 1
    shift = measure(objective, with_glitch(side, worst)[None], objective.estimand.samples(), seed)["shift"][
        :, 0
    ]
    slopes, width = np.zeros_like(clean), np.where(present, wrong[0] - wrong[1], np.inf)
    slopes[rows[:, None], tried] = (shifts[0] - shifts[1]).T
    level = batch.side_by_side(lambda one: np.nanmean(one.exact(), 1, keepdims=True))
    share = size / np.where((threat.lowest >= 0) & (level > 0), level, np.nan)
    found = table.iloc[worst].reset_index(drop=True).assign(shift=np.abs(shift), size=share[rows, worst])
    return found.assign(alone=alone), torch.from_numpy(slopes / width).to(batch.values)
