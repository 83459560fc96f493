"""A model gets its inputs as it was trained on them. The truth is its own output on the owner's DataFrame."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

from advbook import audits, tabular
from advbook.audits.classifier.categories import as_listed
from advbook.audits.classifier.dataset import dataset_of
from advbook.audits.classifier.model import restricted_to
from advbook.core.errors import InputError
from advbook.tabular.victims import victim_of

audit_classifier = partial(audits.audit_classifier, advice=False)
RANDOM, COUNT = np.random.default_rng(0), 400
ROWS = pd.DataFrame(
    {
        "net pay": RANDOM.normal(size=COUNT).round(3),
        "kids": RANDOM.integers(0, 2, COUNT),
        "the term": RANDOM.choice([12, 36, 60], COUNT),
        "job": RANDOM.choice([" Clerk", " cook", " nurse", " pilot"], COUNT).astype(object),
        "home": RANDOM.choice(["own  ", "rent "], COUNT).astype(object),
    }
)
RISK = ROWS["net pay"] + 2 * (ROWS["the term"] == 36) - 2 * ROWS["job"].isin([" cook", " pilot"])
LABELS = (RISK + 2 * (ROWS["home"] == "own  ") - ROWS["kids"] > 0).astype(int)
CODED = ["the term", "job", "home"]
# The codes are in no order that could be guessed from a file.
NATIVE = ROWS.astype({name: pd.CategoricalDtype(sorted(set(ROWS[name]), reverse=True)) for name in CODED})
FEATURES = {
    "net pay": {"type": "real", "min": -9, "max": 9, "scale": 1},
    "kids": {"type": "integer", "min": 0, "max": 1},
    "the term": {"type": "integer", "min": 12, "max": 60},
    "job": {"type": "category", "values": ["clerk", "cook", "nurse", "pilot"]},
    "home": {"type": "category", "values": ["own  ", "rent "]},
}


def linear(unknown="ignore", *before):
    encoder = make_pipeline(*before, OneHotEncoder(handle_unknown=unknown))
    return make_pipeline(
        make_column_transformer((encoder, CODED), remainder=StandardScaler()), LogisticRegression()
    )


def lightgbm():
    return LGBMClassifier(n_estimators=15, min_child_samples=5, min_data_per_group=5, verbose=-1, n_jobs=1)


def xgboost():
    return XGBClassifier(n_estimators=15, enable_categorical=True, n_jobs=1)


def catboost(**settings):
    return CatBoostClassifier(
        40, cat_features=CODED, verbose=0, thread_count=1, allow_writing_files=False, **settings
    )


class Opaque:
    """A user's wrapper, which shows nothing of the model inside."""

    def __init__(self, model):
        self.model = model

    def fit(self, rows, labels):
        self.predict_proba = self.model.fit(rows, labels).predict_proba
        return self


def passing():
    scaler = make_column_transformer((StandardScaler(), ["net pay"]), remainder="passthrough")
    return make_pipeline(scaler.set_output(transform="pandas"), lightgbm())


def ordinal():
    encoder = make_column_transformer((OrdinalEncoder(), slice(2, 5)), remainder="passthrough")
    return make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=10, categorical_features=[0, 1, 2]))


MODELS = {
    "one-hot": (linear, ROWS),
    "strict one-hot after an imputer": (
        lambda: linear("error", SimpleImputer(strategy="most_frequent")),
        ROWS,
    ),
    "ordinal": (ordinal, ROWS),
    "histogram": (
        lambda: HistGradientBoostingClassifier(max_iter=10, categorical_features="from_dtype"),
        NATIVE,
    ),
    "lightgbm": (lightgbm, NATIVE),
    "lightgbm, ordered": (lightgbm, NATIVE.assign(**{"the term": NATIVE["the term"].cat.as_ordered()})),
    "lightgbm in a pipeline": (passing, NATIVE),
    "lightgbm, calibrated": (lambda: CalibratedClassifierCV(lightgbm(), cv=2), NATIVE),
    "xgboost": (xgboost, NATIVE),
    "voting": (lambda: VotingClassifier([("a", lightgbm()), ("b", xgboost())], voting="soft"), NATIVE),
    "catboost": (catboost, ROWS),
    "catboost, one-hot": (lambda: catboost(one_hot_max_size=10), ROWS),
    "catboost, thresholded": (
        lambda: FixedThresholdClassifier(FrozenEstimator(catboost().fit(ROWS, LABELS)), threshold=0.3),
        ROWS,
    ),
}


