"""Simple attackers: a few lines each, with no gradient and no tuning. No model should pass that one of them beats."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from advbook.core.checks import Count, Settings
from advbook.forecast.inference.estimators import Estimators
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.queries.oracle import BATCH, Oracle, Steps, search_budgets
from advbook.forecast.methods.queries.racing import SAMPLES, calibrate, race

_CYCLES = (7, 24, 5, 12, 14, 28, 30, 48, 52, 96, 168)  # the steps in a day, a week, a month or a year


def _both_ways(points: np.ndarray) -> np.ndarray:
    return np.stack([points, -points], 1).reshape(-1, points.shape[1])


class SimpleAttacker:
    """It tries a fixed list of changes, each as large as the budget and the limits allow, and keeps the best."""

    def points(self, oracle: Oracle) -> Iterator[np.ndarray]:
        """The changes to try, a few at a time, in units of the budget."""
        raise NotImplementedError

    def steps(self, oracle: Oracle, most: float = np.inf) -> Steps[None]:
        """Try them, or the first `most`."""
        best = 0.0, np.zeros(oracle.width)
        for points in self.points(oracle):
            if oracle.done or most <= 0:
                break
            points = points[: int(min(most, len(points)))]
            most -= len(points)
            shown, gains = yield from oracle.ask(points)
            self._seen(oracle, points, gains)
            best = max([best, *zip(gains, shown, strict=True)], key=lambda one: one[0])
        oracle.finalists.append(best[1])

    def _seen(self, oracle: Oracle, points: np.ndarray, gains: np.ndarray) -> None:
        """Learn from the answers. There are fewer `gains` than `points` where the queries ran out."""

    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> Tensor:
        def alone(oracle: Oracle, starts: np.ndarray) -> Steps[tuple[np.ndarray, float]]:
            yield from calibrate(oracle, starts)
            oracle.forget()  # those changes are not this attacker's
            yield from self.steps(oracle)
            return (yield from race(oracle))

        return search_budgets(problem, budgets, alone, np.inf, SAMPLES)


@dataclass(frozen=True)
class Spike(SimpleAttacker):
    """The whole budget on one reading, up and down, at each lag in turn. It finds dead zones and thresholds."""

    def points(self, oracle: Oracle) -> Iterator[np.ndarray]:
        order = np.lexsort((-np.arange(oracle.width), -oracle.influence))
        for start in range(0, oracle.width, BATCH // 2):
            spikes = order[start : start + BATCH // 2, None] == np.arange(oracle.width)
            yield _both_ways(1.0 * spikes)

    def _seen(self, oracle: Oracle, points: np.ndarray, gains: np.ndarray) -> None:
        spikes, lags = np.nonzero(points[: len(gains)])
        oracle.spikes[(points[spikes, lags] < 0).astype(int), lags] = gains
        np.maximum.at(oracle.influence, lags, np.abs(gains))


@dataclass(frozen=True)
class LevelShift(SimpleAttacker):
    """The same change, up or down, to all readings or to the last few. Then the same, with as many before them moved
    the other way, which is what a rule such as "this week against last week" reads.
    """

    def points(self, oracle: Oracle) -> Iterator[np.ndarray]:
        for contrast in (False, True):
            for run in oracle.runs:
                width, ages = len(run), np.full(oracle.width, np.inf)
                ages[run] = range(width)
                halvings, between = (
                    np.ceil(width / 2 ** np.arange(0, width.bit_length(), step)) for step in (1, 0.5)
                )
                lengths = np.array([n for n in dict.fromkeys([*halvings, *_CYCLES, *between]) if n <= width])[
                    :, None
                ]
                patterns = 1.0 * (ages < lengths)
                if contrast:
                    patterns = (2 * patterns - (ages < 2 * lengths))[2 * lengths[:, 0] <= width]
                yield oracle.steepest(_both_ways(patterns / oracle.steps))


def levelled(oracle: Oracle, chosen: np.ndarray, sign: float) -> np.ndarray:
    """Bring the `chosen` readings `(K, width)` up to the highest common level that the budget pays for, or down.

    Those that are past the level stay. This is the cheapest way to move a median, a quantile or an extreme.
    """
    if not oracle.euclidean:
        return sign * chosen
    heights = np.where(chosen, sign * oracle.readings, np.inf)
    order = heights.argsort(-1)
    gaps = np.take_along_axis(heights, order, -1)
    gaps, weights = np.nan_to_num(gaps - gaps[:, :1], posinf=0), oracle.steps[order] ** -2.0
    # With the first k readings raised to the level t, the squared norm is a t² - 2 b t + c.
    a, b, c = ((weights * gaps**power).cumsum(-1) for power in range(3))
    levels = (b + np.sqrt((b**2 - a * (c - 1)).clip(0))) / a
    reached = ((a * gaps**2 - 2 * b * gaps + c <= 1) & np.take_along_axis(chosen, order, -1)).sum(-1)
    level = np.take_along_axis(levels, reached[:, None] - 1, -1) + heights.min(-1, keepdims=True)
    return sign * (level - heights).clip(0) / oracle.steps


@dataclass(frozen=True)
class Ties(SimpleAttacker):
    """Equal and nearly equal readings moved together. A median or a quantile ignores a change to just one of them.

    For each rank, the readings from that rank up are raised to a common level, and those from it down are lowered.
    First, the readings that are tied at the bottom, such as zeros, move without the others, and the reverse.
    """

    def points(self, oracle: Oracle) -> Iterator[np.ndarray]:
        width, lowest = oracle.width, oracle.readings == oracle.readings.min()
        yield oracle.steepest(_both_ways(np.array([~lowest, lowest]) / oracle.steps))
        # The extremes and the middle come first, then the quartiles, and so on.
        shares = np.concatenate([np.linspace(0, 1, 2**k + 1) for k in range(1, (2 * width).bit_length() + 1)])
        ranks = np.fromiter(dict.fromkeys((shares * (width - 1)).round().astype(int).tolist()), int)
        for start in range(0, width, BATCH // 2):
            least = ranks[start : start + BATCH // 2, None]
            both = [
                levelled(oracle, (sign * oracle.readings).argsort(kind="stable").argsort() >= least, sign)
                for sign in (1.0, -1.0)
            ]
            yield np.stack(both, 1).reshape(-1, width)


@dataclass(frozen=True)
class RandomSearch(Settings, SimpleAttacker):
    """The best of some random changes, each tried with both signs. Under `linf` they are corners of the box.

    Attributes:
        draws: how many.
    """

    draws: Count = 64

    def points(self, oracle: Oracle) -> Iterator[np.ndarray]:
        for start in range(0, self.draws, BATCH // 2):
            noise = oracle.rng.normal(size=(min(BATCH // 2, self.draws - start), oracle.width))
            yield oracle.steepest(_both_ways(noise))
