"""What a pass of the classifier's audit means: the rounds that confirm it, and the features that it covers."""

import itertools
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from advbook import audits, tabular
from advbook.audits.classifier.sampling import MOST_ROUNDS
from advbook.core.errors import InputError
from advbook.core.numerals import percent

audit_classifier = partial(audits.audit_classifier, advice=False)
LINE = tabular.Schema({"x": {"type": "real", "min": -9, "max": 9, "scale": 1}})
# Twenty rows within 0.5 of the boundary at 0, and twenty beyond it.
POINTS = pd.DataFrame(
    {"x": np.r_[np.linspace(0.21, 0.4, 20), np.linspace(-4, -3, 20)], "y": [1] * 20 + [0] * 20}
)


def sign(x):
    return torch.cat([-x, x], 1)


def with_a_weak_attack(monkeypatch, finds, **options):
    """The audit of `sign`, by an attack that breaks `finds[seed]` rows at 0.5, and every row that it can at 5."""
    calls = []

    def run(method, search):
        calls.append((method.effort, search.seed, len(search.clean), len(method.donors)))
        points = search.clean - search.radius * search.clean.sign()
        rows = (points * search.clean < 0).nonzero()[:, 0]
        rows = rows[: {0.5: finds[search.seed], 5: None}.get(search.radius, 0)]
        search.offer(rows, points[rows])

    monkeypatch.setattr(tabular.Auto, "run", run)
    options = {"epsilons": [0.3, 0.6, 5], "threshold": 0.3} | options
    return audit_classifier(POINTS, "y", schema=LINE, model=sign, **options), calls


def test_what_the_further_rounds_find_counts_everywhere(monkeypatch):
    found, calls = with_a_weak_attack(monkeypatch, [2, 5, 1, 0, 9], effort=2)
    rounds = [(8, 1, 38, 5), (8, 2, 33, 1), (8, 3, 32, 0)]
    names = ("effort", "seed", "attacked", "added")
    assert found.summary["confirmation"] == [dict(zip(names, one, strict=True)) for one in rounds]
    assert calls[-3:] == [(*one[:3], len(POINTS)) for one in rounds]
    assert found.passed
    assert found.robustness["robust_accuracy"].tolist() == [1, 1, 0.8, 0.8, 0]
    near = found.examples.query("epsilon == 0.5")
    assert len(near) == 8 and near["predicted_class"].eq(0).all() and near["norm"].eq(0.5).all()
    assert near["x"].tolist() == pytest.approx((POINTS["x"][near["row"]] - 0.5).tolist())
    assert "3 rounds broke 6 more rows, and the last added no broken row." in found.verdict


def test_an_example_counts_at_each_budget_that_it_fits(monkeypatch):
    def run(method, search):
        if search.radius == 5:
            search.offer(torch.arange(len(search.clean)), search.clean - 0.45)

    monkeypatch.setattr(tabular.Auto, "run", run)
    found = audit_classifier(POINTS, "y", schema=LINE, model=sign, epsilons=[0.3, 5], threshold=0.8)
    assert found.passed is False and found.robustness["robust_accuracy"].tolist() == [1, 1, 0.5, 0.5]


def test_a_round_can_turn_a_pass_into_a_failure(monkeypatch):
    found, _ = with_a_weak_attack(monkeypatch, [0, 20], threshold=0.7)
    assert (found.passed, found.at(0.5)["robust_accuracy"], len(found.confirmation)) == (False, 0.5, 1)
    assert found.verdict.startswith("Failed. Changes within")


def test_there_is_no_pass_while_the_rounds_still_find_more(monkeypatch):
    found, _ = with_a_weak_attack(monkeypatch, [1] * 20)
    assert found.at(0.5)["robust_accuracy"] > found.gate.threshold and found.passed is False
    assert [one.added for one in found.confirmation] == [1] * MOST_ROUNDS
    assert found.verdict.startswith(f"Failed. After {MOST_ROUNDS} more rounds the attack was still")


@pytest.mark.parametrize("threshold", [None, 0.9])
def test_no_round_is_run_where_no_pass_is_at_stake(threshold, monkeypatch):
    found, calls = with_a_weak_attack(monkeypatch, [20], threshold=threshold)
    assert found.summary["confirmation"] == [] and {seed for _, seed, *_ in calls} == {0}


@pytest.mark.parametrize(("seconds", "attacked"), [(20, 0), (1e-9, 20)])
def test_only_undecided_rows_are_attacked_after_proofs(seconds, attacked, monkeypatch):
    found, _ = with_a_weak_attack(monkeypatch, [0, 20, 0], norm="linf", proof_seconds=seconds, epsilons=[0.5])
    assert found.passed and asdict(found.confirmation[0])["attacked"] == attacked
    assert found.proofs.set_index("epsilon").loc[0.5].tolist() == [0, 20, 20, 0]


def applicants(count=80):
    rng = np.random.default_rng(3)
    return pd.DataFrame(
        {
            "income": rng.normal(50, 10, count).round(2),
            "flag": rng.integers(0, 2, count),
            "rare": (np.arange(count) % 8 == 0) * 1,
            "term": rng.choice([36, 60], count),
            "rate": rng.choice([0.1, 0.3], count),
            "stars": rng.choice([1, 2, 3], count, p=[0.45, 0.45, 0.1]),
            "owner": rng.random(count) < 0.5,
            "home": rng.choice(["flat", "house", "boat"], count),
        }
    )


