"""The errors that a user can act on."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import TypeGuard, TypeVar

T = TypeVar("T")
_NUMPY_REPR = re.compile(
    r"""\bnp\.(?:(True|False)_|(?:u?int\d+|float\d+|str_)\(('[^']*'|"[^"]*"|[^()]*)\))"""
)


class InputError(ValueError):
    """Data, a file or a setting cannot be used. The message names the cause."""

    def __init__(self, message: str) -> None:
        # A value quoted from a user's table may be a numpy scalar, whose repr is `np.int64(3)`.
        super().__init__(_NUMPY_REPR.sub(r"\1\2", message))


class NoResponseError(InputError):
    """No change to any input moved the model, so an attack proves nothing."""


class StorageError(OSError):
    """A folder is full, or cannot be written to. The message names it."""


class NotebookError(RuntimeError):
    """A notebook did not run to its end, or its page did not compile."""


@contextmanager
def model_errors(call: str) -> Iterator[None]:
    """Report whatever the user's code raises as a fault of the input. `call` says what was running."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"The model failed {call} with {type(error).__name__}: {error}") from error


def is_number(value: object) -> TypeGuard[float]:
    """Whether `value` is a finite number that a float can hold. True and False are not."""
    if isinstance(value, Integral):
        return not isinstance(value, bool) and abs(int(value)) <= sys.float_info.max
    return isinstance(value, Real) and math.isfinite(value)


def choose(name: str, value: object, options: Mapping[str, T]) -> T:
    """Look `value` up in `options`, or refuse it by `name` and list them."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return options[value]
