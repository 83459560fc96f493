"""Chapter 7's comparison of adversarial training for classifiers: robust accuracy against clean accuracy."""

from collections.abc import Iterable
from functools import partial

import pandas as pd

from advbook import tabular
from advbook.audits.classifier.comparison import EXAMPLES, STANDARD, evaluate
from advbook.core.tasks.runner import Task
from advbook.data.datasets.phishing import load_phishing
from advbook.studies.run import Run
from advbook.studies.tabular.cases import BUDGET, Case

CHOSEN = "valid examples, class 1"
TARGET = 92, 85  # on URL: accuracy on all test rows, and robust accuracy at ten times the effort, in percent
DEFENCES = {STANDARD: None} | {
    f"{kind} examples, {whose}": tabular.AdversarialTraining(examples(BUDGET), only_class)
    for whose, only_class in (("both classes", None), ("class 1", 1))
    for kind, examples in EXAMPLES.items()
}


def _fitting(case: Case, defence: str) -> Task:
    steps = case.run.size(quick=300, paper=None)
    return Task(Case.fit, case, network="mlp", adversary=DEFENCES[defence], steps=steps)


def defended(case: Case, defence: str) -> tabular.Classifier:
    """The perceptron, trained with one of `DEFENCES`. Their settings were chosen on URL's training rows."""
    return case.run.models([_fitting(case, defence)], tabular.load)[0]


def _evaluated(case: Case, model: tabular.Classifier) -> pd.DataFrame:
    rows, labels = case.test
    correct = labels == model.predict_proba(rows).argmax(1)
    table = evaluate(correct, partial(case.attack, model, [0, BUDGET]), tabular.Auto())
    return table.assign(auc=case.quality(model)["auc"])


def compared(cases: Iterable[Case], defences: Iterable[str] = tuple(DEFENCES)) -> pd.DataFrame:
    """For each data set, defence and effort: quality on all test rows, and robust accuracy on the victims."""
    wanted = [(case, defence) for case in cases for defence in defences]
    run = wanted[0][0].run
    models = run.models((_fitting(*one) for one in wanted), tabular.load)
    table = run.table(
        Task(_evaluated, case, model).labelled(data=case.data.name, defence=defence)
        for (case, defence), model in zip(wanted, models, strict=True)
    )
    return table.set_index(["data", "defence"]).reset_index()


def on_addresses(run: Run) -> pd.DataFrame:
    """The full-scale comparison, on the URL data."""
    return compared([Case(load_phishing(run.folder), run)])
