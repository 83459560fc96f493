"""The full-scale tabular tables that `advbook record` writes to `book/results/`."""

from collections.abc import Callable

import pandas as pd

from advbook.studies.run import Run
from advbook.studies.tabular import comparisons
from advbook.studies.tabular.cases import BUDGET, cases
from advbook.studies.tabular.single_rows import invalid_inputs

CATEGORY_BUDGET = 1.5  # just above the √2 that a change of category costs


def attacks(run: Run) -> pd.DataFrame:
    """Every attack on every model, and where categories may change also at a budget that lets them."""
    tables = []
    for case in cases(run):
        switchable = any(feature.values and feature.mutable for feature in case.schema.features.values())
        tables.append(comparisons.outcomes(case, [BUDGET, CATEGORY_BUDGET] if switchable else [BUDGET]))
    return comparisons.summary(pd.concat(tables))


RECORDS: dict[str, Callable[[Run], pd.DataFrame]] = {
    "tabular_attacks": attacks,
    "tabular_ablation": lambda run: comparisons.ablation(cases(run)),
    "tabular_leaderboard": lambda run: comparisons.leaderboard(cases(run)),
    "tabular_invalid_inputs": lambda run: invalid_inputs(cases(run)),
}
