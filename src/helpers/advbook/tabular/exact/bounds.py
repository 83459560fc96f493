"""Bounds on a network's values by back-substitution (CROWN: Zhang et al., 2018).

`low` and `high` have an entry for each of a `Network`'s values. A unit's are taken before its ReLU.
"""

import numpy as np

from advbook.tabular.exact.network import Network


def least(network: Network, weights: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A lower bound on `weights @ values` for each line of `weights`, which may stop after any layer."""
    weights, total = weights.copy(), np.zeros(len(weights))
    for place in reversed([place for place in network.layers if place.stop <= weights.shape[1]]):
        under, over, theirs = np.minimum(low[place], 0), np.maximum(high[place], 0), weights[:, place]
        # A ReLU lies below its chord, and above both 0 and its input: take the nearer of those.
        chord = over / np.maximum(over - under, np.finfo(float).tiny)
        inner, biases = network.layer(place)
        through = theirs * np.where(theirs < 0, chord, over > -under)
        total += through @ biases - np.minimum(theirs, 0) @ (chord * under)
        weights = weights[:, : place.start] + through @ inner
    return total + np.minimum(weights * low[: network.width], weights * high[: network.width]).sum(1)


def tighten(network: Network, low: np.ndarray, high: np.ndarray) -> None:
    """Narrow the units' bounds in place, from the first layer to the last."""
    for place in network.layers:
        weights, biases = network.layer(place)
        low[place] = np.maximum(low[place], biases + least(network, weights, low, high))
        high[place] = np.minimum(high[place], biases - least(network, -weights, low, high))
