"""Reading a schema's YAML, within limits."""

import codecs
import os
from pathlib import Path
from typing import Any

import yaml

from advbook.core.errors import InputError

MAX_BYTES, MAX_ENTRIES, MAX_DEPTH, MAX_DIGITS = 500_000, 100_000, 20, 200
_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


def _check_depth(content: bytes) -> None:
    """Count brackets and indents as they stream by, since building the document's tree is recursive."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _check_folds(node: yaml.ScalarNode, lines: list[str]) -> None:
    """YAML joins an item of a list that is indented too far to the one above, and its dash becomes a minus."""
    for line in () if node.style else range(node.start_mark.line + 1, node.end_mark.line + 1):
        if lines[line].lstrip().startswith("-"):
            raise ValueError(
                f"line {line + 1} starts with a dash, but continues the line above. Indent it like the other items "
                "of its list or, if the dash is a minus, put the whole text in quotes"
            )


def _check_entries(root: yaml.Node, lines: list[str]) -> None:
    """Walk the document with its aliases written out, before anything is built from it."""
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        line = node.start_mark.line + 1
        if isinstance(node, yaml.ScalarNode):
            if node.tag in _NUMBERS and len(node.value) > MAX_DIGITS:
                raise ValueError(f"the number on line {line} is longer than {MAX_DIGITS} characters")
            _check_folds(node, lines)
            continue
        if (count := count + len(node.value)) > MAX_ENTRIES:
            raise ValueError(f"it has more than {MAX_ENTRIES:,} entries once its aliases are written out")
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
            continue
        seen = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"the key on line {line} is not a name")
            if key.value in seen:  # PyYAML would keep the last without a word
                raise ValueError(f"{key.value[:100]!r} is given a second time on line {line}")
            seen.add(key.value)
            waiting += key, value


def _document(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
    _check_depth(content)
    loader = yaml.CSafeLoader(content)
    if (root := loader.get_single_node()) is None:
        raise ValueError("it is empty")
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    _check_entries(root, content.decode(encoding).splitlines())
    try:
        return loader.construct_document(root)
    except (LookupError, AttributeError, TypeError):  # what PyYAML raises for `!!bool maybe` and its like
        raise ValueError("a value does not have the type that its tag, such as !!int, says") from None
    except RecursionError:
        raise ValueError("its aliases are nested too deeply") from None


def read_document(path: str | Path) -> dict[str, Any]:
    """The sections of a schema file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"schema must be the path of a YAML file, not {path!r}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            document = _document(file.read(MAX_BYTES + 1))
        if not isinstance(document, dict) or "features" not in document:
            raise ValueError("it has no `features:` section")
        if unknown := [str(key) for key in document if key not in ("features", "constraints", "max_changed")]:
            raise ValueError(
                f"its sections are `features`, `constraints` and `max_changed`, not {unknown[0][:100]!r}"
            )
    except yaml.reader.ReaderError as error:
        raise InputError(f"Cannot read the schema {path}: save it as UTF-8 text ({error.reason}).") from None
    except (OSError, ValueError, OverflowError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the schema {path}: {str(error)[:500]}") from None
    return document
