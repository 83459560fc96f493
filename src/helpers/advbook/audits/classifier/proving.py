"""The attack on a tree ensemble that the audit can read, which decides most rows exactly."""

from dataclasses import dataclass

from advbook.tabular import Auto
from advbook.tabular.exact.trees import Limits, solve
from advbook.tabular.search.state import Search
from advbook.tabular.trees.annealing import anneal
from advbook.tabular.trees.reading import has_trees

LEAVES, PROGRAMS, NODES = 2000, 10, 200  # the solver's `Limits` for one row and budget


@dataclass(frozen=True)
class Proving(Auto):
    """`Auto`, after more work of the solver. No clock limits it, so the verdict is the same on any machine."""

    def run(self, search: Search) -> None:
        if has_trees(search):
            anneal(search, self.effort)
            solve(search, Limits(leaves=LEAVES, programs=PROGRAMS * self.effort, nodes=NODES * self.effort))
        search.among(~search.safe, super().run)
