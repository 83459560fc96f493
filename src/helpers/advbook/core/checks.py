"""Argument checks. An annotation states the rule, pydantic applies it, and the error names the argument.

Only `Annotated` and `Literal` annotations, alone or with `| None`, are checked. Numpy scalars become Python's.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cache, reduce, wraps
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import Field, InstanceOf, TypeAdapter, ValidationError

from advbook.core.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

Flag = Annotated[bool, Field()]
Whole = Annotated[int, Field(ge=0, le=sys.maxsize)]  # it must fit numpy's and torch's integers
Count = Annotated[int, Field(ge=1, le=sys.maxsize)]
Several = Annotated[Count, Field(ge=2)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Fraction = Annotated[Finite, Field(gt=0, lt=1)]


@cache
def _adapter(rule: Any) -> TypeAdapter:
    options: list[Any] = list(get_args(rule)) if get_origin(rule) in (Union, UnionType) else [rule]
    for place, option in enumerate(options):
        if isinstance(option, type) and option.__module__ != "builtins":  # its instances check themselves
            options[place] = Annotated[option, InstanceOf()]
    return TypeAdapter(reduce(or_, options))


def check(name: str, value: Any, rule: Any) -> Any:
    """`value`, if it meets `rule`: a type such as `Count`, a `Literal` or a class. Otherwise an `InputError`."""
    plain = value.item() if isinstance(value, np.generic) else value
    try:
        return _adapter(rule).validate_python(plain, strict=True)
    except ValidationError as error:
        faults = (
            fault["msg"].partition(" should ")[2] or f"be valid ({fault['msg']})" for fault in error.errors()
        )
        needs = " or ".join(dict.fromkeys(faults)).replace("a valid integer", "a whole number")
        raise InputError(f"{name} must {needs.replace('a valid ', 'a ')}, not {value!r:.200}.") from None


@cache
def _rules(owner: Any) -> Mapping[str, Any]:
    """The annotations of a class or a function that state a rule."""
    return {
        name: hint
        for name, hint in get_type_hints(owner, include_extras=True).items()
        if any(get_origin(part) in (Annotated, Literal) for part in (hint, *get_args(hint)))
    }


class Settings:
    """The base of a frozen dataclass whose fields are checked by their annotations."""

    def __post_init__(self) -> None:
        for name, rule in _rules(type(self)).items():  # type: ignore[arg-type]
            object.__setattr__(self, name, check(name, getattr(self, name), rule))


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check the arguments of `function` by their annotations."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        bound, rules = signature.bind(*arguments, **keywords), _rules(function)
        for name, value in bound.arguments.items():
            bound.arguments[name] = check(name, value, rules[name]) if name in rules else value
        return function(*bound.args, **bound.kwargs)

    return call
