"""The parameters that every chapter takes, and the tasks that run under them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pandas as pd
from pydantic import Field

from advbook.core.checks import Settings, Whole
from advbook.core.devices import device_name, resolve_device
from advbook.core.errors import InputError
from advbook.core.storage.digests import UNKEYED
from advbook.core.tasks import runner
from advbook.core.tasks.runner import Tables, Task

T = TypeVar("T")
Profile = Literal["quick", "paper"]
WindowCount = Annotated[Whole, Field(ge=2)]  # an interval needs two


@dataclass(frozen=True)
class Run(Settings):
    """How large a study is, where its data comes from, its seed, its device, and its Dask scheduler if any."""

    profile: Profile = "quick"
    # The UNKEYED fields are left out of a task's key, which has the data itself and the kind of device.
    data_dir: str | Path | None = field(default=None, metadata=UNKEYED)
    seed: Annotated[Whole, Field(le=2**32 - 1)] = 0  # scikit-learn takes no larger one
    device: str = field(default="auto", metadata=UNKEYED)
    scheduler: Annotated[str, Field()] | None = field(default=None, metadata=UNKEYED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler:
            device_name(self.device)
        else:
            resolve_device(self.device)
        if self.folder and not os.path.isdir(self.folder):  # noqa: PTH112  Path raises for an overlong name
            raise InputError(f"data_dir is {str(self.data_dir)!r}, which is not a folder.")

    def __getstate__(self) -> dict[str, Any]:
        """A copy that is sent to a worker has no scheduler, so it runs any further tasks there."""
        return vars(self) | {"scheduler": None}

    @property
    def folder(self) -> Path | None:
        """`data_dir` as a path, where it was given. papermill injects a folder named 2024 as a number."""
        return None if self.data_dir in (None, "") else Path(os.path.expanduser(str(self.data_dir)))  # noqa: PTH111

    @property
    def options(self) -> dict[str, Any]:
        """`seed` and `device`, as the helpers take them."""
        return {"seed": self.seed, "device": self.device}

    def size(self, given: T | None = None, *, quick: T, paper: T) -> T:
        """What the user has `given`, or else the value for this run's profile."""
        default = quick if self.profile == "quick" else paper
        return default if given is None else given

    @cached_property
    def device_kind(self) -> str:
        """`"cpu"` or `"cuda"`: what the tasks run on."""
        return runner.device_kind(self.device, self.scheduler)

    def parts(self, items: pd.Index, cpu: float, cuda: float) -> list[pd.Index]:
        """Split `items` evenly among tasks, at most `cpu` in each, or `cuda` on a GPU, which needs large batches."""
        most = max(int(cuda if self.device_kind == "cuda" else cpu), 1)
        count = -(-len(items) // most)
        return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]

    def tables(self, work: Iterable[Task]) -> Tables:
        """Perform the tasks that the cache lacks, here or on the cluster, and stack their tables by name."""
        return runner.tables(work, self.device, self.scheduler)

    def table(self, work: Iterable[Task]) -> pd.DataFrame:
        """`tables`, for tasks that each return one DataFrame. Its index is not kept."""
        return self.tables(work)["table"]

    def models(self, work: Iterable[Task], load: Callable[[Path], T]) -> list[T]:
        """The models that the tasks train, each once, however many workers will use it."""
        return runner.models(work, load, self.device, self.scheduler)
