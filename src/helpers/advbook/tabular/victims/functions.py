"""A classifier that takes encoded rows as a tensor."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.errors import InputError, model_errors
from advbook.tabular.models.classifier import Classifier
from advbook.tabular.schema.schema import Schema
from advbook.tabular.victims.base import Victim, log_odds


class Function(Victim):
    """A torch module, or any function from a tensor to logits."""

    def __init__(
        self, classifier: Any, device: torch.device, schema: Schema, cutoff: float | None, regresses: bool
    ) -> None:
        super().__init__(classifier, device, cutoff, regresses)
        self.offset = -log_odds(self.cutoff or 0.5)
        self.dtype, *self.other_dtypes = input_dtypes(classifier, schema)
        self.schema, self.mutable = schema, schema.layout(device).mutable
        self.form = "tensor"  # in which `predict` takes its rows

    def _called(self, encoded: Tensor) -> Any:
        # A copy, since the function may scale its argument in place.
        try:
            return self.classifier(encoded.to(self.dtype, copy=True))
        except RuntimeError as error:  # torch multiplies no matrices of different dtypes
            if not self.other_dtypes or not re.search(r"(?i)\bdouble\b", str(error)):
                raise
            self.dtype = self.other_dtypes.pop()
            return self._called(encoded)

    def _output(self, encoded: Tensor) -> Tensor:
        with model_errors(f"on a tensor of {encoded.shape[1]} columns"):
            output = self._called(encoded)
        if not isinstance(output, Tensor | np.ndarray):
            raise InputError(f"The classifier must return a tensor of logits, not {type(output).__name__}.")
        return torch.as_tensor(output, device=self.device)

    def _labels(self, encoded: Tensor) -> Any:
        rows: Any = self.schema.decode(encoded) if self.form == "frame" else encoded.to(self.dtype, copy=True)
        labels = self.classifier.predict(rows.cpu().numpy() if self.form == "array" else rows)
        return labels.cpu() if isinstance(labels, Tensor) else labels

    def _takes(self, encoded: Tensor) -> Tensor | bool:
        # A search also scores points between two categories or integers, which no DataFrame stands for.
        return self.form != "frame" or self.schema.valid(encoded)

    def _examine_predict(self, sample: Tensor) -> None:
        for form in ("tensor", "array", "frame"):
            self.form = form
            with suppress(InputError), torch.no_grad():
                super()._examine_predict(sample)
                return
        self._ignore_predict("fails on a tensor, an array and a DataFrame of the rows")

    def examine(self, sample: Tensor) -> None:
        super().examine(sample)
        self.other_dtypes.clear()
        if hasattr(self.classifier, "predict") and not self.regresses:
            self._examine_predict(sample)
        self.predict(sample)
        sample = sample.clone().requires_grad_()
        try:
            scores = self(sample)
            (gradient,) = torch.autograd.grad((scores[:, 0] - scores[:, 1:].amax(1)).sum(), sample)
        except (InputError, RuntimeError):  # the function leaves torch, or cuts the graph
            return
        self.differentiable = True
        # Only the mutable columns' gradients count, unless there is no such column and so no search.
        gradient = gradient.masked_fill(sample.isnan() | (~self.mutable & self.mutable.any()), 0)
        self.has_gradients = bool((gradient.isfinite().all(1) & (gradient != 0).any(1)).any())


def weights_of(classifier: Any) -> list[Tensor]:
    """The floating-point parameters and buffers of a module."""
    tensors = [*classifier.parameters(), *classifier.buffers()] if isinstance(classifier, nn.Module) else []
    return [tensor for tensor in tensors if tensor.is_floating_point()]


def input_dtypes(classifier: Any, schema: Schema) -> list[torch.dtype]:
    """The dtype to give a module or a function, and then any other to try if it refuses that one."""
    if isinstance(classifier, Classifier):
        return [classifier.low.dtype]
    if weights := weights_of(classifier):
        return [weights[0].dtype]
    return [torch.float64, torch.float32] if schema.needs_float64 else [torch.float32, torch.float64]


@contextmanager
def backward_errors() -> Iterator[None]:
    """Report an error in a backward pass, which runs the user's code outside any call of it, as the model's."""
    try:
        yield
    except Exception as error:
        modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
        with model_errors("in its backward pass") if "torch.autograd" in modules else nullcontext():
            raise


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put `module` in eval mode, and give each of its parts its own mode back afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            if part.training != training:
                part.train(training)  # not the flag alone: LoRA, for one, merges its weights in eval mode


def same_columns(*schemas: Schema) -> None:
    """Refuse two schemas whose encoded columns differ."""
    theirs, ours = ([(name, f.values) for name, f in schema.features.items()] for schema in schemas)
    if theirs != ours:
        raise InputError(
            "The schema's features, their order or their categories differ from those that the "
            "classifier was trained on, which are in classifier.schema."
        )
