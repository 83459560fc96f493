"""The audit of a classifier through the command, with training, advice and report, and under other seeds."""

import json
from contextlib import chdir
from functools import partial
from runpy import run_path

import numpy as np
import pandas as pd
import pytest

from advbook import tabular
from advbook.audits import audit_classifier
from advbook.data.datasets.loans import load_embedded_loans, load_lcld
from measuring import command
from tabular_checks import faults

ABOUT_A_MINUTE = 60
TREES = """
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

def load():
    rows = pd.read_csv("training.csv")
    labels = rows.pop("defaulted")
    encoder = (OneHotEncoder(), ["verification_status", "emp_length"])
    trees = HistGradientBoostingClassifier(class_weight="balanced", early_stopping=False, random_state=0)
    return make_pipeline(make_column_transformer(encoder, remainder="passthrough"), trees).fit(rows, labels)
"""


def loans(count, seed=0):
    """The embedded loans, 23 features, drawn with replacement and made distinct."""
    data, rng = load_embedded_loans(), np.random.default_rng(seed)
    rows = data.rows.assign(defaulted=data.labels).sample(count, replace=True, random_state=rng)
    return rows.assign(revol_util=(rows["revol_util"] + rng.random(count)).round(4))


def check_examples(folder, own_model):
    """Each example of the report is a valid row within its budget, and fools the trees if they were audited."""
    files = "loans.csv", "report/tables/examples.csv"
    rows, examples = (pd.read_csv(folder / name, float_precision="round_trip") for name in files)
    document = tabular.Schema.read(folder / "report/schema.yml").to_dict()
    clean = rows.iloc[examples["row"] - 2]  # a spreadsheet counts from 1, and counts the header
    pairs = list(zip(clean.to_dict("records"), examples.to_dict("records"), strict=True))
    assert pairs
    assert not any(faults(document, row, example, example["epsilon"]) for row, example in pairs)
    if own_model:
        with chdir(folder):
            trees = run_path("trees.py")["load"]()
        assert (trees.predict(examples[trees.feature_names_in_]) != clean["defaulted"]).all()


def audited(folder, count, *options):
    """Seconds, the peak memory in GB of the command and its children together, and the rows attacked."""
    loans(count).to_csv(folder / "loans.csv", index=False)
    words = ["run", "audit_classifier", "-p", "data", "loans.csv", "-p", "target", "defaulted", *options]
    (folder / "report/schema.yml").unlink(missing_ok=True)  # an earlier draft would be kept
    cost = command(folder, *words)
    check_examples(folder, own_model="model" in options)
    return *cost, json.loads((folder / "report/summary.json").read_text())["rows"]["attacked"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("defaults", []),
        ("every held-out row at one budget", ["-p", "rows", "100000", "-p", "epsilons", "[0.5]"]),
    ],
)
def test_ten_thousand_rows_and_ten_times_as_many(name, options, tmp_path, report):
    small, _, few = audited(tmp_path, 10_000, *options)
    large, memory, many = audited(tmp_path, 100_000, *options)
    report(f"{name}: seconds for 10,000 rows, {few:,} attacked", small, at_most=ABOUT_A_MINUTE)
    report(f"{name}: growth in time at 100,000 rows, {many:,} attacked", large / small, at_most=12)
    report(f"{name}: peak GB at 100,000 rows", memory, at_most=4)


def test_boosted_trees(tmp_path, report):
    (tmp_path / "trees.py").write_text(TREES)
    loans(10_000, seed=1).to_csv(tmp_path / "training.csv", index=False)
    seconds, memory, few = audited(tmp_path, 10_000, "-p", "model", "trees:load")
    report(f"boosted trees: seconds for 10,000 rows, {few:,} attacked", seconds, at_most=ABOUT_A_MINUTE)
    report("boosted trees: peak GB at 10,000 rows", memory, at_most=4)
    proofs = pd.read_csv(tmp_path / "report/tables/proofs.csv")
    report("boosted trees: most rows that the proofs leave undecided at a budget", proofs["undecided"].max())


def test_the_verdict_on_real_loans_under_other_seeds(data_dir, report):
    """The gate starts from 100 rows, at thresholds 6 and 3 points either side of the figure on 4,000."""
    data = load_lcld(data_dir)
    audit = partial(audit_classifier, data.rows.assign(bad=data.labels), "bad", epsilons=[0.5], advice=False)
    figure, changed, undecided = audit(rows=4000, seed=9).summary["robust_accuracy"], 0, 0
    for gap in (-0.06, -0.03, 0.03, 0.06):
        outcomes = [
            audit(threshold=figure + gap, rows=100, seed=seed).summary["outcome"] for seed in range(3)
        ]
        changed += {"passed", "failed"} <= set(outcomes)
        undecided += outcomes.count("undecided")
    report(
        "real loans: of 4 thresholds, those that one of 3 seeds passes and another fails", changed, at_most=0
    )
    report("real loans: of those 12 verdicts, undecided with the threshold in the interval", undecided)
