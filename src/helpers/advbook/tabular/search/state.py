"""The state that every method works on: some rows, one budget, and the best point found for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core import seeds
from advbook.core.budgets import Ball
from advbook.core.errors import InputError
from advbook.tabular.criteria import Criterion
from advbook.tabular.schema import limits
from advbook.tabular.schema.features import REACH
from advbook.tabular.schema.schema import Schema
from advbook.tabular.victims import Victim

BATCH_VALUES = 2**19  # numbers in one batch of candidates, which bounds the memory of every method
MARGIN = 1e-4  # a proof keeps the criterion's margin above this: 100 times the solver's tolerance
ROUNDING = 1 + 1e-12  # lets a move of exactly the budget, such as three steps of 0.1, count as within it


def batch_size(schema: Schema) -> int:
    """How many points make one batch."""
    return BATCH_VALUES // max(schema.width, 64)


def distance(schema: Schema, ball: Ball, points: Tensor, clean: Tensor) -> Tensor:
    """The norm of the change, with each encoded column divided by its scale."""
    return ball.size(schema.change(points, clean) / schema.layout(points.device).scale)


def useful_radius(schema: Schema, ball: Ball, epsilon: float) -> float:
    """`epsilon`, capped near the distance across the bounds: more would only make every step too long."""
    layout = schema.layout(torch.device("cpu"))
    radius = min(epsilon, 1.02 * float(distance(schema, ball, layout.high, layout.low)))
    if radius and not 1 / REACH <= radius <= REACH:
        raise InputError(f"A budget in epsilons must be 0, or between 1e-15 and 1e15, not {epsilon:g}.")
    return radius


def admissible(schema: Schema, ball: Ball, radius: float, points: Tensor, clean: Tensor) -> Tensor:
    """Which points are valid rows within the budget and the limits, with immutable and missing values intact."""
    intact = (points == clean) | schema.layout(points.device).mutable
    if schema.nullable:
        intact = torch.where(clean.isnan(), points.isnan(), intact & ~points.isnan())
    within = distance(schema, ball, points, clean) <= radius * ROUNDING
    if schema.limited:
        within &= limits.kept(schema, points, clean)
    return schema.valid(points) & intact.all(-1) & within


@dataclass
class Search:
    """Valid rows `clean`, `(rows, width)`, that do not meet the `criterion`, and what has been found for them.

    A row keeps its first success, so a method may drop it at any time after that.
    """

    victim: Victim
    schema: Schema
    ball: Ball
    radius: float
    clean: Tensor
    criterion: Criterion
    keys: np.ndarray  # of each row's random numbers
    seed: int
    update_bar: Callable[[int], object]  # called with 0 to keep the progress bar alive
    found: Tensor = field(init=False)
    broken: Tensor = field(init=False)
    safe: Tensor = field(init=False)  # set by a method that proves that there is nothing to find
    bound: Tensor = field(init=False)  # set by a bisection: the tightest that it proved

    def __post_init__(self) -> None:
        self.found = self.clean.clone()
        self.broken = torch.zeros_like(self.clean[:, 0], dtype=torch.bool)
        self.safe, self.bound = torch.zeros_like(self.broken), torch.zeros_like(self.clean[:, 0])
        self.layout = self.schema.layout(self.clean.device)

    def of(self, rows: np.ndarray) -> "Search":
        """A new search, with nothing found yet, over the rows at these positions."""
        return replace(self, clean=self.clean[rows], criterion=self.criterion[rows], keys=self.keys[rows])

    def among(self, wanted: Tensor, run: Callable[["Search"], None]) -> None:
        """Let `run` search the unbroken rows that are `wanted`, and keep what it finds."""
        if len(rows := (wanted & ~self.broken).nonzero()[:, 0]):
            run(part := self.of(rows.cpu().numpy()))
            self.found[rows], self.broken[rows], self.safe[rows] = part.found, part.broken, part.safe

    def box(self) -> tuple[Tensor, Tensor]:
        """For each row and encoded column, the least and the greatest value that the re-check would admit."""
        layout, (low, high) = self.layout, limits.bounds(self.schema, self.clean)
        reach = self.radius * ROUNDING**2 * layout.scale * layout.mutable
        low, high = (self.clean - reach).maximum(low), (self.clean + reach).minimum(high)
        return low.ceil().where(layout.whole, low), high.floor().where(layout.whole, high)

    def capacity(self, candidates: int) -> int:
        """How many rows fit in a batch, with `candidates` points for each."""
        return max(1, batch_size(self.schema) // candidates)

    def batches(self, candidates: int, among: Tensor | bool = True) -> Iterator[Tensor]:
        """The positions of the unbroken rows, few enough at a time to hold `candidates` points for each."""
        waiting = (~self.broken & among).nonzero()[:, 0]
        if len(waiting):
            yield from waiting.chunk(-(-len(waiting) // self.capacity(candidates)))

    def uniform(
        self, rows: Tensor, purpose: tuple[object, ...], *shape: int, copy: Tensor | None = None
    ) -> Tensor:
        """Each row's own random numbers for `purpose`, `(rows, *shape)`, as float32.

        Where a row is listed several times, `copy` numbers its entries, and each gets other numbers.
        """
        keys = seeds.stream(self.keys[rows.cpu().numpy()], self.seed, *purpose)
        if copy is not None:
            keys ^= pd.util.hash_array(copy.cpu().numpy())
        return seeds.uniform(keys, *shape).to(self.clean.device)

    def offer(self, owners: Tensor, points: Tensor) -> Tensor:
        """Score encoded `points`, and record each row's first success. `owners` has their rows, in rising order."""
        self.update_bar(0)
        scores = self.victim(points)
        met = self.criterion[owners].met(self.victim.decisions(scores))
        if len(new := (met & ~self.broken[owners]).nonzero()[:, 0]):
            owners, points = owners[new], points.detach()[new]
            passed = admissible(self.schema, self.ball, self.radius, points, self.clean[owners])
            won, counts = owners[passed].unique_consecutive(return_counts=True)
            self.found[won], self.broken[won] = points[passed][counts.cumsum(0) - counts], True
        return scores


class Method(Protocol):
    """An attack. It proposes points with `search.offer`, and never decides what counts as a success."""

    @property
    def needs_gradients(self) -> bool: ...

    def run(self, search: Search) -> None: ...