def fitted(rows, labels, final):
    encoder = make_column_transformer((OneHotEncoder(), ["home"]), remainder="passthrough")
    return make_pipeline(encoder, final).fit(rows, labels)


@pytest.mark.parametrize(
    ("rule", "norm"),
    [
        *itertools.product(["flag == 1", "home == 'boat'"], ["l2", "linf"]),
        *itertools.product(["rare == 1", "term == 60", "rate > 0.2", "stars == 2", "owner"], ["l2"]),
    ],
)
def test_the_default_verdict_on_a_draft_covers_one_switch(rule, norm):
    rows = applicants()
    model = fitted(rows, labels := rows.eval(rule), DecisionTreeClassifier(random_state=0))
    found = audit_classifier(
        rows.assign(y=labels), "y", model=model, threshold=0.5, norm=norm, epsilons=[0.5], rows=20
    )
    assert (found.passed, found.budget, found.at(0.5)["robust_accuracy"]) == (False, 0.5, 0)
    assert found.summary["out_of_reach"] == []
    spread = np.subtract(*rows["income"].quantile([0.75, 0.25]))
    assert found.units.set_index("feature").at["income", "largest_change"] == pytest.approx(
        spread / 2, rel=0.1
    )


def test_a_draft_that_is_given_back_gives_the_same_verdict(tmp_path):
    rows = applicants()
    labels = rows.eval("income / 10 + flag + (home == 'boat') > 5.8")
    rows.assign(y=labels).to_csv(tmp_path / "rows.csv", index=False)
    model = fitted(rows, labels, LogisticRegression(max_iter=2000))
    options = {"model": model, "threshold": 0.9, "epsilons": [0.5], "rows": 20, "max_rows": 20}
    drafted = audit_classifier(tmp_path / "rows.csv", "y", **options)
    (tmp_path / "schema.yml").write_text(drafted.dataset.draft.text)
    given = audit_classifier(tmp_path / "rows.csv", "y", schema=tmp_path / "schema.yml", **options)
    assert 0 < drafted.at(0.5)["robust_accuracy"] < drafted.at(0)["robust_accuracy"]
    assert given.statuses.equals(drafted.statuses)
    assert given.summary["verdict"] == drafted.summary["verdict"]


def test_a_given_schema_has_the_features_out_of_reach_named_with_what_a_switch_does():
    rows = applicants()[["income", "flag", "rare", "term", "stars", "home"]].query(
        "home != 'boat' or flag == 0"
    )
    values = {"flag": [0, 1], "term": [36, 60], "stars": [1, 2, 3], "home": ["flat", "house", "boat"]}
    features = {name: {"type": "integer", "min": v[0], "max": v[-1]} for name, v in values.items()} | {
        "income": {"type": "real", "min": 0, "max": 100, "scale": 1e-3},
        "rare": {"type": "integer", "min": 0, "max": 1, "mutable": False},
        "stars": {"type": "integer", "min": 1, "max": 3, "scale": 1},
        "home": {"type": "category", "values": values["home"]},
    }
    rules = ["term in [36, 60]", "implies(home == 'boat', flag == 0)", "rare <= 1"]
    labels = rows.eval("income / 8 + flag + term / 60 + stars / 3 + 2 * (home == 'boat') > 8.5")
    model = fitted(rows, labels, LogisticRegression(max_iter=2000))
    schema = tabular.Schema(features, rules)
    found = audit_classifier(rows.assign(y=labels), "y", model=model, schema=schema, epsilons=[0.5])

    standing = pd.DataFrame(dict.fromkeys(values, model.predict(rows) == labels))
    for name, value in pd.Series(values).explode().items():
        switched = rows.assign(**{name: value})
        allowed = switched.eval("home != 'boat' or flag == 0") & (
            (switched["stars"] - rows["stars"]).abs() < 2
        )
        standing[name] &= ~allowed | (model.predict(switched) == labels)
    summary = found.summary
    table = pd.DataFrame(summary["out_of_reach"]).set_index("feature")
    assert table["accuracy_after_switch"].to_dict() == pytest.approx(standing.mean().to_dict())
    assert table["least_budget"].to_dict() == {"flag": 1, "term": 1, "stars": 1, "home": 2**0.5}
    assert summary["accuracy_after_switch"] == standing.all(axis=1).mean() < standing.mean().min()
    assert all(name in summary["verdict"] for name in values) and "rare" not in summary["verdict"]
    assert f"cuts the accuracy to {percent(standing.all(axis=1).mean())}" in summary["verdict"]
    binds = [["term"], ["flag", "home"], []]
    assert pd.DataFrame(summary["rules"])[["rule", "binds"]].to_dict("list") == {
        "rule": rules,
        "binds": binds,
    }


@pytest.mark.parametrize("options", [{}, {"norm": "linf", "proof_seconds": 20}])
def test_a_cutoff_moves_the_boundary(options):
    cutoff = 1 / (1 + np.exp(5.5))  # which `sign` reaches at -2.75
    found = audit_classifier(
        POINTS, "y", schema=LINE, model=sign, cutoff=cutoff, threshold=0.1, epsilons=[1], **options
    )
    expected = [((POINTS["x"] + 2.75).abs() > epsilon).mean() for epsilon in (0, 0.5, 1)]
    assert found.robustness["robust_accuracy"].tolist() == expected
    assert found.examples["predicted_class"].eq(1).all() and found.summary["cutoff"] == cutoff
    with pytest.raises(InputError, match="cutoff must be"):
        audit_classifier(POINTS, "y", schema=LINE, model=sign, cutoff=1)
