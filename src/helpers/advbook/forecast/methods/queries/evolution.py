"""An evolutionary search for forecasters with plateaus and steps, such as trees, medians and rules.

Under L2 it keeps the Pareto front of gain against norm, also beyond the budget. So it can cross a plateau, by
shedding changes that do not pay and by shrinking a better point until it fits.
"""

import numpy as np

from advbook.forecast.methods.queries.oracle import Oracle, Steps
from advbook.forecast.methods.queries.simple import levelled

_OFFSPRING, _FRONT = 12, 24
_REACH = 1.6  # radii: how far beyond the budget the front goes
_INSIDE = 1 + 1e-6


class _Mutations:
    """Each takes a point, which it may overwrite, and returns a child."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.rng = oracle, oracle.rng
        # A lag is drawn by its known influence, or else by its recency.
        known, recent = np.sqrt(oracle.influence), 1 / (np.arange(oracle.width)[::-1] + 8.0)
        self.weights = (known / (known.sum() or 1) + 0.7 * recent / recent.sum()).cumsum()

    def _lags(self, count: int) -> np.ndarray:
        return self.weights.searchsorted(self.rng.random(count) * self.weights[-1])

    def _signs(self, count: int) -> np.ndarray:
        return np.where(self.rng.random(count) < 0.5, 1.0, -1.0)

    def perhaps_normalised(self, x: np.ndarray, chance: float) -> np.ndarray:
        wanted = self.oracle.euclidean and x.any() and self.rng.random() < chance
        return x / self.oracle.size(x) if wanted else x

    def shrink(self, x: np.ndarray) -> np.ndarray:
        """Undo or reduce some changes, to free their budget."""
        moved, (share, many, how) = np.flatnonzero(x), self.rng.random(3)
        some = self.rng.random(len(moved)) < 0.7 * share * (many < 0.2 * len(moved) ** 0.5)
        some[self.rng.integers(len(moved))] = True
        x[moved[some]] *= 0 if how < 0.35 else 1e-3 if how < 0.42 else 1 - self.rng.random() ** 2
        return self.perhaps_normalised(x, 0.25)

    def fill(self, x: np.ndarray) -> np.ndarray:
        """Spend the budget that is left on a few lags. Under L-infinity each has a budget of its own."""
        lags = self._lags(self.rng.geometric(0.6 if self.oracle.euclidean else 0.3))
        x[lags], shares = 0, self.rng.exponential(size=len(lags))
        if not self.oracle.euclidean:
            sizes = np.minimum(2.5 * self.rng.random(len(lags)), 1)
        elif (spare := 1 - x @ x) > 0.003:
            sizes = np.sqrt(spare * shares / shares.sum()) * min(3 * self.rng.random(), 1)
        else:
            return self.spike(x)
        x[lags] = self._signs(len(lags)) * sizes
        return x

    def spike(self, x: np.ndarray) -> np.ndarray:
        """Change a few lags, at the cost of the others or beyond the budget."""
        lags = self._lags(self.rng.geometric(0.6))
        x[lags] = self._signs(len(lags)) * self.rng.random(len(lags)) ** (1 if self.rng.random() < 0.8 else 4)
        return self.perhaps_normalised(x, 0.4)

    def level(self, x: np.ndarray) -> np.ndarray:
        """Bring the readings that move one way to a common level, with one more or one fewer."""
        oracle, rng, sign = self.oracle, self.rng, np.sign(x[np.abs(x).argmax()])
        chosen, heights, others = x * sign > 0, sign * oracle.readings, np.where(x * sign < 0, x, 0)
        if rng.random() < 0.7:
            gaps = np.abs(heights - (heights + sign * x * oracle.steps)[chosen].min())
            nearest = np.where(chosen, np.inf, gaps).argsort(kind="stable")[: rng.geometric(0.4)]
            chosen[nearest if rng.random() < 0.5 else nearest[-1]] = True
        if rng.random() < 0.4 and chosen.sum() > 1:
            chosen[rng.choice(np.flatnonzero(chosen))] = False
        return levelled(oracle, chosen[None], sign)[0] * max(1 - others @ others, 0) ** 0.5 + others

    def blur(self, x: np.ndarray) -> np.ndarray:
        """Add Gaussian noise of a random size, to some of the changes and some other lags."""
        moved, (share, more, size) = np.flatnonzero(x), self.rng.random(3)
        lags = np.r_[moved[self.rng.random(len(moved)) < share], self._lags(1 + int(more**2 * len(x)))]
        noise = self.rng.normal(size=len(lags))
        x[lags] += noise * 30**-size * (1.5 / np.linalg.norm(noise) if self.oracle.euclidean else 2)
        return self.perhaps_normalised(x, 0.7)


class _Front:
    """The points that no smaller one matches, smallest first. Under L-infinity that is the newest of the best."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.rng, self.mutations = oracle, oracle.rng, _Mutations(oracle)
        self.points, self.gains, self.best = np.zeros((1, oracle.width)), np.zeros(1), 0

    def add(self, points: np.ndarray, gains: np.ndarray) -> None:
        points, gains = np.vstack([points, self.points]), np.r_[gains, self.gains]
        sizes = self.oracle.size(points).round(6) * self.oracle.euclidean
        order = np.lexsort((-gains, sizes))
        order = order[gains[order] > np.r_[-np.inf, np.maximum.accumulate(gains[order])[:-1]]]
        inside = int((sizes[order] <= _INSIDE).sum())
        order = order[max(inside - _FRONT, 0) : inside + _FRONT // 2]
        self.points, self.gains, self.best = points[order], gains[order], min(inside, _FRONT) - 1

    def _parent(self) -> np.ndarray:
        chance, beyond = self.rng.random(), len(self.points) - 1 - self.best
        if chance < 0.35 and beyond:
            return self.points[self.best + min(self.rng.geometric(0.5), beyond)].copy()
        return self.points[self.best if chance < 0.75 else self.rng.integers(self.best + 1)].copy()

    def _crossover(self, x: np.ndarray) -> np.ndarray:
        child = np.where((x == 0) | (self.rng.random(len(x)) < 0.3), self._parent(), x)
        return self.mutations.perhaps_normalised(child, 0.4)

    def child(self) -> np.ndarray:
        x, some = self._parent(), self.mutations
        if not x.any():
            odds = {some.fill: 4, some.spike: 2, some.blur: 3}
        elif not self.oracle.euclidean:
            odds = {some.shrink: 1, some.fill: 6, some.blur: 3}
        elif self.oracle.size(x) > _INSIDE:
            odds = {some.shrink: 16, self._crossover: 1, some.blur: 3}
        else:
            odds = {
                some.shrink: 6,
                some.fill: 4,
                some.spike: 4,
                some.level: 2,
                self._crossover: 1,
                some.blur: 3,
            }
        tickets = [mutation for mutation, count in odds.items() for _ in range(count)]
        return tickets[self.rng.integers(len(tickets))](x)


def evolve(oracle: Oracle, patience: float, fresh: bool = False) -> Steps[None]:
    """Search from the oracle's elite, or `fresh` from no change, until `patience` queries bring no progress."""
    front, last = _Front(oracle), oracle.left
    if not fresh:
        front.add(oracle.elite, oracle.gains)
    while not oracle.done and last - oracle.left < patience:
        children, before = np.array([front.child() for _ in range(_OFFSPRING)]), front.gains[front.best]
        sizes = oracle.size(children) * oracle.euclidean
        front.add(*(yield from oracle.ask(children, np.where(sizes > _INSIDE, sizes.clip(max=_REACH), 1))))
        if front.gains[front.best] > 1.002 * before:
            last = oracle.left
