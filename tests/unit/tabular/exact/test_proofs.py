import itertools
import time
from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import highspy
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional

from advbook import tabular
from advbook.core.errors import InputError
from advbook.studies.tabular.proofs import against_solver
from advbook.tabular.exact import method
from advbook.tabular.exact.program import Infeasible, Linear, Program, Solver
from advbook.tabular.exact.relaxation import Relaxation
from advbook.tabular.models.base import perceptron
from tabular_checks import false_successes, faults

COUNTS = {name: {"type": "integer", "min": 0, "max": 5} for name in "abc"}
SMALL = COUNTS | {
    "fixed": {"type": "integer", "min": 0, "max": 1, "mutable": False},
    "kind": {"type": "category", "values": ["x", "y", "z"], "scale": 3},
}
EXACT = [
    "a + 2 * b <= 11",
    "implies(a > 1, c > 0)",
    "implies(kind == 'y', b != 2)",
    "abs(a - c) <= 3 + fixed",
]
EXACT += ["max(a, b) >= min(c, 2)"]
CURVED = ["a * b <= 9", "c / (a + 1) <= 2", "sqrt(b) + a / (c - 6) >= -2", "a / b <= 3 or b == 0"]
PLANE = {name: {"type": "real", "min": -1, "max": 1} for name in "uv"}


def random_network(schema, classes, seed):
    torch.manual_seed(seed)
    layers = perceptron([schema.width, 12, 12, classes])
    with torch.no_grad():  # centred, so that every class is common
        layers[0].bias -= layers[0].weight[:, :3].sum(1) * 2.5
        layers[-1].weight *= 10
        layers[-1].bias -= layers(torch.rand(200, schema.width) * torch.tensor([5, 5, 5, 1, 1, 1, 1])).mean(0)
    return layers


def brute_force(rules, classes, seed, epsilons):
    """Some valid rows, and for each budget whether any other valid row within it has another class."""
    schema = tabular.Schema(SMALL, rules)
    network, document = random_network(schema, classes, seed), schema.to_dict()
    every = [dict(zip(SMALL, x, strict=True)) for x in itertools.product(*[range(6)] * 3, [0, 1], "xyz")]
    every = pd.DataFrame(row for row in every if not faults(document, row, row, 0))
    labels = network(schema.encode(every)).argmax(1).numpy()
    rows, breakable = every.sample(12, random_state=seed), []
    for epsilon, (index, row) in itertools.product(epsilons, rows.iterrows()):
        near = (every[list("abc")] - row[list("abc")]).abs().max(axis=1) <= round(5 * epsilon)
        near &= (every["fixed"] == row["fixed"]) & ((every["kind"] == row["kind"]) | (epsilon > 1 / 3))
        breakable.append((labels[near] != labels[index]).any())
    return (network, rows, labels[rows.index], schema, epsilons), np.array(breakable)


@pytest.fixture(params=["whole", "branch and bound alone"])
def stages(request, monkeypatch):
    """Small problems seldom get as far as the last stage, so it is also tested without the others."""
    if request.param != "whole":
        monkeypatch.setattr(method._Query, "_narrow", lambda *_: [])
        monkeypatch.setattr(
            method._Query, "_candidates", lambda self, _, columns: np.full((1, len(columns)), np.nan)
        )


@pytest.mark.parametrize(("classes", "seed"), [(2, 0), (3, 1)])
def test_linear_rules_give_the_answer_of_brute_force(classes, seed, stages, device):
    problem, breakable = brute_force(EXACT, classes, seed, [0.2, 0.4])
    result = tabular.prove(*problem, first=None, device=device)
    assert 0.2 < breakable.mean() < 0.9
    assert result.table["status"].tolist() == np.where(breakable, "broken", "proved_safe").tolist()
    assert result.proved_accuracy.tolist() == result.robust_accuracy.tolist()
    network, _, labels, schema, _ = problem
    assert not false_successes(
        result, lambda rows: network(schema.encode(rows)).argmax(1), labels, 0.4, "linf"
    )


