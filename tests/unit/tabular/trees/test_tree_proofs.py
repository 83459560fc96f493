"""Proofs for tree ensembles, against every row of a small table."""

import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular.trees import libraries
from tabular_checks import false_successes, faults

KINDS = ["car", "house", "école"]
FEATURES = {
    "x": {"type": "real", "min": -2, "max": 2, "nullable": True},
    "a": {"type": "integer", "min": 0, "max": 6, "scale": 5},
    "b": {"type": "integer", "min": 1, "max": 6, "scale": 7},
    "ratio": {"type": "real", "min": 0, "max": 1.2, "scale": 1.9},
    "kind": {"type": "category", "values": KINDS, "scale": 4},
    "fixed": {"type": "integer", "min": 0, "max": 1, "mutable": False},
}
SCHEMA = tabular.Schema(FEATURES, ["ratio == a / b", "a <= b", "implies(kind == 'house', a > 1)"])
NUMBERS, BUDGETS = ["x", "a", "b", "ratio", "fixed"], [0.11, 0.17, 0.27, 0.43]


def table(xs):
    rows = pd.DataFrame(
        product(xs, range(7), range(1, 7), KINDS, (0, 1)), columns=["x", "a", "b", "kind", "fixed"]
    )
    rows = rows.assign(ratio=rows["a"] / rows["b"]).query("a <= b and (kind != 'house' or a > 1)")
    return rows[list(FEATURES)].astype({"kind": "category"}).reset_index(drop=True)


ROWS = table([-2, -1, 0, 1, 2, np.nan])
# The models split x at whole numbers and halves, so these are the nearest values of all their leaves.
EVERY = table(
    [*(x + d for x in np.arange(-2, 2.5, 0.5) for d in (-1e-5, 0, 1e-5) if abs(x + d) <= 2), np.nan]
)


def labels_of(classes):
    risk = np.sin(2 * ROWS["x"].fillna(0.7)) + 2 * ROWS["ratio"] - ROWS["b"] % 2 + ROWS["fixed"] / 2
    risk += (ROWS["kind"] == "house") + np.random.default_rng(0).normal(0, 0.4, len(ROWS))
    return pd.qcut(risk, classes, labels=False)


def encoded(model, scaler=preprocessing.StandardScaler, impute=False, **options):
    steps = [SimpleImputer(add_indicator=True)] * impute + [scaler()]
    parts = (make_pipeline(*steps), NUMBERS), (preprocessing.OneHotEncoder(), ["kind"])
    return make_pipeline(make_column_transformer(*parts, **options), model)


def xgb(kind=XGBClassifier, **options):
    return kind(
        n_estimators=8, max_depth=3, enable_categorical=True, max_cat_to_onehot=1, n_jobs=1, **options
    )


def lgbm(**options):
    return LGBMClassifier(n_estimators=8, num_leaves=8, learning_rate=0.4, n_jobs=1, verbose=-1, **options)


def forest(kind=ensemble.RandomForestClassifier, **options):
    return kind(6, random_state=0, **options)


def boosting(**options):
    return ensemble.GradientBoostingClassifier(n_estimators=8, learning_rate=0.4, random_state=0, **options)


def histograms():
    return ensemble.HistGradientBoostingClassifier(max_iter=8, max_depth=3, learning_rate=0.4)


# The model, its number of classes, and a cutoff.
MODELS = {
    "tree": (encoded(DecisionTreeClassifier(max_depth=6, random_state=0)), 3, None),
    "forest with tied votes": (encoded(forest(), preprocessing.MinMaxScaler), 2, None),
    "forest with a cutoff": (encoded(forest(max_depth=4), preprocessing.RobustScaler), 2, 0.7),
    "boosting": (encoded(boosting(), impute=True), 3, None),
    "boosting, exponential": (encoded(boosting(loss="exponential"), impute=True), 2, 0.3),
    "histograms": (histograms(), 3, None),
    "histograms with a threshold": (
        FixedThresholdClassifier(histograms(), threshold=0.7, pos_label=0),
        2,
        None,
    ),
    "xgboost": (xgb(), 3, None),
    "xgboost, dart": (xgb(booster="dart", rate_drop=0.3), 2, 0.8),
    "xgboost, forest": (xgb(XGBRFClassifier, missing=1), 2, None),
    "xgboost, sparse": (encoded(xgb(), preprocessing.MaxAbsScaler, sparse_threshold=1), 2, None),
    "lightgbm": (lgbm(), 3, None),
    "lightgbm with a cutoff": (lgbm(sigmoid=0.7), 2, 0.4),
    "lightgbm, forest": (lgbm(boosting_type="rf", subsample=0.5, subsample_freq=1), 3, None),
    "lightgbm, searched": (GridSearchCV(encoded(lgbm()), {}, cv=2), 2, None),
}


