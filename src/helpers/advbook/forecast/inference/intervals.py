"""Monte Carlo means and their 95% intervals, from sums that take constant memory.

An observation is an antithetic pair: its two paths depend on each other, and pairs do not. With
importance weights the mean is a ratio, whose error is that of Hesterberg (1996).
"""

from dataclasses import dataclass

import numpy as np
import scipy.special
import torch
from torch import Tensor


@dataclass(frozen=True)
class Estimates:
    """Arrays `(K, W)`, for `K` versions of each window's history that were given the same noise."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    shift_error: np.ndarray  # half the interval of the difference from version 0
    effective_samples: np.ndarray


class Tally:
    """Running sums over chunks of samples."""

    def __init__(self, group: int) -> None:
        self.group = group  # adjacent samples that make one observation
        self.count = 0
        self.sums: dict[str, Tensor] = {}

    def add(self, values: Tensor, log_weights: Tensor | None = None) -> None:
        """Take in `values` `(K, W, S)`."""
        values = values.double()
        if not self.count:
            # Sums about a typical value keep their digits.
            self.centre = values[..., :1].nan_to_num(0, 0, 0)
            self.top = torch.full_like(self.centre, -1e300)
            self.binary = torch.ones_like(self.centre[..., 0], dtype=torch.bool)
        self.count += values.shape[-1] // self.group
        self.binary &= (values * (1 - values) == 0).all(-1)
        values = values - self.centre
        if log_weights is None:
            weights, weighted = torch.ones_like(values[:1, :1]), values
        else:
            weights = self._weights(log_weights.double())
            weighted = weights * values.masked_fill(weights == 0, 0)
        a, b = (sum(part[..., i :: self.group] for i in range(self.group)) for part in (weighted, weights))
        assert isinstance(a, Tensor) and isinstance(b, Tensor)
        # Each name lists its factors, so that `_weights` can rescale it. A capital is version 0's.
        terms = {"a": a, "b": b, "aa": a * a, "ab": a * b, "bb": b * b, "ww": weights**2}
        if len(values) > 1:
            terms |= {"aA": a * a[0], "aB": a * b[0], "bA": b * a[0], "bB": b * b[0]}
        for name, term in terms.items():
            self.sums[name] = self.sums.get(name, 0) + term.sum(-1)

    def _weights(self, log_weights: Tensor) -> Tensor:
        """Weights relative to the largest so far, with the sums brought to the same scale."""
        top = torch.maximum(self.top, log_weights.amax(-1, keepdim=True))
        change = (self.top - top).exp()[..., 0]
        for name in self.sums:
            for factor in name:
                self.sums[name] = self.sums[name] * (change[0] if factor.isupper() else change)
        self.top = top
        return (log_weights - top).exp()

    def estimates(self) -> Estimates:
        """The result so far. Where no sample has weight, the mean is NaN and the effective size 0."""
        binary, n = self.binary.cpu().numpy(), self.count
        s = {name: np.broadcast_to(total.cpu().numpy(), binary.shape) for name, total in self.sums.items()}
        with np.errstate(invalid="ignore", divide="ignore"):
            m = s["a"] / s["b"]
            effective = np.where(s["b"] == 0, 0, s["b"] ** 2 / s["ww"])
            variance = (s["aa"] - 2 * m * s["ab"] + m**2 * s["bb"]) / s["b"] ** 2
            shift_variance = np.zeros_like(m)
            if len(m) > 1:
                cross = (s["aA"] - m[0] * s["aB"] - m * s["bA"] + m * m[0] * s["bB"]) / (s["b"] * s["b"][0])
                shift_variance = variance + variance[0] - 2 * cross
            freedom = np.maximum(s["b"] ** 2 / s["bb"] - 1, 1)
            t = scipy.special.stdtrit(freedom, 0.975) * np.sqrt(n / max(n - 1, 1))
            error, shift_error = (t * np.sqrt(v.clip(0)) for v in (variance, shift_variance))
            mean = m + self.centre[..., 0].cpu().numpy()
            # Wilson's correction: that a rare event was not seen does not make it impossible.
            pull = np.where(binary, 1.96**2 / effective, 0)
            centre, error = (mean + pull / 2) / (1 + pull), np.hypot(error, pull / 2) / (1 + pull)
            low = np.where(binary, (centre - error).clip(0, mean), centre - error)
            high = np.where(binary, (centre + error).clip(mean, 1), centre + error)
        return Estimates(mean, low, high, np.hypot(shift_error, pull / 2), effective)
