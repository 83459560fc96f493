"""Odd tables and odd units, through every method, against the closed form of a linear model."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyClassifier

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular.models import NETWORKS
from advbook.tabular.schema.drafting import draft

SHORT = tabular.MOEVA(population=20, offspring=20, generations=10)
METHODS = ["auto", "lowprofool", "cpgd", "capgd", SHORT, tabular.CAA(genetic=SHORT)]
WEIGHTS = torch.tensor([3.0, -4.0], dtype=torch.float64)
UNITS = {  # type, min and max - min
    "huge": ("real", 0, 1e12),
    "tiny": ("real", 0, 1e-12),
    "past float32": ("real", -1e60, 3e60),
    "below float32": ("real", 0, 1e-60),
    "far from zero": ("real", 1e12, 4),
    "integers past 2**24": ("integer", 2**40, 1000),
}
every_unit = pytest.mark.parametrize("unit", UNITS)


def problem(unit, count=16):
    """Rows, labels, a schema, a float64 linear model, and each row's margin in scaled units."""
    kind, low, span = UNITS[unit]
    scaled = np.random.default_rng(0).integers(300, 700, (count, 2)) / 1000
    rows = pd.DataFrame(low + span * scaled, columns=["a", "b"])
    rows = rows.round().astype(int) if kind == "integer" else rows
    schema = tabular.Schema(dict.fromkeys("ab", {"type": kind, "min": low, "max": low + span}))  # noqa: RUF024
    margin = scaled @ WEIGHTS.numpy() + 0.5005
    return rows, (margin > 0).astype(int), schema, lambda x: (x - low) / span @ WEIGHTS + 0.5005, abs(margin)


def broken(result, epsilon):
    assert not result.table.isna().any(axis=None) and not result.robust_accuracy.hasnans
    return (result.table.query("epsilon == @epsilon")["status"] == "broken").to_numpy()


@every_unit
def test_units_do_not_change_the_verdict(unit):
    rows, labels, schema, model, margin = problem(unit)
    for norm, dual_norm in [("l2", 5), ("linf", 7)]:
        breakable = margin < 0.1 * dual_norm
        assert 0.2 < breakable.mean() < 0.9
        for method in METHODS:
            result = tabular.attack(model, rows, labels, schema, [0, 0.1], method=method, norm=norm)
            found = broken(result, 0.1)
            assert result.robust_accuracy[0] == 1 and result.adversarial(0).equals(rows)
            assert (
                (found == breakable).all() if method == "auto" else found.any() and (found <= breakable).all()
            )
    status = tabular.prove(model, rows, labels, schema, 0.1, first=None).table["status"]
    assert status.tolist() == np.where(breakable, "broken", "proved_safe").tolist()


@every_unit
def test_a_network_learns_in_any_units_and_survives_its_file(unit, tmp_path, device):
    rows, labels, schema, _, _ = problem(unit, 200)
    for adversary in (None, tabular.PGD(0.01), tabular.ValidExamples(0.01, steps=1)):
        model = tabular.fit(rows, labels, schema, steps=40, adversary=adversary, device=device)
        assert (model.predict_proba(rows).argmax(1) == labels).mean() > 0.9
    model.save(tmp_path / "model")
    assert np.array_equal(tabular.load(tmp_path / "model").predict_proba(rows), model.predict_proba(rows))
    assert tabular.attack(model, rows[:10], labels[:10], schema, 0.4, device=device).robust_accuracy[0.4] == 0
    assert draft(rows).schema.violations(rows).empty


@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("rule", "reach"),
    [("c == a + b", 0.1), ("a + b - c == 0", 0.1), ("c >= a + b", 0.1), ("a * b / c <= c", 0.2)],
)
def test_a_rule_binds_alike_in_any_units(rule, reach, size):
    """In a box of 0.1, `a + b` can rise by 0.2 unless `c` must follow it."""
    schema = tabular.Schema({name: {"type": "real", "min": 0, "max": size} for name in "abc"}, [rule])
    rows = pd.DataFrame({"a": [size / 7], "b": size / 3}).eval("c = a + b")
    for share, status in [(0.95, "broken"), (1.05, "proved_safe")]:

        def model(x, share=share):
            return 10 * ((x[:, 0] + x[:, 1]) / size - (1 / 7 + 1 / 3 + share * reach))

        assert broken(tabular.attack(model, rows, [0], schema, 0.1, norm="linf"), 0.1) == (status == "broken")
        assert tabular.prove(model, rows, [0], schema, 0.1, first=None).table["status"][0] == status


