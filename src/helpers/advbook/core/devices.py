"""Which device does the work."""

import re

import torch

from advbook.core.errors import InputError


def device_name(device: object) -> str:
    """`device` as text, if it names a kind that advbook runs on. This machine need not have one."""
    if not re.fullmatch(r"auto|cpu(:0)?|cuda(:(0|[1-9][0-9]?))?", str(device)):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or a GPU such as 'cuda:1', not {device!r}.")
    return str(device)


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """Turn a user's `device` into a torch device. `"auto"` is CUDA when present, else the CPU."""
    if device_name(device) == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    chosen = torch.device(device)
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is {device!r}, but torch finds no CUDA device. Use 'cpu' or 'auto'.")
    if chosen.type == "cuda" and (chosen.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device is {device!r}, but the last GPU that torch finds is 'cuda:{count - 1}'.")
    return chosen


def chunk_factor(device: torch.device) -> int:
    """How much larger than on a CPU a chunk of work may be: 1 for each 4 GB of a GPU's memory, up to 16."""
    if device.type != "cuda":
        return 1
    return min(max(torch.cuda.get_device_properties(device).total_memory // 2**32, 1), 16)
