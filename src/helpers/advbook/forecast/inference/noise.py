"""Ways to choose the uniform numbers behind sampled paths. Each gives unbiased means."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from advbook.core.seeds import uniform

_GRID = 2**23  # that of `seeds.uniform`


@lru_cache(maxsize=64)
def _sobol(points: int, steps: int, skip: int, device: torch.device) -> Tensor:
    with torch.device("cpu"):
        engine = torch.quasirandom.SobolEngine(steps).fast_forward(skip)
        return (engine.draw(points, dtype=torch.float64) * _GRID).int().to(device)


@dataclass(frozen=True)
class Scheme:
    """`reduced` gives adjacent antithetic pairs, and allows the control variate."""

    reduced: bool
    stratified: bool = False

    def uniforms(self, keys: np.ndarray, samples: int, steps: int, skip: int, device: torch.device) -> Tensor:
        """`(len(keys), samples, steps)`, after the first `skip` samples. Pairs need both to be even."""
        if not self.reduced:
            return uniform(keys, samples, steps, skip=skip * steps, device=device)
        if self.stratified:
            # Sobol points, with a random digital shift for each window.
            shift = (uniform(keys, 1, steps, device=device) * _GRID).int()
            u = ((_sobol(samples // 2, steps, skip // 2, device) ^ shift).float() + 0.5) / _GRID
        else:
            u = uniform(keys, samples // 2, steps, skip=skip // 2 * steps, device=device)
        return torch.stack([u, 1 - u], 2).flatten(1, 2)


PLAIN, PAIRED = Scheme(reduced=False), Scheme(reduced=True)
STRATIFIED = Scheme(reduced=True, stratified=True)  # the least error, but no interval: for searching only
