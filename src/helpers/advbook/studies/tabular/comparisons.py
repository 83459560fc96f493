"""Comparisons of the tabular attacks: with each other, by ablation, by budget, and after adversarial training.

Every robust accuracy is in percent of the valid victims, with a 95% Wilson interval.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import pandas as pd

from advbook import tabular
from advbook.audits.classifier.comparison import robust_rows, share
from advbook.core.tasks.runner import Task
from advbook.studies.tabular.cases import BUDGET, MODELS, POSTER_MODELS, TRAININGS, Case

ATTACKS = ("LowProFool", "CPGD", "CAPGD", "MOEVA", "CAA", "auto")
ABLATIONS = {
    "CAPGD": tabular.CAPGD(),
    "no penalty": tabular.CAPGD(penalty=False),
    "no repair": tabular.CAPGD(repair=False),
    "no momentum": tabular.CAPGD(alpha=1),
    "no step adaptation": tabular.CAPGD(rho=0),
    "no random start": tabular.CAPGD(starts=1),
}
CATEGORY_BUDGET = 1.5  # just above the √2 that a change of category costs
KEYS = ["data", "model", "epsilon"]


def _each_model(
    measure: Callable[..., pd.DataFrame],
    cases: Iterable[Case],
    names: Iterable[str],
    *settings: Any,
    trainings: Iterable[str] = ("standard",),
) -> pd.DataFrame:
    """`measure(case, model, *settings)` as one task for each model, after one that trains it."""
    wanted = list(product(cases, names, trainings))
    run = wanted[0][0].run
    models = run.models((Case.fitting(*one) for one in wanted), tabular.load)
    table = run.table(
        Task(measure, case, model, *settings).labelled(data=case.data.name, model=name, training=training)
        for (case, name, training), model in zip(wanted, models, strict=True)
    )
    return table.set_index(["data", "model", "training"]).reset_index()


def _outcomes(case: Case, model: tabular.Classifier, epsilons: Sequence[float]) -> pd.DataFrame:
    methods = {
        "LowProFool": tabular.LowProFool.weighted(*case.training, case.schema),
        "CPGD": "cpgd",
        "CAPGD": "capgd",
        "MOEVA": "moeva",
        "auto": "auto",
    }
    table = pd.DataFrame(
        {key: robust_rows(case.attack(model, epsilons, method=m)) for key, m in methods.items()}
    )
    # A row's result does not depend on its neighbours, so CAA breaks just what its two parts break.
    table["CAA"] = table["CAPGD"] & table["MOEVA"]
    return table.join(robust_rows(case.attack(model, 0))[0].rename("clean")).reset_index()


def outcomes(case: Case, epsilons: Sequence[float] = (BUDGET,)) -> pd.DataFrame:
    """By model of the poster, budget and valid victim: is it classified correctly, clean and under each attack?"""
    return _each_model(_outcomes, [case], POSTER_MODELS, epsilons)[[*KEYS, "row", "clean", *ATTACKS]]


def summary(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Robust accuracy by attack, with how many of its successes CAPGD, CAA and the default each miss."""
    return pd.DataFrame(
        dict(zip(KEYS, key, strict=True))
        | {"attack": attack}
        | share(group[attack])
        | {
            f"missed_by_{other.lower()}": (~group[attack] & group[other]).sum()
            for other in ("CAPGD", "CAA", "auto")
        }
        for key, group in outcomes.groupby(KEYS, sort=False)
        for attack in ("clean", *ATTACKS)
    )


def all_attacks(cases: Iterable[Case]) -> pd.DataFrame:
    """The `summary` of every attack on every model. Where a category may change, also at a budget that lets it."""
    tables = []
    for case in cases:
        switchable = any(feature.values and feature.mutable for feature in case.schema.features.values())
        tables.append(outcomes(case, [BUDGET, CATEGORY_BUDGET] if switchable else [BUDGET]))
    return summary(pd.concat(tables))


def overlap(outcomes: pd.DataFrame, attacks: Sequence[str]) -> pd.Series:
    """How many rows each combination of `attacks` broke, and none of the others."""
    counts = (~outcomes.loc[outcomes["clean"], list(attacks)]).value_counts()
    return counts.reindex(
        pd.MultiIndex.from_product([[False, True]] * len(attacks), names=attacks), fill_value=0
    )


def _ablation(case: Case, model: tabular.Classifier) -> pd.DataFrame:
    return pd.DataFrame(
        {"variant": variant} | share(robust_rows(case.attack(model, method=method)))
        for variant, method in ABLATIONS.items()
    )


def ablation(cases: Iterable[Case]) -> pd.DataFrame:
    """Robust accuracy under CAPGD with one part taken out at a time."""
    return _each_model(_ablation, cases, POSTER_MODELS).drop(columns="training")


def _curves(case: Case, model: tabular.Classifier, epsilons: Sequence[float]) -> pd.DataFrame:
    return pd.DataFrame(
        {"attack": attack, "epsilon": epsilon} | share(robust)
        for attack, method in (("CAPGD", "capgd"), ("auto", "auto"))
        for epsilon, robust in robust_rows(case.attack(model, epsilons, method=method)).groupby("epsilon")
    )


def curves(cases: Iterable[Case], models: Iterable[str], epsilons: Sequence[float]) -> pd.DataFrame:
    """Robust accuracy against the budget, under CAPGD and the default."""
    return _each_model(_curves, cases, models, epsilons).drop(columns="training")


def _leaderboard_row(case: Case, model: tabular.Classifier) -> pd.DataFrame:
    robust = robust_rows(case.attack(model, [0, BUDGET]))
    return pd.DataFrame([case.quality(model) | {"clean": 100 * robust[0].mean()} | share(robust[BUDGET])])


def leaderboard(cases: Iterable[Case]) -> pd.DataFrame:
    """Each model's quality on all test rows, and its accuracy on the victims before and after the default attack."""
    return _each_model(_leaderboard_row, cases, MODELS, trainings=TRAININGS)


def readable(leaderboard: pd.DataFrame) -> pd.DataFrame:
    """A leaderboard with the columns, and the digits, that a page has room for."""
    table = leaderboard[["data", "model", "training", "accuracy"]]
    return table.assign(
        AUC=leaderboard["auc"].map("{:.3f}".format),
        clean=leaderboard["clean"],
        robust=leaderboard["robust_accuracy"],
        interval=leaderboard.apply(lambda row: f"{row.low:.0f}–{row.high:.0f}", axis=1),
    )
