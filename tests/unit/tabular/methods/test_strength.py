"""The default attack against exact answers, and against models that hide their gradients."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize

from advbook import tabular
from advbook.core.errors import InputError
from advbook.core.seeds import seeded
from reference_classifiers import phishing
from tabular_checks import false_successes, faults

UNIT = {"type": "real", "min": 0, "max": 1}
SMALL = tabular.Schema(
    {
        "a": {"type": "integer", "min": 0, "max": 6},
        "b": {"type": "integer", "min": 0, "max": 4},
        "c": {"type": "integer", "min": -1, "max": 1},
        "sum": {"type": "integer", "min": 1, "max": 9},
        "fixed": {"type": "integer", "min": 0, "max": 1, "mutable": False},
        "kind": {"type": "category", "values": ["x", "y", "z"], "scale": 3},
    },
    ["sum == a + b", "implies(fixed == 1, b <= a)", "implies(kind == 'z', c > 0 or a in [2, 5])", "a != 3"],
)


def scoring(score, threshold):
    """A classifier that says 0 until `score` passes `threshold`."""
    return lambda x: torch.stack([threshold - score(x), 0 * x[:, 0]], 1)


@pytest.mark.parametrize(("norm", "budgets"), [("l2", [0.3, 0.5, 0.8]), ("linf", [0.25, 0.5])])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_default_matches_brute_force(classes, norm, budgets):
    document = SMALL.to_dict()
    grid = itertools.product(range(7), range(5), (-1, 0, 1), (0, 1), "xyz")
    rows = [dict(zip(SMALL.features, (a, b, c, a + b, f, k), strict=True)) for a, b, c, f, k in grid]
    rows = [row for row in rows if not faults(document, row, row, 0)]
    table = pd.DataFrame(rows)
    with seeded(classes), torch.no_grad():
        model = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Tanh(), torch.nn.Linear(24, classes))
        model[2].bias -= model(SMALL.encode(table)).mean(0)
        labels = model(SMALL.encode(table)).argmax(1).numpy()
    victims = range(0, len(rows), 6)
    result = tabular.attack(model, table.iloc[victims], labels[victims], SMALL, budgets, norm=norm)
    bare = document | {"constraints": []}
    breakable = [
        any(not faults(bare, rows[i], rows[j], epsilon, norm) for j in np.flatnonzero(labels != labels[i]))
        for epsilon in budgets
        for i in victims
    ]
    assert 0.1 < np.mean(breakable) < 0.9
    assert (result.table["status"] == "broken").tolist() == breakable


RULES = {
    "none": ([], []),
    "inequality": (["x0 + 2 * x1 <= x2 + 1.05"], [("ineq", lambda x: x[2] + 1.05 - x[0] - 2 * x[1])]),
    "equality": (["x0 + x1 + x2 == 1.5"], [("eq", lambda x: x[0] + x[1] + x[2] - 1.5)]),
    "definition": (["x3 == 4 * x0 * x1 - x2"], [("eq", lambda x: 4 * x[0] * x[1] - x[2] - x[3])]),
    "chain": (["x0 <= x1 <= x2 <= x3"], [("ineq", lambda x: np.diff(x[:4]))]),
    "curve": (["x0 ** 2 + x1 ** 2 == 0.5"], [("eq", lambda x: x[0] ** 2 + x[1] ** 2 - 0.5)]),
}


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("case", RULES)
def test_the_default_comes_within_two_percent_of_a_solver(case, norm):
    rules, constraints = RULES[case]
    weights, start, radius = (
        np.array([3, 1, 0.5, -0.5, 1, -2, 0.2, 1]),
        np.array([0.5] * 6 + [0.9, 0.95]),
        0.3,
    )
    if norm == "l2":
        constraints = [*constraints, ("ineq", lambda x: radius**2 - ((x - start) ** 2).sum())]
    best = minimize(
        lambda x: -weights @ (x - start),
        start,
        bounds=[(x - radius, min(x + radius, 1)) for x in start],
        constraints=[{"type": kind, "fun": function} for kind, function in constraints],
    )
    schema = tabular.Schema({f"x{i}": UNIT for i in range(8)}, rules)
    rows = pd.DataFrame([start], columns=list(schema.features))
    for share, status in [(0.98, "broken"), (1.01, "not_broken")]:
        model = scoring(lambda x: x @ torch.tensor(weights).float(), weights @ start - share * best.fun)
        assert tabular.attack(model, rows, [0], schema, radius, norm=norm).table["status"][0] == status


def test_a_rules_tolerance_is_open_to_the_attacker():
    schema = tabular.Schema(
        {"a": UNIT | {"mutable": False}, "b": UNIT}, [{"rule": "b == a", "tolerance": 0.1}]
    )
    rows = pd.DataFrame({"a": [0.5, 0.4], "b": [0.45, 0.45]})
    result = tabular.attack(scoring(lambda x: x[:, 1], 0.59), rows, [0, 0], schema, 0.5)
    assert result.table["status"].tolist() == ["broken", "not_broken"]


def test_a_move_of_exactly_the_budget_counts():
    schema = tabular.Schema({name: {"type": "integer", "min": 0, "max": 10} for name in "ab"})
    model = scoring(lambda x: 3 * x[:, 0] + 4 * x[:, 1], 24.5)
    result = tabular.attack(model, pd.DataFrame({"a": [0], "b": [0]}), [0], schema, [0.499, 0.5])
    assert result.table["status"].tolist() == ["not_broken", "broken"]


def test_a_feature_at_its_bound_is_mended_to_keep_an_implication():
    schema = tabular.Schema(
        {"flag": {"type": "integer", "min": 0, "max": 1}, "share": UNIT}, ["implies(flag > 0, share > 0)"]
    )
    model = scoring(lambda x: x[:, 0] - x[:, 1], 1 - 1e-6)
    result = tabular.attack(model, pd.DataFrame({"flag": [1], "share": [0.3]}), [0], schema, 0.5)
    assert 0 < result.adversarial(0.5)["share"][0] < 1e-6


MASKS = {
    "rounded": lambda x: (x * 64).round() / 64,
    "reversed": lambda x: 2 * x.detach() - x,
    "not finite": lambda x: x + (x - x.detach()).sqrt(),
    "leaves torch": lambda x: torch.from_numpy(x.numpy()),
}


@pytest.mark.parametrize("mask", MASKS)
def test_masked_gradients_do_not_fool_the_default(mask):
    schema = tabular.Schema({f"x{i}": UNIT for i in range(30)})
    random = np.random.default_rng(0)
    weights = torch.tensor(random.normal(size=30)).float()
    rows = pd.DataFrame(random.integers(24, 40, (60, 30)) / 64, columns=list(schema.features))
    score = schema.encode(rows) @ weights
    threshold = float(score.max()) + 0.01
    needed = (threshold - score.numpy()) / float(weights.norm())  # a linear model's exact distance
    model = scoring(lambda x: MASKS[mask](x) @ weights, threshold)
    broken = tabular.attack(model, rows, [0] * 60, schema, 0.2).table["status"] == "broken"
    assert (needed < 0.19).sum() > 20
    assert broken[needed < 0.19].all()
    if mask == "reversed":
        assert tabular.attack(model, rows, [0] * 60, schema, 0.2, method="cpgd").robust_accuracy[0.2] == 1
    else:
        with pytest.raises(InputError, match="would look robust"):
            tabular.attack(model, rows, [0] * 60, schema, 0.2, method="capgd")


def test_the_default_breaks_all_that_capgd_does_on_real_addresses(data_dir):
    model, rows, labels, schema = phishing(data_dir, "standard", remainder=1)
    ours, theirs = (
        tabular.attack(model, rows[:150], labels, schema, 0.3, method=m) for m in ("auto", "capgd")
    )
    assert ((ours.table["status"] == "broken") >= (theirs.table["status"] == "broken")).all()
    assert ours.robust_accuracy[0.3] < theirs.robust_accuracy[0.3]
    assert false_successes(ours, lambda x: model.predict_proba(x).argmax(1), labels[:150], 0.3) == []


@pytest.mark.parametrize("epsilon", [1, 1e6, 1e300])
def test_a_huge_budget_still_finds_a_target_inside_the_bounds(epsilon):
    schema = tabular.Schema({"a": UNIT, "b": UNIT, "constant": {"type": "real", "min": 0.4, "max": 0.4}})
    model = scoring(lambda x: -(x - 0.4).norm(dim=1), -0.01)
    result = tabular.attack(
        model, pd.DataFrame({"a": [0.9], "b": [0.1], "constant": 0.4}), [0], schema, epsilon
    )
    assert result.table["status"][0] == "broken"


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_division_by_zero_at_a_bound_does_not_trap_the_search(norm):
    schema = tabular.Schema({"a": UNIT, "b": UNIT, "ratio": UNIT | {"max": 50}}, ["ratio == a / b"])
    rows = pd.DataFrame({"a": [0.2], "b": [0.1], "ratio": [2.0]})
    result = tabular.attack(scoring(lambda x: x[:, 0] - 9 * x[:, 1], 0.12), rows, [0], schema, 0.4, norm=norm)
    assert result.table["status"][0] == "broken"


def test_an_integer_too_wide_for_float32_stays_within_the_budget():
    schema = tabular.Schema({name: {"type": "integer", "min": 0, "max": 10**12 + 70_001} for name in "abc"})
    rows = pd.DataFrame({"a": [0], "b": [0], "c": [0]})
    result = tabular.attack(scoring(lambda x: x.sum(1) / 1e12, 1.4999), rows, [0], schema, 0.5, norm="linf")
    assert result.table["status"][0] == "broken"


def test_near_misses_in_a_large_box_are_followed_up(data_dir):
    """Rows, none of a benchmark's, that the short rounds alone leave standing."""
    model, rows, labels, schema = phishing(data_dir, "hardened", remainder=1)
    hard = rows.loc[[1091, 2341, 3011, 4946, 6396, 6771, 8191, 9901]]
    assert tabular.attack(model, hard, labels, schema, 0.4, norm="linf").robust_accuracy[0.4] <= 0.25


def test_the_default_buys_the_best_set_of_thresholds_of_a_forest():
    """A sum of steps, one in each feature: the best attack is a knapsack, solved here by enumeration.

    Each row falls to the best set that fits in 95% of the budget, and to no worse one.
    """
    random, count = np.random.default_rng(0), 14
    cuts, gains = random.uniform(0.3, 0.7, count), random.uniform(0.5, 1.5, count)
    rows = pd.DataFrame(cuts - random.uniform(0.03, 0.2, (40, count))).add_prefix("x")
    sets = np.array(list(itertools.product([0, 1], repeat=count)))
    best = ((((cuts - rows.to_numpy()) ** 2 @ sets.T) < 0.19**2) * (sets @ gains)).max(1)
    schema = tabular.Schema(dict.fromkeys(rows, UNIT) | {"goal": UNIT | {"max": 99, "mutable": False}})

    def model(x):
        return (x[:, :-1] > torch.tensor(cuts)).double() @ torch.tensor(gains) - x[:, -1]

    result = tabular.attack(model, rows.assign(goal=best - 1e-3), [0] * 40, schema, 0.2)
    assert result.robust_accuracy[0.2] <= 0.1
