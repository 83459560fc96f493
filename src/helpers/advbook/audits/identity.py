"""What was audited, and when: the names and hashes on a report and in its `summary.json`."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook.core.storage.cache import checksum
from advbook.core.storage.digests import digest


def _entry(name: str, given: object, content: object, kind: str) -> dict[str, str]:
    """A file gets the SHA-256 that `sha256sum` prints. Anything else gets a digest of `content`."""
    if isinstance(given, str | Path) and os.path.isfile(given):  # noqa: PTH113  Path raises on long text
        return {"name": Path(given).name, "hash": checksum(Path(given)).decode(), "hash_of": "file"}
    return {"name": name, "hash": digest(content), "hash_of": kind}


def of_model(name: str, model: object, outputs: Any) -> dict[str, str]:
    """A model by the file that `name` names, by its weights if it is a torch module, or else by `outputs`.

    `outputs` are its answers on the audited inputs, with no attack. They change with the data too.
    """
    state = model.state_dict() if isinstance(model, torch.nn.Module) and list(model.parameters()) else {}
    weights = {key: one.flatten().view(torch.uint8) for key, one in state.items() if torch.is_tensor(one)}
    if weights:
        return _entry(name, name, weights, "weights")
    return _entry(name, name, np.asarray(outputs, np.float32), "outputs")


def of_data(given: object, table: pd.DataFrame, name: str = "a DataFrame") -> dict[str, Any]:
    """The data that was `given` and read as `table`. If the table's index holds times, they are its `period`."""
    times = table.index
    dated = isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)
    period = pd.Index([times.min(), times.max()]).astype(str).tolist() if dated else None
    return _entry(name, given, table, "content") | {"period": period}


def of_schema(given: object, document: dict[str, Any], name: str = "given") -> dict[str, str]:
    """The schema that was `given`, whose `to_dict()` is `document`."""
    return _entry(name, given, document, "content")


def identity(
    models: Iterable[dict[str, str]], data: dict[str, Any], schema: dict[str, str] | None = None
) -> dict[str, Any]:
    """The field `identity` of `summary.json`, which `page.identity` shows."""
    made = {"date": datetime.now(UTC).date().isoformat(), "advbook": metadata.version("advbook")}
    return {"models": list(models), "data": data, "schema": schema} | made
