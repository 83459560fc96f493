import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular.criteria import Misclassified
from advbook.tabular.methods import METHODS


def test_each_wrong_class_is_a_goal_and_the_nearest_gives_the_margin():
    criterion = Misclassified(torch.tensor([0, 1, 2]))
    scores = torch.tensor([[3.0, 1.0, 2.0]]).expand(3, 3)
    assert criterion.goal_margins(scores).tolist() == [[2, 1], [-2, -1], [-1, 1]]
    assert criterion.margins(scores).tolist() == [1, -2, -1]
    assert criterion[[2]].margins(scores[:1]).tolist() == [-1]


def test_the_logarithms_of_hard_labels_have_margins():
    assert Misclassified(torch.tensor([0, 0])).margins(torch.eye(3)[:2].log()).tolist() == [np.inf, -np.inf]


def test_no_decision_is_no_success():
    assert Misclassified(torch.tensor([1, 1, 1])).met(torch.tensor([0, 1, -1])).tolist() == [
        True,
        False,
        False,
    ]


SCHEMA = tabular.Schema({"x": {"type": "real", "min": 0, "max": 1}})
ROWS = pd.DataFrame({"x": [0.1, 0.5, 0.97]})


def price(x):
    return 20 * x


@pytest.mark.parametrize("name", [*METHODS, "exact"])
def test_every_method_moves_a_regressor(name):
    """The budget adds 4 to the prediction. Only the last row is too near its bound."""
    case = price, ROWS, tabular.Shift(1, direction="up"), SCHEMA, 0.2
    result = tabular.prove(*case, first=None) if name == "exact" else tabular.attack(*case, method=name)
    assert result.table["status"].tolist() == [
        "broken",
        "broken",
        "proved_safe" if name == "exact" else "not_broken",
    ]
    assert ((result.adversarial(0.2) - ROWS)["x"][:2] > 0.05).all()


def test_a_shift_by_a_share_in_either_direction():
    model = LinearRegression().fit(ROWS, -price(ROWS["x"]))
    result = tabular.attack(model, ROWS, tabular.Shift(share=0.3), SCHEMA, 0.2, method="switches")
    assert result.table["status"].tolist() == ["broken", "broken", "not_broken"]


@pytest.mark.parametrize("prove", [False, True])
def test_the_largest_shift_is_the_closed_form(prove):
    rows = pd.DataFrame({"x": [0.5, 0.1, 0, 7]})
    table = tabular.largest_shifts(
        price, rows, SCHEMA, 0.2, direction="down", norm="linf", method="corners", prove=prove
    ).table
    np.testing.assert_allclose(
        table[["prediction", "lower"]].T, [[10, 2, 0, np.nan], [4, 2, 0, np.nan]], rtol=0.01
    )
    np.testing.assert_allclose(table["upper"][:3], [4, 2, 0] if prove else np.inf, rtol=0.011, atol=2e-3)
    assert (table["upper"] >= table["lower"])[:3].all()


@pytest.mark.parametrize(
    ("model", "labels", "cause"),
    [
        (LinearRegression().fit(ROWS, [1, 2, 3]), [1, 2, 3], "a Shift for the labels"),
        (LogisticRegression().fit(ROWS, [0, 1, 1]), tabular.Shift(1), "is for a regressor"),
        (lambda x: x.repeat(1, 2), tabular.Shift(1), "one number for each row"),
        (lambda x: -1 / (x > 0.2).float(), tabular.Shift(1), "row 0 is not finite"),
    ],
)
def test_a_shift_needs_a_regressor_and_a_regressor_a_shift(model, labels, cause):
    with pytest.raises(InputError, match=cause):
        tabular.attack(model, ROWS, labels, SCHEMA, 0.1)
