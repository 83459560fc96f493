"""Cache keys: a hash that changes whenever the data, a setting or the source code does."""

import dataclasses
import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Number
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from advbook.core.storage.cache import checksum
from advbook.core.storage.files import PACKAGE, files_in

UNKEYED = {"keyed": False}  # the metadata of a dataclass field that changes no result
_PLAIN = (str, bytes, Number, np.generic, pd.Timestamp, type(None))


def _is_setting(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_setting, value))
    return isinstance(value, _PLAIN) or dataclasses.is_dataclass(value)


def _contents(item: object) -> Iterable[object]:
    """The parts of `item` that can affect a result."""
    match item:
        case pd.DataFrame():
            return item.columns, list(map(str, item.dtypes)), pd.util.hash_pandas_object(item).to_numpy()
        case pd.Series():
            return (item.to_frame(),)
        case pd.Index():
            return item.names, str(item.dtype), pd.util.hash_pandas_object(item).to_numpy()
        case np.ndarray():
            return item.shape, str(item.dtype), item.tolist() if item.dtype == object else item.tobytes()
        case torch.Tensor():
            return (item.detach().cpu().numpy(),)
        case torch.nn.Module():
            settings = {name: value for name, value in vars(item).items() if _is_setting(value)}
            own = (item.named_parameters(recurse=False), item.named_buffers(recurse=False))
            return settings, *map(dict, own), dict(item.named_children())
        case Path():
            return (item.read_bytes(),)
        case Mapping():
            return item.items()
        case tuple() | list():
            return item
        case partial():
            return item.func, item.args, item.keywords
        case inspect.Signature():  # in the closure of a function that is `checked`
            return item.parameters
        case _ if inspect.isfunction(item):
            captured = [cell.cell_contents for cell in item.__closure__ or ()]
            return item.__module__, item.__qualname__, inspect.getsource(item), captured
        case _ if dataclasses.is_dataclass(item):
            return [getattr(item, one.name) for one in dataclasses.fields(item) if one.metadata != UNKEYED]
    raise TypeError(f"A {type(item).__name__} cannot be part of a key.")


def _pieces(item: object) -> Iterator[bytes]:
    yield f"{type(item).__name__}(".encode()
    if isinstance(item, bytes):
        yield hashlib.sha256(item).digest()
    elif isinstance(item, _PLAIN):
        yield repr(item).encode()
    else:
        for part in _contents(item):
            yield from _pieces(part)
    yield b")"


def digest(*items: object) -> str:
    """32 hex digits from the content of tables, models, files, functions and settings, however nested."""
    return hashlib.sha256(b"".join(_pieces(items))).hexdigest()[:32]


def files_digest(*places: Path) -> str:
    """A digest of the contents of these files, and of the names and contents of the files in these folders."""
    found = [(place, name) for place in places for name in (files_in(place) if place.is_dir() else [Path()])]
    return digest([(name.as_posix(), checksum(place / name)) for place, name in found])


# All the code that decides a task's result, as this process found it on starting.
SOURCE = files_digest(
    *(PACKAGE / part for part in ("core", "data", "forecast", "tabular", "audits", "studies"))
)
