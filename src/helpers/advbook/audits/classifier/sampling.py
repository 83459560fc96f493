"""A classifier's gate: the sample doubles until it tells pass from fail, and a pass is confirmed by harder attacks."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import betaincinv

from advbook.audits.classifier.rivals import Comparison, Rival, compared
from advbook.audits.classifier.trial import Trial
from advbook.audits.confirmation import schedule
from advbook.audits.gate import decide

# The first sample and the cap.
ROWS_WITH_GRADIENTS, ROWS_WITHOUT, ROWS_WITH_PROOFS = (1000, 4000), (200, 1600), (100, 400)
EFFORT_FACTOR, MOST_ROUNDS = 4, 8


def share_interval(successes: Any, trials: Any, looks: int = 1) -> tuple[Any, Any]:
    """Clopper and Pearson's interval of a share. With Bonferroni's correction, all `looks` hold together at 95%."""
    tail, failures = 0.025 / looks, trials - successes
    low, high = (betaincinv(count, trials - count + 1, tail) for count in (successes, failures))
    return np.where(successes, low, 0.0), 1 - np.where(failures, high, 0.0)


def sample_sizes(trial: Trial, rows: int | None, max_rows: int | None, least: int = 0) -> list[int]:
    """The size of the sample at each look. It doubles from `rows`, or from `least` if that is more."""
    usual = ROWS_WITH_GRADIENTS if trial.victim.has_gradients else ROWS_WITHOUT
    first, most = ROWS_WITH_PROOFS if trial.plan.proof_seconds else usual
    first = max(rows or first, least)
    most = min(max_rows or max(first, most), len(trial.labels))
    sizes = [min(first, most)]
    while sizes[-1] < most:
        sizes.append(min(2 * sizes[-1], most))
    return sizes


@dataclass(frozen=True)
class Gate:
    """Where a trial stands.

    Attributes:
        threshold: The least share of the answers that must stand.
        sizes: The size of the sample at each look that was planned.
        meets: Whether the interval is at or above `threshold`. None if it spans it, if the rows left
            out could take it below, or if there is none.
        outcome: None if nothing is gated.
    """

    threshold: float | None
    sizes: list[int]
    meets: bool | None
    comparisons: list[Comparison]
    outcome: Literal["passed", "failed", "undecided"] | None


def gated(
    trial: Trial, rivals: list[Rival], threshold: float | None, tolerance: float, sizes: list[int]
) -> Gate:
    """Attack `trial` and its `rivals` on samples of these `sizes`, until one decides. With no gate, the first does."""
    sizes = sizes if rivals or threshold is not None else sizes[:1]

    def look() -> Gate:
        robust, meets = trial.robust, None
        comparisons = [compared(trial, rival, tolerance, len(sizes)) for rival in rivals]
        answers = [comparison.passed for comparison in comparisons]
        if threshold is not None:
            low, high = share_interval(robust.sum(), len(robust), len(sizes))
            meets = decide(low * (1 - trial.left_out), high, threshold, "higher")
            answers.append(meets)
        failed = False in answers or not trial.is_informative
        outcome: Any = "failed" if failed else "undecided" if None in answers else "passed"
        return Gate(threshold, sizes, meets, comparisons, outcome if answers else None)

    def flattered(gate: Gate) -> list[Trial]:
        """The models that would owe the outcome to a weak attack: one that passes, or rivals that beat it."""
        if gate.outcome == "passed":
            return [trial]
        if gate.meets is False or not trial.is_informative:
            return []
        # Where the model has lost rows in further rounds, an undecided rival gets those too.
        beats = [False, None] if any(one.added for one in trial.rounds) else [False]
        pairs = zip(rivals, gate.comparisons, strict=True)
        return [rival.trial for rival, one in pairs if rival.trial and one.passed in beats]

    def confirmed(gate: Gate) -> Gate:
        """Attack each flattered model again, until a round finds no more."""
        efforts = [EFFORT_FACTOR * trial.plan.effort] * MOST_ROUNDS
        rounds = {each: list(schedule(efforts, each.plan.seed + len(each.rounds))) for each in (trial, *live)}
        while due := [each for each in flattered(gate) if rounds[each]]:
            for each in due:
                if not each.attack_again(*rounds[each].pop(0)).added:
                    rounds[each].clear()
            gate = look()
        return (
            replace(gate, outcome="failed") if gate.outcome == "passed" and trial.rounds[-1].added else gate
        )

    live = [rival.trial for rival in rivals if rival.trial]
    for size in sizes:
        for each in (trial, *live):
            each.extend(size)
        gate = confirmed(look())
        # More rows add no pairs with an earlier report.
        open_questions = [
            rival.trial for rival, one in zip(rivals, gate.comparisons, strict=True) if not one.passed
        ]
        if gate.outcome != "undecided" or not (
            any(open_questions) or (threshold is not None and not gate.meets)
        ):
            break
    return gate
