"""The table in a user's file: its header and its cells, before they are read as numbers or times."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from python_calamine import CalamineError

from advbook.core.checks import check, checked
from advbook.core.errors import InputError, choose
from advbook.core.names import Name, name_key
from advbook.data.parsing import grids
from advbook.data.parsing.numbers import MISSING, NumberReader, as_text
from advbook.data.parsing.times import time_labels

_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d", re.IGNORECASE)
_MOST_TITLE_ROWS = 50


def quoted(names: Iterable[str]) -> str:
    """The first 30 names, for a message."""
    return ", ".join(map(repr, list(names)[:30]))


def unused_columns(columns: Iterable[str]) -> list[str]:
    """The report's note on these columns, if there are any."""
    names = list(columns)
    return [f"Columns not used: {', '.join(names[:30])}{', …' * (len(names) > 30)}."] if names else []


def find_column(columns: Iterable[str], name: str, owner: str) -> str:
    """The column that `name` means, whatever its case and padding. `owner` gave the name, for messages."""
    columns = list(columns)
    if name in columns:
        return name
    found = [column for column in columns if name_key(column) == name_key(name)]
    if len(found) != 1:
        fault = "fits several columns:" if found else "is not a column. The file has"
        raise InputError(f"{owner} names {name!r}, which {fault} {quoted(found or columns)}.")
    return found[0]


def find_columns(columns: Iterable[str], names: str | Sequence[str], owner: str) -> list[str]:
    """The columns that one name means, or several names in a list or with commas between them."""
    columns, parts = list(columns), list(map(str, names if isinstance(names, list | tuple) else [names]))
    if len(parts) == 1 and name_key(parts[0]) not in map(name_key, columns):
        parts = parts[0].split(",")
    return list(dict.fromkeys(find_column(columns, part, owner) for part in parts))


@dataclass(frozen=True)
class Cells:
    """`frame` is indexed by the row numbers that a spreadsheet shows. `notes` say what was passed over."""

    frame: pd.DataFrame
    notes: list[str]
    decimal: str | None  # the decimal mark that the user set
    usual_decimal: str | None  # the default for this kind of file, unless its numbers show another
    typed: bool = False  # whether the columns have types already, as in Parquet
    levels: dict[str, tuple[str, str]] = field(default_factory=dict)  # each column's names under two headers

    @classmethod
    def of(cls, frame: pd.DataFrame, source: str | Path, decimal: str | None) -> "Cells":
        """A DataFrame's cells, with an index of times or names among the columns."""
        if frame.columns.nlevels > 2:
            raise InputError(f"The columns of {source} have {frame.columns.nlevels} levels. Keep one or two.")
        header = [
            tuple(map(str, name)) if isinstance(name, tuple) else (str(name),) for name in frame.columns
        ]
        index = frame.index
        kept = [at for at, name in enumerate(index.names) if (str(name),) not in header]
        kept *= index.dtype.kind not in "iu" or index.name is not None  # unnamed numbers only count the rows
        frame = frame.set_axis(range(len(header)), axis=1)
        for at in reversed(kept):
            header.insert(0, (str(index.names[at] or ""),))
            frame.insert(0, -1 - at, index.get_level_values(at))
        names, levels = _names(source, header)
        frame = frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1))
        return cls(_not_empty(source, frame), [], decimal, ".", True, levels)

    def number_reader(self, columns: Iterable[str]) -> NumberReader:
        """A reader of the numbers in these columns."""
        return NumberReader(self.frame[list(columns)], self.decimal, self.usual_decimal)


@checked
def read_cells(
    path: str | Path, sheet: Name | None, decimal: str | None, encoding: Name | None, padded: bool = False
) -> Cells:
    """Read a CSV, Excel or Parquet file. All but Parquet give text, with its spaces around it if `padded`."""
    path = Path(path if isinstance(path, PathLike) else check("path", path, Name)).expanduser()
    if decimal is not None:
        choose("decimal", decimal, dict.fromkeys(".,"))
    try:
        if not path.is_file():
            raise InputError(
                f"The data file {path} {'is not a file' if path.exists() else 'does not exist'}."
            )
        if path.suffix.lower() in grids.OTHER_FORMATS:
            raise InputError(
                f"{path} is a {path.suffix} file, and this format is not read. Give the table as plain CSV, as "
                f"Parquet or as a workbook ({', '.join(grids.WORKBOOKS)})."
            )
        grids.check_size(path, "bytes", path.stat().st_size, grids.MAX_BYTES)
        if path.suffix.lower() in (".parquet", ".pq"):
            return Cells.of(grids.parquet_frame(path), path, decimal)
        if path.suffix.lower() in grids.WORKBOOKS:
            rows, delimiter = grids.sheet_rows(path, sheet, decimal or "."), ","
            written = rows
        else:
            rows, written, delimiter = grids.csv_rows(path, encoding, padded)
    except (OSError, CalamineError, pyarrow.ArrowException, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the data file {path}: {error}") from None
    body, header, notes = _below_header(path, rows, written if padded else [])
    names, levels = _names(path, header)
    return Cells(
        body.set_axis(names, axis=1), notes, decimal, "." if delimiter == "," else None, False, levels
    )


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell[:2])) and cell.lower() not in MISSING and not _MONTH.match(cell)


