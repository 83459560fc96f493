"""A first schema, drafted from a table for its owner to edit."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import yaml

from advbook.core.errors import InputError
from advbook.tabular.schema import relations
from advbook.tabular.schema.features import LARGEST_INTEGER
from advbook.tabular.schema.schema import Schema

MOST_VALUES, MOST_MISSING = 100, 0.9
CATEGORY_SWITCH = 1.415  # the L2 distance between two one-hot rows, rounded up
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])id$|^unnamed|^index$|^rownames$)|[a-z]I[Dd]$")
_HEADER = """\
# A draft, from the data alone. Edit it, and pass it to the audit as schema.
# - Add `mutable: false` to each feature that an attacker cannot change.
# - min and max are the extremes in the data. Widen them to what is possible.
# - nullable: true marks a feature with missing values. A missing value stays missing under attack.
# - scale is the change that counts as a distance of 1. It was drafted as the interquartile range, or
#   wider, so that a budget of 0.5 pays for one switch of a flag or a category.
"""


def robust_spread(values: np.ndarray) -> float:
    """The interquartile range or, where most values are one and the same, the others' median distance from it."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], method="nearest")
    others = np.abs(values[values != middle] - middle)
    # One lone value among equals shows no spread at all.
    typical = np.quantile(others, 0.5, method="lower") if len(others) > 1 else others.min(initial=1)
    return float(f"{high - low or typical:.3g}")


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu"


def _has_names(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column.dropna().astype(object))
    return kind in ("string", "boolean") or (column.dtype == "category" and kind in ("integer", "floating"))


def features_of(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """For each column, a feature that encloses its values."""
    return {
        name: _kind(column) | ({"nullable": True} if column.hasnans else {}) for name, column in rows.items()
    }


def _kind(column: pd.Series) -> dict[str, Any]:
    if not _is_number(column):
        if not _has_names(column):
            raise InputError(f"Column {column.name!r} holds neither numbers nor names.")
        values = column.dropna().drop_duplicates().tolist()
        values.sort(key=lambda value: (isinstance(value, str), value))
        return {"type": "category", "values": values}
    numbers = column.to_numpy(float, na_value=np.nan)
    if not len(numbers := numbers[np.isfinite(numbers)]):
        raise InputError(f"Column {column.name!r} has no values.")
    whole = (numbers == numbers.round()).all() and np.abs(numbers).max() <= LARGEST_INTEGER
    kind, cast = ("integer", int) if whole else ("real", float)
    scale = cast(robust_spread(numbers))
    return {"type": kind, "min": cast(numbers.min()), "max": cast(numbers.max()), "scale": scale}


def _unfit(column: pd.Series) -> str | None:
    """Why a column cannot be a feature, or None if it can."""
    present = column.dropna()
    if (missing := 1 - len(present) / len(column)) > MOST_MISSING:
        return f"{missing:.0%} of its values are missing"
    if not _is_number(column) and not _has_names(column):
        return "it holds neither numbers nor names"
    kinds = present.nunique()
    if not _is_number(column):
        many = kinds > min(MOST_VALUES, max(len(present) / 2, 1))
        return f"it has {kinds:,} different values, like an identifier or free text" if many else None
    numbers = present.to_numpy(float)
    if not np.isfinite(numbers).any():
        return "it has no finite value"
    if kinds == len(column) > 1 and (numbers == numbers.round()).all():
        counts_rows = numbers.max() - numbers.min() == kinds - 1
        return "it looks like an identifier" if counts_rows or _IDENTIFIER.search(str(column.name)) else None
    return None


def _line(item: object) -> str:
    """One line of YAML, whatever the names in it hold."""
    style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": math.inf}
    line = yaml.safe_dump([item], allow_unicode=True, **style)
    if len(line.splitlines()) > 1:
        line = yaml.safe_dump([item], default_style='"', **style)
    return line.strip()[1:-1]


@dataclass(frozen=True)
class Draft:
    """Features that enclose the data, rules that are only suggested, and why other columns were left out."""

    features: dict[str, dict[str, Any]]
    suggestions: list[dict[str, Any]]
    left_out: dict[str, str]

    @property
    def schema(self) -> Schema:
        """The schema as drafted: it has no rules."""
        return Schema(self.features)

    def within_reach(self, rows: pd.DataFrame, budget: float) -> "Draft":
        """This draft, with each scale wide enough that `budget` pays for one switch of its feature.

        A switch takes a category to any other value, and a number across the least gap between two in `rows`.
        """
        features = {}
        for name, feature in self.features.items():
            if feature["type"] == "category":
                scale = CATEGORY_SWITCH / budget
            else:
                values = np.unique(rows[name].to_numpy(float, na_value=np.nan))
                gaps = np.diff(values[np.isfinite(values)])
                scale = float(gaps.min()) / budget if len(gaps) else 0
                scale = math.ceil(scale) if feature["type"] == "integer" else scale
            features[name] = feature | {"scale": max(scale, feature.get("scale", 0))}
        return replace(self, features=features)

    @property
    def text(self) -> str:
        """The schema file, with the suggestions as comments."""
        lines = ["features:", *(f"  {_line(name)}: {_line(f)}" for name, f in self.features.items())]
        lines += [f"  # Left out: {_line(name)}, since {why}." for name, why in self.left_out.items()]
        lines.append("constraints:")
        if self.suggestions:
            lines.append(
                "  # These hold on every row. Remove the # before each that an attacker must keep too."
            )
        rules = (rule if "tolerance" in rule else rule["rule"] for rule in self.suggestions)
        lines += [f"  # - {_line(rule)}" for rule in rules]
        return _HEADER + "\n".join(lines) + "\n"


def draft(rows: pd.DataFrame, keep: Collection[str] = ()) -> Draft:
    """Draft a feature for each column that can be one, and for each in `keep` in any case."""
    if rows.empty:
        raise InputError("There are no rows, or no columns, to draft a schema from.")
    if not rows.columns.is_unique or not all(isinstance(name, str) for name in rows):
        raise InputError("Each column needs a name of its own, as text.")
    left_out = {name: why for name, column in rows.items() if name not in keep and (why := _unfit(column))}
    features = features_of(rows.drop(columns=list(left_out)))
    if not features:
        reasons = "".join(f" {name!r} is left out, since {why}." for name, why in list(left_out.items())[:10])
        raise InputError(f"No column can be a feature.{reasons}")
    Schema(features)  # refuses units that are out of range
    return Draft(features, relations.suggest(rows, features), left_out)
