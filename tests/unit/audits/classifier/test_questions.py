"""Decisions, growing samples, comparisons and advice, on linear models whose answers are known exactly."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binom

from advbook import audits, tabular
from advbook.audits.classifier.sampling import share_interval
from advbook.core.errors import InputError

FEATURES = {name: {"type": "real", "min": -20, "max": 20, "scale": 1} for name in "abc"}
SCHEMA, WEIGHTS = tabular.Schema(FEATURES), np.array([1.0, -3.0, 0.5])
ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 3)).round(4), columns=list("abc"))
DATA = ROWS.assign(y=(ROWS @ WEIGHTS > 0).astype(int))
DISTANCE = (ROWS @ WEIGHTS).abs() / np.linalg.norm(WEIGHTS)


def linear(weights=WEIGHTS, shift=0):
    def logits(x):
        score = x @ torch.tensor(weights).to(x) + shift
        return torch.stack([-score, score], 1) / 2

    return logits


def stands(weights):
    return ROWS @ weights * (2 * DATA["y"] - 1) > 0.5 * np.linalg.norm(weights)


def run(model=None, data=DATA, target="y", **options):
    options = {"schema": SCHEMA, "epsilons": [0.5], "advice": False, "device": "cpu"} | options
    return audits.audit_classifier(data, target, model=model or linear(), **options)


@pytest.fixture(autouse=True)
def one_gradient_step(monkeypatch):
    """It solves a linear model exactly, in a small part of the whole search's time."""

    def step(method, search):
        points = search.clean.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(search.criterion.margins(search.victim(points)).sum(), points)
        way = torch.nn.functional.normalize(gradient * search.layout.mutable)
        search.offer(torch.arange(len(points)), search.clean - search.radius * way)

    monkeypatch.setattr(tabular.Auto, "run", step)


