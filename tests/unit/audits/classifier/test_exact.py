"""Proofs by default, regressors and a schema's limits, against brute force on a small grid of whole numbers."""

import json
from itertools import product

import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier

from advbook import audits, tabular
from advbook.audits.classifier import proving
from advbook.core.errors import InputError

pytest.importorskip("treelite")

NUMBER = {"type": "integer", "min": 0, "max": 9, "scale": 4}
FEATURES = dict.fromkeys("abc", NUMBER)
GRID = pd.DataFrame(product(range(10), repeat=3), columns=list("abc"))
ROWS = GRID.sample(150, weights=1 / (1 + (GRID - 4.5).abs().max(axis=1) ** 3), random_state=0)
SCORE = GRID @ [1, -1.5, 0.7]
TREES = GradientBoostingClassifier(n_estimators=8, learning_rate=0.5, random_state=0).fit(GRID, SCORE > 1)
DATA = ROWS.assign(y=SCORE > 1)


def run(model=TREES, data=DATA, target="y", **options):
    usual = {"schema": tabular.Schema(FEATURES), "epsilons": [0.5], "advice": False, "rows": 25}
    return audits.audit_classifier(data, target, model=model, **usual | options)


def moves(found):
    """`(rows, grid, features)`, and which of them are within the default budget."""
    changes = GRID.to_numpy() - found.result.rows.to_numpy()[:, None]
    return changes, (changes**2).sum(2) <= 4


def standing(found, answers, allowed):
    return ~(allowed & (answers != found.labels.to_numpy()[:, None])).any(1)


def statuses(found):
    return found.statuses.query("epsilon == 0.5")["status"]


def test_trees_are_proved_by_default_and_need_no_further_round():
    found = run(threshold=0.1)
    safe = standing(found, TREES.predict(GRID), moves(found)[1])
    assert (statuses(found) == "proved_safe").tolist() == safe.tolist() and 0 < safe.mean() < 1
    assert found.passed and "no attack can do more" in found.verdict
    assert [one.attacked for one in found.confirmation] == [0]
    assert found.summary["proofs"][-1]["proved_safe"] == safe.sum()


def test_decisions_at_a_cutoff_are_proved_and_proof_seconds_takes_l2():
    found = run(data=ROWS, target=None, cutoff=0.8, direction="down", proof_seconds=5)
    safe = standing(found, TREES.predict_proba(GRID)[:, 1] >= 0.8, moves(found)[1])
    assert (statuses(found) == "proved_safe").tolist() == safe.tolist() and 0 < safe.mean() < 1


def test_rows_past_the_cap_are_undecided_and_attacked_again(monkeypatch):
    monkeypatch.setattr(proving, "LEAVES", -1)
    monkeypatch.setattr(tabular.Auto, "run", lambda method, search: None)
    found = run(threshold=0.1)
    left = (statuses(found) == "undecided").sum()
    assert left == found.confirmation[0].attacked > 0
    assert f"left {left} undecided" in found.verdict and "do more" not in found.verdict


def test_the_verdict_and_the_advice_keep_the_limits_with_no_search_by_outputs(monkeypatch):
    monkeypatch.setattr(tabular.Auto, "_query", lambda method, search: queried.append(search.victim))
    limited = {"a": NUMBER | {"direction": "up"}, "b": NUMBER | {"max_share": 0.3}}
    queried, schema = [], tabular.Schema(FEATURES | limited, max_changed=1)
    found = run(schema=schema, advice=True, rows=40)
    (changes, allowed), answers = moves(found), TREES.predict(GRID)
    free = standing(found, answers, allowed)
    allowed &= (changes[..., 0] >= 0) & ((changes != 0).sum(2) <= 1)
    allowed &= abs(changes[..., 1]) <= 0.3 * found.result.rows[["b"]].to_numpy()
    assert found.summary["robust_accuracy"] == standing(found, answers, allowed).mean() > free.mean()
    assert "limits: at most 1 feature changes in a row; a only rises; b moves by at most 30%" in found.verdict
    assert found.units["in_words"].tolist() == ["+ 2", "± 2, within 30% of its value", "± 2"]

    fixes = found.advice.fixes.set_index("fix")
    held = changes[..., "abc".index(*fixes.at["verify", "features"])] == 0
    assert fixes.at["verify", "robust_accuracy"] == standing(found, answers, allowed & held).mean()
    clipped = GRID.clip(*ROWS.quantile([0.05, 0.95], interpolation="nearest").to_numpy())
    assert fixes.at["clip", "robust_accuracy"] == standing(found, TREES.predict(clipped), allowed).mean()
    assert len(queried) == 1  # the logistic regression
    json.dumps(found.summary, allow_nan=False)
    with pytest.raises(InputError, match="max_changed differs"):
        run(schema=tabular.Schema(FEATURES | limited), baseline=found)


def test_a_switch_keeps_the_limits():
    coarse = {"b": NUMBER | {"scale": 1, "direction": "up"}, "c": NUMBER | {"max_change": 0.5, "scale": 1}}
    found = run(schema=tabular.Schema(FEATURES | coarse))
    changes = moves(found)[0]
    allowed = (changes == [0, 1, 0]).all(2) | (changes == 0).all(2)
    assert found.switches.features["feature"].tolist() == ["b"]
    assert found.switches.accuracy == standing(found, TREES.predict(GRID), allowed).mean()
