"""The audit of a classifier on a user's table: which rows are attacked, with what checks, and the gate."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.audits.classifier import defences as audit_classifier_defences
from advbook.audits.classifier.confirmation import Round, confirmed
from advbook.audits.classifier.dataset import Subject, subject
from advbook.audits.classifier.findings import MOST_SCORED, Findings
from advbook.audits.classifier.model import effects, quality_of, within_its_means
from advbook.audits.classifier.reach import (
    Switches,
    decisions,
    is_out_of_reach,
    least_budgets,
)
from advbook.audits.loading import load_named
from advbook.core.budgets import BALLS, checked_budgets
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, choose, fraction, is_number, positive_number, whole_number
from advbook.core.names import spelt_as
from advbook.core.seeds import seeded
from advbook.data.datasets.loans import load_embedded_loans
from advbook.tabular.attacks import commonest_fault
from advbook.tabular.schema.features import REACH
from advbook.tabular.victims import takes_frames, victim_of

EPSILONS, BUDGET = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0), 0.5
MOST_BUDGETS, MOST_EFFORT = 100, 1000
HELD_OUT, LEAST_ROWS, LEAST_OF_A_CLASS = 0.25, 20, 4
ROWS_WITH_GRADIENTS, ROWS_WITHOUT, ROWS_WITH_PROOFS = 1000, 400, 100


def audit(
    data: str | Path | pd.DataFrame | None = None,
    target: str | None = None,
    *,
    schema: str | Path | tabular.Schema | None = None,
    model: Any = None,
    cutoff: float | None = None,
    ignore: str | None = None,
    budget: float | None = None,
    threshold: float | None = None,
    only_class: Any = None,
    epsilons: Iterable[float] = EPSILONS,
    norm: str = "l2",
    rows: int | None = None,
    effort: int = 1,
    defences: str | None = None,
    proof_seconds: float | None = None,
    seed: int = 0,
    device: str = "auto",
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Findings:
    """Attack `model`, or a network trained on three quarters of `data`, on rows that it has not seen.

    The arguments are the parameters of the notebook `audit_classifier`. `data` may also be a DataFrame,
    `schema` a `Schema`, and `model` the object itself.
    """
    effort, epsilons = whole_number("effort", effort, most=MOST_EFFORT), _curve(epsilons)
    cutoff = None if cutoff is None else fraction("cutoff", cutoff)
    _check_numbers(norm, budget, threshold, rows, proof_seconds)
    resolve_device(device)
    target, ignore, only = _name("target", target), _name("ignore", ignore), _name("only_class", only_class)
    kinds = audit_classifier_defences.wanted(defences)
    model = _model(model, seed)
    if data is not None:
        file = {"sheet": _name("sheet", sheet), "decimal": decimal, "encoding": encoding}
        case = subject(data, target, schema, model, ignore, **file)
        if case.draft:
            draft = case.draft.within_reach(case.rows, BUDGET)
            case = replace(case, schema=draft.schema, draft=draft)
    elif any(
        given is not None for given in (target, schema, model, threshold, ignore, sheet, decimal, encoding)
    ):
        raise InputError("Set data to the table to audit.")
    else:
        case = _example()
    _of_class(case.labels, only)
    if model is not None:
        with seeded(seed):
            case = within_its_means(case, model, device)
    budget = _budget(case.schema, norm, budget, epsilons)
    violations, lots = _violations(case), case.lots(seed)
    held_out = lots[~violations.any(axis=1)].sort_values(kind="stable").index
    method, training = tabular.Auto(effort, donors=case.rows.loc[held_out]), held_out[:0]
    if model is None:
        training, held_out = _split(case.labels[held_out], lots[held_out])
        model = audit_classifier_defences.trained(case, training, seed=seed, device=device)
    with seeded(seed), victim_of(model, case.schema, case.rows, device, cutoff) as victim:
        quality = quality_of(victim, case, held_out[:MOST_SCORED])
        if not len(training) and not quality.has_skill:
            raise InputError(
                f"The model ranks these {quality.rows:,} rows no better than chance (AUC {quality.auc:.2f}), so a "
                "verdict would mean nothing. Check that it gets its columns in the order and the units that it "
                f"was trained on, and that its outputs stand for the classes {victim.classes} in that order."
            )
        case = replace(case, labels=spelt_as(case.labels, victim.classes), notes=[*case.notes, *victim.notes])
        chosen = _of_class(case.labels[held_out], only)
        usual = ROWS_WITH_GRADIENTS if victim.has_gradients else ROWS_WITHOUT
        chosen = chosen[: rows or (ROWS_WITH_PROOFS if proof_seconds else usual)].sort_values()
        attacked, labels = case.rows.loc[chosen], case.labels[chosen]
        problem = model, attacked, labels, case.schema, [0, budget, *epsilons]
        options: dict[str, Any] = {"cutoff": cutoff, "device": device}
        if proof_seconds:
            result: tabular.AttackResult = tabular.prove(
                *problem, seconds=proof_seconds, first=method, seed=seed, **options
            )
        else:
            result = tabular.attack(*problem, method=method, norm=norm, seed=seed, **options)

        def again(left: pd.Index, effort: int, seed: int) -> tabular.AttackResult:
            problem = model, attacked.loc[left], labels[left], case.schema, budget
            return tabular.attack(
                *problem, method=replace(method, effort=effort), norm=norm, seed=seed, **options
            )

        rounds = list[Round]()
        if threshold is not None and quality.is_informative:
            result, rounds = confirmed(result, again, budget, threshold, effort, seed)
        attacked_as = decisions(victim, case.schema, result.adversarial(result.epsilons[-1]))
        shares = effects(victim, result, labels, budget)
        switches = Switches.of(victim, case.schema, attacked, labels, norm, budget)
    only_class, defended = None if only_class is None else labels.tolist()[0], pd.DataFrame()
    if kinds:
        train, test = (training, held_out) if len(training) else _split(case.labels[held_out], lots[held_out])
        # The cutoff of the user's own model says nothing about a network trained here.
        settings = budget, norm, only_class, method, cutoff if len(training) else None, seed, device
        trial = audit_classifier_defences.Trial(case, train, test, *settings)
        defended = trial.compared(kinds, rows)
    return Findings(
        case=case,
        result=result,
        attacked_as=attacked_as,
        effects=shares,
        switches=switches,
        confirmation=rounds,
        quality=quality,
        classes=victim.classes,
        cutoff=cutoff,
        violations=violations,
        trained_on=len(training),
        queries=None if victim.has_gradients else method.most_queries(case.schema, norm),
        norm=norm,
        budget=budget,
        threshold=threshold,
        only_class=only_class,
        defences=defended,
        seed=seed,
    )


def _check_numbers(
    norm: str, budget: float | None, threshold: float | None, rows: int | None, seconds: float | None
) -> None:
    choose("norm", norm, BALLS)
    if budget is not None and not 1 / REACH <= positive_number("budget", budget) <= REACH:
        raise InputError(f"budget must lie between 1e-15 and 1e15, not {budget!r}.")
    if threshold is not None and not (is_number(threshold) and 0 <= threshold <= 1):
        raise InputError(f"threshold must be a share from 0 to 1, such as 0.8 for 80%, not {threshold!r}.")
    if rows is not None:
        whole_number("rows", rows)
    if seconds is not None and positive_number("proof_seconds", seconds) and norm != "linf":
        raise InputError("Proofs are for the L-infinity norm: set norm to linf, or leave proof_seconds out.")


def _curve(epsilons: Iterable[float]) -> tuple[float, ...]:
    budgets = checked_budgets(epsilons)
    if len(budgets) > MOST_BUDGETS or not all(
        1 / REACH <= epsilon <= REACH for epsilon in budgets if epsilon
    ):
        raise InputError(
            f"epsilons must be at most {MOST_BUDGETS} budgets, each 0 or between 1e-15 and 1e15."
        )
    return budgets


def _name(parameter: str, value: object) -> str | None:
    """A name as text. papermill hands over one such as 2024 as a number."""
    if value is not None and not isinstance(value, str | Real | np.bool_):
        raise InputError(f"{parameter} must be text, not {value!r}.")
    return None if value is None else str(value)


def _model(model: Any, seed: int) -> Any:
    if isinstance(model, str):
        with seeded(seed):
            model = load_named(model)
    if model is not None and not callable(model) and not takes_frames(model):
        raise InputError(
            "model must be module:function, and give an object with predict_proba or decision_function, or "
            f"a function from a tensor to logits, not {type(model).__name__}."
        )
    return model


def _example() -> Subject:
    loans = load_embedded_loans()
    labels = loans.labels.map({0: "good", 1: "bad"}).rename("outcome")
    return Subject(
        loans.rows, labels, tabular.Schema.read(loans.schema_file), f"an example, {loans.description}"
    )


def _budget(schema: tabular.Schema, norm: str, given: float | None, epsilons: tuple[float, ...]) -> float:
    """The budget of the verdict. At one that lets nothing change, every model would look robust."""
    least = least_budgets(schema, norm).min()
    if least == np.inf:
        raise InputError("The schema lets no feature change, so there is nothing to attack.")
    if given is not None and is_out_of_reach(least, given):
        raise InputError(f"budget is {given:g}, but no feature can change for less than {least:.4g}.")
    if given is None and is_out_of_reach(least, BUDGET):
        return min((epsilon for epsilon in epsilons if epsilon >= least), default=float(np.ceil(least)))
    return float(given or BUDGET)


def _violations(case: Subject) -> pd.DataFrame:
    """The checks that each row fails, if enough rows fail none."""
    failed = case.schema.violations(case.rows)
    valid = case.labels[~failed.any(axis=1)]
    if 2 * len(valid) < len(failed):
        raise InputError(
            f"Only {len(valid):,} of the {len(failed):,} rows keep to the schema, too few to speak for the rest. "
            f"{commonest_fault(failed)} Correct the rows or the schema, or leave the feature out."
        )
    if len(valid) < LEAST_ROWS:
        raise InputError(f"The data has {len(valid)} valid rows, and an audit needs at least {LEAST_ROWS}.")
    return failed


def _split(labels: pd.Series, lots: pd.Series) -> tuple[pd.Index, pd.Index]:
    """The training rows, and a quarter of each class to hold out."""
    distinct = lots.groupby(labels).nunique()
    if distinct.min() < LEAST_OF_A_CLASS:
        rare = distinct.idxmin()
        raise InputError(
            f"Column {labels.name!r} has the class {str(rare)!r} in only {distinct.min()} distinct valid row(s), such "
            f"as row {(labels == rare).idxmax()}. Training and testing need {LEAST_OF_A_CLASS} of each class."
        )
    held_out = (lots.groupby(labels).rank(method="dense", pct=True) <= HELD_OUT).to_numpy()
    return labels.index[~held_out], labels.index[held_out]


def _of_class(labels: pd.Series, only: str | None) -> pd.Index:
    if only is None:
        return labels.index
    classes = labels.drop_duplicates().tolist()
    chosen = labels.index[labels == spelt_as(pd.Series([only]), classes)[0]]
    if chosen.empty:
        raise InputError(f"only_class is {only!r}, but the rows to attack have the classes {classes}.")
    return chosen
