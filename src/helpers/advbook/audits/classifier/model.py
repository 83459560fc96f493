"""Measuring an audited classifier: the inputs that it accepts, its accuracy, and each feature's effect on it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor

from advbook import tabular
from advbook.audits.classifier.categories import without_unknown
from advbook.audits.classifier.dataset import Dataset
from advbook.core.errors import InputError
from advbook.core.names import spelt_as
from advbook.tabular.attacks import EXAMINED_ROWS
from advbook.tabular.criteria import Criterion
from advbook.tabular.schema.frames import class_positions
from advbook.tabular.search.state import batch_size
from advbook.tabular.victims import Victim, refused_gaps, takes_frames, victim_of

SIGNIFICANCE, MOST_SCORED, MOST_EXPLAINED = 0.01, 20_000, 300


@dataclass(frozen=True)
class Quality:
    """Scores on clean held-out rows. `auc` is the mean over the classes, each against the rest."""

    rows: int
    accuracy: float
    majority_accuracy: float
    balanced_accuracy: float
    auc: float
    has_skill: bool
    classes_predicted: int

    @property
    def is_informative(self) -> bool:
        """A model that guesses, or always gives one answer, is hard to attack without being robust."""
        return self.has_skill and self.classes_predicted > 1


def restricted_to(dataset: Dataset, model: Any, device: str, regresses: bool = False) -> Dataset:
    """`dataset` with a schema that allows only the missing values, categories and codes that `model` accepts."""
    if takes_frames(model, regresses):
        schema, notes = without_unknown(model, dataset.rows, dataset.schema)
        dataset = replace(dataset, schema=schema, notes=[*dataset.notes, *notes])
    encoded = dataset.schema.encode(dataset.rows, torch.float64)
    with victim_of(model, dataset.schema, dataset.rows, device, regresses=regresses) as victim:
        refused = refused_gaps(victim, dataset.schema, encoded[dataset.schema.valid(encoded)])
    dataset = replace(dataset, schema=dataset.schema.with_rules(victim.rules))
    if not refused:
        return dataset
    document = dataset.schema.to_dict()
    for name in refused:
        document["features"][name]["nullable"] = False
    note = f"The model fails on a missing {' or '.join(refused[:30])}, so rows that lack one took no part."
    return replace(dataset, schema=tabular.Schema(**document), notes=[*dataset.notes, note])


def in_batches(victim: Victim, schema: tabular.Schema, encoded: Tensor, decide: bool = False) -> Tensor:
    """The logits of the rows or, if it is to `decide`, the position of the class that the model predicts."""
    call = victim.predict if decide else victim
    return torch.cat([call(batch.to(victim.device)).cpu() for batch in encoded.split(batch_size(schema))])


def decisions(victim: Victim, schema: tabular.Schema, rows: pd.DataFrame) -> pd.Series:
    """Each row's class, as the model's own `predict` gives it, or a regressor's prediction."""
    positions = in_batches(victim, schema, schema.encode(rows, torch.float64), decide=True)
    answers = positions.numpy()
    return pd.Series(answers if victim.regresses else pd.Index(victim.classes)[answers], rows.index)


def examined(victim: Victim, dataset: Dataset, index: pd.Index) -> np.ndarray:
    """Run the victim's checks on the first `MOST_SCORED` rows of `index`, and return its logits for them."""
    index = index[:MOST_SCORED]
    encoded = dataset.schema.encode(dataset.rows.loc[index], torch.float64)
    victim.examine(encoded[:EXAMINED_ROWS].to(victim.device))
    scores = in_batches(victim, dataset.schema, encoded).numpy()
    undefined = (np.isnan(scores) | np.isposinf(scores)).any(1)
    if undefined.any():
        raise InputError(f"The model's output for row {index[undefined][0]} is not finite.")
    return scores


