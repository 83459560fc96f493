"""The cache: each file is made once, by one process at a time, and made again if it is damaged."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from advbook.core.storage.files import replacing, writing

_ADVICE = "This is advbook's cache: set ADVBOOK_CACHE to a folder that you can write to, with room."


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or under `ADVBOOK_CACHE` where that is set. It may not exist yet."""
    root = os.environ.get("ADVBOOK_CACHE") or platformdirs.user_cache_dir("advbook")
    return Path(root).expanduser().absolute() / name


def checksum(path: Path) -> bytes:
    """The SHA-256 of a file, in hex digits."""
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest().encode()


def is_intact(path: Path) -> bool:
    """Whether `path` exists and has the checksum that `cached` stored beside it."""
    try:
        return Path(f"{path}.sha256").read_bytes() == checksum(path)
    except OSError:
        return False


def cached(path: Path, write: Callable[[Path], object], wait: bool = True) -> Path:
    """Return `path`, in a `cache_folder`. Unless it is intact, first call `write` with a temporary path to fill.

    An intact file needs no write permission. If another process is writing it, this one waits, or without
    `wait` raises `filelock.Timeout`.
    """
    if is_intact(path):
        return path
    with writing(path.parent, _ADVICE):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", blocking=wait):
            if not is_intact(path):
                with replacing(path, _ADVICE) as draft:
                    write(draft)
                    Path(f"{path}.sha256").write_bytes(checksum(draft))
    return path
