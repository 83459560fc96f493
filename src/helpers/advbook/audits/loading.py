"""The models that a user names, and loading one from `module:function`."""

import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from advbook.core.errors import InputError

MOST_MODELS = 8


def named_models(model: Any) -> dict[str, Any]:
    """Each model by its name, not yet loaded. The verdict is about the first, which is compared with the others.

    `model` is None, one model, a list, a dict of names, or text with commas between the models.
    """
    if isinstance(model, str) and not os.path.exists(model):  # noqa: PTH110  Path raises on long text
        model = [part.strip() for part in model.split(",")]
    if model is None:
        return {}
    if isinstance(model, Mapping):
        named = {str(name): one for name, one in model.items()}
    else:
        named = {}
        for place, one in enumerate(model if isinstance(model, list | tuple) else [model], 1):
            name = str(one) if isinstance(one, str | Path) else getattr(one, "__name__", type(one).__name__)
            named[f"{name} ({place})" if name in named else name] = one
    if not named or any(one is None or (isinstance(one, str) and not one) for one in named.values()):
        raise InputError("model has an empty entry. Name one model, or several with commas between.")
    if len(named) > MOST_MODELS:
        raise InputError(f"model names {len(named)} models, and the limit is {MOST_MODELS}.")
    return named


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
