"""Counter-based random numbers, keyed by a window or a row and not by its place in a batch.

Each row has a key made from its identity. Its numbers are a function of that key, the seed, a
purpose and a counter, so they are the same in any chunk, beside any neighbours and on any device.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from numba.extending import register_jitable

from advbook.core.checks import Whole, check
from advbook.core.compiled import compiled

_CPU, _GOLDEN = torch.device("cpu"), -0x61C8864680B583EB


def row_keys(identity: pd.DataFrame) -> np.ndarray:
    """One uint64 for each row of `identity`, from its values alone."""
    return pd.util.hash_pandas_object(identity, index=False).to_numpy()


def stream(keys: np.ndarray, seed: int, *purpose: object) -> np.ndarray:
    """Keys for one use, such as `stream(keys, 0, "search", step)`, independent of every other use."""
    label = "/".join(map(str, (check("seed", seed, Whole), *purpose)))
    return keys ^ np.frombuffer(hashlib.blake2b(label.encode(), digest_size=8).digest(), dtype="<u8")


def uniform(keys: np.ndarray, *shape: int, skip: int = 0, device: torch.device = _CPU) -> torch.Tensor:
    """Uniform float32 numbers `(len(keys), *shape)`, after each key's first `skip`.

    They lie strictly inside (0, 1) on a grid that is symmetric about 1/2, so `1 - u` is exact.
    """
    count = math.prod(shape)
    if device.type == "cpu":
        return torch.from_numpy(_uniform_rows(keys, skip, count)).reshape(len(keys), *shape)
    counters = torch.arange(skip + 1, skip + 1 + count, device=device) * _GOLDEN
    states = torch.tensor(keys.view(np.int64), device=device)[:, None] + counters
    return ((_splitmix(states).float() + 0.5) * 2.0**-23).reshape(len(keys), *shape)


@register_jitable
def _splitmix(z: Any) -> Any:
    """The top 23 bits of SplitMix64 (Steele, Lea and Flood, 2014), for an int64 or a tensor of them.

    A library generator for each row would cost more to construct than a step of the attack costs to run.
    """
    z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return (z >> 41) & 0x7FFFFF


@compiled()
def _uniform_rows(keys: np.ndarray, skip: int, count: int) -> np.ndarray:
    out = np.empty((len(keys), count), np.float32)
    for row in range(len(keys)):
        for i in range(count):
            state = np.int64(keys[row] + np.uint64(skip + i + 1) * np.uint64(_GOLDEN))
            out[row, i] = (np.float32(np.int32(_splitmix(state))) + np.float32(0.5)) * np.float32(2.0**-23)
    return out


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generators inside the block, and give the caller's state back after it."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(check("seed", seed, Whole))
        yield
