"""Errors that name a parameter as it is typed on the command line. The library names it as Python does."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from advbook.core.errors import InputError

_QUOTED = r"""(?<!\w)'.*?'(?!\w)|".*?"|“.*?”|(?:-p |--)\w+|(?:failed|raised) .*?\w(?:Error|Exception): .*"""
_BEFORE = r"^|(?<=[.?] )|\b(?:[Ss]et|[Rr]aise|[Ll]ower|[Ll]eave|[Pp]arameter|Each of) "


def as_typed(message: str, spellings: Mapping[str, str], values: Iterable[object] = ()) -> str:
    """`message` with each parameter spelt as in `spellings`. What it quotes, and the user's own `values`, stay.

    A name counts as a parameter if it starts a sentence in lower case, follows a word such as "set", or has a "_".
    """
    if not spellings:
        return message
    name = rf"(?:{'|'.join(spellings)})(?=[,.:;?]?(?:\s|$))"
    kept = [_QUOTED, *(re.escape(one) for one in values if isinstance(one, str) and re.search(r"[./:]", one))]
    listed = rf"(?:{_BEFORE}){name}(?:(?:,| or| and) {name})*|(?<!\S)(?=[a-z]+_){name}"

    def spelt(found: re.Match[str]) -> str:
        return found["kept"] or re.sub(r"\w+", lambda word: spellings.get(word[0], word[0]), found[0])

    return re.sub(f"(?P<kept>{'|'.join(kept)})|{listed}", spelt, message)


@contextmanager
def naming(spellings: Mapping[str, str], values: Iterable[object] = ()) -> Iterator[None]:
    """Reword the block's `InputError` by `as_typed`."""
    try:
        yield
    except InputError as error:
        raise type(error)(as_typed(str(error), spellings, values)) from error
