"""When a row counts as broken, and how far the model's scores are from that."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from advbook.core.checks import NonNegative, Settings


@dataclass(frozen=True)
class Criterion(ABC):
    """What an attack must achieve on each of some rows. The methods, the solver and the re-check all ask it.

    A row is broken by reaching any one of its *goals*, such as one of the wrong classes. `reference` has
    what each row is judged against, such as its label. `scores` are a victim's, `(rows, outputs)`.
    """

    reference: Tensor

    @abstractmethod
    def met(self, decisions: Tensor) -> Tensor:
        """Where the victim's `decisions` break their rows. It alone decides success: margins only guide."""

    @abstractmethod
    def goal_margins(self, scores: Tensor) -> Tensor:
        """`(rows, goals)`, negative where a goal is reached. Proofs need it to be affine in the scores."""

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, reference=self.reference[rows])

    def margins(self, scores: Tensor) -> Tensor:
        """Each row's margin to its nearest goal."""
        return self.goal_margins(scores).amin(1)

    def affine_margins(self, scores: Tensor) -> Iterator[tuple[np.ndarray, float]]:
        """One row's margin to each goal as `factors @ scores + offset`, from the goal that is nearest at `scores`."""
        zeros = torch.zeros_like(scores, requires_grad=True)
        with torch.enable_grad():
            offsets = self.goal_margins(zeros)[0].unbind()
        for goal in self.goal_margins(scores)[0].argsort(stable=True).tolist():
            (factors,) = torch.autograd.grad(offsets[goal], zeros, retain_graph=True)
            yield factors[0].cpu().numpy(), offsets[goal].item()

    def loss(self, scores: Tensor) -> Tensor:
        """What the published gradient attacks maximise, for each row."""
        return -self.margins(scores)


class Misclassified(Criterion):
    """The model decides on any class but `reference`, the true class's position. Each other class is a goal."""

    def met(self, decisions: Tensor) -> Tensor:
        return (decisions != self.reference) & (decisions >= 0)

    def goal_margins(self, scores: Tensor) -> Tensor:
        labels, goals = self.reference[:, None], torch.arange(scores.shape[1] - 1, device=scores.device)
        true, wrong = scores.gather(1, labels), scores.gather(1, goals + (goals >= labels))
        return (true - wrong).masked_fill(true.isinf() & (true == wrong), 0)  # two equal infinities tie

    def loss(self, scores: Tensor) -> Tensor:
        return functional.cross_entropy(scores, self.reference, reduction="none")


@dataclass(frozen=True)
class Passes(Criterion):
    """A prediction passes one of the levels `reference`, `(rows, goals)`: upwards where its sign is 1, else downwards.

    A regressor's scores are 0 and its prediction.
    """

    signs: Tensor

    def met(self, decisions: Tensor) -> Tensor:
        return (self.signs * (decisions[..., None] - self.reference) > 0).any(-1) & decisions.isfinite()

    def goal_margins(self, scores: Tensor) -> Tensor:
        return self.signs * (self.reference - scores.diff())


@dataclass(frozen=True)
class Shift(Settings):
    """For a regressor, in place of the labels: a row is broken if its prediction moves by more than an amount.

    Args:
        by: The amount, in the prediction's units.
        share: This share of the size of the row's own prediction is added to the amount.
        direction: `"up"`, `"down"` or `"either"`.
    """

    by: NonNegative = 0.0
    share: NonNegative = 0.0
    direction: Literal["up", "down", "either"] = "either"

    def criterion(self, predictions: Tensor) -> Passes:
        """That of rows with these predictions."""
        signs = predictions.new_tensor({"up": [1], "down": [-1], "either": [1, -1]}[self.direction])
        return Passes(
            predictions[:, None] + signs * (self.by + self.share * predictions.abs())[:, None], signs
        )
