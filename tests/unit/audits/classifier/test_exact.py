"""Proofs by default, regressors and a schema's limits, against brute force on a small grid of whole numbers."""

import json
from itertools import product

import pandas as pd
import pytest
import torch
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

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


PRICES = GradientBoostingRegressor(n_estimators=6, learning_rate=0.5, random_state=0).fit(GRID, SCORE + 20)


def differences(found, model=PRICES):
    """`(rows, grid)`: how far each point within the budget moves the row's prediction."""
    return (model.predict(GRID) - model.predict(found.result.rows)[:, None]) * moves(found)[1]


def test_a_regressor_is_gated_on_the_share_that_moves_and_its_largest_shifts_are_bounded():
    found = run(PRICES, shift=1, shift_share=0.15, max_share=0.01, advice=True)
    gaps = differences(found)
    moved = abs(gaps).max(1) > 1 + 0.15 * PRICES.predict(found.result.rows)
    assert (statuses(found) == "broken").tolist() == moved.tolist() and 0 < moved.mean() < 1
    assert found.passed is False and found.summary["overturned"]["share"] == pytest.approx(moved.mean())
    assert "up or down by more than 1 plus 15%" in found.verdict and "no attack can do more" in found.verdict
    examples = found.examples
    assert examples["attacked_prediction"].tolist() == pytest.approx(PRICES.predict(examples[list("abc")]))
    for line in found.shifts.itertuples():
        exact = (
            gaps[found.result.rows.index.get_loc(line.row)] * (1 if line.direction == "up" else -1)
        ).max()
        assert line.lower - 1e-9 <= exact <= line.upper <= 1.11 * exact + 1e-3
    assert (
        found.advice.fixes["fix"].tolist() == ["verify"] and "for a regressor" in found.advice.sentences[-1]
    )
    json.dumps(found.summary, allow_nan=False)
    with pytest.raises(InputError, match="shift"):
        run(PRICES, shift=2, baseline=found)


def test_regressors_are_compared_and_a_constant_one_does_not_pass(monkeypatch):
    def step(method, search):  # exact for these models
        search.offer(torch.arange(len(search.clean)), search.clean + torch.tensor([2, 0, 0]))

    monkeypatch.setattr(tabular.Auto, "run", step)
    models, options = (
        {"steep": lambda x: 3 * x[:, 0], "flat": lambda x: x[:, 0]},
        {"direction": "up", "shift": 3},
    )
    found = run(models, **options)
    assert found.verdict.startswith("Failed. The model is less robust than flat.")
    assert "On the same 25 rows, the share moved is" in found.verdict
    assert run(models["flat"], max_share=0.5, **options).passed
    assert "same prediction" in (constant := run(lambda x: 0 * x[:, 0], max_share=0.5, **options)).verdict
    assert constant.passed is False


def test_a_move_that_only_the_search_for_the_largest_finds_counts_in_the_gate(monkeypatch):
    def step(method, search):  # gives up unless the level is close
        if (search.criterion.reference[:, 0] - search.clean[:, 0]).max() < 0.1:
            search.offer(torch.arange(len(search.clean)), search.clean + torch.tensor([2, 0, 0]))

    monkeypatch.setattr(tabular.Auto, "run", step)
    found = run(lambda x: x[:, 0], direction="up", shift=1, rows=10)
    assert (statuses(found) == "broken").tolist() == (found.result.rows["a"] < 8).tolist()


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (PRICES, {}, "set shift"),
        (None, {"shift": 1}, "set model"),
        (TREES, {"shift": 1}, "for a regressor"),
        (TREES, {"direction": "either"}, "for a regressor"),
        (PRICES, {"shift_share": 10}, "0.1 for 10%"),
        (PRICES, {"shift": 1, "threshold": 0.8}, "gate is max_share"),
        (PRICES, {"shift": 1, "defences": "all"}, "defences is for a classifier"),
    ],
)
def test_what_does_not_fit_a_regressor_is_refused(model, options, cause):
    with pytest.raises(InputError, match=cause):
        run(model, **options)
