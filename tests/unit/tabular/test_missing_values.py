"""A missing value stays missing, and the rest of its row is attacked."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from advbook import tabular
from advbook.core.errors import InputError
from tabular_checks import false_successes

SHORT = tabular.MOEVA(population=30, offspring=20, generations=15)
OPEN = {"type": "real", "min": -9, "max": 9, "scale": 1, "nullable": True}


@pytest.fixture(scope="module")
def gappy(loans):
    """The loans with a fifth of four features missing, and a network trained on them."""
    rows, labels, schema = loans.training
    document, random = schema.to_dict(), np.random.default_rng(0)
    for name in ("income", "ratio", "total", "purpose"):
        document["features"][name]["nullable"] = True
        rows = rows.assign(**{name: rows[name].mask(random.random(len(rows)) < 0.2)})
    rows, schema = rows.astype({"total": "Int64"}), tabular.Schema(**document)
    return tabular.fit(rows, labels, schema, steps=100, device="cpu"), rows, labels, schema


def predictor(model):
    return lambda rows: np.array(model.classes_)[model.predict_proba(rows).argmax(1)]


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_default_matches_the_closed_form_on_the_values_that_are_there(norm):
    random, weights = np.random.default_rng(0), np.array([1.0, -2.0, 0.5])
    rows = pd.DataFrame(random.normal(size=(60, 3)), columns=list("abc")).mask(random.random((60, 3)) < 0.4)
    score = rows.fillna(0) @ weights + 0.1
    dual_norm = np.linalg.norm(rows.notna() * weights, {"l2": 2, "linf": 1}[norm], axis=1)
    result = tabular.attack(
        lambda x: x.nan_to_num(0) @ torch.tensor(weights) + 0.1,
        rows,
        (score > 0).astype(int),
        tabular.Schema(dict.fromkeys("abc", OPEN)),
        0.5,
        norm=norm,
    )
    assert (
        result.table["status"].tolist()
        == np.where(abs(score) < 0.5 * dual_norm, "broken", "not_broken").tolist()
    )
    assert result.adversarial(0.5).isna().equals(rows.isna())


@pytest.mark.parametrize("method", ["auto", "lowprofool", "cpgd", "capgd", SHORT], ids=str)
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_every_method_breaks_rows_with_gaps_and_keeps_the_rules(gappy, method, norm, device):
    model, rows, labels, schema = gappy
    rows = rows[rows.isna().any(axis=1)][:30]
    result = tabular.attack(model, rows, labels, schema, 1.5, method=method, norm=norm, device=device)
    assert result.counts["invalid_input"][1.5] == 0 and result.counts["broken"][1.5] > 3
    assert false_successes(result, predictor(model), labels[rows.index], 1.5, norm) == []
    assert result.adversarial(1.5).dtypes.equals(rows.dtypes) and not result.table.isna().any(axis=None)


def test_proofs_and_the_attack_agree_on_rows_with_gaps(gappy, device):
    model, rows, labels, schema = gappy
    case = model, rows[rows.isna().any(axis=1)][:15], labels, schema, 0.1
    proof, attack = tabular.prove(*case, first=None, device=device), tabular.attack(*case, norm="linf")
    assert proof.table["status"].replace("proved_safe", "not_broken").equals(attack.table["status"])
    assert proof.counts[["broken", "proved_safe"]].min(axis=None) > 1


def test_a_rule_binds_only_where_its_values_are_there():
    case = lambda x: x[:, 0] - 2.5, pd.DataFrame({"a": 2, "b": [2, np.nan]}), [0, 0]
    schema = tabular.Schema({"a": OPEN, "b": OPEN | {"mutable": False}}, ["a <= b"])
    assert tabular.attack(*case, schema, 1).table["status"].tolist() == ["not_broken", "broken"]
    assert tabular.prove(*case, schema, 1, first=None).table["status"].tolist() == ["proved_safe", "broken"]


@pytest.mark.parametrize("adversary", [tabular.PGD(0.1), tabular.ValidExamples(0.1)])
def test_training_with_gaps_learns_and_survives_its_file(gappy, adversary, device, tmp_path):
    _, rows, labels, schema = gappy
    model = tabular.fit(rows, labels, schema, adversary=adversary, steps=40, device=device)
    model.save(tmp_path / "model")
    assert (predictor(tabular.load(tmp_path / "model"))(rows) == labels).mean() > 0.65
    assert model.stand_ins[1] == pytest.approx(rows["income"].median(), rel=0.05)


def test_trees_get_each_gap_as_the_table_spells_it(gappy):
    _, rows, labels, schema = gappy
    rows = rows.assign(purpose=rows["purpose"].astype(object).where(rows["purpose"].notna(), None))
    rows = rows.astype({"total": float})
    columns = make_column_transformer((OneHotEncoder(), ["purpose"]), remainder="passthrough")
    trees = make_pipeline(columns, HistGradientBoostingClassifier(max_iter=8)).fit(rows, labels)
    result = tabular.attack(trees, rows[:30], labels, schema, 0.5)
    assert result.robust_accuracy[0.5] < 0.3
    assert false_successes(result, trees.predict, labels[:30], 0.5) == []


def test_a_model_that_cannot_take_a_gap_is_refused_by_the_feature():
    rows = pd.DataFrame({"a": [0.0, 1.0], "b": [1.0, 0.0]})
    for model in (LogisticRegression().fit(rows, [0, 1]), lambda x: 3 * x):
        with pytest.raises(InputError, match="rows that lack b"):
            tabular.attack(
                model, rows.assign(b=[1, None]), [0, 1], tabular.Schema(dict.fromkeys("ab", OPEN)), 1
            )


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_defined_feature_is_free_where_its_formula_lacks_a_value(norm):
    schema = tabular.Schema({"a": OPEN | {"mutable": False}, "b": OPEN}, ["b == 2 * a"])
    rows = pd.DataFrame({"a": [1, np.nan], "b": 2})
    result = tabular.attack(lambda x: x[:, 1] - 2.95, rows, [0, 0], schema, 1, norm=norm)
    assert result.table["status"].tolist() == ["not_broken", "broken"]
