"""Matching names and values that differ in case, spacing or type."""

import unicodedata
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

# An argument that names a column, a sheet or a class. papermill passes a name such as 2024 as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Real) else value)]


def caseless(name: object) -> str:
    """A name as text, case-folded and with one Unicode form of each accent."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def name_key(name: object) -> str:
    """The key by which column names are matched: "Net  Pay" and "net_pay" have the same one."""
    return "_".join(caseless(name).split())


def value_key(value: object) -> float | str:
    """The key by which values are matched: "36" and 36 have the same one, and so have "TRUE" and 1."""
    text = name_key(value)
    try:
        number = float({"true": 1, "false": 0}.get(text, text))
    except ValueError:
        return text
    return text if np.isnan(number) else number


def spellings(values: Iterable[Any], known: Iterable[Any]) -> list[Any]:
    """Each value as `known` spells it: "36" as 36, "Car" as "car". A value with no single match is unchanged."""
    values, known = list(values), list(known)
    spelt = values
    keys: list[Callable[[Any], Any]] = [value_key, lambda value: str(value).strip(), str]
    for key in keys:  # a closer match replaces a looser one
        fits: dict[Any, list[Any]] = {}
        for option in known:
            fits.setdefault(key(option), []).append(option)
        found = (fits.get(key(value), []) for value in values)
        spelt = [options[0] if len(options) == 1 else old for options, old in zip(found, spelt, strict=True)]
    return spelt


def spelt_as(column: pd.Series, known: Iterable[Any]) -> pd.Series:
    """`column` with each value as `known` spells it."""
    codes, found = pd.factorize(column)
    values = spellings(found, known)
    if column.dtype == "category" and values == list(found):
        return column  # its codes may matter to a model
    return pd.Series(
        np.array([*values, np.nan], object)[codes], column.index, name=column.name
    ).infer_objects()
