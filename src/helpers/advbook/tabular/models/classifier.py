"""A trained network with its schema and its classes, and its file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from advbook.core.errors import InputError, choose
from advbook.core.storage.weights import load_model, save_model
from advbook.tabular.models import NETWORKS
from advbook.tabular.schema.frames import usable
from advbook.tabular.schema.schema import Schema, checked_schema

KIND = "tabular classifier"


def checked_classes(classes: Iterable[Any]) -> list[Any]:
    """The classes as a model file can hold them."""
    classes = [name.item() if isinstance(name, np.number | np.bool_) else name for name in classes]
    if odd := [name for name in classes if not isinstance(name, str | int | float)]:
        raise InputError(f"A class must be text, a number or a truth value, not {type(odd[0]).__name__}.")
    if len(set(classes)) < max(len(classes), 2):
        raise InputError(f"A classifier needs two classes or more, each once, not {classes[:10]}.")
    return classes


class Classifier(nn.Module):
    """A module from `schema.encode(rows)` to logits, one for each of `classes_`. `fit` and `load` return one.

    It does its own scaling, in float64 where float32 is too coarse for a feature. A missing number counts as the
    median of the training rows, and a missing category as none of its values.

    Args:
        schema: The features, whose bounds give the scaling.
        network: The name of the network, as for `fit`. It starts untrained.
        classes: The class of each logit.
    """

    low: Tensor
    span: Tensor
    stand_ins: Tensor  # the imputed values, under their name in model files

    def __init__(self, schema: Schema, network: str, classes: list[Any]) -> None:
        super().__init__()
        self.schema, self.name, self.classes_ = checked_schema(schema), network, checked_classes(classes)
        dtype = torch.float64 if schema.needs_float64 else torch.float32
        self.register_buffer("low", torch.tensor([f.bounds[0] for f in schema.owners], dtype=dtype))
        self.register_buffer("span", torch.tensor([f.span for f in schema.owners], dtype=dtype))
        if schema.nullable:
            self.register_buffer("stand_ins", self.low.clone())
        self.network = choose("network", network, NETWORKS)(schema, len(classes))

    def filled(self, encoded: Tensor) -> Tensor:
        """The encoded rows with each missing value of a nullable feature imputed."""
        if not self.schema.nullable:
            return encoded
        missing = encoded.isnan() & self.schema.layout(encoded.device).nullable
        return torch.where(missing, self.stand_ins, encoded)

    def scaled(self, encoded: Tensor) -> Tensor:
        """Min-max scaling by the schema's bounds, as in the papers, and in the network's dtype."""
        scaled = (encoded.to(self.low.dtype) - self.low) / self.span
        return scaled.to(next(self.network.parameters()).dtype)

    def forward(self, encoded: Tensor) -> Tensor:
        """The logits `(rows, classes)` of encoded rows."""
        return self.network(self.scaled(self.filled(encoded)))

    @torch.no_grad()
    def predict_proba(self, rows: pd.DataFrame) -> np.ndarray:
        """Class probabilities, `(rows, classes)`. Training weighs the classes equally, and so do these."""
        batches = usable(self.schema, rows, "classify").split(8192) if len(rows) else ()
        parts = [self(batch.to(self.low.device)).softmax(1).cpu().numpy() for batch in batches]
        return np.concatenate(parts) if parts else np.empty((0, len(self.classes_)), np.float32)

    def save(self, path: str | Path) -> None:
        """Write the weights, the schema and the classes as one safetensors file."""
        settings = {"schema": self.schema.to_dict(), "network": self.name, "classes": self.classes_}
        save_model(self, path, KIND, settings)


def load(path: str | Path) -> Classifier:
    """Read a classifier from a file of `Classifier.save`, on the CPU. Nothing in the file is run."""
    return load_model(path, KIND, lambda s: Classifier(Schema(**s["schema"]), s["network"], s["classes"]))
