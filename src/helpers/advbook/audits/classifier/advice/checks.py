"""Three measurements beside the attack: an honest glitch, an outlier check, and a linear classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.audits.classifier.advice.retrial import Retrial
from advbook.audits.classifier.trial import of_class
from advbook.tabular.criteria import Misclassified

FALSE_ALARMS, LEAST_FOR_A_CHECK, LEAST_FOR_A_YARDSTICK, GLITCHES = 0.01, 200, 50, 5
RIDGE = 1e-3  # a category's columns add up to 1, so their covariance has no inverse


def glitches(case: Retrial) -> pd.DataFrame:
    """By `feature`, the share of answers that are `flipped` when it gets the value of another row, the most first.

    Features that follow from it are recomputed. A glitch that breaks the schema is noticed, and flips nothing.
    """
    schema, clean = case.schema, case.clean.repeat(GLITCHES, 1)
    drawn = np.random.default_rng(case.plan.seed).integers(len(case.trial.donors), size=len(clean))
    others, before, shares = case.encoded(case.trial.donors.iloc[drawn]), case.decided(clean), {}
    changed = case.plan.shift.criterion(before) if case.plan.shift else Misclassified(before)
    for name, place in schema.slices.items():
        points = clean.clone()
        points[:, place] = others[:, place]
        points = schema.repair(points)
        points = points.where(schema.valid(points)[:, None], clean)
        shares[name] = float(changed.met(case.decided(points)).double().mean())
    table = pd.Series(shares).sort_values(ascending=False, kind="stable")
    return table.rename_axis("feature").reset_index(name="flipped")


def _standardiser(rows: Tensor) -> Callable[[Tensor], Tensor]:
    """Gives each column of `rows` the mean 0 and the variance 1. A missing value counts as the mean."""
    mean = rows.nanmean(0).nan_to_num(0)
    spread = (rows - mean).nan_to_num(0).std(0)
    return lambda encoded: (encoded - mean).nan_to_num(0) / spread.where(spread > 0, 1)


@dataclass(frozen=True)
class Detection:
    """The share of the `attacks` that an outlier check `caught`, and the shares of the sample that are `broken`.

    `broken_unseen` is for an attacker who knows the check, and stays under it.
    """

    attacks: int
    caught: float
    broken: float
    broken_unseen: float


def detection(case: Retrial) -> Detection | None:
    """Flag rows by their Mahalanobis distance, learnt on half of the other rows and calibrated on the rest."""
    if len(case.others) < LEAST_FOR_A_CHECK or not case.broken.any():
        return None
    learnt, calibrated = case.encoded(case.others).chunk(2)
    standard = _standardiser(learnt)
    ridge = RIDGE * torch.eye(learnt.shape[1]).to(learnt)
    precision = (standard(learnt).T.cov() + ridge).inverse()

    def distance(encoded: Tensor) -> Tensor:
        return ((z := standard(encoded)) @ precision * z).sum(1).clamp_min(1e-30).sqrt()

    limit = distance(calibrated).quantile(1 - FALSE_ALARMS, interpolation="higher")

    def guarded(label: int, encoded: Tensor) -> Tensor:
        """Two logits, of which the second leads only if the model is wrong and the check raises no alarm."""
        criterion = Misclassified(torch.full((len(encoded),), label, device=encoded.device))
        margin, excess = criterion.margins(case.victim(encoded)).clamp(-1e30, 1e30), distance(encoded) - limit
        # Without the model's gradients, the check's alone would mislead the search.
        excess = excess if margin.requires_grad else excess.detach()
        margin = torch.where(excess > 0, margin.clamp_min(0) + excess, margin)
        return torch.stack([margin, -margin], 1)

    caught, stopped = case.broken & (distance(case.examples) > limit).cpu().numpy(), 0
    for label in case.truth[caught].unique().tolist():
        stopped += case.standing(
            caught & (case.truth == label), partial(guarded, label), truth=0 * case.truth
        ).sum()
    attacks = int(case.broken.sum())
    return Detection(
        attacks, caught.sum() / attacks, case.broken.mean(), (attacks - stopped) / len(case.index)
    )


def _own_decisions(case: Retrial, scorer: Callable[[Tensor], Tensor]) -> pd.Series:
    """A sample of the decisions of `scorer` to attack. Those that it shares with the model would be its surest."""
    trial = case.trial
    index = of_class(trial.dataset.labels.loc[trial.held_out], case.plan.only_class)
    answers = case.answers(scorer, case.encoded(trial.dataset.rows.loc[index]), index)
    return answers[answers == case.truth.iloc[0]].iloc[: len(case.index)]


def yardstick(case: Retrial) -> pd.DataFrame:
    """The audited model beside a logistic regression, which learns the other rows' labels or else the model's answers.

    With two classes it gives each as often as the model does: one that seldom gives the rarer would look robust.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    dataset, lines = case.trial.dataset, {"audited": (case.right.mean(), case.robust.mean())}
    if len(case.others) >= LEAST_FOR_A_YARDSTICK:
        rows = case.encoded(case.others)
        standard, answers = _standardiser(rows), case.decided(rows).numpy()
        labels = case.positions(dataset.labels.loc[case.others.index]) if dataset.is_labelled else answers
        if len(set(labels)) == len(case.victim.classes) and len(set(answers)) > 1:
            fitted = LogisticRegression(max_iter=1000).fit(standard(rows).cpu().numpy(), labels)
            weights, bias = rows.new_tensor(fitted.coef_.T), rows.new_tensor(fitted.intercept_)
            if len(bias) == 1:
                bias = -(standard(rows) @ weights).quantile(1 - answers.mean(), 0)
                weights, bias = torch.cat([-weights, weights], 1), torch.cat([-bias, bias])

            def linear(encoded: Tensor) -> Tensor:
                return standard(encoded) @ weights + bias

            truth = _own_decisions(case, linear) if case.plan.direction else case.truth
            right = case.answers(linear, case.encoded(dataset.rows.loc[truth.index]), truth.index) == truth
            if right.any():
                lines["logistic regression"] = right.mean(), case.standing(right, linear, truth=truth).mean()
    table = pd.DataFrame.from_dict(lines, "index", columns=["clean_accuracy", "robust_accuracy"])
    return table.reset_index(names="model")
