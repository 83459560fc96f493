"""The one call behind every tabular attack. It checks the input, and re-checks what a method finds."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.budgets import BALLS, checked_budgets
from advbook.core.errors import InputError, choose
from advbook.core.progress import progress
from advbook.core.seeds import row_keys, seeded
from advbook.tabular.criteria import Misclassified, Shift
from advbook.tabular.methods import METHODS
from advbook.tabular.result import AttackResult, Findings
from advbook.tabular.schema.frames import aligned_labels, class_positions, decoded_like
from advbook.tabular.schema.schema import Schema, checked_schema
from advbook.tabular.search.state import Method, Search, admissible, batch_size, distance, useful_radius
from advbook.tabular.victims import Victim, refused_gaps, victim_of

EXAMINED_ROWS = 256


def attack(
    classifier: Any,
    rows: pd.DataFrame,
    labels: Any,
    schema: Schema,
    epsilons: float | Iterable[float],
    *,
    method: str | Method = "auto",
    norm: str = "l2",
    cutoff: float | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> AttackResult:
    """Look for a valid row near each of `rows` that `classifier` gets wrong.

    Args:
        classifier: An object with `predict_proba(DataFrame)` or `decision_function`, which is judged by its
            `predict` if it has one. Or a torch module or function from `schema.encode(rows)` to logits.
        rows: One column for each feature of the schema, in its own units. Others are left alone.
        labels: Each row's true class: one of `classifier.classes_`, or else a position among the logits.
            For a regressor, a `Shift`. The model then needs `predict(DataFrame)`, or returns one number a row.
        schema: Types, bounds, immutable features and rules.
        epsilons: Budgets on the norm of the change, with each encoded column divided by its scale.
        method: `"auto"`, `"corners"`, `"switches"`, `"borrow"`, `"lowprofool"`, `"cpgd"`, `"capgd"`,
            `"moeva"` or `"caa"`. Or a method with settings of its own, such as `CAPGD(steps=100)`.
        norm: `"l2"` or `"linf"`.
        cutoff: For two classes and a classifier with no threshold of its own: the second class is decided
            where its probability is at least this.
        seed: With a row's own values, it fixes that row's random numbers.
        device: Where the search runs. `"auto"` is CUDA for a torch module when present, else the CPU.

    Returns:
        Each row's status at each budget, the robust accuracy, and the examples. Each example was checked
        again, on the values that the caller gets back.
    """
    budgets, ball = checked_budgets(epsilons), choose("norm", norm, BALLS)
    searcher = method_of(method)
    checked_schema(schema).require(rows)
    if rows.empty:
        raise InputError("There are no rows to attack.")
    regresses = isinstance(labels, Shift)
    labels = labels if regresses else aligned_labels(labels, rows)

    with (
        torch.inference_mode(False),
        seeded(seed),
        victim_of(classifier, schema, rows, device, cutoff, regresses) as victim,
    ):
        schema = schema.with_rules(victim.rules)
        violations, findings = schema.violations(rows), Findings(schema.encode(rows, torch.float64))
        result = AttackResult(schema, rows.copy(), budgets, violations, findings)
        valid = np.flatnonzero(~violations.to_numpy(bool).any(1))
        if not len(valid):
            raise InputError(f"No row is valid: {commonest_fault(violations)}")
        if schema.nullable and (refused := refused_gaps(victim, schema, findings.points[valid])):
            raise InputError(
                f"The classifier fails on rows that lack {refused[0]}. Take `nullable: true` off that feature, "
                "and those rows count as invalid."
            )
        victim.examine(findings.points[valid[:: -(-len(valid) // EXAMINED_ROWS)]].to(victim.device))
        if searcher.needs_gradients and not victim.has_gradients:
            raise InputError(
                f"{type(searcher).__name__} follows gradients, and this classifier's are absent, zero or not "
                "finite, so it would look robust. Use method='auto'."
            )
        classes = torch.from_numpy(
            np.zeros(len(rows)) if regresses else class_positions(labels, victim.classes)
        )
        size = batch_size(schema)
        with progress(len(valid) * len(budgets), "Attacking", "row") as bar:
            for chunk in np.split(valid, range(size, len(valid), size)):
                clean = findings.points[chunk].to(victim.device)
                keys = row_keys(pd.DataFrame(clean.cpu().numpy()))
                before = _decisions(victim, clean, rows.index[chunk])
                criterion = (
                    labels.criterion(before) if regresses else Misclassified(classes[chunk].to(clean.device))
                )
                findings.before[chunk], findings.correct[chunk] = before.cpu(), ~criterion.met(before).cpu()
                search = Search(victim, schema, ball, 0, clean, criterion, keys, seed, bar.update)
                for epsilon in budgets:
                    _attack_chunk(searcher, search, epsilon, chunk, findings, rows.dtypes)
                    bar.update(len(chunk))
    return result


def commonest_fault(violations: pd.DataFrame) -> str:
    """The check that most rows fail, for a message."""
    check = str(violations.sum().idxmax())
    failed = violations[check]
    text = f"`{check}` fails in {failed.sum():,} of the rows, first in row {failed.idxmax()}."
    if check.endswith(" is not missing"):
        text += " A missing value needs `nullable: true` in the schema, and a model that accepts it."
    return text


def method_of(method: str | Method) -> Method:
    """The method of that name, or the object itself."""
    is_object = hasattr(method, "run") and not isinstance(method, type)
    return cast(Method, method) if is_object else choose("method", method, METHODS)


def _attack_chunk(
    method: Method, search: Search, epsilon: float, chunk: np.ndarray, findings: Findings, dtypes: pd.Series
) -> None:
    """Attack the unbroken rows. A row that a smaller budget broke stays broken, so results are monotone."""
    left = np.flatnonzero(findings.correct[chunk] & (findings.budgets[chunk] > epsilon))
    radius = useful_radius(search.schema, search.ball, epsilon)
    if radius > 0 and len(left):
        search = replace(search.of(left), radius=radius)
        method.run(search)
        won, points, norms, after = _rechecked(search, dtypes)
        won = chunk[left[won]]
        findings.budgets[won], findings.points[won], findings.norms[won] = epsilon, points, norms
        findings.after[won] = after
        findings.bounds[chunk[left]] = search.bound.cpu().numpy()
        left = left[search.safe.cpu().numpy()]
    findings.proved[chunk[left]] = epsilon


def _decisions(victim: Victim, clean: Tensor, index: pd.Index) -> Tensor:
    """Those on the rows as they are."""
    scores = victim(clean)
    undefined = (
        (scores.isnan() | (scores.isinf() if victim.regresses else scores.isposinf())).any(1).cpu().numpy()
    )
    if undefined.any():
        row = index[undefined].tolist()[0]
        raise InputError(f"The classifier's output for the valid row {row!r} is not finite.")
    return victim.predict(clean)


def _rechecked(search: Search, dtypes: pd.Series) -> tuple[np.ndarray, Tensor, np.ndarray, np.ndarray]:
    """The positions, points, norms and decisions of the successes that hold on the values that the user gets back."""
    schema, claimed = search.schema, search.broken.nonzero()[:, 0]
    clean = search.clean[claimed]
    found = decoded_like(schema, search.victim.snapped(search.found[claimed]), dtypes)
    points = schema.encode(found, torch.float64).to(clean.device)
    holds = admissible(schema, search.ball, search.radius, points, clean)
    after = torch.zeros_like(clean[:, 0])
    if holds.any():
        after[holds] = search.victim.predict(points[holds]).double()
        holds &= search.criterion[claimed].met(after)
    sizes = distance(schema, search.ball, points, clean).clamp_max(search.radius)
    return (
        claimed[holds].cpu().numpy(),
        points[holds].cpu(),
        sizes[holds].cpu().numpy(),
        after[holds].cpu().numpy(),
    )
