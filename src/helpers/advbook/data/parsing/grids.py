"""A CSV file or a sheet as rows of text, and a Parquet file as it is, within the size limits."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import charset_normalizer
import clevercsv
import pandas as pd
import pyarrow
import pyarrow.parquet
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from advbook.core.errors import InputError
from advbook.core.names import caseless

MAX_BYTES, MAX_CELLS, MAX_COLUMNS = 200_000_000, 10_000_000, 10_000
MAX_UNPACKED_BYTES, MAX_SHEET_AREA = 500_000_000, 50_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
OTHER_FORMATS = (
    *(
        ".arff",
        ".tsf",
        ".ts",
        ".json",
        ".jsonl",
        ".ndjson",
        ".xml",
        ".html",
        ".pdf",
        ".numbers",
        ".db",
        ".sqlite",
    ),
    *(
        ".pkl",
        ".pickle",
        ".npy",
        ".npz",
        ".feather",
        ".arrow",
        ".h5",
        ".hdf5",
        ".nc",
        ".mat",
        ".rds",
        ".rdata",
    ),
    *(".dta", ".sav", ".sas7bdat", ".zip", ".gz", ".bz2", ".xz", ".zst", ".7z", ".tar"),
)
_SAMPLE = 20_000  # characters from which the delimiter is found
_TAIL = bytes(range(0x80, 0xC0)).decode("cp1252", "ignore")
_GARBLED = re.compile(f"[ÂÃÄÅÈÎÏÐÑ×ØÙ][{_TAIL}]|[à-ð](?!\xa0»)[{_TAIL}]{{2}}")  # as in "ZÃ¼rich"
_BOOK_PARTS = ("workbook.xml", "_rels/workbook.xml.rels")
_FORMULA = re.compile(rb'<c r="(\w+)"([^<>]*)>\s*<f\b[^<]*(?:</f>\s*)?(?:<v>([^<]*))?')


def check_size(path: str | Path, what: str, size: int, limit: int) -> None:
    """Refuse a file that has more than `limit` of `what`."""
    if size > limit:
        raise InputError(f"{path} has more than {limit:,} {what}, which is the limit. Use a part of it.")


def _within_limits(path: Path, rows: Iterable[list[str]]) -> list[list[str]]:
    kept, width = [], 1
    for row in rows:
        kept.append(row)
        width = max(width, len(row))
        check_size(path, "columns", width, MAX_COLUMNS)
        check_size(path, "cells", len(kept) * width, MAX_CELLS)
    return kept


def _text(path: Path, encoding: str | None) -> str:
    raw = path.read_bytes()
    if encoding is not None:
        try:
            return raw.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"Line {line} of {path} is not text in {encoding}. Correct it, or set encoding to another code page."
            ) from None
        except (LookupError, ValueError):
            raise InputError(
                f"There is no code page {encoding!r}: set encoding to one such as cp1251."
            ) from None
    # A few letters among digits cannot tell one code page from another, so only those that Excel saves are tried.
    allowed = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=allowed, threshold=10).best()
    text = str(decoded or "")
    if decoded is None or not (text.isascii() or "\n" in text or "\r" in text):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, "
            "or set encoding to its code page, such as cp932."
        )
    if decoded.encoding == "cp1252" and (garbled := _GARBLED.search(text)):
        raise InputError(
            f"{path} has garbled text, {text[garbled.start() :][:20].splitlines()[0]!r}, as a UTF-8 file with a "
            "damaged byte has. Set encoding to utf-8 to learn that byte's line, or to the file's code page."
        )
    return text


def csv_rows(path: Path, encoding: str | None, padded: bool) -> tuple[list[list[str]], list[list[str]], str]:
    """A text file's rows, the same rows with their cells' leading spaces (only if `padded`), and its delimiter."""
    text = _text(path, encoding).replace("\0", "")  # the padding of fixed-width exports
    dialect = clevercsv.Detector().detect(text[:_SAMPLE], delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or ","
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        written = csv.reader(io.StringIO(text if padded else "", newline=""), delimiter=delimiter)
        return _within_limits(path, reader), _within_limits(path, written), delimiter
    except csv.Error as error:
        raise InputError(
            f"{path} has a quotation mark out of place on or before line {reader.line_num} ({error})."
        ) from None


def _cell_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _check_workbook(path: Path) -> None:
    """Refuse a workbook that is too large, before it is loaded: one stray distant cell can fill the memory."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_size(path, "bytes once unpacked", unpacked, MAX_UNPACKED_BYTES)
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,8})"', member.read(2000))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                what = f"cells up to a sheet's last used cell, {(corner[1] + corner[2]).decode()}"
                check_size(path, what, width * int(corner[2]), MAX_SHEET_AREA)


