"""Numbers as people write them: either decimal mark, grouped digits, a currency or a percent sign."""

from functools import cached_property

import numpy as np
import pandas as pd

from advbook.core.errors import InputError

# These mean "no value" only among numbers. Among names, NA is Namibia.
_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")  # Excel's
_TRANSLATED = ("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#n/d", "#¡div/0!", "#¡valor!", "#¡ref!")
_BLANKS = ("", "na", "n/a", "n.a.", "<na>", "nan", "null", "none", "-", "–", "—", "?", ".", "..")
MISSING = frozenset(_BLANKS + _ERRORS + _TRANSLATED)
_UNIT = "[$€£¥₹%]"
# Drop a currency or percent sign, and write "−12", "(12)" and "12-" as "-12".
_REWRITES = ((f" ?{_UNIT} ?", ""), ("−", "-"), (r"^\((.+)\)$", r"-\1"), (r"^(.+)-$", r"-\1"))


def _pattern(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # or in lakhs
    return rf"[-+]?(?:(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?|[iI]nf)"


_PATTERNS = {".": _pattern(r"\.", "[, '’]"), ",": _pattern(",", "[. '’]")}


def as_text(column: pd.Series) -> pd.Series:
    """Cells as text without padding, with one spelling of each accent and space, and "" where missing."""
    text = column.astype("string[pyarrow]").fillna("")
    if text.str.contains(r"[^\x00-\x7f]").any():
        text = text.str.normalize("NFC").str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
    return text.str.strip()


class TextColumn:
    """One column of text, and which of its cells are numbers under each decimal mark."""

    def __init__(self, column: pd.Series) -> None:
        self.text = as_text(column)
        self.present = ~self.text.str.lower().isin(MISSING)
        self.rewritten = self.text
        for pattern, replacement in _REWRITES:
            if self.rewritten.str.contains(pattern.replace("(.+)", ".+")).any():  # far quicker than replacing
                self.rewritten = self.rewritten.str.replace(pattern, replacement, n=1, regex=True)
        self.fits = {mark: self.rewritten.str.fullmatch(pattern) for mark, pattern in _PATTERNS.items()}
        self.numeric = self.fits["."] | self.fits[","]

    @property
    def marks(self) -> set[str]:
        """Each decimal mark that some cell needs, because it is no number under the other."""
        return {mark for mark, other in (".,", ",.") if (self.fits[mark] & ~self.fits[other]).any()}

    def refuse(self, wrong: pd.Series, why: str) -> None:
        """Raise for the first cell that is marked `wrong`."""
        if wrong.any():
            row = wrong.idxmax()
            raise InputError(f"Column {self.text.name!r} has {self.text[row]!r} in row {row}, {why}")


class NumberReader:
    """Reads a table's numbers. A column's decimal mark comes from its own cells, else the others', else `usual`."""

    def __init__(self, frame: pd.DataFrame, decimal: str | None, usual: str | None) -> None:
        self.frame, self.decimal, self.usual = frame, decimal, usual
        self.columns = {n: TextColumn(frame[n]) for n in frame if frame[n].dtype.kind not in "fiub"}

    @cached_property
    def _table_marks(self) -> set[str]:
        columns = [c for c in self.columns.values() if c.numeric[c.present].all()]
        return set().union(*(column.marks for column in columns)) or set(self.usual or "")

    def _mark(self, column: TextColumn) -> str:
        if self.decimal:
            return self.decimal
        if column.marks:
            return max(sorted(column.marks), key=lambda mark: column.fits[mark].sum())
        if len(self._table_marks) == 1:
            return min(self._table_marks)
        column.refuse(
            column.numeric & column.rewritten.str.contains("[.,]"),
            "where the mark could stand before decimals or between thousands. Set decimal to '.' or ','.",
        )
        return "."

    def numbers(self, name: str, advice: str = "", truths: bool = False) -> pd.Series:
        """A column as int64 where all its cells are written as whole numbers, and otherwise as float64.

        With `truths`, a column of true and false is 1 and 0.
        """
        if name not in self.columns:
            return self.frame[name]
        column = self.columns[name]
        if truths and (lower := column.text.str.lower())[column.present].isin(["true", "false"]).all():
            return (lower == "true").astype(np.float64).where(column.present)
        column.refuse(column.present & ~column.numeric, f"which is not a number. Correct it{advice}.")
        mark = self._mark(column)
        column.refuse(
            column.present & ~column.fits[mark],
            f"which is not a number if the decimal mark is {mark!r}. Correct it, or set decimal.",
        )
        if (marked := column.text.str.contains(_UNIT)).any():
            units = column.text.str.extract(f"({_UNIT})", expand=False).fillna("")
            unit = units[marked].iloc[0]
            other = (units != unit) & (marked | (unit == "%"))
            column.refuse(column.present & other, f"while other rows are in {unit}. Use one unit.")
        digits = column.rewritten.str.replace("[, '’+]" if mark == "." else "[. '’+]", "", regex=True)
        if digits.str.fullmatch(r"-?\d{1,18}").all():
            return digits.astype(np.int64)
        return digits.str.replace(",", ".").where(column.present, "nan").astype(np.float64)
