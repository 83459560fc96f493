"""Comparing a classifier's defences: the kinds of adversarial training, and the tables of results, in percent.

The audit and Chapter 7 both use it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from advbook import tabular
from advbook.core.means import wilson

EFFORTS, STANDARD = (1, 10), "standard"
# The training examples of each kind of adversarial training, given a budget and a norm.
EXAMPLES: dict[str, Callable[..., tabular.PGD | tabular.ValidExamples]] = {
    "unconstrained": partial(tabular.PGD, steps=5),
    "valid": tabular.ValidExamples,
}


def robust_rows(result: tabular.AttackResult) -> pd.Series:
    """By budget and valid row: whether it is still classified correctly."""
    table = result.table[result.table["status"] != "invalid_input"]
    return table.set_index(["epsilon", "row"])["status"] == "not_broken"


def share(robust: pd.Series) -> dict[str, Any]:
    """How many rows there are, and the percentage that is True with its 95% Wilson interval."""
    low, high = wilson(robust.sum(), len(robust))
    return {
        "victims": len(robust),
        "robust_accuracy": 100 * robust.mean(),
        "low": 100 * low,
        "high": 100 * high,
    }


def evaluate(correct: pd.Series, attack: Callable[..., Any], method: tabular.Auto) -> pd.DataFrame:
    """One model's rows of a comparison, for `attack(method=method)` and for ten times its effort.

    `accuracy` is the share of `correct`. `clean` and `robust_accuracy` are at the attack's first and last budget.
    """
    _, accuracy, low, high = share(correct).values()
    quality, entries = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}, []
    for factor in EFFORTS:
        effort = factor * method.effort
        result = attack(method=replace(method, effort=effort))
        clean, attacked = (robust_rows(result)[result.epsilons[k]] for k in (0, -1))
        entries.append(quality | {"clean": 100 * clean.mean(), "effort": effort} | share(attacked))
    return pd.DataFrame(entries)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """One line for each defence on one data set, in percent."""
    keys = ["defence", "accuracy", "auc", "clean"]
    wide = table.groupby([*keys, "effort"], sort=False, dropna=False)["robust_accuracy"].first()
    wide = wide.unstack(sort=False).add_prefix("robust, effort ").reset_index()
    return wide.assign(auc=wide["auc"].map("{:.3f}".format)).rename(columns={"auc": "AUC"})
