"""A made-up table, and two white-box attackers on it that share no code with `advbook`.

With limits, two features are immutable, the counts are integers, and three rules hold.
"""

import numpy as np
import pandas as pd
import torch
from scipy.optimize import Bounds, LinearConstraint, milp

REALS, COUNTS, FLAGS = (
    [f"{name}{i}" for i in range(n)] for name, n in [("x", 12), ("count", 4), ("flag", 3)]
)
NUMBERS, CATEGORIES = [*REALS, *COUNTS, "total", *FLAGS], {"plan": list("abcd"), "region": list("uvwxyz")}
IMMUTABLE, SWITCH = ("x10", "x11"), 20  # SWITCH is the scale of a flag or a category
SIZES = dict.fromkeys(NUMBERS, 1) | {name: len(values) for name, values in CATEGORIES.items()}
COLUMN = dict(zip(SIZES, np.cumsum([0, *SIZES.values()]).tolist(), strict=False))
PLACES = {name: slice(COLUMN[name], COLUMN[name] + size) for name, size in SIZES.items()}
WIDTH = sum(SIZES.values())
SPAN = np.array([1.0] * 12 + [20] * 4 + [40] + [1] * 13)
SCALE = np.where(np.arange(WIDTH) < COLUMN["flag0"], SPAN, SWITCH)
RULES = ["total == count0 + count1", "count3 <= count2 + 2", "implies(plan == 'a', flag0 == 1)"]


def _linear(**weights):
    return sum(weight * np.eye(WIDTH)[COLUMN[name]] for name, weight in weights.items())


# The same rules on encoded rows, as `LEAST <= MATRIX @ x <= MOST`.
MATRIX = np.array(
    [_linear(total=1, count0=-1, count1=-1), _linear(count3=1, count2=-1), _linear(plan=1, flag0=-1)]
)
LEAST, MOST = np.array([0, -np.inf, -np.inf]), np.array([0, 2, 0])


def whole(name, limited):
    return name in FLAGS or (limited and name not in REALS)


def document(limited):
    """The schema, as plain data."""
    features = {
        name: {
            "type": "integer" if whole(name, limited) else "real",
            "min": 0,
            "max": float(SPAN[COLUMN[name]]),
            "scale": float(SCALE[COLUMN[name]]),
            "mutable": not (limited and name in IMMUTABLE),
        }
        for name in NUMBERS
    }
    features |= {name: {"type": "category", "values": v, "scale": SWITCH} for name, v in CATEGORIES.items()}
    return {"features": features, "constraints": [{"rule": rule, "tolerance": 0} for rule in RULES * limited]}


def keeps_rules(x):
    return ((x @ MATRIX.T >= LEAST) & (x @ MATRIX.T <= MOST)).all(-1)


def made_up(random, count):
    """Encoded rows that keep the rules."""
    size = 3 * count + 30
    reals, counts = random.normal(0.5, 0.15, (size, 12)).clip(0, 1), random.binomial(20, 0.5, (size, 4))
    parts = [reals, counts, counts[:, :2].sum(1), random.integers(2, size=(size, 3))]
    parts += [np.eye(len(values))[random.integers(len(values), size=size)] for values in CATEGORIES.values()]
    x = np.column_stack(parts)
    return x[keeps_rules(x)][:count]


def decoded(x):
    columns = {name: x[:, COLUMN[name]] for name in NUMBERS}
    return pd.DataFrame(columns | {k: np.array(v)[x[:, PLACES[k]].argmax(1)] for k, v in CATEGORIES.items()})


def encoded(rows):
    hot = [np.eye(len(v))[pd.Index(v).get_indexer(rows[name])] for name, v in CATEGORIES.items()]
    return np.column_stack([rows[NUMBERS].to_numpy(float), *hot])


def leaves(tree):
    """The leaves of `(column, threshold, left, right)`, as arrays: `low < x <= high` gives `value`."""

    def walk(node, low, high):
        if not isinstance(node, tuple):
            return [(low, high, node)]
        here = np.arange(WIDTH) == node[0]
        left = walk(node[2], low, np.where(here, np.minimum(high, node[1]), high))
        return left + walk(node[3], np.where(here, np.maximum(low, node[1]), low), high)

    return [np.array(part) for part in zip(*walk(tree, *np.outer([-1, 1], [np.inf] * WIDTH)), strict=True)]


def optimum(trees, x, labels, epsilon, norm, limited, predict):
    """For each row, a point that flips the sign of a sum of trees, or the row itself if there is none."""
    found = np.array([_solved(trees, *case, epsilon, norm, limited) for case in zip(x, labels, strict=True)])
    assert ((predict(found) != labels) == (found != x).any(1)).all()
    return found


def _options(trees, row, name, limited):
    """The values of a feature that are worth a try: all, or for a real those next to a threshold."""
    column = COLUMN[name]
    if limited and name in IMMUTABLE:
        return row[[column], None]
    if name in CATEGORIES:
        return np.eye(SIZES[name])
    if whole(name, limited):
        return np.arange(SPAN[column] + 1)[:, None]
    cuts = np.unique(np.concatenate([high[:, column] for _, high, _ in trees]))
    values = np.append(cuts + np.where(cuts < row[column], -2e-6, 2e-6) * SPAN[column], row[column])
    return values[(values >= 0) & (values <= SPAN[column]), None]


