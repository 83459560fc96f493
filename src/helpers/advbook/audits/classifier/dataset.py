"""The data of a classifier's audit: the user's rows and labels, matched to a schema and to the model."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook import tabular
from advbook.audits.classifier import categories
from advbook.core import seeds
from advbook.core.errors import InputError, model_errors
from advbook.core.names import name_key, value_key
from advbook.data.parsing.cells import find_column, find_columns, unused_columns
from advbook.data.parsing.spellings import refuse_two_spellings
from advbook.data.tables import read_table
from advbook.tabular.schema import drafting
from advbook.tabular.victims import by_position, columns_read, only_predicts, takes_frames

MAX_CLASSES, MAX_ENCODED_VALUES = 50, 50_000_000
MANY_DISTINCT_ROWS = 200


@dataclass(frozen=True)
class Dataset:
    """`rows` has the schema's features, in the file's order. `draft` is set if the user gave no schema.

    Without a target, `labels` is empty text throughout, and has no name.
    """

    rows: pd.DataFrame
    labels: pd.Series
    schema: tabular.Schema
    source: str
    draft: drafting.Draft | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_labelled(self) -> bool:
        """Whether the rows' true classes are known."""
        return self.labels.name is not None

    def names(self, with_labels: bool) -> pd.Series:
        """A name for each row by which a later audit finds it again: a hash of its values, and which copy it is."""
        encoded = self.schema.encode(self.rows, torch.float64).numpy()
        order = [np.arange(self.schema.width)[place] for _, place in sorted(self.schema.slices.items())]
        keys = pd.DataFrame({"row": seeds.row_keys(pd.DataFrame(encoded[:, np.concatenate(order)]))})
        if with_labels:
            spelt = {label: str(value_key(label)) for label in self.labels.unique()}
            keys["label"] = self.labels.map(spelt).to_numpy()
        keys["copy"] = keys.groupby(list(keys)).cumcount()
        return pd.Series(seeds.row_keys(keys), self.rows.index).map("{:016x}".format)

    def random_keys(self, seed: int, copies_together: bool = False) -> pd.Series:
        """A random number for each row, from its values and which copy it is.

        `copies_together` gives all copies of a row one number, so that no copy of a training row is held out.
        It has no effect with under `MANY_DISTINCT_ROWS`, where rows repeat by chance.
        """
        types = {name: str if feature.values else float for name, feature in self.schema.features.items()}
        identity = self.rows[list(types)].astype(types)
        keys = pd.DataFrame({"row": seeds.row_keys(identity), "label": self.labels.astype(str).to_numpy()})
        if keys["row"].nunique() < MANY_DISTINCT_ROWS or (not copies_together and keys.duplicated().any()):
            keys["copy"] = keys.groupby(["row", "label"]).cumcount()
        draws = seeds.uniform(seeds.stream(seeds.row_keys(keys), seed, "lots"), 2).double().numpy()
        return pd.Series(draws[:, 0] + draws[:, 1] * 2.0**-23, self.rows.index)


def _labels(column: pd.Series) -> pd.Series:
    if (missing := column.isna()).any():
        raise InputError(f"Column {column.name!r} is empty in row {missing.idxmax()}. Label or remove it.")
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
    with model_errors("to name its columns"):
        names = columns_read(model, schema.features if schema else ())
    if (
        model is not None
        and not names
        and schema is None
        and (by_position(model) or not takes_frames(model, only_predicts(model)))
    ):
        raise InputError(
            "The model takes its columns by position, and nothing says in which order. Set schema to a file "
            "that lists the features in the model's order (an audit without model drafts one), or give the "
            "model an attribute feature_names_in_."
        )
    return names


def _in_order(schema: tabular.Schema, names: list[str]) -> tabular.Schema:
    """The schema in the model's order of columns, since the schema decides the order in the model's tensor."""
    if sorted(names) != sorted(schema.features):
        odd = min(set(names) ^ set(schema.features))
        raise InputError(f"Only one of the schema and the model's feature_names_in_ has {odd!r}.")
    document = schema.to_dict()
    document["features"] = {name: document["features"][name] for name in names}
    return tabular.Schema(**document)


def _renamed(table: pd.DataFrame, names: Iterable[str], target: str | None, owner: str) -> pd.DataFrame:
    """The columns that `names` match, under those names. `owner` is whose names they are, for messages."""
    found = {find_column(table, name, owner): name for name in names}
    if target in found:
        raise InputError(f"{owner} has {target!r}, the target, as a feature.")
    return table[[column for column in table if column in found]].rename(columns=found)


