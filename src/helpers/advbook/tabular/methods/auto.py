"""The default attack: which rows get how many rounds of the searches in `ensemble` and `simple`."""

import copy
from dataclasses import dataclass, field
from typing import ClassVar

import pandas as pd
import torch
from pydantic import InstanceOf
from torch import Tensor

from advbook.core.checks import Count, Settings
from advbook.core.seeds import stream
from advbook.tabular.exact.trees import Limits, solve
from advbook.tabular.methods.ensemble import CLOSE, STEPS, Ensemble, round_queries
from advbook.tabular.methods.simple import Borrow, Corners, Switches
from advbook.tabular.models.classifier import Classifier
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Search
from advbook.tabular.trees.annealing import anneal
from advbook.tabular.trees.reading import has_trees

LEAVES, PROGRAMS, NODES = 500, 10, 20  # the solver's `Limits` for one row of a tree ensemble
MORE_ROUNDS = 8
FEW_RESTARTS, RESTARTS = 2, 8  # of `Borrow`, for a row whose loss gradients do not predict
FLAT = 100  # a margin is flat if it is this many times what a round has removed from it
ROUGH = 0.35  # a loss is rough, and gets more rounds, if gradients mispredict this share of its changes


@dataclass(frozen=True)
class Auto(Settings):
    """The default attack. It searches among valid rows, with integers and categories kept discrete.

    If it can read the classifier's trees, it first anneals over their thresholds and gives the solver a little
    work. Only the rows that those neither break nor prove safe get the rounds below.

    A round has up to four searches, each on the rows that the last one left.

    1. PGD from several starts, with each gradient taken at the point's projection onto the valid rows.
    2. The same on finite differences over wide steps, which masked gradients cannot mislead.
    3. Evolution from the best point of the round.
    4. In L2 without gradients, budget reallocation between features, which finds the thresholds of trees.

    The search leaves a row after one round only if its margin is still well above zero and gradients have
    predicted its loss well. Otherwise it gets eight more. In L-infinity a row that came near also gets
    long PGD runs and a long evolution, since a box has many corners that are almost the best.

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
        if has_trees(search):
            anneal(search, self.effort)
            solve(search, Limits(leaves=LEAVES, programs=PROGRAMS * self.effort, nodes=NODES * self.effort))
            search.among(~search.safe, self._query)
        else:
            self._query(search)

    def _query(self, search: Search) -> None:
        """The searches that need nothing but the classifier's answers."""
        ensemble = Ensemble(search)
        if not ensemble.lattice.free.any():
            return
        for rows in search.batches(1) if search.victim.differentiable else ():
            ensemble.pgd(rows, range(1), STEPS, ensemble.gradient)
        ensemble.round(0)
        smooth = ensemble.mispredicted < ROUGH * ensemble.variation
        promising = ~smooth | ensemble.near(CLOSE)
        far = ensemble.near(FLAT) & ~ensemble.near(1)  # the margin responds, and half of it is left
        restarts = torch.where(smooth, 1, torch.where(far, FEW_RESTARTS, RESTARTS))
        for repeat in range(1, self.effort + 1):
            _more_rounds(search, promising, MORE_ROUNDS, repeat)
            if repeat > 1:
                _more_rounds(search, ~promising, 1, repeat)
            if search.victim.has_gradients and not ensemble.lattice.euclidean:
                ensemble.intensify(repeat)
            if type(search.victim.classifier) is not Classifier or not search.victim.has_gradients:
                self._simple_attacks(search, restarts, repeat)

    def _simple_attacks(self, search: Search, restarts: Tensor, repeat: int) -> None:
        """The first repeat has the caller's seed, so it finds all that each simple attacker finds alone."""
        search = copy.copy(search)  # it shares the tensors that record what is found
        search.seed = int(search.seed) ^ (repeat - 1) << 40
        Corners().run(search)
        Switches().run(search)
        Borrow(self.donors).run(search, restarts)

    def most_queries(self, schema: Schema, norm: str) -> int:
        """The most queries to a classifier without gradients, for one row at one budget."""
        simple = Corners().count + Switches().most_queries(schema)
        simple += Borrow(self.donors).most_queries(RESTARTS)
        return self.effort * ((1 + MORE_ROUNDS) * round_queries(schema, norm) + simple)


def _more_rounds(search: Search, among: Tensor, count: int, repeat: int) -> None:
    """Independent rounds side by side, on copies of each row: few rows are left, so batches have room."""
    for rows in search.batches(count, among):
        owners = rows.repeat_interleave(count)
        copies = search.of(owners.cpu().numpy())
        for each in range(count):
            copies.keys[each::count] = stream(copies.keys[each::count], 0, "round", repeat, each)
        Ensemble(copies).round(repeat)
        search.offer(owners, copies.found)
