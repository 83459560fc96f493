"""The default attack against the solver, in L-infinity, on the two reference phishing classifiers.

The solver works alone on every row, so what it breaks owes nothing to the attack.
"""

import time

import pandas as pd

from advbook import tabular
from advbook.studies import results
from advbook.studies.tabular.proofs import against_solver
from reference_classifiers import phishing
from tabular_checks import false_successes

VICTIMS, SECONDS = 100, 20
BUDGETS = {"standard": (0.03, 0.05, 0.1), "hardened": (0.1, 0.2, 0.4)}  # chosen on other rows


def test_the_default_finds_what_the_solver_breaks(report, data_dir):
    tables, clock, processor = [], time.perf_counter(), time.process_time()
    for name, budgets in BUDGETS.items():
        model, rows, labels, schema = phishing(data_dir, name)
        table = against_solver(model, rows[:VICTIMS], labels, schema, budgets, SECONDS)
        tables.append(table.assign(model=name)[["model", *table]])
        default = table[table["attack"] == "auto"]
        for line in default.itertuples():
            for what in ("broken", "proved_safe", "undecided"):
                report(f"{name}, L∞ {line.epsilon:g}: rows {what.replace('_', ' ')}", getattr(line, what))
        total, telling = default.sum(), (default["solvers"] / VICTIMS).between(0.2, 0.8)
        report(f"{name}: budgets at which the solver breaks 20% to 80%", telling.sum(), at_least=1)
        report(f"{name}: rows that the solver breaks, summed over the budgets", total["solvers"])
        share = 100 * total["found_of_solvers"] / total["solvers"]
        report(f"{name}: those that the default finds, %", share, at_least=99)
        report(f"{name}: rows proved safe that an attack breaks", table["contradictions"].sum(), at_most=0)
        assert not table["contradictions"].any()
    # The limit is by the clock, so a busy machine leaves more rows undecided.
    share = (time.process_time() - processor) / (time.perf_counter() - clock)
    report("processor time over clock time", share)
    results.write("reference_proofs", pd.concat(tables), "make bench ONLY=proofs", "auto")


def test_the_solvers_examples_pass_an_independent_check(data_dir):
    (model, rows, labels, schema), epsilon = phishing(data_dir, "standard"), BUDGETS["standard"][-1]
    result = tabular.prove(model, rows[:10], labels, schema, epsilon, seconds=SECONDS, first=None)
    assert result.counts["broken"].sum() > 0
    assert (
        false_successes(result, lambda x: model.predict_proba(x).argmax(1), labels[:10], epsilon, "linf")
        == []
    )
