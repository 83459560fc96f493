"""The changes open to an attacker, counted in whole steps.

A *move* `(rows, width)` counts steps in each encoded column. An integer's step is 1, and a real's is a
millionth of the budget. A category has one step to each other value, and takes at most one. A feature
that an equality defines follows its formula, and its own steps spend the rule's tolerance. A
missing value has no steps, and stays NaN.
"""

import copy
import math

import torch
from torch import Tensor

from advbook.core.budgets import L2, Ball
from advbook.tabular.schema import limits
from advbook.tabular.schema.expressions import Columns
from advbook.tabular.schema.repair import Definition
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import ROUNDING

RESOLUTION = 2**20  # a real's steps in one budget: float32 still counts them exactly
OUT_OF_REACH = 1e30  # how far an undefined formula moves its feature
WITHIN = 1 + 1e-6  # the most that `spent` may be, with room for float32's rounding
NEGLIGIBLE = 1e-4  # a tolerance below this share of the budget is not worth a search
TIERS = (math.inf, 1 / 5, 1 / 40)  # the costliest step, as a share of the budget, that each pass may take


class Lattice:
    """The moves of a batch of rows. `lattice[index]` is the lattice of some of them, or of repeats.

    `cost` is the scaled distance of one step in each column, and `low` and `high` bound each row's moves.
    `ends` bound the values themselves.
    """

    def __init__(self, schema: Schema, ball: Ball, radius: float, clean: Tensor) -> None:
        layout = schema.layout(clean.device)
        self.schema, self.layout, self.ball, self.radius = schema, layout, ball, radius
        self.clean, self.euclidean = clean, isinstance(ball, L2)
        span = (layout.high - layout.low) / layout.scale
        real = ~layout.whole & (span > 0)
        # Far from zero, the spacing of float64 numbers may be wider than a millionth of the budget.
        spacing = 2.0**-51 * torch.zeros_like(span).clamp(layout.low, layout.high).abs()
        fine = layout.scale * span.clamp_max(radius) / RESOLUTION
        self.step = torch.where(real, fine.maximum(spacing), 1)
        cost = self.step / layout.scale
        for place in schema.categories:
            cost[place] *= ball.size(cost.new_ones(2))  # one column rises and another falls
        # A budget of a million steps or more loses its last few, since float32 could overshoot it.
        reach = ((radius * ROUNDING / cost).floor() * (1 - 1 / RESOLUTION)).ceil() - real.double()
        self.free = layout.mutable & (span > 0) & (reach > 0)
        self.categories = [place for place in schema.categories if self.free[place.start]]

        self.ends = limits.bounds(schema, clean) if schema.limited else (layout.low, layout.high)
        down, up = ((end - clean) / self.step for end in self.ends)
        # A real may step just past its bound or limit, so that clamping lands exactly on it.
        low, high = torch.where(real, down.floor(), down.ceil()), torch.where(real, up.ceil(), up.floor())
        for place in schema.categories:
            low[:, place] = 0
        self._attach_definitions(low, high)
        low, high = low.maximum(-reach) * self.free, high.minimum(reach) * self.free
        self.low, self.high = low.float().nan_to_num_(0), high.float().nan_to_num_(0)

        self.cost, self.weights = cost.float(), ((cost / radius).square() * self.free).float()
        self.weights[self.derived] = 0
        tiers = [self.free & (cost <= share * radius) for share in TIERS]
        self.tiers = [t for i, t in enumerate(tiers) if t.any() and not (i and t.equal(tiers[i - 1]))]

    def _attach_definitions(self, low: Tensor, high: Tensor) -> None:
        """Find the definitions that can move, and narrow their columns' own steps to the tolerance."""
        self.definitions: list[Definition] = []
        columns, self.offsets = self.clean.unbind(1), torch.zeros_like(self.clean)
        moving = set(self.free.nonzero()[:, 0].tolist())
        for definition in self.schema.definitions:
            target, room = definition.target, 0.999 * definition.equality.tolerance
            self.offsets[:, target] = definition.formula.value(columns)
            slack = columns[target] - self.offsets[:, target]
            loose = definition.equality.excused(columns)  # a formula that lacks a value binds nothing
            least, most = ((end - slack) / self.step[target] for end in (-room, room))
            low[:, target] = low[:, target].where(loose, least.ceil().clamp_max(0))
            high[:, target] = high[:, target].where(loose, most.floor().clamp_min(0))
            if not definition.equality.nullable:
                self.free[target] &= room > NEGLIGIBLE * self.radius * self.layout.scale[target]
            if self.free[target] or moving & definition.reads:
                self.definitions.append(definition)
                moving.add(target)
            else:
                moving.discard(target)
        self.derived = [definition.target for definition in self.definitions]

    def __getitem__(self, index: Tensor) -> "Lattice":
        part = copy.copy(self)
        part.clean, part.low, part.high = self.clean[index], self.low[index], self.high[index]
        if self.schema.limited:
            part.ends = self.ends[0][index], self.ends[1][index]
        part.offsets = self.offsets[index] if self.definitions else self.offsets
        return part

    @property
    def box(self) -> tuple[Tensor, Tensor]:
        """`low` and `high` as scaled changes."""
        return self.low * self.cost, self.high * self.cost

    def stepped(self, moves: Tensor) -> Tensor:
        """The rows after `moves`, in float64, before the derived columns follow their formulas."""
        points = torch.addcmul(self.clean, moves.double(), self.step)
        for place in self.categories:
            points[:, place] -= self.clean[:, place] * moves[:, place].sum(1, keepdim=True)
        with torch.no_grad():  # unseen by autograd, so that a feature at its bound keeps its gradient
            points.clamp_(*self.ends)
        return points

    def followed(self, stepped: Columns) -> list[Tensor]:
        """The columns of `stepped` rows, with each derived one moved as far as its formula has."""
        columns = list(stepped)
        for definition in self.definitions:
            target = definition.target
            shift = definition.formula.value(columns) - self.offsets[:, target]
            shift = shift.nan_to_num(*[OUT_OF_REACH] * 3)
            if definition.equality.nullable:
                shift = shift.masked_fill(definition.equality.excused(columns), 0)
            value = columns[target] + shift
            columns[target] = value + (value.round() - value).detach() if definition.whole else value
        return columns

    def points(self, moves: Tensor) -> Tensor:
        """The encoded rows that `moves` lead to. Gradients pass through the formulas."""
        points = self.stepped(moves)
        return torch.stack(self.followed(points.unbind(1)), 1) if self.definitions else points

    def spent_on_derived(self, columns: Columns) -> Tensor:
        """The part of `spent` that goes to the columns that follow a formula."""
        changes = [self.schema.change(columns[target], self.clean[:, target]) for target in self.derived]
        return (self.layout.scale[self.derived] * self.radius) ** -2 @ torch.stack(changes).square()

    def spent(self, moves: Tensor) -> Tensor:
        """The squared L2 norm of the change, as a share of the squared budget."""
        spent = moves.float().square() @ self.weights
        if self.definitions:
            spent += self.spent_on_derived(self.followed(self.stepped(moves).unbind(1)))
        return spent

    def nearest(self, delta: Tensor, fill: Tensor, share: float = 1.0) -> Tensor:
        """The move in the direction of the scaled change `delta` that keeps to `share` of the budget.

        For a linear loss, the best move at any price per unit of squared norm is the rounding of
        a multiple of the gradient, so the multiple is found by bisection. Further passes give the unspent
        budget to features with finer steps. Rows where `fill` is false are shortened, never lengthened.
        """
        counts = delta / self.cost
        for place in self.categories:
            block = counts[:, place] * self.high[:, place]
            best, position = block.max(1, keepdim=True)
            counts[:, place] = torch.zeros_like(block).scatter_(1, position, best)
        low, high = self.low, self.high
        if self.schema.max_changed:
            sizes = counts.clamp(low, high) * self.cost
            counts *= limits.largest(self.schema, sizes, self.schema.max_changed)
        moves = counts.round().clamp_(low, high)
        if not self.euclidean:
            return moves
        power = torch.full_like(counts[:, :1], -6.0)  # the multiple is 2 ** power
        ceiling = torch.where(fill, 6.0, 0.0)[:, None]
        for tier in self.tiers:
            if tier is not self.tiers[0]:
                low, high = torch.where(tier, low, moves), torch.where(tier, high, moves)
            stride = 8.0 if tier is self.tiers[0] else 2.0
            while stride > (0.003 if tier is self.tiers[-1] else 0.06):
                trial = (power + stride).minimum(ceiling)
                fits = self.spent((counts * trial.exp2()).round_().clamp_(low, high)) <= share**2 * WITHIN
                power, stride = torch.where(fits[:, None], trial, power), stride / 2
            moves = (counts * power.exp2()).round_().clamp_(low, high)
        return moves * (self.spent(moves) <= WITHIN)[:, None]
