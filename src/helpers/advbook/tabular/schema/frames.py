"""Conversions between tensors and the user's DataFrames and labels."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.tabular.schema.schema import Schema


def decoded_like(schema: Schema, encoded: Tensor, dtypes: pd.Series) -> pd.DataFrame:
    """Decode rows into the user's `dtypes`. A column stays wider where its dtype would alter a value."""
    return pd.DataFrame(columns_like(schema, encoded, dtypes))


def columns_like(schema: Schema, encoded: Tensor, dtypes: pd.Series) -> dict[str, Any]:
    """The columns of `decoded_like`. A search decodes thousands of batches, and a Series costs more than its values."""
    return {name: _narrowed(column, dtypes[name]) for name, column in schema.columns(encoded).items()}


def _narrowed(column: Any, dtype: Any) -> Any:
    if not (isinstance(column, np.ndarray) and isinstance(dtype, np.dtype) and dtype.kind in "fiu"):
        column = pd.Series(column)
    if column.dtype == dtype:
        return column
    if isinstance(dtype, pd.CategoricalDtype):
        return column.astype(dtype) if (column.isin(dtype.categories) | column.isna()).all() else column
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            narrow = column.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return column
    return narrow if ((narrow == column) | (pd.isna(narrow) & pd.isna(column))).all() else column


def rewritten(schema: Schema, rows: pd.DataFrame, points: Tensor, among: np.ndarray) -> pd.DataFrame:
    """`rows` with the values of the encoded `points` where `among` is true. Other cells are not touched."""
    result, positions = rows.copy(), np.flatnonzero(among)
    points = points[torch.from_numpy(among)]
    moved = (schema.change(points, schema.encode(rows[among], torch.float64)) != 0).numpy()
    for name, column in decoded_like(schema, points, rows.dtypes).items():
        if (cells := moved[:, schema.slices[name]].any(1)).any():
            kept = np.delete(np.arange(len(rows)), positions[cells])
            merged = pd.concat([part for part in (rows[name].iloc[kept], column[cells]) if len(part)])
            result[name] = merged.iloc[np.argsort(np.append(kept, positions[cells]))].set_axis(rows.index)
    return result


def usable(schema: Schema, rows: pd.DataFrame, verb: str) -> Tensor:
    """The encoded rows in float64, if a network can take each of their values. `verb` words the error."""
    encoded = schema.encode(rows, torch.float64)
    for name, feature in schema.features.items():
        sums = encoded[:, schema.slices[name]].sum(1).numpy()
        missing = np.isnan(sums)
        wrong = np.where(missing, not feature.nullable, sums != 1 if feature.values else np.isinf(sums))
        if wrong.any():
            first = wrong.argmax()
            advice = f" If it may be missing, give {name} `nullable: true` in the schema."
            advice = advice if missing[first] else ""
            value = rows[name].iloc[[first]].tolist()[0]
            raise InputError(f"Cannot {verb} row {rows.index[first]}: its {name} is {value!r}.{advice}")
    return encoded


def aligned_labels(labels: Any, rows: pd.DataFrame) -> np.ndarray:
    """One label for each row. A Series is matched by its index, anything else by position."""
    if isinstance(labels, pd.Series) and not labels.index.equals(rows.index):
        if not labels.index.is_unique or not rows.index.isin(labels.index).all():
            raise InputError("The indexes of labels and rows differ. To match by position, pass an array.")
        labels = labels.loc[rows.index]
    labels = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if labels.shape != (len(rows),):
        raise InputError(f"There are {len(rows):,} rows, but labels has the shape {labels.shape}.")
    if pd.isna(labels).any():
        raise InputError(f"The label of row {rows.index[pd.isna(labels)][0]!r} is missing.")
    return labels


def class_positions(labels: np.ndarray, classes: list[Any]) -> np.ndarray:
    """Each label's position among `classes`."""
    known = {name: position for position, name in enumerate(classes)}
    try:
        return np.array([known[label] for label in labels.tolist()], dtype=np.int64)
    except TypeError:
        raise InputError("labels must be names or numbers, one for each row.") from None
    except KeyError as error:
        raise InputError(f"The label {error} is not one of the classifier's classes, {classes}.") from None
