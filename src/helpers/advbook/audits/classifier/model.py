"""What a classifier's audit asks of the model, beside the attack: its gaps, its quality, and what moves it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook import tabular
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.findings import Quality
from advbook.core.errors import InputError
from advbook.core.names import spelt_as
from advbook.tabular.attacks import EXAMINED_ROWS
from advbook.tabular.criteria import Misclassified
from advbook.tabular.schema.frames import class_positions
from advbook.tabular.search.state import batch_size
from advbook.tabular.victims import Victim, refused_gaps, victim_of

MOST_EXPLAINED = 300


def restricted_to(dataset: Dataset, model: Any, device: str) -> Dataset:
    """`dataset` with only the gaps that `model` can do without, and the numeric codes that it knows."""
    encoded = dataset.schema.encode(dataset.rows, torch.float64)
    with victim_of(model, dataset.schema, dataset.rows, device) as victim:
        refused = refused_gaps(victim, dataset.schema, encoded[dataset.schema.valid(encoded)])
    dataset = replace(dataset, schema=dataset.schema.with_rules(victim.rules))
    if not refused:
        return dataset
    document = dataset.schema.to_dict()
    for name in refused:
        document["features"][name]["nullable"] = False
    note = f"The model fails on a missing {' or '.join(refused[:30])}, so rows that lack one took no part."
    return replace(dataset, schema=tabular.Schema(**document), notes=[*dataset.notes, note])


def _scored(victim: Victim, schema: tabular.Schema, encoded: Tensor) -> Tensor:
    return torch.cat([victim(batch.to(victim.device)).cpu() for batch in encoded.split(batch_size(schema))])


def quality_of(victim: Victim, dataset: Dataset, index: pd.Index) -> Quality:
    """Examine the model on the rows `index`, and score it."""
    rows = dataset.rows.loc[index]
    encoded = dataset.schema.encode(rows, torch.float64)
    victim.examine(encoded[:EXAMINED_ROWS].to(victim.device))
    scores = _scored(victim, dataset.schema, encoded).numpy()
    undefined = (np.isnan(scores) | np.isposinf(scores)).any(1)
    if undefined.any():
        raise InputError(f"The model's output for row {index[undefined][0]} is not finite.")
    labels = spelt_as(dataset.labels, victim.classes)
    if (unknown := ~labels.isin(victim.classes)).any():
        raise InputError(
            f"Column {labels.name!r} has {labels[unknown].tolist()[0]!r} in row {unknown.idxmax()}, but the model's "
            f"classes are {victim.classes}. Give it an attribute classes_ with the class of each output."
        )
    return Quality.of(scores, labels[index], victim.classes)


def effects(victim: Victim, result: tabular.AttackResult, labels: pd.Series, budget: float) -> pd.Series:
    """Each feature's mean share of what the examples within `budget` do to the model's margin.

    A change's effect is the mean of what it does alone, and of what is lost when it alone is undone. Its size
    would say little: in L-infinity every feature moves by the whole budget.
    """
    schema, shares = result.schema, pd.Series(0.0, list(result.schema.features))
    clean, attacked = (
        schema.encode(rows, torch.float64) for rows in (result.rows, result.adversarial(budget))
    )
    some = schema.change(attacked, clean).any(1).nonzero()[:, 0]
    if not len(some):
        return shares
    some = some[:: -(-len(some) // MOST_EXPLAINED)]
    truth = torch.from_numpy(class_positions(labels.to_numpy(), victim.classes))[some].repeat(2)
    ends = torch.cat([clean[some], attacked[some]])
    margins = Misclassified(truth).margins
    swapped, before = ends.roll(len(some), 0), margins(_scored(victim, schema, ends))
    gains = ends.new_zeros((len(some), len(shares)))
    for position, place in enumerate(schema.slices.values()):
        if schema.change(swapped[:, place], ends[:, place]).any():
            mixed = ends.clone()
            mixed[:, place] = swapped[:, place]
            alone, undone = (margins(_scored(victim, schema, mixed)) - before).chunk(2)
            moved = schema.change(swapped[: len(some), place], ends[: len(some), place]).any(1)
            gains[:, position] = (undone - alone).nan_to_num(0, 0, 0).clamp_min(0) * moved
    total = (gains / gains.sum(1, keepdim=True)).nansum(0)
    return shares + (total / total.sum().clamp_min(1)).numpy()