def test_an_equality_of_large_integers_is_exact():
    schema = tabular.Schema({n: {"type": "integer", "min": 0, "max": 10**14} for n in "abc"}, ["c == a + b"])
    rows = pd.DataFrame({"a": 10**13, "b": 1, "c": [10**13 + 1, 10**13]})
    assert schema.violations(rows).any(axis=1).tolist() == [False, True]


def test_a_cell_that_is_not_attacked_keeps_digits_that_float64_lacks():
    rows, labels, schema, model, _ = problem("huge")
    wider = tabular.Schema(schema.features | {"n": {"type": "real", "min": 0, "max": 2e18, "mutable": False}})
    result = tabular.attack(lambda x: model(x[:, :2]), rows.assign(n=2**60 + 1), labels, wider, 0.3)
    assert broken(result, 0.3).any() and result.adversarial(0.3)["n"].tolist() == [2**60 + 1] * len(rows)


@pytest.mark.parametrize(
    "dtype", ["int16", "uint16", "Int64", "Float64", "float16", "object", "int64[pyarrow]"]
)
def test_the_dtype_of_the_rows_does_not_change_the_verdict(dtype):
    rows, labels, _, _, margin = problem("integers past 2**24")
    rows = (rows - 2**40).astype(dtype)
    schema = tabular.Schema({name: {"type": "integer", "min": 0, "max": 1000} for name in "ab"})
    result = tabular.attack(lambda x: x / 1000 @ WEIGHTS + 0.5005, rows, labels, schema, 0.1)
    assert (broken(result, 0.1) == (margin < 0.5)).all()
    assert result.adversarial(0.1).dtypes.equals(rows.dtypes)


@pytest.mark.parametrize(
    "feature",
    [
        {"type": "real", "min": 3, "max": 3},
        {"type": "integer", "min": 3, "max": 3},
        {"type": "category", "values": [3]},
        {"type": "real", "min": 0, "max": 9, "mutable": False},
    ],
)
def test_one_row_that_cannot_change_stands(feature):
    case = lambda x: x[:, 0] - 3.5, pd.DataFrame({"a": [3]}), [0], tabular.Schema({"a": feature}), [0, 5]
    for method in METHODS:
        assert tabular.attack(*case, method=method).robust_accuracy.tolist() == [1, 1]
    assert tabular.prove(*case).proved_accuracy.tolist() == [1, 1]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("names", ["a", "k", "ak", "ac", "c"])
def test_each_network_trains_on_four_rows_and_a_constant(network, names):
    rows = pd.DataFrame({"a": [0.0, 0.1, 0.9, 1.0], "k": list("xxyy"), "c": 7})[list(names)]
    schema = tabular.Schema({name: draft(rows).features[name] for name in names})
    model = tabular.fit(
        rows, [0, 0, 1, 1], schema, network=network, steps=3, adversary=tabular.ValidExamples()
    )
    assert model.predict_proba(rows).sum(1) == pytest.approx(1)
    assert model.predict_proba(rows[:0]).shape == (0, 2)


def test_what_has_no_answer_is_refused_by_its_cause():
    rows, labels, schema, model, _ = problem("huge")
    real = {"type": "real", "min": 0, "max": 1}
    for call, cause in [
        (lambda: tabular.fit(rows[:1], labels[:1], schema), "two classes or more"),
        (lambda: tabular.fit(rows, labels, "schema.yml"), "must be a Schema"),
        (lambda: tabular.fit(rows, pd.Series([0, "a"] * 8), schema), "all text, or all numbers"),
        (lambda: tabular.fit(rows, pd.Series(pd.to_datetime(labels)), schema), "A class must be text"),
        (lambda: tabular.fit(rows, labels, schema, steps=1).predict_proba(rows * np.nan), "its a is nan"),
        (
            lambda: tabular.attack(DummyClassifier().fit(rows, 0 * labels), rows, labels, schema, 1),
            "two or more",
        ),
        (lambda: tabular.attack(model, rows, labels, schema, 1e-300), "between 1e-15 and 1e15"),
        (lambda: tabular.Schema({"a": real | {"max": 1e200}}), "change its units"),
        (lambda: tabular.Schema({"a": real | {"scale": 1e50}}), "times its range"),
        (lambda: tabular.Schema.read(5), "path of a YAML file"),
        (lambda: tabular.CPGD(step=-1), "step must be"),
        (lambda: tabular.CAPGD(alpha=0), "alpha must be"),
        (lambda: tabular.LowProFool(rate=float("nan")), "rate must be"),
        (lambda: tabular.CAA(gradient="capgd"), "gradient must be an instance of CAPGD"),
        (lambda: draft(rows[:0]), "no rows"),
        (lambda: draft(rows.set_axis([0, 1], axis=1)), "a name of its own"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
