"""The networks that a classifier's audit trains: the standard one, and defended ones to compare with it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.audits.classifier.comparison import EXAMPLES, STANDARD, evaluate
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.findings import MOST_SCORED
from advbook.audits.classifier.model import quality_of
from advbook.audits.classifier.reach import decisions
from advbook.tabular.victims import victim_of

ROWS = 300


def trained(dataset: Dataset, training: pd.Index, **options: Any) -> tabular.Classifier:
    """A perceptron for the rows `training`. `options` go to `tabular.fit`."""
    # The network scales by the bounds, so an outlier would flatten a feature. It gets the 1% and 99% quantiles.
    features, rows = dataset.schema.to_dict()["features"], dataset.rows.loc[training].copy()
    for name, feature in features.items():
        if feature["type"] != "category":
            ranked = np.sort(rows[name].dropna().to_numpy(float))
            inner = ranked[1 + len(ranked) // 100 : -1 - len(ranked) // 100]
            if len(inner) and (low := inner[0]) < (high := inner[-1]):
                features[name] = {
                    "type": "real",
                    "min": low,
                    "max": high,
                    "nullable": feature.get("nullable", False),
                }
                rows[name] = rows[name].astype(float).clip(2 * low - high, 2 * high - low)
    return tabular.fit(rows, dataset.labels[training], tabular.Schema(features), **options)


def compare_defences(
    dataset: Dataset,
    training: pd.Index,
    held_out: pd.Index,
    kinds: list[str],
    *,
    method: tabular.Auto,
    budget: float,
    norm: str,
    only_class: Any,
    cutoff: float | None,
    rows: int | None,
    **options: Any,
) -> pd.DataFrame:
    """Train a standard network and one for each of `kinds`, and attack each on `rows` of the `held_out` rows.

    The defences train against the audit's own `budget`, `norm` and `only_class`. `options` has the seed and device.
    """
    schema, labels, scored = dataset.schema, dataset.labels[held_out], held_out[:MOST_SCORED]
    labels = (labels if only_class is None else labels[labels == only_class]).iloc[: rows or ROWS]

    def evaluated(adversary: tabular.AdversarialTraining | None) -> pd.DataFrame:
        model = trained(dataset, training, adversary=adversary, **options)
        with victim_of(model, schema, dataset.rows, options["device"], cutoff) as victim:
            quality = quality_of(victim, dataset, scored)
            correct = dataset.labels[scored] == decisions(victim, schema, dataset.rows.loc[scored])
        problem = model, dataset.rows.loc[labels.index], labels, schema, [0, budget]
        attack = partial(tabular.attack, *problem, norm=norm, cutoff=cutoff, **options)
        table = evaluate(
            correct, lambda auto: attack(method=replace(auto, donors=method.donors)), method.effort
        )
        return table.assign(auc=quality.auc, informative=quality.is_informative)

    tables = {STANDARD: evaluated(None)}
    for kind in kinds:
        examples = EXAMPLES[kind](budget, norm=norm)
        tables[f"{kind} examples"] = evaluated(
            tabular.AdversarialTraining(examples, only_class, schema=schema)
        )
    return pd.concat(tables, names=["defence", None]).reset_index("defence").reset_index(drop=True)
