"""`audit_classifier`, and its result."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from advbook import tabular
from advbook.audits import identity
from advbook.audits.baseline import read_baseline
from advbook.audits.classifier import regression, rivals, summary, verdict
from advbook.audits.classifier.advice import advise
from advbook.audits.classifier.comparison import EXAMPLES
from advbook.audits.classifier.dataset import Dataset, dataset_of
from advbook.audits.classifier.defences import MODEL_SEED, compare_defences, split, trained
from advbook.audits.classifier.findings import Findings
from advbook.audits.classifier.model import effects, in_batches, restricted_to
from advbook.audits.classifier.reach import is_out_of_reach, least_budgets
from advbook.audits.classifier.sampling import gated, sample_sizes
from advbook.audits.classifier.trial import Plan, Trial, of_class
from advbook.audits.loading import load_named, named_models
from advbook.audits.parameters import Seed, checked_budget, checked_curve, chosen_defences, file_options
from advbook.audits.report import Audit
from advbook.core.checks import Count, Finite, Fraction, Positive, checked
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.core.names import Name
from advbook.core.seeds import seeded
from advbook.data.datasets.loans import load_embedded_loans
from advbook.tabular.attacks import commonest_fault
from advbook.tabular.schema.features import REACH
from advbook.tabular.victims import only_predicts, takes_frames, victim_of

EPSILONS, BUDGET = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0), 0.5
MOST_BUDGETS = 100
Effort = Annotated[int, Field(ge=1, le=1000)]
LEAST_ROWS, HASHED_ROWS, TRAINED = 20, 1000, "a network trained by the audit"


class ClassifierAudit(Audit, Findings):
    """What `audit_classifier` returns.

    Attributes:
        passed: True or False, or None if nothing is gated. An undecided gate is False.
        verdict: The conclusion in words: a headline, and then a line for each paragraph.
        summary: The content of `summary.json`, as plain dicts, lists, numbers and text.
        confirmation (list): The further rounds of attack that a pass needs.
        advice (object): Where the model is exposed and what would help, with `sentences` that say it. Or None.
    """

    @cached_property
    def verdict(self) -> str:
        return verdict.verdict(self)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summary.summary(self)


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
    direction: Literal["up", "down", "either"] | None = None,
    shift: Positive | None = None,
    shift_share: Positive | None = None,
    max_share: Finite | None = None,
    baseline: Any = None,
    tolerance: Finite = 0.05,
    advice: bool = True,
    ignore: Name | list[str] | None = None,
    only_class: Name | None = None,
    rows: Count | None = None,
    max_rows: Count | None = None,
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
        model: A classifier, or `"module:function"`. Or a network is trained on three quarters of the rows. Of
            several, in a list or a dict of names, the first is audited and compared with the others.
        threshold: The least robust accuracy at `budget` that passes.
        budget: The size of the largest change that the verdict allows, in `norm`.
        schema: A `tabular.Schema`, or the path of its file. Or one is drafted.
        direction: Attack the model's decisions, which needs no `target`, by pushing the probability of the
            second class `"up"` or `"down"` across `cutoff`.
        shift: Audit a regressor. A row is broken if its prediction moves by more than this, plus `shift_share` of
            its own size, in `direction`, which is then `"either"` by default.
        max_share: With `direction` or a shift, the largest share of the rows that may be broken.
        baseline: An earlier audit to compare with: its folder, its `summary.json`, or what this function returned.
    """
    resolve_device(device)
    kinds = chosen_defences(defences, EXAMPLES)
    epsilons = checked_curve(epsilons, MOST_BUDGETS, REACH)
    moved = regression.shift_of(
        shift,
        shift_share,
        direction,
        threshold=threshold,
        cutoff=cutoff,
        only_class=only_class,
        defences=kinds or None,
    )
    if moved and model is None:
        raise InputError("A shift audits your own regressor: set model.")
    direction = moved.direction if moved else direction
    least_robust = _least_robust(threshold, max_share, tolerance, direction)
    if rows and max_rows and max_rows < rows:
        raise InputError(f"max_rows is {max_rows:,}, which is less than rows, {rows:,}.")
    if data is None and any(x is not None for x in (target, schema, model, least_robust, ignore, baseline)):
        raise InputError("Set data to the table to audit.")
    file = file_options(data, sheet=sheet, decimal=decimal, encoding=encoding)
    before = None if baseline is None else read_baseline(baseline, "classifier")
    schema_name, sample_seed = "given", seed
    if before:
        budget, sample_seed = before["budget"] if budget is None else budget, rivals.seed_of(before)
        if schema is None:
            schema, schema_name = rivals.schema_of(before), "that of the baseline"
    budget = None if budget is None else checked_budget(budget, REACH)
    models = {name: _model(one, bool(moved)) for name, one in named_models(model).items()}
    (name, model), *others = models.items() or [(TRAINED, None)]
    if proof_seconds and norm != "linf" and not takes_frames(model, bool(moved)):
        raise InputError(
            "A network's proofs are in L-infinity: set norm to linf, or leave proof_seconds out."
        )

    ignore = ",".join(ignore) if isinstance(ignore, list) else ignore
    if moved and target:  # a regressor is judged against its own predictions
        target, ignore = None, f"{ignore},{target}" if ignore else target
    needs_target = not direction or model is None or bool(kinds) or only_class is not None
    read = partial(dataset_of, data, target, ignore=ignore, needs_target=needs_target, **file)
    dataset = _example() if data is None else read(schema=schema, model=model)
    if dataset.draft:
        draft, schema_name = dataset.draft.within_reach(dataset.rows, BUDGET), "drafted"
        dataset = replace(dataset, schema=draft.schema, draft=draft)
    of_class(dataset.labels, only_class)
    budget = _budget(dataset.schema, norm, budget, epsilons)
    plan = Plan(
        norm, budget, epsilons, cutoff, direction, only_class, effort, proof_seconds, seed, device, moved
    )
    earlier = [rivals.earlier(before, dataset, plan)] if before else []
    # In the order of their random keys, so that the first rows of any subset are a random sample of it.
    order = dataset.random_keys(sample_seed).sort_values(kind="stable").index

    with seeded(seed), ExitStack() as stack:
        trial, violations = _trial(stack, model, dataset, order, plan)
        trials, shorter = {name: trial}, replace(plan, epsilons=[x for x in epsilons if x < budget])
        for other, one in others:
            try:
                trials[other], _ = _trial(stack, one, read(schema=dataset.schema, model=one), order, shorter)
            except InputError as error:
                raise InputError(f"With the model {other}: {error}") from error
        compared = [rivals.Rival(other, trials[other]) for other, _ in others] + earlier
        sizes = sample_sizes(
            trial, rows, max_rows, max((one.rows_needed(trial) for one in earlier), default=0)
        )
        trial.extend(sizes[0])
        shifts = regression.largest_shifts(trial) if moved else pd.DataFrame()
        gate = gated(trial, compared, least_robust, tolerance, sizes)
        shares = effects(trial.victim, trial.result, trial.criterion(trial.result.rows.index), budget)
        found = ClassifierAudit.of(
            trial,
            gate=gate,
            effects=shares,
            shifts=shifts,
            advice=advise(trial, shares) if advice and trial.is_informative else None,
            violations=violations,
            schema_used=dataset.schema,
            keys=dataset.names(plan.uses_labels).loc[trial.result.rows.index],
            sample_seed=sample_seed,
            identity=identity.identity(
                [_identity(name, each) for name, each in trials.items()],
                identity.of_data(data, dataset.rows.assign(**{"": dataset.labels}), dataset.source),
                identity.of_schema(schema, dataset.schema.to_dict(), schema_name),
            ),
        )
    if not kinds:
        return found
    parts = split(trial.dataset, trial.donors.index)
    return replace(found, defences=compare_defences(found, kinds, parts, trial.method, rows))


