"""Project a continuous perturbation onto the valid rows: round it to the lattice, then restore the rules."""

import operator
from dataclasses import dataclass

import torch
from torch import Tensor

from advbook.tabular.schema import expressions as tree
from advbook.tabular.schema import kinds, limits
from advbook.tabular.schema.repair import sources
from advbook.tabular.search.lattice import WITHIN, Lattice

SPREAD_SWEEPS = 2  # the first sweeps project orthogonally, and later ones move one column
SWEEPS = 6  # and one more for each clause, since a fix can travel down a chain


@dataclass(frozen=True)
class _Clause:
    """A condition, the alternatives that would each satisfy it, and the columns that move it."""

    condition: tree.Condition
    alternatives: list[tree.Condition]
    columns: list[int]
    numbers: list[int]  # those of the columns that are not categories


class Projector:
    """Makes moves keep every rule that the lattice does not keep by construction."""

    def __init__(self, lattice: Lattice) -> None:
        schema = lattice.schema
        kept = {id(item.equality) for item in schema.definitions if not item.whole}
        parts = [part for rule in schema.rules for part in tree.flatten(rule.condition, tree.AllOf)]
        conditions = [part for part in parts if id(part) not in kept]
        for target in lattice.derived:
            conditions += _limits(lattice, target)
        defined = {item.target: item for item in schema.definitions}
        moving = set(lattice.free.nonzero()[:, 0].tolist())
        self.clauses = []
        for condition in conditions:
            columns = sources(defined, condition)
            for place in schema.categories:  # a category changes as a whole
                if columns & (block := set(range(place.start, place.stop))):
                    columns |= block
            if columns := columns & moving:
                numbers = [column for column in sorted(columns) if not schema.owners[column].values]
                alternatives = tree.flatten(condition, tree.AnyOf)
                self.clauses.append(_Clause(condition, alternatives, sorted(columns), numbers))

    def project(self, lattice: Lattice, delta: Tensor) -> tuple[Tensor, Tensor]:
        """A move near each scaled change in `delta`, and whether it keeps the rules and the budget."""
        fill = lattice.ball.size(delta) > 0.75 * lattice.radius
        moves = lattice.nearest(delta, fill).double()
        rows = self._violated(lattice, moves).any(1).nonzero()[:, 0]
        allowed = torch.ones_like(fill)
        if len(rows):
            moves[rows], allowed[rows] = self._restored_in_budget(lattice[rows], moves[rows], fill[rows])
        return moves, allowed & limits.few_enough(lattice.schema, moves)

    def near(self, lattice: Lattice, points: Tensor) -> Tensor:
        """A valid row near each of the encoded `points`."""
        delta = lattice.schema.change(points, lattice.clean) / lattice.layout.scale
        return lattice.points(self.project(lattice, delta.float())[0])

    def _restored_in_budget(self, lattice: Lattice, moves: Tensor, fill: Tensor) -> tuple[Tensor, Tensor]:
        """Restoring a rule changes a move's norm, and rescaling can break a rule, so alternate the two."""
        restored = self._restored(lattice, moves)
        if not lattice.euclidean:
            return restored, torch.ones_like(fill)
        spent = lattice.spent(restored)
        again = (spent > WITHIN) | (spent < 0.95 * lattice.spent(moves))
        for share in (0.999, 0.97):
            if again.any():
                part = lattice[again]
                fitted = part.nearest(restored[again].float() * part.cost, fill[again], share)
                restored[again] = self._restored(part, fitted.double())
                again, fill = lattice.spent(restored) > WITHIN, torch.zeros_like(fill)
        return restored, ~again

    def _violated(self, lattice: Lattice, moves: Tensor) -> Tensor:
        """`(rows, clauses)`: True where a move breaks a clause."""
        if not self.clauses:
            return moves.new_zeros((len(moves), 0), dtype=torch.bool)
        columns = _columns(lattice, lattice.stepped(moves).unbind(1))
        return ~torch.stack([clause.condition.holds(columns) for clause in self.clauses], 1)

    def _restored(self, lattice: Lattice, moves: Tensor) -> Tensor:
        """Newton steps on each violated clause. Where those fail, its features return to the clean row's."""
        moves, rows = moves.clone(), torch.arange(len(moves), device=moves.device)
        sweeps = SWEEPS + len(self.clauses)
        for sweep in range(sweeps + len(self.clauses)):
            violated = self._violated(lattice[rows], moves[rows])
            for position in violated.any(0).nonzero()[:, 0].tolist():
                clause, these = self.clauses[position], rows[violated[:, position]]
                if sweep >= sweeps:
                    moves[these[:, None], clause.columns] = 0
                elif clause.numbers:
                    step = _newton(lattice[these], moves[these], clause, spread=sweep < SPREAD_SWEEPS)
                    moves[these[:, None], clause.numbers] = step
            if not len(rows := rows[violated.any(1)]):
                break
        return moves


