import numpy as np
import pandas as pd
import pytest

from advbook.tabular import Schema
from advbook.tabular.schema.drafting import draft

RNG = np.random.default_rng(0)


def written(text, tmp_path):
    (tmp_path / "schema.yml").write_text(text, encoding="utf-8")
    return Schema.read(tmp_path / "schema.yml")


@pytest.mark.parametrize(
    "values",
    [RNG.normal(50, 10, 400), RNG.integers(0, 2, 400), np.r_[np.zeros(390), np.full(10, 7.0)], np.zeros(400)],
    ids=["normal", "flag", "mostly zero", "constant"],
)
def test_one_outlier_cannot_set_the_scale(values):
    before, after = (draft(pd.DataFrame({"x": x})).features["x"] for x in (values, np.r_[values, 1e9]))
    assert after["scale"] == pytest.approx(before["scale"], rel=0.05)
    assert after["max"] == 1e9


def test_true_relations_are_suggested_and_no_others(tmp_path):
    rows = pd.DataFrame({"loan": RNG.uniform(1e3, 4e4, 500).round(), "net pay": RNG.uniform(1e4, 9e4, 500)})
    rows["ratio"] = (rows["loan"] / rows["net pay"]).round(3)
    rows["open"], rows["closed"], rows["nearly"] = RNG.integers(0, 9, (3, 500))
    rows["total"], rows["term"] = rows["open"] + rows["closed"], RNG.choice([36, 60], 500)
    rows["nearly"] = rows["nearly"].clip(upper=rows["open"]) + 20 * (rows.index == 499)
    found = draft(rows)
    assert {rule["rule"] for rule in found.suggestions} == {
        'ratio == loan / feature("net pay")',
        "total == open + closed",
        "open <= total",
        "closed <= total",
        "term in [36, 60]",
    }
    assert not written(found.text, tmp_path).rules
    accepted = written(found.text.replace("  # - ", "  - "), tmp_path)
    assert len(accepted.rules) == 5 and accepted.violations(rows).empty


def test_any_name_or_value_survives_the_file(tmp_path):
    names = [
        "no",
        "1",
        "a, b",
        "x: {y}",
        "# é",
        "two\nlines",
        "!!python/name:os.system",
        "null",
        "1e3",
        "it's",
    ]
    rows = pd.DataFrame({name: RNG.choice(names, 200).tolist() for name in names})
    rows["flag"], rows["tiny"] = RNG.random(200) < 0.5, RNG.integers(1, 9, 200) * 1e-9
    found = draft(rows)
    assert written(found.text, tmp_path).features == found.schema.features
    assert list(found.features) == list(rows) and found.schema.violations(rows).empty


def test_identifiers_free_text_and_empty_columns_are_left_out_with_the_reason():
    rows = pd.DataFrame({"x": RNG.permutation(10_000)[:300], "n": range(300), "day": pd.Timestamp(0)})
    rows = rows.assign(
        customer_id=rows["x"] * 3, name=rows["x"].astype(str), rare=rows["x"].where(rows["n"] < 9)
    )
    found = draft(rows)
    assert list(found.features) == ["x"]
    assert "Left out: rare, since 97% of its values are missing" in found.text
    assert list(draft(rows, keep=["n"]).features) == ["x", "n"]
