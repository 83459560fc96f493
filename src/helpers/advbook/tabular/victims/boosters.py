"""The native categories of LightGBM, XGBoost and CatBoost, read from a fitted model."""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import InputError
from advbook.core.names import spellings, value_key
from advbook.tabular.schema.features import Feature
from advbook.tabular.victims.parts import is_a

MOST_TRIED = 100_000  # whole numbers between a feature's bounds that are looked up in CatBoost's tables
MOST_LISTED = 500  # values in a rule that keeps a number to those that the model knows
_CATBOOST_MULTIPLIER = 0x4906BA494954CB65  # of CalcHash, as in the Python code that CatBoost exports


@dataclass(frozen=True)
class Coding:
    """How a model takes one column of categories."""

    values: list[Any]  # those that it knows, in its own spelling
    by_codes: bool = False  # it needs pandas' category type, with `values` in this order
    stated: bool = True  # if not, the model keeps no full list, and `values` comes from the schema or rows
    blank: tuple[Any, ...] = ()  # its spelling of a missing value, if it has one
    as_text: bool = False  # it knows some value only as text, such as "01", though `stated` may be false


@dataclass(frozen=True)
class Column:
    """One of the user's columns on its way into a model."""

    cells: pd.Series
    feature: Feature | None
    blank: tuple[Any, ...] = ()  # what an imputer on the way takes for a missing value

    @property
    def name(self) -> str:
        return str(self.cells.name)

    @property
    def distinct(self) -> list[Any]:
        """The schema's values or else the rows', with whole numbers as integers."""
        values = (self.feature and self.feature.values) or self.cells.dropna().drop_duplicates().tolist()
        return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]

    @property
    def whole_numbers(self) -> range:
        """Those between the bounds of a feature that is a number."""
        if not self.feature or self.feature.values:
            return range(0)
        return range(math.ceil(self.feature.bounds[0]), math.floor(self.feature.bounds[1]) + 1)

    def unstated(self, used: Sequence[Any]) -> Coding:
        """For a model that keeps only the values `used` in its splits. The bounds stand for the others."""
        ends = [*self.whole_numbers[:1], *self.whole_numbers[-1:]]
        return Coding(list(dict.fromkeys([*spellings(self.distinct, used), *used, *ends])), stated=False)


def _lightgbm(model: Any, columns: Sequence[Column | None]) -> list[Coding | None]:
    from scipy.optimize import linear_sum_assignment  # slow to import

    booster = model.booster_
    facts = booster.dump_model(num_iteration=1)["feature_infos"]
    facts = [facts.get(name, {}) for name in booster.feature_name()]
    found = [
        column.unstated([code for code in fact["values"] if code >= 0])
        if column and fact.get("values")
        else None
        for column, fact in zip(columns, facts, strict=False)
    ]
    if lists := booster.pandas_categorical:
        # It keeps a list for each column of pandas' category type, in order, but not the names of those columns.
        held = [set(map(value_key, column.distinct[:1000])) if column else set() for column in columns]
        fit = [
            [
                2 * len(values & known) / max(len(values), 1)
                + 4 * any(isinstance(value, str) for value in values)
                + bool(fact.get("values"))
                - 8 * (fact.get("max_value", 0) >= len(listed))
                for values, fact in zip(held, facts, strict=False)
            ]
            for listed in lists
            for known in [set(map(value_key, listed))]
        ]
        for listed, place in zip(lists, sorted(linear_sum_assignment(fit, maximize=True)[1]), strict=False):
            found[place] = Coding(list(listed), by_codes=True)
    return found


def _xgboost(model: Any, columns: Sequence[Column | None]) -> list[Coding | None]:
    booster = model.get_booster()
    kinds = booster.feature_types or []
    if "c" not in kinds:
        return []
    stored = [None] * len(kinds)
    if hasattr(booster, "get_categories"):  # since XGBoost 3.1
        container = booster.get_categories(export_to_arrow=True)  # it owns the arrays' memory
        stored = [_listed(values) for _, values in container.to_arrow()]
    return [
        (Coding(values, by_codes=True) if values else _inferred(booster, place, column))
        if column and kind == "c"
        else None
        for place, (column, kind, values) in enumerate(zip(columns, kinds, stored, strict=False))
    ]


def _listed(values: Any) -> Any:
    # XGBoost counts characters for bytes, and so stores text that is not ASCII cut short.
    if values is None or (
        values.type == "string" and not all(map(bytes.isascii, values.view("binary").to_pylist()))
    ):
        return None
    return values.to_pylist()


