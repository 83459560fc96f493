"""Queries to a noisy forecaster: how many samples a comparison needs, and which candidate is really the best.

Common random numbers cancel most noise, but not that of a sampler which rejects draws, or of an indicator.
"""

import numpy as np

from advbook.forecast.methods.queries.oracle import Oracle, Steps

SAMPLES = 32
_DRAWS = 4
_QUIET = 0.015  # of the gain: less noise than this is ignored
_MOST_SAMPLES = 512  # for one query, at the usual effort
_MOST_DRAWS = 32


def _noise(oracle: Oracle, points: np.ndarray, samples: int) -> Steps[tuple[np.ndarray, float]]:
    """The gains `(draws, points)` on other random numbers each, and their standard deviation."""
    table = np.empty((_DRAWS, len(points)))
    for draw in range(_DRAWS):
        table[draw] = np.nan_to_num((yield from oracle.measure(points, None, samples, draw))[1], neginf=0)
    return table, float(np.sqrt(table.var(0, ddof=1).mean()))


def calibrate(oracle: Oracle, starts: np.ndarray, effort: float = 1) -> Steps[float]:
    """Try `starts` and a few plain changes, and set the oracle's `samples` and `noise` by how their gains vary.

    Returns:
        That noise as a share of the largest of those gains.
    """
    level, last = np.ones(oracle.width), np.eye(1, oracle.width, oracle.width - 1)[0]
    plain = oracle.steepest(np.array([level, -level, last, -last, oracle.rng.normal(size=oracle.width)]))
    points, _ = yield from oracle.ask(np.vstack([starts[starts.any(-1)], plain]))
    if oracle.exact:
        return 0.0
    # Rare jumps show only in many samples. So start from the most, and take fewer while that stays quiet.
    least = oracle.samples
    while 2 * oracle.samples <= _MOST_SAMPLES * effort:
        oracle.samples *= 4
    table, noise = yield from _noise(oracle, points, oracle.samples)
    signal = table.mean(0).clip(0).max() or np.abs(table.mean(0)).max()
    oracle.noise = noise * (noise > _QUIET * signal)
    # On a plateau nothing shows how noisy a step would be.
    while oracle.samples > least and (2 * noise < _QUIET * signal or not (signal or oracle.random)):
        fewer, found = yield from _noise(oracle, points, oracle.samples // 4)
        if found > _QUIET * signal:
            break
        table, noise, oracle.samples = fewer, max(found, 2 * noise), oracle.samples // 4
    oracle.forget()
    oracle.record(points, table[0])
    oracle.finalists.append(points[table.mean(0).argmax()])
    return oracle.noise / (signal or 1)


def race(oracle: Oracle, favourite: np.ndarray | None = None) -> Steps[tuple[np.ndarray, float]]:
    """The best of the elite and its gain, by successive halving on fresh samples where there is noise.

    A `favourite` wins unless another point is clearly better.
    """
    points = oracle.elite[oracle.elite.any(-1)]
    if oracle.random and len(points) and not oracle.noise:  # the elite may be noisier than the first points
        _, noise = yield from _noise(oracle, points[:4], oracle.samples)
        oracle.noise = noise * (noise > _QUIET * oracle.gains[0])
    if not (oracle.noise and len(points)):
        return oracle.elite[0], oracle.gains[0]
    points = np.unique(np.vstack([points[:16], *(one for one in oracle.finalists if one.any())]), axis=0)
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
            gain = totals[kept[0]] / draws
            # An estimate that noise may have taken below zero must not lose to changing nothing.
            return (points[kept[0]], max(gain, error)) if gain > -2 * error else (np.zeros(oracle.width), 0.0)
        points, totals, lead = points[kept], totals[kept], lead[kept]
