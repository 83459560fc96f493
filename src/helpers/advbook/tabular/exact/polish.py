"""Local search from the vertices of a linear relaxation, for points that really break the network.

Branch and bound alone is slow to find a counterexample while most units may be on or off.
"""

import numpy as np
import torch
from torch import Tensor

from advbook.core.budgets import LInfinity
from advbook.core.descent import Schedule, descend
from advbook.tabular.exact.network import Network

SCHEDULE = Schedule(60, first=0.25, last=0.002)


def polished(
    network: Network, weights: np.ndarray, starts: np.ndarray, box: np.ndarray, whole: np.ndarray
) -> np.ndarray:
    """The lowest point of `weights @ values` on a PGD run from each start, the best first. It ignores the rules.

    `box` has each column's least and greatest value, `(2, width)`.
    """
    best, least = starts.copy(), np.full(len(starts), np.inf)

    def gradient(delta: Tensor, _: int) -> Tensor:
        points = starts + delta.numpy()
        points = np.where(whole, points.round(), points)
        values = network.values(points)
        better = (margins := values @ weights) < least
        best[better], least[better] = points[better], margins[better]
        result = np.tile(weights, (len(points), 1))
        for place in reversed(network.layers):
            active = result[:, place] * (values[:, place] > 0)
            result = result[:, : place.start] + active @ network.layer(place)[0]
        return torch.from_numpy(result)

    low, high = (torch.from_numpy(bound - starts) for bound in box)
    descend(gradient, torch.zeros_like(low), high - low, LInfinity(), SCHEDULE, lambda x: x.clamp(low, high))
    return best[least.argsort()]