def distances(row, norm):
    """From `row` to every row, or infinity where no attacker may go."""
    changes = [(EVERY[name] - row[name]).fillna(0) / SCHEMA.features[name].unit for name in NUMBERS]
    sizes = np.linalg.norm(
        [*changes, *[(EVERY["kind"] != row["kind"]) / 4] * 2], 2 if norm == "l2" else np.inf, 0
    )
    return np.where(
        (EVERY["fixed"] == row["fixed"]) & (EVERY["x"].isna() == pd.isna(row["x"])), sizes, np.inf
    )


def least_changes(decide, rows, norm):
    """By brute force, the distance from each row to the nearest that gets another class."""
    pairs, decided = zip(rows.to_dict("records"), decide(rows), strict=True), decide(EVERY)
    return np.array([distances(row, norm)[decided != label].min(initial=np.inf) for row, label in pairs])


def fitted(name, count=6):
    model, classes, cutoff = MODELS[name]
    model.fit(ROWS, labels_of(classes))
    decide = (lambda x: (model.predict_proba(x)[:, 1] >= cutoff) * 1) if cutoff else model.predict
    return model, decide, ROWS.sample(count, random_state=len(name)), cutoff


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(("name", "norm"), [(name, ("l2", "linf")[k % 2]) for k, name in enumerate(MODELS)])
def test_the_solver_agrees_with_brute_force(name, norm):
    model, decide, rows, cutoff = fitted(name)
    labels, least = decide(rows), least_changes(decide, rows, norm)
    result = tabular.prove(model, rows, labels, SCHEMA, BUDGETS, norm=norm, first=None, cutoff=cutoff)
    expected = np.where(np.less_equal.outer(least, BUDGETS).T.ravel(), "broken", "proved_safe")
    assert result.table["status"].tolist() == expected.tolist()
    assert set(expected) == {"broken", "proved_safe"}
    assert false_successes(result, decide, labels, BUDGETS[-1], norm) == []


LINE = tabular.Schema({"x": {"type": "real", "min": -1, "max": 1, "scale": 1}})


def last_float(holds, low, high):
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("model", [DecisionTreeClassifier(), histograms(), xgb(), lgbm()], ids=type)
def test_a_threshold_is_read_to_the_last_float(model, scaled):
    rows = pd.DataFrame({"x": [0.1, 0.3, 0.7] * 30})
    model = (make_pipeline(preprocessing.StandardScaler(), model) if scaled else model).fit(
        rows, rows["x"] > 0.2
    )
    last = last_float(lambda x: not model.predict(pd.DataFrame({"x": [x]}))[0], 0.1, 0.3)
    for bound, status in ((last, "proved_safe"), (np.nextafter(last, 1), "broken")):
        schema = tabular.Schema({"x": {"type": "real", "min": 0, "max": float(bound)}})
        result = tabular.prove(model, rows[:1], [False], schema, 1, first=None)
        assert result.table["status"].tolist() == [status]


@pytest.mark.filterwarnings("ignore")
def test_only_the_trees_before_an_early_stop_count():
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 200)})
    held_out = {"eval_set": [(rows, rows["x"] < 0.5)]}
    for model, options in (
        (xgb(early_stopping_rounds=3), {"verbose": False}),
        (lgbm(), {"callbacks": [early_stopping(3, verbose=False)]}),
    ):
        model.fit(rows, rows["x"] > 0, **held_out, **options)
        result = tabular.prove(model, rows[:1], [False], LINE, [0.5, 1.5], first=None)
        assert result.table["status"].tolist() == ["proved_safe", "broken"]


