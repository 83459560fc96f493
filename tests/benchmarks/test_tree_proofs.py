"""Proofs and the default attack on 100 boosted trees of depth 5, and beside Veritas."""

import time

import pytest

from advbook import tabular
from measuring import in_new_process
from reference_trees import boosted, large_proof, veritas_statuses
from tabular_checks import false_successes

REMAINDER, VICTIMS = 0, 100
# The budgets were chosen on validation rows.
BUDGETS = {
    ("URL", "linf"): (0.005, 0.03, 0.1),
    ("URL", "l2"): (0.01, 0.03, 0.1),
    ("loans", "linf"): (0.0001, 0.0005, 0.003),
    ("loans", "l2"): (0.0002, 0.001, 0.01),
}
BUDGETS_WITHOUT_RULES = {"URL": (0.002, 0.005, 0.02), "loans": (0.0005, 0.003, 0.02)}


@pytest.mark.parametrize(("name", "norm"), BUDGETS)
def test_rows_are_decided_and_the_default_finds_them(name, norm, report, data_dir):
    model, rows, labels, schema = boosted(data_dir, name, REMAINDER)
    rows, labels, budgets, case = rows[:VICTIMS], labels[:VICTIMS], BUDGETS[name, norm], f"{name}, {norm}"
    problem, start = (model, rows, labels, schema, budgets), time.perf_counter()
    proof = tabular.prove(*problem, norm=norm, seconds=10)
    report(f"{case}: seconds to prove, all budgets", time.perf_counter() - start)
    for epsilon, line in proof.counts.iterrows():
        report(f"{case}, {epsilon:g}: rows broken", line["broken"])
        report(
            f"{case}, {epsilon:g}: rows decided, %", 100 - 100 * line["undecided"] / len(rows), at_least=99
        )
        assert false_successes(proof, model.predict, labels, epsilon, norm) == []
    telling = (proof.counts["broken"] / len(rows)).between(0.2, 0.8).sum()
    report(f"{case}: budgets that break 20% to 80%", telling, at_least=1)

    solver = tabular.prove(*problem, norm=norm, seconds=10, first=None).table["status"]
    default = tabular.attack(*problem, norm=norm).table["status"] == "broken"
    found = 100 * default[solver == "broken"].mean()
    report(f"{case}: rows that the solver breaks and the default finds, %", found, at_least=99.5)
    # Hidden in a function, the trees are only queried, so this attack shares nothing with the proof.
    queried = tabular.attack(Hidden(model, rows), *problem[1:], norm=norm).table["status"] == "broken"
    report(
        f"{case}: those that it finds without reading the trees, %", 100 * queried[solver == "broken"].mean()
    )
    safe = (solver == "proved_safe") | (proof.table["status"] == "proved_safe")
    report(f"{case}: rows proved safe that an attack breaks", (safe & (default | queried)).sum(), at_most=0)
    assert not (safe & (default | queried)).any()


class Hidden:
    def __init__(self, model, rows):
        self.predict_proba = lambda given: model.predict_proba(
            given[rows.columns].astype(rows.select_dtypes("category").dtypes)
        )


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("data", BUDGETS_WITHOUT_RULES)
def test_beside_veritas(data, tuned, report, data_dir):
    """Each budget is a call of its own, in which both read the model anew."""
    model, rows, labels, schema = boosted(data_dir, data, REMAINDER, scaled=True)
    name = f"{data}, no rules, Veritas " + ("as in its robustness search" if tuned else "with its defaults")
    rows, seconds, undecided, contradictions = rows[:VICTIMS], [0, 0], [0, 0], 0
    for epsilon in BUDGETS_WITHOUT_RULES[data]:
        start = time.perf_counter()
        ours = tabular.prove(model, rows, labels, schema, epsilon, seconds=2).table["status"].to_numpy()
        middle = time.perf_counter()
        theirs = veritas_statuses(model, rows, epsilon, 2, tuned)
        seconds = [seconds[0] + middle - start, seconds[1] + time.perf_counter() - middle]
        undecided = [
            total + (x == "undecided").sum() for total, x in zip(undecided, (ours, theirs), strict=True)
        ]
        contradictions += ((ours != theirs) & (ours != "undecided") & (theirs != "undecided")).sum()
    report(f"{name}: contradictions", contradictions, at_most=0)
    report(f"{name}: rows that it leaves undecided", undecided[1])
    report(f"{name}: rows that we leave undecided", undecided[0], at_most=undecided[1] - 1)
    report(f"{name}: its seconds", seconds[1])
    report(f"{name}: our time over its", seconds[0] / seconds[1], at_most=0.5)
    assert not contradictions


def test_a_thousand_deep_trees(report, data_dir):
    budgets, limit = BUDGETS["loans", "linf"], 10
    (counts, seconds), memory = in_new_process(large_proof, data_dir, REMAINDER, VICTIMS, budgets, limit)
    for epsilon, line in counts.iterrows():
        for status in ("broken", "proved_safe", "undecided"):
            report(f"1,000 trees of depth 8, {epsilon:g}: rows {status.replace('_', ' ')}", line[status])
    report("1,000 trees of depth 8: peak memory, GB", memory, at_most=4)
    report(
        f"1,000 trees of depth 8: seconds on the hardest budget, with a limit of {limit}",
        seconds,
        at_most=limit,
    )
