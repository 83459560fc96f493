import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from advbook.core.errors import InputError
from advbook.tabular import Schema

NUMBER = {"type": "real", "min": -1000, "max": 1000}
FEATURES = {"a": NUMBER, "b": NUMBER, "c": NUMBER, "kind": {"type": "category", "values": ["x", "y", "z"]}}
GRID = pd.MultiIndex.from_product([[-2, 0, 1, 3]] * 3 + [["x", "y"]], names=FEATURES).to_frame(index=False)

names = st.sampled_from("abc")
values = st.recursive(
    names | st.sampled_from(["0", "1", "2.5"]),
    lambda v: (
        st.builds("({} {} {})".format, v, st.sampled_from("+-*"), v)
        | st.builds("({} / (1 + {} ** 2 * 0))".format, v, v)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), v, v)
        | st.builds("abs(-{})".format, v)
        | st.builds("({} if {} > 0 else {})".format, v, names, v)
    ),
    max_leaves=4,
)
signs = st.sampled_from(["<", "<=", "==", "!=", ">=", ">"])
conditions = st.recursive(
    st.builds("{} {} {}".format, names, signs, values)
    | st.builds("{} {} {} {} {}".format, values, signs, names, signs, values)
    | st.builds("{} {} [0, 3]".format, names, st.sampled_from(["in", "not in"]))
    | st.sampled_from(["kind == 'x'", "'y' != kind", "kind in ['y', 'z']"]),
    lambda c: (
        st.builds("({} {} {})".format, c, st.sampled_from(["and", "or"]), c)
        | st.builds("implies({}, {})".format, c, c)
        | st.builds("(not ({}))".format, c)
    ),
    max_leaves=4,
)


def encoded(schema, **columns):
    return schema.encode(pd.DataFrame(columns).assign(kind="x"), torch.float64)


@given(conditions)
def test_check_and_penalty_agree_with_python(condition):
    text = f"{condition} or a > 999"  # an `or` at the top defines no feature, so closes no cycle
    schema = Schema(FEATURES, [text])
    code = compile(text, "rule", "eval")
    truth = [eval(code, {"implies": lambda p, q: not p or q}, row) for row in GRID.to_dict("records")]
    x = schema.encode(GRID, torch.float64)
    assert schema.valid(x).tolist() == truth
    assert (schema.penalty(x) == 0).tolist() == truth
    assert (schema.penalty(x) >= 0).all()


@given(st.lists(st.tuples(*[st.floats(-30, 30)] * 3), min_size=1, max_size=20), st.sampled_from([0, 0.5]))
def test_repair_follows_the_chain_and_changes_nothing_twice(triples, tolerance):
    rules = [{"rule": "c == b ** 2 / 7 - a", "tolerance": tolerance}, "(a + 1 if a > 0 else a / 3) == b"]
    schema = Schema(FEATURES, rules)
    a, b, c = zip(*triples, strict=True)
    once = schema.repair(encoded(schema, a=a, b=b, c=c))
    assert once[:, 0].tolist() == list(a)
    assert schema.valid(once).all()
    assert torch.equal(schema.repair(once), once)


def test_repair_leaves_an_immutable_feature_alone():
    schema = Schema(FEATURES | {"c": NUMBER | {"mutable": False}}, ["c == a + b"])
    x = encoded(schema, a=[1], b=[2], c=[7])
    assert torch.equal(schema.repair(x), x)


def test_penalty_is_the_posters_and_has_its_gradient():
    schema = Schema(FEATURES, ["c == a * b ** 3 / (b ** 3 - 1)", "a <= b"])
    x = encoded(schema, a=[7.0], b=[2.0], c=[5.0]).requires_grad_()
    assert schema.penalty(x).item() == pytest.approx(abs(5 - 8) + (7 - 2))
    assert torch.autograd.gradcheck(schema.penalty, x)


def test_division_by_zero_breaks_a_rule_unless_it_is_guarded():
    rows = pd.DataFrame({"a": [1.0], "b": [0.0], "c": [-1.0], "kind": "x"})
    assert list(Schema(FEATURES, ["c <= a / b"]).violations(rows)) == ["c <= a / b"]
    guarded = Schema(FEATURES, ["c == (-1 if b == 0 else a / b)"])
    x = guarded.encode(rows.assign(c=4.0), torch.float64).requires_grad_()
    assert guarded.violations(rows).empty
    assert torch.autograd.grad(guarded.penalty(x), x)[0][0, :3].tolist() == [0, 0, 1]


def test_tolerance_loosens_the_conclusion_and_not_the_premise():
    schema = Schema(FEATURES, [{"rule": "implies(a > 0, b == c)", "tolerance": 0.1}])
    x = encoded(schema, a=[1, 1, 0.05, 0], b=[0.09, 0.11, 5, 5], c=[0] * 4)
    assert schema.valid(x).tolist() == [True, False, False, True]


def test_validity_is_judged_in_float64():
    rows = pd.DataFrame({"a": [1 + 1e-10], "b": [1.0], "c": [0.0], "kind": "x"})
    assert list(Schema(FEATURES, ["a <= b"]).violations(rows)) == ["a <= b"]


def test_any_column_name_can_be_used():
    schema = Schema({"net pay ($)": NUMBER, "class": NUMBER}, ["feature('net pay ($)') < feature('class')"])
    rows = pd.DataFrame({"class": [2, 0], "net pay ($)": [1, 1]})
    assert schema.violations(rows).any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("a <= kinds", "no feature 'kinds' .is it 'kind'"),
        ("a + b", "not a comparison"),
        ("a = b", "no expression"),
        ("a.real > 0", "not a number"),
        ("a % 2 == 0", "not a number"),
        ("a is b", "not a comparison"),
        ("a in b", "list of values"),
        ("kind == 'w'", "not one of the values"),
        ("kind < 2", "is a category"),
        ("1 < 2", "names no feature"),
        ("a < 9 ** 9 ** 9", "too large"),
        ("a == 2 * a", "cycle"),
    ],
)
def test_a_bad_rule_is_quoted_with_its_fault(rule, cause):
    with pytest.raises(InputError, match=cause) as caught:
        Schema(FEATURES, [rule])
    assert f"`{rule}`" in str(caught.value)


def test_a_cycle_quotes_each_of_its_rules():
    rules = ["a == b + 1", "b == 2 * c", "c == a - 3"]
    with pytest.raises(InputError, match="cycle") as caught:
        Schema(FEATURES, rules)
    assert all(rule in str(caught.value) for rule in rules)


def test_a_rule_is_never_run(tmp_path):
    with pytest.raises(InputError):
        Schema(FEATURES, [f"a < open({str(tmp_path / 'ran')!r}, 'w').write('')"])
    assert not list(tmp_path.iterdir())


def test_a_long_sum_is_not_deep():
    schema = Schema(FEATURES, [" + ".join(["a"] * 500) + " <= b"])
    assert schema.valid(encoded(schema, a=[1, 1], b=[500, 499], c=[0, 0])).tolist() == [True, False]
