"""Names and values, matched across the spellings and types that people and files give them."""

import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd


def plain(name: object) -> str:
    """A name without the case and the spacing that people vary."""
    return "_".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def loosely(value: object) -> float | str:
    """A value without the type and the case that a file gave it."""
    text = plain(value)
    try:
        number = float({"true": 1, "false": 0}.get(text, text))
    except ValueError:
        return text
    return text if np.isnan(number) else number


def spellings(values: Iterable[Any], known: Iterable[Any]) -> list[Any]:
    """Each value as `known` has it: "36" as 36, or "Car" as "car". One that fits none, or several, stays."""
    values, known = list(values), list(known)
    spelt = values
    keys: list[Callable[[Any], Any]] = [loosely, lambda value: str(value).strip(), str]
    for key in keys:  # a closer match replaces a looser one
        fits: dict[Any, list[Any]] = {}
        for option in known:
            fits.setdefault(key(option), []).append(option)
        found = (fits.get(key(value), []) for value in values)
        spelt = [options[0] if len(options) == 1 else old for options, old in zip(found, spelt, strict=True)]
    return spelt


def spelt_as(column: pd.Series, known: Iterable[Any]) -> pd.Series:
    """`column` with the `spellings` of its values."""
    codes, found = pd.factorize(column)
    values = spellings(found, known)
    if column.dtype == "category" and values == list(found):
        return column  # its codes may matter to a model
    return pd.Series(
        np.array([*values, np.nan], object)[codes], column.index, name=column.name
    ).infer_objects()