@pytest.fixture
def file(tmp_path):
    def written(rows):
        rows.assign(y=LABELS).iloc[:, ::-1].to_csv(path := tmp_path / "rows.csv", index=False)
        return path

    return written


def outputs(model, data, schema=None):
    """The probabilities that an audit sees for the rows of `data`."""
    case = restricted_to(dataset_of(data, "y", schema, model, None), model, "cpu")
    with victim_of(model, case.schema, case.rows, "cpu") as victim:
        return victim.outputs(case.schema.encode(case.rows, torch.float64)).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_a_file_reaches_the_model_as_its_own_frame_does(name, file):
    make, rows = MODELS[name]
    model, some = make().fit(rows, LABELS), (ROWS["job"] != " cook") & (ROWS["the term"] != 12)
    expected = model.predict_proba(rows[some])
    assert outputs(model, file(ROWS[some])) == pytest.approx(expected)
    assert outputs(model, rows[some].assign(y=LABELS)) == pytest.approx(expected)
    if name != "catboost, one-hot":
        features = FEATURES | {"job": {"type": "category", "values": [" clerk", " nurse", " pilot"]}}
        assert outputs(model, file(ROWS[some]), tabular.Schema(features)) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["one-hot", "lightgbm", "xgboost", "catboost"])
def test_the_examples_of_an_audit_replay_on_the_owners_model(name, file):
    make, rows = MODELS[name]
    model = make().fit(rows, LABELS)
    found = audit_classifier(file(ROWS), "y", model=model, budget=1.5, epsilons=[1.5], rows=20, device="cpu")
    assert found.quality.accuracy == (model.predict(rows) == LABELS).mean()
    examples = found.result.adversarial(1.5)
    broken = found.result.table.query("epsilon == 1.5 and status == 'broken'")["row"]
    replayed = model.predict(examples.loc[broken].astype(rows.dtypes))
    assert len(broken) > 10 and (replayed != found.dataset.labels[broken]).all()
    assert set(examples["the term"]) <= {12, 36, 60}


@pytest.mark.parametrize("kind", ["integer", "real"])
@pytest.mark.parametrize("unknown", ["error", "ignore"])
def test_a_number_that_the_model_encodes_keeps_to_its_values(kind, unknown):
    model, rows, labels = linear(unknown).fit(ROWS, LABELS), ROWS[:40], LABELS[:40]
    features = {name: f | {"mutable": False} for name, f in FEATURES.items()}
    features |= {"the term": FEATURES["the term"] | {"type": kind}}
    features["job"] |= {"values": sorted(set(ROWS["job"]))}
    result = tabular.attack(model, rows, labels, tabular.Schema(features), [0.4, 0.6])
    for budget in result.epsilons:
        robust = [
            (model.predict(rows.assign(**{"the term": term})) == labels)
            | ((rows["the term"] - term).abs() > 48 * budget)
            for term in (12, 36, 60)
        ]
        assert result.robust_accuracy[budget] == np.all(robust, 0).mean()
        assert set(result.adversarial(budget)["the term"]) <= {12, 36, 60}
    assert result.robust_accuracy[0.6] < result.robust_accuracy[0.4]


def test_an_example_has_the_very_code_and_a_missing_code_stays_missing():
    class Rounding:
        needs_gradients = False

        def run(self, search):
            search.found[:, 2] = search.found[:, 2] * 0 + 36 + 1e-13
            search.broken[:] = True

    rows = ROWS.assign(**{"the term": ROWS["the term"].mask(ROWS.index % 5 == 0)})
    model = linear("error").fit(rows, LABELS)
    term = FEATURES["the term"] | {"type": "real", "nullable": True}
    schema = tabular.Schema(FEATURES | {"the term": term})
    result = tabular.attack(model, as_listed(rows, schema), LABELS, schema, 1, method=Rounding())
    assert result.counts.loc[1, "broken"] > 10 and result.counts.loc[1, "invalid_input"] == 0
    assert set(result.adversarial(1)["the term"].dropna()) == {12, 36, 60}


