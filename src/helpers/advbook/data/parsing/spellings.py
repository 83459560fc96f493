"""Detecting a name that is spelt in two ways, which would split a series, a class or a category in two."""

import unicodedata

import pandas as pd

from advbook.core.errors import InputError
from advbook.core.names import caseless


def spelling_keys(names: pd.Series) -> pd.Series:
    """Names without their case, the width of their letters (full or half) and a closing full stop."""
    keys = {n: caseless(unicodedata.normalize("NFKC", str(n))).removesuffix(".") for n in names.unique()}
    return names.map(keys)


def refuse_two_spellings(column: pd.Series, advice: str = "") -> None:
    """Raise if two values of `column` differ only in what `spelling_keys` removes."""
    if column.dtype.kind != "O":
        return
    names = column.dropna().drop_duplicates()
    keys = spelling_keys(names)
    if (again := keys.duplicated()).any():
        row = again.idxmax()
        first = (keys == keys[row]).idxmax()
        raise InputError(
            f"Column {column.name!r} has {names[first]!r} in row {first} and {names[row]!r} in row {row}. "
            f"Spell them alike if they are the same{advice}."
        )
