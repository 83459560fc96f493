"""Which rows of a training batch an adversary replaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from advbook.core.checks import NonNegative, Positive, Settings
from advbook.core.errors import InputError
from advbook.tabular.criteria import Misclassified
from advbook.tabular.models.classifier import Classifier
from advbook.tabular.schema.schema import Schema, checked_schema
from advbook.tabular.victims.functions import evaluating, same_columns

Adversary = Callable[[Classifier, Schema, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class AdversarialTraining(Settings):
    """How `fit` mixes an adversary's examples into its batches.

    Args:
        examples: `ValidExamples(epsilon)`, or `PGD(epsilon)` for examples that need not be valid rows.
        only_class: The one class whose rows are changed, where only that class has a reason to cheat.
        share: How many of the rows, or of that class's rows, are attacked.
        give_up: The share of those, with the lowest margins, that stay unchanged. Defending a row that
            lies deep in another class would cost the accuracy on that class.
        schema: What the adversary keeps to, if not the classifier's own. It must have the same columns.
    """

    examples: Adversary
    only_class: Any = None
    share: Annotated[Positive, Field(le=1)] = 1.0
    give_up: Annotated[NonNegative, Field(lt=1)] = 0.16
    schema: Schema | None = None

    def __post_init__(self) -> None:
        if not callable(self.examples) or isinstance(self.examples, type):
            raise InputError(f"An adversary must be one such as ValidExamples(0.5), not {self.examples!r}.")
        super().__post_init__()

    def check(self, schema: Schema, classes: list[Any]) -> None:
        """Refuse a training set that these settings do not fit."""
        same_columns(schema, checked_schema(self.schema or schema))
        if self.only_class is not None and self.only_class not in classes:
            raise InputError(f"only_class is {self.only_class!r}, but the labels have the classes {classes}.")

    def replace(self, model: Classifier, batch: Tensor, truth: Tensor) -> None:
        """Put examples in place of some encoded rows of a shuffled `batch`."""
        rows = torch.arange(len(truth), device=truth.device)
        if self.only_class is not None:
            rows = rows[truth == model.classes_.index(self.only_class)]
        if not len(rows := rows[: int(self.share * len(rows))]):
            return
        with evaluating(model):
            examples = self.examples(model, self.schema or model.schema, batch[rows], truth[rows])
            if given_up := int(self.give_up * len(rows)):
                with torch.no_grad():
                    kept = Misclassified(truth[rows]).margins(model(examples)).argsort(stable=True)[given_up:]
                rows, examples = rows[kept], examples[kept]
        batch[rows] = examples
