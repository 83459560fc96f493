"""Files that are whole or absent, the cache, and the book's own sources."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parents[1]


def book_root() -> Path:
    """The folder with `notebooks/`, `book/` and the configuration: in the wheel, or the checkout."""
    installed = PACKAGE / "_book"
    return installed if installed.is_dir() else PACKAGE.parents[2]


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or under `ADVBOOK_CACHE` where that is set."""
    folder = Path(os.environ.get("ADVBOOK_CACHE") or platformdirs.user_cache_dir("advbook")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block ends without an error."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / path.name
        yield draft
        draft.replace(path)


def files_digest(*places: Path) -> str:
    """A digest of the names and contents of these files, and of all files in these folders."""
    total = hashlib.sha256()
    for place in places:
        for file in sorted(place.rglob("*")) if place.is_dir() else [place]:
            name = file.relative_to(place)
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
                with file.open("rb") as content:
                    total.update(name.as_posix().encode() + hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()[:32]


@cache
def source_digest(*parts: str) -> str:
    """A digest of some of the package's folders or files, as this process first found them."""
    return files_digest(*(PACKAGE / part for part in parts))
