"""Checks on the arguments that several parts of `advbook.forecast` take."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import InputError, is_number, positive_number, whole_number

MOST_CONTEXT, MOST_STEPS = 100_000, 10_000  # values that a model reads, and steps that it forecasts


def check_type(name: str, value: object, kind: Any, example: str) -> None:
    """Refuse a `value` that is no `kind`, with an `example` of one that is."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be like {example}, not {value!r}.")


def flag(name: str, value: object) -> bool:
    """Return `value`, which must be True or False: the text "no" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_positive(name: str, value: float | pd.Series) -> None:
    """Refuse a number, or a Series with a number for each series, that is not above 0."""
    for one in value if isinstance(value, pd.Series) else [value]:
        positive_number(name, one)


def check_fields(settings: Any) -> None:
    """Refuse a dataclass whose `int` fields are not steps ahead or whose `float` fields are not finite."""
    for field in fields(settings):
        name, value = f"{type(settings).__name__}'s {field.name}", getattr(settings, field.name)
        if field.type is int:
            whole_number(name, value, most=MOST_STEPS)
        elif field.type is float and not is_number(value):
            raise InputError(f"{name} must be a finite number, not {value!r}.")
