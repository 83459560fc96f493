"""Which kind of victim a user's classifier is."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pandas as pd
import torch
from torch import nn

from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, model_errors
from advbook.tabular.models.classifier import Classifier
from advbook.tabular.schema.schema import Schema
from advbook.tabular.victims.base import Victim
from advbook.tabular.victims.estimators import Estimator
from advbook.tabular.victims.functions import Function, backward_errors, evaluating, same_columns, weights_of


def takes_frames(classifier: Any, regresses: bool = False) -> bool:
    """Whether it is called on DataFrames, and not on encoded rows."""
    if regresses:
        return hasattr(classifier, "predict") and not isinstance(classifier, nn.Module)
    # The `forward` of another module that has `predict_proba` may well expect inputs that are already scaled.
    return not isinstance(classifier, Classifier) and (
        hasattr(classifier, "predict_proba")
        or (hasattr(classifier, "predict") and hasattr(classifier, "decision_function"))
    )


def only_predicts(model: Any) -> bool:
    """Whether it can only be a regressor on DataFrames: it has `predict`, and neither classes nor another call."""
    return hasattr(model, "predict") and not (
        callable(model) or takes_frames(model) or hasattr(model, "classes_")
    )


@contextmanager
def victim_of(
    classifier: Any,
    schema: Schema,
    rows: pd.DataFrame,
    device: str | torch.device,
    cutoff: float | None = None,
    regresses: bool = False,
) -> Iterator[Victim]:
    """Wrap `classifier`, and leave it as it was. Only a module can move: for others `"auto"` is the CPU."""
    if isinstance(classifier, Victim):  # wrapped already, so that its trees are read once for many attacks
        yield classifier
        return
    by_frames = takes_frames(classifier, regresses)
    if regresses and (cutoff is not None or hasattr(classifier, "classes_") or takes_frames(classifier)):
        raise InputError("A shift is for a regressor, which has neither classes nor a cutoff.")
    if not by_frames and not callable(classifier):
        raise InputError(
            "classifier must have predict_proba, or predict and decision_function, or be a function from a "
            f"tensor to logits, not {type(classifier).__name__}. A regressor needs predict, and a Shift for the labels."
        )
    if isinstance(classifier, Classifier):
        same_columns(classifier.schema, schema)
    movable = isinstance(classifier, nn.Module) and not by_frames
    chosen = torch.empty(0, device=resolve_device(device if movable or device != "auto" else "cpu")).device
    if movable and any(weight.device != chosen for weight in weights_of(classifier)):
        classifier = copy.deepcopy(classifier).to(chosen)
    with model_errors("to describe itself"):
        if by_frames:
            victim: Victim = Estimator(classifier, chosen, schema, rows, cutoff, regresses)
        else:
            victim = Function(classifier, chosen, schema, cutoff, regresses)
    with evaluating(classifier) if isinstance(classifier, nn.Module) else nullcontext(), backward_errors():
        yield victim
