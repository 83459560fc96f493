"""Cheap fixes, each attacked by an attacker who knows it. The audit's own examples are candidates too."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from advbook import tabular
from advbook.audits.classifier.advice.retrial import Retrial
from advbook.audits.classifier.model import MOST_SCORED
from advbook.audits.classifier.reach import is_out_of_reach, least_budgets
from advbook.audits.gate import paired
from advbook.tabular.victims.estimators import Estimator

VERIFIED, CLIPPED_TAIL = (3, 1), 0.05
COLUMNS = ["fix", "features", "robust_accuracy", "gain", "low", "high", "accuracy_change", "answers_changed"]


def _line(case: Retrial, fix: str, names: list[str], robust: pd.Series, *costs: float) -> list[Any]:
    gain = paired(robust, case.robust, "higher")
    return [fix, names, robust.mean(), gain.difference, gain.low, gain.high, *costs]


def _verified(case: Retrial, ranked: list[str]) -> list[list[Any]]:
    """Hold the first features of `ranked` at their true values. What breaks a row with more held does with fewer."""
    schema, lines, open_rows = case.schema, [], case.broken
    movable = (~is_out_of_reach(least_budgets(schema, case.plan.norm), case.plan.budget)).sum()
    moved = schema.change(case.examples, case.clean) != 0
    for names in (ranked[:count] for count in VERIFIED if count < movable and count <= len(ranked)):
        document = schema.to_dict()
        for name in names:
            document["features"][name]["mutable"] = False
        touched = torch.cat([moved[:, schema.slices[name]] for name in names], 1).any(1).cpu().numpy()
        open_rows = case.standing(open_rows & touched, schema=tabular.Schema(**document))
        lines.append(_line(case, "verify", names, case.robust | open_rows, 0, 0))
    return lines


def _clipped(case: Retrial) -> list[list[Any]]:
    """Clip each mutable number to the central range of the data, before the model sees it."""
    if case.plan.shift:  # clipping moves the predictions that the attack is measured from
        return []
    schema, trial, layout = case.schema, case.trial, case.schema.layout(case.victim.device)
    tails = case.clean.new_tensor([CLIPPED_TAIL, 1 - CLIPPED_TAIL])
    low, high = case.encoded(trial.donors.iloc[:MOST_SCORED]).nanquantile(tails, 0, interpolation="nearest")
    wanted = layout.mutable & (low < high) & ((low > layout.low) | (high < layout.high))
    low, high = low.where(wanted, -torch.inf), high.where(wanted, torch.inf)
    if not (names := [name for name, place in schema.slices.items() if wanted[place].any()]):
        return []

    def clipped(encoded: Tensor) -> Tensor:
        return case.victim(encoded.clamp(low, high))

    unbroken = case.answers(clipped, case.examples) == case.truth
    if isinstance(trial.subject, Estimator):
        robust = case.standing(unbroken, victim=trial.subject.clipped(low, high))
    else:
        robust = case.standing(unbroken, clipped)
    scored = trial.held_out[:MOST_SCORED]
    rows, change = case.encoded(trial.dataset.rows.loc[scored]), float("nan")
    before, after = (case.decided(x).numpy() for x in (rows, rows.clamp(low, high)))
    if trial.dataset.is_labelled:
        truth = case.positions(trial.dataset.labels.loc[scored])
        change = (after == truth).mean() - (before == truth).mean()
    return [_line(case, "clip", names, robust, change, (before != after).mean())]


def fixes(case: Retrial, ranked: list[str]) -> pd.DataFrame:
    """Each fix, the best first. `ranked` has the features that the attack uses, the most important first."""
    table = pd.DataFrame(
        _verified(case, ranked)[::-1] + _clipped(case) if case.broken.any() else [], columns=COLUMNS
    )
    return table.sort_values("gain", ascending=False, kind="stable", ignore_index=True)
