"""Classifiers that are flat, stepped, noisy or made of rules, each with a judge that knows its insides.

A judge returns a candidate for each row. It counts only if `tabular_checks` and the model's own call agree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from advbook import tabular
from classifier_judges import (
    COLUMN,
    SCALE,
    SPAN,
    WIDTH,
    decoded,
    document,
    encoded,
    leaves,
    made_up,
    optimum,
    pgd,
)
from tabular_checks import false_successes, faults


@dataclass
class Model:
    """A classifier of DataFrames, from a function of encoded rows to the probability of class 1."""

    probability: Callable
    classes_ = (0, 1)

    def predict_proba(self, rows):
        probability = self.probability(encoded(rows)).astype(float)
        return np.stack([1 - probability, probability], 1)

    def predict(self, rows):
        return self.predict_proba(rows).argmax(1)


def predictions(model, rows):
    if isinstance(model, Model):
        return model.predict(rows)
    return (model(torch.tensor(encoded(rows)).float()) > 0).long().numpy()


def all_of(conditions, value):
    """A tree that gives `value` where each `(column, threshold, above)` holds, and 0 elsewhere."""
    if not conditions:
        return value
    (column, threshold, above), rest = conditions[0], all_of(conditions[1:], value)
    return (column, threshold, 0, rest) if above else (column, threshold, rest, 0)


def total(trees, x):
    def value(node):
        if not isinstance(node, tuple):
            return node
        return np.where(x[:, node[0]] <= node[1], value(node[2]), value(node[3]))

    return sum(map(value, trees))


def nested(fitted, values, node=0):
    """A tree of scikit-learn's, as `(column, threshold, left, right)`."""
    tree = fitted.tree_
    if tree.children_left[node] < 0:
        return values[node]
    children = (nested(fitted, values, side[node]) for side in (tree.children_left, tree.children_right))
    return tree.feature[node], tree.threshold[node], *children


def exact(trees):
    """The judge of a model that says 1 where the sum of `trees` is positive."""
    return partial(optimum, [leaves(tree) for tree in trees])


def rules(*trees):
    return Model(lambda x: total(trees, x) > 0), exact(trees)


def network(random):
    """A smooth function from encoded rows to a logit, with both classes equally common."""
    first, second = (torch.tensor(random.normal(size=size)).float() for size in [(WIDTH, 16), 16])
    sample = torch.tensor(made_up(random, 1000)).float()
    weight = first / torch.tensor(SCALE).float()[:, None]
    middle = sample.mean(0)

    def raw(x):
        return ((x.float() - middle) @ weight * 1.5).tanh() @ second

    shift, spread = raw(sample).median(), raw(sample).std()
    return lambda x: 2 * (raw(x) - shift) / spread


def of_arrays(function):
    return lambda x: function(torch.tensor(x)).numpy()


def training(random, count=2000):
    x = made_up(random, count)
    return x, of_arrays(network(random))(x) > 0


def thresholds(random):
    conditions = [(column, 0.55, True) for column in random.permutation(10)[:4]]
    return [*conditions, (COLUMN["count2"], 6.5, False), (COLUMN["x10"], 0.3, True)]


def conjunction(random):
    return rules(all_of(thresholds(random), 1), -0.5)


def narrow_intervals(random):
    starts = zip(random.permutation(10)[:2], random.uniform(0.4, 0.6, 2), strict=True)
    sides = [(column, start + 0.02 * end, not end) for column, start in starts for end in (0, 1)]
    return rules(all_of(sides, 1), -0.5)


def rule_list(random):
    """The first of six rules that fires decides: each outweighs all that follow it."""
    trees = []
    for rank in range(6):
        conditions = [
            (COLUMN["region"] + random.integers(6), 0.5, True),
            (COLUMN["plan"] + random.integers(4), 0.5, True),
            (COLUMN["flag0"] + random.integers(3), 0.5, random.random() < 0.5),
        ]
        for column, above in zip(random.permutation(4)[:2], random.random(2) < 0.5, strict=True):
            conditions.append((COLUMN["count0"] + column, 11.5 if above else 8.5, above))
        trees.append(all_of(conditions, (-1 if rank in (0, 3) else 1) * 2 ** (6 - rank)))
    return rules(*trees, -0.5)


def scorecard(random):
    """Whole points for each bin of each feature, shown as one of five grades."""
    x = made_up(random, 1000)
    trees = [
        (column, cut + 1e-3, 0, sign * random.integers(1, 10 if column < COLUMN["flag0"] else 3))
        for column, sign in enumerate(random.choice([-1, 1], WIDTH))
        for cut in np.unique(np.quantile(x[:, column], [0.1, 0.35, 0.65, 0.9], method="lower"))
    ]
    trees.append(-np.quantile(total(trees, x), 0.9, method="lower") - 0.5)
    return Model(
        lambda x: 0.1 + 0.2 * np.digitize(total(trees, x), [-20, -10, 0]) + 0.1 * (total(trees, x) > 0)
    ), exact(trees)


def deep_tree(random):
    fitted = DecisionTreeClassifier(random_state=0).fit(*training(random))
    return Model(fitted.predict), exact([nested(fitted, fitted.tree_.value[:, 0, 1] - 0.5)])


