"""The networks that a classifier's audit trains: the standard one, and defended ones to compare with it."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.audits.classifier.comparison import EXAMPLES, STANDARD, evaluate
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.findings import Findings
from advbook.audits.classifier.model import MOST_SCORED, decisions, quality_of
from advbook.tabular.victims import victim_of

ROWS = 300
Split = tuple[pd.Index, pd.Index]  # the training rows, and the held-out rows


def trained(dataset: Dataset, training: pd.Index, **options: Any) -> tabular.Classifier:
    """A perceptron for the rows `training`. `options` go to `tabular.fit`."""
    # The network scales by the bounds, so an outlier would flatten a feature. It gets the 1% and 99% quantiles.
    features, rows = dataset.schema.to_dict()["features"], dataset.rows.loc[training].copy()
    for name, feature in features.items():
        if feature["type"] != "category":
            nullable = feature.get("nullable", False)
            ranked = np.sort(rows[name].dropna().to_numpy(float))
            inner = ranked[1 + len(ranked) // 100 : -1 - len(ranked) // 100]
            if len(inner) and (low := inner[0]) < (high := inner[-1]):
                features[name] = {"type": "real", "min": low, "max": high, "nullable": nullable}
                rows[name] = rows[name].astype(float).clip(2 * low - high, 2 * high - low)
    return tabular.fit(rows, dataset.labels[training], tabular.Schema(features), **options)


def compare_defences(
    found: Findings, kinds: list[str], split: Split, method: tabular.Auto, rows: int | None, device: str
) -> pd.DataFrame:
    """Train a standard network and one for each of `kinds`, and attack each on `rows` held-out rows.

    The defences train against the audit's own budget, norm and `only_class`.
    """
    (training, held_out), dataset, schema = split, found.dataset, found.dataset.schema
    scored, labels = held_out[:MOST_SCORED], dataset.labels[held_out]
    labels = (labels if found.only_class is None else labels[labels == found.only_class]).iloc[: rows or ROWS]
    cutoff = found.cutoff if found.trained_on else None  # the user's cutoff is for their own model
    options: dict[str, Any] = {"seed": found.seed, "device": device}

    def evaluated(adversary: tabular.AdversarialTraining | None) -> pd.DataFrame:
        model = trained(dataset, training, adversary=adversary, **options)
        with victim_of(model, schema, dataset.rows, device, cutoff) as victim:
            quality = quality_of(victim, dataset, scored)
            correct = dataset.labels[scored] == decisions(victim, schema, dataset.rows.loc[scored])
        problem = model, dataset.rows.loc[labels.index], labels, schema, [0, found.budget]
        attack = partial(tabular.attack, *problem, norm=found.norm, cutoff=cutoff, **options)
        table = evaluate(correct, attack, method)
        return table.assign(auc=quality.auc, informative=quality.is_informative)

    tables = {STANDARD: evaluated(None)}
    for kind in kinds:
        examples = EXAMPLES[kind](found.budget, norm=found.norm)
        adversary = tabular.AdversarialTraining(examples, found.only_class, schema=schema)
        tables[f"{kind} examples"] = evaluated(adversary)
    return pd.concat(tables, names=["defence", None]).reset_index("defence").reset_index(drop=True)
