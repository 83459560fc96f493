"""Survival in a genetic search with three objectives, after NSGA-III (Deb and Jain, 2014)."""

import numpy as np
from numba import njit

from advbook.core.compiled import compiled

DIVISIONS = 19  # of each side of the simplex, which gives 210 reference directions


@njit
def fronts(objectives: np.ndarray) -> np.ndarray:
    """The Pareto front of each point of `(points, 3)`, from 0 for those that none dominates."""
    order = np.argsort(objectives[:, 2], kind="mergesort")
    for axis in (1, 0):
        order = order[np.argsort(objectives[order, axis], kind="mergesort")]
    # In this order a point can be dominated only by an earlier one, and equal points are neighbours.
    a, b, c = objectives[order, 0], objectives[order, 1], objectives[order, 2]
    ranks = np.zeros(len(order), np.int32)
    for i in range(1, len(order)):
        if a[i] == a[i - 1] and b[i] == b[i - 1] and c[i] == c[i - 1]:
            ranks[i] = ranks[i - 1]
            continue
        rank = np.int32(0)
        for j in range(i):
            rank = max(rank, np.int32((ranks[j] + 1) * ((b[j] <= b[i]) & (c[j] <= c[i]))))
        ranks[i] = rank
    result = np.empty_like(ranks)
    result[order] = ranks
    return result


@compiled()
def survivors(objectives: np.ndarray) -> np.ndarray:
    """Positions `(rows, points)` in each row's population `(rows, points, 3)`, the fittest first.

    Whole fronts are taken in order. Within a front, points whose reference direction is least
    crowded come first.
    """
    chosen = np.empty(objectives.shape[:2], np.int64)
    for row in range(len(objectives)):
        points = objectives[row]
        ranks = fronts(points)
        low = [points[:, axis].min() for axis in range(3)]
        span = [max(points[:, axis].max() - low[axis], 1e-30) for axis in range(3)]
        crowds = np.zeros((DIVISIONS + 1, DIVISIONS + 1), np.int64)
        priority = np.empty(len(points), np.int64)
        for i in np.argsort(ranks, kind="mergesort"):
            a, b = (points[i, 0] - low[0]) / span[0], (points[i, 1] - low[1]) / span[1]
            total = max(a + b + (points[i, 2] - low[2]) / span[2], 1e-30)
            niche = round(DIVISIONS * a / total), round(DIVISIONS * b / total)
            priority[i] = ranks[i] * len(points) + crowds[niche]
            crowds[niche] += 1
        chosen[row] = np.argsort(priority, kind="mergesort")
    return chosen
