"""Gradient ascent on finite differences, from coarse blocks of lags to single ones.

A forecaster's gradient is smooth over old values and detailed over recent ones. So it is measured in a Haar basis
whose blocks grow with age, and each query goes to the coefficient that is expected to be most wrong.
"""

import numpy as np

from advbook.forecast.methods.queries.oracle import Oracle, Steps

_YOUNG = 4  # ages are counted from minus this, so the last few values are split evenly
_RECENCY = 0.35  # a coefficient's expected square falls as this power of its block's age
_SIGNIFICANT = 2.5  # standard errors, below which a noisy coefficient is taken as 0
_MOVES = np.array([0.3, 1, 3])  # the line search, in multiples of the last step that worked


class _Gradient:
    """An estimate in a Haar basis that grows. Vector 0 is constant, and each other one splits a block of ages."""

    def __init__(self, width: int) -> None:
        self.vector, self.blocks = np.zeros(width), [(0, width)]
        self.energy = np.ones(1)  # the square that each coefficient is expected to have
        self.staleness = np.full(1, np.inf)  # the squared distance travelled since it was measured
        self.drift = 0.1  # by what share of its energy a coefficient changes over a distance of 1

    def _halves(self, index: int) -> list[tuple[int, int]]:
        young, old = self.blocks[index]
        middle = round(((young + _YOUNG) * (old + _YOUNG)) ** 0.5 - _YOUNG)
        middle = min(max(middle, young + 1), old - 1)
        return [(young, middle), (middle, old)] if index else [(young, old)]

    def basis(self, index: int) -> np.ndarray:
        vector = np.zeros_like(self.vector)
        for sign, (young, old) in zip((1, -1), self._halves(index), strict=False):
            vector[young:old] = sign / (old - young)
        return vector[::-1] / np.linalg.norm(vector)

    def most_uncertain(self, count: int) -> np.ndarray:
        """The coefficients most worth a query, up to `count`."""
        new = np.isinf(self.staleness)
        error = self.energy * np.where(new, 1, self.drift * np.nan_to_num(self.staleness, posinf=0))
        chosen = np.argsort(-error, kind="stable")[:count]
        return chosen[new[chosen] | (error[chosen] > 1e-5 * (self.vector @ self.vector))]

    def update(self, index: int, move: np.ndarray, rise: float, noise: float) -> float:
        """Take in that a `move` along a basis vector gained `rise`. Return the coefficient's squared change."""
        basis = self.basis(index)
        length, old = basis @ move, basis @ self.vector
        found = old + (rise - self.vector @ move) / length if length and np.isfinite(rise) else old
        change = found * (abs(found * length) >= _SIGNIFICANT * noise) - old
        self.vector += change * basis
        if np.isinf(self.staleness[index]):
            self.energy[index] = (found**2 + self.energy[index] * (index > 0)) / 2
            self._split(index)
        else:
            expected = self.energy[index] * self.staleness[index]
            self.drift += 0.15 * (min(change**2 / max(expected, 1e-300), 4) - self.drift)
            self.energy[index] = (found**2 + self.energy[index]) / 2
        self.staleness[index] = 0
        return change**2

    def _split(self, index: int) -> None:
        for half in self._halves(index):
            if half[1] - half[0] > 1:
                younger = (sum(self.blocks[index]) + 2 * _YOUNG) / (sum(half) + 2 * _YOUNG)
                self.blocks.append(half)
                self.energy = np.r_[self.energy, 0.7 * self.energy[index] * younger**_RECENCY]
                self.staleness = np.r_[self.staleness, np.inf]


def _differences(
    oracle: Oracle, point: np.ndarray, gain: float, moves: np.ndarray, central: bool
) -> Steps[tuple[np.ndarray, np.ndarray]]:
    """The moves as they were made, given each value's floor, and what each gained."""
    if central:
        shown, gains = yield from oracle.probe(np.vstack([point + moves, point - moves]))
        with np.errstate(invalid="ignore"):
            return np.subtract(*np.split(shown, 2)), np.subtract(*np.split(gains, 2))
    blocked = [(oracle.low - point - side * moves).clip(0).sum(-1, keepdims=True) for side in (1, -1)]
    shown, gains = yield from oracle.probe(point + np.where(blocked[0] > blocked[1], -moves, moves))
    return shown - point, gains - gain


def _line_search(
    oracle: Oracle, point: np.ndarray, aim: np.ndarray, aim_gain: float, share: float
) -> Steps[tuple[np.ndarray, float, float]]:
    """The best of a few points on the way to `aim`, its gain, and the share of that way which it lies at."""
    shares = share * _MOVES
    shares = shares[shares < 1][-2:]
    line = point + shares[:, None] * (aim - point)
    if oracle.euclidean:  # a chord falls inside the sphere
        sizes = oracle.size(point) + shares * (oracle.size(aim) - oracle.size(point))
        line *= (sizes / oracle.size(line).clip(1e-30))[:, None]
    line, gains = yield from oracle.ask(line)
    return max([(aim, aim_gain, 1.0), *zip(line, gains, shares, strict=True)], key=lambda one: one[1])


def ascend(oracle: Oracle, step: float, queries: float, fresh: bool = False) -> Steps[np.ndarray]:
    """Ascend from the best point, or `fresh` from no change. Return the point that the last gradient aims at.

    The differences span `step` radii, and long ones are taken both ways. Under noise the point stays where it is,
    since a line search would follow that noise.
    """
    point, gain = (np.zeros(oracle.width), 0.0) if fresh else (oracle.elite[0], oracle.gains[0])
    gradient, aim, share, central = _Gradient(oracle.width), point, 1.0 if fresh else 0.3, step > 0.5
    stop, cost = max(oracle.left - queries, 0), 1 + central
    while (spare := oracle.left - stop - len(_MOVES)) >= cost:
        quota, surprise = int(min(np.clip(queries / 8, 12, 32), spare) // cost), 0.0
        while quota and len(chosen := gradient.most_uncertain(min(quota, 6))):
            quota -= len(chosen)
            vectors = np.array([gradient.basis(index) for index in chosen])
            moves = vectors * (step if central else step * share**0.5) / oracle.size(vectors)[:, None]
            moves, rises = yield from _differences(oracle, point, gain, moves, central)
            for measured in zip(chosen, moves, rises, strict=True):
                surprise += gradient.update(*measured, oracle.noise)
        progress = False
        if gradient.vector.any():
            (aim,), (aim_gain,) = yield from oracle.ask(oracle.steepest(gradient.vector)[None])
        if gradient.vector.any() and not oracle.noise:
            best, best_gain, best_share = yield from _line_search(oracle, point, aim, aim_gain, share)
            progress = best_gain > 1.001 * gain
            if best_gain > gain:
                gradient.staleness += ((best - point) ** 2).sum() / (1 if oracle.euclidean else oracle.width)
                point, gain, share = best, best_gain, best_share
            else:
                share, gradient.drift = max(share / 3, 0.01), min(3 * gradient.drift, 4)
        if not progress and surprise <= 1e-4 * (gradient.vector @ gradient.vector):
            break
    return aim
