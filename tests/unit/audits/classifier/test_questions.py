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


def test_copies_of_a_row_are_sampled_one_by_one():
    copies = pd.concat([DATA[:200]] * 50, ignore_index=True)
    attacked = run(data=copies, rows=100).result.rows
    assert len(attacked.drop_duplicates()) > 60  # 79 on average, and 2 if copies came together


def test_a_pass_holds_whatever_the_rows_left_out_would_do():
    # The rows that the attack would break are the ones that are left out.
    data, share = DATA.assign(c=DATA["c"].where(DISTANCE > 0.5)), (DISTANCE > 0.5).mean()
    hidden = run(data=data, threshold=share + 0.05)
    assert (hidden.summary["robust_accuracy"], hidden.summary["outcome"]) == (1, "undecided")
    assert "left out count against a pass" in hidden.summary["verdict"]
    assert run(data=data, threshold=share - 0.05).passed
    assert run(data=data, direction="up", max_share=0.2).summary["outcome"] == "undecided"
    assert run(data=data, baseline=run()).summary["outcome"] == "undecided"
    one_class = data.assign(c=data["c"].where(data["y"] == 1, DATA["c"]))
    assert run(
        data=one_class.drop(DATA.index[(DISTANCE <= 0.5) & (DATA["y"] == 0)]), only_class=0, threshold=0.9
    ).passed


def test_each_model_is_compared_on_its_own_decisions():
    # Both decline the rows at 2, which stand. Only the new model declines those at 0, and it can be talked out of that.
    rows = ROWS.assign(a=np.resize([2.0, 2.0, 0.0, -2.0], 800))
    new, old = (linear(np.array([1.0, 0, 0]), shift) for shift in (0.2, -1))
    options = {"data": rows, "target": None, "direction": "down"}
    for found in run([new, old], **options), run(new, baseline=run(old, **options), **options):
        (comparison,) = found.summary["comparison"]
        assert (comparison["difference"], found.summary["outcome"]) == (pytest.approx(-1 / 3), "failed")
        assert "33.3% for this model and 0% for" in found.verdict
    assert run([old, new], **options).passed


def test_a_baseline_is_not_paired_on_rows_whose_label_changed():
    before, changed = run(), DATA.assign(y=(ROWS @ WORSE > 0).astype(int))
    found = run(linear(WORSE), changed.assign(y=changed["y"].astype(str)), baseline=before)
    assert found.summary["comparison"][0]["pairs"] == (changed["y"] == DATA["y"]).sum()
    assert run(target=None, direction="up", baseline=run(direction="up")).passed


def test_a_baseline_needs_the_same_tolerance_of_each_rule():
    loose, tight = (tabular.Schema(FEATURES, [{"rule": "a <= 9", "tolerance": x}]) for x in (1, 0))
    with pytest.raises(InputError, match="a rule differs"):
        run(schema=tight, baseline=run(schema=loose, rows=20))


@pytest.fixture
def masked(monkeypatch):
    """Makes a model that only an attack with more effort than the first can break."""
    step = tabular.Auto.run

    def run(method, search):
        if method.effort > 1 or search.victim(search.clean[:1]).sum().abs() < 1:
            step(method, search)

    monkeypatch.setattr(tabular.Auto, "run", run)
    return lambda model: lambda x: model(x) + 5


def test_a_model_does_not_win_a_comparison_by_resisting_the_first_attack(masked):
    worse = masked(linear(WORSE))
    found = run([worse, linear()])
    assert found.summary["outcome"] == "failed"
    assert found.summary["comparison"][0]["mean"] == stands(WORSE).mean()
    assert run(worse, baseline=run(threshold=0)).summary["outcome"] == "failed"
    assert run([linear(), masked(linear())]).passed and run([masked(linear())] * 2).passed
    assert run(baseline=run(masked(linear()), threshold=0)).passed
    # This baseline had no further rounds, so the same model must not be called worse than it.
    unsure = run(masked(linear()), baseline=run(masked(linear())))
    assert unsure.summary["outcome"] == "undecided" and "with a threshold" in unsure.verdict


def test_a_fix_is_attacked_as_hard_as_the_model_was(masked):
    found = run(masked(linear()), advice=True, threshold=0, rows=100)
    scores = (ROWS @ WEIGHTS).abs()[found.result.rows.index]
    verified = found.advice.fixes.set_index("fix").at["verify", "robust_accuracy"]
    assert verified == pytest.approx((scores > 0.5 * np.hypot(1, 0.5)).mean())


def test_a_threshold_of_one_says_what_to_set():
    data = DATA[DISTANCE > 0.5][:100]
    assert (
        "No sample can show that no row at all breaks, so set threshold below 1."
        in run(data=data, threshold=1).summary["verdict"]
    )
    assert "so set max_share above 0." in run(data=data, direction="up", max_share=0).verdict


def test_the_linear_yardstick_is_attacked_on_its_own_decisions():
    # The labels follow other weights, and the decisions that both models make are far from either boundary.
    found = run(linear(WORSE), direction="down", advice=True, rows=300)
    exact = (DISTANCE[DATA["y"] == 1] > 0.5).mean()
    assert found.advice.yardstick["robust_accuracy"].iloc[1] == pytest.approx(exact, abs=0.05)


def test_the_outlier_check_knows_honest_rows_of_the_attacked_kind():
    # Every tenth row is declined, and is far from the others in a feature that the attack does not need.
    declined = ROWS.index % 10 == 0
    rows = ROWS.assign(a=np.where(declined, 0.2, -0.2) + ROWS["a"] / 50, c=ROWS["c"] + 10 * declined)
    options = {"target": None, "direction": "down", "advice": True, "budget": 0.3}
    assert (
        run(
            linear(np.array([1.0, 0, 0])), rows.assign(a=rows["a"] - ~declined * ROWS["b"].abs()), **options
        ).advice.detection.caught
        < 0.5
    )
