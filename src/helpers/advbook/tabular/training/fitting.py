"""Standard and adversarial training."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from advbook.core.checks import Count, checked
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.core.progress import progress
from advbook.core.seeds import seeded
from advbook.tabular.models.classifier import Classifier, checked_classes
from advbook.tabular.schema.frames import aligned_labels, class_positions, usable
from advbook.tabular.schema.schema import Schema, checked_schema
from advbook.tabular.training.defence import AdversarialTraining, Adversary
from advbook.tabular.training.valid_examples import ValidExamples
from advbook.tabular.victims.functions import evaluating

STEPS, VALID_STEPS = 1500, 1000
BATCH, CHECKS, MOST_VALIDATION_ROWS = 512, 30, 20_000


@checked
def fit(
    rows: pd.DataFrame,
    labels: Any,
    schema: Schema,
    *,
    network: str = "mlp",
    adversary: AdversarialTraining | Adversary | None = None,
    steps: Count | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Classifier:
    """Train a classifier, and return it on the CPU in eval mode.

    The loss weighs every class equally, however rare. A fifth of each class is held out, and the
    weights with the least loss on it are kept.

    Args:
        rows: One column for each feature of the schema. They may break its rules, and lack the
            features that it calls nullable.
        labels: Each row's class, of two or more.
        schema: The features, whose bounds give the scaling.
        network: `"mlp"`, `"tabtransformer"`, `"rln"`, `"vime"`, `"stg"` or `"tabnet"`.
        adversary: For adversarial training, such as `AdversarialTraining(ValidExamples(epsilon=0.5))`.
            `PGD(epsilon=0.2)` or `ValidExamples` on its own replaces half of each batch.
        steps: How many batches of 512 rows to learn from: 1,500, or 1,000 with `ValidExamples`, whose
            batches cost far more.
        seed: Fixes the initial weights, the held-out rows and the batches.
        device: Where to train. `"auto"` is CUDA when present, else the CPU.
    """
    x, y, classes = _examples(rows, labels, schema)
    if adversary is not None and not isinstance(adversary, AdversarialTraining):
        adversary = AdversarialTraining(adversary, share=0.5, give_up=0)
    if adversary:
        adversary.check(schema, classes)
    valid = adversary is not None and isinstance(adversary.examples, ValidExamples)
    x = x if valid or schema.needs_float64 else x.float()  # float32 would break the equalities
    steps, chosen = steps or (VALID_STEPS if valid else STEPS), resolve_device(device)
    with seeded(seed), torch.enable_grad():
        with torch.device("cpu"):
            model = Classifier(schema, network, classes).to(chosen)
            train, held_out = (part.to(chosen) for part in _split(y))
        x, y = x.to(chosen), y.to(chosen)
        if schema.nullable:
            _fit_imputation(model, x[train])
        cross_entropy = nn.CrossEntropyLoss(1 / y[train].bincount().float())

        def examples(index: Tensor) -> tuple[Tensor, Tensor]:
            batch, truth = x[index], y[index]
            if adversary:
                adversary.replace(model, batch, truth)
            return model.scaled(model.filled(batch)), truth

        net = model.network
        net.pretrain(model.scaled(model.filled(x[index])) for index in _batches(train, steps // 3))
        trainable = [weight for weight in net.parameters() if weight.requires_grad]
        optimiser = torch.optim.Adam(trainable, net.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        least, best = np.inf, None
        with progress(steps, f"Training {network}", "batch") as bar:
            for step, index in enumerate(_batches(train, steps), 1):
                optimiser.zero_grad()
                net.loss(*examples(index), cross_entropy).backward()
                net.update(optimiser.step)
                schedule.step()
                bar.update()
                if step % -(-steps // CHECKS) == 0 or step == steps:
                    with evaluating(model), torch.no_grad():
                        batch, truth = examples(held_out)
                        loss = float(cross_entropy(net(batch), truth))
                    if loss < least:
                        least, best = loss, copy.deepcopy(model.state_dict())
    if best is None:
        raise InputError("Training diverged. Check that the schema's bounds suit the rows.")
    model.load_state_dict(best)
    model.zero_grad()
    return model.cpu().eval()


def _examples(rows: pd.DataFrame, labels: Any, schema: Schema) -> tuple[Tensor, Tensor, list[Any]]:
    x, labels = usable(checked_schema(schema), rows, "train on"), aligned_labels(labels, rows)
    try:
        counts = pd.Series(labels).value_counts().sort_index()
    except TypeError:
        raise InputError("labels must be all text, or all numbers.") from None
    if len(counts) < 2 or counts.min() < 2:
        found = counts.head(10).to_dict()
        raise InputError(f"Training needs two classes or more, with two rows of each, not {found}.")
    classes = checked_classes(counts.index)
    return x, torch.from_numpy(class_positions(labels, classes)), classes


def _fit_imputation(model: Classifier, x: Tensor) -> None:
    """Impute each number by its median, where it has one, and each category by zeros."""
    medians = x.cpu().nanmedian(0).values.to(model.stand_ins)
    for place in model.schema.categories:
        medians[place] = 0
    model.stand_ins = medians.where(~medians.isnan(), model.low)


def _split(y: Tensor) -> tuple[Tensor, Tensor]:
    """Shuffled positions of the training rows and of the held-out rows, with every class in both."""
    order = torch.randperm(len(y))
    every = max(5, len(y) // MOST_VALIDATION_ROWS)
    held_out = torch.zeros(len(y), dtype=torch.bool)
    for label in y.unique():
        held_out[(y[order] == label).nonzero()[::every, 0]] = True
    return order[~held_out], order[held_out]


def _batches(positions: Tensor, count: int) -> Iterator[Tensor]:
    while count > 0:
        shuffled = positions[torch.randperm(len(positions), device=positions.device)]
        epoch = shuffled.tensor_split(-(-len(positions) // BATCH))
        yield from epoch[:count]
        count -= len(epoch)
