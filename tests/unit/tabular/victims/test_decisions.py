"""A classifier is judged by what its owner's call returns."""

import numpy as np
import pandas as pd
import pytest
import torch
from catboost import CatBoostClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from advbook import tabular
from advbook.audits import audit_classifier
from advbook.core.errors import InputError
from advbook.tabular.victims import victim_of

pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*deprecated:FutureWarning")

SCHEMA = tabular.Schema({name: {"type": "real", "min": -5, "max": 5, "scale": 1} for name in "ab"})
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(200, 2)), columns=["a", "b"])
LABELS = np.where(ROWS["a"] - ROWS["b"] / 2 + RANDOM.normal(size=200) > 0.5, "yes", "no")
MANY = RANDOM.integers(0, 4, 200)  # noise, on which the votes of pairs often tie
POINTS = pd.DataFrame(RANDOM.uniform(-3, 3, (3000, 2)), columns=["a", "b"])


def fixed(threshold=0.8, model=None, **settings):
    return FixedThresholdClassifier(model or LogisticRegression(), threshold=threshold, **settings)


def cat_with_threshold():
    model = CatBoostClassifier(20, verbose=0, thread_count=1, allow_writing_files=False).fit(ROWS, LABELS)
    model.set_probability_threshold(0.7)
    return FrozenEstimator(model)


def decisions(model, cutoff=None):
    """The classes of `POINTS` by the scores, and by the victim's `predict`."""
    with victim_of(model, SCHEMA, ROWS, "cpu", cutoff) as victim:
        victim.examine(SCHEMA.encode(ROWS[:2], torch.float64))
        points, classes = SCHEMA.encode(POINTS, torch.float64), np.array(victim.classes)
        return classes[victim(points).argmax(1)], classes[victim.predict(points)]


MODELS = {
    "fixed": fixed,
    "first class positive": lambda: fixed(pos_label="no"),
    "margin": lambda: fixed(0.7, response_method="decision_function"),
    "margin of the first class": lambda: fixed(0.7, LinearSVC(), pos_label="no"),
    "ties": lambda: fixed(0.75, KNeighborsClassifier(4)),
    "ties to the first class": lambda: fixed(0.75, KNeighborsClassifier(4), pos_label="no"),
    "ties at a half": lambda: fixed("auto", KNeighborsClassifier(4)),
    "ties at one": lambda: fixed(1.0, KNeighborsClassifier(4)),
    "tuned": lambda: TunedThresholdClassifierCV(LogisticRegression(), cv=2),
    "tuned for the first class": lambda: TunedThresholdClassifierCV(
        LogisticRegression(), scoring=make_scorer(f1_score, pos_label="no"), cv=2
    ),
    "pipeline": lambda: make_pipeline(StandardScaler(), fixed()),
    "search": lambda: GridSearchCV(
        make_pipeline(fixed()), {"fixedthresholdclassifier__threshold": [0.2]}, cv=2
    ),
    "frozen": lambda: FrozenEstimator(fixed().fit(ROWS, LABELS)),
    "calibrated": lambda: CalibratedClassifierCV(fixed(), cv=2),
    "stacked": lambda: StackingClassifier([("linear", LogisticRegression())], fixed(), cv=2),
    "catboost": cat_with_threshold,
    "svc": lambda: SVC(probability=True, class_weight={"yes": 5}, random_state=0),
    "no probabilities": RidgeClassifier,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_largest_score_is_what_predict_returns(name):
    model = MODELS[name]().fit(ROWS, LABELS)
    for found in decisions(model):
        assert (found == model.predict(POINTS)).all()


@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, random_state=0),
        SVC(decision_function_shape="ovo"),
        SVC(break_ties=True),
        OneVsRestClassifier(SVC(probability=True, random_state=0)),
    ],
)
def test_support_vectors_of_several_classes_are_judged_by_predict(model):
    for found in decisions(model.fit(ROWS, MANY)):
        assert (found == model.predict(POINTS)).all()


