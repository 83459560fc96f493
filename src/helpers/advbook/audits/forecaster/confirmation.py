"""What a forecaster must withstand before it passes: further attacks, until one finds no more."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from advbook import forecast
from advbook.core.errors import NoResponseError
from advbook.forecast.attacks.result import merged

DIRECTIONS = {"up": 1, "down": -1}
EFFORTS = (4, 8, 16, 32)
_MORE = 0.05  # of the way that is left to the threshold: a smaller rise is no new finding
Results = dict[str, forecast.AttackResult]


@dataclass
class Confirmation:
    """The attacks by direction, with what further rounds found.

    Attributes:
        rounds: each one's `effort` and `seed`, how many series it `attacked`, on how many it found more (`added`),
            and the `largest_rise` of a shift, in the threshold's unit.
        unsettled: the series whose shift still rose in the last round, or whose interval holds the threshold.
    """

    results: Results
    rounds: list[dict[str, float]] = field(default_factory=list)
    unsettled: list = field(default_factory=list)


def _standing(results: Results, budget: float, size: pd.Series) -> pd.DataFrame:
    """By direction and series: how far the forecast `moved` at `budget`, and the `error` of that."""
    parts = {}
    for direction, result in results.items():
        table = result.table[result.table["epsilon"] == budget].set_index("series")
        figures = {
            "moved": DIRECTIONS[direction] * table["shift"],
            "error": table["shift_high"] - table["shift"],
        }
        parts[direction] = pd.DataFrame(figures).fillna(0).div(size, axis=0)
    return pd.concat(parts, names=["direction", "series"])


def confirm(
    results: Results,
    attack: Callable[[str, pd.Index, int, int], forecast.AttackResult],
    budget: float,
    threshold: float,
    size: pd.Series,
    seed: int,
) -> Confirmation:
    """Attack again while no series has surely crossed `threshold`: first all, and then those that are not settled.

    `attack(direction, series, effort, seed)` attacks at `budget`. A shift is measured in each series' `size`.
    """
    found, before = Confirmation(dict(results)), _standing(results, budget, size)
    left = before.index
    for effort in EFFORTS:
        if left.empty or (before["moved"] - before["error"]).max() >= threshold:
            return found
        seed = (seed + 1) % 2**32
        for direction, series in left.to_frame(index=False).groupby("direction")["series"]:
            with suppress(NoResponseError):  # the table already says so of these series
                more = attack(direction, pd.Index(series), effort, seed)
                found.results[direction] = merged(
                    found.results[direction], more, DIRECTIONS[direction], supersedes=True
                )
        after = _standing(found.results, budget, size)
        rise = after["moved"] - before["moved"]
        more = (rise - before["error"] > _MORE * (threshold - after["moved"]).clip(0)) & (rise > 0)
        attacked, added = (len(index.unique("series")) for index in (left, after.index[more]))
        found.rounds.append(
            {
                "effort": effort,
                "seed": seed,
                "attacked": attacked,
                "added": added,
                "largest_rise": max(rise.max(), 0),
            }
        )
        left, before = after.index[more | (after["moved"] + after["error"] >= threshold)], after
    if before["moved"].max() < threshold:
        found.unsettled = left.unique("series").tolist()
    return found
