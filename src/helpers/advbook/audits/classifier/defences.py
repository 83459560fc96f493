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
from advbook.core.errors import InputError
from advbook.tabular.victims import victim_of

ROWS, HELD_OUT, LEAST_OF_A_CLASS = 300, 0.25, 4
MODEL_SEED = 0  # the audit's seed must not change the model: its interval would not cover that
Split = tuple[pd.Index, pd.Index]  # the training rows, and the held-out rows


def split(dataset: Dataset, valid: pd.Index) -> Split:
    """The rows to train on, and a quarter of each class to hold out, which keep the order of `valid`."""
    keys = dataset.random_keys(MODEL_SEED, copies_together=True).loc[valid].sort_values(kind="stable")
    labels = dataset.labels.loc[keys.index]
    distinct = keys.groupby(labels).nunique()
    if distinct.min() < LEAST_OF_A_CLASS:
        rare = distinct.idxmin()
        raise InputError(
            f"Column {labels.name!r} has the class {str(rare)!r} in only {distinct.min()} distinct valid row(s), such "
            f"as row {(labels == rare).idxmax()}. Training and testing need {LEAST_OF_A_CLASS} of each class."
        )
    held_out = (keys.groupby(labels).rank(method="dense", pct=True) <= HELD_OUT).to_numpy()
    return labels.index[~held_out], valid[valid.isin(labels.index[held_out])]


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
    return tabular.fit(rows, dataset.labels[training], tabular.Schema(features), seed=MODEL_SEED, **options)


def compare_defences(
    found: Findings, kinds: list[str], parts: Split, method: tabular.Auto, rows: int | None
) -> pd.DataFrame:
    """Train a standard network and one for each of `kinds`, and attack each on `rows` held-out rows.

    The defences train against the audit's own budget, norm and `only_class`.
    """
    (training, held_out), dataset, schema = parts, found.dataset, found.dataset.schema
    device = found.plan.device
    scored, labels = held_out[:MOST_SCORED], dataset.labels[held_out]
    labels = (labels if found.only_class is None else labels[labels == found.only_class]).iloc[: rows or ROWS]
    cutoff = found.plan.cutoff if found.trained_on else None  # the user's cutoff is for their own model

    def evaluated(adversary: tabular.AdversarialTraining | None) -> pd.DataFrame:
        model = trained(dataset, training, adversary=adversary, device=device)
        with victim_of(model, schema, dataset.rows, device, cutoff) as victim:
            quality = quality_of(victim, dataset, scored)
            correct = dataset.labels[scored] == decisions(victim, schema, dataset.rows.loc[scored])
        problem = model, dataset.rows.loc[labels.index], labels, schema, [0, found.budget]
        attack = partial(
            tabular.attack, *problem, norm=found.norm, cutoff=cutoff, seed=found.plan.seed, device=device
        )
        table = evaluate(correct, attack, method)
        return table.assign(auc=quality.auc, informative=quality.is_informative)

    tables = {STANDARD: evaluated(None)}
    for kind in kinds:
        examples = EXAMPLES[kind](found.budget, norm=found.norm)
        adversary = tabular.AdversarialTraining(examples, found.only_class, schema=schema)
        tables[f"{kind} examples"] = evaluated(adversary)
    return pd.concat(tables, names=["defence", None]).reset_index("defence").reset_index(drop=True)
