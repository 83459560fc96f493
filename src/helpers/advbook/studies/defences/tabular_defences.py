"""What adversarial training buys a classifier, and what it costs in accuracy."""

from collections.abc import Callable, Iterable

import pandas as pd

from advbook import tabular
from advbook.core.tasks.runner import Task
from advbook.data.datasets.phishing import load_phishing
from advbook.studies.run import Run
from advbook.studies.tabular.cases import BUDGET, Case
from advbook.studies.tabular.comparisons import share, standing_rows

EFFORTS = (1, 10)
STANDARD, CHOSEN = "standard", "valid examples, class 1"
TARGET = 92, 85  # on URL: accuracy on all test rows, and robust accuracy at ten times the effort, in percent
KINDS: dict[str, tabular.PGD | tabular.ValidExamples] = {
    "unconstrained": tabular.PGD(BUDGET, steps=5),
    "valid": tabular.ValidExamples(BUDGET),
}
DEFENCES = {STANDARD: None} | {
    f"{kind} examples, {whose}": tabular.AdversarialTraining(examples, only_class)
    for whose, only_class in (("both classes", None), ("class 1", 1))
    for kind, examples in KINDS.items()
}


def _fitting(case: Case, defence: str) -> Task:
    steps = case.run.size(quick=300, paper=None)
    return Task(Case.fit, case, network="mlp", adversary=DEFENCES[defence], steps=steps)


def defended(case: Case, defence: str) -> tabular.Classifier:
    """The perceptron, trained with one of `DEFENCES`. Their settings were chosen on URL's training rows."""
    return case.run.models([_fitting(case, defence)], tabular.load)[0]


def judged(
    correct: pd.Series, attack: Callable[[tabular.Auto], tabular.AttackResult], effort: int = 1
) -> pd.DataFrame:
    """In percent: the accuracy that `correct` shows, and what `attack` leaves at its least and largest budget."""
    shown, entries = share(correct), []
    quality = {
        "accuracy": shown["robust_accuracy"],
        "accuracy_low": shown["low"],
        "accuracy_high": shown["high"],
    }
    for factor in EFFORTS:
        result = attack(tabular.Auto(effort * factor))
        clean, attacked = (standing_rows(result)[result.epsilons[k]] for k in (0, -1))
        entries.append(quality | {"clean": 100 * clean.mean(), "effort": effort * factor} | share(attacked))
    return pd.DataFrame(entries)


def _judged(case: Case, model: tabular.Classifier) -> pd.DataFrame:
    rows, labels = case.test
    correct = labels == model.predict_proba(rows).argmax(1)
    table = judged(correct, lambda method: case.attack(model, [0, BUDGET], method=method))
    return table.assign(auc=case.quality(model)["auc"])


def compared(cases: Iterable[Case], defences: Iterable[str] = tuple(DEFENCES)) -> pd.DataFrame:
    """For each data set, defence and effort: quality on all test rows, and robust accuracy on the victims."""
    wanted = [(case, defence) for case in cases for defence in defences]
    run = wanted[0][0].run
    models = run.models((_fitting(*one) for one in wanted), tabular.load)
    table = run.table(
        Task(_judged, case, model).labelled(data=case.data.name, defence=defence)
        for (case, defence), model in zip(wanted, models, strict=True)
    )
    return table.set_index(["data", "defence"]).reset_index()


def on_addresses(run: Run) -> pd.DataFrame:
    """The full-scale comparison, on the URL data."""
    return compared([Case(load_phishing(run.folder), run)])


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """One line for each defence on one data set, in percent."""
    keys = ["defence", "accuracy", "auc", "clean"]
    wide = table.groupby([*keys, "effort"], sort=False, dropna=False)["robust_accuracy"].first()
    wide = wide.unstack(sort=False).add_prefix("robust, effort ").reset_index()
    return wide.assign(auc=wide["auc"].map("{:.3f}".format)).rename(columns={"auc": "AUC"})