@pytest.mark.parametrize("name", ["one-hot", "histogram", "lightgbm", "xgboost", "catboost"])
@pytest.mark.parametrize(("column", "value"), [("job", " baker"), ("the term", 48)])
def test_a_value_that_the_model_does_not_know_is_left_out(name, column, value, file):
    make, rows = MODELS[name]
    model, odd = make().fit(rows, LABELS), ROWS.assign(**{column: ROWS[column].mask(ROWS.index == 7, value)})
    features = FEATURES | {"job": {"type": "category", "values": sorted(set(odd["job"]))}}
    for schema in (None, tabular.Schema(features)):
        case = restricted_to(dataset_of(file(odd), "y", schema, model, None), model, "cpu")
        assert case.schema.violations(case.rows).any(axis=1).loc[lambda bad: bad].index.tolist() == [9]
        assert f"values of {column}: {value!r}." in case.notes[-1]
    with pytest.raises(InputError, match=f"not know the value {value!r} of {column}"):
        tabular.attack(model, odd, LABELS, tabular.Schema(features), 0.1)


@pytest.mark.parametrize("unknown", ["error", "ignore"])
@pytest.mark.parametrize("stripped", [False, True])
def test_a_model_that_lists_no_values_gets_the_padding_that_it_responds_to(unknown, stripped, file):
    rows = ROWS.assign(**{name: ROWS[name].str.strip() for name in ("job", "home") if stripped})
    model = Opaque(linear(unknown)).fit(rows, LABELS)
    assert outputs(model, file(ROWS)) == pytest.approx(model.predict_proba(rows))
    if not stripped:
        with pytest.raises(InputError, match=r"Write them so in the schema, in quotes, such as ' \w+'"):
            outputs(model, file(ROWS), tabular.Schema(FEATURES))


@pytest.mark.parametrize("written", [np.nan, "NA"])
@pytest.mark.parametrize(
    ("make", "blank", "dtype"),
    [
        (linear, np.nan, object),
        (linear, None, object),
        (linear, "", object),
        (lambda: linear("error", SimpleImputer(strategy="constant", fill_value="gap")), np.nan, object),
        (lambda: linear("error", SimpleImputer(missing_values=None, strategy="constant")), None, object),
        (lambda: linear("error", SimpleImputer(missing_values="?", strategy="most_frequent")), "?", object),
        (lightgbm, np.nan, "category"),
        (xgboost, np.nan, "category"),
        (catboost, "nan", object),
    ],
)
def test_a_gap_is_spelt_as_the_model_knows_it(make, blank, dtype, written, file):
    def lacking(blank):
        return ROWS.assign(
            job=pd.Series([blank if job == " cook" else job for job in ROWS["job"]], dtype=object)
        )

    rows = lacking(blank).astype({"job": dtype, "home": dtype})
    model = make().fit(rows, LABELS)
    assert outputs(model, file(lacking(written))) == pytest.approx(model.predict_proba(rows))


def test_lightgbm_keeps_to_integer_codes_that_are_declared_categories(file):
    rows = NATIVE.assign(**{"the term": ROWS["the term"]})
    model = lightgbm().fit(rows, LABELS, categorical_feature=[2, 3, 4])
    assert outputs(model, file(ROWS)) == pytest.approx(model.predict_proba(rows))
    case = restricted_to(dataset_of(file(ROWS), "y", tabular.Schema(FEATURES), model, None), model, "cpu")
    assert [rule.text for rule in case.schema.rules] == ['feature("the term") in [12, 36, 60]']


@pytest.mark.parametrize(
    "labels", [LABELS == 1, ROWS["kids"] + LABELS], ids=["truth values", "three classes"]
)
def test_a_catboost_model_from_its_file_is_judged_by_its_predict(labels, tmp_path):
    catboost().fit(ROWS, labels).save_model(path := str(tmp_path / "model"))
    model, schema = CatBoostClassifier().load_model(path), tabular.Schema(FEATURES)
    result = tabular.attack(model, as_listed(ROWS, schema), labels, schema, 0)
    assert result.robust_accuracy[0] == (model.predict(ROWS).ravel().astype(str) == labels.astype(str)).mean()