def _inferred(booster: Any, place: int, column: Column) -> Coding:
    """The codes that pandas gives the column's values, unless the trees use others."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    used = {
        code
        for tree in trees.get("gbtree", trees)["model"]["trees"]
        for node, start, size in zip(
            tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
        )
        if tree["split_indices"][node] == place
        for code in tree["categories"][start : start + size]
    }
    given = column.cells if column.cells.dtype == "category" else pd.Series(column.distinct, dtype="category")
    values = given.cat.categories.tolist()
    if max(used, default=0) < len(values):
        return Coding(values, by_codes=True, stated=False)
    if all(isinstance(value_key(value), float) for value in values) and used & set(map(value_key, values)):
        # It was trained on the codes themselves, and a split lists only those of one side.
        others = column.whole_numbers if len(column.whole_numbers) <= MOST_LISTED else ()
        return column.unstated([*sorted(used), *others])
    raise InputError(
        f"The XGBoost model was trained on at least {max(used) + 1} values of {column.name}, but stores no list of "
        f"them, and only {len(values)} are given. List them all in the schema, or give the column the category "
        "type that it had in training."
    )


def _catboost(model: Any, columns: Sequence[Column | None]) -> list[Coding | None]:
    from catboost import Pool

    places = model.get_cat_feature_indices()
    tried = {place: _tried(column) for place in places if place < len(columns) and (column := columns[place])}
    if not tried:
        return []
    # It keeps hashes of the values alone. Its export adds the hash of each value in a pool.
    texts = list(dict.fromkeys(text for values in tried.values() for text in values))
    pool = pd.DataFrame({name: texts if k in places else 0.0 for k, name in enumerate(model.feature_names_)})
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := f"{folder}/model.json", format="json", pool=Pool(pool, cat_features=places))
        export = json.loads(Path(path).read_text("utf-8"))
    signed = {
        item["value"]: int(np.uint32(item["hash"]).view(np.int32))
        for item in export["features_info"].get("cat_features_hash", [])
    }
    tables = {
        parts[0]["cat_feature_index"]: set(table["hash_map"][:: table["hash_stride"]])
        for key, table in export.get("ctr_data", {}).items()
        if len(parts := json.loads(key)["identifier"]) == 1
        and parts[0]["combination_element"] == "cat_feature_value"
    }
    found: list[Coding | None] = [None] * len(columns)
    for fact in export["features_info"]["categorical_features"]:
        if (place := fact["flat_feature_index"]) in tried and (column := columns[place]):
            coding: Callable[[list[Any]], Coding]
            table, values = tables.get(fact["feature_index"]), tried[place].items()
            if table and len(column.whole_numbers) <= MOST_TRIED:
                keys = {text: str(_CATBOOST_MULTIPLIER**2 * signed[text] % 2**64) for text, _ in values}
                known, coding = {text: value for text, value in values if keys[text] in table}, Coding
            else:
                known = {text: value for text, value in values if signed[text] in fact.get("values", ())}
                coding = column.unstated
            # It hashes 10 and "10" alike, so the other values say which of the two the column holds.
            as_text = any(isinstance(value, str) and value not in ("", "nan") for value in known.values())
            found[place] = replace(coding(list(known if as_text else known.values())), as_text=as_text)
    return found


def _tried(column: Column) -> dict[str, Any]:
    """The spellings that CatBoost may know the column's values by, under the text that it hashes."""
    tried: dict[str, Any] = {}
    for value in [*column.distinct, "", "nan"]:
        text, number = str(value), value_key(value)
        if isinstance(number, float) and number.is_integer():
            tried.setdefault(str(int(number)), value if isinstance(value, bool) else int(number))
        for form in (text, text.strip(), f" {text.strip()}"):
            for cased in (form, form.lower(), form.upper(), form.title()):
                tried.setdefault(cased, cased)
    return {str(number): number for number in column.whole_numbers[:MOST_TRIED]} | tried


def codings(model: Any, columns: Sequence[Column | None]) -> list[Coding | None]:
    """For each of the columns that `model` gets, its coding if it is a native category."""
    readers = {"LGBMModel": _lightgbm, "XGBModel": _xgboost, "CatBoost": _catboost}
    return next((read(model, columns) for kind, read in readers.items() if is_a(model, kind)), [])
