"""The default attack: which rows get how many rounds of the searches in `hunt` and `simple`."""

import copy
from dataclasses import dataclass, field
from typing import ClassVar

import pandas as pd
import torch
from pydantic import InstanceOf
from torch import Tensor

from advbook.core.checks import Count, Settings
from advbook.core.seeds import stream
from advbook.tabular.methods import ensemble as sizes
from advbook.tabular.methods import reallocation as ladder
from advbook.tabular.methods.ensemble import CLOSE, STEPS, Hunt
from advbook.tabular.methods.simple import Borrow, Corners, Switches
from advbook.tabular.models.classifier import Classifier
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Search

MORE_ROUNDS = 8
FEW_RESTARTS, RESTARTS = 2, 8  # of `Borrow`, for a row whose loss gradients do not predict
FLAT = 100  # a margin is flat if it is this many times what a round has removed from it
SURPRISE = 0.35  # a row deserves more rounds if gradients mispredict this share of the changes in its loss


@dataclass(frozen=True)
class Auto(Settings):
    """The default attack. It searches among valid rows, with integers and categories kept discrete.

    A round has up to four searches, each on the rows that the last one left.

    1. Gradient descent from several starts, with each gradient taken at the rounded, repaired point.
    2. The same descent on differences over wide steps, which masked gradients cannot mislead.
    3. Evolution from the best point of the round.
    4. In L2 without gradients, trades of budget between features, which find the thresholds of trees.

    A row is given up after one round only if its margin is still well above zero and gradients have
    predicted its loss well. Otherwise it gets eight more. In L-infinity a row that came near also gets
    long descents and a long evolution, since a box has many corners that are almost the best.

    `Corners`, `Switches` and `Borrow` follow, for every classifier but a `Classifier` with gradients, whose
    layers are known to be continuous. Where gradients do not predict the loss, `Borrow` runs twice, or eight
    times if the margin is flat or has lost half its size.

    Args:
        effort: Multiplies the length of the search.
        donors: Rows for `Borrow`, such as the whole table. Those that are not valid are skipped.
    """

    needs_gradients: ClassVar[bool] = False
    effort: Count = 1
    donors: InstanceOf[pd.DataFrame] | None = field(default=None, repr=False, compare=False)

    def run(self, search: Search) -> None:
        hunt = Hunt(search)
        if not hunt.lattice.free.any():
            return
        for rows in search.batches(1) if search.victim.differentiable else ():
            hunt.descend(rows, range(1), STEPS, hunt.gradient)
        hunt.round(0)
        smooth = hunt.mispredicted < SURPRISE * hunt.travelled
        doubtful = ~smooth | hunt.near(CLOSE)
        far = hunt.near(FLAT) & ~hunt.near(1)  # the margin responds, and half of it is left
        restarts = torch.where(smooth, 1, torch.where(far, FEW_RESTARTS, RESTARTS))
        for wave in range(1, self.effort + 1):
            _more_rounds(search, doubtful, MORE_ROUNDS, wave)
            if wave > 1:
                _more_rounds(search, ~doubtful, 1, wave)
            if search.victim.has_gradients and not hunt.lattice.euclidean:
                hunt.insist(wave)
            if type(search.victim.classifier) is not Classifier or not search.victim.has_gradients:
                self._simple_attacks(search, restarts, wave)

    def _simple_attacks(self, search: Search, restarts: Tensor, wave: int) -> None:
        """Wave 1 has the caller's seed, so it finds all that each simple attacker finds alone."""
        search = copy.copy(search)  # it shares the tensors that record what is found
        search.seed = int(search.seed) ^ (wave - 1) << 40
        Corners().run(search)
        Switches().run(search)
        Borrow(self.donors).run(search, restarts)

    def most_queries(self, schema: Schema, norm: str) -> int:
        """How often it can ask a classifier without gradients about one row at one budget."""
        columns = sum(feature.mutable for feature in schema.owners)
        differences = sizes.SECANT_STEPS + (2 * STEPS if schema.rules and norm == "linf" else 0)
        trades = sum(count for _, count in sizes.TRADING) if norm == "l2" else 0
        a_round = (sizes.STARTS + 1) * STEPS + sizes.GENERATIONS * sizes.OFFSPRING + 3
        a_round += differences * (1 + 2 * columns) + trades * (ladder.OFFERS + ladder.RUNGS * columns)
        simple = Corners().count + Switches().most_queries(schema)
        simple += Borrow(self.donors).most_queries(RESTARTS)
        return self.effort * ((1 + MORE_ROUNDS) * a_round + simple)


def _more_rounds(search: Search, among: Tensor, count: int, wave: int) -> None:
    """Independent rounds side by side, on copies of each row: few rows are left, so batches have room."""
    for rows in search.batches(count, among):
        owners = rows.repeat_interleave(count)
        copies = search.of(owners.cpu().numpy())
        for each in range(count):
            copies.keys[each::count] = stream(copies.keys[each::count], 0, "round", wave, each)
        Hunt(copies).round(wave)
        search.offer(owners, copies.found)
