"""From the corners of a linear relaxation to points that the network really gets wrong.

Branch and bound alone is slow to find a counterexample while most units may be on or off.
"""

import numpy as np

from advbook.core.descent import Schedule
from advbook.tabular.exact.network import Network

SCHEDULE = Schedule(60, first=0.25, last=0.002)


def polished(
    network: Network,
    weights: np.ndarray,
    starts: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    whole: np.ndarray,
) -> np.ndarray:
    """The lowest point of `weights @ values` on a descent from each start, the best first. It knows no rules."""
    (low, high), wish, velocity = box, starts, np.zeros_like(starts)
    best, least = starts.copy(), np.full(len(starts), np.inf)
    for step in range(SCHEDULE.steps):
        points = np.where(whole, wish.round(), wish)
        values = network.values(points)
        better = (heights := values @ weights) < least
        best[better], least[better] = points[better], heights[better]
        slopes = np.tile(weights, (len(points), 1))
        for place in reversed(network.layers):
            slopes = (
                slopes[:, : place.start]
                + (slopes[:, place] * (values[:, place] > 0)) @ network.layer(place)[0]
            )
        velocity = SCHEDULE.momentum * velocity + np.sign(slopes)
        wish = np.clip(wish - SCHEDULE.length(step) * (high - low) * velocity, low, high)
    return best[least.argsort()]
