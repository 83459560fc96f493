"""What the audit of a classifier found, as tables."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook import tabular
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.model import Quality
from advbook.audits.classifier.reach import Switches, is_out_of_reach, least_budgets
from advbook.audits.confirmation import Round
from advbook.core.means import wilson
from advbook.tabular.result import NOT_ROBUST
from advbook.tabular.schema.expressions import columns_read


def _robust(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    groups = (~table["status"].isin(NOT_ROBUST)).groupby([table[name] for name in by])
    shares = pd.DataFrame({"rows": groups.size(), "robust_accuracy": groups.mean()})
    shares["low"], shares["high"] = wilson(groups.sum(), groups.size())
    return shares.reset_index()


@dataclass(frozen=True, repr=False)
class Findings:
    """`result` is the attack on the held-out rows, and the verdict is given at `budget`."""

    dataset: Dataset
    result: tabular.AttackResult
    attacked_as: pd.Series  # the class that the model gives to each row once attacked
    effects: pd.Series  # each feature's share of the attack's effect on the model's margin
    switches: Switches
    confirmation: list[Round]  # empty without a threshold, or if the first attack already fails it
    quality: Quality
    classes: list[Any]
    cutoff: float | None
    violations: pd.DataFrame
    trained_on: int  # 0 for the user's own model
    queries: int | None  # the most for one row and budget, where there are no gradients
    norm: str
    budget: float
    threshold: float | None
    only_class: Any
    seed: int
    defences: pd.DataFrame = field(default_factory=pd.DataFrame)  # by defence and effort, in percent

    @cached_property
    def statuses(self) -> pd.DataFrame:
        """`row`, `epsilon`, `norm`, `status` and the true `class` of each attacked row at each budget."""
        table = self.result.table
        return table.assign(**{"class": self.dataset.labels[table["row"]].astype(str).to_numpy()})

    @cached_property
    def robustness(self) -> pd.DataFrame:
        """Robust accuracy by budget, with its 95% Wilson interval."""
        return _robust(self.statuses, ["epsilon"])

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """`robustness` for the rows of each true class."""
        return _robust(self.statuses, ["class", "epsilon"])

    @cached_property
    def proofs(self) -> pd.DataFrame:
        """By budget, how many rows have each status. Empty if no proofs were asked for."""
        if not isinstance(self.result, tabular.ProofResult):
            return pd.DataFrame()
        return self.result.counts.drop(columns="invalid_input").reset_index()

    def at(self, epsilon: float) -> pd.Series:
        """One budget's row of `robustness`."""
        return self.robustness.set_index("epsilon").loc[epsilon]

    @property
    def meets_threshold(self) -> bool:
        """Whether there is a threshold, and robust accuracy at the budget reaches it."""
        return self.threshold is not None and bool(self.at(self.budget)["robust_accuracy"] >= self.threshold)

    @property
    def passed(self) -> bool | None:
        """None without a threshold. A pass must meet it, and end on a confirmation round that breaks no row."""
        if self.threshold is None:
            return None
        return self.meets_threshold and bool(self.confirmation) and not self.confirmation[-1].added

    @property
    def first_budget_below(self) -> float | None:
        """The smallest budget tried at which robust accuracy is below the threshold."""
        below = self.robustness.loc[self.robustness["robust_accuracy"] < (self.threshold or 0), "epsilon"]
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
            reach = min(self.budget * scale, feature.span)
            reach = math.floor(reach * (1 + 1e-12)) if feature.type == "integer" else reach
            if out_of_reach[name]:
                reach = 0
                words = "nothing: it is fixed" if least == np.inf else f"nothing below ε = {least:.3g}"
            elif feature.values:
                reach, words = 1, "any other value"
            else:
                words = f"± {significant(reach)}"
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
        facts = {
            "row": breaks.index,
            "epsilon": breaks["epsilon"],
            "norm": breaks["norm"],
            "true_class": self.dataset.labels[breaks.index],
            "predicted_class": self.attacked_as[breaks.index],
        }
        while any(name in attacked for name in facts):  # the user's own columns keep their names
            facts = {f"audit_{name}": values for name, values in facts.items()}
        return pd.concat([pd.DataFrame(facts, breaks.index), attacked], axis=1).reset_index(drop=True)

    def in_words(self, count: int) -> pd.DataFrame:
        """Some examples, spread from the nearest to the farthest, each with the changes that matter most."""
        breaks, attacked, lines = self._first_breaks, self.result.adversarial(self.result.epsilons[-1]), []
        sizes, features = self._sizes(self.result.epsilons[-1]), self.dataset.schema.features
        for row in breaks.index[np.linspace(0, len(breaks) - 1, min(count, len(breaks))).astype(int)]:
            changes = []
            for name, size in sizes.loc[row][sizes.loc[row] > 0].items():
                f, before, after = features[name], self.result.rows.at[row, name], attacked.at[row, name]
                texts = (before, after) if f.values else _distinguishable(before, after)
                changes.append((self.effects[name], size / f.unit, f"{name}: {texts[0]} → {texts[1]}"))
            words = [text for *_, text in sorted(changes, reverse=True)]
            more = [f"and {len(words) - 3} more"] * (len(words) > 3)
            answer = f"{self.dataset.labels[row]} → {self.attacked_as[row]}"
            lines.append((row, breaks.at[row, "norm"], answer, "; ".join(words[:3] + more)))
        return pd.DataFrame(lines, columns=["row", "distance", "answer", "changes"])

    @cached_property
    def invalid(self) -> pd.DataFrame:
        """Each `row` that breaks the schema, and so was not used, with each `check` that it fails."""
        rows, checks = np.nonzero(self.violations.to_numpy(bool))
        return pd.DataFrame({"row": self.violations.index[rows], "check": self.violations.columns[checks]})


def _distinguishable(before: float, after: float) -> tuple[str, str]:
    """Two numbers with six digits, or with as many more as it takes to tell them apart."""
    for digits in range(6, 18):
        if (first := significant(before, digits)) != (second := significant(after, digits)):
            break
    return first, second


def significant(number: float, digits: int = 3) -> str:
    """A number to `digits` significant digits, with its whole part in full."""
    return f"{number:,.0f}" if 10 ** (digits - 1) <= abs(number) < 1e15 else f"{number:,.{digits}g}"