def test_curved_rules_never_give_a_wrong_answer():
    problem, breakable = brute_force(CURVED, 2, 0, [0.2, 0.4])
    status = tabular.prove(*problem, first=None).table["status"]
    assert set(status[breakable]) == {"broken"}
    assert "broken" not in set(status[~breakable])
    assert (status[~breakable] == "proved_safe").mean() > 0.7


def admits(schema, point):
    program = Program()
    low, high = np.array([feature.bounds for feature in schema.owners]).T
    for column, value in zip(Relaxation(program, schema, low, high, low > high).columns, point, strict=True):
        program.zero(column - value)
    try:
        Solver(program, time.monotonic() + 60).search(Linear(0), lambda _: False)
    except Infeasible:
        return False
    return True


@pytest.mark.parametrize(
    "formula",
    [
        "u * v",
        "u * u",
        "u / (v + 1.5)",
        "u / (v - 3)",
        "exp(2 * u) - log(v + 1.1)",
        "sqrt(u + 1) * -v",
        "(u - 0.1) ** 2 + (v - 2) ** 3",
        "0.5 ** u",
        "(u if v > 0 else -1)",
        "(u if v <= u and not u >= 0.5 else u + 2.5)",
        "(v if u == 1 or v < -0.5 else v - 2.5)",
        "max(u, v, 0.2) - abs(v)",
    ],
)
def test_a_relaxed_rule_admits_every_valid_row_and_not_everything(formula):
    schema = tabular.Schema(PLANE | {"w": {"type": "real", "min": -50, "max": 50}}, [f"w == {formula}"])
    points = np.vstack([np.random.default_rng(0).uniform(-1, 1, (6, 3)), [[-1, 1, 0], [1, -1, 0]]])
    points = schema.repair(torch.from_numpy(points)).numpy()
    assert all(admits(schema, point) for point in points)
    assert not any(admits(schema, point + np.array([0, 0, 2.5])) for point in points)


@pytest.mark.parametrize("rule", ["u / v <= 1", "log(u) <= v", "u ** 3 <= v", "(u + 2) ** v <= 2"])
def test_a_rule_that_cannot_be_enclosed_is_dropped(rule):
    assert admits(tabular.Schema(PLANE, [rule]), [0.9, 0.1])


def statuses(function, epsilons, rules=(), **options):
    """Of the origin, whose class is 0."""
    origin, schema = pd.DataFrame({"u": [0.0], "v": [0.0]}), tabular.Schema(PLANE, rules)
    return tabular.prove(function, origin, [0], schema, epsilons, **options).table["status"].tolist()


def test_the_solver_finds_a_needle_that_the_default_misses(monkeypatch):
    monkeypatch.setattr("advbook.studies.tabular.proofs.ATTACKS", ["auto"])

    def needle(x):
        offset = x - torch.tensor([0.3137, -0.2718])
        return 4 * (1 - 1000 * (offset.relu() + (-offset).relu()).sum(1)).relu() - 2

    origin = pd.DataFrame({"u": [0.0], "v": [0.0]})
    table = against_solver(
        lambda x: needle(x) + 1e-3 * x[:, 0], origin, [0], tabular.Schema(PLANE), [0.156, 0.2], 20
    ).set_index(["attack", "epsilon"])
    assert table.loc["solver", "proved_safe"].tolist() == [1, 0]
    assert table.loc["solver", "found"].tolist() == table.loc["auto", "solvers"].tolist() == [0, 1]
    assert table.loc["auto", "found_of_solvers"].tolist() == [0, 0]


def test_a_margin_within_the_solvers_tolerance_proves_nothing():
    budgets = [0, 0.249, 0.25 - 1e-6, 0.251]
    expected = ["proved_safe", "proved_safe", "undecided", "broken"]
    assert statuses(lambda x: 8 * x[:, 0] - 4, budgets, first=None) == expected


