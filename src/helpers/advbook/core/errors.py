"""The error for input that the user can correct, and the checks that most arguments need."""

import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Data, a file or a setting cannot be used. The message names the cause."""

    def __init__(self, message: str) -> None:
        # A value quoted from a user's table may be a numpy scalar, whose repr is `np.int64(3)`.
        super().__init__(re.sub(r"\bnp\.(?:u?int\d+|float\d+|str_)\(([^()]*)\)", r"\1", message))


class NotebookError(RuntimeError):
    """A notebook did not run to its end, or its page did not compile."""


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, or refuse it by `name`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    """Return `value` as a float, or refuse it by `name`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def fraction(name: str, value: object) -> float:
    """Return `value`, which must lie strictly between 0 and 1, or refuse it by `name`."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def choose(name: str, value: object, options: Mapping[str, T]) -> T:
    """Look `value` up in `options`, or refuse it by `name` and list them."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return options[value]