@pytest.mark.parametrize("kind", ["threshold", "cutoff", "function"])
def test_the_rows_within_reach_of_the_threshold_are_broken(kind):
    linear = LogisticRegression().fit(ROWS, LABELS == "yes")
    weights, rows, truth = torch.from_numpy(linear.coef_[0]), ROWS[:60], LABELS[:60] == "yes"
    model, cutoff = {
        "threshold": (fixed(model=linear), None),
        "cutoff": (linear, 0.8),
        "function": (lambda x: x.double() @ weights + linear.intercept_[0], 0.8),
    }[kind]
    margin = (linear.decision_function(rows) - np.log(4)) * np.where(truth, 1, -1)
    reach = 0.4 * np.abs(linear.coef_).sum()
    result = tabular.attack(model, rows, truth, SCHEMA, 0.4, norm="linf", cutoff=cutoff)
    expected = np.select([margin < 0, margin < reach], ["misclassified", "broken"], "not_broken")
    assert result.table["status"].tolist() == expected.tolist()


@pytest.mark.parametrize("cutoff", [0.5, 0.75])
def test_a_probability_at_the_cutoff_is_the_second_class(cutoff):
    model = KNeighborsClassifier(4).fit(ROWS, LABELS)
    for found in decisions(model, cutoff):
        assert ((found == "yes") == (model.predict_proba(POINTS)[:, 1] >= cutoff)).all()


class Custom:
    """The user's own `predict`, from the rows and the second class's probability."""

    def __init__(self, rule):
        self.model, self.rule = LogisticRegression().fit(ROWS, LABELS), rule
        self.classes_, self.predict_proba = self.model.classes_, self.model.predict_proba

    def predict(self, rows):
        return np.where(self.rule(rows, self.predict_proba(rows)[:, 1]), "yes", "no")


def test_a_threshold_in_the_users_code_is_refused_until_cutoff_states_it():
    model = Custom(lambda rows, p: p > 0.2)
    with pytest.raises(InputError, match=r"cannot be matched.*cutoff"):
        tabular.attack(model, ROWS, LABELS, SCHEMA, 0)
    for other in (0.1, 0.7):
        with pytest.raises(InputError, match="cannot be matched"):
            tabular.attack(model, ROWS, LABELS, SCHEMA, 0, cutoff=other)
    result = tabular.attack(model, ROWS, LABELS, SCHEMA, 0, cutoff=0.2)
    assert result.robust_accuracy[0] == (model.predict(ROWS) == LABELS).mean()


@pytest.mark.parametrize(
    "rule",
    [lambda rows, p: (p > 0.5) & (rows["a"] < -1), lambda rows, p: (p > 0.5) | (rows["a"] > -1)],
    ids=["it undoes the examples", "it breaks rows that the scores keep"],
)
@pytest.mark.parametrize("cutoff", [None, 0.5])
def test_an_override_that_only_attacked_rows_meet_is_refused(rule, cutoff):
    rows = pd.DataFrame({"a": [-1.1, -1.2], "b": 0.0})
    with pytest.raises(InputError, match="cannot be matched"):
        tabular.attack(
            Custom(rule), rows, ["no"] * 2, SCHEMA, 0.5 if rule(-rows, 0).any() else 3, cutoff=cutoff
        )


@pytest.mark.parametrize(
    ("model", "labels", "cutoff", "cause"),
    [
        (fixed(), LABELS, 0.3, "threshold of its own, 0.8"),
        (LogisticRegression(), MANY, 0.3, "two classes"),
        (LinearSVC(), LABELS, 0.3, "no predict_proba"),
        (LogisticRegression(), LABELS, 30, "cutoff must be less than 1"),
    ],
)
def test_a_cutoff_that_cannot_apply_is_refused(model, labels, cutoff, cause):
    with pytest.raises(InputError, match=cause):
        tabular.attack(model.fit(ROWS, labels), ROWS, labels, SCHEMA, 0.1, cutoff=cutoff)


@pytest.mark.parametrize("error", [KeyError("lost"), RuntimeError("lost"), SystemExit("lost")])
@pytest.mark.parametrize("place", ["predict", "predict_proba", "function"])
def test_what_a_model_raises_during_the_search_is_an_input_error(place, error):
    def checked(values):
        if (values > -1).any():
            raise error
        return values

    model = Custom(lambda rows, p: (checked(rows["a"]) > 9) | (p > 0.5))
    if place == "predict_proba":
        model.predict_proba = lambda rows: model.model.predict_proba(rows.assign(a=checked(rows["a"])))
    elif place == "function":
        model = lambda x: checked(x[:, 0]) - 9  # noqa: E731
    rows = pd.DataFrame({"a": [-1.1], "b": 0.0})
    with pytest.raises(InputError, match=f"{type(error).__name__}: .?lost") as caught:
        tabular.attack(model, rows, [0 if place == "function" else "no"], SCHEMA, 0.5)
    assert caught.value.__cause__ is error