def quality_of(victim: Victim, dataset: Dataset, index: pd.Index) -> Quality:
    """The victim's scores on the rows that are `examined`."""
    scores, index = examined(victim, dataset, index), index[:MOST_SCORED]
    labels = spelt_as(dataset.labels, victim.classes)
    if (unknown := ~labels.isin(victim.classes)).any():
        raise InputError(
            f"Column {labels.name!r} has {labels[unknown].tolist()[0]!r} in row {unknown.idxmax()}, but the model's "
            f"classes are {victim.classes}. Give it an attribute classes_ with the class of each output."
        )
    return _quality(scores, class_positions(labels[index].to_numpy(), victim.classes), victim.classes)


def _quality(scores: np.ndarray, truth: np.ndarray, classes: list[Any]) -> Quality:
    """From logits `(rows, classes)`, and the position of each row's true class."""
    right, ranks = scores.argmax(1) == truth, torch.from_numpy(scores).log_softmax(1).numpy()
    present, counts = np.unique(truth, return_counts=True)
    if len(present) < 2:
        raise InputError(
            f"Each of the {len(truth):,} valid rows that the model is scored on has the class "
            f"{classes[present[0]]!r}, so nothing shows whether it tells classes apart."
        )
    tests = [mannwhitneyu(ranks[truth == k, k], ranks[truth != k, k], alternative="greater") for k in present]
    auc = float(np.mean([test.statistic for test in tests] / (counts * (len(truth) - counts))))
    p_value = min(test.pvalue for test in tests) * (len(present) - 1)  # Bonferroni's correction
    return Quality(
        rows=len(truth),
        accuracy=right.mean(),
        majority_accuracy=counts.max() / len(truth),
        balanced_accuracy=float(np.mean([right[truth == k].mean() for k in present])),
        auc=auc,
        has_skill=bool(p_value < SIGNIFICANCE and auc > 0.5),
        classes_predicted=len(set(scores.argmax(1))),
    )


def margins(victim: Victim, schema: tabular.Schema, rows: pd.DataFrame, criterion: Criterion) -> pd.Series:
    """How far each row is from breaking: for a classifier, by how many logits its label leads."""
    scores = in_batches(victim, schema, schema.encode(rows, torch.float64))
    return pd.Series(criterion.margins(scores).numpy(), rows.index)


def effects(victim: Victim, result: tabular.AttackResult, criterion: Criterion, budget: float) -> pd.Series:
    """Each feature's mean share of the fall in the model's margin, over the adversarial examples within `budget`.

    A change's effect is the mean of two ablations: making it alone, and undoing it alone. Its size would say
    little: in L-infinity every feature moves by the whole budget.
    """
    schema, shares = result.schema, pd.Series(0.0, list(result.schema.features))
    clean = schema.encode(result.rows, torch.float64)
    attacked = schema.encode(result.adversarial(budget), torch.float64)
    some = schema.change(attacked, clean).any(1).nonzero()[:, 0]
    if not len(some):
        return shares
    some = some[:: -(-len(some) // MOST_EXPLAINED)]
    ends = torch.cat([clean[some], attacked[some]])
    lead = criterion[some.repeat(2)].margins
    swapped, before = ends.roll(len(some), 0), lead(in_batches(victim, schema, ends))
    gains = ends.new_zeros((len(some), len(shares)))
    for position, place in enumerate(schema.slices.values()):
        if schema.change(swapped[:, place], ends[:, place]).any():
            mixed = ends.clone()
            mixed[:, place] = swapped[:, place]
            alone, undone = (lead(in_batches(victim, schema, mixed)) - before).chunk(2)
            moved = schema.change(swapped[: len(some), place], ends[: len(some), place]).any(1)
            gains[:, position] = (undone - alone).nan_to_num(0, 0, 0).clamp_min(0) * moved
    total = (gains / gains.sum(1, keepdim=True)).nansum(0)
    return shares + (total / total.sum().clamp_min(1)).numpy()
