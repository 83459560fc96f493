"""The audit of a classifier as the fields of `summary.json`."""

from typing import Any

import pandas as pd

from advbook.audits.classifier import sections
from advbook.audits.classifier.findings import Findings
from advbook.audits.classifier.reach import limits_in_words
from advbook.audits.classifier.trial import robust_at
from advbook.audits.classifier.verdict import headline
from advbook.audits.report import paragraphs, summary_of


def summary(found: Findings) -> dict[str, Any]:
    """The content of `summary.json`."""
    line, dataset, plan, gate = found.at(found.budget), found.dataset, found.plan, found.gate
    overturned = dict(zip(("from", "to"), found.overturning, strict=False))
    overturned |= {"share": 1 - line["robust_accuracy"], "low": 1 - line["high"], "high": 1 - line["low"]}
    fields = {
        "outcome": gate.outcome,
        "verdict": paragraphs([headline(found)]),
        "identity": found.identity,
        "data": dataset.source,
        "target": dataset.labels.name,
        "only_class": found.only_class,
        "model": "trained" if found.trained_on else "given",
        "schema": "drafted" if dataset.draft else "given",
        "seed": plan.seed,
        "sample_seed": found.sample_seed,
        "effort": plan.effort,
        "norm": plan.norm,
        "budget": plan.budget,
        "threshold": None if plan.direction else gate.threshold,
        "cutoff": plan.cutoff,
        "direction": plan.direction,
        "max_share": round(1 - gate.threshold, 15) if plan.direction and gate.threshold is not None else None,
        "shift": plan.shift,
        "largest_shifts": found.shifts,
        "overturned": overturned if plan.direction else None,
        "clean_accuracy": found.at(0)["robust_accuracy"],
        **line[["robust_accuracy", "low", "high"]],
        "first_budget_below_threshold": found.first_budget_below,
        "worst_example": found.worst,
        "comparison": sections.comparison(found),
        "advice": found.advice and vars(found.advice) | {"sentences": found.advice.sentences},
        "confirmation": found.confirmation,
        "out_of_reach": found.switches.features,
        "accuracy_after_switch": found.switches.accuracy,
        "rules": found.rules,
        "limits": limits_in_words(dataset.schema),
        "query_budget": found.queries,
        "rows": {
            "read": len(dataset.rows),
            "invalid": found.invalid["row"].nunique(),
            "training": found.trained_on,
            "attacked": len(found.result.rows),
        },
        "sample_sizes": gate.sizes,
        "quality": found.quality,
        "by_budget": found.robustness,
        "by_class": found.by_class,
        "proofs": found.proofs,
        "defences": found.defences,
        "notes": dataset.notes,
        "schema_used": found.schema_used.to_dict(),
        "outcomes": pd.DataFrame({"key": found.keys, "robust": robust_at(found.result, plan.budget)}),
    }
    return summary_of("classifier", found.passed, **fields)
