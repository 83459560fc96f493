"""The audit of a classifier on a user's table: which rows are attacked, with what checks, and the gate."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook import tabular
from advbook.core.budgets import BALLS, checked_budgets
from advbook.core.errors import InputError, choose, whole_number
from advbook.core.seeds import seeded
from advbook.data.loans import load_embedded_loans
from advbook.studies import audit_classifier_defences
from advbook.studies.audit_classifier_findings import MOST_SCORED, Findings, Quality, least_budgets
from advbook.studies.audit_rows import Subject, spelt_as, subject
from advbook.studies.named import load_named
from advbook.tabular.attacks import EXAMINED_ROWS
from advbook.tabular.methods import auto
from advbook.tabular.search import batch_size
from advbook.tabular.victims import Victim, victim_of

EPSILONS, BUDGET = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0), 0.5
HELD_OUT, LEAST_ROWS, LEAST_OF_A_CLASS = 0.25, 20, 4
ROWS_WITH_GRADIENTS, ROWS_WITHOUT, ROWS_WITH_PROOFS = 1000, 400, 100


def audit(
    data: str | Path | pd.DataFrame | None = None,
    target: str | None = None,
    *,
    schema: str | Path | tabular.Schema | None = None,
    model: Any = None,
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
    **file: str | None,
) -> Findings:
    """Attack `model`, or a network trained on three quarters of `data`, on rows that it has not seen.

    The arguments are the parameters of the notebook `audit_classifier`. `model` may also be the object itself,
    and `file` (`sheet`, `decimal`, `encoding`) goes to `read_table`.
    """
    method, epsilons = tabular.Auto(effort), checked_budgets(epsilons)
    _check(norm, budget, threshold, rows, proof_seconds)
    kinds = audit_classifier_defences.wanted(defences)
    if isinstance(model, str):
        with seeded(seed):
            model = load_named(model)
    if data is not None:
        case = subject(data, target, schema, model, ignore, **file)
    elif any(given is not None for given in (target, schema, model, threshold)):
        raise InputError("Set data to the table to audit.")
    else:
        case = _example()
    budget = _budget(case.schema, norm, budget, epsilons)
    violations, lots = _violations(case), case.lots(seed)
    held_out = lots[~violations.any(axis=1)].sort_values(kind="stable").index
    training = held_out[:0]
    if model is None:
        training, held_out = _split(case.labels[held_out], lots[held_out])
        model = audit_classifier_defences.trained(case, training, seed=seed, device=device)
    with seeded(seed), victim_of(model, case.schema, case.rows, device) as victim:
        quality = _quality(victim, case, held_out[:MOST_SCORED])
        if not len(training) and not quality.has_skill:
            raise InputError(
                f"The model ranks these {quality.rows:,} rows no better than chance (AUC {quality.auc:.2f}), so a "
                "verdict would mean nothing. Check that it gets its columns in the order and the units that it "
                f"was trained on, and that its outputs stand for the classes {victim.classes} in that order."
            )
        case = replace(case, labels=spelt_as(case.labels, victim.classes))
        chosen = _of_class(case.labels[held_out], only_class)
        usual = ROWS_WITH_GRADIENTS if victim.has_gradients else ROWS_WITHOUT
        chosen = chosen[: rows or (ROWS_WITH_PROOFS if proof_seconds else usual)].sort_values()
        problem = model, case.rows.loc[chosen], case.labels[chosen], case.schema, [0, budget, *epsilons]
        if proof_seconds:
            result: tabular.AttackResult = tabular.prove(
                *problem, seconds=proof_seconds, first=method, seed=seed, device=device
            )
        else:
            result = tabular.attack(*problem, method=method, norm=norm, seed=seed, device=device)
        scores = _scores(victim, case.schema, result.adversarial(result.epsilons[-1]))
    only_class, defended = None if only_class is None else case.labels[chosen].tolist()[0], pd.DataFrame()
    if kinds:
        parts = (training, held_out) if len(training) else _split(case.labels[held_out], lots[held_out])
        trial = audit_classifier_defences.Trial(case, *parts, budget, norm, only_class, effort, seed, device)
        defended = trial.compared(kinds, rows)
    return Findings(
        case=case,
        result=result,
        attacked_as=pd.Series(pd.Index(victim.classes)[scores.argmax(1)], chosen),
        quality=quality,
        violations=violations,
        trained_on=len(training),
        queries=None if victim.has_gradients else effort * _most_queries(case.schema, norm),
        norm=norm,
        budget=budget,
        threshold=threshold,
        only_class=only_class,
        defences=defended,
        seed=seed,
    )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _check(
    norm: str, budget: float | None, threshold: float | None, rows: int | None, seconds: float | None
) -> None:
    choose("norm", norm, BALLS)
    if budget is not None and not (_is_number(budget) and 0 < budget < np.inf):
        raise InputError(f"budget must be a number above 0, not {budget!r}.")
    if threshold is not None and not (_is_number(threshold) and 0 <= threshold <= 1):
        raise InputError(f"threshold must be a share from 0 to 1, such as 0.8 for 80%, not {threshold!r}.")
    if rows is not None:
        whole_number("rows", rows)
    if seconds is not None and not (_is_number(seconds) and 0 < seconds < np.inf):
        raise InputError(f"proof_seconds must be a number above 0, not {seconds!r}.")
    if seconds is not None and norm != "linf":
        raise InputError("Proofs are for the L-infinity norm: set norm to linf, or leave proof_seconds out.")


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
    if given is not None and given < least:
        raise InputError(f"budget is {given:g}, but no feature can change for less than {least:.4g}.")
    if given is None and least > BUDGET:
        return min((epsilon for epsilon in epsilons if epsilon >= least), default=float(np.ceil(least)))
    return float(given or BUDGET)


def _violations(case: Subject) -> pd.DataFrame:
    """The checks that each row fails, with a missing value called by its name."""
    failed, missing = case.schema.violations(case.rows), case.rows.isna()
    failed.loc[missing.any(axis=1)] = False
    failed = pd.concat([missing.rename(columns=lambda name: f"{name} is not missing"), failed], axis=1)
    failed = failed.loc[:, failed.any()]
    valid = (~failed.any(axis=1)).sum()
    if 2 * valid < len(failed):
        check = failed.sum().idxmax()
        raise InputError(
            f"Only {valid:,} of the {len(failed):,} rows are complete and keep to the schema, too few to speak for "
            f"the rest. {failed[check].sum():,} fail `{check}`, the first in row {failed[check].idxmax()}. "
            "Correct the rows or the schema, or leave the feature out."
        )
    if valid < LEAST_ROWS:
        raise InputError(f"The data has {valid} valid rows, and an audit needs at least {LEAST_ROWS}.")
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


def _scores(victim: Victim, schema: tabular.Schema, rows: pd.DataFrame) -> np.ndarray:
    batches = schema.encode(rows, torch.float64).split(batch_size(schema))
    return torch.cat([victim(batch.to(victim.device)).cpu() for batch in batches]).numpy()


def _quality(victim: Victim, case: Subject, index: pd.Index) -> Quality:
    rows = case.rows.loc[index]
    try:
        victim.examine(case.schema.encode(rows[:EXAMINED_ROWS], torch.float64).to(victim.device))
        scores = _scores(victim, case.schema, rows)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model failed on rows of {', '.join(list(case.schema.features)[:30])} "
            f"({case.schema.width} columns as a tensor) with {type(error).__name__}: {error}"
        ) from error
    undefined = (np.isnan(scores) | np.isposinf(scores)).any(1)
    if undefined.any():
        raise InputError(f"The model's output for row {index[undefined][0]} is not finite.")
    labels = spelt_as(case.labels, victim.classes)
    if (unknown := ~labels.isin(victim.classes)).any():
        raise InputError(
            f"Column {labels.name!r} has {labels[unknown].tolist()[0]!r} in row {unknown.idxmax()}, but the model's "
            f"classes are {victim.classes}. Give it an attribute classes_ with the class of each output."
        )
    return Quality.of(scores, labels[index], victim.classes)


def _most_queries(schema: tabular.Schema, norm: str) -> int:
    """How often the default attack, at an effort of 1, can ask the model about one row at one budget."""
    probes = 1 + 2 * sum(feature.mutable for feature in schema.owners)
    differences = auto.SECANT_STEPS + (2 * auto.STEPS if schema.rules and norm == "linf" else 0)
    a_round = (auto.STARTS + 1) * auto.STEPS + differences * probes + auto.GENERATIONS * auto.OFFSPRING + 3
    return (1 + auto.MORE_ROUNDS) * a_round


def _of_class(labels: pd.Series, only: Any) -> pd.Index:
    if only is None:
        return labels.index
    classes = labels.drop_duplicates().tolist()
    chosen = labels.index[labels == spelt_as(pd.Series([only]), classes)[0]]
    if chosen.empty:
        raise InputError(f"only_class is {only!r}, but the held-out rows have the classes {classes}.")
    return chosen
