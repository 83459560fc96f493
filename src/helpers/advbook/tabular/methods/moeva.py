"""The genetic attack MOEVA, with the populations of many rows in one tensor, and CAA."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
from pydantic import InstanceOf
from torch import Tensor
from torch.nn import functional

from advbook.core.checks import Count, Settings
from advbook.tabular.methods.pareto import survivors
from advbook.tabular.methods.penalised import CAPGD
from advbook.tabular.schema import limits
from advbook.tabular.search.state import Search, distance

CROSSOVER_RATE, ETA = 0.9, 20


@dataclass(frozen=True)
class MOEVA(Settings):
    """Evolves each row towards a low true-class probability, distance and penalty (Simonetto et al., 2022).

    Offspring come from two-point crossover and polynomial mutation, and are repaired. It needs no gradients.

    Args:
        population: How many points of a row survive each generation.
        offspring: How many are born in each.
        generations: How many there are at most. A row stops at its first success.
    """

    needs_gradients: ClassVar[bool] = False
    population: Count = 203
    offspring: Count = 100
    generations: Count = 100

    def run(self, search: Search) -> None:
        genes = search.layout.mutable.clone()
        genes[[definition.target for definition in search.schema.definitions]] = False
        if genes.any():
            for rows in search.batches(self.offspring):
                self._evolve(search, rows, genes)

    def _evolve(self, search: Search, rows: Tensor, genes: Tensor) -> None:
        # Individuals never move in `pool`. Each row's `order` lists the survivors, then the free places.
        size = self.population + self.offspring
        pool = search.clean[rows, None].repeat(1, size, 1)
        objectives = _objectives(search, rows, pool[:, :1]).repeat(1, size, 1)
        order = torch.arange(size, device=rows.device).repeat(len(rows), 1)
        for generation in range(self.generations):
            each = torch.arange(len(rows), device=rows.device)[:, None]
            draws = search.uniform(rows, ("mating", generation), self.offspring, 5)
            parents = order[each[..., None], (draws[..., :2] * self.population).long()]
            mothers, fathers = (pool[each, places] for places in parents.unbind(-1))
            children = _crossed(search, mothers, fathers, draws[..., 2:])
            _mutate(search, rows, children, genes, generation)
            if search.schema.nullable:
                children.masked_fill_(search.clean[rows, None].isnan(), torch.nan)
            if search.schema.limited:
                children = limits.clamped(search.schema, children, search.clean[rows, None])
            children = search.schema.repair(children)
            free = order[:, self.population :]
            pool[each, free], objectives[each, free] = children, _objectives(search, rows, children)
            order = torch.from_numpy(survivors(objectives.cpu().numpy())).to(rows.device)
            if not (left := ~search.broken[rows]).all():
                rows, pool, objectives, order = rows[left], pool[left], objectives[left], order[left]
                if not len(rows):
                    return


def _objectives(search: Search, rows: Tensor, points: Tensor) -> Tensor:
    owners = rows.repeat_interleave(points.shape[1])
    margins = search.criterion[owners].goal_margins(search.offer(owners, points.flatten(0, 1)))
    # The true class's log odds, which order points as its probability does, and do not round to 1.
    odds = -(-margins).logsumexp(1).view(points.shape[:2])
    far = distance(search.schema, search.ball, points, search.clean[rows, None])
    return torch.stack([odds, far, search.schema.penalty(points)], -1).float().nan_to_num(1e30, 1e30, -1e30)


def _crossed(search: Search, mothers: Tensor, fathers: Tensor, draws: Tensor) -> Tensor:
    """Each child has its father's features between two cuts, and its mother's elsewhere."""
    cuts = draws[..., :2] * (len(search.schema.features) + 1) * (draws[..., 2:] < CROSSOVER_RATE)
    owner = search.layout.owner.float() + 1
    return torch.where((owner <= cuts[..., :1]) ^ (owner <= cuts[..., 1:]), fathers, mothers)


def _mutate(search: Search, rows: Tensor, children: Tensor, genes: Tensor, generation: int) -> None:
    """Change one gene of each child on average, in place."""
    layout = search.layout
    draws = search.uniform(rows, ("mutation", generation), children.shape[1], search.schema.width)
    draws *= len(layout.owner[genes].unique())  # below 1 a gene mutates, and its draw is again uniform
    numeric = genes.clone()
    for place in search.schema.categories:
        numeric[place] = False
        if genes[place.start]:
            draw, count = draws[..., place.start], place.stop - place.start
            values = (draw[draw < 1] * count).long()
            children[..., place][draw < 1] = functional.one_hot(values, count).double()
    chosen = (draws < numeric).nonzero(as_tuple=True)
    column, u, value = chosen[2], draws[chosen].double(), children[chosen]
    # Half a unit beyond each bound gives an integer's end values their fair share.
    low, high = (layout.low - 0.5 * layout.whole)[column], (layout.high + 0.5 * layout.whole)[column]
    span, down = (high - low).clamp_min(1e-300), u < 0.5
    room, u = torch.where(down, value - low, high - value) / span, torch.where(down, u, 1 - u)
    step = span * (1 - (2 * u + (1 - 2 * u) * (1 - room) ** (ETA + 1)) ** (1 / (ETA + 1)))
    value = value + torch.where(down, -step, step)
    value = torch.where(layout.whole[column], value.round(), value)
    children[chosen] = value.clamp(layout.low[column], layout.high[column])


@dataclass(frozen=True)
class CAA(Settings):
    """The Constrained Adaptive Attack: CAPGD, then MOEVA on the rows left (Simonetto et al., 2024).

    Args:
        gradient: The first attack, which is skipped for a classifier without gradients.
        genetic: The second.
    """

    needs_gradients: ClassVar[bool] = False
    gradient: InstanceOf[CAPGD] = field(default_factory=CAPGD)
    genetic: InstanceOf[MOEVA] = field(default_factory=MOEVA)

    def run(self, search: Search) -> None:
        if search.victim.differentiable:
            self.gradient.run(search)
        self.genetic.run(search)