def _words(row: pd.Series) -> list[bool]:
    """Which cells of a row could be names of columns."""
    return [_is_word(cell) or label for cell, label in zip(row, time_labels(row.tolist()), strict=True)]


def _index_name_position(grid: pd.DataFrame, filled: np.ndarray) -> int | None:
    """Under two headers, pandas writes a third row with only the name of the first column."""
    for row in range(2, min(len(grid) - 1, _MOST_TITLE_ROWS)):
        if filled[row - 1, 1:].all() and filled[row - 2, 1:2].any() and not filled[row, 1:].any():
            above, name, below = grid.iloc[row - 1 : row + 2, 0]
            named = any(all(map(_is_word, filter(None, grid.iloc[at]))) for at in (row - 2, row - 1))
            if named and _is_word(name) and (_is_word(above) or not above) and not _is_word(below):
                return row
    return None


def _header_position(grid: pd.DataFrame, filled: np.ndarray) -> int:
    """The row with the most words, among the rows down to the first full one that are at least half full."""
    counts = filled.sum(1)
    width = np.quantile(counts, 0.9, method="lower") if len(counts) > 10 else counts.max()
    top = counts[:_MOST_TITLE_ROWS]
    last = int((top >= min(width, top.max())).argmax())
    words = [sum(_words(grid.iloc[row])) for row in range(min(len(top), last + 6))]
    candidates = [row for row in range(last + 1) if 2 * top[row] >= top[last]]
    at = max(candidates, key=lambda row: (words[row], top[row] > 1, -row))
    # In a narrow table, a title with a comma looks like a full row. Then the header comes after an empty row,
    # has only words, and is followed by a row with fewer.
    for row in range(at + 1, min(len(words), at + 6) - 1):
        if grid.index[row] > grid.index[row - 1] + 1 and words[row] == top[row] >= width > words[row + 1]:
            return row
    return at


def _below_header(
    path: Path, rows: list[list[str]], written: list[list[str]]
) -> tuple[pd.DataFrame, list[tuple[str, ...]], list[str]]:
    """The rows of data, each column's names from the top down, and notes."""
    grid = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)
    grid = pd.DataFrame({place: as_text(column) for place, column in grid.items()})
    filled = (grid != "").to_numpy(bool)
    if not filled.any():
        raise InputError(f"{path} is empty.")
    grid, filled = grid.loc[filled.any(1), filled.any(0)], filled[filled.any(1)][:, filled.any(0)]
    third = _index_name_position(grid, filled)
    at = third or _header_position(grid, filled)
    header, body = grid.iloc[at], _not_empty(path, grid.iloc[at + 1 :])
    if third:
        upper = grid.iloc[at - 2].replace("", None).ffill()  # a workbook merges its equal cells
        names = [(header.iloc[0],), *zip(upper.iloc[1:], grid.iloc[at - 1, 1:], strict=True)]
        return body, names, _passed_over(grid.iloc[: at - 2], body.index[-1] - header.name - len(body))
    words = _words(header)
    if not all(words) and all(header != "") and words == _words(body.iloc[0]):
        raise InputError(f"Row {header.name} of {path} looks like data. Put the columns' names above it.")
    body = body.loc[:, filled[at:].any(0)]
    for place in body.columns[1:]:
        if not header[place]:
            row = (body[place] != "").idxmax()
            raise InputError(
                f"Row {row} of {path} has {body.at[row, place]!r} in column {place + 1}, which has no name in "
                f"row {header.name}. Name the column, or put quotation marks around a value with a delimiter."
            )
    if written:
        cells = pd.DataFrame(written, index=range(1, len(written) + 1), dtype=object)
        cells = cells.reindex_like(body).fillna("")
        body = cells.where(cells.apply(as_text) == body, body)
    notes = _passed_over(grid.iloc[:at], body.index[-1] - header.name - len(body))
    return body, [(name,) for name in header[body.columns]], notes


def _passed_over(titles: pd.DataFrame, empty: int) -> list[str]:
    return [
        f"Row {number}, above the header, was read as a title: {' '.join(filter(None, row))[:80]}"
        for number, row in titles.iterrows()
    ] + [f"Empty rows passed over: {empty:,}."] * bool(empty)


def _names(path: str | Path, header: list[tuple[str, ...]]) -> tuple[pd.Index, dict[str, tuple[str, str]]]:
    """Each column's name, and the two parts of those that have two."""
    parts = [[" ".join(part.split()) for part in name if part.strip()] for name in header]
    names = pd.Index([" / ".join(name) or "unnamed" for name in parts])
    if names.has_duplicates:
        raise InputError(f"{path} has two columns named {names[names.duplicated()][0]!r}. Rename one.")
    return names, {name: (two[0], two[1]) for name, two in zip(names, parts, strict=True) if len(two) == 2}


def _not_empty(path: str | Path, frame: pd.DataFrame) -> pd.DataFrame:
    if frame.empty:
        raise InputError(f"{path} has no rows below its header.")
    return frame.rename_axis("row")
