"""The confirmation rounds of a forecaster: harder attacks, until one finds no larger shift."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from advbook import forecast
from advbook.audits.confirmation import Round, schedule
from advbook.audits.forecaster.setup import DIRECTIONS
from advbook.core.errors import NoResponseError
from advbook.forecast.attacks.result import merged

EFFORTS = (4, 8, 16, 32)
_LEAST_RISE = 0.05  # a shift has settled if it rises by less than this share of its distance to the threshold
Results = dict[str, forecast.AttackResult]


@dataclass(frozen=True)
class SeriesRound(Round):
    largest_rise: float  # of any shift, in the threshold's unit


def _progress(results: Results, budget: float, size: pd.Series) -> pd.DataFrame:
    """By direction and series: how far the forecast `moved` at `budget`, and the `error` of that."""
    parts = {}
    for direction, result in results.items():
        table = result.table[result.table["epsilon"] == budget].set_index("series")
        moved, error = DIRECTIONS[direction] * table["shift"], table["shift_high"] - table["shift"]
        parts[direction] = pd.DataFrame({"moved": moved, "error": error}).fillna(0).div(size, axis=0)
    return pd.concat(parts, names=["direction", "series"])


def confirm(
    results: Results,
    attack: Callable[[str, pd.Index, int, int], forecast.AttackResult],
    budget: float,
    threshold: float,
    size: pd.Series,
    seed: int,
) -> tuple[Results, list[SeriesRound], list]:
    """Attack again while no series has surely crossed `threshold`: first all, and then those that are not settled.

    `attack(direction, series, effort, seed)` attacks at `budget`. A shift is measured in each series' `size`.
    Returns the best results, the rounds, and the unsettled series: those whose shift still rose in the last
    round, or whose interval holds the threshold.
    """
    results, rounds = dict(results), list[SeriesRound]()
    before = _progress(results, budget, size)
    left = before.index
    for effort, new_seed in schedule(EFFORTS, seed):
        if left.empty or (before["moved"] - before["error"]).max() >= threshold:
            return results, rounds, []
        for direction, series in left.to_frame(index=False).groupby("direction")["series"]:
            with suppress(NoResponseError):  # the first attack has marked these series as unresponsive
                more = attack(direction, pd.Index(series), effort, new_seed)
                results[direction] = merged(results[direction], more, DIRECTIONS[direction], supersedes=True)
        after = _progress(results, budget, size)
        rise = after["moved"] - before["moved"]
        rose = (rise - before["error"] > _LEAST_RISE * (threshold - after["moved"]).clip(0)) & (rise > 0)
        attacked, added = (len(index.unique("series")) for index in (left, after.index[rose]))
        rounds.append(SeriesRound(effort, new_seed, attacked, added, max(rise.max(), 0)))
        left, before = after.index[rose | (after["moved"] + after["error"] >= threshold)], after
    return results, rounds, left.unique("series").tolist() if before["moved"].max() < threshold else []
