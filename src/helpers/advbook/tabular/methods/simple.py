"""Simple attackers. They read only the predicted class, so a flat or rough score cannot mislead them."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import pandas as pd
import torch
from pydantic import Field, InstanceOf
from torch import Tensor
from torch.nn import functional

from advbook.core.budgets import L2
from advbook.core.checks import Count, Settings
from advbook.tabular.methods import boundary
from advbook.tabular.methods.candidates import Candidates, random_shares
from advbook.tabular.methods.donors import Donors
from advbook.tabular.methods.special_values import SPECIAL_VALUES, special_values
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Search, batch_size

REACH = 3  # a borrowed value may start this many budgets away
BORROWED = 32  # donors among the points that a population is chosen from


@dataclass(frozen=True)
class Corners(Settings):
    """Random corners: each feature moves up or down by the whole budget. In L2 a random few share it.

    Args:
        count: How many it tries for each row.
    """

    needs_gradients: ClassVar[bool] = False
    count: Count = 64

    def run(self, search: Search) -> None:
        candidates, width = Candidates(search), search.schema.width
        for rows in search.batches(self.count):
            draws = search.uniform(rows, ("corners",), self.count, 2 * width + 1)
            signs = (2 * random_shares(search.schema, draws[..., :width], 1) - 1) * candidates.lattice.free
            if isinstance(search.ball, L2):
                signs *= draws[..., width:-1] < width ** -draws[..., -1:]
            candidates.tried(rows, search.radius * search.ball.steepest(signs))


@dataclass(frozen=True)
class Switches(Settings):
    """One feature at a time: each other value of a category or a flag, and several values of a number.

    A number also takes the nearest round values, and the nearest of the row's other numbers.

    Args:
        values: How many a number takes: the two farthest in the budget, and others spread between them.
    """

    needs_gradients: ClassVar[bool] = False
    values: Annotated[Count, Field(ge=2)] = 4

    def run(self, search: Search) -> None:
        candidates, width = Candidates(search, reach=1), search.schema.width
        lattice = candidates.lattice
        for rows in search.batches(self.values + SPECIAL_VALUES):
            draws = search.uniform(rows, ("switches",), width, 1)
            shares = (torch.arange(self.values, device=rows.device) - draws) / max(self.values - 2, 1)
            low, high = lattice.low[rows, :, None], lattice.high[rows, :, None]
            steps = (low + (shares * (high - low + 1)).floor()).clamp(low, high)
            new = (steps != 0) & (steps.diff(prepend=low - 1) != 0)
            special = special_values(lattice[rows])
            to_special = ((special - search.clean[rows, :, None]) / lattice.step[:, None]).round().float()
            new = torch.cat([new, (to_special != 0) & (low <= to_special) & (to_special <= high)], -1)
            steps = torch.cat([steps, to_special], -1)
            special = functional.pad(special, (self.values, 0), value=torch.nan)
            for part in new.nonzero().split(batch_size(search.schema)) if new.any() else ():
                row, column, value = part.T
                sizes = steps[row, column, value] * candidates.cost[column]
                changes = functional.one_hot(column, width) * sizes[:, None]
                candidates.tried(rows[row], changes[:, None], aims=special[row, :, value])

    def most_queries(self, schema: Schema) -> int:
        """The most queries for one row at one budget."""
        return sum(1 if f.values else self.values + SPECIAL_VALUES for f in schema.owners if f.mutable)


@dataclass(frozen=True)
class Borrow(Settings):
    """Takes the values of rows that get another class, and shrinks the change until it fits the budget.

    Args:
        donors: Rows to borrow from, such as the whole table. Those that are not valid are skipped. Random
            valid rows are always among the donors.
    """

    needs_gradients: ClassVar[bool] = False
    donors: InstanceOf[pd.DataFrame] | None = field(default=None, repr=False, compare=False)

    def run(self, search: Search, restarts: Tensor | int = 1) -> None:
        """`restarts` says how many populations each row gets. The first is the same however many there are.

        A row with several gets as many again if none found a point of another class to start from.
        """
        candidates = Candidates(search, REACH)
        if search.broken.all() or not candidates.lattice.free.any():
            return
        donors = Donors(search, self.donors)
        counts = torch.zeros_like(search.broken, dtype=torch.long) + restarts
        if self.donors is not None and len(donors.rows):
            candidates.borrowed = donors.rows.T.contiguous().sort().values
        _borrow(candidates, donors, counts, 0)
        _borrow(candidates, donors, counts * (~candidates.ever_fooled & (counts > 1)), 1)

    def most_queries(self, restarts: int = 1) -> int:
        """The most queries for one row at one budget, if no other row shares the donors."""
        an_epoch = boundary.EPOCH * boundary.POPULATION
        a_pass = sum(starts + epochs * an_epoch for starts, epochs in _sizes(restarts))
        return Donors.most_queries(self.donors) + min(restarts, 2) * a_pass


def _borrow(candidates: Candidates, donors: Donors, counts: Tensor, turn: int) -> None:
    """Start and shrink `counts` populations for each row. They have even numbers in turn 0, and odd in 1."""
    search, sizes = candidates.search, _sizes(int(counts.max()))
    positions = torch.arange(len(counts), device=counts.device)
    for group in search.batches(len(sizes), counts > 0):
        populations = boundary.joined(
            _started(candidates, donors, rows, 2 * number + turn, starts)
            for number, (starts, _) in enumerate(sizes)
            for rows in search.batches(starts, torch.isin(positions, group) & (counts > number))
        )
        populations = populations.take(populations.rows.argsort(stable=True))
        boundary.shrink(candidates, populations, counts.new_tensor(sizes)[:, 1].repeat_interleave(2))


def _sizes(restarts: int) -> list[tuple[int, int]]:
    """For each population, how many points it is chosen from and its most epochs. The first is short."""
    return [(64, 10)] + [(512, 20)] * (restarts - 1)


def _started(
    candidates: Candidates, donors: Donors, rows: Tensor, restart: int, starts: int
) -> boundary.Populations:
    """Try donors and random rows, each clamped to a box that is one to `REACH` budgets around the row.

    Clamping a donor keeps it in the leaf of a tree, if the box reaches that leaf at all.
    """
    search = candidates.search
    draws = search.uniform(rows, ("borrow", restart), starts, 3 + 2 * search.schema.width)
    (reach, extreme, density), (values, chosen) = draws[..., :3].split(1, -1), draws[..., 3:].chunk(2, -1)
    reach = search.radius * REACH ** (2 * reach - 1).clamp_min(0)
    low, high = candidates.low[rows, None].maximum(-reach), candidates.high[rows, None].minimum(reach)
    changes = torch.lerp(low, high, random_shares(search.schema, values, extreme.square()))
    changes *= chosen < 0.1 + 2 * density  # nearly half of the random rows leave some columns alone
    borrowed = donors.changes(rows, BORROWED, restart)
    changes[:, : borrowed.shape[1]] = borrowed
    tried = candidates.tried(rows, changes.clamp(low, high), torch.inf)
    return boundary.Populations(rows, torch.full_like(rows, restart), *tried).ranked()
