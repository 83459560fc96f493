"""The search from outside the budget: find a large change that works, then take away all that it does not need.

A rule or a leaf of a tree may need several readings to cross their thresholds at once. Within an L2 budget, or with
few points, a random change seldom does that. In the whole box around the budget it often does.
"""

from collections import Counter

import numpy as np

from advbook.forecast.methods.queries.oracle import BATCH, Oracle, Steps

_GROUPS, _MOST_NEEDED, _BISECTIONS = 10, 6, 6


def _without(oracle: Oracle, point: np.ndarray, groups: list[np.ndarray]) -> Steps[np.ndarray]:
    """The gain of `point` with each group of lags undone in turn."""
    points = np.tile(point, (len(groups), 1))
    for line, group in zip(points, groups, strict=True):
        line[group] = 0
    return (yield from oracle.probe(points))[1]


def _essential(oracle: Oracle, point: np.ndarray, gain: float) -> Steps[np.ndarray]:
    """The few lags whose changes gain most, most important first, by undoing ever smaller groups of them."""
    point, lags = point.copy(), np.flatnonzero(point)
    while len(lags):
        groups = np.array_split(lags, len(lags) if len(lags) <= 1.5 * _GROUPS else _GROUPS)
        losses = gain - np.nan_to_num((yield from _without(oracle, point, groups)), neginf=gain)
        order = np.argsort(-losses)
        needed = [groups[i] for i in order[:_MOST_NEEDED] if losses[i] > 0.02 * gain]
        spare = [groups[i] for i in order[len(needed) :]]
        if spare and (yield from _without(oracle, point, [np.concatenate(spare)]))[0] < gain / 2:
            # Changes that stand in for each other seem spare one by one, and one of them must stay.
            for group in spare[::-1]:
                if (yield from _without(oracle, point, [group]))[0] < gain / 2:
                    needed.append(group)
                else:
                    point[group] = 0
        lags, before = np.concatenate([lags[:0], *needed]), len(lags)
        point[np.isin(np.arange(len(point)), lags, invert=True)] = 0
        if len(lags) in (len(needed), before):
            break
        (gain,) = (yield from oracle.probe(point[None]))[1].clip(0)
    return lags


def _least(oracle: Oracle, point: np.ndarray, gain: float) -> Steps[np.ndarray]:
    """`point` with each change cut as far as it keeps the `gain`, by bisection, until it fits or surely cannot."""
    lags, low, high = np.flatnonzero(point), np.zeros_like(point), point.copy()
    for _ in range(_BISECTIONS):
        if oracle.size(high) <= 1 or oracle.size(low) > 1:
            break
        tried, middle = np.tile(high, (len(lags), 1)), (low + high)[lags] / 2
        tried[np.arange(len(lags)), lags] = middle
        holds = (yield from oracle.probe(tried))[1] >= gain
        high[lags[holds]], low[lags[~holds]] = middle[holds], middle[~holds]
    return high


def _box(oracle: Oracle) -> tuple[np.ndarray, np.ndarray]:
    """Random points of the box, from sparse and near to its very corners, and how far out each lies."""
    rng, shape = oracle.rng, (BATCH // 2, oracle.width)
    scale, density = rng.uniform(0.3, 1.3 if oracle.euclidean else 1.7, (2, shape[0], 1)).clip(max=1)
    box = np.sign(rng.normal(size=shape)) * scale * np.minimum(rng.uniform(0.3, 2, shape), 1)
    base = oracle.elite[0] * (rng.random(scale.shape) < 0.3)
    return np.where(rng.random(shape) < density, box, base).clip(oracle.low, oracle.high), scale


def ablate(oracle: Oracle, queries: float) -> Steps[None]:
    """Spend about `queries` on random points of the box, and on cutting down those that beat the best."""
    stop, (up, down) = max(oracle.left - queries, 0), oracle.spikes
    pool, gains, sizes, tries = np.zeros((0, oracle.width)), np.zeros(0), np.zeros(0), Counter[float]()
    gradient = (up - down) / 2 * (np.abs(up + down) < 0.2 * np.abs(up - down))  # where the spikes show one
    while oracle.left > stop and not oracle.done:
        box, scale = _box(oracle)
        shown, more = yield from oracle.probe(box)
        more[more - shown @ gradient < 0.1 * oracle.gains[0]] = 0  # a linear gain needs no ablation
        pool, gains, sizes = np.vstack([pool, shown]), np.r_[gains, more], np.r_[sizes, scale[:, 0]]
        # An equal gain is likely the same plateau, which is worth less each time that it has been tried.
        promise = (gains - oracle.gains[0]).clip(0) ** 0.5 / sizes**2 * [0.2 ** tries[gain] for gain in gains]
        order = np.argsort(-promise)[: min(BATCH, (promise > 0).sum())]
        if not len(order):
            pool, gains, sizes = pool[:0], gains[:0], sizes[:0]
            continue
        point, gain = pool[order[0]], gains[order[0]]
        pool, gains, sizes = pool[order[1:]], gains[order[1:]], sizes[order[1:]]
        tries[gain] += 1
        yield from oracle.ask(point[None])
        if not oracle.euclidean and (yield from oracle.probe(np.sign(point)[None]))[1][0] >= gain:
            point = np.sign(point)  # larger changes cost no more here, and fewer of them may do
        if not len(lags := (yield from _essential(oracle, point, gain))):
            continue
        fewer = np.zeros((len(lags), oracle.width))
        fewer[:, lags] = np.tril(np.tile(point[lags], (len(lags), 1)))
        (_,), (kept,) = yield from oracle.probe(fewer[-1:])
        if kept > oracle.gains[0]:
            fewer[-1] = yield from _least(oracle, fewer[-1], (kept + oracle.gains[0]) / 2)
        yield from oracle.ask(np.vstack([fewer[1:3], fewer[-1]]))
