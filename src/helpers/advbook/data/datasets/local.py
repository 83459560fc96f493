"""Data sets in a user's `data_dir`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from advbook.core.errors import InputError


def require_columns(table: pd.DataFrame, columns: Sequence[str], source: object) -> None:
    """Refuse a table that lacks any of `columns`."""
    if missing := [column for column in columns if column not in table]:
        raise InputError(f"{source} lacks the columns {', '.join(missing)}.")


def read_parquet(folder: Path, name: str, columns: Sequence[str] = ()) -> pd.DataFrame:
    """The table `name` under `folder`, which must have `columns`."""
    if not (folder / name).is_file():
        raise InputError(f"data_dir has no file {name}: looked for {folder / name}.")
    try:
        table = pd.read_parquet(folder / name)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {folder / name}: {error}") from error
    require_columns(table, columns, folder / name)
    return table
