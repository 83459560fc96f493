"""A feature's direction, amount and share, and the number of features that may change."""

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular.methods import METHODS
from tabular_checks import false_successes

REAL = {"type": "real", "min": 0, "max": 10}
FEATURES = {
    "up": REAL | {"direction": "up"},
    "down": REAL | {"direction": "down"},
    "amount": {"type": "integer", "min": 0, "max": 10, "max_change": 2},
    "share": REAL | {"max_share": 0.2},
    "free": REAL,
    "goal": {"type": "real", "min": 0, "max": 200, "mutable": False},
}
WEIGHTS = [1.0, 5, 2, 4, 0.5, -1]  # at a budget of 0.3 the first five can add 3, 0, 4, 4 and 1.5


def linear(x):
    return x @ x.new_tensor(WEIGHTS)


def case(most, gains):
    """Rows that need these gains."""
    rows = pd.DataFrame(5.0, range(len(gains)), list(FEATURES)).assign(goal=62.5 + np.array(gains))
    return linear, rows, [0] * len(rows), tabular.Schema(FEATURES, max_changed=most), 0.3


def checked(result, norm="linf"):
    def predict(rows):
        return linear(torch.tensor(rows.to_numpy(float))).numpy() > 0

    assert false_successes(result, predict, [0] * len(result.rows), 0.3, norm) == []
    return result.table["status"].tolist()


@pytest.mark.parametrize("most", [None, 2])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_the_limits_and_still_attacks(method, most):
    method = {"moeva": tabular.MOEVA(20, 20, 5), "caa": tabular.CAA(genetic=tabular.MOEVA(20, 20, 5))}.get(
        method, method
    )
    result = tabular.attack(*case(most, [1, 8.01 if most else 12.51]), method=method, norm="linf")
    assert checked(result) == ["broken", "not_broken"]


@pytest.mark.parametrize(("most", "best"), [(None, 12.5), (1, 4), (3, 11)])
def test_the_default_and_the_solver_reach_the_closed_form(most, best):
    problem = case(most, [best - 0.01, best + 0.01])
    assert checked(tabular.attack(*problem, norm="linf")) == ["broken", "not_broken"]
    assert checked(tabular.prove(*problem, first=None)) == ["broken", "proved_safe"]


@pytest.mark.parametrize(("norm", "gain"), [("linf", 0.3), ("l2", 0.3 / 3**0.5)])
def test_the_default_picks_the_best_few_of_many_features(norm, gain):
    weights = torch.linspace(0.1, 0.8, 40)
    weights[[5, 17, 22]] = 1
    rows = pd.DataFrame(np.zeros((1, 40))).add_prefix("x")
    schema = tabular.Schema(dict.fromkeys(rows, REAL | {"scale": 1}), max_changed=3)
    result = tabular.attack(lambda x: x @ weights - 2.97 * gain, rows, [0], schema, 0.3, norm=norm)
    assert np.flatnonzero(result.adversarial(0.3)).tolist() == [5, 17, 22]


@pytest.mark.parametrize("method", ["auto", "corners", "switches", "borrow"])
@pytest.mark.parametrize(
    ("own", "limit", "end"),
    [(0.7, {"max_change": 0.1}, 0.8), (4.1, {"max_change": 0.37}, 3.73), (3.0, {"max_share": 0.1}, 3.3)],
)
def test_a_change_reaches_its_limit_and_not_the_next_float(own, limit, end, method):
    class Rule:
        def predict_proba(self, rows):
            past = (rows["x"] - end) * (end - own)
            return np.eye(2)[np.where(rows["strict"], past > 0, past >= 0).astype(int)]

    rows = pd.DataFrame({"x": own, "strict": [0, 1]})
    schema = tabular.Schema({"x": REAL | limit, "strict": FEATURES["goal"]})
    result = tabular.attack(Rule(), rows, [0, 0], schema, 1, method=method)
    assert result.adversarial(1)["x"].tolist() == [end, own]


def test_a_defined_feature_keeps_its_limits_and_is_not_counted():
    schema = tabular.Schema(
        {"a": REAL, "twice": REAL | {"max_share": 0.5}, "goal": FEATURES["goal"]}, ["twice == 2 * a"], 1
    )
    rows = pd.DataFrame({"a": 1.0, "twice": 2.0, "goal": [1.49, 1.51]})
    result = tabular.attack(lambda x: x[:, 0] - x[:, 2], rows, [0, 0], schema, 1)
    assert result.table["status"].tolist() == ["broken", "not_broken"]


def test_the_limits_survive_a_file_and_a_model(tmp_path):
    (tmp_path / "s.yml").write_text(
        "max_changed: 1\nfeatures:\n  a: {type: real, min: 0, max: 1, direction: up}"
    )
    tabular.Classifier(tabular.Schema.read(tmp_path / "s.yml"), "mlp", [0, 1]).save(tmp_path / "m")
    schema = tabular.load(tmp_path / "m").schema.with_rules(["a <= 1"])
    assert (schema.max_changed, schema.features["a"].direction) == (1, "up")


@pytest.mark.parametrize(
    ("feature", "most", "cause"),
    [
        ({"type": "category", "values": [1, 2], "direction": "up"}, None, "are for numbers"),
        (REAL | {"max_share": -0.1}, None, "max_share"),
        (REAL | {"direction": "sideways"}, None, "direction"),
        (REAL, 0, "max_changed"),
    ],
)
def test_a_limit_that_means_nothing_is_refused(feature, most, cause):
    with pytest.raises(InputError, match=cause):
        tabular.Schema({"a": feature}, max_changed=most)
