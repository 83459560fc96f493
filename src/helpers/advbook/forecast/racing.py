"""Queries to a noisy forecaster: how many samples a comparison needs, and which candidate is really the best.

Common random numbers cancel most noise, but not that of a sampler which rejects draws, or of an indicator.
"""

import numpy as np

from advbook.forecast.oracle import Oracle, Steps

SAMPLES = 32
_DRAWS = 4
_QUIET = 0.01  # of the gain: less noise than this is ignored
_MOST_SAMPLES = 512  # for one query, at the usual effort
_MOST_DRAWS = 32


def calibrate(oracle: Oracle, effort: float = 1) -> Steps[float]:
    """Set the oracle's `samples` and `noise`, from how a few gains vary with the random numbers.

    Returns:
        That noise as a share of the largest of those gains.
    """
    level, last = np.ones(oracle.width), np.eye(1, oracle.width, oracle.width - 1)[0]
    points, gains = yield from oracle.ask(oracle.steepest(np.array([level, -level, last, -last])))
    points, gains, samples = points[np.isfinite(gains)], gains[np.isfinite(gains)], oracle.samples
    while len(points):
        table = np.empty((_DRAWS, len(points)))
        table[0] = gains
        for draw in range(samples == oracle.samples, _DRAWS):
            table[draw] = np.nan_to_num((yield from oracle.measure(points, None, samples, draw))[1], neginf=0)
        noise, signal = np.sqrt(table.var(0, ddof=1).mean()), np.abs(table.mean(0)).max()
        if noise <= _QUIET * signal or 2 * samples > _MOST_SAMPLES * effort:
            oracle.samples, oracle.noise = samples, noise * (noise > _QUIET * signal)
            oracle.forget()
            oracle.record(points, table[0])
            return oracle.noise / max(signal, 1e-300)
        samples *= 4
    return 0.0


def race(oracle: Oracle, favourite: np.ndarray | None = None) -> Steps[tuple[np.ndarray, float]]:
    """The best of the leaders and its gain, by successive halving on fresh samples where there is noise.

    A `favourite` wins unless another point is clearly better.
    """
    points = np.unique(oracle.leaders[oracle.leaders.any(-1)], axis=0)
    if not (oracle.noise and len(points)):
        return oracle.leaders[0], oracle.gains[0]
    lead = np.zeros(len(points))  # in standard errors
    if favourite is not None and favourite.any():
        points, lead = np.vstack([favourite, points]), np.r_[2.5, lead]
    totals, draws = np.zeros(len(points)), 0
    while True:
        for _ in range(max(draws, 1)):
            draws += 1
            totals += (yield from oracle.measure(points, None, oracle.samples, _DRAWS + draws))[1]
        error = oracle.noise / draws**0.5
        merits = totals / draws + lead * error
        kept = np.argsort(-merits)[: max(len(points) // 2, 2)]
        kept = kept[merits[kept] >= merits.max() - 4 * error]
        if len(kept) == 1 or draws >= _MOST_DRAWS:
            # An estimate at or below zero is noise, and must not lose to changing nothing.
            return points[kept[0]], max(totals[kept[0]] / draws, error)
        points, totals, lead = points[kept], totals[kept], lead[kept]
