"""A classifier as the matrices of a ReLU network, and the check that the two agree."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advbook.tabular.exact.tracing import NotReluError, Trace
from advbook.tabular.models.classifier import Classifier
from advbook.tabular.victims import Victim

MAX_UNITS = 2_000
# A weight is read as a difference over a step this long, so that no bias costs it any precision.
LONG_STEP = 2.0**500


@dataclass(frozen=True)
class Network:
    """The *values* are an encoded row's columns, and then the output of each unit, layer by layer.

    The unit at position `k` among them is `relu(weights[k - width] @ values + biases[k - width])`. The
    lines of `weights` after the units' are the logits.
    """

    weights: np.ndarray
    biases: np.ndarray
    width: int
    layers: list[slice]

    def layer(self, place: slice) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the units at `place` on the values before them, and their biases."""
        lines = slice(place.start - self.width, place.stop - self.width)
        return self.weights[lines, : place.start], self.biases[lines]

    @property
    def head(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the biases of the logits."""
        return self.layer(slice(self.weights.shape[1], self.width + len(self.weights)))

    def values(self, points: np.ndarray) -> np.ndarray:
        """`(rows, values)` for encoded `points`."""
        for weights, biases in map(self.layer, self.layers):
            points = np.hstack([points, np.maximum(points @ weights.T + biases, 0)])
        return points

    def logits(self, points: np.ndarray) -> np.ndarray:
        """`(rows, classes)` for encoded `points`."""
        return self.values(points) @ self.head[0].T + self.head[1]


def _imputes(model: Any) -> bool:
    """Whether it is a network of `fit` that imputes missing values. A subclass may do more."""
    return type(model) is Classifier and model.schema.nullable


def filled(victim: Victim, encoded: Tensor) -> Tensor:
    """Encoded rows as the traced network sees them. A user's own network can only ignore a missing value."""
    model = victim.classifier
    return model.filled(encoded) if _imputes(model) else encoded.nan_to_num(0)


def traced(victim: Victim, row: Tensor) -> Trace:
    """The operations that the victim runs on a `filled` row, `(1, width)`."""
    model = victim.classifier
    # A missing value never moves, so the solver is given its imputed value.
    function = (lambda x: model.network(model.scaled(x))) if _imputes(model) else model
    return Trace(function, row.to(victim.dtype))


def network_of(trace: Trace, offset: float) -> Network:
    """The matrices, with `offset` on the last logit. They come from forward runs: gradients miss what is detached."""
    sizes = [node.meta["val"].numel() for node in (trace.source, *trace.relus)]
    if (units := sum(sizes[1:])) > MAX_UNITS:
        raise NotReluError(f"has {units:,} units, past the limit of {MAX_UNITS:,}")
    positions = torch.arange(sum(sizes), device=trace.source.meta["val"].device)

    def affine(position: Tensor) -> Tensor:
        """The units' inputs and the logits, where every value is 0 but the one at `position`."""
        parts = ((positions == position).double() * LONG_STEP).split(sizes)
        given = zip((trace.source, *trace.relus), parts, strict=True)
        values = {node: part.view(node.meta["val"].shape) for node, part in given}
        for node in trace.steps:
            if node not in values:
                values[node] = trace.apply(node, values)
        logits = values[trace.result].flatten()
        inputs = [values[node.all_input_nodes[0]].flatten() for node in trace.relus]
        return torch.cat([*inputs, logits.new_zeros(int(len(logits) == 1)), logits])

    biases = affine(positions.new_tensor(-1))
    weights = (torch.vmap(affine, out_dims=1, chunk_size=256)(positions) - biases[:, None]) / LONG_STEP
    if not weights.isfinite().all():
        raise NotReluError("has weights that are not finite")
    biases[-1] += offset
    layers = [slice(*ends) for ends in pairwise(accumulate(sizes))]
    return Network(weights.cpu().numpy(), biases.cpu().numpy(), sizes[0], layers)


def check_agreement(network: Network, victim: Victim, points: Tensor, tolerance: float) -> None:
    """Refuse a victim whose scores on the encoded `points` are not the network's logits."""
    theirs, ours = (
        # A tiny probability has lost its logit.
        np.maximum(x - x.max(1, keepdims=True), -np.inf if victim.regresses else -30)
        for x in (victim(points).cpu().numpy(), network.logits(filled(victim, points).cpu().numpy()))
    )
    if not np.abs(theirs - ours).max() <= tolerance:
        raise NotReluError("returns something other than the logits of its linear layers and ReLUs")
