"""Comparing the audited classifier with another model of the same run, or with an earlier report."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import ndtri

from advbook import tabular
from advbook.audits.baseline import Baseline
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.trial import Plan, Trial
from advbook.audits.gate import Difference, Estimate, overlapping, paired, unpaired
from advbook.audits.parameters import Seed
from advbook.core.checks import check
from advbook.core.errors import InputError
from advbook.core.means import wilson
from advbook.core.names import value_key

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Rival:
    """Another model's `trial`, or an earlier report's `outcomes` by row, or only its `estimate` (format 1)."""

    name: str
    trial: Trial | None = None
    outcomes: pd.Series | None = None
    estimate: Estimate | None = None
    is_confirmed: bool = False  # whether the report's attack went on until a round found no more

    def rows_needed(self, trial: Trial) -> int:
        """How many of `trial`'s rows include those of the report, up to twice as many as it had."""
        if self.outcomes is None:
            return 0
        shared = np.flatnonzero(trial.labels.index.isin(self.outcomes.index))
        return min(int(shared[-1]) + 1, 2 * len(shared)) if len(shared) else 0


@dataclass(frozen=True)
class Comparison:
    """The audited model's lead. It `passed` if it is within `tolerance` of the other, and not clearly worse."""

    against: str
    lead: Difference
    tolerance: float
    passed: bool | None
    # What an undecided comparison lacks: more rows, more in the report, its further rounds, or the invalid rows.
    lacks: Literal["rows", "earlier rows", "earlier rounds", "valid rows"]


def compared(trial: Trial, rival: Rival, tolerance: float, looks: int) -> Comparison:
    """Compare on all that the attacks have found. A pass holds even if the rival would win each row left out."""
    ours, theirs = trial.robust, rival.trial.robust if rival.trial else rival.outcomes
    if rival.estimate:
        lead = unpaired((ours.mean(), *wilson(ours.sum(), len(ours))), rival.estimate, "higher")
    else:
        # Each model has its own decisions. Those that both make would miss the rows near one model's cut-off.
        lead = (overlapping if trial.plan.direction and not trial.plan.shift else paired)(
            ours, theirs, "higher"
        )
    # Bonferroni's correction for the looks, by the normal approximation that the interval rests on.
    wider = (lead.high - lead.low) / 2 * (ndtri(0.025 / looks) / ndtri(0.025) - 1)
    low, high = max(lead.low - float(wider), -1), min(lead.high + float(wider), 1)
    # A report that had no further rounds may owe its lead to that.
    is_unfair = not (rival.trial or rival.is_confirmed) and any(one.added for one in trial.rounds)
    lead = replace(lead, low=low, high=high, worse=high < 0 and not is_unfair)
    least = low - trial.left_out * (1 + low)
    passed = False if lead.worse else (high >= 0 and least >= -tolerance) or None
    lacks: Any = "earlier rounds" if is_unfair else "rows" if rival.trial else "earlier rows"
    return Comparison(
        rival.name, lead, tolerance, passed, "valid rows" if least < -tolerance <= low else lacks
    )


def seed_of(baseline: Baseline) -> int:
    """The seed that picked the earlier audit's rows."""
    return check("baseline's seed", baseline.summary.get("sample_seed", baseline["seed"]), Seed)


def schema_of(baseline: Baseline) -> tabular.Schema | None:
    """The schema that gave the earlier audit's budget its units. Format 1 did not record it."""
    if baseline["written_as"] == 1:
        return None
    document = check("baseline's schema_used", baseline["schema_used"], dict[str, Any])
    return tabular.Schema(
        document.get("features", {}), document.get("constraints", ()), document.get("max_changed")
    )


def earlier(baseline: Baseline, dataset: Dataset, plan: Plan) -> Rival:
    """The earlier audit as a rival, if it asked the same question."""
    name, before = f"the baseline {baseline.name}", baseline.summary.get("only_class")
    baseline.require(norm=plan.norm, budget=plan.budget, direction=plan.direction)
    baseline.require(shift=plan.shift)
    if value_key(before) != value_key(plan.only_class):
        baseline.require(only_class=plan.only_class)
    if (schema := schema_of(baseline)) is None:
        if dataset.draft:
            raise InputError(
                f"baseline {baseline.name} (format 1) does not record its schema, and a new draft would give the "
                "budget other units. Set schema to the file that it used, or to the schema.yml that it drafted."
            )
        share, low, high = (
            check(f"baseline's {x}", baseline[x], Share) for x in ("robust_accuracy", "low", "high")
        )
        return Rival(name, estimate=(share, low, high))
    baseline.require(effort=plan.effort)
    ours, theirs = dataset.schema, schema
    differing = [x for x in ours.features | theirs.features if ours.features.get(x) != theirs.features.get(x)]
    differing += ["max_changed"] * (ours.max_changed != theirs.max_changed)
    rules = [{(rule.text, rule.tolerance) for rule in each.rules} for each in (ours, theirs)]
    if differing or rules[0] != rules[1]:
        raise InputError(
            f"baseline {baseline.name} has another schema ({differing[0] if differing else 'a rule'} differs), so "
            "its budget means something else. Leave schema out to use its own, or name both models in model."
        )
    stored = baseline.outcomes("key", "robust")
    stood = dict(zip(stored["key"].astype(str), stored["robust"].eq(True), strict=True))
    outcomes = dataset.names(plan.uses_labels).map(stood).dropna().astype(bool)
    if 2 * len(outcomes) < len(stood):
        raise InputError(
            f"baseline {baseline.name} attacked {len(stood):,} rows, and only {len(outcomes):,} of them are in "
            f"{dataset.source}. Give the same rows and labels, or name both models in model."
        )
    rounds = check("baseline's confirmation", baseline["confirmation"], list[dict[str, int]])
    return Rival(name, outcomes=outcomes, is_confirmed=bool(rounds) and rounds[-1].get("added") == 0)
