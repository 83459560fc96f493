"""Executing the book's notebooks, each only if its code, data or settings have changed."""

import shutil
import sys
from collections.abc import Mapping
from functools import partial
from importlib import metadata
from pathlib import Path

from filelock import Timeout

from advbook.cli.notebooks import execute
from advbook.core.storage.cache import cache_folder, cached, is_intact
from advbook.core.storage.digests import digest, files_digest
from advbook.core.storage.files import PACKAGE, book_root
from advbook.core.tasks.runner import device_kind
from advbook.studies.leaderboard.entrants import BOLT_TINY, downloaded


def _key(notebook: Path, values: Mapping[str, str]) -> str:
    """A digest of all that a chapter's outputs can depend on."""
    source = [path for path in sorted(PACKAGE.iterdir()) if path.name not in ("_book", "__pycache__")]
    data = [Path(values["data_dir"])] if "data_dir" in values else []
    settings = {name: value for name, value in values.items() if name not in ("data_dir", "scheduler")}
    # The other downloads have fixed checksums, but any run may fetch more tickers from Yahoo.
    if values.get("profile") == "paper" and not data:
        data = sorted(cache_folder("yahoo").glob("*.parquet"))
    files = files_digest(notebook, book_root() / "book" / "results", *source, *data)
    installed = (library.metadata for library in metadata.distributions())  # parsed on each access
    libraries = sorted(f"{library['Name']} {library['Version']}" for library in installed)
    kinds = {device_kind("auto", scheduler) for scheduler in (None, values.get("scheduler"))}
    return digest(files, bool(data), settings, libraries, sorted(kinds), str(downloaded(BOLT_TINY)))


def execute_once(notebook: Path, executed: Path, values: Mapping[str, str]) -> None:
    """`execute`, unless the cache has this notebook for the same data, settings, source and stored tables."""
    kept = cache_folder("chapters") / f"{notebook.stem}-{_key(notebook, values)}.ipynb"
    if is_intact(kept):
        print(f"{notebook.stem} is unchanged", file=sys.stderr)
    write = partial(execute, notebook, values=values)
    try:
        cached(kept, write, wait=False)
    except Timeout:
        print(f"{notebook.stem} is being executed by another build. Waiting for it", file=sys.stderr)
        cached(kept, write)
    shutil.copyfile(kept, executed)
