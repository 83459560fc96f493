"""What a classifier must withstand before it passes: further attacks on the rows left, until one finds nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.tabular.result import merged

EFFORT_FACTOR, MOST_ROUNDS = 4, 8


@dataclass(frozen=True)
class Round:
    """One further attack, on `attacked` rows, of which it broke `added`."""

    effort: int
    seed: int
    attacked: int
    added: int


def confirmed(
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
    rounds, effort = list[Round](), EFFORT_FACTOR * effort
    while len(rounds) < MOST_ROUNDS and result.robust_accuracy[budget] >= threshold:
        statuses = result.table.loc[result.table["epsilon"] == budget, "status"]
        left, added = np.flatnonzero(statuses.isin(["not_broken", "undecided"])), 0
        seed = (seed + 1) % 2**32
        if len(left):
            more = attack(result.rows.index[left], effort, seed)
            result, added = merged(result, more, left), int(more.counts.at[budget, "broken"])
        rounds.append(Round(effort, seed, len(left), added))
        if not added:
            break
    return result, rounds
