"""`audit_classifier`, and its result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from advbook import tabular
from advbook.audits.classifier import verdict as words
from advbook.audits.classifier.comparison import EXAMPLES
from advbook.audits.classifier.confirmation import confirm
from advbook.audits.classifier.dataset import Dataset, dataset_of
from advbook.audits.classifier.defences import compare_defences, trained
from advbook.audits.classifier.findings import Findings
from advbook.audits.classifier.model import decisions, effects, quality_of, restricted_to
from advbook.audits.classifier.reach import is_out_of_reach, least_budgets, try_switches
from advbook.audits.confirmation import Round
from advbook.audits.loading import load_named
from advbook.audits.parameters import Seed, checked_budget, checked_curve, chosen_defences, file_options
from advbook.audits.report import Audit
from advbook.core.checks import Count, Finite, Fraction, Positive, checked
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.core.names import Name, spelt_as
from advbook.core.seeds import seeded
from advbook.data.datasets.loans import load_embedded_loans
from advbook.tabular.attacks import commonest_fault
from advbook.tabular.schema.features import REACH
from advbook.tabular.victims import takes_frames, victim_of

EPSILONS, BUDGET = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0), 0.5
MOST_BUDGETS = 100
Effort = Annotated[int, Field(ge=1, le=1000)]
HELD_OUT, LEAST_ROWS, LEAST_OF_A_CLASS = 0.25, 20, 4
ROWS_WITH_GRADIENTS, ROWS_WITHOUT, ROWS_WITH_PROOFS = 1000, 400, 100


class ClassifierAudit(Audit, Findings):
    """What `audit_classifier` returns.

    Attributes:
        passed: True or False, or None without a threshold.
        verdict: The conclusion in words: a headline, and then a line for each paragraph.
        summary: The content of `summary.json`, as plain dicts, lists, numbers and text.
        confirmation (list): The further rounds of attack that a pass needs.
    """

    @cached_property
    def verdict(self) -> str:
        return words.verdict(self)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return words.summary(self)


@checked
def audit_classifier(
    data: pd.DataFrame | str | Path | None = None,
    target: Name | None = None,
    *,
    model: Any = None,
    threshold: Finite | None = None,
    budget: float | None = None,
    epsilons: float | Iterable[float] = EPSILONS,
    norm: Literal["l2", "linf"] = "l2",
    defences: str | Sequence[str] | None = None,
    schema: str | Path | tabular.Schema | None = None,
    cutoff: Fraction | None = None,
    ignore: Name | list[str] | None = None,
    only_class: Name | None = None,
    rows: Count | None = None,
    effort: Effort = 1,
    proof_seconds: Positive | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    device: str = "auto",
) -> ClassifierAudit:
    """Attack a classifier on rows that it was not trained on, as `advbook run audit_classifier` does.

    The other arguments are the command's parameters. `sheet`, `decimal` and `encoding` go to `read_table`.

    Args:
        data: A DataFrame, or the path of a table. Without it, an example is audited.
        target: The column of true classes.
        model: A classifier, or `"module:function"`. Or a network is trained on three quarters of the rows.
        threshold: The model fails if its robust accuracy at `budget` is below this share.
        budget: The size of the largest change that the verdict allows, in `norm`.
        schema: A `tabular.Schema`, or the path of its file. Or one is drafted.
    """
    resolve_device(device)
    kinds = chosen_defences(defences, EXAMPLES)
    budget = None if budget is None else checked_budget(budget, REACH)
    epsilons = checked_curve(epsilons, MOST_BUDGETS, REACH)
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a share from 0 to 1, such as 0.8 for 80%, not {threshold:g}.")
    if proof_seconds and norm != "linf":
        raise InputError("Proofs are for the L-infinity norm: set norm to linf, or leave proof_seconds out.")
    file = file_options(data, sheet=sheet, decimal=decimal, encoding=encoding)
    model, ignore = _model(model, seed), ",".join(ignore) if isinstance(ignore, list) else ignore
    if data is not None:
        dataset = dataset_of(data, target, schema, model, ignore, **file)
        if dataset.draft:
            draft = dataset.draft.within_reach(dataset.rows, BUDGET)
            dataset = replace(dataset, schema=draft.schema, draft=draft)
    elif any(given is not None for given in (target, schema, model, threshold, ignore)):
        raise InputError("Set data to the table to audit.")
    else:
        dataset = _example()
    _of_class(dataset.labels, only_class)
    if model is not None:
        with seeded(seed):
            dataset = restricted_to(dataset, model, device)
    budget = _budget(dataset.schema, norm, budget, epsilons)
    violations, keys = _violations(dataset), dataset.random_keys(seed)
    # In the order of their random keys, so that the first rows of any subset are a random sample of it.
    held_out = keys[~violations.any(axis=1)].sort_values(kind="stable").index
    method, training = tabular.Auto(effort, donors=dataset.rows.loc[held_out]), held_out[:0]
    if model is None:
        training, held_out = _split(dataset.labels[held_out], keys[held_out])
        model = trained(dataset, training, seed=seed, device=device)
    with seeded(seed), victim_of(model, dataset.schema, dataset.rows, device, cutoff) as victim:
        quality = quality_of(victim, dataset, held_out)
        if not len(training) and not quality.has_skill:
            raise InputError(
                f"The model ranks these {quality.rows:,} rows no better than chance (AUC {quality.auc:.2f}), so a "
                "verdict would mean nothing. Check that it gets its columns in the order and the units that it "
                f"was trained on, and that its outputs stand for the classes {victim.classes} in that order."
            )
        notes = [*dataset.notes, *victim.notes]
        dataset = replace(dataset, labels=spelt_as(dataset.labels, victim.classes), notes=notes)
        chosen = _of_class(dataset.labels[held_out], only_class)
        usual = ROWS_WITH_GRADIENTS if victim.has_gradients else ROWS_WITHOUT
        chosen = chosen[: rows or (ROWS_WITH_PROOFS if proof_seconds else usual)].sort_values()
        attacked, labels = dataset.rows.loc[chosen], dataset.labels[chosen]
        problem = model, attacked, labels, dataset.schema, [0, budget, *epsilons]
        options: dict[str, Any] = {"cutoff": cutoff, "device": device}
        result: tabular.AttackResult
        if proof_seconds:
            result = tabular.prove(*problem, seconds=proof_seconds, first=method, seed=seed, **options)
        else:
            result = tabular.attack(*problem, method=method, norm=norm, seed=seed, **options)

        def again(left: pd.Index, effort: int, seed: int) -> tabular.AttackResult:
            problem = model, attacked.loc[left], labels[left], dataset.schema, budget
            harder = replace(method, effort=effort)
            return tabular.attack(*problem, method=harder, norm=norm, seed=seed, **options)

        rounds = list[Round]()
        if threshold is not None and quality.is_informative:
            result, rounds = confirm(result, again, budget, threshold, effort, seed)
        found = ClassifierAudit(
            dataset=dataset,
            result=result,
            attacked_as=decisions(victim, dataset.schema, result.adversarial(result.epsilons[-1])),
            effects=effects(victim, result, labels, budget),
            switches=try_switches(victim, dataset.schema, attacked, labels, norm, budget),
            confirmation=rounds,
            quality=quality,
            classes=victim.classes,
            cutoff=cutoff,
            violations=violations,
            trained_on=len(training),
            queries=None if victim.has_gradients else method.most_queries(dataset.schema, norm),
            norm=norm,
            budget=budget,
            threshold=threshold,
            only_class=None if only_class is None else labels.tolist()[0],
            seed=seed,
        )
    if not kinds:
        return found
    split = (training, held_out) if len(training) else _split(dataset.labels[held_out], keys[held_out])
    return replace(found, defences=compare_defences(found, kinds, split, method, rows, device))


def _model(model: Any, seed: int) -> Any:
    if isinstance(model, str):
        with seeded(seed):
            model = load_named(model)
    if model is not None and not callable(model) and not takes_frames(model):
        raise InputError(
            "model must have predict_proba or decision_function, be a function from a tensor to logits, or be the text "
            f"module:function that returns one of those, not {type(model).__name__}."
        )
    return model


def _example() -> Dataset:
    loans = load_embedded_loans()
    labels = loans.labels.map({0: "good", 1: "bad"}).rename("outcome")
    schema = tabular.Schema.read(loans.schema_file)
    return Dataset(loans.rows, labels, schema, f"an example, {loans.description}")


def _budget(schema: tabular.Schema, norm: str, given: float | None, epsilons: list[float]) -> float:
    """The budget of the verdict. It must let some feature change, or every model would look robust."""
    least = least_budgets(schema, norm).min()
    if least == np.inf:
        raise InputError("The schema lets no feature change, so there is nothing to attack.")
    if given is not None and is_out_of_reach(least, given):
        raise InputError(f"budget is {given:g}, but no feature can change for less than {least:.4g}.")
    if given is None and is_out_of_reach(least, BUDGET):
        return min((epsilon for epsilon in epsilons if epsilon >= least), default=float(np.ceil(least)))
    return float(given or BUDGET)


def _violations(dataset: Dataset) -> pd.DataFrame:
    """Which of the schema's checks each row fails. Too few valid rows are an error."""
    failed = dataset.schema.violations(dataset.rows)
    valid = dataset.labels[~failed.any(axis=1)]
    if 2 * len(valid) < len(failed):
        raise InputError(
            f"Only {len(valid):,} of the {len(failed):,} rows keep to the schema, too few to represent the data. "
            f"{commonest_fault(failed)} Correct the rows or the schema, or leave the feature out."
        )
    if len(valid) < LEAST_ROWS:
        raise InputError(f"The data has {len(valid)} valid rows, and an audit needs at least {LEAST_ROWS}.")
    return failed


def _split(labels: pd.Series, keys: pd.Series) -> tuple[pd.Index, pd.Index]:
    """The training rows, and a quarter of each class to hold out."""
    distinct = keys.groupby(labels).nunique()
    if distinct.min() < LEAST_OF_A_CLASS:
        rare = distinct.idxmin()
        raise InputError(
            f"Column {labels.name!r} has the class {str(rare)!r} in only {distinct.min()} distinct valid row(s), such "
            f"as row {(labels == rare).idxmax()}. Training and testing need {LEAST_OF_A_CLASS} of each class."
        )
    held_out = (keys.groupby(labels).rank(method="dense", pct=True) <= HELD_OUT).to_numpy()
    return labels.index[~held_out], labels.index[held_out]


def _of_class(labels: pd.Series, only: str | None) -> pd.Index:
    if only is None:
        return labels.index
    classes = labels.drop_duplicates().tolist()
    chosen = labels.index[labels == spelt_as(pd.Series([only]), classes)[0]]
    if chosen.empty:
        raise InputError(f"only_class is {only!r}, but the rows to attack have the classes {classes}.")
    return chosen