def _check_formulas(path: Path, sheet: str) -> None:
    """Refuse a formula whose result the file does not hold, which would be read as an empty cell or as 0."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book, links = (ElementTree.fromstring(archive.read(f"xl/{part}")) for part in _BOOK_PARTS)
        ids = {
            value
            for one in book.findall(".//{*}sheet")
            if one.get("name") == sheet
            for key, value in one.items()
            if key.endswith("}id")
        }
        parts = {PurePosixPath("/xl", link.attrib["Target"]) for link in links if link.get("Id") in ids}
        cells = b"".join(
            archive.read(name) for name in archive.namelist() if PurePosixPath("/", name) in parts
        )
    formulas = _FORMULA.findall(cells) if b"<f" in cells else []
    # Some programs write 0 for each result, and ask the spreadsheet to calculate them on opening.
    uncalculated = book.find(".//{*}calcPr[@fullCalcOnLoad='1']") is not None
    placeholders = uncalculated and all(value == b"0" for *_, value in formulas)
    for cell, attributes, value in formulas:
        if placeholders or not (value or b'"str"' in attributes):
            raise InputError(
                f"Cell {cell.decode()} of {path} has a formula with no stored value. "
                "Open the file in a spreadsheet program and save it, so that the values are calculated."
            )


def sheet_rows(path: Path, sheet: str | None, decimal: str) -> list[list[str]]:
    """The rows of the sheet that is named, or of the only one with a table. Numbers get the mark `decimal`."""
    if zipfile.is_zipfile(path):
        _check_workbook(path)
    with CalamineWorkbook.from_path(path) as book:
        if sheet is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in shown]
            sheets = [s for s in sheets if s.height > 1 and s.width > 1] or sheets[:1]
        else:
            named = [name for name in book.sheet_names if caseless(name) == caseless(sheet)]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in named]
        if len(sheets) != 1:
            fault = "has several sheets with a table" if sheets else f"has no sheet {sheet!r}"
            raise InputError(f"{path} {fault}. Set sheet to one of {', '.join(map(repr, book.sheet_names))}.")
        check_size(path, "cells", sheets[0].total_height * sheets[0].total_width, MAX_CELLS)
        rows = sheets[0].to_python(skip_empty_area=False)
    if zipfile.is_zipfile(path):
        _check_formulas(path, sheets[0].name)
    return _within_limits(path, ([_cell_text(cell, decimal) for cell in row] for row in rows))


def parquet_frame(path: Path) -> pd.DataFrame:
    """A Parquet file's table, with its decimals as floats."""
    with pyarrow.parquet.ParquetFile(path) as file:
        facts = file.metadata
        check_size(path, "columns", facts.num_columns, MAX_COLUMNS)
        check_size(path, "cells", facts.num_rows * facts.num_columns, MAX_CELLS)
        unpacked = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
        check_size(path, "bytes once unpacked", unpacked, MAX_UNPACKED_BYTES)
        table = file.read()
    fields = [f.with_type(pyarrow.float64()) if pyarrow.types.is_decimal(f.type) else f for f in table.schema]
    return table.cast(pyarrow.schema(fields, table.schema.metadata)).to_pandas()
