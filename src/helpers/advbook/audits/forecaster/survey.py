"""The attacks at the verdict's budget: a first sample of windows, more where it cannot tell, then confirmation."""

from dataclasses import replace

import pandas as pd

from advbook.audits.forecaster.confirmation import WindowRound, confirm
from advbook.audits.forecaster.origins import WINDOW
from advbook.audits.forecaster.setup import DIRECTIONS, Results, Setup
from advbook.audits.forecaster.share import Share
from advbook.core.errors import NoResponseError
from advbook.forecast.attacks.result import joined
from advbook.forecast.methods.random_noise import RandomNoise

MOST_GROWTH = 4  # the cap on work: the sample grows to this many times the first
_NEAR, _NEAR_ORIGINS = 2 / 3, 32  # a series that comes this close to the threshold gets this many origins


def both_ways(setup: Setup, windows: pd.Index, **options: object) -> Results:
    """Attack up and down. That none of these windows responds is no error, since others have."""
    results = {}
    for direction in DIRECTIONS:
        try:
            results[direction] = setup.attack(windows, direction=direction, **options)
        except NoResponseError:
            noise = setup.attack(windows, direction=direction, **options, method=RandomNoise(0))
            results[direction] = replace(noise, table=noise.table.assign(responded=False))
    return results


class Survey:
    """The best attack found on each window, in `attacks` by direction. The gate is on the windows of `sample`.

    Other windows may be attacked too, to compare the model with another.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.sample = setup, setup.sample
        self.attacks = {direction: setup.attack(self.sample, direction=direction) for direction in DIRECTIONS}
        self.confirmation, self.unsettled = list[WindowRound](), self.sample[:0]
        while setup.gated and not setup.test.origins and len(more := self._more()):
            self.include(more)
            self.sample = self.sample.append(more)

    def include(self, windows: pd.MultiIndex) -> None:
        """Attack those of `windows` that were not attacked yet."""
        if len(new := windows.difference(self.outcomes().index, sort=False)):
            more = both_ways(self.setup, new)
            self.attacks = {direction: joined(self.attacks[direction], more[direction]) for direction in more}

    def confirm(self, compared: bool) -> None:
        if self.setup.gated or compared:
            found = confirm(self.setup, self.attacks, self.sample, compared)
            self.attacks, self.confirmation, self.unsettled = found

    def outcomes(self) -> pd.DataFrame:
        """A row for each window that was attacked, in the direction that moved it further."""
        table = self.setup.with_moved(self.attacks)
        windows = table.groupby(WINDOW, sort=False)
        table = table.assign(responded=windows["responded"].transform("any")).loc[windows["moved"].idxmax()]
        table = table.set_index(WINDOW).drop(columns=["epsilon", "error"])
        scales = self.setup.scales(table.index)[["unit", "spread"]]
        return table.join(scales).assign(crossed=table["moved"] >= self.setup.threshold)

    @property
    def share(self) -> Share:
        return Share.of(self.outcomes()["crossed"].reindex(self.sample), self.setup.test.max_share)

    @property
    def robust(self) -> bool:
        """Whether the share passes, with each unsettled window counted as crossed."""
        crossed = self.outcomes()["crossed"].reindex(self.sample) | self.sample.isin(self.unsettled)
        return Share.of(crossed, self.setup.test.max_share).passed

    def _more(self) -> pd.MultiIndex:
        """Twice the origins for each series that the verdict may still hang on, the most exposed first."""
        setup, outcomes = self.setup, self.outcomes()
        if (share := self.share).decision is False:
            return self.sample[:0]
        series = share.series.assign(most=outcomes["moved"].groupby("series").max())
        near = (series["most"] >= _NEAR * setup.threshold) & (series["windows"] < _NEAR_ORIGINS)
        doubted = (series["crossed"] > 0) & (series["high"] > share.allowed)
        wanted = series[near | doubted | (share.high > share.allowed > 0)]
        if wanted.empty:
            return self.sample[:0]
        more = setup.origins.first(2 * wanted["windows"]).difference(self.sample, sort=False)
        order = wanted.sort_values(["share", "most"], ascending=False).index
        more = more[order.get_indexer(more.get_level_values("series")).argsort(kind="stable")]
        return more[: MOST_GROWTH * len(setup.sample) - len(self.sample)]