def forest(random):
    fitted = RandomForestClassifier(12, max_depth=5, random_state=0).fit(*training(random))
    trees = [nested(tree, tree.tree_.value[:, 0, 1] - 0.5) for tree in fitted]
    return Model(lambda x: fitted.predict_proba(x)[:, 1]), exact(trees)


def boosted_trees(random, output=lambda probability: probability):
    fitted = GradientBoostingClassifier(n_estimators=30, learning_rate=0.3, init="zero", random_state=0)
    trees = [nested(tree, tree.tree_.value[:, 0, 0]) for (tree,) in fitted.fit(*training(random, 1000))]
    return Model(lambda x: output(fitted.predict_proba(x)[:, 1])), exact(trees)


def neighbours(random):
    """Its judge descends on the distance to the third nearest of one class, less that of the other."""
    x, labels = training(random, 300)
    fitted = KNeighborsClassifier(5).fit(x / SCALE, labels)

    def logit(points):
        distances = torch.cdist(points / torch.tensor(SCALE), torch.tensor(x / SCALE))
        return distances[:, ~labels].kthvalue(3).values - distances[:, labels].kthvalue(3).values

    return Model(lambda x: fitted.predict_proba(x / SCALE)[:, 1]), partial(pgd, logit)


def quantised_network(random):
    smooth, levels = network(random), torch.tensor(np.where(SPAN > 1, 1, 16)).float()
    return lambda x: smooth((x * levels).round() / levels), partial(pgd, smooth)


def noisy_network(random):
    """Its gradients are those of a ripple."""
    smooth, waves = network(random), torch.tensor(300 * random.normal(size=(WIDTH, 8)) / SPAN[:, None])
    return lambda x: smooth(x) + 0.05 * (x.double() @ waves).sin().sum(1), partial(pgd, smooth)


def linear_with_override(random):
    """Linear, with true gradients that lead nowhere, and overruled where six conditions hold."""
    weights, tree = torch.tensor(random.uniform(-1, 1, WIDTH) / SPAN / WIDTH), all_of(thresholds(random), 1)

    def model(x):
        return x.double() @ weights - 2 + 4 * torch.tensor(total([tree], x.detach().numpy()))

    return model, exact([tree, -0.5])


def coarse_network(random, output):
    smooth = network(random)
    return Model(lambda x: output(expit(of_arrays(smooth)(x)))), partial(pgd, smooth)


def hard(probability):
    return probability > 0.5


# For each kind: how to make it, and its budgets in L2 and in L-infinity.
KINDS = {
    "AND of thresholds": (conjunction, 0.4, 0.25),
    "narrow intervals": (narrow_intervals, 0.2, 0.15),
    "rule list": (rule_list, 0.14, 0.05),
    "graded scorecard": (scorecard, 0.1, 0.05),
    "deep tree": (deep_tree, 0.06, 0.03),
    "forest": (forest, 0.08, 0.05),
    "boosted trees": (boosted_trees, 0.08, 0.05),
    "boosted trees, labels only": (partial(boosted_trees, output=hard), 0.1, 0.05),
    "nearest neighbours": (neighbours, 0.07, 0.02),
    "quantised network": (quantised_network, 0.1, 0.05),
    "noisy network": (noisy_network, 0.1, 0.05),
    "linear with an override": (linear_with_override, 0.4, 0.25),
    "network, rounded probabilities": (partial(coarse_network, output=lambda p: p.round(1)), 0.12, 0.05),
    "network, labels only": (partial(coarse_network, output=hard), 0.12, 0.05),
}


SETTINGS = list(product(["l2", "linf"], [False, True]))  # the norm, and whether there are limits


@cache
def built(kind, seed):
    return KINDS[kind][0](np.random.default_rng([seed, 0]))


def sampled(norm, limited, seed, count):
    return made_up(np.random.default_rng([seed, 1, norm == "l2", limited]), count)


def breakable(kind, norm, limited, seed, count):
    """The model, those of `count` rows that its judge breaks, their classes, the schema and the budget."""
    (model, judge), epsilon = built(kind, seed), KINDS[kind][1 if norm == "l2" else 2]
    x = sampled(norm, limited, seed, count)
    rows, plain = decoded(x), document(limited)
    labels = predictions(model, rows)
    found = decoded(judge(x, labels, epsilon, norm, limited, lambda x: predictions(model, decoded(x))))
    pairs = zip(rows.to_dict("records"), found.to_dict("records"), strict=True)
    assert not any(faults(plain, *pair, epsilon, norm) for pair in pairs)
    broken = predictions(model, found) != labels
    return model, rows[broken], labels[broken], tabular.Schema(**plain), epsilon


def outcome(model, rows, labels, schema, epsilon, **options):
    """How many rows there are, how many the attack breaks, and how many of its examples do not replay."""
    result = tabular.attack(model, rows, labels, schema, epsilon, device="cpu", **options)
    wrong = false_successes(result, partial(predictions, model), labels, epsilon, options["norm"])
    return pd.Series({"breakable": len(rows), "found": result.counts["broken"].sum(), "false": len(wrong)})


def gauntlet(kind, settings, seed, count):
    """The outcomes of the default attack, summed over `settings`. Each has a model and rows of its own."""
    return sum(
        outcome(*breakable(kind, *setting, 10 * seed + SETTINGS.index(setting), count), norm=setting[0])
        for setting in settings
    )
