"""Checks of the parameters that both audits take. None of them needs the data or the model."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from advbook.core.budgets import checked_budgets
from advbook.core.checks import Positive, check
from advbook.core.errors import InputError, choose

Seed = Annotated[int, Field(ge=0, lt=2**32)]


def checked_budget(value: object, largest: float, name: str = "budget") -> float:
    """`value`, which must lie between 1 / `largest` and `largest`."""
    if not 1 / largest <= (budget := check(name, value, Positive)) <= largest:
        raise InputError(f"{name} must lie between {1 / largest:g} and {largest:g}, not {value!r}.")
    return budget


def checked_curve(epsilons: float | Iterable[float], most: int, largest: float) -> list[float]:
    """The budgets of the report's curve in rising order, of which there may be `most`. One may be 0."""
    if len(budgets := checked_budgets(epsilons)) > most:
        raise InputError(f"epsilons has {len(budgets)} budgets, and the limit is {most}.")
    return [budget and checked_budget(budget, largest, "Each of epsilons") for budget in budgets]


def chosen_defences(defences: str | Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The defences that are named in a list, or in text with commas between. `"all"` is each of `known`."""
    if not isinstance(defences, list | tuple | None):
        defences = [name.strip() for name in str(defences).split(",")]
    options = {"all": list(known)} | {name: [name] for name in known}
    return list(dict.fromkeys(kind for name in defences or () for kind in choose("defences", name, options)))


def file_options(data: object, **options: Any) -> dict[str, Any]:
    """Check `data`, and return the reader's `options`. With a DataFrame they would have no effect."""
    if not isinstance(data, str | Path | pd.DataFrame | None):
        raise InputError(f"data must be the path of a table, or a DataFrame, not {type(data).__name__}.")
    given = [name for name, value in options.items() if value is not None]
    if given and not isinstance(data, str | Path):
        raise InputError(f"{given[0]} says how to read a file, so data must be a path.")
    return options
