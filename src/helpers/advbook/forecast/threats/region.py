"""The part of a budget's ball that an attacker's limits leave, and the projection onto it.

The ball, the bounds on each value and a kept total are convex together, and their projection is exact. The
choice of a few points, and the rounding to ticks, are greedy. Tensors are `(rows, context)` in the budget's units.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import L2, Ball
from advbook.core.errors import InputError
from advbook.forecast.threats.ticks import MOST_TICKS, whole_ticks

FAR = 1e6  # radii: the point of the region nearest to one this far away is the best for a linear model


@dataclass(frozen=True)
class Region:
    """The allowed perturbations of some windows, in float64. Indexing selects windows.

    Attributes:
        low, high: the bounds of each δ.
        weights: `weights @ δ` must be zero, where the total is kept.
        tick: one tick of each value, which is infinite for a value that cannot change.
        points: how many values may change.
    """

    ball: Ball
    low: Tensor
    high: Tensor
    weights: Tensor | None
    tick: Tensor | None
    points: int | None

    def __getitem__(self, index: np.ndarray | tuple[Tensor, Tensor]) -> "Region":
        arrays = {name: value[index] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def only(self, kept: Tensor) -> "Region":
        """The same, with only the `kept` values free."""
        return replace(self, low=self.low.where(kept, 0), high=self.high.where(kept, 0))

    def clamp(self, delta: Tensor) -> Tensor:
        """`delta` within each value's own bounds."""
        return delta.clamp(self.low.to(delta), self.high.to(delta))

    def project(self, point: Tensor, radius: Tensor | float) -> Tensor:
        """The nearest allowed perturbation within `radius`, but for its rounding to ticks."""
        radius = torch.as_tensor(radius, dtype=torch.float64, device=point.device).expand(len(point), 1)
        region = self._within(radius)
        few = self.points is not None and self.points < point.shape[1]
        return (region._sparse if few else region._convex)(point.double(), radius).to(point)

    def maximiser(self, gradient: Tensor, radius: float) -> Tensor:
        """The allowed perturbation that gains most along `gradient`."""
        return self.project(L2().steepest(gradient).double() * (FAR * radius), radius).to(gradient)

    def discretised(self, delta: Tensor, budget: float = np.inf) -> Tensor:
        """`delta`, which keeps to the convex limits, with few enough points and in whole ticks.

        Its norm stays within `budget`, and does not grow by more than `delta`'s own rounding.
        """
        size = (self.ball.size(delta).double()[:, None] * (1 + 1e-5)).clamp_max(budget)
        if self.points is not None and (many := (delta != 0).sum(-1, keepdim=True) > self.points).any():
            delta = torch.where(many, self.project(delta, size), delta)
        return self.rounded(delta, size)

    def nearest(self, point: Tensor, radius: Tensor) -> Tensor:
        """The nearest allowed perturbation within `radius` `(rows, 1)`, in whole ticks."""
        return self.rounded(self.project(point, radius), radius)

    def rounded(self, delta: Tensor, radius: Tensor) -> Tensor:
        """A point of the region in whole ticks. Rounding may take its norm up to `radius` `(rows, 1)`."""
        if self.tick is None:
            return delta
        tick, ticks = self.tick.nan_to_num(posinf=0), delta / self.tick
        # A whole number that float32 has blurred must not be rounded up to the next.
        ticks = ticks.round().where((ticks - ticks.round()).abs() < 1e-6 * ticks.abs(), ticks)
        if not (ticks.abs().sum(-1) <= MOST_TICKS).all():
            raise InputError(f"tick is too fine: the budget holds over {MOST_TICKS:g} of them. Leave it out.")
        arrays = (ticks, tick, *self._bounds_in_ticks(radius), radius[:, 0])
        moves = whole_ticks(
            *(array.cpu().numpy() for array in arrays), isinstance(self.ball, L2), self.weights is not None
        )
        return (tick.new_tensor(moves) * tick).to(delta)

    def exact(self, delta: Tensor, budget: float, radius: Tensor, slack: np.ndarray) -> np.ndarray:
        """A search's solution in float64, discretised, and with the search's rounding error taken out.

        `slack` is what rebuilding the values may add to a δ, and `radius` is the `budget` less that.
        """
        delta, margin = self.discretised(delta.to(self.low), budget), self.low.new_tensor(slack)
        if self.tick is None:
            delta = self.ball.project(delta, radius.to(delta))
            # The norm puts a value back on its floor exactly, which only a total cannot allow.
            low = -self.high if self.weights is None else self.low
            delta = delta.clamp((low + margin).clamp_max(0), (self.high - margin).clamp_min(0))
            if self.weights is not None:  # shrinking the heavier side keeps every other limit
                up, down = (
                    (side * delta * self.weights).clamp_min(0).sum(-1, keepdim=True) for side in (1, -1)
                )
                delta = delta * (torch.minimum(up, down) / torch.where(delta > 0, up, down)).nan_to_num(0)
        return delta.cpu().numpy()

    def has_room(self, radius: float) -> np.ndarray:
        """Which windows allow any change at all within `radius`."""
        region = self._within(self.low.new_full((len(self.low), 1), radius))
        least = torch.zeros_like(self.low) if self.tick is None else self.tick
        up, down = (least.where(room > 0, torch.inf) for room in (region.high, -region.low))
        if self.weights is None:
            return torch.minimum(up, down).isfinite().any(-1).cpu().numpy()
        # A total needs one value to rise and another to fall: the cheapest of each, or else the next cheapest.
        (up, rises), (down, falls) = (cost.topk(2, largest=False) for cost in (up, down))
        pairs = torch.stack(torch.broadcast_tensors(up[:, :, None], down[:, None]), -1)
        fits = (self.ball.size(pairs) <= radius * (1 + 1e-15)) & (rises[:, :, None] != falls[:, None])
        return fits.flatten(1).any(-1).cpu().numpy()

    def _bounds_in_ticks(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        assert self.tick is not None
        # The factor lets five ticks of 0.01 meet a bound of 0.05, whichever way the division rounds.
        low, high = (
            (torch.minimum(bound, radius) / self.tick * (1 + 4e-16)).floor()
            for bound in (-self.low, self.high)
        )
        return -low, high

    def _within(self, radius: Tensor) -> "Region":
        """Bounds that no value passes in any case. A value whose tick is beyond them cannot move."""
        if self.tick is None:
            return replace(self, low=torch.maximum(self.low, -radius), high=torch.minimum(self.high, radius))
        low, high = (ticks * self.tick.nan_to_num(posinf=0) for ticks in self._bounds_in_ticks(radius))
        return replace(self, low=low, high=high)

    def _multiplier(self, point: Tensor) -> Tensor:
        """The Lagrange multiplier λ for which `point - λ weights`, held within the bounds, keeps the total.

        That total is piecewise linear in λ, with a breakpoint where a value meets a bound.
        """
        weights = self.weights
        assert weights is not None
        divisor = weights.where(weights > 0, 1)
        breakpoints, order = torch.cat(
            [(point - self.high) / divisor, (point - self.low) / divisor], -1
        ).sort(-1)
        slopes = torch.cat([weights**2, -(weights**2)], -1).gather(-1, order).cumsum(-1)[:, :-1]
        falls = slopes * breakpoints.diff()
        totals = (weights * self.high).sum(-1, keepdim=True) - falls.cumsum(-1)
        piece = (totals > 0).sum(-1, keepdim=True).clamp_max(totals.shape[1] - 1)
        short = (totals / slopes).nan_to_num(0, 0, 0).gather(-1, piece).clamp_max(0)
        return torch.maximum(breakpoints.gather(-1, piece + 1) + short, breakpoints.gather(-1, piece))

    def _balanced(self, point: Tensor) -> Tensor:
        return point if self.weights is None else point - self._multiplier(point) * self.weights

    def _convex(self, point: Tensor, radius: Tensor) -> Tensor:
        """The nearest point within the ball and the bounds that keeps the total."""
        if not isinstance(self.ball, L2):  # that ball is part of the bounds
            return self._balanced(point).clamp(self.low, self.high)
        # The answer is the nearest point to `share * point` without the ball, for the largest share up to 1 that
        # stays inside. While the same values sit on their bounds, its squared norm is linear in `share²`.
        share = (radius / self.ball.size(point)[:, None]).nan_to_num(1).clamp_max(1)
        inside, outside = share, torch.full_like(share, 2)
        for _ in range(40):
            balanced = self._balanced(share * point)
            found = balanced.clamp(self.low, self.high)
            gap = radius**2 - found.square().sum(-1, keepdim=True)
            done = (gap.abs() <= 1e-7 * radius**2) | (gap > 0) & (share == 1)
            if done.all():
                break
            free = (balanced > self.low) & (balanced < self.high)
            moving = point * free
            if self.weights is not None:
                normal = L2().steepest(self.weights * free)
                moving = moving - normal * (moving * normal).sum(-1, keepdim=True)
            inside, outside = share.where(gap > 0, inside), share.where(gap < 0, outside)
            newton = (share**2 + gap / moving.square().sum(-1, keepdim=True)).sqrt().clamp_max(1)
            halfway = (inside * outside.clamp_max(1)).sqrt()
            share = share.where(done, newton.where((newton > inside) & (newton < outside), halfway))
        return self.ball.project(found, radius)

    def _sparse(self, point: Tensor, radius: Tensor) -> Tensor:
        """The nearest of the exact projections onto a few likely choices of points."""
        count, lines = self.points, torch.arange(len(point), device=point.device)[:, None]
        assert count is not None
        best, nearness = torch.zeros_like(point), torch.zeros_like(radius)
        # With a total, what goes up somewhere must come down elsewhere, so several splits are tried. The second
        # round ranks the values by what they add once the first round's points have offset them.
        splits = sorted({min(max(round(count * i / 6), 1), count - 1) for i in range(1, 6)})
        ranked = point
        for turn in range(1 if self.weights is None else 3):
            if self.weights is not None:
                chosen = self.weights * (best != 0) if turn else self.weights * (self.high > self.low)
                level = ((point * chosen).sum(-1) / chosen.square().sum(-1)).nan_to_num(0)
                ranked = point - level[:, None] * self.weights
            alone = ranked.clamp(self.low, self.high)
            worth = alone * (2 * ranked - alone)
            order = worth.argsort(dim=-1, descending=True, stable=True)
            if self.weights is None:
                choices = order[None, :, :count]
            else:
                # Values that cannot move sit in the middle, after all that rise and before all that fall.
                order = (worth * ranked.sign()).argsort(dim=-1, descending=True, stable=True)
                choices = torch.stack([order.roll(count - up, -1)[:, :count] for up in splits])
            index = lines.repeat(len(choices), 1), choices.flatten(0, 1)
            found = self[index]._convex(point[index], radius[index[0][:, 0]])
            for choice, values in zip(choices, found.split(len(point)), strict=True):
                candidate = torch.zeros_like(point).scatter(-1, choice, values)
                near = (candidate * (2 * point - candidate)).sum(-1, keepdim=True)
                best, nearness = candidate.where(near > nearness, best), torch.maximum(near, nearness)
        return best
