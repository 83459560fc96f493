"""One forecaster against another or against an earlier report, on the same windows and in the same units."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from advbook.audits.baseline import Baseline
from advbook.audits.forecaster.origins import WINDOW, blocks_of
from advbook.audits.forecaster.quality import quality_of
from advbook.audits.forecaster.setup import Setup
from advbook.audits.forecaster.survey import MOST_GROWTH, Survey
from advbook.audits.gate import decide, paired
from advbook.core.errors import InputError

RECORDED = ["moved", "unit", "spread"]  # of each window, in summary.json
_NOISE = 0.02  # two attacks on one model differ by up to this share of the mean shift


def earlier_outcomes(baseline: Baseline, history: pd.DataFrame) -> pd.DataFrame:
    """The first sample of an earlier audit, by series and origin. Those that `history` lacks are NaN in the index."""
    table = baseline.outcomes(*WINDOW, *RECORDED)
    try:
        table = (
            table.drop_duplicates(WINDOW)
            .groupby("series", sort=False)
            .head(int(baseline["origins_per_series"]))
        )
        table = table.astype({"moved": float, "spread": float})
    except (TypeError, ValueError) as error:
        raise InputError(f"baseline {baseline.name} has outcomes that cannot be read: {error}") from None
    places = [
        labels.map(str).get_indexer(table[name].map(str))
        for name, labels in zip(WINDOW, (history.columns, history.index), strict=True)
    ]
    return table[RECORDED].set_axis(pd.MultiIndex([history.columns, history.index], places, names=WINDOW))


def first_rows(outcomes: pd.DataFrame, history: pd.DataFrame) -> pd.Series:
    """For each series that has any of these windows, the row of `history` that holds the earliest."""
    windows = outcomes.index.dropna().to_frame(index=False)
    return pd.Series(history.index.get_indexer(windows["origin"])).groupby(windows["series"]).min()


def _same_units(ours: pd.DataFrame, theirs: pd.DataFrame, name: str) -> pd.MultiIndex:
    """Those of `theirs` windows that have the same units in `ours`, which must be most."""
    own = ours.reindex(theirs.index.dropna())
    other = theirs.loc[own.index]
    same = (own["unit"] == other["unit"]) & np.isclose(own["spread"], other["spread"], rtol=0.01, atol=0)
    if same.sum() < max(len(theirs) / 2, 2):
        raise InputError(
            f"Only {same.sum():,} of the {len(theirs):,} windows of {name} have the same readings and threshold_unit "
            "in this audit. A comparison needs half of them, and at least two."
        )
    return own.index[same]


def shared_windows(setup: Setup, earlier: pd.DataFrame, name: str) -> pd.MultiIndex:
    """The windows of an `earlier` audit that this one can attack in the same units."""
    windows, usable = earlier.index.dropna(), setup.origins.usable
    rows, columns = (
        usable.index.get_indexer(windows.get_level_values(1)),
        usable.columns.get_indexer(windows.get_level_values(0)),
    )
    windows = windows[usable.to_numpy()[rows, columns] & (columns >= 0)]
    return _same_units(setup.scales(windows) if len(windows) else earlier[:0], earlier, name)


def difference(
    ours: pd.DataFrame, theirs: pd.DataFrame, name: str, tolerance: float, shortfall: float = 0
) -> dict[str, Any]:
    """Our mean `moved` less that of the model `name`, and whether that is clearly `worse` or `better`.

    It `passed` if it is not worse and a rise of over `tolerance` is ruled out, even if our attack fell short by
    `shortfall`. None means that the sample cannot tell.
    """
    windows = _same_units(ours, theirs, name)
    blocks = pd.Index(blocks_of(windows), name="block")
    own, other = (one.loc[windows].set_index(blocks, append=True)["moved"] for one in (ours, theirs))
    found = paired(own, other, "lower", "block")
    margin, allowed = (share * abs(found.other) for share in (_NOISE, tolerance))
    clear = {"worse": found.low > margin, "better": found.high + shortfall < -margin}
    passed = not clear["worse"] and decide(found.low, found.high + shortfall, allowed, "lower")
    return {"against": name, **asdict(found), **clear, "tolerance": tolerance, "passed": passed}


def paired_sample(ours: Survey, others: Mapping[str, Survey], tolerance: float) -> pd.MultiIndex:
    """The windows to compare on, attacked in all surveys: the first sample, doubled while it cannot tell."""
    setup, windows, growth = ours.setup, ours.setup.sample, 1
    while others and not setup.test.origins and growth < MOST_GROWTH and (ours.robust or not setup.gated):
        answers = [
            difference(ours.outcomes(), other.outcomes().loc[windows], name, tolerance)["passed"]
            for name, other in others.items()
        ]
        if False in answers or None not in answers:
            break
        growth *= 2
        windows = setup.origins.first(growth * setup.count)
        for survey in (ours, *others.values()):
            survey.include(windows)
    return windows


def side_by_side(surveys: Mapping[str, Survey]) -> pd.DataFrame:
    """A row for each model: its mean `moved` on the first sample, its share, and its error over the naive rule's."""
    rows = []
    for name, survey in surveys.items():
        setup, share = survey.setup, survey.share
        row = {"model": name, "moved": survey.outcomes().loc[setup.sample, "moved"].mean()}
        row |= {"share_crossed": share.value, "low": share.low, "high": share.high}
        row |= {"error_over_naive": quality_of(setup, setup.model).ratio}
        rows.append(row | ({"within_threshold": survey.robust} if setup.gated else {}))
    return pd.DataFrame(rows)
