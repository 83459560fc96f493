"""The solver for tree ensembles, in either norm, as a method of attack."""

import math
import time
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from advbook.tabular.exact.leaves import LeafProgram
from advbook.tabular.exact.program import Infeasible, OutOfTime
from advbook.tabular.schema.expressions import columns_read
from advbook.tabular.schema.limits import clamped
from advbook.tabular.search.lattice import Lattice
from advbook.tabular.search.projection import Projector
from advbook.tabular.search.state import Method, Search, admissible
from advbook.tabular.trees.annealing import anneal
from advbook.tabular.trees.pruning import Goal, Pruned, goals
from advbook.tabular.trees.reading import ensemble_of

SAMPLES = 256  # rows with the leaves of a solution, among which a valid one is looked for
PUNCTUAL = 0.95  # of a row's time goes to HiGHS, which looks at the clock only now and then
NARROWEST = 1e-7  # a range is not split below this share of its first width


@dataclass(frozen=True)
class Limits:
    """On the solver's work for one row. All but `seconds` give the same result on any machine."""

    seconds: float = math.inf
    leaves: float = math.inf  # besides its own: a row that can reach more is not tried
    programs: float = math.inf  # for each goal
    nodes: int = 2**31 - 1  # of branch and bound, for each program


def solve(search: Search, limits: Limits) -> None:
    """Break, or mark as safe, each open row that the solver can decide within the limits."""
    ensemble, (lows, highs) = ensemble_of(search), (end.cpu().numpy() for end in search.box())
    lattice = Lattice(search.schema, search.ball, search.radius, search.clean)
    projector = Projector(lattice)
    for row in (~search.broken & ~search.safe).nonzero()[:, 0].tolist():
        deadline, pruned = (
            time.monotonic() + limits.seconds,
            Pruned(search, row, ensemble, lows[row], highs[row]),
        )
        if len(pruned.leaves) - len(ensemble.roots) <= limits.leaves:
            query = _Query(pruned, lattice, projector, limits, deadline)
            proved = [not search.broken[row] and query.proved(goal) for goal in goals(search, row, ensemble)]
            search.safe[row] = all(proved)
        search.update_bar(0)


@dataclass(frozen=True)
class ExactTrees:
    """Gives each row `seconds` of the solver. With an `attack`, annealing goes before, and that attack after."""

    needs_gradients: ClassVar[bool] = False
    seconds: float
    attack: Method | None

    def run(self, search: Search) -> None:
        if self.attack:
            anneal(search)
        solve(search, Limits(PUNCTUAL * self.seconds))
        if self.attack:
            search.among(~search.safe, self.attack.run)


@dataclass
class _Query:
    """Can a valid row in the box of `whole` reach a goal?"""

    whole: Pruned
    lattice: Lattice
    projector: Projector
    limits: Limits
    deadline: float

    def __post_init__(self) -> None:
        self.search, self.row = self.whole.search, self.whole.row
        self.integer, self.ruled = (
            self.search.layout.whole.cpu().numpy(),
            np.zeros(len(self.whole.clean), bool),
        )
        self.ruled[[k for rule in self.search.schema.rules for k in columns_read(rule.condition)]] = True

    def proved(self, goal: Goal) -> bool:
        """Each solution that is no counterexample is ruled out, until none is left."""
        boxes, harmless, proved, programs = [self.whole], list[np.ndarray](), True, 0
        while boxes:
            if (pruned := boxes.pop()).excludes(goal):
                continue
            if (programs := programs + 1) > self.limits.programs:
                return False
            pruned.describe()
            try:
                if not (
                    solution := LeafProgram(pruned, goal, harmless).solution(self.deadline, self.limits.nodes)
                ):
                    return False
            except Infeasible:
                continue
            except OutOfTime:
                return False
            realised, leaves = self._offer(pruned, *solution), pruned.leaves[pruned.reached(solution[0])]
            if self.search.broken[self.row]:
                return False
            if not realised:  # it breaks a rule that was relaxed, and a smaller box relaxes less
                halves = self._halves(pruned, solution[1])
                boxes, proved = boxes + halves, proved and bool(halves)
                continue
            # The margin is within the tolerance, and the model itself keeps its decision at these leaves.
            boxes, harmless = [*boxes, pruned], [*harmless, leaves]
            tied = abs(goal.constant + goal.values[leaves].sum()) <= goal.room
            if tied and pruned.ensemble.votes[self.whole.leaves].all():  # then so it does at every such tie
                goal = replace(goal, room=-goal.room)
        return proved

    def _offer(self, pruned: Pruned, chosen: np.ndarray, point: np.ndarray) -> bool:
        """Submit rows with the leaves of `chosen`, or close to them. Returns whether a valid one has those leaves."""
        search = self.search
        low, high = pruned.region(chosen, np.bincount(search.layout.owner.cpu(), self.ruled) > 0)
        owners = torch.full((SAMPLES + 2,), self.row, device=search.clean.device)
        # The nearest such row, the solver's, and the solver's with noise of every size in some of its columns.
        draws = search.uniform(owners[:1], ("region",), 2, SAMPLES, len(low))[0].cpu().numpy()
        sizes = np.append([0, 0], np.geomspace(1e-6, 1, SAMPLES - 2))[:, None] * (draws[1] < 0.5)
        points = np.where(self.ruled, point + (2 * draws[0] - 1) * (high - low) * sizes, pruned.clean)
        points[0] = pruned.clean
        points = np.where(self.integer, points.round(), points).clip(low, high)
        if search.schema.max_changed:  # undo the least changes, unless the leaves need them
            points = (
                clamped(search.schema, torch.from_numpy(points), torch.from_numpy(pruned.clean))
                .numpy()
                .clip(low, high)
            )
        rows = search.schema.repair(torch.from_numpy(points).to(search.clean))
        valid = rows[admissible(search.schema, search.ball, search.radius, rows, search.clean[[self.row]])]
        search.offer(
            owners[: len(valid) + 2],
            torch.cat([valid, self.projector.near(self.lattice[owners[:2]], rows[:2])]),
        )
        points = valid.cpu().numpy()
        return not ((points < low) | (points > high)).any(1).all()

    def _halves(self, pruned: Pruned, point: np.ndarray) -> list[Pruned]:
        """The box, split at `point` along the widest column of the rules that it breaks, or else of any rule."""
        point, blame = np.where(self.integer, point.round(), point), 1e-3 * self.ruled
        for rule in self.search.schema.rules:
            if not rule.condition.holds(torch.from_numpy(point).unbind()):
                blame[list(columns_read(rule.condition))] = 1
        with np.errstate(invalid="ignore"):
            widths = (pruned.high - pruned.low) / (self.whole.high - self.whole.low)
        priorities = np.where((widths > NARROWEST) & ~pruned.one_hot, widths * blame, 0)
        if not priorities.any():
            return []
        k, low, high = priorities.argmax(), pruned.low.copy(), pruned.high.copy()
        at = np.clip(point[k], 0.9 * low[k] + 0.1 * high[k], 0.1 * low[k] + 0.9 * high[k])
        high[k], low[k] = (np.floor(at), np.floor(at) + 1) if self.integer[k] else (at, at)
        return [replace(pruned, high=high), replace(pruned, low=low)]
