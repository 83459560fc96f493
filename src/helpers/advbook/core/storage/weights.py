"""Model files: safetensors, with the settings, a format version and a checksum in the metadata."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from advbook.core.errors import InputError
from advbook.core.storage.files import replacing

M = TypeVar("M", bound=nn.Module)
FORMAT_VERSION = 2  # the newest that can be read. It added a forecaster's covariates and lags.
_LONGEST_SETTINGS = 2_000_000  # characters: parsing the 100 MB that safetensors allows could take gigabytes


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a model file, such as 'model.safetensors', not {path!r}.")
    return Path(path)


def _checksum(tensors: Mapping[str, Tensor], settings: str) -> str:
    total = hashlib.sha256(settings.encode())
    for name in sorted(tensors):
        total.update(tensors[name].reshape(-1).view(torch.uint8).numpy().tobytes())
    return total.hexdigest()


def save_model(
    model: nn.Module, path: str | Path, kind: str, settings: Mapping[str, Any], version: int = 1
) -> None:
    """Write the weights of `model` and its JSON `settings`. An existing file is replaced atomically.

    `version` is the oldest format that holds these settings, so that older releases can open what they understand.
    """
    path = _as_path(path)
    if path.is_dir():
        raise InputError(f"Cannot save the model as {path}: that is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot save the model as {path}: the folder {path.parent} does not exist.")
    tensors = {name: tensor.detach().cpu().clone() for name, tensor in model.state_dict().items()}
    if len(text := json.dumps(settings)) > _LONGEST_SETTINGS:
        raise InputError(
            f"Cannot save the model: its settings are longer than {_LONGEST_SETTINGS:,} characters."
        )
    metadata = {"kind": kind, "version": str(version), "settings": text}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, metadata | {"sha256": _checksum(tensors, text)}))


def load_model(path: str | Path, kind: str, build: Callable[[Any], M]) -> M:
    """Read a file of `save_model`. `build` makes the empty model from the saved settings."""
    if not _as_path(path).is_file():
        raise InputError(f"The model file {path} does not exist.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata.get("kind") != kind:
            raise ValueError(f"it is not an advbook {kind}")
        if int(metadata["version"]) > FORMAT_VERSION:
            raise ValueError(f"its format version, {metadata['version']}, needs a newer advbook")
        if len(metadata["settings"]) > _LONGEST_SETTINGS:
            raise ValueError(f"its settings are longer than {_LONGEST_SETTINGS:,} characters")
        if metadata["sha256"] != _checksum(tensors, metadata["settings"]):
            raise ValueError("it is damaged, for its checksum does not match")
        with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
            model = build(json.loads(metadata["settings"]))
        model.load_state_dict(tensors, assign=True)
    except (safetensors.SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot load the model file {path}: it is damaged ({error}).") from error
    except ValueError as error:
        raise InputError(f"Cannot load the model file {path}: {error}.") from error
    return model.eval()
