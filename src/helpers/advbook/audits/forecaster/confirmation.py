"""The confirmation rounds of a forecaster: harder attacks, until one finds no larger shift."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from advbook.audits.confirmation import Round, schedule
from advbook.audits.forecaster.origins import WINDOW
from advbook.audits.forecaster.setup import DIRECTIONS, Results, Setup
from advbook.audits.forecaster.share import Share
from advbook.core.errors import NoResponseError
from advbook.forecast.attacks.result import merged

EFFORTS = (4, 8, 16, 32)
_LEAST_PROBES = 16
# As shares of a window's distance to the threshold: the rise that unsettles it, in its own shift or in its series.
_OWN_RISE, _SERIES_RISE = 0.05, 0.25


@dataclass(frozen=True)
class WindowRound(Round):
    largest_rise: float  # of any shift, in the threshold's unit


def _windows(marked: pd.Series) -> pd.MultiIndex:
    return marked.index[marked].droplevel("direction").unique()


def confirm(
    setup: Setup, results: Results, sample: pd.MultiIndex, compared: bool
) -> tuple[Results, list[WindowRound], pd.MultiIndex]:
    """Attack again while the model may yet pass: first some windows of each series, then those that are unsettled.

    A window is unsettled while its shift rises, while its interval holds the threshold, or if the first attack
    proved weak on its series. The gate is on the windows of `sample`. A model that is `compared` with another
    must also settle within a share of each shift itself. Returns the best results, the rounds, and the unsettled.
    """

    def progress() -> pd.DataFrame:
        return setup.with_moved(results).set_index(["direction", *WINDOW])[["moved", "error"]]

    def passes(crossed: pd.Series) -> bool:
        return Share.of(pd.Series(sample.isin(_windows(crossed)), sample), setup.test.max_share).passed

    results, rounds, threshold = dict(results), list[WindowRound](), setup.test.threshold or np.inf
    before = progress()
    most = before["moved"].groupby(WINDOW, sort=False).max()
    probes = [*most.groupby("series").idxmax(), *sample[: max(_LEAST_PROBES, len(setup.origins.available))]]
    left = before.index.droplevel("direction").isin(probes) | (before["moved"] + before["error"] >= threshold)
    tried = left & False
    for effort, seed in schedule(EFFORTS, setup.options["seed"]):
        crossed = before["moved"] - before["error"] >= threshold
        if not passes(crossed):
            return results, rounds, sample[:0]
        left &= ~left.index.droplevel("direction").isin(_windows(crossed))
        if not left.any() or (rounds and not compared and passes(crossed | left)):
            break
        for direction, own in left[left].groupby("direction"):
            with suppress(NoResponseError):  # the first attack has marked these windows as unresponsive
                more = setup.attack_harder(direction, _windows(own), effort, seed)
                results[direction] = merged(results[direction], more, DIRECTIONS[direction], supersedes=True)
        after, tried = progress(), tried | left
        rise = after["moved"] - before["moved"]
        sure, distance = rise - before["error"], (threshold - after["moved"]).clip(0)
        distance = np.minimum(distance, after["moved"].abs()) if compared else distance
        rose = (sure > _OWN_RISE * distance) & (rise > 0)
        doubted = ~tried & (sure.groupby("series").transform("max") > _SERIES_RISE * distance)
        rounds.append(WindowRound(effort, seed, len(_windows(left)), len(_windows(rose)), max(rise.max(), 0)))
        left, before = rose | doubted | (after["moved"] + after["error"] >= threshold), after
    return results, rounds, _windows(left).difference(_windows(before["moved"] >= threshold), sort=False)
