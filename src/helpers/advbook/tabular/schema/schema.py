"""What a valid row is: features with their types and bounds, and the rules between them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.tabular.schema import repair, rules
from advbook.tabular.schema.document import validated
from advbook.tabular.schema.expressions import columns_read
from advbook.tabular.schema.yaml_file import read_document


class Layout(NamedTuple):
    """One entry for each encoded column. `owner` counts features, and `whole` marks all but the reals."""

    low: Tensor
    high: Tensor
    scale: Tensor
    whole: Tensor
    mutable: Tensor
    nullable: Tensor
    owner: Tensor
    fall: Tensor  # this and the next two are `Feature.limits`
    rise: Tensor
    share: Tensor
    counted: Tensor  # towards `max_changed`


class Schema:
    """The features of a table and the rules that its rows keep.

    An *encoded* row is a tensor of the features in order and in their own units, with each category
    one-hot. A missing value is NaN in each of its feature's columns.

    Args:
        features: By name, a `Feature` or a dict of its fields, as in a schema file.
        constraints: Each a rule as text, or a dict with `rule` and `tolerance`.
        max_changed: How many features the attacker may change in one row. One that a rule defines is not counted.
    """

    def __init__(
        self, features: Mapping[str, Any], constraints: Sequence[Any] = (), max_changed: int | None = None
    ) -> None:
        document = validated(features, constraints, max_changed)
        self.features, self.max_changed = document.features, document.max_changed
        ends = list(accumulate(feature.width for feature in self.features.values()))
        self.width = ends[-1]
        self.slices = {name: slice(a, b) for name, a, b in zip(self.features, [0, *ends], ends, strict=False)}
        self.categories = [self.slices[name] for name, feature in self.features.items() if feature.values]
        self.owners = [feature for feature in self.features.values() for _ in range(feature.width)]
        self.nullable = any(feature.nullable for feature in self.owners)
        self.limited = bool(self.max_changed) or any(feature.limited for feature in self.owners)
        self.needs_float64 = any(feature.needs_float64 for feature in self.owners)
        written = [(item.rule, item.tolerance) for item in document.constraints]
        self.rules = rules.parse(written, self.features, self.slices)
        self.definitions = repair.definitions(self.rules, self.owners)
        self._layouts: dict[torch.device, Layout] = {}

    @classmethod
    def read(cls, path: str | Path) -> "Schema":
        """Read a schema from a YAML file. Nothing in the file is run."""
        return cls(**read_document(path))

    def to_dict(self) -> dict[str, Any]:
        """Plain data, such that `Schema(**schema.to_dict())` is the same schema."""
        features = {k: f.model_dump(mode="json", exclude_defaults=True) for k, f in self.features.items()}
        constraints = [{"rule": rule.text, "tolerance": rule.tolerance} for rule in self.rules]
        most = {"max_changed": self.max_changed} if self.max_changed else {}
        return {"features": features, "constraints": constraints} | most

    def with_rules(self, texts: Sequence[str]) -> "Schema":
        """This schema with those of the rules `texts` that it lacks."""
        added = [text for text in texts if all(text != rule.text for rule in self.rules)]
        return (
            Schema(self.features, [*self.to_dict()["constraints"], *added], self.max_changed)
            if added
            else self
        )

    def __repr__(self) -> str:
        return f"<Schema of {len(self.features)} features and {len(self.rules)} rules>"

    @torch.inference_mode(False)  # they are kept, and may take part in a gradient later
    def layout(self, device: torch.device) -> Layout:
        """The bounds, scales and types of the encoded columns, as tensors on `device`."""
        if device not in self._layouts:
            defined = {item.target for item in self.definitions}
            entries = [
                (
                    *f.bounds,
                    f.unit,
                    f.type != "real",
                    f.mutable,
                    f.nullable,
                    owner,
                    *f.limits,
                    self.slices[name].start not in defined,
                )
                for owner, (name, f) in enumerate(self.features.items())
                for _ in range(f.width)
            ]
            fields = (torch.from_numpy(np.array(x)).to(device) for x in zip(*entries, strict=True))
            self._layouts[device] = Layout(*fields)
        return self._layouts[device]

    def require(self, rows: pd.DataFrame) -> None:
        """Refuse `rows` unless it has one column for each feature."""
        if not isinstance(rows, pd.DataFrame):
            raise InputError(f"rows must be a pandas DataFrame, not {type(rows).__name__}.")
        if missing := [name for name in self.features if name not in rows.columns]:
            raise InputError(f"The rows lack these features of the schema: {', '.join(missing[:20])}.")
        if twice := [name for name in rows.columns[rows.columns.duplicated()] if name in self.features]:
            raise InputError(f"The rows have more than one column named {twice[0]!r}.")

    def encode(self, rows: pd.DataFrame, dtype: torch.dtype = torch.float32) -> Tensor:
        """The encoded rows, `(rows, width)` on the CPU. Columns are found by name; an unknown category is zeros."""
        self.require(rows)
        encoded = np.empty((len(rows), self.width))
        for name, feature in self.features.items():
            if feature.values:
                known = {value: code for code, value in enumerate(feature.values)}
                codes = np.array([known.get(value, -1) for value in rows[name].tolist()])
                encoded[:, self.slices[name]] = codes[:, None] == np.arange(feature.width)
                encoded[rows[name].isna().to_numpy(), self.slices[name]] = np.nan
            else:
                encoded[:, self.slices[name].start] = _numbers(rows[name])
        return torch.from_numpy(encoded).to(dtype)

    def decode(self, encoded: Tensor) -> pd.DataFrame:
        """The rows that `encoded` stands for. Each category takes the value of its largest column."""
        return pd.DataFrame(self.columns(encoded))

    def columns(self, encoded: Tensor) -> dict[str, Any]:
        """The columns of `decode`: an array for each number, and an Index for each category."""
        array = encoded.detach().cpu().double().numpy()
        columns = {}
        for name, feature in self.features.items():
            block = array[:, self.slices[name]]
            columns[name] = _chosen(feature.values, block) if feature.values else block[:, 0]
        return columns

    def change(self, points: Tensor, clean: Tensor) -> Tensor:
        """The difference of encoded rows, which is 0 where a nullable feature is missing."""
        return (points - clean).nan_to_num(0, torch.inf, -torch.inf) if self.nullable else points - clean

    def faults(self, encoded: Tensor) -> Iterator[tuple[str, str, Tensor]]:
        """For each check of a type, a bound or a rule: its kind, its description, and the rows that fail it.

        A missing value fails one check, and no other that reads it.
        """
        (outside, fractional), missing = self._misfits(encoded), encoded.isnan()
        outside, lacking = outside & ~missing, missing & ~self.layout(encoded.device).nullable
        for name, feature in self.features.items():
            place = self.slices[name]
            yield "type", f"{name} is not missing", lacking[..., place].any(-1)
            if feature.values:
                wrong = (outside | fractional)[..., place].any(-1) | ~_one_value(encoded[..., place])
                yield "type", f"{name} is one of its values", wrong
                continue
            yield "bounds", f"{feature.min:.15g} <= {name} <= {feature.max:.15g}", outside[..., place.start]
            if feature.type == "integer":
                yield "type", f"{name} is a whole number", fractional[..., place.start]
        columns = encoded.unbind(-1)
        for rule in self.rules:
            blamed = lacking[..., sorted(columns_read(rule.condition))].any(-1)
            yield "rule", rule.text, ~rule.condition.holds(columns) & ~blamed

    def _misfits(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        layout = self.layout(encoded.device)
        inside = (layout.low <= encoded) & (encoded <= layout.high)
        if self.nullable:
            inside |= layout.nullable & encoded.isnan()
        return ~inside, layout.whole & (encoded.frac().abs() > 0)

    def valid(self, encoded: Tensor) -> Tensor:
        """Which encoded rows pass every check."""
        outside, fractional = self._misfits(encoded)
        columns = encoded.unbind(-1)
        checks = [~(outside | fractional).any(-1)]
        checks += [_one_value(encoded[..., place]) for place in self.categories]
        return torch.stack(checks + [rule.condition.holds(columns) for rule in self.rules]).all(0)

    def violations(self, rows: pd.DataFrame) -> pd.DataFrame:
        """True where a row fails a check, in float64. Only the checks that some row fails are columns."""
        checks = self.faults(self.encode(rows, torch.float64))
        return pd.DataFrame({text: failed.numpy() for _, text, failed in checks if failed.any()}, rows.index)

    def penalty(self, encoded: Tensor) -> Tensor:
        """The poster's Σ penalty(x, ω) of each encoded row: differentiable, and zero where all hold."""
        columns = encoded.unbind(-1)
        return sum((rule.condition.penalty(columns) for rule in self.rules), torch.zeros_like(columns[0]))

    def repair(self, encoded: Tensor) -> Tensor:
        """Recompute each mutable feature that an equality defines, in dependency order."""
        return repair.repaired(encoded, self.definitions)


def checked_schema(schema: object) -> Schema:
    """`schema`, if it is one."""
    if not isinstance(schema, Schema):
        raise InputError(f"schema must be a Schema, such as Schema.read(path), not {type(schema).__name__}.")
    return schema


def _one_value(block: Tensor) -> Tensor:
    """Where a category's columns add up to 1, or it is missing."""
    return block.sum(-1).nan_to_num(1) == 1


def _chosen(values: Sequence[Any], block: np.ndarray) -> pd.Index:
    chosen, missing = pd.Index(values)[block.argmax(1)], np.isnan(block[:, 0])
    return chosen.astype(object).where(~missing) if missing.any() else chosen


def _numbers(column: pd.Series) -> np.ndarray:
    try:
        if column.dtype.kind in "mMc":
            raise TypeError(f"its type is {column.dtype}")
        return column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The schema says that {column.name} is a number, but {error}.") from None
