"""An output folder that changes only when the new contents are complete."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from advbook.core.errors import InputError, NotebookError
from advbook.core.storage.files import replacing, scratch, writing

_ADVICE = "Choose another folder with --out."


def _read_manifest(out: Path) -> set[str]:
    """The entries of `out` that an earlier run wrote."""
    manifest = out / ".advbook"
    listed = manifest.read_text(encoding="utf-8").splitlines() if manifest.exists() else []
    return {entry.name for entry in out.iterdir()} & set(listed)


def _write_manifest(out: Path, names: Iterable[str]) -> None:
    with replacing(out / ".advbook", _ADVICE) as draft:
        draft.write_text("\n".join(names), encoding="utf-8")


def _refuse_to_overwrite(out: Path, names: Iterable[str]) -> None:
    for name in set(names) - _read_manifest(out):
        if (out / name).exists():
            raise InputError(
                f"{out / name} exists, and advbook did not write it. Move it, or choose another --out."
            )


def make_folder(out: Path) -> None:
    """Create the folder that `--out` names, if need be, and check that a file can be written in it."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out is {out}, which is not a folder.")
    with writing(out, _ADVICE):
        out.mkdir(parents=True, exist_ok=True)
    with scratch(out, _ADVICE) as work:
        (work / "trial").write_bytes(os.urandom(2**16))


def save_draft(path: Path, text: str) -> Path:
    """Save a file for the user to edit. If `path` has other contents, a number is added to the name."""
    content = text.encode()
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    free = next(
        name for name in names if not name.exists() or (name.is_file() and name.read_bytes() == content)
    )
    with replacing(free, _ADVICE) as draft:
        draft.write_bytes(content)
    return free


def _swap(out: Path, new: Path, old: Path) -> None:
    """Move the last run's entries of `out` to `old`, and those of `new` to `out`. If that fails, move them back."""
    fresh, stale = sorted(entry.name for entry in new.iterdir()), _read_manifest(out)
    _refuse_to_overwrite(out, fresh)
    _write_manifest(out, {*fresh, *stale})
    moves = [(out / name, old / name) for name in stale] + [(new / name, out / name) for name in fresh]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.rename(source)
        raise
    _write_manifest(out, fresh)


@contextmanager
def publishing(out: Path, names: Iterable[str]) -> Iterator[tuple[Path, Path]]:
    """Yield a folder for the new contents and one to work in. `names` are the entries to expect.

    If the block raises nothing, the new contents replace those of the last run. Nothing else in `out` is touched.
    """
    make_folder(out)
    _refuse_to_overwrite(out, names)
    with scratch(out, _ADVICE) as own:
        new, work, old = (own / name for name in ("new", "source", "old"))
        for folder in (new, work, old):
            folder.mkdir()
        # On a full disk Sphinx blames the page, or only warns and truncates it. So test the disk afterwards.
        try:
            yield new, work
        except NotebookError:
            make_folder(out)
            raise
        make_folder(out)
        with FileLock(out / ".advbook.lock"):
            _swap(out, new, old)
