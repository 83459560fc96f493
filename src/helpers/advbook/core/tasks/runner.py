"""Long work as independent tasks. Each result is saved as it arrives, so a killed run resumes."""

import io
import platform
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from filelock import Timeout
from llvmlite import binding

from advbook.core.devices import resolve_device
from advbook.core.progress import progress
from advbook.core.storage.cache import cache_folder, cached, is_intact
from advbook.core.storage.digests import SOURCE, digest
from advbook.core.storage.files import scratch

T = TypeVar("T")
Tables = dict[str, pd.DataFrame]
_MACHINES: ContextVar[dict[str, set[str]]] = ContextVar("machines")
_MODEL = "model.safetensors"


def hardware(device: str = "cpu") -> str:
    """The name of the CPU or GPU that `device` means in this process."""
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
        """Make the call, and return a zip archive of the model's file or of the tables' Parquet files.

        Its comment names the hardware of the call's own keyword `device`, or else of this `device`.
        """
        result = self.call()
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.comment = hardware(self.call.keywords.get("device", device)).encode()
            if isinstance(result, pd.DataFrame | Mapping):
                for name, table in (result if isinstance(result, Mapping) else {"table": result}).items():
                    archive.writestr(f"{name}.parquet", table.to_parquet(index=False))
            else:
                with _temporary() as folder:
                    result.save(folder / _MODEL)
                    archive.write(folder / _MODEL, _MODEL)
        return content.getvalue()


def _temporary() -> AbstractContextManager[Path]:
    return scratch(Path(tempfile.gettempdir()), "Set TMPDIR to another folder.")


@contextmanager
def machines_used() -> Iterator[dict[str, set[str]]]:
    """Yield the names of the hardware that made the `tables` and the `models` read inside the block."""
    token = _MACHINES.set({"tables": set(), "models": set()})
    try:
        yield _MACHINES.get()
    finally:
        _MACHINES.reset(token)


def _opened(path: Path, kind: str) -> zipfile.ZipFile:
    """A task's archive of this `kind`, with its hardware noted for `machines_used`."""
    archive = zipfile.ZipFile(path)
    if machines := _MACHINES.get(None):
        machines[kind].add(archive.comment.decode())
    return archive


def device_kind(device: str, scheduler: str | None) -> str:
    """`"cpu"` or `"cuda"`: what `device` means where the tasks will run."""
    if not scheduler:
        return resolve_device(device).type
    from advbook.core.tasks import cluster  # it needs Dask, which is an extra

    return cluster.device_kind(scheduler, device, SOURCE)


def _compute(tasks: Sequence[Task], device: str, scheduler: str | None) -> list[Path]:
    """Each task's file in the cache, after performing those that are absent or damaged."""
    kind = device_kind(device, scheduler)
    paths = [cache_folder("tasks") / f"{digest(SOURCE, kind, task.call)}.zip" for task in tasks]
    todo = {
        path: partial(task.perform, device)
        for path, task in zip(paths, tasks, strict=True)
        if not is_intact(path)
    }
    with progress(len(todo), "Tasks", "task") as bar:

        def keep(path: Path, content: Callable[[], bytes], wait: bool = True) -> None:
            cached(path, lambda draft: draft.write_bytes(content()), wait)
            del todo[path]
            bar.update()

        if scheduler and todo:
            from advbook.core.tasks import cluster

            for path, content in cluster.results(scheduler, dict(todo), device, kind, SOURCE):
                keep(path, partial(bytes, content))
        # Processes that share a cache share the work: each first skips the tasks that another has locked.
        for wait in (False, True):
            for path, call in list(todo.items()):
                with suppress(Timeout):
                    keep(path, call, wait)
    return paths


def tables(tasks: Iterable[Task], device: str, scheduler: str | None) -> Tables:
    """The tasks' tables of each name, stacked in the tasks' order. A bare DataFrame is named `table`."""
    tasks, parts = list(tasks), defaultdict(list)
    for task, path in zip(tasks, _compute(tasks, device, scheduler), strict=True):
        with _opened(path, "tables") as archive:
            for name in archive.namelist():
                table = pd.read_parquet(io.BytesIO(archive.read(name)))
                parts[Path(name).stem].append(table.assign(**task.labels))
    return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}


def models(tasks: Iterable[Task], load: Callable[[Path], T], device: str, scheduler: str | None) -> list[T]:
    """The models that the tasks train. `load` reads what a model's `save` wrote."""
    found = []
    for path in _compute(list(tasks), device, scheduler):
        with _opened(path, "models") as archive, _temporary() as folder:
            found.append(load(Path(archive.extract(_MODEL, folder))))
    return found
