"""Loading a user's model from its name, `module:function`."""

import importlib
import os
import sys
from typing import Any

from advbook.core.errors import InputError


def load_named(name: str) -> Any:
    """Call the function that `"module:function"` names, with no arguments, and return what it returns.

    The module is looked for in the current folder, and then in the environment. Importing it runs its code.
    """
    module, _, function = str(name).strip().partition(":")
    if not function.isidentifier() or not all(part.isidentifier() for part in module.split(".")):
        raise InputError(
            f"model is {name!r}, but must have the form module:function, such as my_models:load for the "
            "function load in my_models.py. That function takes no arguments, and returns the model."
        )
    module = module.removesuffix(".py")
    if (here := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.insert(0, here)  # it stays, since the model may import its neighbours later
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise InputError(f"There is no module {module!r} in {here} or in this environment.") from None
        raise InputError(f"Importing {module} failed with {type(error).__name__}: {error}") from error
    if not callable(getattr(found, function, None)):
        raise InputError(
            f"The module {module} ({getattr(found, '__file__', 'built in')}) has no function {function!r}. "
            "Name a function that takes no arguments and returns the model."
        )
    try:
        model = getattr(found, function)()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Calling {module}.{function}() failed with {type(error).__name__}: {error}. "
            "It must take no arguments, and return the model."
        ) from error
    if model is None:
        raise InputError(f"{module}.{function}() returned None. It must return the model.")
    return model
