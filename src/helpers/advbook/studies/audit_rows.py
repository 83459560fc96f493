"""What a classifier's audit works on: the user's rows and labels, matched to a schema and to their model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advbook import tabular
from advbook.core import seeds
from advbook.core.errors import InputError
from advbook.data.cells import find_column, find_columns, plain
from advbook.data.spellings import refuse_two_spellings
from advbook.data.tables import read_table
from advbook.tabular import drafting
from advbook.tabular.victims import takes_frames

MAX_CLASSES, MAX_ENCODED_VALUES = 50, 50_000_000
MANY_DISTINCT_ROWS = 200


@dataclass(frozen=True)
class Subject:
    """`rows` has the schema's features, in the file's order. `draft` is set if the user gave no schema."""

    rows: pd.DataFrame
    labels: pd.Series
    schema: tabular.Schema
    source: str
    draft: drafting.Draft | None = None
    notes: list[str] = field(default_factory=list)

    def lots(self, seed: int) -> pd.Series:
        """A random number for each row, from its values alone. Copies of a row share theirs.

        So no copy of a training row is held out, unless the table is so coarse that rows repeat by nature.
        """
        identity = pd.DataFrame(
            {
                name: self.rows[name].astype(str if f.values else float)
                for name, f in self.schema.features.items()
            }
        )
        keys = pd.DataFrame({"row": seeds.row_keys(identity), "label": self.labels.astype(str).to_numpy()})
        if keys["row"].nunique() < MANY_DISTINCT_ROWS:
            keys["copy"] = keys.groupby(["row", "label"]).cumcount()
        draws = seeds.uniform(seeds.stream(seeds.row_keys(keys), seed, "lots"), 2).double().numpy()
        return pd.Series(draws[:, 0] + draws[:, 1] * 2.0**-23, self.rows.index)


def _loosely(value: object) -> object:
    """A value without the type and the case that a file gave it."""
    text = plain(value)
    try:
        return float({"true": 1, "false": 0}.get(text, text))
    except ValueError:
        return text


def spelt_as(column: pd.Series, known: Iterable[Any]) -> pd.Series:
    """`column` with each value as `known` has it, where it does: "36" as 36, or "Car" as "car"."""
    exact = {str(value): value for value in known}
    loose = {_loosely(value): value for value in reversed(exact.values())}
    codes, found = pd.factorize(column)
    values = [exact.get(str(value), loose.get(_loosely(value), value)) for value in found]
    return pd.Series(
        np.array([*values, np.nan], object)[codes], column.index, name=column.name
    ).infer_objects()


def _labels(column: pd.Series) -> pd.Series:
    if (missing := column.isna()).any():
        raise InputError(
            f"Column {column.name!r} is empty in row {missing.idxmax()}. Label that row, or remove it."
        )
    if not 2 <= (count := column.nunique()) <= MAX_CLASSES:
        raise InputError(
            f"target is {column.name!r}, which has {count:,} different value(s). It must be a column of "
            f"2 to {MAX_CLASSES} classes."
        )
    if column.dtype.kind == "f" and (column % 1 == 0).all():
        return column.astype(int)
    refuse_two_spellings(column)
    return column.astype(object).infer_objects()


def _columns_read(model: Any, schema: tabular.Schema | None) -> list[str]:
    """The columns that the model says it reads. One that knows them only by position needs a schema."""
    names = [str(name) for name in getattr(model, "feature_names_in_", ())]
    by_position = not takes_frames(model) or hasattr(model, "n_features_in_")
    if model is not None and by_position and not names and schema is None:
        raise InputError(
            "The model takes its columns by position, and nothing says in which order. Set schema to a file "
            "that lists the features in the model's order (an audit without model drafts one), or give the "
            "model an attribute feature_names_in_."
        )
    return names


def _in_order(schema: tabular.Schema, names: list[str]) -> tabular.Schema:
    """A tensor's columns follow the schema, so it must follow the model."""
    if sorted(names) != sorted(schema.features):
        odd = min(set(names) ^ set(schema.features))
        raise InputError(f"Only one of the schema and the model's feature_names_in_ has {odd!r}.")
    document = schema.to_dict()
    return tabular.Schema({name: document["features"][name] for name in names}, document["constraints"])