@pytest.mark.parametrize("model", [encoded(forest()), histograms().set_params(categorical_features=["x"])])
def test_a_number_that_the_model_takes_for_a_category(model):
    rows = pd.DataFrame({"x": [0, 2, 3, 7, 9] * 30})
    model = make_pipeline(preprocessing.OneHotEncoder(), model[-1]) if hasattr(model, "steps") else model
    model.fit(rows, rows["x"].isin([0, 7]))
    schema = tabular.Schema({"x": {"type": "integer", "min": 0, "max": 9, "scale": 1}})
    result = tabular.prove(model, rows[2:3], [False], schema, [2.5, 3], first=None)
    assert result.table["status"].tolist() == ["proved_safe", "broken"]
    assert result.adversarial(3)["x"].tolist() == [0]


def test_a_code_that_no_split_lists_is_tried_whatever_the_other_rows():
    rows = pd.DataFrame({"x": list(range(10)) * 30})
    model = XGBClassifier(n_estimators=2, feature_types=["c"], enable_categorical=True, max_cat_to_onehot=1)
    model.fit(rows, rows["x"].between(2, 4))
    schema = tabular.Schema({"x": {"type": "integer", "min": 0, "max": 9, "scale": 1}})
    result = tabular.prove(model, rows.iloc[[1, 5, 6]], [0, 0, 0], schema, 1)
    assert result.table["status"].tolist() == ["broken", "broken", "proved_safe"]


@pytest.mark.parametrize("model", [histograms(), lgbm()], ids=type)
def test_a_threshold_exactly_at_a_limit_is_not_crossed(model):
    rows = pd.DataFrame({"x": [50_000.0, 60_000.0] * 30})
    model.fit(rows, rows["x"] > 55_000)
    schema = tabular.Schema({"x": {"type": "real", "min": 0, "max": 1e5, "max_change": 5000}})
    result = tabular.prove(model, rows[:2], [False, True], schema, 1)
    assert result.table["status"].tolist() == ["proved_safe", "broken"]


@pytest.mark.parametrize(
    "rule", ["fee == (x if kind == 'a' else x + 1)", "implies(kind == 'a', fee <= 0.5) and fee >= x"]
)
def test_a_rule_on_a_category_that_the_trees_ignore_leaves_no_row_undecided(rule):
    rows = pd.DataFrame({"kind": "a", "x": 0.5, "fee": [0.5, 1.5] * 30})
    model = DecisionTreeClassifier().fit(rows[["x", "fee"]], rows["fee"] > 1)
    real = {"type": "real", "min": 0, "max": 2, "scale": 10}
    kind = {"type": "category", "values": ["a", "b"]}
    features = {"kind": kind, "x": real | {"mutable": False}, "fee": real}
    for more, status in (([], "broken"), (["implies(kind == 'b', x > 1)"], "proved_safe")):
        result = tabular.prove(
            model, rows[:1], [False], tabular.Schema(features, [rule, *more]), 1, first=None
        )
        assert result.table["status"].tolist() == [status]


class OwnTree(DecisionTreeClassifier):
    pass


def after(*steps):
    return make_pipeline(*steps, DecisionTreeClassifier())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LogisticRegression(), "is a LogisticRegression"),
        (ensemble.AdaBoostClassifier(n_estimators=2), "is a AdaBoostClassifier"),
        (OwnTree(), "OwnTree with code of its own"),
        (after(preprocessing.PolynomialFeatures()), "the step PolynomialFeatures"),
        (after(preprocessing.FunctionTransformer(np.abs)), "the step FunctionTransformer"),
        (after(SimpleImputer(missing_values=0)), "singles out values of x"),
        (after(preprocessing.StandardScaler(), preprocessing.OneHotEncoder()), "singles out values of x"),
        (after(preprocessing.StandardScaler()), "scales x in float32"),
        (boosting(init=LogisticRegression()), "Custom init"),
        (XGBClassifier(booster="gblinear"), "gblinear"),
        (xgb(objective="binary:hinge"), "binary:hinge"),
        (lgbm(linear_tree=True), "linear_tree"),
        (lgbm(zero_as_missing=True), "zero_as_missing"),
    ],
)
def test_any_other_model_is_refused_by_name(model, cause):
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 100)}, dtype="float32" if "float32" in cause else float)
    model.fit(rows, rows["x"] > 0)
    with pytest.raises(InputError, match=cause):
        tabular.prove(model, rows[:1], model.predict(rows[:1]), LINE, 0.1)


