"""What the audit of a classifier found, as tables."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from advbook import tabular
from advbook.audits.classifier.advice import Advice
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.model import Quality, decisions, margins
from advbook.audits.classifier.reach import (
    Switches,
    is_out_of_reach,
    least_budgets,
    reach_in_words,
    try_switches,
)
from advbook.audits.classifier.sampling import Gate, share_interval
from advbook.audits.classifier.trial import Plan, Trial
from advbook.audits.confirmation import Round
from advbook.core.numerals import apart, number
from advbook.tabular.result import NOT_ROBUST
from advbook.tabular.schema.expressions import columns_read

MOST_CHANGES = 3  # that an example names


@dataclass(frozen=True, repr=False)
class Findings:
    """`result` is the attack on the held-out rows, and the verdict is given at `budget`."""

    plan: Plan
    dataset: Dataset
    result: tabular.AttackResult
    labels: pd.Series  # the answer that had to stand: the true class or, given a direction, the decision
    margins: pd.Series  # by how much that answer led without an attack
    attacked_as: pd.Series  # the class that the model gives to each row once attacked
    effects: pd.Series  # each feature's share of the attack's effect on the model's margin
    switches: Switches
    gate: Gate
    confirmation: list[Round]  # empty unless the first attack would have passed the model
    quality: Quality | None  # None without labels
    is_informative: bool
    advice: Advice | None
    classes: list[Any]
    violations: pd.DataFrame
    eligible: int  # the rows that the sample was drawn from
    trained_on: int  # 0 for the user's own model
    queries: int | None  # the most for one row and budget, where there are no gradients
    has_trees: bool  # that were read, and so proved
    only_class: Any
    schema_used: tabular.Schema  # before the model's own limits narrowed it
    keys: pd.Series  # by which a later audit finds the attacked rows
    sample_seed: int
    identity: dict[str, Any]
    shifts: pd.DataFrame  # for a regressor: how far the first rows' predictions can be moved
    defences: pd.DataFrame = field(default_factory=pd.DataFrame)  # by defence and effort, in percent

    @classmethod
    def of(cls, trial: Trial, **fields: Any) -> Self:
        """The findings of a finished `trial`, with the `fields` that it does not hold."""
        plan, victim, schema, result = trial.plan, trial.victim, trial.dataset.schema, trial.result
        labels, criterion = trial.labels.loc[result.rows.index], trial.criterion(result.rows.index)
        return cls(
            plan=plan,
            dataset=trial.dataset,
            result=result,
            labels=labels,
            margins=margins(victim, schema, result.rows, criterion),
            attacked_as=decisions(victim, schema, result.adversarial(result.epsilons[-1])),
            switches=try_switches(victim, schema, result.rows, criterion, plan.norm, plan.budget),
            confirmation=trial.rounds,
            quality=trial.quality,
            is_informative=trial.is_informative,
            classes=victim.classes,
            eligible=len(trial.labels),
            trained_on=len(trial.donors) - len(trial.held_out),
            queries=None if victim.has_gradients else trial.method.most_queries(schema, plan.norm),
            has_trees=trial.has_trees,
            only_class=plan.only_class and trial.dataset.labels.loc[labels.index].tolist()[0],
            **fields,
        )

    @property
    def budget(self) -> float:
        """The budget of the verdict."""
        return self.plan.budget

    @property
    def norm(self) -> str:
        """The norm that budgets are measured in."""
        return self.plan.norm

    @property
    def overturning(self) -> list[Any]:
        """Given a direction, the class of the attacked decisions, and the class that the attacker wants."""
        return self.classes[:: -1 if self.plan.direction == "down" else 1]

    def _robust(self, by: list[str]) -> pd.DataFrame:
        table = self.statuses
        groups = (~table["status"].isin(NOT_ROBUST)).groupby([table[name] for name in by])
        shares = pd.DataFrame({"rows": groups.size(), "robust_accuracy": groups.mean()})
        shares["low"], shares["high"] = share_interval(groups.sum(), groups.size(), len(self.gate.sizes))
        return shares.reset_index()

    @cached_property
    def statuses(self) -> pd.DataFrame:
        """`row`, `epsilon`, `norm`, `status` and the `class` of each attacked row at each budget."""
        table = self.result.table
        classes = "all" if self.plan.shift else self.labels.loc[table["row"]].astype(str).to_numpy()
        return table.assign(**{"class": classes})

    @cached_property
    def robustness(self) -> pd.DataFrame:
        """Robust accuracy by budget, with its 95% interval."""
        return self._robust(["epsilon"])

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """`robustness` for the rows of each true class."""
        return self._robust(["class", "epsilon"])

    @cached_property
    def proofs(self) -> pd.DataFrame:
        """By budget, how many rows have each status. Empty if no proofs were tried."""
        if not isinstance(self.result, tabular.ProofResult):
            return pd.DataFrame()
        return self.result.counts.drop(columns="invalid_input").reset_index()

    def at(self, epsilon: float) -> pd.Series:
        """One budget's row of `robustness`."""
        return self.robustness.set_index("epsilon").loc[epsilon]

    @property
    def passed(self) -> bool | None:
        """None if nothing is gated. An undecided gate has not passed."""
        return self.gate.outcome and self.gate.outcome == "passed"

    @property
    def first_budget_below(self) -> float | None:
        """The smallest budget tried at which robust accuracy is below the threshold."""
        below = self.robustness.loc[
            self.robustness["robust_accuracy"] < (self.gate.threshold or 0), "epsilon"
        ]
        return float(below.min()) if len(below) else None

    @cached_property
    def units(self) -> pd.DataFrame:
        """How far each feature can change, in its own units, if it gets the whole budget."""
        schema, lines = self.dataset.schema, []
        budgets = least_budgets(schema, self.norm)
        out_of_reach = is_out_of_reach(budgets, self.budget)
        for name, least in budgets.items():
            feature = schema.features[name]
            scale = feature.unit
            reach = min(self.budget * scale, feature.span, feature.max_change or math.inf)
            reach = math.floor(reach * (1 + 1e-12)) if feature.type == "integer" else reach
            if out_of_reach[name]:
                reach = 0
                words = "nothing: it is fixed" if least == np.inf else f"nothing below ε = {number(least)}"
            elif feature.values:
                reach, words = 1, "any other value"
            else:
                words = reach_in_words(feature, reach)
            lines.append((name, feature.type, scale, reach, words))
        return pd.DataFrame(lines, columns=["feature", "type", "scale", "largest_change", "in_words"])

    @cached_property
    def rules(self) -> pd.DataFrame:
        """Each `rule` that every example keeps, its `tolerance`, and the mutable features that it `binds`."""
        schema, lines = self.dataset.schema, []
        mutable = {name: schema.slices[name] for name, feature in schema.features.items() if feature.mutable}
        for rule in schema.rules:
            read = columns_read(rule.condition)
            bound = [name for name, place in mutable.items() if read & set(range(place.start, place.stop))]
            lines.append((rule.text, rule.tolerance, bound))
        return pd.DataFrame(lines, columns=["rule", "tolerance", "binds"])

    def _sizes(self, epsilon: float) -> pd.DataFrame:
        """How far the attack moved each feature of each row, in its own units."""
        schema, rows = self.dataset.schema, self.result.rows
        clean, attacked = (schema.encode(x, torch.float64) for x in (rows, self.result.adversarial(epsilon)))
        moves = schema.change(attacked, clean).abs()
        sizes = {name: moves[:, place].amax(1).numpy() for name, place in schema.slices.items()}
        return pd.DataFrame(sizes, rows.index)

    @cached_property
    def features(self) -> pd.DataFrame:
        """How much the adversarial examples within `budget` rely on each feature, the most first.

        `share` is its part of their effect on the model, `changed` the share of examples that change it, and
        `median_change` the size of those changes in its own units. A category's change has the size 1.
        """
        sizes = self._sizes(self.budget)
        sizes = sizes[sizes.any(axis=1)]
        lines = [
            (name, self.effects[name], (size > 0).mean(), size[size > 0].median())
            for name, size in sizes.items()
            if size.any()
        ]
        table = pd.DataFrame(lines, columns=["feature", "share", "changed", "median_change"])
        return table.sort_values("share", ascending=False, ignore_index=True)

    @cached_property
    def _first_breaks(self) -> pd.DataFrame:
        broken = self.statuses[self.statuses["status"] == "broken"]
        return broken.drop_duplicates("row").set_index("row").sort_values("norm", kind="stable")

    @cached_property
    def examples(self) -> pd.DataFrame:
        """Each broken row as attacked at the least budget that broke it, the nearest first."""
        breaks = self._first_breaks
        attacked = self.result.adversarial(self.result.epsilons[-1]).loc[breaks.index]
        before, after = "decision" if self.plan.direction else "true_class", "predicted_class"
        if self.plan.shift:
            before, after = "prediction", "attacked_prediction"
        facts = {
            "row": breaks.index,
            "epsilon": breaks["epsilon"],
            "norm": breaks["norm"],
            before: self.labels.loc[breaks.index],
            after: self.attacked_as[breaks.index],
        }
        while any(name in attacked for name in facts):  # the user's own columns keep their names
            facts = {f"audit_{name}": values for name, values in facts.items()}
        return pd.concat([pd.DataFrame(facts, breaks.index), attacked], axis=1).reset_index(drop=True)

    def _in_words(self, rows: pd.Index) -> pd.DataFrame:
        largest, features, lines = self.result.epsilons[-1], self.dataset.schema.features, []
        attacked, sizes = self.result.adversarial(largest), self._sizes(largest)
        for row in rows:
            changes = []
            for name, size in sizes.loc[row][sizes.loc[row] > 0].items():
                f, before, after = features[name], self.result.rows.at[row, name], attacked.at[row, name]
                texts = (before, after) if f.values else apart(float(before), float(after), digits=4)
                changes.append((self.effects[name] * size / f.unit, f"{name}: {texts[0]} → {texts[1]}"))
            words = [text for _, text in sorted(changes, reverse=True)]
            more = [f"and {len(words) - MOST_CHANGES} more"] * (len(words) > MOST_CHANGES)
            ends = self.labels.loc[row], self.attacked_as.loc[row]
            answer = "{} → {}".format(*apart(*ends, digits=4) if self.plan.shift else ends)
            lines.append(
                (row, self._first_breaks.at[row, "norm"], answer, "; ".join(words[:MOST_CHANGES] + more))
            )
        return pd.DataFrame(lines, columns=["row", "distance", "answer", "changes"])

    def in_words(self, count: int) -> pd.DataFrame:
        """Some examples, spread from the nearest to the farthest, each with the changes that matter most."""
        rows = self._first_breaks.index
        return self._in_words(rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)])

    @cached_property
    def worst(self) -> dict[str, Any] | None:
        """As a line of `in_words`: of the rows broken within the budget, the surest, or the one moved farthest."""
        rows = self._first_breaks.index[self._first_breaks["epsilon"] <= self.budget]
        sizes = (self.attacked_as - self.labels).abs() if self.plan.shift else self.margins
        lines = self._in_words(sizes.loc[rows].nlargest(1).index).to_dict("records")
        return lines[0] if lines else None

    @cached_property
    def invalid(self) -> pd.DataFrame:
        """Each `row` that breaks the schema, and so was not used, with each `check` that it fails."""
        rows, checks = np.nonzero(self.violations.to_numpy(bool))
        return pd.DataFrame({"row": self.violations.index[rows], "check": self.violations.columns[checks]})
