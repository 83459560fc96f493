"""The published gradient attacks. Each searches as if all features were real, and rounds afterwards."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from advbook.core.checks import Count, NonNegative, Positive, Settings
from advbook.core.errors import InputError
from advbook.tabular.schema import limits
from advbook.tabular.schema.frames import aligned_labels
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Search

MARGIN = 0.99  # of the budget, which leaves the repair some room


class _Relaxation:
    """One batch of rows, as scaled changes `(rows, width)` that need not be whole."""

    def __init__(self, search: Search, rows: Tensor) -> None:
        self.search, self.rows, self.layout = search, rows, search.layout
        self.clean, self.radius = search.clean[rows], MARGIN * search.radius
        self.movable = self.layout.mutable & ~self.clean.isnan()
        ends = limits.bounds(search.schema, self.clean) if search.schema.limited else self.layout[:2]
        self.low, self.high = (self.change(bound) * self.movable for bound in ends)

    def point(self, delta: Tensor) -> Tensor:
        return self.clean + delta * self.layout.scale

    def change(self, point: Tensor) -> Tensor:
        return self.search.schema.change(point, self.clean) / self.layout.scale

    def project(self, delta: Tensor) -> Tensor:
        """The poster's projection P_S: onto the mutable columns, the ball and the bounds."""
        return self.search.ball.project(delta * self.movable, self.radius).clamp(self.low, self.high)

    def repair(self, delta: Tensor) -> Tensor:
        return self.change(self.search.schema.repair(self.point(delta)))

    def ascent(self, delta: Tensor, penalty: bool) -> tuple[Tensor, Tensor]:
        """The poster's loss L′, with or without its penalties, and its gradient on the mutable columns."""
        delta = delta.detach().requires_grad_()
        point = self.point(delta)
        loss = self.search.criterion[self.rows].loss(self.search.victim(point))
        if penalty:
            loss = loss - self.search.schema.penalty(point)
        (gradient,) = torch.autograd.grad(loss.sum(), delta)
        return loss.detach(), gradient.nan_to_num(0, 0, 0) * self.movable

    def offer(self, delta: Tensor) -> None:
        """Round integers towards the clean row, pick each category's largest column, repair, and submit."""
        move = delta * self.layout.scale
        point = self.clean + torch.where(self.layout.whole, (move * (1 + 1e-9)).trunc(), move)
        for place in self.search.schema.categories:
            chosen = (self.clean + move)[:, place].argmax(1)
            point[:, place] = functional.one_hot(chosen, place.stop - place.start)
        point = limits.clamped(self.search.schema, point, self.clean)
        self.search.offer(self.rows, self.search.schema.repair(point))


@dataclass(frozen=True)
class LowProFool(Settings):
    """Gradient steps on the loss less `trade_off * ‖importance ⊙ δ‖` (Ballet et al., 2019).

    It knows no rules.

    Args:
        importance: A weight for each encoded column. `weighted` takes the paper's from labelled data,
            and without it all are equal.
        steps: How many steps it takes.
        rate: The first step's length for a gradient of norm 1. Each later one is 2% shorter.
        trade_off: The weight of the change's visibility against the loss.
    """

    needs_gradients: ClassVar[bool] = True
    importance: Annotated[tuple[NonNegative, ...], Field(strict=False)] | None = None
    steps: Count = 50
    rate: Positive = 0.2
    trade_off: NonNegative = 1.5

    @classmethod
    def weighted(cls, rows: pd.DataFrame, labels: Any, schema: Schema) -> "LowProFool":
        """Weigh each column by its absolute correlation with the label; of several classes, the largest."""
        columns = pd.DataFrame(schema.encode(rows, torch.float64).numpy())
        classes = pd.get_dummies(aligned_labels(labels, rows), dtype=float)
        if classes.shape[1] < 2:
            raise InputError("Correlations with the label need rows of two classes or more.")
        varied = columns.loc[:, columns.std() > 0]
        with np.errstate(invalid="ignore"):  # the rows that have a value may all be of one class
            weights = pd.concat([varied.corrwith(classes[name]).abs() for name in classes], axis=1)
        return cls(tuple(weights.max(axis=1).reindex(columns.columns).fillna(0.0)))

    def run(self, search: Search) -> None:
        width = search.schema.width
        weights = search.clean.new_tensor(self.importance or [1.0] * width)
        if len(weights) != width:
            raise InputError(f"importance has {len(weights)} weights for {width} encoded columns.")
        weights = functional.normalize(weights, dim=0)
        for rows in search.batches(1):
            batch = _Relaxation(search, rows)
            delta = torch.zeros_like(batch.clean)
            for step in range(self.steps):
                visibility = weights * functional.normalize(weights * delta, dim=1)
                gradient = batch.ascent(delta, penalty=False)[1] - self.trade_off * visibility
                delta = batch.project(delta + self.rate * 0.98**step * gradient)
                batch.offer(delta)