@pytest.mark.parametrize(
    "model", [lambda x: 8 * x[:, 0] - 4, lambda x: (8 * x[:, [1, 0]] + torch.tensor([4, 0])).softmax(1)]
)
def test_a_cutoff_moves_what_is_proved(model):
    cutoff = 1 / (1 + np.exp(2))  # a logit of -2, which is reached at a budget of 1/8
    assert statuses(model, [0.124, 0.126], ["v == 0"], first=None, cutoff=cutoff) == ["proved_safe", "broken"]


def test_a_point_on_the_edge_of_a_strict_rule_is_no_counterexample():
    def model(x):
        return 8 * x[:, 0] - 2

    assert statuses(model, 0.5, ["u < 0.5"], first=None) == ["broken"]
    assert statuses(model, 0.5, ["u < 0.1 or (v > 0.5 and v < 0.5)"], first=None) == ["undecided"]
    assert statuses(model, 0.5, ["u < 0.1 or (v > 0.6 and v < 0.5)"], first=None) == ["proved_safe"]


def test_a_row_that_float32_breaks_is_not_proved_safe():
    schema, row = tabular.Schema({"t": {"type": "real", "min": 2e7, "max": 3e7, "scale": 1}}), 2**24 + 2**23
    result = tabular.prove(
        lambda x: (x[:, 0].float() - row) - 1.5, pd.DataFrame({"t": [row]}), [0], schema, 1.2, first=None
    )
    assert (torch.tensor(row + 1.2) - row) - 1.5 > 0
    assert result.table["status"][0] != "proved_safe"


def test_a_long_sum_rounds_within_the_margin():
    names, model = [f"x{i}" for i in range(500)], nn.Linear(500, 2, bias=False)
    model.weight.data = torch.tensor([[0.1], [0.0999]]).repeat(1, 500)
    schema = tabular.Schema({name: {"type": "real", "min": 1000, "max": 1001} for name in names})
    result = tabular.prove(model, pd.DataFrame(1000.1, [0], names), [0], schema, 0.01, first=None)
    assert result.table["status"][0] == "proved_safe"


def test_without_time_a_row_is_undecided():
    assert statuses(
        lambda x: x[:, 0] - 2 * x[:, 0].relu() - 2 + 5 * x[:, 1], 0.5, first=None, seconds=1e-9
    ) == ["undecided"]


def test_no_attack_breaks_a_proved_row(loans, device):
    rows, labels, schema = loans.victims
    table = against_solver(loans.model, rows[:12], labels, schema, [0.03, 0.1], 20, device=device)
    assert table["contradictions"].sum() == 0
    assert table["proved_safe"].min() > 0
    assert table["found"].max() > 2
    assert (table[["misclassified", "broken", "proved_safe", "undecided"]].sum(axis=1) == 12).all()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.ReLU(inplace=True), nn.Dropout())
        self.head = nn.Linear(7, 2)
        self.block(torch.randn(50, 2) + 1)

    def forward(self, x):
        x[:, 0] /= 3
        x = (x.float() - 0.1) * 4
        return (5 * self.head(torch.cat([x, self.block(x)], 1))).softmax(1)


def test_a_users_own_module_agrees_with_a_fine_grid(device):
    torch.manual_seed(1)
    model, schema = Residual().eval(), tabular.Schema(PLANE)
    points = torch.rand(12, 2) - 0.5
    labels, grid = model(points.clone()).argmax(1), torch.cartesian_prod(*[torch.linspace(-0.4, 0.4, 41)] * 2)
    breakable = np.array(
        [(model(x + grid).argmax(1) != y).any() for x, y in zip(points, labels, strict=True)]
    )
    rows = pd.DataFrame(points.double().numpy(), columns=list("uv"))
    result = tabular.prove(model, rows, labels, schema, 0.2, first=None, device=device)
    assert 0 < breakable.mean() < 1
    assert result.table["status"].tolist() == np.where(breakable, "broken", "proved_safe").tolist()


