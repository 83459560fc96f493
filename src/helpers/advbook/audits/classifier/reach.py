"""The features whose smallest change costs more than the budget, and what one such change does to the model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook import tabular
from advbook.audits.classifier.model import in_batches
from advbook.core.numerals import number, percent
from advbook.tabular.criteria import Criterion
from advbook.tabular.schema import expressions as tree
from advbook.tabular.schema import limits
from advbook.tabular.search.state import ROUNDING
from advbook.tabular.victims import Victim


def _listed(schema: tabular.Schema) -> dict[int, Tensor]:
    """By encoded column, the values that a rule such as `term in [36, 60]` allows, in rising order."""
    listed, no_row = {}, [torch.zeros((), dtype=torch.float64, device="cpu")]
    for clause in (part for rule in schema.rules for part in tree.flatten(rule.condition, tree.AllOf)):
        options, values = tree.flatten(clause, tree.AnyOf), []
        for option in options:
            match option:
                case tree.Comparison(tree.Column(), "==", value) if not tree.columns_read(value):
                    values.append(value.value(no_row))
        if len(values) == len(options) and len(columns := tree.columns_read(clause)) == 1:
            listed[min(columns)] = torch.stack(values).unique()
    return listed


def least_budgets(schema: tabular.Schema, norm: str) -> pd.Series:
    """The budget below which each feature cannot change: 0 for a real number, infinite for one that is fixed."""
    steps = {"real": 0, "integer": 1, "category": math.sqrt(2) if norm == "l2" else 1}
    listed, least = _listed(schema), {}
    for name, f in schema.features.items():
        step, values = steps[f.type], None if f.values else listed.get(schema.slices[name].start)
        if values is not None:
            step = min(values.diff().tolist(), default=np.inf)
        fixed = not f.mutable or (len(f.values) < 2 and f.min == f.max)
        fall, rise, share = f.limits
        least[name] = (
            np.inf if fixed or step > min(max(fall, rise), share * f.size) * ROUNDING else step / f.unit
        )
    return pd.Series(least)


def reach_in_words(feature: tabular.Feature, reach: float) -> str:
    """How far a number can move, such as "± 500" or "+ 500, within 20% of its value"."""
    sign = {None: "±", "up": "+", "down": "−"}[feature.direction]
    share = f", within {percent(feature.max_share)} of its value" if feature.max_share else ""
    return f"{sign} {number(reach)}{share}"


def limits_in_words(schema: tabular.Schema) -> list[str]:
    """A clause for each limit that the schema puts on a change."""
    most = schema.max_changed
    clauses = [f"at most {most} feature{' changes' if most == 1 else 's change'} in a row"] if most else []
    for name, f in schema.features.items():
        if f.mutable and f.limited:
            sizes = [number(f.max_change, 6)] if f.max_change else []
            sizes += [f"{percent(f.max_share)} of its value"] if f.max_share else []
            verb = {None: "moves", "up": "only rises", "down": "only falls"}[f.direction]
            clauses.append(f"{name} {verb}" + f" by at most {' and '.join(sizes)}" * bool(sizes))
    return clauses


def is_out_of_reach(least: Any, budget: float) -> Any:
    """Which of `least_budgets` are above `budget`, with the attack's tolerance for rounding."""
    return least > budget * ROUNDING


def _switched(schema: tabular.Schema, name: str, clean: Tensor) -> Iterator[Tensor]:
    """The rows with each value of a category or of a rule's list, or else with a step of 1 either way."""
    feature, place = schema.features[name], schema.slices[name]
    steps = (clean[:, place] + step for step in (-1, 1))
    for value in torch.eye(feature.width) if feature.values else _listed(schema).get(place.start, steps):
        points = clean.clone()
        points[:, place] = value
        yield schema.repair(points).where(~clean.isnan(), clean)


@dataclass(frozen=True)
class Switches:
    """The mutable features that the budget cannot move. A switch is the smallest change of one of them.

    Attributes:
        features: Each `feature`, the `least_budget` that moves it, and the `accuracy_after_switch` when the
            attacker makes one valid switch of it and no other change. The most harmful is first.
        accuracy: The same when the attacker picks the feature for each row, or None if there is none.
    """

    features: pd.DataFrame
    accuracy: float | None


def try_switches(
    victim: Victim, schema: tabular.Schema, rows: pd.DataFrame, criterion: Criterion, norm: str, budget: float
) -> Switches:
    """Try each switch of each feature that is out of reach on the valid `rows`."""
    least, clean = least_budgets(schema, norm), schema.encode(rows, torch.float64)
    least = least[is_out_of_reach(least, budget) & (least < np.inf)]
    right = ~criterion.met(in_batches(victim, schema, clean, decide=True)).repeat(len(least), 1)
    for name, still_right in zip(least.index, right, strict=True):
        for points in _switched(schema, name, clean):
            if (tried := still_right & schema.valid(points) & limits.kept(schema, points, clean)).any():
                decided = in_batches(victim, schema, points[tried], decide=True)
                still_right[tried] = ~criterion[tried].met(decided)
    table = least.rename_axis("feature").reset_index(name="least_budget")
    table["accuracy_after_switch"] = right.numpy().mean(1)
    table = table.sort_values("accuracy_after_switch", kind="stable", ignore_index=True)
    return Switches(table, float(right.numpy().all(0).mean()) if len(least) else None)
