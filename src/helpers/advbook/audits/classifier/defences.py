"""The networks that a classifier's audit trains: the standard one, and defended ones to set beside it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.audits.classifier.comparison import EXAMPLES, STANDARD, evaluate
from advbook.audits.classifier.dataset import Subject
from advbook.audits.classifier.findings import MOST_SCORED
from advbook.audits.classifier.model import quality_of
from advbook.audits.classifier.reach import decisions
from advbook.core.errors import choose
from advbook.tabular.victims import victim_of

ROWS = 300


def wanted(defences: object) -> list[str]:
    """The kinds of examples that the parameter `defences` names."""
    known = {"all": list(EXAMPLES)} | {kind: [kind] for kind in EXAMPLES}
    names = [] if defences is None else str(defences).split(",")
    return list(dict.fromkeys(kind for name in names for kind in choose("defences", name.strip(), known)))


def trained(case: Subject, training: pd.Index, **options: Any) -> tabular.Classifier:
    """A perceptron for the rows `training`. `options` go to `tabular.fit`."""
    # The network scales by the bounds, so one outlier or a loose bound would hide a feature from it.
    features, rows = case.schema.to_dict()["features"], case.rows.loc[training].copy()
    for name, feature in features.items():
        if feature["type"] != "category":
            ranked = np.sort(rows[name].dropna().to_numpy(float))
            inner = ranked[1 + len(ranked) // 100 : -1 - len(ranked) // 100]
            if len(inner) and (low := inner[0]) < (high := inner[-1]):
                features[name] = {
                    "type": "real",
                    "min": low,
                    "max": high,
                    "nullable": feature.get("nullable", False),
                }
                rows[name] = rows[name].astype(float).clip(2 * low - high, 2 * high - low)
    return tabular.fit(rows, case.labels[training], tabular.Schema(features), **options)


@dataclass(frozen=True)
class Trial:
    """Networks trained on the rows `training` against the audit's own attacker, and judged on `held_out`."""

    case: Subject
    training: pd.Index
    held_out: pd.Index
    budget: float
    norm: str
    only_class: Any
    method: tabular.Auto
    cutoff: float | None
    seed: int
    device: str

    def compared(self, kinds: list[str], rows: int | None) -> pd.DataFrame:
        """For the standard network and each defence, at each effort: quality, and robust accuracy on `rows` rows."""
        labels = self.case.labels[self.held_out]
        victims = (labels if self.only_class is None else labels[labels == self.only_class]).index[
            : rows or ROWS
        ]
        adversaries: dict[str, tabular.AdversarialTraining | None] = {STANDARD: None}
        for kind in kinds:
            examples = EXAMPLES[kind](self.budget, norm=self.norm)
            adversary = tabular.AdversarialTraining(examples, self.only_class, schema=self.case.schema)
            adversaries[f"{kind} examples"] = adversary
        tables = {name: self._judged(adversary, victims) for name, adversary in adversaries.items()}
        return pd.concat(tables, names=["defence", None]).reset_index("defence").reset_index(drop=True)

    def _judged(self, adversary: tabular.AdversarialTraining | None, victims: pd.Index) -> pd.DataFrame:
        case, scored = self.case, self.held_out[:MOST_SCORED]
        options: dict[str, Any] = {"seed": self.seed, "device": self.device}
        model = trained(case, self.training, adversary=adversary, **options)
        with victim_of(model, case.schema, case.rows, self.device, self.cutoff) as victim:
            quality = quality_of(victim, case, scored)
            correct = case.labels[scored] == decisions(victim, case.schema, case.rows.loc[scored])
        problem = model, case.rows.loc[victims], case.labels[victims], case.schema, [0, self.budget]
        options |= {"norm": self.norm, "cutoff": self.cutoff}
        table = evaluate(
            correct,
            lambda method: tabular.attack(
                *problem, method=replace(method, donors=self.method.donors), **options
            ),
            self.method.effort,
        )
        return table.assign(auc=quality.auc, informative=quality.is_informative)
