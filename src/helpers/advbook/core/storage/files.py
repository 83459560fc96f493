"""Where the book's sources are, and atomic writes: a file is either complete or absent."""

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from advbook.core.errors import StorageError

PACKAGE = Path(__file__).resolve().parents[2]
_PARTIAL = ".advbook-partial-"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def book_root() -> Path:
    """The folder with `notebooks/`, `book/` and the configuration: in the wheel, or the checkout."""
    installed = PACKAGE / "_book"
    return installed if installed.is_dir() else PACKAGE.parents[2]


def files_in(folder: Path) -> list[Path]:
    """The files under `folder`, also behind links, relative to it. Hidden ones and bytecode are left out."""
    names = map(Path, glob.glob("**", root_dir=folder, recursive=True))  # noqa: PTH207  rglob skips links
    return sorted(name for name in names if (folder / name).is_file() and "__pycache__" not in name.parts)


def copy_folder(source: Path, target: Path) -> None:
    """Copy the `files_in` a folder. Unlike `shutil.copytree`, the copy of a read-only install is writable."""
    for name in files_in(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


@contextmanager
def writing(folder: Path, advice: str = "") -> Iterator[None]:
    """Turn the block's failure to write in `folder` into a `StorageError` that ends with `advice`."""
    try:
        yield
    except OSError as error:
        here, there = folder.resolve(), Path(str(error.filename)).resolve()
        is_here = error.filename and (there.is_relative_to(here) or here.is_relative_to(there))
        if error.errno not in _NO_SPACE and not is_here:
            raise
        cause = "Not a directory" if error.errno == errno.EEXIST else os.strerror(error.errno or 0)
        raise StorageError(f"Cannot write to {folder}: {cause}. {advice}".strip()) from error


@contextmanager
def scratch(folder: Path, advice: str = "") -> Iterator[Path]:
    """Yield an empty, hidden folder in `folder`, and remove it afterwards.

    A killed process leaves its folder behind but releases its lock, so the next call removes any unlocked folder.
    """
    with writing(folder, advice):
        for work in folder.glob(f"{_PARTIAL}*/work"):
            with suppress(OSError), FileLock(work.parent / "lock", timeout=0):  # a Timeout is an OSError
                shutil.rmtree(work.parent, ignore_errors=True)
        with (
            tempfile.TemporaryDirectory(
                dir=folder.resolve(), prefix=_PARTIAL, ignore_cleanup_errors=True
            ) as own,
            FileLock(Path(own) / "lock"),
        ):
            (Path(own) / "work").mkdir()  # only once locked: other processes look for this folder
            yield Path(own) / "work"


@contextmanager
def replacing(path: Path, advice: str = "") -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block ends without an error."""
    with scratch(path.parent, advice) as work:
        yield work / path.name
        (work / path.name).replace(path)