@pytest.mark.parametrize(("direction", "sign"), [("up", -1), ("down", 1)])
def test_decisions_need_no_labels(direction, sign, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    found = run(data=tmp_path / "rows.csv", target=None, cutoff=0.8, direction=direction, max_share=0.1)
    gaps = sign * (ROWS @ WEIGHTS - np.log(4)) / np.linalg.norm(WEIGHTS)
    overturned = found.summary["overturned"]
    assert sorted(found.result.rows.index - 2) == gaps.index[gaps > 0].tolist()
    assert overturned["share"] == pytest.approx((gaps[gaps > 0] < 0.5).mean())
    assert (overturned["from"], overturned["to"]) == ((0, 1) if direction == "up" else (1, 0))
    assert found.verdict.startswith("Failed. Of the rows") and "at most 10%" in found.verdict
    assert found.summary["max_share"] == 0.1 and found.summary["quality"] is None
    assert found.worst["row"] - 2 == gaps[gaps < 0.5].idxmax()


def test_a_model_that_declines_whatever_it_is_shown_does_not_pass():
    options = {"target": None, "direction": "up", "max_share": 0.9, "rows": 50}
    assert run(linear(shift=-500), **options).passed is False
    assert run(data=ROWS[DATA["y"] == 0], **options).passed


def test_the_sample_grows_until_it_decides_or_reaches_its_cap():
    exact = (DISTANCE > 0.5).mean()
    found = run(threshold=exact - 0.08, rows=50)
    attacked = found.result.rows.index
    assert found.passed and found.summary["sample_sizes"] == [50, 100, 200, 400, 800]
    assert len(attacked) in (200, 400, 800) and attacked.is_unique
    assert found.summary["robust_accuracy"] == (DISTANCE[attacked] > 0.5).mean()
    assert found.summary["low"] >= exact - 0.08
    capped = run(threshold=exact, rows=50, max_rows=120)
    assert (capped.passed, capped.summary["outcome"], len(capped.result.rows)) == (False, "undecided", 120)
    assert "Raise max_rows." in capped.verdict
    assert len(run(threshold=0.99, rows=50).result.rows) == len(run(rows=50).result.rows) == 50


@pytest.mark.parametrize("truth", [0.3, 0.8, 0.97])
def test_a_model_just_below_the_threshold_passes_at_some_look_less_than_once_in_forty(truth):
    sizes, chances, passed = [25, 50, 100, 200, 400, 800], np.ones(1), 0
    for size, step in zip(sizes, np.diff([0, *sizes]), strict=True):
        chances = np.convolve(chances, binom.pmf(np.arange(step + 1), step, truth))
        passing = share_interval(np.arange(size + 1), size, len(sizes))[0] >= truth
        passed, chances = passed + chances[passing].sum(), chances * ~passing
    assert 0.002 < passed <= 0.025


WORSE = np.array([4.0, -2.0, -1.0])


def test_models_are_compared_on_the_same_rows():
    found = run({"new": linear(WORSE), "old": linear()}, rows=200)
    (comparison,), rows = found.summary["comparison"], found.result.rows.index
    assert comparison["difference"] == pytest.approx(
        stands(WORSE)[rows].mean() - stands(WEIGHTS)[rows].mean()
    )
    assert comparison["pairs"] == len(rows) and comparison["worse"] and found.passed is False
    assert found.verdict.startswith("Failed. The model is less robust than old.")
    new, old = found.summary["identity"]["models"]
    assert (new["name"], old["name"]) == ("new", "old") and new["hash"] != old["hash"]
    assert run([linear(), linear(WORSE)], rows=200).passed
    assert run([linear(), linear()], rows=10, max_rows=10).summary["outcome"] == "undecided"


def test_a_baseline_gives_its_rows_its_schema_and_its_budget(tmp_path):
    old = linear()
    old.feature_names_in_ = list("abc")
    before = run(old, schema=None, budget=0.4, rows=300, seed=5)
    (tmp_path / "summary.json").write_text(json.dumps(before.summary))
    shuffled = DATA.sample(frac=1, random_state=0).reset_index(drop=True)[list("ycba")]
    same = run(data=shuffled, schema=None, baseline=tmp_path, rows=20)
    (comparison,) = same.summary["comparison"]
    assert (same.passed, same.budget, comparison["pairs"], comparison["difference"]) == (True, 0.4, 300, 0)
    assert run(linear(WORSE), schema=None, baseline=same).passed is False
    for options, cause in [
        ({"schema": SCHEMA}, "another schema"),
        ({"budget": 0.5}, "budget 0.4"),
        ({"effort": 2}, "effort 1"),
        ({"direction": "up"}, "direction null"),
        ({"data": DATA.assign(a=DATA["a"] / 2)}, "only 0 of them"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(**{"schema": None, "baseline": before} | options)


def test_a_summary_of_the_first_format_is_compared_unpaired():
    summary = {"format_version": 1, "audit": "classifier", "norm": "l2", "budget": 0.5, "seed": 0}
    found = run(baseline=summary | {"only_class": None, "robust_accuracy": 0.9, "low": 0.87, "high": 0.92})
    assert found.passed is False and found.summary["comparison"][0]["pairs"] == 0
    assert "Unpaired" in found.verdict
    model = linear()
    model.feature_names_in_ = list("abc")
    with pytest.raises(InputError, match="does not record its schema"):
        run(model, schema=None, baseline=summary)


def test_the_advice_agrees_with_closed_forms():
    found = run(advice=True, rows=300)
    advice, rows = found.advice, found.result.rows.index
    fixes, scores = advice.fixes.set_index("fix"), (ROWS @ WEIGHTS).abs()[rows]
    assert advice.exposure["feature"].tolist() == list("bac")
    assert fixes.at["verify", "features"] == ["b"] and "best first: verify b (+" in advice.sentences[1]
    assert fixes.at["verify", "robust_accuracy"] == pytest.approx((scores > 0.5 * np.hypot(1, 0.5)).mean())
    clipped = ROWS.clip(*ROWS.quantile([0.05, 0.95], interpolation="nearest").to_numpy())
    assert fixes.at["clip", "accuracy_change"] == pytest.approx(
        ((clipped @ WEIGHTS > 0) == DATA["y"]).mean() - 1
    )
    # Two normal scores with the correlation r differ in sign with the probability arccos(r) / pi.
    flipped = np.arccos(1 - WEIGHTS**2 / (WEIGHTS**2).sum()) / np.pi
    assert advice.exposure.sort_values("feature")["flipped"].tolist() == pytest.approx(flipped, abs=0.05)
    assert advice.detection.caught < 0.05
    assert advice.yardstick["robust_accuracy"].tolist() == pytest.approx(
        [(DISTANCE[rows] > 0.5).mean()] * 2, abs=0.03
    )
    json.dumps(found.summary, allow_nan=False)


def test_an_attacker_who_knows_the_outlier_check_stays_under_it(monkeypatch):
    monkeypatch.undo()
    # b follows a, so the shortest way to the boundary, in b alone, is an outlier. Moving both is √2 times as far.
    rows = ROWS.assign(b=ROWS["a"] + 0.01 * ROWS["b"])
    found = run(linear(np.array([0.0, 1, 0])), rows, None, direction="up", advice=True, rows=100)
    gaps, detection = -found.result.rows["b"], found.advice.detection
    assert detection.broken == (gaps < 0.5).mean() and detection.caught > 0.8
    assert (gaps < 0.35).mean() <= detection.broken_unseen <= (gaps < 0.44).mean() < detection.broken


def test_one_sentence_says_that_no_fix_helps():
    found = run(advice=True, budget=15, rows=20)
    assert found.advice.sentences[1].startswith("No cheap fix clearly helps")
