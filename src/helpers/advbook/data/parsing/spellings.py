"""One name typed in two ways, which would split a series, a class or a category in two."""

import pandas as pd

from advbook.core.errors import InputError


def folded(names: pd.Series) -> pd.Series:
    """Names without their case, the width of their letters and a closing full stop."""
    return names.astype(str).str.normalize("NFKC").str.casefold().str.removesuffix(".")


def refuse_two_spellings(column: pd.Series, advice: str = "") -> None:
    """Raise if two values of `column` differ only in what `folded` removes."""
    if column.dtype.kind != "O":
        return
    names = column.dropna().drop_duplicates()
    keys = folded(names)
    if (again := keys.duplicated()).any():
        row = again.idxmax()
        first = (keys == keys[row]).idxmax()
        raise InputError(
            f"Column {column.name!r} has {names[first]!r} in row {first} and {names[row]!r} in row {row}. "
            f"Spell them alike if they are the same{advice}."
        )
