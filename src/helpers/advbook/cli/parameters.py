"""A notebook's parameters, from the text of the command line."""

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat

from advbook.core.errors import InputError


def declared(notebook: Path) -> dict[str, tuple[str, str]]:
    """Each parameter's annotation or type comment, and its default. papermill misses annotations with `|`."""
    try:
        cells = nbformat.read(notebook, as_version=4).cells
        source = "\n".join(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
        statements = ast.parse(source, type_comments=True).body
    except (ValueError, SyntaxError, nbformat.ValidationError) as error:
        raise InputError(f"Cannot read the parameters of {notebook}: {error}") from None
    found = {}
    for statement in statements:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as default):
                found[name] = ast.unparse(annotation), ast.unparse(default)
            case ast.Assign([ast.Name(name)], default, comment):
                found[name] = comment or "", ast.unparse(default)
    return found


def read_parameters(notebook: Path, typed: Mapping[str, str]) -> dict[str, Any]:
    """The values that a user typed. A parameter that takes text gets it as typed. Any other is parsed as JSON."""
    known = declared(notebook)
    values = {}
    for name, text in typed.items():
        if name not in known:
            raise InputError(f"{notebook.stem} has no parameter {name!r}. It takes {', '.join(known)}.")
        kind, default = known[name]
        if kind.startswith("str") or (not kind and default.startswith(("None", "'", '"'))):
            values[name] = text
            continue
        try:
            values[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError as error:
            example = "a number" if default == "None" else f"a value such as {default}"
            example = "a list such as [1, 2]" if kind.startswith("list") else example
            raise InputError(f"-p {name} needs {example}, not {text!r}.") from error
    return values
