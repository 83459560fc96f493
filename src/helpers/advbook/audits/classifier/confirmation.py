"""The confirmation rounds of a classifier: harder attacks on the unbroken rows, until one breaks none."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.audits.confirmation import Round, schedule
from advbook.tabular.result import merged

EFFORT_FACTOR, MOST_ROUNDS = 4, 8


def confirm(
    result: tabular.AttackResult,
    attack: Callable[[pd.Index, int, int], tabular.AttackResult],
    budget: float,
    threshold: float,
    effort: int,
    seed: int,
) -> tuple[tabular.AttackResult, list[Round]]:
    """`result` with what further rounds find at `budget`, and those rounds.

    They end when one adds nothing, when robust accuracy is below `threshold`, or after `MOST_ROUNDS`.
    `attack(index, effort, seed)` attacks some of the rows at `budget`. `effort` and `seed` are the first attack's.
    """
    rounds = list[Round]()
    for harder, new_seed in schedule([EFFORT_FACTOR * effort] * MOST_ROUNDS, seed):
        if result.robust_accuracy[budget] < threshold:
            break
        statuses = result.table.loc[result.table["epsilon"] == budget, "status"]
        left, added = np.flatnonzero(statuses.isin(["not_broken", "undecided"])), 0
        if len(left):
            more = attack(result.rows.index[left], harder, new_seed)
            result, added = merged(result, more, left), int(more.counts.at[budget, "broken"])
        rounds.append(Round(harder, new_seed, len(left), added))
        if not added:
            break
    return result, rounds
