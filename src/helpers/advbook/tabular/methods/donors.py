"""Rows to borrow values from, each with the class that the classifier gives it."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core import seeds
from advbook.core.errors import InputError
from advbook.tabular.methods.candidates import random_shares
from advbook.tabular.search.state import Search, batch_size

RANDOM_ROWS, MOST_GIVEN = 8192, 20_000
RANDOM_VALUES = 2**22  # in all the random rows, so that a wide schema gets fewer
MOST_KEPT = 512  # of each class, from each of the two sources
UNKNOWN = -1  # the decision on a donor that the classifier refuses


class Donors:
    """Random valid rows of the whole schema, and a sample of those `given`. The attacked rows play no part."""

    def __init__(self, search: Search, given: pd.DataFrame | None) -> None:
        self.search = search
        count = min(RANDOM_ROWS, RANDOM_VALUES // search.schema.width)
        sources = [self._random_rows(pd.util.hash_array(np.arange(count)))]
        sources += [] if given is None else [self._sampled(given)]
        self.rows, self.decisions = map(torch.cat, zip(*map(self._classified, sources), strict=True))

    @staticmethod
    def most_queries(given: pd.DataFrame | None) -> int:
        """The most queries that it takes to learn their classes, once for all the attacked rows."""
        return RANDOM_ROWS + (0 if given is None else min(len(given), MOST_GIVEN))

    def changes(self, rows: Tensor, count: int, restart: int) -> Tensor:
        """The scaled changes from `rows` to at most `count` near donors, those that meet the criterion first."""
        search, clean, layout = self.search, self.search.clean[rows], self.search.layout
        own, theirs = ((x - layout.low).nan_to_num(0) / layout.scale for x in (clean, self.rows))
        distances = torch.cdist(own, theirs) * (1 + search.uniform(rows, ("donors", restart), len(theirs)))
        useful = search.criterion[rows[:, None]].met(self.decisions) | (self.decisions == UNKNOWN)
        distances.masked_fill_(~useful, torch.inf)
        nearest = distances.argsort(dim=1, stable=True)[:, :count]
        return (search.schema.change(self.rows[nearest], clean[:, None]) / layout.scale).float()

    def _random_rows(self, keys: np.ndarray) -> Tensor:
        """One for each key, on the CPU. They range from uniform to having every value at a bound."""
        schema = self.search.schema
        draws = seeds.uniform(seeds.stream(keys, self.search.seed, "donors"), 1 + schema.width).double()
        layout = schema.layout(draws.device)
        shares = random_shares(schema, draws[:, 1:], (2 * draws[:, :1] - 0.5).clamp(0, 1))
        rows = torch.lerp(layout.low, layout.high, shares)
        return torch.where(layout.whole, rows.round(), rows)

    def _sampled(self, given: pd.DataFrame) -> Tensor:
        """The valid rows in a random order. Missing values are filled, since the classifier may not take them."""
        try:
            rows = self.search.schema.encode(given, torch.float64)
        except InputError as error:
            raise InputError(f"The donors do not fit the schema. {error}") from None
        rows = rows[self.search.schema.valid(rows)]
        keys = seeds.row_keys(pd.DataFrame(rows.numpy()))
        draws = seeds.uniform(seeds.stream(keys, self.search.seed, "sample")).numpy()
        chosen = np.lexsort([keys, draws])[:MOST_GIVEN]
        rows = rows[torch.from_numpy(chosen)]
        return rows.where(~rows.isnan(), self._random_rows(keys[chosen]))

    def _classified(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The first valid rows of each class, and their classes."""
        search = self.search
        rows = search.schema.repair(rows).to(search.clean.device)
        rows = rows[search.schema.valid(rows)]
        parts = [self._decisions(part) for part in rows.split(batch_size(search.schema)) if len(part)]
        classes = torch.cat([rows.new_zeros(0, dtype=torch.long), *parts])
        groups = pd.Series(classes.cpu().numpy())
        kept = torch.from_numpy(groups.groupby(groups).cumcount().to_numpy() < MOST_KEPT).to(rows.device)
        return rows[kept], classes[kept]

    def _decisions(self, rows: Tensor) -> Tensor:
        """Their classes, or `UNKNOWN` for all if the classifier refuses them. Those are still borrowed from.

        A donor may have values that no attack can reach, in an immutable feature, so a refusal is no fault.
        """
        victim = self.search.victim
        try:
            return victim.decisions(victim(rows).nan_to_num(torch.inf))
        except InputError:
            if victim.answers(rows):
                raise
            return torch.full_like(rows[:, 0], UNKNOWN, dtype=torch.long)