def _newton(lattice: Lattice, moves: Tensor, clause: _Clause, spread: bool) -> Tensor:
    """The moves in the clause's numbers, after the shortest step that would meet a linear alternative.

    A step that is `spread` is the orthogonal projection. Otherwise the one most effective column
    takes all of it, which removes the violation that rounding leaves.
    """
    index = torch.tensor(clause.numbers, device=moves.device)
    cost, whole, size = lattice.cost[index].double(), lattice.layout.whole[index], lattice.step[index]
    low, high = lattice.low[:, index], lattice.high[:, index]
    # A real that has stepped past its bound is at the bound.
    bounds = (lattice.schema.change(end[..., index], lattice.clean[:, index]) / size for end in lattice.ends)
    start = moves[:, index].clamp(*bounds)
    stepped = list(lattice.stepped(moves).unbind(1))
    for column in clause.numbers:
        stepped[column] = stepped[column].detach().requires_grad_()
    leaves, columns = [stepped[column] for column in clause.numbers], _columns(lattice, stepped)
    best, least = start, torch.full_like(start[:, 0], torch.inf)
    for alternative in clause.alternatives:
        penalty = alternative.penalty(columns)
        if not penalty.requires_grad:
            continue
        gradients = torch.autograd.grad(penalty.sum(), leaves, retain_graph=True, materialize_grads=True)
        gradient, penalty = torch.stack(gradients, 1).nan_to_num(0, 0, 0) * size, penalty.detach()
        gradient = gradient * torch.where(gradient > 0, start > low, start < high)
        direction = gradient / cost.square()
        if not spread:
            strongest = (gradient / cost).abs().argmax(1, keepdim=True)
            direction = torch.zeros_like(gradient).scatter_(1, strongest, direction.gather(1, strongest))
        step = (-direction * (penalty / (gradient * direction).sum(1))[:, None]).nan_to_num(0, 0, 0)
        outward = torch.where(whole, step.sign() * (step.abs() - 1e-3).ceil().clamp_min(1), step)
        trial = (start + (torch.where(whole, step.round(), step) if spread else outward)).clamp(low, high)
        length = (outward * cost).square().sum(1)
        length = length.masked_fill((length == 0) & (penalty > 0), torch.inf)
        best, least = torch.where((length < least)[:, None], trial, best), length.minimum(least)
    return best


def _columns(lattice: Lattice, stepped: tree.Columns) -> tree.Columns:
    """The moved rows' columns, and after them the clean values of the derived ones."""
    return [*lattice.followed(stepped), *(lattice.clean[:, target] for target in lattice.derived)]


def _limits(lattice: Lattice, target: int) -> list[tree.Condition]:
    """A derived column's bounds, limits and L-infinity budget as conditions, since no clamp can keep them."""
    feature = lattice.schema.owners[target]
    column, (low, high) = tree.Column(target, feature.nullable), map(tree.Number, feature.bounds)
    pairs: list[tuple[tree.Value, tree.Value]] = [(low, column), (column, high)]
    clean = tree.Column(lattice.schema.width + lattice.derived.index(target), feature.nullable)
    distance = tree.Function(torch.abs, tree.Chain(column, ((operator.sub, clean),)))
    amounts = [feature.max_change, None if lattice.euclidean else lattice.radius * feature.unit]
    pairs += [(distance, tree.Number(amount)) for amount in amounts if amount]
    if feature.max_share:
        share = tree.Chain(tree.Function(torch.abs, clean), ((operator.mul, tree.Number(feature.max_share)),))
        pairs.append((distance, share))
    if feature.direction:
        pairs.append((clean, column) if feature.direction == "up" else (column, clean))
    unit = kinds.unit(column, column, lattice.schema.owners)
    return [tree.Comparison(left, "<=", right, unit=unit) for left, right in pairs]
