"""What both audits' reports share: the form of a verdict, and of `summary.json`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

SUMMARY_VERSION = 2


class Audit:
    """What both audits' results do alike."""

    verdict: Any
    summary: Any

    def __repr__(self) -> str:
        return self.verdict

    def __bool__(self) -> bool:
        raise TypeError(
            "An audit is neither true nor false, so that an assert cannot pass by mistake. Read passed."
        )


def counted(number: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def paragraphs(texts: Iterable[str]) -> str:
    """A verdict: one line for each text that is not empty, even where a name in it has a line break."""
    return "\n".join(" ".join(text.split()) for text in texts if text)


def summary_of(audit: str, passed: bool | None, **fields: object) -> dict[str, Any]:
    """The content of `summary.json`. A DataFrame among the fields becomes a list of rows."""
    return plain({"format_version": SUMMARY_VERSION, "audit": audit, "passed": passed} | fields)


def plain(value: object) -> Any:
    """`value` as plain JSON data, with null for a number that is missing or infinite."""
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if isinstance(value, Mapping | pd.Series):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str) else str(value)
