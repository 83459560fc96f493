"""Boosted trees beside the networks on the same victims, and the loan attack under a lender's limits."""

from collections.abc import Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from advbook import tabular
from advbook.audits.classifier.comparison import share
from advbook.core.means import wilson
from advbook.core.tasks.runner import Tables, Task
from advbook.studies.tabular.cases import BUDGET, Case

TREES = "boosted trees"
MODELS = (TREES, "MLP", "RLN")  # these two networks have only ReLUs, so they have proofs in L-infinity
BUDGETS = {"l2": (0.003, 0.01, 0.03, 0.1, 0.25, BUDGET), "linf": (0.003, 0.01, 0.03, 0.1)}
INCOME, SHARE = "annual_inc", 0.2
SECONDS = 5  # the solver's time for a row at one budget
NO_PROOFS = (
    "The trees are attacked here and nothing is proved, since that needs: pip install 'advbook[trees]'"
)


def provable() -> bool:
    """Whether the `trees` extra is installed."""
    return find_spec("treelite") is not None


def fit(case: Case) -> HistGradientBoostingClassifier:
    """Up to 100 trees of depth 5. As for the networks, both classes weigh the same."""
    rows, labels = case.training
    return HistGradientBoostingClassifier(
        max_depth=5,
        class_weight="balanced",
        early_stopping=True,
        categorical_features=[name for name, feature in case.schema.features.items() if feature.values],
        random_state=case.run.seed,
    ).fit(rows, labels)


def _decided(
    case: Case,
    network: tabular.Classifier | None,
    schema: dict[str, Any],
    count: int,
    prove: bool,
    **budget: Any,
) -> pd.DataFrame:
    model = fit(case) if network is None else network
    problem = model, case.victims.head(count), case.data.labels, tabular.Schema(**schema)
    judge: Any = partial(tabular.prove, seconds=SECONDS) if prove else tabular.attack
    result = judge(*problem, **budget, **case.run.options)
    counts = result.counts.rename(columns={"not_broken": "undecided"})
    counts = counts.reindex(columns=["misclassified", "broken", "proved_safe", "undecided"], fill_value=0)
    valid = result.table.query("status != 'invalid_input'")
    robust = (~valid["status"].isin(["misclassified", "broken"])).groupby(valid["epsilon"])
    shares = pd.DataFrame([share(rows) for _, rows in robust], counts.index)
    return counts.join(shares).reset_index().assign(**case.quality(model))


def decided(
    case: Case,
    models: Iterable[str],
    epsilons: Sequence[float],
    norm: str,
    count: int,
    schema: tabular.Schema | None = None,
) -> pd.DataFrame:
    """By `model` and `epsilon`, how many of the first `count` victims have each status, and the model's quality.

    `models` names `TREES` or networks. One with no proof in this norm is attacked, and the rows that survive are
    `undecided`. They count as robust, so `robust_accuracy` is exact where there are none, and else an upper bound.
    """
    tasks, document = [], (schema or case.schema).to_dict()
    for name in models:
        network, prove = (None, provable()) if name == TREES else (case.model(name), norm == "linf")
        task = Task(_decided, case, network, document, count, prove, epsilons=epsilons, norm=norm)
        tasks.append(task.labelled(data=case.data.name, model=name, norm=norm))
    return case.run.table(tasks).set_index(["data", "model", "norm"]).reset_index()


def limited(schema: tabular.Schema) -> dict[str, tabular.Schema]:
    """The loans' schema under ever tighter limits. A feature that a rule defines still follows its formula."""
    document, defined = schema.to_dict(), {item.target for item in schema.definitions}
    free = [
        name for name, f in schema.features.items() if f.mutable and schema.slices[name].start not in defined
    ]
    numbers = [name for name in free if not schema.features[name].values]

    def changed(within: Iterable[str], fixed: Iterable[str] = ()) -> tabular.Schema:
        keys: dict[str, Any] = {name: {"max_share": SHARE} for name in within}
        keys |= {name: {"mutable": False} for name in fixed}
        features = {name: fields | keys.get(name, {}) for name, fields in document["features"].items()}
        return tabular.Schema(features, document["constraints"], schema.max_changed)

    return {
        "no limit": schema,
        f"income within {SHARE:.0%}": changed([INCOME]),
        f"every number within {SHARE:.0%}": changed(numbers),
        f"only income, within {SHARE:.0%}": changed([INCOME], set(free) - {INCOME}),
    }


def overturned(table: pd.DataFrame) -> pd.DataFrame:
    """`decided`, with the percentage of the `correct` victims that are `overturned`, and its 95% interval instead."""
    correct = table["victims"] - table["misclassified"]
    low, high = wilson(table["broken"], correct)
    return table.assign(
        correct=correct, overturned=100 * table["broken"] / correct, low=100 * low, high=100 * high
    )


def full_study(cases: Sequence[Case]) -> Tables:
    """`decided` in both norms as `budgets`, and for the first case under each of its `limits` at the papers' budget."""
    loans, count = cases[0], cases[0].run.size(quick=10, paper=200)
    budgets = (
        decided(case, MODELS, epsilons, norm, count) for case in cases for norm, epsilons in BUDGETS.items()
    )
    limits = (
        decided(loans, MODELS, [BUDGET], "l2", count, schema).assign(limit=name)
        for name, schema in limited(loans.schema).items()
    )
    return {"budgets": pd.concat(budgets), "limits": pd.concat(limits)}
