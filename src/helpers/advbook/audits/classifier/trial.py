"""One model under audit: the rows that it may be attacked on, and the attacks on a growing sample of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook import tabular
from advbook.audits.classifier.dataset import Dataset
from advbook.audits.classifier.model import decisions, examined, quality_of
from advbook.audits.classifier.proving import Proving
from advbook.audits.confirmation import Round
from advbook.core.errors import InputError
from advbook.core.names import spelt_as
from advbook.tabular.criteria import Criterion, Misclassified
from advbook.tabular.result import NOT_ROBUST, joined, merged, tightened
from advbook.tabular.schema.frames import class_positions
from advbook.tabular.trees.reading import read_trees
from advbook.tabular.victims import Victim


@dataclass(frozen=True)
class Plan:
    """The question that an audit asks, and how hard it searches. It is the same for each model."""

    norm: str
    budget: float
    epsilons: list[float]
    cutoff: float | None
    direction: str | None
    only_class: str | None
    effort: int
    proof_seconds: float | None
    seed: int
    device: str
    shift: tabular.Shift | None = None  # for a regressor, whose `direction` is then the shift's

    @property
    def uses_labels(self) -> bool:
        """Whether a row's true class bears on its outcome."""
        return not self.direction or self.only_class is not None


def of_class(labels: pd.Series, only: str | None) -> pd.Index:
    """The rows whose label is `only`, or all if that is None."""
    if only is None:
        return labels.index
    classes = labels.drop_duplicates().tolist()
    chosen = labels.index[labels == spelt_as(pd.Series([only]), classes)[0]]
    if chosen.empty:
        raise InputError(f"only_class is {only!r}, but the rows to attack have the classes {classes}.")
    return chosen


def robust_at(result: tabular.AttackResult, budget: float) -> pd.Series:
    """By row, whether its answer stands at `budget`."""
    statuses = result.table.loc[result.table["epsilon"] == budget, "status"]
    return ~statuses.isin(NOT_ROBUST).set_axis(result.rows.index)


