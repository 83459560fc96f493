"""Corners, single switches and borrowed rows: alone, and inside the default attack."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular.search import state
from tabular_checks import faults

UNIT = {"type": "real", "min": 0, "max": 1}
CUBE = tabular.Schema({f"x{i}": UNIT for i in range(20)})


def rows_between(low, high, count):
    return pd.DataFrame(np.random.default_rng(0).uniform(low, high, (count, 20))).add_prefix("x")


def where(condition):
    """A flat classifier that says 1 where `condition` holds, and counts its queries."""

    def model(x):
        model.queries += len(x)
        return 4.0 * condition(x.detach()) - 2

    model.queries = 0
    return model


def broken(model, rows, epsilon, schema=CUBE, **options):
    result = tabular.attack(model, rows, [0] * len(rows), schema, epsilon, **options)
    return (result.table["status"] == "broken").to_numpy()


@pytest.mark.parametrize(
    ("method", "norm", "epsilon"),
    [("corners", "linf", 0.17), ("borrow", "linf", 0.17), ("borrow", "l2", 0.22), ("auto", "l2", 0.22)],
)
def test_an_and_of_thresholds_falls_where_it_is_within_reach(method, norm, epsilon):
    rows = rows_between(0.4, 0.6, 20)
    needed = np.linalg.norm(0.6 - rows.to_numpy()[:, :3], 2 if norm == "l2" else np.inf, axis=1)
    found = broken(where(lambda x: (x[:, :3] > 0.6).all(1)), rows, epsilon, method=method, norm=norm)
    assert 5 < (needed < epsilon).sum() < 18
    assert found.tolist() == (needed < epsilon).tolist()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_switches_match_brute_force_over_single_changes(norm):
    values = {"flag": range(2), "count": range(4), "fixed": range(2), "kind": "abcde"}
    features = {name: {"type": "integer", "min": 0, "max": values[name][-1]} for name in list(values)[:3]}
    features["fixed"]["mutable"], features["kind"] = False, {"type": "category", "values": list("abcde")}
    schema, table = (
        tabular.Schema(features),
        pd.DataFrame(itertools.product(*values.values()), columns=values),
    )
    targets = table.iloc[[7, 44, 71]]
    model = where(lambda x: (x[:, None] == schema.encode(targets)).all(2).any(1))
    rows = table.drop(targets.index)

    def near(row, target):
        single = sum(row[name] != target[name] for name in values) == 1
        return single and not faults(schema.to_dict(), row, target, 1, norm)

    expected = [any(near(r, t) for t in targets.to_dict("records")) for r in rows.to_dict("records")]
    assert 5 < sum(expected) < 40
    assert broken(model, rows, 1, schema, method="switches", norm=norm).tolist() == expected


def needle(x):
    """Eight narrow intervals at once, which no random row finds."""
    return ((x[:, :8] - 0.6).abs() < 0.01).all(1)


@pytest.mark.parametrize("method", [tabular.Borrow, tabular.Auto])
def test_given_donors_lead_to_what_random_rows_miss(method):
    rows, donors = rows_between(0.5, 0.55, 3), rows_between(0, 1, 5000)
    donors.iloc[-1, :8] = 0.6
    assert not broken(where(needle), rows, 0.3, method=method()).any()
    assert broken(where(needle), rows, 0.3, method=method(donors=donors)).all()


def test_the_classifier_sees_no_invalid_donor_and_no_gap_of_one():
    schema = tabular.Schema({**CUBE.features, "x19": UNIT | {"nullable": True}}, ["x10 <= x11"])
    rows = rows_between(0.5, 0.55, 3).assign(x10=0.1)
    donors = rows_between(0.6, 0.6, 4).assign(x9=[0.5, 7, np.nan, 0.5], x10=[0.1, 0.1, 0.1, 0.9], x19=np.nan)

    def strict(x):
        assert ((x >= 0) & (x <= 1)).all()
        assert (x[:, 10] <= x[:, 11]).all()
        return needle(x)

    assert broken(where(strict), rows, 0.3, schema, method=tabular.Borrow(donors)).all()
    for useless in (donors[1:], donors[:0]):
        assert not broken(where(strict), rows, 0.3, schema, method=tabular.Borrow(useless)).any()


def test_a_classifier_need_not_know_every_value_of_an_immutable_feature():
    schema = tabular.Schema({**CUBE.features, "x19": UNIT | {"mutable": False}})

    def model(x):
        return (x[:, 0] > 0.6) & torch.tensor([{0.5: True}[value] for value in x[:, 19].tolist()])

    assert broken(where(model), rows_between(0.5, 0.5, 1), 0.2, schema, method="borrow").all()


def test_bad_settings_are_refused():
    for make, cause in [
        (lambda: tabular.Auto(donors=np.zeros((3, 20))), "donors must be an instance of DataFrame"),
        (lambda: tabular.Corners(0), "count must be"),
        (lambda: tabular.Switches(1), "values must be .* 2, not 1"),
        (lambda: tabular.Borrow(pd.DataFrame({"x0": [0.5]})), "donors do not fit the schema.*x1"),
    ]:
        with pytest.raises(InputError, match=cause):
            broken(where(needle), rows_between(0, 1, 4), 0.1, method=make())


def with_gradients(condition):
    """Its true gradients lead away from `condition`, and predict every other change exactly."""
    return lambda x: where(condition)(x) - x.mean(1)


def pinholes(x):
    """One point in 2,000, scattered."""
    return (1e4 * x.double() @ torch.linspace(1, 2, 20).double().sqrt()).frac() < 1 / 2000


@pytest.mark.parametrize("method", ["corners", "switches", "borrow"])
def test_the_default_finds_all_that_a_simple_attacker_does_despite_gradients(method):
    model, rows = with_gradients(pinholes), rows_between(0.3, 0.7, 150)
    simple, default = (broken(model, rows, 0.1, method=m, norm="linf", seed=3) for m in (method, "auto"))
    assert simple.any()
    assert (default >= simple).all()


def test_effort_brings_new_random_donors():
    """One random row in about 10,000 meets twelve conditions."""
    model, rows = with_gradients(lambda x: (x[:, :12] > 0.59).all(1)), rows_between(0.5, 0.52, 10)
    assert broken(model, rows, 0.1, method=tabular.Auto(effort=20), norm="linf").all()


def test_effort_and_seeds_find_more():
    model, rows = with_gradients(pinholes), rows_between(0.3, 0.7, 40)
    first, other, harder = (
        broken(model, rows, 0.1, method=tabular.Auto(effort), norm="linf", seed=seed)
        for effort, seed in [(1, 1), (1, 0), (8, 1)]
    )
    assert (other > first).any()
    assert (harder >= first).all()
    assert harder.sum() > first.sum()


def test_a_rows_example_ignores_its_neighbours_and_the_batch_size(monkeypatch):
    model, rows = where(lambda x: (x[:, :5] > 0.6).all(1)), rows_between(0.45, 0.55, 8)
    whole = tabular.attack(model, rows, [0] * 8, CUBE, 0.25).adversarial(0.25)
    monkeypatch.setattr(state, "BATCH_VALUES", 64 * 100)
    part = tabular.attack(model, rows[::-3], [0] * 3, CUBE, 0.25).adversarial(0.25)
    assert not part.equals(rows[::-3])
    pd.testing.assert_frame_equal(part, whole.loc[part.index])


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_most_queries_hold_for_one_row_just_out_of_reach(norm):
    model, row = where(lambda x: x.mean(1) > 0.6), rows_between(0.5, 0.5, 1)
    method = tabular.Auto(donors=rows_between(0, 1, 3000))
    assert not broken(model, row, 0.099 * (20**0.5 if norm == "l2" else 1), method=method, norm=norm).any()
    assert 0.2 < model.queries / method.most_queries(CUBE, norm) <= 1


MONEY = tabular.Schema({name: {"type": "real", "min": -9000, "max": 9000, "scale": 600} for name in "ab"})


class Rule:
    """Says 1 where `condition` holds on a DataFrame."""

    def __init__(self, condition):
        self.predict_proba = lambda rows: np.eye(2)[condition(rows).to_numpy(int)]


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(
    ("condition", "needed", "epsilon"),
    [
        (lambda x: x.a % 1000 == 0, lambda x: (x.a - x.a.round(-3)).abs(), 0.5),
        (lambda x: x.a == 0, lambda x: x.a.abs(), 1.5),
        (lambda x: x.a == x.b, lambda x: (x.a - x.b).abs(), 1.5),
        (lambda x: x.a == x.a.round(1), lambda x: (x.a - x.a.round(1)).abs(), 5e-5),
    ],
    ids=["round", "zero", "equal", "tenths"],
)
def test_switches_meet_a_test_for_equality(condition, needed, epsilon, norm):
    rows = pd.DataFrame(np.random.default_rng(1).uniform(-2000, 2000, (40, 2)), columns=["a", "b"])
    expected = needed(rows) <= 600 * epsilon
    assert 5 < expected.sum() < 35
    found = broken(Rule(condition), rows, epsilon, MONEY, method="switches", norm=norm)
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_borrowed_value_is_exact_while_the_rest_of_the_change_shrinks(norm):
    rows = pd.DataFrame(np.random.default_rng(2).uniform([0, -500], [1000, 0], (20, 2)), columns=["a", "b"])
    donors = pd.DataFrame({"a": 499.99, "b": np.linspace(1000, 9000, 5)})
    needed = np.linalg.norm(rows - [499.99, 0], 2 if norm == "l2" else np.inf, axis=1)
    model = Rule(lambda x: (x.a == 499.99) & (x.b > 0))
    found = broken(model, rows, 0.6, MONEY, method=tabular.Auto(donors=donors), norm=norm)
    assert 5 < (needed < 360).sum() < 18
    assert found.tolist() == (needed < 360).tolist()