def _least_robust(
    threshold: float | None, max_share: float | None, tolerance: float, direction: str | None
) -> float | None:
    """The share of the answers that must stand. Each gate has its own name, so neither is read the wrong way round."""
    for name, share in {"threshold": threshold, "max_share": max_share, "tolerance": tolerance}.items():
        if share is not None and not 0 <= share <= 1:
            raise InputError(f"{name} must be a share from 0 to 1, such as 0.8 for 80%, not {share:g}.")
    if direction and threshold is not None:
        raise InputError(
            "threshold gates robust accuracy, and direction asks about decisions. Set max_share to the largest "
            "share of them that may be overturned."
        )
    if not direction and max_share is not None:
        raise InputError("max_share gates overturned decisions, so set direction too. Or set threshold.")
    return threshold if max_share is None else 1 - max_share


def _trial(
    stack: ExitStack, model: Any, dataset: Dataset, order: pd.Index, plan: Plan
) -> tuple[Trial, pd.DataFrame]:
    """The trial of `model`, or of a network trained here, and the checks that rows fail. `stack` keeps its victim."""
    if model is not None:
        dataset = restricted_to(dataset, model, plan.device, bool(plan.shift))
    violations, given = _violations(dataset), model is not None
    valid = held_out = order[~violations.any(axis=1).loc[order]]
    if not given:
        training, held_out = split(dataset, valid)
        model = trained(dataset, training, device=plan.device)
    victim = stack.enter_context(
        victim_of(model, dataset.schema, dataset.rows, plan.device, plan.cutoff, bool(plan.shift))
    )
    trial = Trial(model, victim, dataset, held_out, valid, plan)
    if given and (quality := trial.quality) and not quality.has_skill:
        raise InputError(
            f"The model ranks these {quality.rows:,} rows no better than chance (AUC {quality.auc:.2f}), so a "
            "verdict would mean nothing. Check that it gets its columns in the order and the units that it "
            f"was trained on, and that its outputs stand for the classes {victim.classes} in that order."
        )
    return trial, violations


def _identity(name: str, trial: Trial) -> dict[str, str]:
    """The outputs that stand for a model are those on the table's first valid rows, whatever the seed."""
    rows, schema = trial.dataset.rows, trial.dataset.schema
    encoded = schema.encode(rows[rows.index.isin(trial.donors.index)].iloc[:HASHED_ROWS], torch.float64)
    return identity.of_model(name, trial.model, in_batches(trial.victim, schema, encoded))


def _model(model: Any, regresses: bool) -> Any:
    if isinstance(model, str):
        with seeded(MODEL_SEED):
            model = load_named(model)
    if only_predicts(model) and not regresses:
        raise InputError(
            f"model, a {type(model).__name__}, has predict alone. If it is a regressor, set shift or shift_share to "
            "the move of its prediction that matters. A classifier must have predict_proba or decision_function."
        )
    if model is not None and not callable(model) and not takes_frames(model, regresses):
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
            + "".join(f" {note}" for note in dataset.notes if note.startswith("The model"))
        )
    if len(valid) < LEAST_ROWS:
        raise InputError(f"The data has {len(valid)} valid rows, and an audit needs at least {LEAST_ROWS}.")
    return failed
