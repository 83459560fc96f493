"""Which columns a fitted estimator takes for categories, and the values that it knows for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import model_errors
from advbook.tabular.schema.features import Feature
from advbook.tabular.victims import boosters
from advbook.tabular.victims.boosters import Coding, Column
from advbook.tabular.victims.parts import is_a, members

Columns = Sequence[Column | None]  # what a step gets, with None for a column that an earlier step computed
Found = list[tuple[Column, Coding]]


def _traced(step: Any, columns: Columns, found: Found) -> Columns:
    """Add the codings in `step` to `found`, and return the columns that come out of it with their values."""
    if step in (None, "passthrough") or (is_a(step, "FunctionTransformer") and step.func is None):
        return columns
    if not any(columns):
        return []
    if is_a(step, "Pipeline"):
        for _, part in step.steps:
            columns = _traced(part, columns, found)
        return columns
    if is_a(step, "ColumnTransformer"):
        return _through_columns(step, columns, found)
    if is_a(step, "SimpleImputer"):
        kept = ~pd.isna(step.statistics_) | step.keep_empty_features
        filled = [c and replace(c, blank=c.blank or (step.missing_values,)) for c in columns]
        return [c for c, keep in zip(filled, kept, strict=False) if keep]
    codings: Iterable[Coding | None] = ()
    if is_a(step, "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
        codings = (Coding(values.tolist()) for values in step.categories_)
    elif is_a(step, "BaseHistGradientBoosting"):
        _traced(step._preprocessor, columns, found)
    else:
        codings = boosters.codings(step, columns)
    found += [(column, coding) for column, coding in zip(columns, codings, strict=False) if column and coding]
    for part in members(step):
        _traced(part, columns, found)
    return []


def selections(step: Any) -> Iterator[tuple[Any, np.ndarray, slice]]:
    """Each part of a `ColumnTransformer` that gives any column, with the places of its inputs and its outputs."""
    from sklearn.utils import _safe_indexing  # public despite its name, and slow to import

    places = pd.DataFrame([range(step.n_features_in_)], columns=getattr(step, "feature_names_in_", None))
    for name, part, key in step.transformers_:
        if (out := step.output_indices_[name]).stop > out.start:
            yield part, np.ravel(_safe_indexing(places, key, axis=1)), out


def _through_columns(step: Any, columns: Columns, found: Found) -> Columns:
    given = [*columns, *[None] * step.n_features_in_]
    output: list[Column | None] = [None] * max(place.stop for place in step.output_indices_.values())
    for part, places, out in selections(step):
        if len(passed := _traced(part, [given[place] for place in places], found)) == out.stop - out.start:
            output[out] = passed
    return output


def codings_of(
    model: Any, rows: pd.DataFrame, features: dict[str, Feature] | None = None
) -> dict[str, Coding]:
    """By name, how `model` codes those columns of `rows` that it takes for categories.

    `rows` has the model's columns in its order. A column is followed through scikit-learn's wrappers, pipelines
    and imputers, and no further than the first step that may change its values.
    """
    found: Found = []
    with model_errors("to list its categories"):
        _traced(model, [Column(column, (features or {}).get(name)) for name, column in rows.items()], found)
    codings: dict[str, Coding] = {}
    for column, coding in found:
        markers = [value for value in coding.values if pd.isna(value) or value in ("", "nan")]
        # An imputer fills the marker that it is told of, and an encoder knows those that it saw in training.
        blank = tuple(markers) if len(markers) == 1 else column.blank
        values = [value for value in (*coding.values, *column.blank) if not pd.isna(value)]
        coding = replace(coding, values=values, blank=blank)
        if other := codings.get(column.name):  # each fold of an ensemble may have seen other values
            values = list(dict.fromkeys([*other.values, *coding.values]))
            coding = Coding(
                values,
                other.by_codes or coding.by_codes,
                other.stated and coding.stated,
                other.blank or blank,
                other.as_text or coding.as_text,
            )
        codings[column.name] = coding
    return codings
