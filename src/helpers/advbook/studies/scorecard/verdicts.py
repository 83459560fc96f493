"""The scorecard's rule: how a measured figure and its interval give a verdict on a published one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

REPRODUCED, BEATEN, NOT_REPRODUCED = VERDICTS = "reproduced", "beaten", "not reproduced"
HIGHER, LOWER = 1, -1
_MISSES = "higher", "lower", "too close to tell", "reversed", "without an interval"


def _figure(value: float, digits: int) -> str:
    return f"{round(value, digits) + 0:,.{digits}f}" if np.isfinite(value) else "never"


def _cells(
    table: pd.DataFrame, value: str, digits: int, published: object, finding: np.ndarray
) -> pd.DataFrame:
    ours = [
        _figure(mean, digits)
        + ("" if low == high else f" ({_figure(low, digits)} to {_figure(high, digits)})")
        for mean, low, high in table[[value, "low", "high"]].to_numpy(float)
    ]
    cells = pd.DataFrame(
        {"cell": table.get("cell", ""), "published": published, "ours": ours, "finding": finding}
    )
    return cells.assign(verdict=cells["finding"].replace(list(_MISSES), NOT_REPRODUCED))


def figures(table: pd.DataFrame, value: str, digits: int, better: int = 0, finer: int = 0) -> pd.DataFrame:
    """Judge the column `published`, printed with those `digits`, by the interval from `low` to `high`.

    It is reproduced if it lies inside, up to its rounding, and beaten if all the interval is `better`.
    Our figure is shown with `finer` more digits.
    """
    slack, published = 0.5 * 10.0**-digits, table["published"]
    over, under = table["low"] > published + slack, table["high"] < published - slack
    inside = (table["low"] <= published + slack) & (table["high"] >= published - slack)
    beaten = (over & (better == HIGHER)) | (under & (better == LOWER))
    finding = np.select([inside, beaten, over, under], [REPRODUCED, BEATEN, "higher", "lower"], _MISSES[-1])
    return _cells(table, value, digits + finer, [_figure(one, digits) for one in published], finding)


def positive(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Judge the claim that each `lead` is above zero: its whole interval must be."""
    finding = np.select([table["low"] > 0, table["high"] < 0], [REPRODUCED, "reversed"], "too close to tell")
    return _cells(table, "lead", digits, "above 0", finding)


def not_negative(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Judge the claim that no `lead` is below zero: it fails where the whole interval is."""
    return _cells(table, "lead", digits, "0 or more", np.where(table["high"] >= 0, REPRODUCED, "reversed"))


def below(table: pd.DataFrame, value: str, digits: int) -> pd.DataFrame:
    """Judge `published` as an upper bound. Staying under it reproduces the claim, and never beats it."""
    finding = np.where(table["high"] < table["published"], REPRODUCED, "higher")
    return _cells(table, value, digits, [f"under {one:,g}" for one in table["published"]], finding)


@dataclass(frozen=True, eq=False)
class Claim:
    """What a paper says and `where`, with a judged cell for each figure in it, and what explains a difference."""

    where: str
    what: str
    cells: pd.DataFrame
    reason: str = ""

    def __post_init__(self) -> None:
        if self.cells.empty:
            raise ValueError(f"The stored tables have no figure for {self.where}: {self.what}.")

    @property
    def verdict(self) -> str:
        """Not reproduced if any cell is not, beaten if at least half are, and otherwise reproduced."""
        if (self.cells["verdict"] == NOT_REPRODUCED).any():
            return NOT_REPRODUCED
        return BEATEN if (self.cells["verdict"] == BEATEN).mean() >= 0.5 else REPRODUCED

    def row(self) -> dict[str, str]:
        """The claim on one line. Of several cells, it shows the first that has its verdict and counts all."""
        first = self.cells[self.cells["verdict"] == self.verdict].iloc[0]
        notes = [self.reason] * (self.verdict != REPRODUCED)
        if len(self.cells) > 1:
            counts = self.cells["finding"].value_counts()
            tally = ", ".join(f"{counts[one]} {one}" for one in (*VERDICTS, *_MISSES) if one in counts)
            notes.insert(0, f"Of {len(self.cells)} cells: {tally}.")
        elif first["finding"] in _MISSES:
            notes.insert(0, f"Ours is {first['finding']}.")
        return {
            "claim": f"{self.where}. {self.what}" + (f". Shown: {first['cell']}" if first["cell"] else ""),
            "published": first["published"],
            "ours": first["ours"],
            "verdict": self.verdict,
            "notes": " ".join(notes).strip(),
        }