@pytest.mark.parametrize("network", ["rln", "vime"])
def test_the_books_relu_networks_can_be_proved(loans, network):
    model = tabular.fit(*loans.training, network=network, steps=20, device="cpu")
    result = tabular.prove(model, *loans.victims, 1e-4, first=None)
    assert result.proved_accuracy.iloc[0] == result.robust_accuracy.iloc[0] > 0


def trapdoor(x):
    """Zero but in the corner where five counts are all 3."""
    return 40 * (x[:, 1:].sum(1) - 14.5).relu()


def without_gradients(x):
    with torch.no_grad():
        extra = trapdoor(x)
    return x[:, 0] - 4.5 + extra


def through_data(x):
    score = x[:, 0] - 4.5
    score.data.add_(trapdoor(x))
    return score


def through_a_view(x):
    score = x[:, :1] - 4.5
    score.detach()[:, 0] += trapdoor(x)
    return score


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_forward_hook(lambda _, given, score: score + trapdoor(given[0].detach()))

    def forward(self, x):
        return x[:, 0] - 4.5


def by_cancellation(x):
    """In exact arithmetic the last term is zero. In float32 it is `x[:, 1]`, in the trapdoor's corner alone."""
    large = 2.0**26 * trapdoor(x)
    return x[:, 0] - 4.5 + 9 * (x[:, 1] - ((x[:, 1] + large) - large))


def by_overflow(x):
    return x[:, 0] - 4.5 + 1e-38 * (3e37 * trapdoor(x)) / 1e3


def by_a_rounded_constant(x):
    weight = (torch.tensor(1e-4) + 1e4 - 1e4 == 0).float()  # 1 in float32, and 0 in float64
    return x[:, 0] - 4.5 + weight * trapdoor(x)


@pytest.mark.parametrize(
    ("model", "otherwise"),
    [
        (lambda x: x[:, 0] - 4.5 + trapdoor(x.detach()), "proved_safe"),
        (lambda x: x[:, 0] - 4.5 + trapdoor(x).detach() - trapdoor(x) + trapdoor(x.data), "proved_safe"),
        (without_gradients, "proved_safe"),
        (through_data, "proved_safe"),
        (through_a_view, "proved_safe"),
        (Hooked(), "proved_safe"),
        (by_a_rounded_constant, "proved_safe"),
        (by_cancellation, None),
        (by_overflow, None),
    ],
)
def test_the_function_that_runs_is_the_one_that_is_proved(model, otherwise):
    schema = tabular.Schema({name: {"type": "integer", "min": 0, "max": 3, "scale": 1} for name in "abcdef"})
    every = torch.cartesian_prod(*[torch.arange(4.0)] * 6)
    points = torch.tensor([[0.0, 2, 2, 2, 2, 2], [2, 2, 3, 2, 3, 2], [2, 1, 2, 2, 2, 2], [1, 0, 0, 1, 3, 3]])
    breakable = np.array([(model(every[(every - x).abs().amax(1) <= 1]) > 0).any() for x in points])
    rows = pd.DataFrame(points.int().numpy(), columns=list("abcdef"))
    status = tabular.prove(model, rows, [0] * 4, schema, 1, first=None).table["status"]
    assert breakable.tolist() == [True, True, False, False]
    assert "proved_safe" not in set(status[breakable])
    if otherwise:
        assert status.tolist() == np.where(breakable, "broken", otherwise).tolist()


class Overruling(nn.Module):
    def forward(self, x):
        return x[:, 0] - 2

    def predict(self, x):
        return ((self(x) > 0) | (x > 0.3).all(1)).long().numpy()


def test_a_modules_predict_is_checked_across_the_box():
    assert statuses(Overruling(), 0.1, first=None) == ["proved_safe"]
    with pytest.raises(InputError, match="decision rule cannot be matched"):
        statuses(Overruling(), 0.16, first=None)


