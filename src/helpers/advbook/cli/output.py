"""An output folder that changes only when the new contents are complete."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock

from advbook.core.errors import InputError
from advbook.core.files import replacing


def _ours(out: Path) -> set[str]:
    """The entries of `out` that an earlier run wrote."""
    manifest = out / ".advbook"
    listed = manifest.read_text(encoding="utf-8").splitlines() if manifest.exists() else []
    return {entry.name for entry in out.iterdir()} & set(listed)


def _refuse_to_overwrite(out: Path, names: Iterable[str]) -> None:
    for name in set(names) - _ours(out):
        if (out / name).exists():
            raise InputError(
                f"{out / name} exists, and advbook did not write it. Move it, or choose another --out."
            )


def make_folder(out: Path) -> None:
    """Create the folder that `--out` names, unless it is there."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out is {out}, which is not a folder.")
    out.mkdir(parents=True, exist_ok=True)


def hand_over(path: Path, text: str) -> Path:
    """Save a file that is the user's from now on. Where `path` holds something else, a number is added."""
    content = text.encode()
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    free = next(
        name for name in names if not name.exists() or (name.is_file() and name.read_bytes() == content)
    )
    with replacing(free) as draft:
        draft.write_bytes(content)
    return free


@contextmanager
def publishing(out: Path, names: Iterable[str]) -> Iterator[tuple[Path, Path]]:
    """Yield a folder for the new contents and one to work in. `names` are the entries to expect.

    If the block ends well, the new contents take the place of those of the last run. Nothing else in
    `out` is touched.
    """
    make_folder(out)
    _refuse_to_overwrite(out, names)
    with tempfile.TemporaryDirectory(dir=out.resolve(), prefix=".partial-") as scratch:
        new, work, old = (Path(scratch) / name for name in ("new", "work", "old"))
        for folder in (new, work, old):
            folder.mkdir()
        yield new, work
        fresh = sorted(entry.name for entry in new.iterdir())
        with FileLock(out / ".advbook.lock"):
            _refuse_to_overwrite(out, fresh)
            stale = _ours(out)
            (out / ".advbook").write_text("\n".join({*fresh, *stale}), encoding="utf-8")
            moves = [(out / name, old / name) for name in stale] + [
                (new / name, out / name) for name in fresh
            ]
            try:
                for source, target in moves:
                    source.rename(target)
            except BaseException:
                for source, target in reversed(moves):
                    if target.exists() and not source.exists():
                        target.rename(source)
                raise
            (out / ".advbook").write_text("\n".join(fresh), encoding="utf-8")