class Trial:
    """Attacks `model`, which `victim` wraps, on the `held_out` rows in their order, which is random.

    Attributes:
        quality: The model's scores without an attack, or None if the rows have no labels.
        labels: The answer that must stand for each row that may be attacked: its true class or, given a
            direction, the model's own decision or prediction.
        has_trees: Whether the model is a tree ensemble that can be read, so that each attack also proves.
        result: What all attacks so far have found.
        sampled: How many rows have been attacked.
        left_out: The invalid rows' share of those that the question is about, if it is about each of them.
    """

    result: tabular.AttackResult

    def __init__(
        self, model: Any, victim: Victim, dataset: Dataset, held_out: pd.Index, donors: pd.Index, plan: Plan
    ) -> None:
        self.model, self.victim, self.held_out, self.plan = model, victim, held_out, plan
        self.quality = quality_of(victim, dataset, held_out) if dataset.is_labelled else None
        if self.quality is None:
            examined(victim, dataset, held_out)
        notes = [*dataset.notes, *victim.notes]
        self.dataset = replace(dataset, labels=spelt_as(dataset.labels, victim.classes), notes=notes)
        self.donors = dataset.rows.loc[donors]
        row = dataset.schema.encode(self.donors.iloc[:1], torch.float64)[0]
        self.has_trees = not isinstance(read_trees(victim, row), str)
        self.method = (Proving if self.has_trees else tabular.Auto)(plan.effort, donors=self.donors)
        self.labels = self.dataset.labels.loc[of_class(self.dataset.labels.loc[held_out], plan.only_class)]
        if plan.shift:
            self.labels = decisions(victim, dataset.schema, dataset.rows.loc[held_out])
        elif plan.direction:
            self.labels = self._to_overturn(self.labels.index)
        self.sampled, self.rounds = 0, list[Round]()
        invalid = (~of_class(self.dataset.labels, plan.only_class).isin(donors)).sum()
        self.left_out = float(invalid / (invalid + len(self.labels) * len(donors) / len(held_out)))

    def _to_overturn(self, index: pd.Index) -> pd.Series:
        classes, direction = self.victim.classes, self.plan.direction
        if len(classes) != 2:
            raise InputError(f"direction is for two classes, and the model has {len(classes)}.")
        start = classes[direction == "down"]
        decided = decisions(self.victim, self.dataset.schema, self.dataset.rows.loc[index])
        if not (decided == start).any():
            raise InputError(
                f"direction is {direction}, which attacks the rows that the model gives the class {start!r}, and "
                f"there are none. Check it, and that cutoff is meant for the probability of {classes[1]!r}."
            )
        return decided[decided == start]

    def criterion(self, index: pd.Index) -> Criterion:
        """When each of these rows counts as broken."""
        answers = self.labels.loc[index].to_numpy()
        if self.plan.shift:
            return self.plan.shift.criterion(torch.tensor(answers))
        return Misclassified(torch.from_numpy(class_positions(answers, self.victim.classes)))

    @property
    def robust(self) -> pd.Series:
        """By attacked row, whether its answer stands at the budget."""
        return robust_at(self.result, self.plan.budget)

    @property
    def is_informative(self) -> bool:
        """A model that guesses, or always gives one answer, is hard to attack without being robust."""
        if self.quality is not None:
            return self.quality.is_informative
        overturned = not robust_at(self.result, self.result.epsilons[-1]).all()
        return overturned or len(self.labels) < len(self.held_out) or self.labels.nunique() > 1

    @property
    def subject(self) -> Any:
        """What `tabular.attack` gets for the model. The victim keeps the trees that were read."""
        return self.victim if self.has_trees else self.model

    def _call(self, index: pd.Index, budgets: list[float], **options: Any) -> tabular.AttackResult:
        labels = self.plan.shift or self.labels.loc[index]
        problem = self.dataset.rows.loc[index], labels, self.dataset.schema, budgets
        options |= {"norm": self.plan.norm, "cutoff": self.plan.cutoff, "device": self.plan.device}
        if "seconds" in options:
            return tabular.prove(self.model, *problem, **options)
        result = tabular.attack(self.subject, *problem, **options)
        return tabular.ProofResult(**vars(result)) if self.has_trees else result

    def extend(self, count: int) -> None:
        """Attack those of the first `count` rows that have not been attacked yet."""
        plan, done = self.plan, self.sampled
        if (index := self.labels.index[done:count].sort_values()).empty:
            return
        options: dict[str, Any] = {"method": self.method}
        if plan.proof_seconds:
            options = {"first": self.method, "seconds": plan.proof_seconds}
        more = tightened(self._call(index, [0, plan.budget, *plan.epsilons], seed=plan.seed, **options))
        self.result = joined(self.result, more) if done else more
        self.sampled += len(index)

    def attack_with(self, method: Any, index: pd.Index) -> None:
        """Attack these rows again at the budget, with a method of another kind."""
        more = self._call(index, [self.plan.budget], method=method)
        self.result = merged(self.result, more, self.result.rows.index.get_indexer(index))

    def attack_again(self, effort: int, seed: int) -> Round:
        """A confirmation round, on the rows that stand at the budget and are not proved safe."""
        table, budget = self.result.table, self.plan.budget
        statuses = table.loc[table["epsilon"] == budget, "status"]
        left, added = np.flatnonzero(statuses.isin(["not_broken", "undecided"])), 0
        if len(left):
            options = {"method": replace(self.method, effort=effort), "seed": seed}
            more = self._call(self.result.rows.index[left], [budget], **options)
            self.result, added = merged(self.result, more, left), int(more.counts.at[budget, "broken"])
        self.rounds.append(Round(effort, seed, len(left), added))
        return self.rounds[-1]