def _renamed(table: pd.DataFrame, names: Iterable[str], target: str, asker: str) -> pd.DataFrame:
    found = {find_column(table, name, asker): name for name in names}
    if target in found:
        raise InputError(f"{asker} has {target!r}, the target, as a feature.")
    return table[[column for column in table if column in found]].rename(columns=found)


def subject(
    data: str | Path | pd.DataFrame,
    target: str | None,
    schema: str | Path | tabular.Schema | None,
    model: Any,
    ignore: str | None,
    **file: Any,
) -> Subject:
    """Read the user's table, and fit it to the schema, or draft one. `file` goes to `read_table`."""
    if not isinstance(data, str | Path | pd.DataFrame):
        raise InputError(f"data must be the path of a table, or a DataFrame, not {type(data).__name__}.")
    if schema is not None and not isinstance(schema, tabular.Schema):
        schema = tabular.Schema.read(schema)
    if schema is None and isinstance(model, tabular.Classifier):
        schema = model.schema
    reads, features = _columns_read(model, schema), schema.features if schema else {}
    if isinstance(data, pd.DataFrame):
        table, source = data.rename(columns=str), "your table"
        if table.columns.nlevels > 1 or not table.columns.is_unique:
            raise InputError("Each column of data needs a name of its own.")
        table = table if table.index.is_unique and table.index.nlevels == 1 else table.reset_index(drop=True)
    else:
        text = [name for name, f in features.items() if f.values] + [ignore or "", *(ignore or "").split(",")]
        numbers = [name for name, f in features.items() if not f.values]
        wanted = [*(features or reads), target] if target and (features or reads) else None
        table = read_table(data, text=text, numbers=numbers, only=wanted, **file)
        source = Path(data).name
    if not target:
        raise InputError(f"Set target to the column of true classes, among {', '.join(table.columns[:50])}.")
    target, notes = find_column(table, target, "target"), list(table.attrs.get("notes", ()))
    labels, ignored = _labels(table[target]), find_columns(table, ignore, "ignore") if ignore else []
    if needed := [name for name in (*features, *reads) if plain(name) in map(plain, ignored)]:
        raise InputError(f"ignore names {needed[0]!r}, but the schema or the model has it as a feature.")
    draft = None
    if schema:
        rows = _renamed(table, features, target, "The schema")
        rows = rows.assign(
            **{name: spelt_as(rows[name], f.values) for name, f in features.items() if f.values}
        )
        if reads and not takes_frames(model):
            schema = _in_order(schema, reads)
    else:
        rows = (
            _renamed(table, reads, target, "The model")[reads]
            if reads
            else table.drop(columns=[target, *ignored])
        )
        draft = drafting.draft(rows, keep=reads)
        rows, schema = rows[list(draft.features)], draft.schema
        for name in () if reads else rows:
            refuse_two_spellings(rows[name], ", or give a schema that lists the one to use")
        notes += [f"Column {name!r} was left out, since {why}." for name, why in draft.left_out.items()]
    used = {plain(name) for name in (*rows, target, *(draft.left_out if draft else ()))}
    if unused := [name for name in table if plain(name) not in used]:
        notes.append(f"Columns not used: {', '.join(unused[:30])}{', …' * (len(unused) > 30)}.")
    if len(rows) * schema.width > MAX_ENCODED_VALUES:
        raise InputError(
            f"{len(rows):,} rows of {schema.width:,} columns, with one for each value of a category, are past "
            f"the limit of {MAX_ENCODED_VALUES:,} numbers. Use fewer rows, or fewer columns."
        )
    return Subject(rows, labels, schema, source, draft, notes)
