"""The sections of a schema as plain data, from a file, a model or the user's code, and their check."""

from collections.abc import Mapping, Sized
from typing import Annotated

from pydantic import BaseModel, Field, StrictStr, ValidationError, model_validator

from advbook.core.errors import InputError
from advbook.tabular.schema.features import Feature

MAX_COLUMNS, MAX_RULES = 5_000, 1_000
_HINTS = {
    "extra_forbidden": " Between { and }, put text with a comma in quotes.",
    "string_type": " Put it in quotes.",
}


class _Constraint(BaseModel, extra="forbid", allow_inf_nan=False):
    rule: StrictStr
    tolerance: Annotated[float, Field(ge=0)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, constraint: object) -> object:
        return {"rule": constraint} if isinstance(constraint, str) else constraint


class Document(BaseModel):
    features: Annotated[dict[StrictStr, Feature], Field(min_length=1)]
    constraints: Annotated[list[_Constraint], Field(max_length=MAX_RULES, fail_fast=True)]
    max_changed: Annotated[int, Field(ge=1, le=MAX_COLUMNS, strict=True)] | None


def _width(feature: object) -> int:
    values = feature.get("values") if isinstance(feature, Mapping) else getattr(feature, "values", None)
    return max(len(values), 1) if isinstance(values, Sized) else 1


def validated(features: object, constraints: object, max_changed: object) -> Document:
    """The sections, or an error with the place of the first fault."""
    if isinstance(features, Mapping) and (width := sum(map(_width, features.values()))) > MAX_COLUMNS:
        raise InputError(f"The schema has {width:,} encoded columns; the limit is {MAX_COLUMNS:,}.")
    try:
        return Document.model_validate(
            {"features": features, "constraints": constraints or [], "max_changed": max_changed}
        )
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        path = [part + 1 if isinstance(part, int) else part for part in fault["loc"][:4]]
        place = " > ".join(str(part)[:100] for part in path)
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"In the schema, at {place}: {cause}.{_HINTS.get(fault['type'], '')}") from None
