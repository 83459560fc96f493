"""Boosted trees on the phishing and the loans data, and their benchmark rows."""

import time
from unittest import mock

import numpy as np
import xgboost

from advbook import tabular
from advbook.data.datasets.loans import load_lcld
from advbook.data.datasets.phishing import load_phishing
from advbook.tabular.exact import trees

LOADERS = {"URL": load_phishing, "loans": load_lcld}


def boosted(data_dir, name, remainder=0, trees=100, depth=5, scaled=False, **options):
    """An XGBoost model, 100 rows of class 1 that it gets right, their labels and the schema.

    The benchmark's victims have positions that are multiples of 5. The `remainder` 1 gives validation rows, and
    the model is trained on neither. With `scaled`, every feature is a mutable real on [0, 1], with no rules.
    """
    data = LOADERS[name](data_dir)
    schema = tabular.Schema.read(data.schema_file)
    valid = ~schema.violations(data.rows).any(axis=1)
    rows, labels = data.rows[valid], data.labels[valid]
    categories = [name for name, feature in schema.features.items() if feature.values]
    rows = rows.astype(dict.fromkeys(categories, "category"))
    if scaled:
        rows = rows.assign(**{name: rows[name].cat.codes for name in categories}).astype(float)
        rows = ((rows - rows.min()) / (rows.max() - rows.min())).fillna(0)
        schema = tabular.Schema({name: {"type": "real", "min": 0, "max": 1} for name in rows})
    training = rows.index % 5 > 1
    weight = (labels == 0).sum() / labels.sum()
    model = xgboost.XGBClassifier(
        n_estimators=trees,
        max_depth=depth,
        scale_pos_weight=weight,
        enable_categorical=True,
        n_jobs=1,
        **options,
    ).fit(rows[training], labels[training])
    victims = rows[(rows.index % 5 == remainder) & (labels == 1) & (model.predict(rows) == 1)].head(100)
    return model, victims, labels[victims.index], schema


def veritas_statuses(model, rows, epsilon, seconds, tuned):
    """What Veritas says of rows of class 1 on [0, 1] in L-infinity.

    It stops at its first counterexample. `tuned` gives it the other settings of its own robustness search.
    """
    import veritas

    ensemble, statuses = veritas.get_addtree(model, silent=True).negate_leaf_values(), []
    for row in rows.to_numpy():
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.stop_when_optimal, config.stop_when_num_solutions_exceeds = True, 1
        config.ignore_state_when_worse_than = 0.0
        if tuned:
            config.max_focal_size, config.focal_eps = 1000, 0.2
        # Its intervals leave out their upper end, and XGBoost rounds to float32.
        low, high = (np.clip(row + side, 0, 1).astype(np.float32) for side in (-epsilon, epsilon))
        ends = zip(low.tolist(), np.nextafter(high, np.float32(2)).tolist(), strict=True)
        search = config.get_search(ensemble, [veritas.Interval(*pair) for pair in ends])
        stop = search.step_for(seconds, 100)
        if search.num_solutions() and search.get_solution(0).output >= 0:
            statuses.append("broken")
        else:
            done = stop == veritas.StopReason.NO_MORE_OPEN or search.current_bounds().best < 0
            statuses.append("proved_safe" if done else "undecided")
    return np.array(statuses)


def large_proof(data_dir, remainder, count, budgets, seconds):
    """For 1,000 trees of depth 8: the counts, and the most seconds that the solver alone spends on one row."""
    model, rows, labels, schema = boosted(data_dir, "loans", remainder, 1000, 8, learning_rate=0.02)
    counts = tabular.prove(model, rows[:count], labels, schema, budgets, seconds=seconds).counts
    proved, spent = trees._Query.proved, []

    def timed(query, goal):
        verdict = proved(query, goal)
        spent.append(time.monotonic() - (query.deadline - query.limits.seconds))
        return verdict

    with mock.patch.object(trees._Query, "proved", timed):  # at these budgets little is pruned
        for epsilon in (0.1, 1):
            tabular.prove(model, rows[:2], labels, schema, epsilon, seconds=seconds, first=None)
    return counts, max(spent)
