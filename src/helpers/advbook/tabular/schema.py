"""What a valid row is: features with their types and bounds, and the rules between them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictStr, ValidationError
from torch import Tensor

from advbook.core.errors import InputError
from advbook.tabular import repair, rules
from advbook.tabular.features import Feature
from advbook.tabular.schema_file import read_document

MAX_COLUMNS, MAX_RULES, MAX_RULE_TEXT = 5_000, 1_000, 200_000


class _Constraint(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    rule: StrictStr
    tolerance: Annotated[float, Field(ge=0)] = 0.0


def _spelt_out(constraint: object) -> object:
    return {"rule": constraint} if isinstance(constraint, str) else constraint


class _Document(BaseModel):
    features: Annotated[dict[StrictStr, Feature], Field(min_length=1)]
    constraints: Annotated[
        list[Annotated[_Constraint, BeforeValidator(_spelt_out)]], Field(max_length=MAX_RULES)
    ]


def _validated(features: object, constraints: object) -> _Document:
    try:
        return _Document.model_validate({"features": features, "constraints": constraints or []})
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = " > ".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"][:4])
        hint = (
            " Between { and }, put text with a comma in quotes." if fault["type"] == "extra_forbidden" else ""
        )
        raise InputError(
            f"In the schema, at {place}: {fault['msg'].removeprefix('Value error, ')}.{hint}"
        ) from None


class Layout(NamedTuple):
    """One entry for each encoded column. `owner` counts features, and `whole` marks all but the reals."""

    low: Tensor
    high: Tensor
    scale: Tensor
    whole: Tensor
    mutable: Tensor
    owner: Tensor


class Schema:
    """The features of a table and the rules that its rows keep.

    `features` and `constraints` have the form of the two sections of a schema file. An *encoded*
    row is a tensor of the features in order and in their own units, with each category one-hot.
    """

    def __init__(self, features: Mapping[str, Any], constraints: Sequence[Any] = ()) -> None:
        document = _validated(features, constraints)
        self.features = document.features
        ends = list(accumulate(feature.width for feature in self.features.values()))
        self.width = ends[-1]
        if self.width > MAX_COLUMNS:
            raise InputError(f"The schema has {self.width:,} encoded columns; the limit is {MAX_COLUMNS:,}.")
        if sum(len(item.rule) for item in document.constraints) > MAX_RULE_TEXT:
            raise InputError(f"The schema's rules together are longer than {MAX_RULE_TEXT:,} characters.")
        self.slices = {name: slice(a, b) for name, a, b in zip(self.features, [0, *ends], ends, strict=False)}
        self.categories = [self.slices[name] for name, feature in self.features.items() if feature.values]
        self.owners = [feature for feature in self.features.values() for _ in range(feature.width)]
        starts = {name: place.start for name, place in self.slices.items()}
        self.rules = tuple(
            rules.parse(c.rule, c.tolerance, self.features, starts) for c in document.constraints
        )
        self.definitions = repair.definitions(self.rules, self.owners)
        self._layouts: dict[torch.device, Layout] = {}

    @classmethod
    def read(cls, path: str | Path) -> "Schema":
        """Read a schema from a YAML file. Nothing in the file is run."""
        return cls(**read_document(Path(path)))

    def to_dict(self) -> dict[str, Any]:
        """Plain data, such that `Schema(**schema.to_dict())` is the same schema."""
        return {
            "features": {
                k: f.model_dump(mode="json", exclude_defaults=True) for k, f in self.features.items()
            },
            "constraints": [{"rule": rule.text, "tolerance": rule.tolerance} for rule in self.rules],
        }

    def __repr__(self) -> str:
        return f"<Schema of {len(self.features)} features and {len(self.rules)} rules>"

    @torch.inference_mode(False)  # they are kept, and may take part in a gradient later
    def layout(self, device: torch.device) -> Layout:
        """The bounds, scales and types of the encoded columns, as tensors on `device`."""
        if device not in self._layouts:
            entries = [
                (*f.bounds, f.scale or f.span, f.type != "real", f.mutable, owner)
                for owner, f in enumerate(self.features.values())
                for _ in range(f.width)
            ]
            self._layouts[device] = Layout(
                *(torch.from_numpy(np.array(x)).to(device) for x in zip(*entries, strict=True))
            )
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
        """`(rows, width)` on the CPU. Columns are found by name, and an unknown category is all zeros."""
        self.require(rows)
        encoded = np.empty((len(rows), self.width))
        for name, feature in self.features.items():
            if feature.values:
                known = {value: code for code, value in enumerate(feature.values)}
                codes = np.array([known.get(value, -1) for value in rows[name].tolist()])
                encoded[:, self.slices[name]] = codes[:, None] == np.arange(feature.width)
            else:
                encoded[:, self.slices[name].start] = _numbers(rows[name])
        return torch.from_numpy(encoded).to(dtype)

    def decode(self, encoded: Tensor) -> pd.DataFrame:
        """The rows that `encoded` stands for. Each category takes the value of its largest column."""
        array = encoded.detach().cpu().double().numpy()
        columns = {}
        for name, feature in self.features.items():
            block = array[:, self.slices[name]]
            columns[name] = pd.Index(feature.values)[block.argmax(1)] if feature.values else block[:, 0]
        return pd.DataFrame(columns)

    def faults(self, encoded: Tensor) -> Iterator[tuple[str, str, Tensor]]:
        """For each check of a type, a bound or a rule: its kind, its words, and the rows that fail it."""
        outside, fractional = self._misfits(encoded)
        for name, feature in self.features.items():
            place = self.slices[name]
            if feature.values:
                wrong = (outside | fractional)[..., place].any(-1) | (encoded[..., place].sum(-1) != 1)
                yield "type", f"{name} is one of its values", wrong
                continue
            yield "bounds", f"{feature.min:.12g} <= {name} <= {feature.max:.12g}", outside[..., place.start]
            if feature.type == "integer":
                yield "type", f"{name} is a whole number", fractional[..., place.start]
        columns = encoded.unbind(-1)
        for rule in self.rules:
            yield "rule", rule.text, ~rule.condition.holds(columns)

    def _misfits(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        layout = self.layout(encoded.device)
        inside = (layout.low <= encoded) & (encoded <= layout.high)
        return ~inside, layout.whole & (encoded.frac().abs() > 0)

    def valid(self, encoded: Tensor) -> Tensor:
        """Which encoded rows pass every check."""
        outside, fractional = self._misfits(encoded)
        columns = encoded.unbind(-1)
        checks = [~(outside | fractional).any(-1)]
        checks += [encoded[..., place].sum(-1) == 1 for place in self.categories]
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


def _numbers(column: pd.Series) -> np.ndarray:
    try:
        if column.dtype.kind in "mMc":
            raise TypeError(f"its type is {column.dtype}")
        return column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The schema says that {column.name} is a number, but {error}.") from None
