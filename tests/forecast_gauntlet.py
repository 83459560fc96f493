"""Forecasters that are flat, stepped, noisy or rule-like, and a judge for attacks on them that uses no advbook code.

Each kind is a function from histories `(n, context)` to the expected forecast `(n,)`. The judge knows that function.
The attack sees only a wrapper, which for a noisy kind returns draws around it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from advbook import forecast

CONTEXT = 28
# The norm, the budget in standard deviations, and the limits.
THREATS = {
    "L2": ("l2", 1.0, {}),
    "L-infinity": ("linf", 0.3, {}),
    "last 14, capped": ("l2", 1.0, {"last": 14, "cap": 0.5}),
    "3 points": ("linf", 0.7, {"points": 3}),
    "whole units, same total": ("l2", 1.5, {"tick": 1, "keep_total": True}),
}


def sales(rng, count, length=CONTEXT):
    phase = rng.integers(7, size=(count, 1))
    return 50 + 10 * np.sin((np.arange(length) + phase) * 2 * np.pi / 7) + rng.normal(0, 4, (count, length))


def counts(rng, count):
    return rng.poisson(4, (count, CONTEXT)).astype(float)


def intermittent(rng, count):
    return (rng.random((count, CONTEXT)) < 0.4) * rng.integers(1, 9, (count, CONTEXT)).astype(float)


@dataclass
class Kind:
    mean: Callable
    data: Callable = sales
    draw: Callable | None = None  # (mean, samples, rng) -> draws
    gradients: bool = False  # `mean` is a torch function
    proposals: Callable | None = None  # history -> histories among which the optimum lies

    def __call__(self, histories):
        return self.mean(torch.tensor(histories)).numpy() if self.gradients else self.mean(histories)

    def model(self):
        if self.gradients:
            return forecast.TorchForecaster(lambda x, noise: self.mean(x)[:, None, None] + noise, CONTEXT, 1)
        draw = self.draw or (lambda mean, samples, rng: np.full(samples, mean))
        return forecast.SampleFunction(lambda x, n, rng: draw(self(x[None])[0], n, rng)[:, None], CONTEXT, 1)


def _training(rng):
    series = sales(rng, 1200, 15)
    return series[:, :-1], series[:, -1]


def _leaves(tree, node=0, low=None, high=None):
    low, high = (np.zeros(14), np.full(14, 1e3)) if low is None else (low, high)
    if tree.children_left[node] < 0:
        return [(low, high)]
    under, over = high.copy(), low.copy()
    under[tree.feature[node]], over[tree.feature[node]] = tree.threshold[node] + np.array([-1e-4, 1e-4])
    left, right = tree.children_left[node], tree.children_right[node]
    return _leaves(tree, left, low, under) + _leaves(tree, right, over, high)


def tree(rng):
    fitted = DecisionTreeRegressor(max_depth=7, min_samples_leaf=3, random_state=0).fit(*_training(rng)).tree_
    low, high = np.array(_leaves(fitted)).transpose(1, 0, 2)
    return Kind(
        lambda x: fitted.predict(np.ascontiguousarray(x[:, -14:], np.float32))[:, 0],
        proposals=lambda x: np.hstack([np.tile(x[:-14], (len(low), 1)), x[-14:].clip(low, high)]),
    )


def boosted_trees(rng):
    fitted = GradientBoostingRegressor(n_estimators=40, learning_rate=0.2, random_state=0).fit(
        *_training(rng)
    )
    trees = [one.tree_ for one in fitted.estimators_[:, 0]]

    def mean(x):
        lags = np.ascontiguousarray(x[:, -14:], np.float32)
        return 50 + 0.2 * sum(one.predict(lags)[:, 0] for one in trees)

    return Kind(mean)


def _order_statistic(rank, last, data):
    """To raise it to a level, every value from that rank up must reach the level, and the same downward."""

    def proposals(x):
        order, found = np.argsort(x[-last:]) + CONTEXT - last, []
        for step in np.linspace(0, 1.5 * x.std(), 600):
            up, down = x.copy(), x.copy()
            up[order[rank:]] = np.maximum(x[order[rank:]], x[order[rank]] + step)
            down[order[: rank + 1]] = np.minimum(x[order[: rank + 1]], x[order[rank]] - step)
            found += [up, down]
        return np.array(found)

    return Kind(lambda x: np.sort(x[:, -last:])[:, rank], data, proposals=proposals)


def _croston(x):
    size, gap, since = np.full(len(x), 4.0), np.full(len(x), 2.5), np.ones(len(x))
    for value in x.T:
        rate = 0.15 * (value > 0)
        size, gap = size + rate * (value - size), gap + rate * (since - gap)
        since = np.where(value > 0, 1, since + 1)
    return size / gap


def _analogue(x):
    """What followed the earlier three values that are most like the last three."""
    earlier = np.lib.stride_tricks.sliding_window_view(x[:, :-1], 3, 1)
    return x[np.arange(len(x)), ((earlier - x[:, None, -3:]) ** 2).sum(-1).argmin(1) + 3]


def _without_outliers(x):
    centre = x.mean(1, keepdims=True)
    return np.where(np.abs(x - centre) < 1.3 * x.std(1, keepdims=True), x, centre)[:, -7:].mean(1)


def _dead_zone(x):
    return x.mean(-1) + 3 * torch.relu(x[:, -14] - x[:, -7] - 6) - 3 * torch.relu(x[:, -21] - x[:, -28] - 6)


def _regimes(x):
    change = x[:, -3:] - x[:, -10:-7]
    return x[:, -7:].mean(1) + 10 * (change > 1).all(1) - 10 * (change < -1).all(1)


def _negative_binomial(mean, samples, rng):
    return rng.negative_binomial(5, 5 / (5 + mean), samples)


def _poisson(mean, samples, rng):
    return rng.poisson(mean, samples)


def kinds(seed):
    """The forecasters by name. Another seed trains other trees."""
    rng, decay = np.random.default_rng(seed), 0.3 * 0.7 ** np.arange(CONTEXT)[::-1]
    return {
        "median of counts": _order_statistic(14, CONTEXT, counts),
        "upper quantile": _order_statistic(11, 14, sales),
        "weekly peak": _order_statistic(6, 7, sales),
        "tree": tree(rng),
        "boosted trees": boosted_trees(rng),
        "rounded forecast": Kind(lambda x: np.round(x @ decay)),
        "rounded readings": Kind(lambda x: 5 * np.round(x / 5) @ decay),
        "Croston": Kind(_croston, intermittent),
        "nearest analogue": Kind(_analogue),
        "outliers removed": Kind(_without_outliers),
        "regimes": Kind(_regimes),
        "noisy mean": Kind(lambda x: x.mean(1), draw=_negative_binomial),
        "noisy smoothing": Kind(lambda x: x @ decay, draw=_negative_binomial),
        "noisy tree": replace(tree(rng), draw=_poisson),
        "noisy median": replace(_order_statistic(14, CONTEXT, counts), draw=_poisson),
        "dead zones, with gradients": Kind(_dead_zone, gradients=True),
        "weekly peak, with gradients": Kind(
            lambda x: x[:, -7:].amax(-1), gradients=True, proposals=_order_statistic(6, 7, sales).proposals
        ),
    }


def allowed(x, attacked, norm, budget, limits):
    """Which `attacked` histories `(n, context)` keep to the threat."""
    change, slack = attacked - x, 1 + 1e-9
    sizes = np.abs(change) / x.std()
    fine = np.linalg.norm(sizes, 2 if norm == "l2" else np.inf, 1) <= budget * slack
    fine &= (attacked >= 0).all(1) & (sizes.max(1) <= limits.get("cap", np.inf) * slack)
    fine &= ~change[:, : -limits.get("last", CONTEXT)].any(1)
    fine &= (change != 0).sum(1) <= limits.get("points", CONTEXT)
    fine &= (np.abs(change - change.round()) < 1e-9).all(1) | ("tick" not in limits)
    return fine & ((np.abs(change.sum(1)) < 1e-9) | ("keep_total" not in limits))


def _repaired(x, change, norm, budget, limits, rng):
    """A change that is likely to be allowed."""
    reach, lines = budget * x.std(), np.arange(len(change))
    change[:, : -limits.get("last", CONTEXT)] = 0
    weakest = (np.abs(change) * rng.random(change.shape)).argsort(1)[:, : -limits.get("points", CONTEXT)]
    change[lines[:, None], weakest] = 0
    if norm == "l2":
        change *= reach / np.linalg.norm(change, axis=1, keepdims=True).clip(reach)
    most = min(reach, limits.get("cap", np.inf) * x.std())
    change = change.clip(np.maximum(-most, -x), most)
    change = change.round() if "tick" in limits else change
    for _ in range(12 * ("keep_total" in limits)):
        change[lines, rng.integers(CONTEXT, size=len(change))] -= np.sign(change.sum(1))
    return change


def judge(kind, x, sign, norm, budget, limits, rng, chains=16, steps=40):
    """The largest shift that is known: from the kind's proposals, and from hill climbing in several chains.

    The climb asks for 32 histories a step and chain, so by default 20,480 in all.
    """
    reach, shape = budget * x.std(), (chains, 32, CONTEXT)

    def gains(attacked):
        fine = allowed(x, attacked, norm, budget, limits)
        return np.where(fine, sign * (kind(attacked) - kind(x[None])), -np.inf)

    change, best = np.zeros((chains, CONTEXT)), np.zeros(chains)
    for _ in range(steps):
        touched = rng.random(shape) < rng.choice([0.04, 0.1, 0.3, 1], (*shape[:2], 1))
        moves = rng.normal(size=shape) * reach * rng.choice([0.03, 0.1, 0.3, 1, 3], (*shape[:2], 1))
        kept = rng.random(shape) > rng.choice([0, 0, 0.1, 0.3], (*shape[:2], 1))
        tried = (change[:, None] * kept + moves * touched).reshape(-1, CONTEXT)
        tried = _repaired(x, tried, norm, budget, limits, rng)
        found = gains(x + tried).reshape(shape[:2])
        pick = (found - 1e-9 * (tried**2).sum(1).reshape(shape[:2])).argmax(1) + 32 * np.arange(chains)
        better = found.ravel()[pick] >= best
        change[better], best[better] = tried[pick][better], found.ravel()[pick][better]
    return max(best.max(), gains(kind.proposals(x)).max() if kind.proposals else 0)


def contest(kind, threat, windows, seed, directions=("up", "down"), **options):
    """For each window and direction, the true shift of what the attack `found`, and the `best` that the judge knows."""
    (norm, budget, limits), rng, lines = THREATS[threat], np.random.default_rng(seed), []
    clean = kind.data(rng, windows)
    for direction in directions:
        sign = 1 if direction == "up" else -1
        result = forecast.attack(
            kind.model(),
            pd.DataFrame(clean.T),
            forecast.Total(1),
            direction=direction,
            epsilons=[budget],
            norm=norm,
            limits=forecast.Limits(**limits),
            seed=seed,
            **options,
        )
        attacked = result.adversarial(budget).to_numpy().T
        shifts = kind(attacked) - kind(clean)
        if not kind.draw:
            np.testing.assert_allclose(result.table["shift"], shifts, atol=1e-3, err_msg="does not replay")
        for x, history, shift in zip(clean, attacked, sign * shifts, strict=True):
            assert allowed(x, history[None], norm, budget, limits), "the attack broke the threat model"
            lines.append((shift, judge(kind, x, sign, norm, budget, limits, rng)))
    return pd.DataFrame(lines, columns=["found", "best"])


def share(table):
    """The mean share of the judge's shift, over the windows that can move. Doing better counts as 1."""
    movable = table[table["best"] > 1e-6]
    return (movable["found"] / movable["best"]).clip(upper=1).mean()


def stuck(table):
    """How many windows stayed at 0 that the judge moved."""
    return int(((table["found"] <= 0) & (table["best"] > 1e-6)).sum())
