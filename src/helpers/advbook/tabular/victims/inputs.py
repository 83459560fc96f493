"""From encoded rows to the DataFrame that an estimator was trained to take."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.core.names import spellings, value_key
from advbook.tabular.schema.frames import columns_like
from advbook.tabular.schema.relations import named
from advbook.tabular.schema.schema import Schema
from advbook.tabular.victims.boosters import MOST_LISTED, Coding
from advbook.tabular.victims.codings import codings_of
from advbook.tabular.victims.parts import by_position, columns_read


def _listing(values: list[Any], most: int) -> str:
    return ", ".join(map(repr, values[:most])) + f" and {len(values) - most:,} more" * (len(values) > most)


def unknown_value(name: str, values: list[Any], place: str, coding: Coding, advice: str) -> InputError:
    """The error for values that a model was not trained on. `place` says where the first is."""
    first, *others = dict.fromkeys(values)
    more = f" Nor does it know {_listing(others, 30)}." * bool(others)
    known = f" It knows {_listing(coding.values, 10)}." * bool(coding.values)
    fault = f"The model does not know the value {first!r} of {name}, {place}."
    return InputError(f"{fault}{more}{known} {advice}")


class Inputs:
    """Gives an estimator its columns in its order, and categories with its spelling, dtype and codes.

    `rules` keep each number that it takes for a category to the values that it knows.
    """

    def __init__(self, model: Any, schema: Schema, rows: pd.DataFrame) -> None:
        self.schema, self.dtypes, self.order = schema, rows.dtypes, _order(model, schema, rows)
        # To scikit-learn's encoders None and NaN are two categories, so a missing value keeps its own spelling.
        objects = [name for name in self.order if rows[name].dtype == object and rows[name].hasnans]
        self.blanks = {name: rows[name][rows[name].isna()].iloc[0] for name in objects}
        self.codings = codings_of(model, rows[self.order], schema.features)
        self.rules: list[str] = []
        self.clip: tuple[Tensor, Tensor] | None = None  # the range that each encoded column is clipped to
        self.spelt: dict[str, list[Any]] = {}  # the model's value for each of a feature's
        self.numbers: dict[str, np.ndarray] = {}  # the values of a number that is a category to the model
        valid = rows[schema.valid(schema.encode(rows, torch.float64)).numpy()] if self.codings else rows
        for name, coding in self.codings.items():
            self.blanks |= {name: coding.blank[0]} if coding.blank else {}
            if schema.features[name].values:
                self._match_values(name, coding, valid[name])
            else:
                self._match_numbers(name, coding, valid[name].dropna())

    def _match_values(self, name: str, coding: Coding, column: pd.Series) -> None:
        feature, known = self.schema.features[name], set(coding.values)
        self.spelt[name] = spellings(feature.values, coding.values)
        if unknown := [
            value
            for value, spelt in zip(feature.values, self.spelt[name], strict=True)
            if spelt not in known and (feature.mutable or column.isin([value]).any())
        ]:
            advice = "Take what it does not know out of the schema's values, and such rows count as invalid."
            raise unknown_value(name, unknown, "which the schema lists", coding, advice)

    def _match_numbers(self, name: str, coding: Coding, column: pd.Series) -> None:
        feature = self.schema.features[name]
        known = {number: value for value in coding.values if isinstance(number := value_key(value), float)}
        if (unknown := ~column.astype(float).isin(known)).any():
            advice = "Remove such rows, or make the feature a category of the values that it knows."
            raise unknown_value(name, column[unknown].tolist(), f"in row {unknown.idxmax()}", coding, advice)
        if not (numbers := sorted(x for x in known if feature.bounds[0] <= x <= feature.bounds[1])):
            raise InputError(f"The model knows no value of {name} within its bounds in the schema.")
        self.numbers[name], self.spelt[name] = np.array(numbers), [known[number] for number in numbers]
        if feature.mutable and not (feature.type == "integer" and len(numbers) > feature.span):
            if len(numbers) > MOST_LISTED:
                raise InputError(
                    f"The model takes {name} for a category of {len(numbers):,} values. Make it one in the schema "
                    "too, or give it `mutable: false`."
                )
            self.rules.append(f"{named(name)} in {[int(x) if x.is_integer() else x for x in numbers]}")

    def _nearest(self, name: str, column: np.ndarray) -> np.ndarray:
        numbers = self.numbers[name]
        return np.searchsorted((numbers[1:] + numbers[:-1]) / 2, column)

    def snapped(self, encoded: Tensor) -> Tensor:
        """`encoded` with the nearest known value of each number that is a category to the model."""
        array = encoded.cpu().numpy().copy()
        for name, numbers in self.numbers.items():
            column = array[:, self.schema.slices[name].start]
            np.copyto(column, numbers[self._nearest(name, column)], where=~np.isnan(column))
        return torch.from_numpy(array).to(encoded.device)

    def _coded(self, name: str, block: np.ndarray) -> pd.Series:
        """A category's column. A search also asks about numbers between the known ones, which get the nearest."""
        coding, missing = self.codings[name], np.isnan(block[:, 0])
        codes = self._nearest(name, block[:, 0]) if name in self.numbers else block.argmax(1)
        values = self.spelt[name]
        if missing.any():
            values, codes = [*values, self.blanks.get(name, np.nan)], np.where(missing, len(values), codes)
        column = pd.Series(values, dtype=object)
        if coding.by_codes:
            categories = pd.Index(coding.values)
            positions = categories.astype(object).get_indexer(column)
            column = pd.Series(pd.Categorical.from_codes(positions, categories))
        elif values[-1] is not None:
            column = column.infer_objects()
        return column.take(codes).reset_index(drop=True)

    def frame(self, encoded: Tensor) -> pd.DataFrame:
        """The rows that `encoded` stands for."""
        encoded = encoded.cpu().clamp(*self.clip) if self.clip else encoded
        rows, array = columns_like(self.schema, encoded, self.dtypes), encoded.detach().cpu().numpy()
        for name in self.blanks.keys() - self.codings.keys():
            rows[name] = pd.Series(np.where(pd.isna(rows[name]), self.blanks[name], rows[name]), dtype=object)
        for name in self.codings:
            rows[name] = self._coded(name, array[:, self.schema.slices[name]])
        return pd.DataFrame({name: rows[name] for name in self.order})


def _order(model: Any, schema: Schema, rows: pd.DataFrame) -> list[str]:
    given = [name for name in rows.columns if name in schema.features]
    if by_position(model) and given != list(schema.features):
        raise InputError(
            "The classifier was fitted without column names, and the rows and the schema list the "
            "features in different orders. Put both in the order that it was fitted on."
        )
    order = columns_read(model, given) or given
    if unknown := [name for name in order if name not in schema.features]:
        raise InputError(
            f"The classifier reads {unknown[0]!r}, which the schema lacks. Add it, with "
            "`mutable: false` if an attacker cannot change it."
        )
    return order