@dataclass(frozen=True)
class CPGD(Settings):
    """Projected gradient ascent on the penalised loss (Simonetto et al., 2022).

    Args:
        steps: How many steps it takes.
        step: Each step's length, as a share of the budget. With None it starts at a tenth, and falls
            tenfold after each seventh of the run.
    """

    needs_gradients: ClassVar[bool] = True
    steps: Count = 10
    step: Positive | None = 0.4

    def run(self, search: Search) -> None:
        for rows in search.batches(1):
            batch = _Relaxation(search, rows)
            delta = torch.zeros_like(batch.clean)
            for k in range(self.steps):
                length = (self.step or 0.1 ** (1 + k // max(self.steps // 7, 1))) * batch.radius
                delta = batch.project(delta + length * search.ball.steepest(batch.ascent(delta, True)[1]))
                batch.offer(delta)


def checkpoints(steps: int) -> list[int]:
    """The poster's w_j, from 0: a gap of 22% of the steps, then each 3% shorter, down to 6%."""
    percents, gap = [0], 22
    while percents[-1] + gap <= 100:
        percents.append(percents[-1] + gap)
        gap = max(gap - 3, 6)
    return sorted({math.ceil(percent * steps / 100) for percent in percents})


@dataclass(frozen=True)
class CAPGD(Settings):
    """Constrained Adaptive PGD, the poster's attack (Simonetto et al., 2024).

    Args:
        steps: How many steps it takes from each start.
        starts: The first is the clean row, and the others are random.
        alpha: The weight of the new step against the last. 1 turns the momentum off.
        rho: The step is halved where the loss rose in less than this share of the steps. 0 turns that off.
        penalty: Whether the rules' penalties are taken off the loss.
        repair: Whether each step is repaired, and not only the points that are submitted.
    """

    needs_gradients: ClassVar[bool] = True
    steps: Count = 10
    starts: Count = 2
    alpha: Annotated[Positive, Field(le=1)] = 0.75
    rho: Annotated[NonNegative, Field(le=1)] = 0.75
    penalty: bool = True
    repair: bool = True

    def run(self, search: Search) -> None:
        for start in range(self.starts):
            for rows in search.batches(1):
                batch = _Relaxation(search, rows)
                noise = torch.special.ndtri(search.uniform(rows, ("capgd", start), search.schema.width))
                noise = noise.double() * batch.movable
                direction = noise / search.ball.size(noise).clamp_min(1e-12)[:, None]
                self._ascend(batch, batch.project(direction * (batch.radius if start else 0)))

    def _ascend(self, batch: _Relaxation, delta: Tensor) -> None:
        marks = checkpoints(self.steps)
        gaps = dict(zip(marks[1:], np.diff(marks).tolist(), strict=True))
        loss, gradient = batch.ascent(delta, self.penalty)
        previous, length, rises = delta, torch.full_like(loss, 2 * batch.radius), torch.zeros_like(loss)
        for k in range(1, self.steps + 1):
            z = batch.project(delta + length[:, None] * batch.search.ball.steepest(gradient))
            alpha = self.alpha if k > 1 else 1.0
            blend = delta + alpha * (z - delta) + (1 - alpha) * (delta - previous)
            previous, delta = delta, batch.project(blend)
            delta = batch.repair(delta) if self.repair else delta
            batch.offer(delta)
            last, (loss, gradient) = loss, batch.ascent(delta, self.penalty)
            rises += loss > last
            if k in gaps:
                length = torch.where(rises < self.rho * gaps[k], length / 2, length)
                rises.zero_()