def _read(
    path: str | Path,
    target: str | None,
    features: dict[str, tabular.Feature],
    model: Any,
    reads: list[str],
    ignore: str | None,
    file: dict[str, Any],
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The table in a file and, for a model that takes DataFrames, its cells as they are written."""
    text = [name for name, f in features.items() if f.values] + [ignore or "", *(ignore or "").split(",")]
    numbers = [name for name, f in features.items() if not f.values]
    wanted = [*(features or reads), target or ""] if features or reads else None
    written = (
        read_table(path, only=[], padded=True, **file) if takes_frames(model, only_predicts(model)) else None
    )
    if written is not None and reads and not features:
        text += categories.text_columns(model, _renamed(written, reads, "", "The model")[reads])
    return read_table(path, text=text, numbers=numbers, only=wanted, **file), written


def _padded(
    model: Any, rows: pd.DataFrame, written: pd.DataFrame | None, schema: tabular.Schema | None = None
) -> pd.DataFrame:
    """`rows`, with the padding of the file where the model was trained on that."""
    order = columns_read(model, rows) or list(rows)
    if written is None or not set(order) <= set(rows):
        return rows
    written = _renamed(written, order, "", "The model")[order]
    padded = categories.with_padding(model, rows[order], written, schema)
    return pd.DataFrame({name: padded.get(name, column) for name, column in rows.items()})


def dataset_of(
    data: str | Path | pd.DataFrame,
    target: str | None,
    schema: str | Path | tabular.Schema | None,
    model: Any,
    ignore: str | None,
    needs_target: bool = True,
    **file: Any,
) -> Dataset:
    """Read the user's table, and fit it to the schema, or draft one. `file` goes to `read_table`."""
    if schema is not None and not isinstance(schema, tabular.Schema):
        schema = tabular.Schema.read(schema)
    if schema is None and isinstance(model, tabular.Classifier):
        schema = model.schema
    reads, features = _columns_read(model, schema), schema.features if schema else {}
    if isinstance(data, pd.DataFrame):
        table, written, source = data.rename(columns=str), None, "your table"
        if table.columns.nlevels > 1 or not table.columns.is_unique:
            raise InputError("Each column of data needs a name of its own.")
        table = table if table.index.is_unique and table.index.nlevels == 1 else table.reset_index(drop=True)
    else:
        (table, written), source = _read(data, target, features, model, reads, ignore, file), Path(data).name
    if needs_target and not target:
        raise InputError(
            f"Set target to the column of true classes, among {', '.join(table.columns[:50])}. To audit your "
            "model's decisions with no labels, set direction."
        )
    target, notes = target and find_column(table, target, "target"), list(table.attrs.get("notes", ()))
    labels = _labels(table[target]) if target else pd.Series("", table.index)
    ignored = find_columns(table, ignore, "ignore") if ignore else []
    if needed := [name for name in (*features, *reads) if name_key(name) in map(name_key, ignored)]:
        raise InputError(f"ignore names {needed[0]!r}, but the schema or the model has it as a feature.")
    draft = None
    if schema:
        rows = categories.as_listed(_renamed(table, features, target, "The schema"), schema)
        rows = _padded(model, rows, written, schema)
        if reads and not takes_frames(model, only_predicts(model)):
            schema = _in_order(schema, reads)
    else:
        if reads := columns_read(model, table):
            rows = _padded(model, _renamed(table, reads, target, "The model")[reads], written)
            rows, known = categories.as_known(model, rows)
            draft = drafting.draft(rows if known.all() else categories.as_known(model, rows[known])[0], reads)
        else:
            draft = drafting.draft(rows := table.drop(columns=[target, *ignored] if target else ignored))
            if not (padded := _padded(model, rows[list(draft.features)], written)).equals(rows[list(padded)]):
                draft = replace(drafting.draft(rows := padded), left_out=draft.left_out)
        rows, schema = rows[list(draft.features)], draft.schema
        for name in () if reads else rows:
            refuse_two_spellings(rows[name], ", or give a schema that lists the one to use")
        notes += [f"Column {name!r} was left out, since {why}." for name, why in draft.left_out.items()]
    used = {name_key(name) for name in (*rows, target or "", *(draft.left_out if draft else ()))}
    notes += unused_columns([name for name in table if name_key(name) not in used])
    if len(rows) * schema.width > MAX_ENCODED_VALUES:
        raise InputError(
            f"{len(rows):,} rows of {schema.width:,} columns, with one for each value of a category, are past "
            f"the limit of {MAX_ENCODED_VALUES:,} numbers. Use fewer rows, or fewer columns."
        )
    return Dataset(rows, labels, schema, source, draft, notes)
