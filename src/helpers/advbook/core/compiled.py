"""numba functions that are cached on disk where that is possible, and still work where it is not."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import numba


def _dispatcher(jit: Callable[..., Any], empty_cache: bool = False) -> Any:
    """`jit(cache=True)`, or `jit()` where no cache folder can be written to."""
    try:
        dispatcher = jit(cache=True)
        if empty_cache:
            dispatcher.recompile()  # it has no signature yet, so this only empties the cache's index
    except (RuntimeError, OSError):
        return jit()
    return dispatcher


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`numba.njit(cache=True, nogil=True, **options)`, for a function that Python calls with positional arguments.

    numba's own cache raises an error for a read-only install, a full disk or a damaged file. This one carries on.
    A function that compiled code calls takes plain `numba.njit`: its code is cached as part of its caller's.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jit = partial(numba.njit, function, nogil=True, **options)
        dispatcher = _dispatcher(jit)

        @wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal dispatcher
            try:
                return dispatcher(*arguments)
            except Exception as error:  # a damaged pickle can raise anything
                if tuple(map(numba.typeof, arguments)) not in dispatcher.signatures:  # loading failed
                    dispatcher = _dispatcher(jit, empty_cache=True)
                elif not isinstance(error, OSError):  # the function ran, and the error is its own
                    raise
            with suppress(OSError):  # if saving fails, numba still holds the code for the next call
                return dispatcher(*arguments)
            return dispatcher(*arguments)

        return call

    return decorate
