"""How a fitted estimator's `predict` follows from its scores."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from advbook.core.errors import InputError
from advbook.tabular.victims.parts import delegates, is_a

LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost")


@dataclass(frozen=True)
class Rule:
    """Decide on the largest score from `method`, or on `positive` where that class's score reaches `threshold`."""

    method: str = "predict_proba"
    threshold: float | None = None
    positive: int = 1

    def scores(self, output: np.ndarray) -> np.ndarray:
        """The classes' scores, from what `method` returned."""
        return output


@dataclass(frozen=True)
class Votes(Rule):
    """libsvm's rule for three classes or more: each pair votes, and the first with the most votes wins."""

    classes: int = 3
    by_pairs: bool = False

    def scores(self, output: np.ndarray) -> np.ndarray:
        if self.by_pairs:
            first, second = np.eye(self.classes)[np.array(list(combinations(range(self.classes), 2))).T]
            votes, total = (output > 0) @ first + (output <= 0) @ second, output @ (first - second)
            confidence = total / (3 * (np.abs(total) + 1))
        else:  # scikit-learn has added that confidence, which is below 1/3, to the votes
            votes, confidence = output.round(), output - output.round()
        return votes + (confidence - np.arange(self.classes)) / self.classes


def is_known(model: Any) -> bool:
    """Whether `predict` is a library's own code throughout, so that `rule_of` holds on every row."""
    return all(
        type(part).__module__.partition(".")[0] in LIBRARIES and "predict" not in vars(part)
        for part in delegates(model)
    )


def _own_rule(model: Any) -> Rule:
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    if is_a(model, "BaseThresholdClassifier"):
        method = method if model.response_method == "auto" else model.response_method
        if is_a(model, "FixedThresholdClassifier"):
            threshold, label = model.threshold, model.pos_label
        else:
            threshold, label = model.best_threshold_, model._curve_scorer._get_pos_label()
        positive = 1 if label is None else model.classes_.tolist().index(label)
        return Rule(method, None if threshold == "auto" else float(threshold), positive)
    if is_a(model, "CatBoostClassifier") and "binclass_probability_threshold" in model.get_metadata():
        return Rule(method, model.get_probability_threshold())
    if is_a(model, "BaseSVC") and len(model.classes_) > 2 and not model.break_ties:
        by_pairs = model.decision_function_shape == "ovo"
        return Votes("decision_function", classes=len(model.classes_), by_pairs=by_pairs)
    # Their probabilities are fitted apart from the scores that decide.
    if is_a(model, "BaseSVC", "OneVsRestClassifier") and hasattr(model, "decision_function"):
        return Rule("decision_function")
    return Rule(method)


def rule_of(model: Any, cutoff: float | None) -> Rule:
    """The rule that `model` states, or else `cutoff` on the second class's probability."""
    rule = _own_rule(delegates(model)[-1])
    if cutoff is None:
        return rule
    if rule.threshold is not None:
        raise InputError(f"The classifier has a threshold of its own, {rule.threshold:.6g}. Omit cutoff.")
    if not hasattr(model, "predict_proba"):
        raise InputError("cutoff is a probability, and the classifier has no predict_proba.")
    return Rule("predict_proba", cutoff)