@pytest.mark.parametrize("schema", [None, tabular.Schema(FEATURES)], ids=["drafted", "given"])
def test_a_parquet_file_with_categories_and_a_missing_code_is_audited(schema, tmp_path):
    rows = NATIVE.assign(**{"the term": NATIVE["the term"].mask(ROWS.index % 9 == 0)})
    model = lightgbm().fit(rows, LABELS)
    rows.assign(y=LABELS).to_parquet(path := tmp_path / "rows.parquet")
    found = audit_classifier(path, "y", schema=schema, model=model, epsilons=[0.5], rows=10, device="cpu")
    valid = rows["the term"].notna() | (schema is None)
    assert found.quality.accuracy == (model.predict(rows) == LABELS)[valid].mean()


def test_values_that_differ_only_in_padding_or_look_like_numbers_stay_apart(file):
    rows = ROWS.assign(job=ROWS["job"].replace({" nurse": "cook"}), home=[*map(str, range(19)), "more"] * 20)
    model = linear("error").fit(rows, LABELS)
    assert outputs(model, file(rows)) == pytest.approx(model.predict_proba(rows))


def test_xgboost_without_a_list_of_its_categories_gets_the_codes_of_pandas(file):
    rows = ROWS.astype(dict.fromkeys(CODED, "category"))
    model = xgboost().fit(rows, LABELS)
    expected, stored = model.predict_proba(rows), json.loads(model.get_booster().save_raw("json"))
    stored["learner"]["gradient_booster"]["model"].pop("cats", None)  # as versions before 3.1 save it
    model.get_booster().load_model(bytearray(json.dumps(stored), "utf-8"))
    assert outputs(model, file(ROWS)) == pytest.approx(expected)
    case = audit_classifier(file(ROWS), "y", model=model, rows=1, epsilons=[0.5]).dataset
    assert "follow this order: 12, 36, 60." in case.notes[0]
    with pytest.raises(InputError, match="values of job, but stores no list"):
        outputs(model, file(ROWS[ROWS["job"] > " cook"]))


def test_xgboost_takes_categories_that_are_not_ascii(file):
    rows = ROWS.replace({" cook": "pâtissière"}).astype(dict.fromkeys(CODED, "category"))
    model = xgboost().fit(rows, LABELS)
    assert outputs(model, file(rows)) == pytest.approx(model.predict_proba(rows))


@pytest.mark.parametrize("drafted", [True, False])
def test_rows_with_unknown_values_are_counted_unless_they_are_most(drafted):
    model = LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(NATIVE, LABELS)
    rows, jobs = ROWS.assign(y=LABELS), ["baker", "smith", "tailor"]
    rows.loc[:2, "job"] = jobs
    job = {"type": "category", "values": [*FEATURES["job"]["values"], *jobs]}
    options = {"model": model, "schema": None if drafted else tabular.Schema(FEATURES | {"job": job})}
    found = audit_classifier(rows, "y", **options, rows=2, budget=9, epsilons=[9])
    assert found.invalid["row"].tolist() == [0, 1, 2] and "3 of the 400 rows" in found.verdict
    assert "'baker', 'smith', 'tailor'." in found.dataset.notes[-1]
    rows.loc[3:300, "job"] = "baker"
    with pytest.raises(InputError, match=r"'baker'.*'smith', 'tailor'\."):
        audit_classifier(rows, "y", **options)


@pytest.mark.parametrize("one_hot", [2, 10])
@pytest.mark.parametrize("codes", [["01", "02", "03", "04"], ["01", "02", "1", "10"], ["7", "B", "8", "9"]])
def test_catboost_gets_codes_that_are_text_as_text(codes, one_hot, file):
    rows = ROWS.assign(job=ROWS["job"].map(dict(zip(sorted(set(ROWS["job"])), codes, strict=True))))
    model = catboost(one_hot_max_size=one_hot).fit(rows, LABELS)
    assert outputs(model, file(rows)) == pytest.approx(model.predict_proba(rows))