def test_trees_that_are_misread_are_refused(monkeypatch):
    rows = pd.DataFrame({"x": np.linspace(-1, 1, 100)})
    monkeypatch.setattr(libraries, "_LESS", -1)  # XGBoost's < is read as <=
    with pytest.raises(InputError, match="other outputs"):
        tabular.prove(xgb().fit(rows, rows["x"] > 0), rows[:1], [0], LINE, 0.1)


def test_a_network_has_no_proof_in_l2():
    with pytest.raises(InputError, match="needs a tree ensemble"):
        tabular.prove(lambda x: 3 * x, pd.DataFrame({"x": [-1.0]}), [0], LINE, 0.1, norm="l2")


def test_a_row_that_the_solver_has_no_time_for_is_undecided():
    model, decide, rows, _ = fitted("xgboost", 20)
    least = least_changes(decide, rows, "linf")
    status = tabular.prove(model, rows, decide(rows), SCHEMA, 0.17, seconds=1e-9, first="corners").table[
        "status"
    ]
    assert not (status[least <= 0.17] == "proved_safe").any()
    assert (status == "undecided").any()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_smallest_change_lies_between_its_bounds(norm):
    model, decide, rows, _ = fitted("xgboost", 3)
    labels, least = decide(rows), least_changes(decide, rows, norm)
    found = tabular.smallest_changes(model, rows, labels, SCHEMA, norm=norm, precision=0.05)
    lower, upper = found.table["lower"], found.table["upper"]
    assert (lower < least).all() and (least < upper + 1e-5).all()
    assert (upper <= np.maximum(1.05 * lower, 1e-9)).all()
    assert (decide(found.adversarial) != labels).all()
    pairs = zip(rows.to_dict("records"), found.adversarial.to_dict("records"), upper, strict=True)
    assert not any(faults(SCHEMA.to_dict(), *pair, norm) for pair in pairs)


def test_the_smallest_change_of_a_row_that_has_none():
    rows = pd.DataFrame({"x": [-0.5, 0.5, 0.5, 7], "y": [0, 0, 1, 1]}, index=list("abbd"))
    schema = tabular.Schema({**LINE.features, "y": {"type": "integer", "min": 0, "max": 1, "mutable": False}})
    model = DecisionTreeClassifier().fit(rows, rows["y"])
    for limit, lower in ((None, np.inf), (0.2, 0.2)):
        table = tabular.smallest_changes(model, rows, [0, 1, 1, 1], schema, limit=limit).table
        assert table["status"].tolist() == ["proved_safe", "misclassified", "proved_safe", "invalid_input"]
        np.testing.assert_array_equal(
            table[["lower", "upper"]].T, [[lower, 0, lower, np.nan], [np.inf, 0, np.inf, np.nan]]
        )


def test_the_smallest_change_for_a_network():
    found = tabular.smallest_changes(
        lambda x: 3 * x, pd.DataFrame({"x": [-0.4]}), [0], LINE, first=None
    ).table
    assert 0.396 <= found["lower"][0] <= 0.4 <= found["upper"][0] <= 0.404


@pytest.mark.parametrize(("name", "norm"), [("histograms", "l2"), ("xgboost", "linf")])
def test_the_default_attack_finds_what_brute_force_does_from_the_thresholds(name, norm, monkeypatch):
    model, decide, rows, _ = fitted(name, 12)
    monkeypatch.setattr(tabular.Auto, "_query", lambda *_: None)
    status = tabular.attack(model, rows, decide(rows), SCHEMA, 0.27, norm=norm).table["status"]
    assert (status == "broken").tolist() == (least_changes(decide, rows, norm) <= 0.27).tolist()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_annealing_alone_finds_what_the_solver_does_and_no_query_breaks_a_proved_row(norm, monkeypatch):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(0, 1, (1000, 8))).add_prefix("x")
    schema = tabular.Schema({name: {"type": "real", "min": 0, "max": 1} for name in rows})
    model = xgb().set_params(n_estimators=30).fit(rows, np.sin(9 * rows).sum(axis=1) > 1)
    case = model, rows[:20], model.predict(rows[:20]), schema, 0.06
    exact = tabular.prove(*case, norm=norm, first=None).table["status"]
    assert set(exact) == {"broken", "proved_safe"}
    queried = tabular.attack(*case, norm=norm, method="corners").table["status"]
    assert (exact[queried == "broken"] == "broken").all()
    monkeypatch.setattr(tabular.Auto, "_query", lambda *_: None)
    monkeypatch.setattr("advbook.tabular.methods.auto.solve", lambda *_: None)
    assert (tabular.attack(*case, norm=norm).table["status"] == "broken").equals(exact == "broken")


