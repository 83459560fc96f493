"""Which device does the work."""

import torch

from advbook.core.errors import InputError


def resolve_device(device: str | torch.device = "auto") -> torch.device:
    """Turn a user's `device` into a torch device. `"auto"` is CUDA when present, else the CPU."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.") from error
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is {device!r}, but torch finds no CUDA device. Use 'cpu' or 'auto'.")
    return chosen


def room(device: torch.device) -> int:
    """How many times a CPU's chunk of work the device takes at once: one for each 4 GB of a card, up to 16."""
    if device.type != "cuda":
        return 1
    return min(max(torch.cuda.get_device_properties(device).total_memory // 2**32, 1), 16)