def test_every_solve_has_the_presolve_off(stages, monkeypatch):
    settings, run = [], highspy.Highs.run
    monkeypatch.setattr(highspy.Highs, "run", lambda h: settings.append(h.getOptions().presolve) or run(h))
    tabular.prove(*brute_force(EXACT, 2, 0, [0.4])[0], first=None)
    assert set(settings) == {"off"}


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x[:, 0] - 2 + 1e-9 * self.calls.add_(1)


def forgiving(x):
    try:
        return x[:, 0] - 2 + 9 * torch.from_numpy(abs(x.detach().numpy()[:, 0] - 0.1) < 1e-9)
    except Exception:
        return x[:, 0] - 2


def rebinding(x):
    score = x[:, 0] - 2
    score.data = score + 1
    return score


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: x[:, 0].tanh() - 2, "tanh"),
        (lambda x: x[:, 0] * x[:, 1] - 2, "mul"),
        (lambda x: 1 / (x[:, 0] - 2), "reciprocal"),
        (lambda x: (x[:, 0] - 9) / (x[:, 1] + 2), "div"),
        (lambda x: x[:, 0].long() - 2.0, "to_copy"),
        (lambda x: torch.zeros(x.shape, dtype=int).copy_(x)[:, 0] - 2.0, "`copy`"),
        (lambda x: x[:, 0].div(2, rounding_mode="trunc") - 2, "div"),
        (lambda x: x[:, 0] - (2 if x[0, 0] < 0.5 else 0), "branches on a tensor's value"),
        (lambda x: torch.where(x[:, 0] < 0.5, x[:, 0] - 2, 1), "`lt`"),
        (lambda x: x.detach().numpy()[:, 0] - 2, "`numpy`"),
        (lambda x: x[:, 0] - 2 + 0 * x[0, 0].item(), "`(item|local_scalar_dense)`"),
        (forgiving, "`numpy`"),
        (rebinding, "`data =`"),
        (Counter(), "own state"),
        (lambda x: x[:, 0] - 2 + 9 * (torch.rand(len(x)) < 1e-6), "random numbers with `rand`"),
        (lambda x: 0 * x.view(torch.bfloat16)[:, 1].float() - 2, "`view`"),
        (lambda x: functional.instance_norm(x[:, None])[:, 0, 0] - 2, "`var_mean`"),
        (lambda x: x[:, :, None].softmax(2)[:, :, 0] * torch.tensor([5, 2]), "`softmax`"),
        (lambda x: x[:, 0] - 2 + 9 * (len(x) > 1) * (x.sum(1) - 0.39).relu(), "something other"),
        (lambda x: x[:, :1].expand(-1, 2001).relu().sum(1) - 2, "2,001 units"),
        (lambda x: x[:, 0] - 2 - 5 * (len(x) == 1), "something other"),
    ],
)
def test_other_models_are_refused(model, cause):
    with pytest.raises(InputError, match=f"linear layers and ReLUs.*{cause}"):
        statuses(model, 0.1)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), True, "20"])
def test_the_time_must_be_positive(seconds):
    with pytest.raises(InputError, match="seconds"):
        statuses(lambda x: x[:, 0] - 2, 0.1, seconds=seconds)


@pytest.mark.parametrize(("seconds", "finishes"), [(1e6, True), (300, False)])
def test_the_solver_starts_no_round_of_cuts_that_may_outlast_its_time(seconds, finishes, monkeypatch):
    program, weights = Program(), np.random.default_rng(0).integers(10, 100, 12)
    program.zero(sum((program.variable(0, 1, whole=True) * 2 * one for one in weights), Linear(-601)))
    clock = SimpleNamespace(monotonic=count(0, 100).__next__)  # each step seems to take 100 seconds
    monkeypatch.setattr("advbook.tabular.exact.program.time", clock)
    with pytest.raises(Infeasible) if finishes else nullcontext():  # an even sum is never 601
        Solver(program, seconds).search(Linear(0), lambda _: False)