def test_an_error_in_the_backward_pass_is_the_models_too():
    def refuse(gradient):
        raise KeyError("lost")

    def model(x):
        if x.requires_grad and (x[:, 0] != -1).any():
            x.register_hook(refuse)
        return x[:, 0] - 9

    with pytest.raises(InputError, match="backward pass with KeyError"):
        tabular.attack(model, pd.DataFrame({"a": [-1.0], "b": 0.0}), [0], SCHEMA, 0.5, method="capgd")


def test_a_module_is_held_to_its_predict_if_that_gives_classes():
    class Network(torch.nn.Module):
        def forward(self, x):
            return 3 * x[:, 0]

    model, truth = Network(), LABELS == "yes"
    model.predict = lambda x: model(x).sigmoid()
    assert (
        tabular.attack(model, ROWS, truth, SCHEMA, 0).robust_accuracy[0] == ((ROWS["a"] > 0) == truth).mean()
    )
    model.predict = lambda x: model(x).sigmoid() > 0.9
    with pytest.raises(InputError, match="cannot be matched"):
        tabular.attack(model, ROWS, truth, SCHEMA, 0)
    result = tabular.attack(model, ROWS, truth, SCHEMA, 0, cutoff=0.9)
    assert result.robust_accuracy[0] == ((3 * ROWS["a"] > np.log(9)) == truth).mean()


class Sigmoid(torch.nn.Module):
    feature_names_in_ = ("a", "b")

    def forward(self, x):
        return 3 * x[:, 0]


@pytest.mark.parametrize(
    "tensor_of",
    [torch.from_numpy, lambda rows: torch.tensor(rows.to_numpy())],
    ids=["array", "frame"],
)
@pytest.mark.parametrize("named", [False, True])
def test_a_modules_threshold_is_seen_whatever_its_predict_takes(tensor_of, named):
    model, truth = Sigmoid(), LABELS == "yes"
    model.predict = lambda rows: (model(tensor_of(rows)).sigmoid() > 0.9).long().numpy()
    model.classes_, labels = (["no", "yes"], LABELS) if named else ([0, 1], truth)
    with pytest.raises(InputError, match="cannot be matched"):
        tabular.attack(model, ROWS, labels, SCHEMA, 0)
    result = tabular.attack(model, ROWS, labels, SCHEMA, 0.2, cutoff=0.9)
    lead = (ROWS["a"] - np.log(9) / 3) * np.where(truth, 1, -1)
    assert result.robust_accuracy[0.2] == (lead > 0.2).mean()


def test_a_predict_that_takes_frames_is_not_asked_about_points_between_categories():
    schema = tabular.Schema({"kind": {"type": "category", "values": ["p", "q"]}})
    model, rows = Sigmoid(), pd.DataFrame({"kind": ["p", "q"]})
    model.forward, model.predict = lambda x: 4 * x[:, 0] - 3, lambda rows: rows.kind == "p"
    with victim_of(model, schema, rows, "cpu") as victim:
        victim.examine(schema.encode(rows, torch.float64))
        assert victim.has_predict
        assert victim(torch.tensor([[0.6, 0.4], [1, 0]], dtype=torch.float64)).argmax(1).tolist() == [0, 1]


def test_a_modules_predict_with_other_classes_is_refused():
    model = Sigmoid()
    model.predict = lambda x: np.where(model(x) > 2, "approve", "decline")
    with pytest.raises(InputError, match="classes_"):
        tabular.attack(model, ROWS, LABELS == "yes", SCHEMA, 0)


@pytest.mark.parametrize("kind", ["one score", "all scores", "unusable"])
def test_a_predict_that_gives_no_classes_is_passed_over_with_a_note(kind):
    if kind == "unusable":
        model, decided = Sigmoid(), ROWS["a"] > 0
        model.predict, model.classes_ = lambda loader, batches: None, ["no", "yes"]
    else:
        model = Custom(None)
        model.predict = lambda rows: model.predict_proba(rows)[:, 1 if kind == "one score" else slice(None)]
        decided = model.model.predict(ROWS) == "yes"
    found = audit_classifier(ROWS.assign(y=LABELS), "y", model=model, schema=SCHEMA, rows=3, epsilons=[0.5])
    assert found.quality.accuracy == (decided == (LABELS == "yes")).mean()
    assert sum("largest score was taken" in note for note in found.dataset.notes) == 1
