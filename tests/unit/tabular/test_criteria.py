import numpy as np
import pandas as pd
import pytest
import torch

from advbook import tabular
from advbook.core.budgets import BALLS
from advbook.tabular.criteria import Criterion, Misclassified
from advbook.tabular.exact.method import Exact
from advbook.tabular.methods import METHODS
from advbook.tabular.search.state import Search
from advbook.tabular.victims import victim_of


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


class Rises(Criterion):
    """A prediction rises by more than 1."""

    def met(self, decisions):
        return decisions > self.reference + 1

    def goal_margins(self, scores):
        return self.reference[:, None] + 1 - scores.diff()


@pytest.mark.parametrize("name", [*METHODS, "exact"])
def test_every_method_follows_a_criterion_that_has_no_classes(name):
    """The prediction is `20 x`, and the budget adds 0.2 to `x`. Only the last row is too near its bound."""
    schema = tabular.Schema({"x": {"type": "real", "min": 0, "max": 1}})
    rows = pd.DataFrame({"x": [0.1, 0.5, 0.97]})
    clean, keys = schema.encode(rows, torch.float64), np.arange(3, dtype=np.uint64)
    with victim_of(lambda x: 20 * x, schema, rows, "cpu") as victim:
        victim.examine(clean)
        victim.decisions = lambda scores: scores.diff()[:, 0]
        search = Search(victim, schema, BALLS["linf"], 0.2, clean, Rises(victim.predict(clean)), keys, 0, int)
        (Exact(seconds=20, first=None) if name == "exact" else METHODS[name]).run(search)
    assert search.broken.tolist() == [True, True, False]
    assert ((search.found - clean)[:2] > 0.05).all()
    assert search.safe.tolist() == [False, False, name == "exact"]
