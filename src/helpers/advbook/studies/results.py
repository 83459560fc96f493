"""The full-scale tables in `book/results/`. Each file's first line says how it was made."""

from pathlib import Path

import pandas as pd

from advbook.core.storage.files import book_root, replacing
from advbook.core.tasks.runner import hardware


def folder() -> Path:
    """Where the book keeps its tables."""
    return book_root() / "book" / "results"


def store(path: Path, table: pd.DataFrame, origin: str) -> Path:
    """Write `table`, without its index, under a line that says how it was made."""
    rows = table.to_csv(index=False, float_format="%.6g", lineterminator="\n")
    with replacing(path) as draft:
        draft.write_text(f"# {origin}\n{rows}", encoding="utf-8")
    return path


def write(name: str, table: pd.DataFrame, command: str, device: str = "cpu") -> Path:
    """Store `table` as the result `name`, which `command` made in this process."""
    return store(folder() / f"{name}.csv", table, f"`{command}` on {hardware(device)}")


def read(name: str) -> pd.DataFrame:
    """A stored table. `attrs["origin"]` has the command and the hardware that made it."""
    with (folder() / f"{name}.csv").open(encoding="utf-8") as file:
        origin = file.readline().removeprefix("#").strip()
        table = pd.read_csv(file)
    table.attrs["origin"] = origin
    return table
