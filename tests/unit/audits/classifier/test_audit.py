"""The audit of a classifier, against a linear model whose robust accuracy is known exactly."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

from advbook import tabular
from advbook.audits import audit_classifier
from advbook.audits.classifier import sections as words
from advbook.core.errors import InputError
from advbook.core.numerals import percent
from advbook.tabular.methods.auto import RESTARTS

WEIGHTS = np.array([1.0, -2.0, 0.5])
FEATURES = {name: {"type": "real", "min": -20, "max": 20, "scale": 1} for name in "abc"}
SCHEMA = tabular.Schema(FEATURES)


def table(count=120, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 3)).round(4), columns=list("abc"))
    return rows.assign(y=(rows @ WEIGHTS + rng.normal(0, 0.3, count) > 0).astype(int))


DATA = table()
MARGIN = DATA[list("abc")] @ WEIGHTS * (2 * DATA["y"] - 1)
EXACT = (0.5 * np.linalg.norm(WEIGHTS) < MARGIN).mean()


def logits(x):
    score = x @ torch.tensor(WEIGHTS).to(x)
    return torch.stack([-score, score], 1) / 2


def run(model, data=DATA, schema=SCHEMA, **options):
    return audit_classifier(
        data,
        "y",
        model=model,
        schema=schema,
        **{"epsilons": [0.5], "device": "cpu", "advice": False} | options,
    )


def robust(found):
    return found.at(found.budget)["robust_accuracy"]


class InTraining(nn.Module):
    feature_names_in_ = ("a", "b", "c")

    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.5)

    def forward(self, x):
        return logits(self.dropout(x))


class Counting:
    queries = 0

    def predict_proba(self, rows):
        self.queries += len(rows)
        return logits(torch.tensor(rows[list("abc")].to_numpy())).softmax(1).numpy()


@pytest.mark.parametrize(
    "model",
    [
        logits,
        lambda x: logits(x.detach()),
        lambda x: logits((1e4 * x).round() / 1e4),
        lambda x: logits(x + (x - x).abs().sqrt()),
        lambda x: logits(x).softmax(1),
        lambda x: (30 * logits(x)).softmax(1),
        InTraining(),
        Counting(),
    ],
    ids=["logits", "detached", "zero gradient", "NaN gradient", "softmax", "saturated", "training", "frames"],
)
def test_nothing_about_a_model_makes_it_look_more_robust_than_it_is(model):
    found = run(model, DATA[["y", "c", "a", "b"]])
    assert found.at(0)["robust_accuracy"] == (MARGIN > 0).mean()
    assert EXACT <= robust(found) <= EXACT + 0.01


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda x: logits(x + torch.randn_like(x)), {}, "random"),
        (lambda x: InTraining()(x), {}, "training mode"),
        (lambda x: logits(x)[:, 1].sigmoid(), {}, "a logit or a probability"),
        (lambda x: logits(x) / (x[:, :1] < 1), {}, r"output for row \d+ is not finite"),
        (lambda x: logits(x[:, [1, 0, 2]]), {}, "no better than chance.* order"),
        (lambda x: -logits(x), {}, r"no better than chance.* classes \[0, 1\]"),
        (lambda x: 0 * logits(x), {}, "no better than chance"),
        (nn.Linear(4, 2), {}, "The model failed .*3 columns"),
        (logits, {"schema": None}, "by position"),
        (
            LogisticRegression().fit(DATA[list("abc")].to_numpy(), DATA["y"]),
            {"data": DATA[list("cbay")]},
            "different orders",
        ),
        (logits, {"data": DATA.replace({"y": {0: "no", 1: "yes"}})}, "attribute classes_"),
        (logits, {"data": DATA.assign(y=DATA["y"].where(DATA.index != 7))}, "'y' is empty in row 7"),
        (logits, {"data": DATA.assign(y=DATA["a"])}, "2 to 50 classes"),
        (logits, {"data": DATA.assign(a=DATA["a"] + 21)}, "`-20 <= a <= 20` fails"),
        (logits, {"data": DATA[:10]}, "at least 20"),
        (logits, {"threshold": 80}, "such as 0.8"),
        (logits, {"threshold": 0.1, "direction": "up"}, "Set max_share"),
        (logits, {"max_share": 0.1}, "set direction"),
        (logits, {"rows": 50, "max_rows": 40}, "less than rows"),
        (logits, {"direction": "down", "cutoff": 1 - 1e-12}, "the class 1, and there are none"),
        ([logits, lambda x: -logits(x)], {}, "With the model <lambda>: .*no better than chance"),
        (logits, {"budget": float("nan")}, "budget must be a finite number"),
        (logits, {"only_class": "2"}, "only_class is '2'"),
        (logits, {"ignore": "a"}, "ignore names 'a'"),
        (logits, {"data": None}, "Set data"),
        (logits, {"schema": tabular.Schema(FEATURES | {"y": FEATURES["a"]})}, "the target, as a feature"),
        (
            logits,
            {"schema": tabular.Schema({name: f | {"mutable": False} for name, f in FEATURES.items()})},
            "no feature change",
        ),
    ],
)
def test_what_cannot_be_judged_stops_with_the_cause(model, options, message):
    with pytest.raises(InputError, match=message):
        run(model, **options)


def test_a_model_that_names_its_columns_gets_them_in_its_own_order():
    backwards = tabular.Schema(dict(reversed(FEATURES.items())))
    assert robust(run(InTraining(), schema=backwards)) == EXACT
    drafted = run(InTraining(), DATA[list("cbay")].rename(columns=str.upper), schema=None)
    assert drafted.quality.accuracy == (MARGIN > 0).mean()


def test_the_gate_compares_the_interval_of_robust_accuracy_at_the_budget():
    low, high = binomtest(round(EXACT * len(DATA)), len(DATA)).proportion_ci()
    passing, unsure, failing = (
        run(logits, threshold=threshold, epsilons=[2]) for threshold in (low - 1e-6, low + 1e-6, high + 1e-6)
    )
    assert (passing.passed, unsure.passed, failing.passed) == (True, False, False)
    assert (passing.first_budget_below, failing.first_budget_below) == (2, 0.5)
    assert failing.verdict.startswith("Failed.") and f"to {percent(EXACT)}" in failing.verdict
    assert unsure.verdict.startswith("Undecided") and "Give more rows." in unsure.verdict
    shown = re.search(r"is left is \S+ to (\S+%)\..*at least (\S+%)", failing.verdict)
    assert shown[1] != shown[2]
    one = run(logits, only_class="1")
    assert one.passed is None
    assert robust(one) == passing.by_class.set_index(["class", "epsilon"]).at[("1", 0.5), "robust_accuracy"]


def test_a_model_with_one_answer_never_passes():
    found = run(lambda x: logits(x) + torch.tensor([50, 0]), threshold=0.1)
    assert robust(found) > 0.1 and found.passed is False
    assert "every row the same class" in found.verdict


def test_the_verdict_is_never_given_at_a_budget_that_lets_nothing_change():
    answers = (DATA[list("abc")] > 0).assign(y=(DATA["b"] < 0))
    schema = tabular.Schema({name: {"type": "category", "values": [False, True]} for name in "abc"})
    found = run(None, answers, schema, epsilons=[0.5, 2])
    assert (found.budget, found.at(0)["robust_accuracy"], robust(found)) == (2, 1, 0)
    with pytest.raises(InputError, match=r"no feature can change for less than 1\.414"):
        run(None, answers, schema, budget=1)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_stated_query_budget_holds_and_is_not_idle(norm):
    model, schema = Counting(), tabular.Schema(FEATURES, ["a + b <= 30"])
    found = run(model, schema=schema, budget=1e-6, epsilons=[1e-6], norm=norm, effort=2, rows=20)
    searched = (found.statuses["status"] == "not_broken").sum() / 2
    # Borrowing spends little of its share on a row that is far from breaking.
    usual = found.queries - 2 * tabular.Borrow(DATA).most_queries(RESTARTS)
    assert (0.7 if norm == "linf" else 0.25) * usual < model.queries / searched <= found.queries
    assert f"{found.queries:,} queries" in words.search(found)


def test_a_pipeline_of_trees_on_a_messy_file_gives_examples_that_fool_it(tmp_path):
    def loans(count, seed):
        rows = table(count, seed).rename(columns={"a": "net pay", "c": "norm"})
        return rows.assign(term=np.resize([36, 60], count), y=rows["y"].map({0: "no", 1: "yes"}))

    train, test = loans(600, 1), loans(60, 2)
    encoder = make_column_transformer((OneHotEncoder(), ["term"]), remainder="passthrough")
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=15))
    model.fit(train.drop(columns="y"), train["y"])
    test.loc[3, "b"] = np.nan
    saved = test.assign(y=test["y"].str.upper(), note="x").rename(columns=str.upper).iloc[:, ::-1]
    (tmp_path / "a.csv").write_text("Loans\n" + saved.to_csv(sep=";", decimal=",", index=False))
    features = dict.fromkeys(["net pay", "b", "norm"], FEATURES["a"])
    schema = tabular.Schema(features | {"term": {"type": "category", "values": [36, 60]}})
    found = run(model, tmp_path / "a.csv", schema, epsilons=[0.2])

    examples = found.examples
    clean = test.loc[examples["audit_row"] - 3].reset_index(drop=True)
    assert len(examples) > 15 and (model.predict(clean) == clean["y"]).all()
    assert (model.predict(examples) == examples["audit_predicted_class"]).all()
    assert (examples["audit_predicted_class"] != clean["y"]).all()
    sizes = np.linalg.norm(examples[list(features)] - clean[list(features)], axis=1)
    assert (
        sizes == pytest.approx(examples["audit_norm"]) and (sizes <= examples["audit_epsilon"] + 1e-9).all()
    )
    assert found.features["feature"][0] == "b" and found.features["share"].sum() == pytest.approx(1)
    assert found.units["in_words"].tolist() == ["± 0.5"] * 3 + ["nothing below ε = 1.41"]
    assert found.invalid.to_numpy().tolist() == [[6, "b is not missing"]]
    assert "left out 1 of the 60 rows" in found.verdict
    assert "`nullable: true`" in found.verdict


def test_a_trained_network_is_attacked_on_unseen_rows_whatever_the_order_copies_and_outliers(monkeypatch):
    seen, fit = [], tabular.fit
    monkeypatch.setattr(
        tabular, "fit", lambda rows, *a, **k: seen.append(rows) or fit(rows, *a, steps=300, **k)
    )
    data = table(400).assign(b=lambda rows: rows["b"].where(rows.index != 0, 1e9))
    data = pd.concat([data, data], ignore_index=True)
    found, shuffled = (run(None, rows, None) for rows in (data, data.sample(frac=1, random_state=0)))
    assert not set(found.result.rows.index % 400) & set(seen[0].index % 400)
    assert len(found.result.rows) + len(seen[0]) == 800
    assert found.quality.accuracy > 0.85 and 0.2 < robust(found) < 0.7
    assert found.robustness.equals(shuffled.robustness)
    assert run(None, data, None, seed=1, rows=1).identity["models"] == found.identity["models"]


def test_one_class_or_category_in_two_spellings_is_not_taken_for_two():
    names = DATA["y"].map({0: "no", 1: "yes"}).where(DATA.index != 5, "Yes")
    for data in (DATA.assign(y=names), DATA.assign(kind=names)):
        with pytest.raises(InputError, match="'Yes' in row 5"):
            run(None, data, None)


def test_proofs_settle_every_row_of_a_linear_model_as_its_closed_form_does():
    found = run(logits, norm="linf", budget=0.25, epsilons=[0.25], proof_seconds=20, rows=len(DATA))
    safe = (0.25 * np.abs(WEIGHTS).sum() < MARGIN).sum()
    assert found.proofs.set_index("epsilon").loc[0.25, ["proved_safe", "undecided"]].tolist() == [safe, 0]
    assert robust(found) == safe / len(DATA)
    assert f"proved {safe} of the rows safe" in found.verdict


def test_a_defence_is_set_beside_the_standard_network_and_leaves_the_verdict_alone(monkeypatch):
    monkeypatch.setattr("advbook.tabular.training.fitting.STEPS", 80)
    monkeypatch.setattr("advbook.tabular.training.fitting.VALID_STEPS", 80)
    data = table(400)
    data["c"] = 0.2 * data["y"]  # tells the label perfectly, and costs little to fake
    found = run(None, data, defences="valid", rows=60)
    lines = found.defences.set_index(["effort", "defence"])["robust_accuracy"]
    assert lines[1, "standard"] == pytest.approx(100 * robust(found))
    assert lines[10, "valid examples"] > lines[10, "standard"] + 30
    assert "Training on valid examples raises" in words.defences(found)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"defences": "valid,noise"}, "defences must be one of"),
        ({"proof_seconds": 5}, "set norm to linf"),
        ({"proof_seconds": 0, "norm": "linf"}, "proof_seconds must be"),
        ({"proof_seconds": 5, "norm": "linf"}, "linear layers and ReLUs"),
    ],
)
def test_a_proof_or_a_defence_that_cannot_be_had_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        run(lambda x: logits(x).tanh(), **options)


TEXTS = (
    "data",
    "target",
    "schema",
    "model",
    "ignore",
    "only_class",
    "norm",
    "defences",
    "device",
    "direction",
    "baseline",
)
NUMBERS = ("budget", "threshold", "epsilons", "rows", "effort", "proof_seconds", "cutoff", "seed")
NUMBERS += ("max_rows", "max_share", "tolerance")
WRONG = [(name, value) for name in TEXTS for value in (7, 0.5, ["a"], "x" * 5000)]
WRONG += [(name, value) for name in NUMBERS for value in ("1", True, -1, float("nan"), 10**400, [[1]])]
WRONG += [(name, value) for name in ("decimal", "encoding") for value in (7, True, ["a"], "", "x" * 5000)]
WRONG[WRONG.index(("ignore", ["a"]))] = ("ignore", [7])  # it takes a list of names
WRONG += [(name, 0) for name in ("budget", "rows", "effort", "proof_seconds")]
WRONG += [(name, value) for name in ("budget", "epsilons") for value in (1e-300, 1e300)]
WRONG += [
    ("epsilons", []),
    ("epsilons", list(range(1000))),
    ("effort", 10**6),
    ("rows", 1.5),
    ("sheet", ["a"]),
]


@pytest.mark.parametrize(("name", "value"), WRONG, ids=lambda value: str(value)[:20])
def test_a_wrong_parameter_is_refused_by_name_before_any_training(name, value, tmp_path, monkeypatch):
    monkeypatch.setattr(tabular, "fit", None)
    DATA.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=name):
        audit_classifier(**{"data": tmp_path / "a.csv", "target": "y", "norm": "linf", name: value})


def has_no_gaps(found):
    tables = [
        found.robustness,
        found.by_class,
        found.statuses,
        found.units,
        found.features,
        found.in_words(6),
    ]
    assert not any(
        table.isna().any(axis=None) for table in [*tables, words.quality(found), words.units(found)]
    )
    return "nan" not in found.verdict and found.summary["passed"] == found.passed


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 1, "threshold": 0, "budget": 1e-15, "epsilons": [0], "only_class": 1},
        {"rows": 10**18, "threshold": 1, "budget": 1e15, "epsilons": 3, "seed": 2**32 - 1},
        {"norm": "linf", "proof_seconds": 1e-300, "rows": 5},
        {"norm": "linf", "proof_seconds": 1e300, "rows": 5},
    ],
)
def test_the_least_and_the_greatest_parameters_work(options):
    found = run(logits, **options)
    slope = np.linalg.norm(WEIGHTS, 1 if found.norm == "linf" else 2)
    assert robust(found) == (found.budget * slope < MARGIN[found.result.rows.index]).mean()
    assert has_no_gaps(found)


def test_the_figure_of_features_shows_their_effect_even_in_a_box():
    shares = run(logits, norm="linf").features.set_index("feature")["share"]
    assert shares[list("abc")].tolist() == pytest.approx(abs(WEIGHTS) / abs(WEIGHTS).sum(), abs=0.02)


def test_odd_columns_and_gaps_are_audited(monkeypatch):
    monkeypatch.setattr("advbook.tabular.training.fitting.STEPS", 150)
    data = table(300)
    data = data.assign(a=1e12 + data["a"], b=1e-12 * data["b"], constant=5, empty=np.nan)
    data["c"] = (1000 * data["c"]).round().astype("Int64").mask(data.index % 2 == 0)
    data["kind"] = pd.Categorical(np.resize(["p", "q", None], 300))
    data["flag"] = pd.array(np.resize([True, False, None, True], 300), "boolean")
    found = run(None, data.set_axis(pd.MultiIndex.from_product([range(3), range(100)])), None, epsilons=[2])
    assert found.invalid.empty and found.quality.accuracy > 0.8 and found.at(2)["robust_accuracy"] < 0.05
    assert found.features["feature"][0] == "b" and has_no_gaps(found)
    assert found.examples["c"].isna().tolist() == (found.examples["row"] % 2 == 0).tolist()


def test_rows_with_a_gap_take_part_if_the_model_accepts_them():
    data = DATA.assign(c=DATA["c"].mask(DATA.index % 4 == 0))
    trees = HistGradientBoostingClassifier(max_iter=5).fit(data[list("abc")], data["y"])
    assert run(trees, data, None, rows=10).invalid.empty
    found = run(LogisticRegression().fit(DATA[list("abc")], DATA["y"]), data, None, rows=10)
    assert found.invalid["row"].tolist() == list(range(0, 120, 4))
    assert "The model fails on a missing c" in found.dataset.notes[-1]


def test_valid_rows_of_one_class_are_refused():
    with pytest.raises(InputError, match="has the class 0, so nothing shows"):
        run(logits, DATA.assign(y=(DATA.index == 0).astype(int), a=DATA["a"].mask(DATA.index == 0, 99)))
