"""A user's table, from CSV, Parquet or Excel."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from advbook.core.names import name_key
from advbook.data.parsing.cells import read_cells
from advbook.data.parsing.numbers import NumberReader, TextColumn

_MOST_CODES = 12  # up to this many distinct numbers beside words are a category: 1, 2, 3, "4 or more"
_LEAST_REFERENCES = 5


def read_table(
    path: str | Path,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    text: Iterable[str] = (),
    numbers: Iterable[str] = (),
    only: Iterable[str] | None = None,
    padded: bool = False,
) -> pd.DataFrame:
    """Read a table of numbers, truth values and text, with NaN for what is missing.

    The index holds the row numbers that a spreadsheet shows, and `attrs["notes"]` lists the rows that were
    passed over. The columns of a Parquet file keep their types.

    Args:
        path: A `.parquet` file, a workbook, or text with commas, semicolons, tabs or bars.
        sheet: The name of a workbook's sheet, where several hold a table.
        decimal: `"."` or `","`, where the file does not show which.
        encoding: The code page of text that is not UTF-8, UTF-16 or Windows-1252.
        text: Columns to leave as text, even if they look like numbers.
        numbers: Columns that must be numbers.
        only: If given, every other column is left as text.
        padded: Whether the columns that `text` or `only` leave as text keep the spaces around their values.
    """
    cells = read_cells(path, sheet, decimal, encoding, padded)
    table, numeric = cells.frame, set(map(name_key, numbers))
    read = set(map(name_key, table if only is None else only)) - set(map(name_key, text))
    if not cells.typed:
        reader = cells.number_reader(name for name in table if name_key(name) in read)
        typed = {name: _converted(reader, name, name_key(name) in numeric) for name in reader.columns}
        table = pd.DataFrame({n: typed[n] if n in typed else _text_or_nan(table[n]) for n in table})
    table.attrs = {"notes": cells.notes}
    return table


def _text_or_nan(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column != "", np.nan).infer_objects()


def _are_references(column: TextColumn) -> bool:
    """Whether plain digits stand beside references such as "PC 17599", too many to be typing errors."""
    others = column.text[column.present & ~column.numeric].drop_duplicates()
    references = (others.str.contains("[A-Z]") & others.str.contains(r"\d\d")).sum()
    enough = references >= max(_LEAST_REFERENCES, len(others) / 2, column.text.nunique() / 50)
    return bool(enough and column.text[column.numeric].str.isdigit().all())


def _converted(reader: NumberReader, name: str, is_number: bool) -> pd.Series:
    column = reader.columns[name]
    present, numeric, lower = column.present, column.numeric, column.text.str.lower()
    if present.any() and lower[present].isin(["true", "false"]).all():
        truth = (lower == "true").astype(bool)
        return truth if present.all() else truth.astype(object).where(present, np.nan)
    if is_number:
        return reader.numbers(name)
    is_code = column.text.str.fullmatch(r"0\d+").any()  # such as the postcode 01067
    mostly = 2 * numeric.sum() > present.sum() and column.text[numeric].nunique() > _MOST_CODES
    if not is_code and ((mostly and not _are_references(column)) or numeric[present].all()):
        return reader.numbers(name, ", or name the column in ignore or as a category of the schema")
    return _text_or_nan(column.text)
