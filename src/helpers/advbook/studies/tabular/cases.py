"""The tabular studies' data, split and trained on as TabularBench does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from advbook import tabular
from advbook.core.tasks.runner import Task
from advbook.data.datasets.labelled import Labelled
from advbook.data.datasets.loans import load_embedded_loans, load_lcld
from advbook.data.datasets.phishing import load_phishing
from advbook.studies.run import Run

POSTER_MODELS = {
    "TabTransformer": "tabtransformer",
    "RLN": "rln",
    "VIME": "vime",
    "STG": "stg",
    "TabNet": "tabnet",
}
MODELS = POSTER_MODELS | {"MLP": "mlp"}
TRAININGS = {"standard": None, "adversarial": tabular.PGD(epsilon=0.2)}
BUDGET = 0.5  # the papers' L2 budget


@dataclass(frozen=True)
class Case:
    """One data set in one run. A fifth of its rows are the test rows, and the victims are among them."""

    data: Labelled
    run: Run

    @cached_property
    def schema(self) -> tabular.Schema:
        return tabular.Schema.read(self.data.schema_file)

    @cached_property
    def _split(self) -> list[pd.Index]:
        labels = self.data.labels
        return train_test_split(labels.index, test_size=0.2, stratify=labels, random_state=self.run.seed)

    @property
    def training(self) -> tuple[pd.DataFrame, pd.Series]:
        """The training rows and their labels."""
        return self.data.rows.loc[self._split[0]], self.data.labels[self._split[0]]

    @property
    def test(self) -> tuple[pd.DataFrame, pd.Series]:
        """The test rows and their labels."""
        return self.data.rows.loc[self._split[1]], self.data.labels[self._split[1]]

    @cached_property
    def victims(self) -> pd.DataFrame:
        """The first test rows of class 1: 1,000 as in the papers, or 100 in the quick profile."""
        rows, labels = self.test
        return rows[labels == 1].head(self.run.size(quick=100, paper=1000))

    def fit(self, **settings: Any) -> tabular.Classifier:
        """`tabular.fit` with these settings on the training rows."""
        rows, labels = self.training
        return tabular.fit(rows, labels, self.schema, **settings, **self.run.options)

    def fitting(self, name: str, training: str = "standard") -> Task:
        """The task that trains the network `name` of `MODELS`, in one of the `TRAININGS`."""
        steps = self.run.size(quick=300, paper=max(1500, len(self._split[0]) // 50))
        return Task(Case.fit, self, network=MODELS[name], adversary=TRAININGS[training], steps=steps)

    def model(self, name: str, training: str = "standard") -> tabular.Classifier:
        """The model of `fitting`, trained once and then read from the cache."""
        return self.run.models([self.fitting(name, training)], tabular.load)[0]

    def quality(self, model: Any) -> dict[str, float]:
        """Accuracy in percent, and the AUC, on all test rows."""
        rows, labels = self.test
        risk = model.predict_proba(rows)[:, 1]
        return {"accuracy": 100 * ((risk > 0.5) == labels).mean(), "auc": roc_auc_score(labels, risk)}

    def attack(
        self, model: tabular.Classifier, epsilons: Any = BUDGET, **options: Any
    ) -> tabular.AttackResult:
        """Attack the victims. `options` go to `tabular.attack`."""
        options |= self.run.options
        return tabular.attack(model, self.victims, self.data.labels, self.schema, epsilons, **options)


def cases(run: Run) -> list[Case]:
    """The LCLD loans and the URL data. The quick profile with no `data_dir` has only the embedded loans."""
    if run.profile == "quick" and not run.folder:
        return [Case(load_embedded_loans(), run)]
    return [Case(load(run.folder), run) for load in (load_lcld, load_phishing)]
