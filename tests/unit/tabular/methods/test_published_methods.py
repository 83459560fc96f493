"""The parts of the published attacks, against their definitions."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from advbook import tabular
from advbook.tabular.methods.pareto import fronts, survivors
from advbook.tabular.methods.penalised import MARGIN, checkpoints

points = st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=25)


@given(points)
def test_fronts_match_peeling_by_the_definition(points):
    expected, left, front = {}, set(points), 0
    while left:
        best = {p for p in left if not any(q != p and all(np.less_equal(q, p)) for q in left)}
        expected |= dict.fromkeys(best, front)
        left, front = left - best, front + 1
    objectives = np.array(points, np.float32)
    assert fronts(objectives).tolist() == [expected[point] for point in points]
    assert [expected[points[i]] for i in survivors(objectives[None])[0]] == sorted(map(expected.get, points))


def test_survival_prefers_an_empty_niche():
    crowd = [(0.5 + i * 1e-4, 0.5 - i * 1e-4, 0) for i in range(5)]
    order = survivors(np.array([[*crowd, (0, 1, 0), (1, 0, 0)]], np.float32))[0]
    assert {5, 6} < set(order[:4])


def test_checkpoints_are_those_of_apgd():
    assert checkpoints(100) == [0, 22, 41, 57, 70, 80, 87, 93, 99]


def visited(method, target):
    """The points where `method` takes a gradient, for one feature that starts at 0 with a budget of 1."""
    seen = []

    def model(x):
        if x.requires_grad and len(x) == 1:
            seen.append(x.item())
        return torch.cat([2 + (x - target).abs(), 0 * x], 1)

    schema = tabular.Schema({"x": {"type": "real", "min": -9, "max": 9, "scale": 1}})
    tabular.attack(model, pd.DataFrame({"x": [0.0]}), [0], schema, 1 / MARGIN, method=method)
    return seen[1:]  # the first is the check that there are gradients


def test_capgd_follows_the_posters_equations():
    path, eta, last = [0.0], 2.0, 0
    for k in range(1, 11):
        x, before, alpha = path[-1], path[max(k - 2, 0)], 0.75 if k > 1 else 1
        z = np.clip(x + eta * np.sign(0.3 - x), -1, 1)
        path.append(np.clip(x + alpha * (z - x) + (1 - alpha) * (x - before), -1, 1))
        if k in (3, 5, 6, 7, 8, 9, 10):
            rises = (np.diff(np.abs(np.array(path[last:]) - 0.3)) < 0).sum()
            eta, last = eta / 2 if rises < 0.75 * (k - last) else eta, k
    assert eta < 1
    assert visited(tabular.CAPGD(starts=1), 0.3) == pytest.approx(path, abs=1e-6)


def test_cpgd_takes_its_published_steps():
    assert visited(tabular.CPGD(steps=4), 5) == pytest.approx([0, 0.4, 0.8, 1])
    assert visited(tabular.CPGD(steps=14, step=None), 5)[:5] == pytest.approx([0, 0.1, 0.2, 0.21, 0.22])


def test_lowprofool_weighs_features_by_their_correlation(loans):
    rows, labels, schema = loans.training
    weights = tabular.LowProFool.weighted(rows, labels == "high", schema).importance
    assert weights[4] == pytest.approx(abs(np.corrcoef(rows["open"], labels == "high")[0, 1]))


def test_lowprofool_spares_the_important_feature():
    schema = tabular.Schema({name: {"type": "real", "min": 0, "max": 1} for name in "ab"})
    rows, method = pd.DataFrame({"a": [0.0], "b": [0.0]}), tabular.LowProFool((1.0, 0.1), trade_off=0.3)
    result = tabular.attack(
        lambda x: torch.stack([0.6 - x.sum(1), 0 * x[:, 0]], 1), rows, [0], schema, 1, method=method
    )
    a, b = result.adversarial(1).iloc[0]
    assert b > 1.5 * a


def test_caa_breaks_what_either_of_its_parts_does(loans):
    gradient, genetic = tabular.CAPGD(steps=1, starts=1), tabular.MOEVA(20, 20, 30)
    first, second, both = (
        tabular.attack(loans.model, *loans.victims, 0.25, method=method).table["status"] == "broken"
        for method in (gradient, genetic, tabular.CAA(gradient, genetic))
    )
    assert both.equals(first | second)
    assert both.sum() > first.sum() > 0