def _solved(trees, row, label, epsilon, norm, limited):
    """A mixed-integer program that picks one value of each feature and one leaf of each tree."""
    blocks = []
    for name, place in PLACES.items():
        values = _options(trees, row, name, limited)
        blocks.append(np.tile(row, (len(values), 1)))
        blocks[-1][:, place] = values
    points, feature = np.concatenate(blocks), np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
    cost = np.linalg.norm((points - row) / SCALE, 2 if norm == "l2" else np.inf, axis=1) / epsilon
    points, feature, cost = (part[cost <= 1 + 1e-12] for part in (points, feature, cost))
    owns = feature == np.arange(len(SIZES))[:, None]
    low, high, value = map(np.concatenate, zip(*trees, strict=True))
    tree = np.repeat(np.arange(len(trees)), [len(part[2]) for part in trees])
    others = feature[:, None] != np.repeat(np.arange(len(SIZES)), list(SIZES.values()))
    fits = ((low[:, None] < points) & (points <= high[:, None]) | others).all(-1)  # (leaves, values)
    reachable = (fits[:, None] & owns).any(-1).all(-1)
    fits, value, tree = fits[reachable], value[reachable] * (1 - 2 * label), tree[reachable]
    constraints = []

    def require(of_values, of_leaves, least, most):
        parts = np.broadcast_to(of_values, len(cost)), np.broadcast_to(of_leaves, len(value))
        constraints.append((np.concatenate(parts), least, most))

    require(0, value, 1e-4, np.inf)
    require(cost**2 * (norm == "l2"), 0, 0, 1 - 1e-5)
    for mine in owns:
        require(mine, 0, 1, 1)
    for weights, least, most in zip(MATRIX * limited, LEAST, MOST, strict=True):
        require((points - row) @ weights, 0, least - row @ weights, most - row @ weights)
    for members in tree == np.arange(len(trees))[:, None]:
        require(0, members, 1, 1)
        for mine in owns[(~fits[members].all(0) & owns).any(1)]:
            for allowed in np.unique(fits[members] & mine, axis=0):
                require(-1.0 * allowed, members & ~(fits & mine & ~allowed).any(1), -1, 0)
    matrix, least, most = (np.array(part, float) for part in zip(*constraints, strict=True))
    answer = milp(
        np.zeros(matrix.shape[1]),
        constraints=LinearConstraint(matrix, least, most),
        integrality=1,
        bounds=Bounds(0, 1),
    )
    assert answer.status in (0, 2)  # solved, or infeasible
    if answer.x is None:
        return row
    chosen = answer.x[: len(cost)] > 0.5
    return (points * ~others)[chosen].sum(0)


def pgd(logit, x, labels, epsilon, norm, limited, predict, starts=24, steps=30):
    """Descent on the smooth `logit` behind a model, from starts that each fix some discrete changes."""
    random, clean = np.random.default_rng(0), np.repeat(x, starts, 0)
    order, sign = (2 if norm == "l2" else np.inf), np.repeat(1 - 2 * labels, starts)
    real = np.zeros(WIDTH, bool)
    real[[COLUMN[k] for k in NUMBERS if not whole(k, limited) and not (limited and k in IMMUTABLE)]] = True

    def gradient(points):
        points = torch.tensor(points, requires_grad=True)
        return torch.autograd.grad(logit(points).sum(), points)[0].numpy() * sign[:, None]

    def size(points):
        return np.linalg.norm((points - clean) / SCALE, order, axis=1, keepdims=True)

    start, slope = clean.copy(), gradient(clean)
    eager = np.tile(np.linspace(0, 1, starts), len(x))
    for name in [name for name in SIZES if name in CATEGORIES or whole(name, limited)] * 2:
        trial, place = start.copy(), PLACES[name]
        if name in CATEGORIES:
            trial[:, place] = np.eye(SIZES[name])[slope[:, place].argmax(1)]
        else:
            trial[:, place] = (trial + np.sign(slope)).clip(0, SPAN)[:, place]
        if limited:
            trial[:, COLUMN["total"]] = trial[:, COLUMN["count0"]] + trial[:, COLUMN["count1"]]
        taken = (size(trial)[:, 0] <= epsilon) & (keeps_rules(trial) | (not limited))
        taken &= random.random(len(start)) < (eager**2 / 2 if norm == "l2" else 2 * eager)
        start[taken] = trial[taken]
    room = np.sqrt(epsilon**2 - size(start) ** 2) if norm == "l2" else epsilon
    found, points, change = x.copy(), start, np.zeros_like(start)
    for step in range(steps):
        slope = gradient(points) * SCALE * real
        slope = slope / np.linalg.norm(slope, axis=1, keepdims=True) if norm == "l2" else np.sign(slope)
        change = change + room * 0.85**step * slope
        if norm == "l2":
            change *= np.minimum(1, room / (np.linalg.norm(change, axis=1, keepdims=True) + 1e-12))
        points = (start + change.clip(-epsilon, epsilon) * SCALE * (1 - 1e-5)).clip(0, SPAN)
        if step % 5 == 4:
            fooling = np.flatnonzero(predict(points) != np.repeat(labels, starts))
            found[fooling // starts] = points[fooling]
    return found
