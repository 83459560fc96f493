"""One feature of a schema: its type, its bounds, whether it may change, and what a change costs."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, StrictBool, StrictFloat, StrictInt, StrictStr, model_validator

LARGEST_INTEGER = 2**53  # beyond it float64 skips whole numbers
LARGEST = 1e100  # of a bound or a scale, and of its inverse: their squares stay within float64
REACH = 1e15  # of a budget or a step in scales, and of its inverse: their squares stay within float32


class Feature(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """One feature of a `Schema`.

    Attributes:
        type: `"real"`, `"integer"` or `"category"`.
        min: The least value of a number.
        max: The greatest value of a number.
        values: The values of a category.
        mutable: Whether the attacker may change it.
        nullable: Whether a valid row may lack it. A missing value stays missing under attack.
        scale: The change that counts as a distance of 1. It defaults to `max - min`, and to 1 for each
            of a category's one-hot columns.
        direction: `"up"` if the attacker may only raise a number, or `"down"`.
        max_change: The most that the attacker may change a number, in its own units.
        max_share: The same, as a share of the size of the row's own value.
    """

    type: Literal["real", "integer", "category"]
    min: float | None = None
    max: float | None = None
    values: tuple[StrictStr | StrictBool | StrictInt | StrictFloat, ...] = ()
    mutable: bool = True
    nullable: bool = False
    scale: Annotated[float, Field(gt=0)] | None = None
    direction: Literal["up", "down"] | None = None
    max_change: Annotated[float, Field(gt=0)] | None = None
    max_share: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type == "category":
            if not self.values or self.min is not None or self.max is not None:
                raise ValueError("a category needs values, and takes no min or max")
            if self.limited:
                raise ValueError("direction, max_change and max_share are for numbers")
            if len({isinstance(value, bool) for value in self.values}) > 1:
                raise ValueError("YAML reads yes, no, on and off as true or false: put them in quotes")
            if len(set(self.values)) < len(self.values):
                raise ValueError("a value is listed twice")
        elif self.min is None or self.max is None or self.values:
            raise ValueError(f"a feature of type {self.type} needs min and max, and takes no values")
        elif self.min > self.max:
            raise ValueError(f"min, {self.min:g}, is above max, {self.max:g}")
        elif self.type == "integer" and max(-self.min, self.max) > LARGEST_INTEGER:
            raise ValueError("an integer must lie between -2**53 and 2**53")
        return self

    @model_validator(mode="after")
    def _measurable(self) -> Self:
        if max(self.size, self.unit) > LARGEST or min(self.span, self.unit) < 1 / LARGEST:
            raise ValueError("change its units, so that its range and its scale lie between 1e-100 and 1e100")
        if self.scale and self.scale > REACH * self.span / 10:
            raise ValueError("its scale is over 1e14 times its range")
        if self.type != "real" and self.unit < 1 / REACH:
            raise ValueError("its scale is below 1e-15, and it changes in steps of 1")
        return self

    @property
    def limited(self) -> bool:
        """Whether it has a limit on its change, besides its bounds."""
        return bool(self.direction or self.max_change or self.max_share)

    @property
    def limits(self) -> tuple[float, float, float]:
        """The most that it may fall and rise, and either as a share of its size. They are infinite if not limited."""
        amount, share = self.max_change or math.inf, self.max_share or math.inf
        return 0.0 if self.direction == "up" else amount, 0.0 if self.direction == "down" else amount, share

    @property
    def width(self) -> int:
        """How many encoded columns it takes."""
        return len(self.values) or 1

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value of each of its encoded columns."""
        return (0.0, 1.0) if self.min is None or self.max is None else (self.min, self.max)

    @property
    def span(self) -> float:
        """`max - min`, or 1 where that is zero."""
        return self.bounds[1] - self.bounds[0] or 1.0

    @property
    def unit(self) -> float:
        """`scale`, or its default."""
        return self.scale or self.span

    @property
    def size(self) -> float:
        """The greatest absolute value within its bounds."""
        return max(map(abs, self.bounds))

    @property
    def needs_float64(self) -> bool:
        """Whether float32 is too coarse: it would skip whole numbers, round by 0.1% of its scale, or overflow."""
        if self.type != "real":
            return self.size > 2**24
        return self.size > 2**14 * min(self.unit, self.span) or not 1e-30 < self.span < 1e30
