"""Spelling the categories of a user's table as the model saw them in training."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook.core.errors import InputError
from advbook.core.names import name_key, spellings, spelt_as, value_key
from advbook.data.parsing.numbers import MISSING
from advbook.tabular.schema import drafting
from advbook.tabular.schema.relations import named
from advbook.tabular.schema.schema import Schema
from advbook.tabular.victims import codings_of, columns_read, only_predicts, unknown_value, victim_of
from advbook.tabular.victims.boosters import MOST_LISTED

PROBED_ROWS, PROBED_STARTS = 128, 8


def text_columns(model: Any, written: pd.DataFrame) -> list[str]:
    """The columns of a file that the model knows as text, even where they look like numbers."""
    return [
        name
        for name, coding in codings_of(model, written).items()
        if coding.as_text or (coding.stated and any(isinstance(value, str) for value in coding.values))
    ]


def _distinct_outputs(model: Any, rows: pd.DataFrame, names: list[str]) -> int:
    """How many different outputs the columns `names` can cause, or 0 if the model refuses them."""
    rows = rows.copy()
    codings = codings_of(model, rows)
    for name, column in rows.items():  # replace gaps and unknown values, on which the model may fail
        usable = column.notna()
        if name in codings:
            usable &= spelt_as(column, codings[name].values).isin(codings[name].values)
        if usable.any():
            rows[name] = column.where(usable, column[usable].iloc[0])
    try:
        schema = Schema(drafting.features_of(rows))
        encoded = schema.encode(rows[:: -(-len(rows) // PROBED_ROWS)], torch.float64)
        probes = encoded[:PROBED_STARTS, None].repeat(1, len(encoded), 1)
        for name in names:
            probes[..., schema.slices[name]] = encoded[:, schema.slices[name]]
        with victim_of(model, schema, rows, "cpu", regresses=only_predicts(model)) as victim:
            return len(victim.outputs(probes.flatten(0, 1)).round(decimals=6).unique(dim=0))
    except InputError:
        return 0


def as_listed(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """`rows` with each category spelt as in the schema."""
    listed = {name: feature.values for name, feature in schema.features.items()}
    return pd.DataFrame({n: spelt_as(rows[n], listed[n]) if listed[n] else rows[n] for n in rows})


def with_padding(
    model: Any, rows: pd.DataFrame, written: pd.DataFrame, schema: Schema | None
) -> pd.DataFrame:
    """`rows`, with the spaces around text as it is `written` in the file, if the model was trained with them.

    A model that lists no categories is probed: unknown values all give one output, so the right spelling gives more.
    """
    text = [name for name, column in rows.items() if pd.api.types.infer_dtype(column) == "string"]
    as_written = written[text].astype(object).where(written[text].notna(), "")
    padded = [name for name in text if (rows[name].fillna("") != as_written[name]).any()]
    if not padded:
        return rows
    stated = [name for name, coding in codings_of(model, written).items() if coding.stated]
    rows = rows.assign(**{name: written[name] for name in padded if name in stated})
    unsure = [name for name in padded if name not in stated]
    other = rows.assign(**{name: written[name] for name in unsure})
    if not unsure or _distinct_outputs(model, other, unsure) <= _distinct_outputs(model, rows, unsure):
        return as_listed(rows, schema) if schema else rows
    if schema:
        name = unsure[0]
        example = written[name][written[name] != rows[name]].dropna().iloc[0]
        raise InputError(
            f"The model knows the values of {name} as the file writes them, and not as the schema does. Write "
            f"them so in the schema, in quotes, such as {example!r}."
        )
    return other


def as_known(model: Any, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """`rows` with the model's own values in each column that it takes for a category, and which rows have no other."""
    rows, known = rows.copy(), pd.Series(True, rows.index)
    for name, coding in codings_of(model, rows).items():
        column = spelt_as(rows[name], coding.values)
        unknown = column.notna() & ~column.isin(coding.values)
        # pandas reads NA and its like as missing, also among text.
        gaps = unknown & column.astype(object).where(unknown, "").map(name_key).isin(MISSING)
        known &= ~(wrong := unknown & ~gaps)
        if wrong.any() and known.mean() < 0.5:
            advice = "Most rows have such a value, so the rest would not represent the data."
            raise unknown_value(name, column[wrong].tolist(), f"in row {wrong.idxmax()}", coding, advice)
        column = column.mask(gaps, np.nan) if gaps.any() else column
        if column.dtype.kind in "fiu":
            whole = (column.dropna() % 1 == 0).all()
            column = (column.astype("Int64") if whole else column).astype("category")
        rows[name] = column
    return rows, known


def without_unknown(model: Any, rows: pd.DataFrame, schema: Schema) -> tuple[Schema, list[str]]:
    """`schema` without the values that the model does not know, so that their rows are invalid, and notes on that."""
    order, document, notes = columns_read(model, rows) or list(rows), schema.to_dict(), list[str]()
    if not set(order) <= set(rows):
        return schema, notes
    for name, coding in codings_of(model, rows[order], schema.features).items():
        listed, column = schema.features[name].values, rows[name].dropna()
        values = list(dict.fromkeys([*listed, *column.unique().tolist()]))
        spelt = spellings(values, coding.values)
        unknown = [value for value, own in zip(values, spelt, strict=True) if own not in coding.values]
        if not unknown or len(unknown) == len(values):
            continue
        if listed:
            document["features"][name]["values"] = [value for value in listed if value not in unknown]
        elif len(coding.values) <= MOST_LISTED:
            numbers = [key for key in map(value_key, coding.values) if isinstance(key, float)]
            document["constraints"].append(f"{named(name)} in {[x if x % 1 else int(x) for x in numbers]}")
        notes.append(
            f"The model does not know these values of {name}: {', '.join(map(repr, unknown[:30]))}. The attack did "
            f"not use them, and the rows that have one ({column.isin(unknown).sum():,}) took no part."
        )
    try:
        return Schema(**document) if notes else schema, notes
    except InputError as error:
        raise InputError(
            f"{notes[0].partition('. The attack')[0]}. Take them out of the schema. {error}"
        ) from None
