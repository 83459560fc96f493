"""Long work as independent tasks. Each result is saved as it arrives, so a killed run resumes."""

import io
import platform
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from filelock import FileLock, Timeout
from llvmlite import binding

from advbook.core.devices import resolve_device
from advbook.core.digests import digest
from advbook.core.errors import InputError
from advbook.core.files import cache_folder, replacing, source_digest
from advbook.core.progress import progress

T = TypeVar("T")
Tables = dict[str, pd.DataFrame]
SOURCE = source_digest("core", "data", "forecast", "tabular", "studies")  # all that a result can depend on
_MACHINES: ContextVar[set[str]] = ContextVar("machines")


def hardware(device: str = "cpu") -> str:
    """The processor or card that does the work in this process, in words."""
    chosen = resolve_device(device)
    if chosen.type == "cuda":
        return torch.cuda.get_device_name(chosen)
    return f"{platform.machine()} {binding.get_host_cpu_name()}, {torch.get_num_threads()} thread(s)"


class Task:
    """The call `function(*arguments, **keywords)`, which returns a DataFrame, a dict of them, or a model.

    The arguments hold all that the result depends on, data and seed included: a worker has nothing else.
    """

    def __init__(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> None:
        self.call = partial(function, *arguments, **keywords)
        self.labels: dict[str, Any] = {}

    def labelled(self, **labels: Any) -> "Task":
        """This task, with columns to add to its tables. They are no part of its key."""
        self.labels |= labels
        return self

    def perform(self, device: str) -> bytes:
        """Make the call. The result is a safetensors file, or a zip of Parquet files that names the hardware."""
        result = self.call()
        if not isinstance(result, pd.DataFrame | Mapping):
            with tempfile.TemporaryDirectory() as scratch:
                result.save(Path(scratch) / "model")
                return (Path(scratch) / "model").read_bytes()
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.comment = hardware(device).encode()
            for name, table in (result if isinstance(result, Mapping) else {"table": result}).items():
                archive.writestr(f"{name}.parquet", table.to_parquet(index=False))
        return content.getvalue()


@contextmanager
def machines_used() -> Iterator[set[str]]:
    """Yield a set that collects the hardware behind every table that tasks give inside the block."""
    token = _MACHINES.set(set())
    try:
        yield _MACHINES.get()
    finally:
        _MACHINES.reset(token)


def _read_tables(path: Path) -> Tables:
    with zipfile.ZipFile(path) as archive:
        found = {
            Path(name).stem: pd.read_parquet(io.BytesIO(archive.read(name))) for name in archive.namelist()
        }
        _MACHINES.get(set()).add(archive.comment.decode())
    return found


def device_kind(device: str, scheduler: str | None) -> str:
    """`"cpu"` or `"cuda"`: what `device` means where the tasks will run."""
    if not scheduler:
        return resolve_device(device).type
    from advbook.core import cluster

    return cluster.device_kind(scheduler, device, SOURCE)


def _compute(
    tasks: Sequence[Task], suffix: str, read: Callable[[Path], T], device: str, scheduler: str | None
) -> list[T]:
    """Each task's result as `read` finds it in the cache, after performing those that are absent or damaged."""
    kind, found = device_kind(device, scheduler), {}
    paths = [cache_folder("tasks") / f"{digest(SOURCE, kind, task.call)}{suffix}" for task in tasks]

    def recall(path: Path) -> bool:
        with suppress(FileNotFoundError, zipfile.BadZipFile, InputError):
            found[path] = read(path)
        return path in found

    def keep(path: Path, content: bytes) -> None:
        with replacing(path) as draft:
            draft.write_bytes(content)
        found[path] = read(path)

    todo = {path: task for path, task in zip(paths, tasks, strict=True) if not recall(path)}
    with progress(len(todo), "Tasks", "task") as bar:
        if scheduler and todo:
            from advbook.core import cluster

            calls = {path: partial(task.perform, device) for path, task in todo.items()}
            for path, content in cluster.results(scheduler, calls, device, kind, SOURCE):
                keep(path, content)
                bar.update()
        # Processes that share a cache share the work: each first passes over what another has begun.
        for patience in (0, -1):
            for path in [path for path in todo if path not in found]:
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=patience):
                    if not recall(path):
                        keep(path, todo[path].perform(device))
                    bar.update()
    return [found[path] for path in paths]


def tables(tasks: Iterable[Task], device: str, scheduler: str | None) -> Tables:
    """The tasks' tables of each name, stacked in the tasks' order. A bare DataFrame is named `table`."""
    tasks, parts = list(tasks), defaultdict(list)
    for task, result in zip(tasks, _compute(tasks, ".zip", _read_tables, device, scheduler), strict=True):
        for name, table in result.items():
            parts[name].append(table.assign(**task.labels))
    return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}


def models(tasks: Iterable[Task], load: Callable[[Path], T], device: str, scheduler: str | None) -> list[T]:
    """The models that the tasks train. `load` reads what a model's `save` wrote."""
    return _compute(list(tasks), ".safetensors", load, device, scheduler)
