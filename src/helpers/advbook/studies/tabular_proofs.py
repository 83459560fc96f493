"""The exact answer under an L-infinity budget, as a yardstick for the attacks."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from advbook import tabular

ATTACKS = ("LowProFool", "CPGD", "CAPGD", "MOEVA", "auto")


def yardstick(
    model: Any,
    rows: pd.DataFrame,
    labels: pd.Series,
    schema: tabular.Schema,
    epsilons: Sequence[float],
    seconds: float,
    **options: Any,
) -> pd.DataFrame:
    """Counts of valid rows for each budget and `attack`, one of which is the solver. It gets no help from the others.

    `misclassified`, `broken` (by any of them), `proved_safe` and `undecided` add up to `victims`. The attack breaks
    `found` rows, of which the solver also breaks `found_of_solvers`, and has proved `contradictions` safe.
    `options` are `seed` and `device`.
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
