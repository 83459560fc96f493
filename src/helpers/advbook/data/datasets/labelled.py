"""A table of labelled rows, as the tabular loaders return it."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml

from advbook.data.datasets.local import require_columns

SCHEMAS = Path(__file__).parents[1] / "schemas"


@dataclass(frozen=True)
class Labelled:
    """Rows with the columns of their schema file, and labels in which 1 is a bad loan, or phishing."""

    name: str
    description: str
    rows: pd.DataFrame
    labels: pd.Series
    schema_file: Path


def labelled(name: str, description: str, table: pd.DataFrame, positive: pd.Series, schema: str) -> Labelled:
    """Keep the columns of `table` that the schema file of the name `schema` lists, in its order."""
    file = SCHEMAS / f"{schema}.yml"
    features = list(yaml.safe_load(file.read_bytes())["features"])
    require_columns(table, features, name)
    labels = positive.astype(int).rename("label").reset_index(drop=True)
    return Labelled(name, description, table[features].reset_index(drop=True), labels, file)
