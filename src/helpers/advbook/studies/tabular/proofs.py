"""The attacks against the exact answer, which a solver finds under an L-infinity budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from advbook import tabular
from advbook.core.tasks.runner import Task
from advbook.studies.tabular.cases import Case

ATTACKS = ("LowProFool", "CPGD", "CAPGD", "MOEVA", "auto")


def against_solver(
    model: Any,
    rows: pd.DataFrame,
    labels: pd.Series,
    schema: tabular.Schema,
    epsilons: Sequence[float],
    seconds: float,
    **options: Any,
) -> pd.DataFrame:
    """Counts of valid rows for each budget and `attack`. The solver is one of the attacks, and works unaided.

    `misclassified`, `broken` (by any attack), `proved_safe` and `undecided` add up to `victims`. The solver breaks
    `solvers` rows. This attack breaks `found` rows: `found_of_solvers` of the solver's, and `contradictions` that
    the solver proved safe. `options` are `seed` and `device`.
    """
    problem = model, rows, labels, schema, epsilons
    exact = tabular.prove(*problem, seconds=seconds, first=None, **options).table
    hits = pd.DataFrame(
        {
            name: tabular.attack(*problem, method=name.lower(), norm="linf", **options).table["status"]
            == "broken"
            for name in ATTACKS
        }
    )
    status = exact["status"]
    hits["solver"] = status == "broken"
    broken, safe = hits.any(axis=1), status == "proved_safe"
    shared = {
        "victims": status != "invalid_input",
        "misclassified": status == "misclassified",
        "broken": broken,
        "proved_safe": safe & ~broken,
        "undecided": (status == "undecided") & ~broken,
        "solvers": hits["solver"],
    }
    flags = pd.concat(
        pd.DataFrame({"epsilon": exact["epsilon"], "attack": name} | shared).assign(
            found=hit, found_of_solvers=hit & hits["solver"], contradictions=hit & safe
        )
        for name, hit in hits.items()
    )
    return flags.groupby(["epsilon", "attack"], sort=False, as_index=False).sum()


def on_victims(
    case: Case, models: Mapping[str, tabular.Classifier], epsilons: Sequence[float]
) -> pd.DataFrame:
    """`against_solver` for each `model` on the first victims: 20 with 1 second each, or for `paper` 100 with 20."""
    return case.run.table(
        Task(_of_case, case, model, epsilons).labelled(model=name) for name, model in models.items()
    )


def _of_case(case: Case, model: tabular.Classifier, epsilons: Sequence[float]) -> pd.DataFrame:
    count, seconds = case.run.size(quick=(20, 1), paper=(100, 20))
    rows = case.victims.head(count)
    return against_solver(model, rows, case.data.labels, case.schema, epsilons, seconds, **case.run.options)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """One line for each model and budget, with the rows that the solver and the default attack each break."""
    lines = table[table["attack"] == "auto"]
    names = {
        "proved_safe": "proved safe",
        "solvers": "by the solver",
        "found_of_solvers": "of those, by auto",
    }
    columns = ["model", "epsilon", "proved_safe", "undecided", "broken", "solvers", "found_of_solvers"]
    return lines[columns].rename(columns=names)
