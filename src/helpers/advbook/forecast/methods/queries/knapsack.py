"""Sharing an L2 budget among steps, as in a sum of trees or of rounded readings.

Each lag's gain is measured as a function of its change alone, most finely where a step may be cheap. Then the steps
that gain most for their cost are bought together.
"""

import numpy as np

from advbook.forecast.methods.queries.oracle import BATCH, Oracle, Steps

_FINEST = 0.02  # of a step's place, or of a tenth of the radius
_PRICES = np.geomspace(1e-3, 1e4, 200)  # of the squared norm, in units of the largest gain


def _places_to_try(sizes: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each curve, the middle of the interval where bisection may save most, and that promise."""
    order = sizes.argsort(-1)
    sizes, gains = (np.take_along_axis(part, order, -1) for part in (sizes, gains))
    rises, widths = np.diff(np.maximum.accumulate(gains, -1)), np.diff(sizes)
    middles = sizes[:, :-1] + widths / 2
    promise = rises * widths / (middles + 0.1) ** 2 * (widths > _FINEST * np.maximum(middles, 0.1))
    return middles[np.arange(len(sizes)), promise.argmax(-1)], promise.max(-1)


def knapsack(oracle: Oracle, queries: float) -> Steps[None]:
    """Spend up to `queries` on the lags whose spikes gained, and try the best combinations."""
    lags = np.flatnonzero(oracle.spikes.max(0) > 0)
    if len(lags) < 2 or not oracle.euclidean:
        return
    signs, stop = np.where(oracle.spikes[:, lags].argmax(0) == 0, 1, -1), max(oracle.left - queries, 0)
    sizes = np.c_[np.zeros(len(lags)), np.ones(len(lags))]
    gains = sizes * oracle.spikes.max(0)[lags, None]
    while oracle.left > stop + BATCH:
        middles, promise = _places_to_try(sizes, gains)
        chosen = np.argsort(-promise)[
            : min(int((promise > 0).sum()), max(len(lags) // 2, 4), int(oracle.left - stop))
        ]
        if not len(chosen):
            break
        sizes, gains = (np.pad(part, ((0, 0), (0, 1))) for part in (sizes, gains))
        points = (lags[chosen, None] == np.arange(oracle.width)) * (signs * middles)[chosen, None]
        sizes[chosen, -1], gains[chosen, -1] = middles[chosen], (yield from oracle.probe(points))[1].clip(0)
    bought = np.zeros((len(_PRICES), oracle.width))
    for point, price in zip(bought, _PRICES * gains.max(), strict=True):
        point[lags] = signs * sizes[np.arange(len(lags)), (gains - price * sizes**2).argmax(-1)]
    fits = int((oracle.size(bought) <= 1).argmax())
    # The next price down buys too much. Its extra steps are added while they fit, cheapest first.
    point, extra = bought[fits].copy(), bought[max(fits - 8, 0)]
    for lag in np.argsort(extra**2 - point**2):
        if point @ point + extra[lag] ** 2 - point[lag] ** 2 <= 1:
            point[lag] = extra[lag]
    yield from oracle.ask(np.vstack([point, bought[fits : fits + 16 : 4]]))