def test_without_treelite_the_attack_queries_and_a_proof_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "treelite", None)
    rows = pd.DataFrame({"x": [-0.5, 0.5]})
    case = DecisionTreeClassifier().fit(rows, [0, 1]), rows, [0, 1], LINE, 0.6
    assert tabular.attack(*case).robust_accuracy.item() == 0
    with pytest.raises(InputError, match=r"advbook\[trees\]"):
        tabular.prove(*case)


REGRESSORS = {
    "tree": encoded(DecisionTreeRegressor(max_depth=5, random_state=0)),
    "forest": encoded(forest(ensemble.RandomForestRegressor, max_depth=3)),
    "boosting": encoded(ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0), impute=True),
    "histograms": ensemble.HistGradientBoostingRegressor(loss="gamma", max_iter=5, max_depth=3),
    "xgboost": xgb(XGBRegressor, objective="count:poisson"),
    "lightgbm": LGBMRegressor(n_estimators=5, num_leaves=8, n_jobs=1, verbose=-1),
}


@pytest.mark.parametrize(("name", "sign"), [(name, (-1) ** k) for k, name in enumerate(REGRESSORS)])
def test_the_largest_shift_of_a_regressor_lies_between_its_bounds(name, sign):
    model, rows = REGRESSORS[name].fit(ROWS, 100 + 50 * labels_of(10)), ROWS.sample(2, random_state=3)
    options = {"direction": "up" if sign > 0 else "down", "norm": "linf", "precision": 0.1}
    found = tabular.largest_shifts(model, rows, SCHEMA, 0.27, prove=True, **options)
    shifts = sign * (model.predict(EVERY).astype(float) - model.predict(rows)[:, None])
    largest = np.array(
        [
            shift[distances(row, "linf") <= 0.27].max()
            for shift, row in zip(shifts, rows.to_dict("records"), strict=True)
        ]
    )
    lower, upper = found.table["lower"], found.table["upper"]
    assert largest.any() and (lower <= largest + 1e-9).all() and (largest <= upper).all()
    assert (upper <= 1.1 * lower + 1e-3).all()
    np.testing.assert_allclose(model.predict(found.adversarial), found.table["prediction"] + sign * lower)


@pytest.mark.parametrize(("norm", "most", "first"), [("l2", 1, None), ("linf", 2, None), ("l2", 2, "auto")])
def test_a_proof_keeps_the_limits_on_a_change(norm, most, first):
    model, decide, rows, _ = fitted("xgboost", 12)
    limited = {"x": {"max_change": 1}, "a": {"direction": "down"}, "b": {"max_share": 0.4}}
    features = {name: feature | limited.get(name, {}) for name, feature in FEATURES.items()}
    schema, labels = tabular.Schema(features, SCHEMA.to_dict()["constraints"], most), decide(rows)
    decided, expected = decide(EVERY), []
    for row, label in zip(rows.to_dict("records"), labels, strict=True):
        x, a, b = ((EVERY[name] - row[name]).fillna(0) for name in "xab")
        count = np.sum([x != 0, a != 0, b != 0, EVERY["kind"] != row["kind"]], 0)
        kept = (x.abs() <= 1) & (a <= 0) & (b.abs() <= 0.4 * row["b"]) & (count <= most)
        broken = (kept & (distances(row, norm) <= 0.43) & (decided != label)).any()
        expected.append("broken" if broken else "proved_safe")
    result = tabular.prove(model, rows, labels, schema, 0.43, norm=norm, first=first)
    assert result.table["status"].tolist() == expected and len(set(expected)) == 2
    assert false_successes(result, decide, labels, 0.43, norm) == []
