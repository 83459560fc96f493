"""The objectives beside the plain Monte Carlo mean: exact values, and sampled quantiles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.special
import torch
from torch import Tensor

from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.intervals import Estimates
from advbook.forecast.inference.noise import PAIRED, PLAIN, STRATIFIED, Scheme
from advbook.forecast.inference.objective import Objective
from advbook.forecast.inference.quantiles import SECTIONS, Functional
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import QuantileModel

_VALUES_AT_ONCE = 2**23


def objective_for(estimand: Estimand, batch: Batch) -> Objective:
    if not estimand.sampling.random:
        return ExactObjective(estimand, batch)
    return (QuantileObjective if estimand.functional else Objective)(estimand, batch)


class ExactObjective(Objective):
    """For a model with no randomness. It is run once for each input, and the result has no sampling error."""

    def noise(self, keys: np.ndarray, samples: int, scheme: Scheme, skip: int = 0) -> Tensor:
        return self.estimand.like.new_zeros(len(keys), 1, self.estimand.draws)

    def noise_chunks(self, keys: np.ndarray, samples: int, scheme: Scheme) -> Iterator[tuple[slice, Tensor]]:
        yield slice(0, samples), self.noise(keys, 1, scheme)

    def samples(
        self, state: Any, history: Tensor, noise: Tensor, reduced: bool, smoothed: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        model, functional = self.estimand.model, self.estimand.functional
        if functional is None:
            return super().samples(state, history, noise, reduced, smoothed)
        if isinstance(model, QuantileModel):
            forecasts = model.at(state, functional.levels)
        else:
            forecasts = model.simulate(state, noise).expand(-1, len(functional.levels), -1)
        quantiles = functional.of_paths(forecasts, history, smoothed)
        return functional.of_quantiles(quantiles, self.batch, smoothed)[:, None], None

    @torch.no_grad()
    def estimate(
        self, versions: Sequence[Tensor], keys: np.ndarray, samples: int, scheme: Scheme = PAIRED
    ) -> Estimates:
        (found,) = self._common_samples(versions, keys, samples, scheme)
        value = found[0, ..., 0].cpu().numpy()
        return Estimates(value, value, value, np.zeros_like(value), np.ones_like(value))


class QuantileObjective(Objective):
    """For a `Functional` of sampled paths."""

    @property
    def functional(self) -> Functional:
        assert self.estimand.functional is not None
        return self.estimand.functional

    def mean(
        self, history: Tensor, keys: np.ndarray, samples: int, reduced: bool = True, smoothed: bool = False
    ) -> Tensor:
        """By Harrell and Davis's (1982) weighted mean of the order statistics, whose gradient is far less noisy."""
        noise = self.noise(keys, samples + samples % 2 * reduced, STRATIFIED if reduced else PLAIN)
        values = self.functional.of_paths(
            self.paths(self.encode(history), history, noise)[0], history, smoothed
        )
        count, q = values.shape[1], np.array(self.functional.levels)[:, None]
        cumulative = scipy.special.betainc(
            q * (count + 1), (1 - q) * (count + 1), np.linspace(0, 1, count + 1)
        )
        quantiles = values.new_tensor(np.diff(cumulative)) @ values.sort(1).values
        return self.functional.of_quantiles(quantiles, self.batch, smoothed)

    def _from_samples(self, values: Tensor) -> Tensor:
        """The result `(..., W)` from `values` `(..., W, S, K)`, by order statistics. NaN if a value is not finite."""
        ranks = np.ceil(np.round(np.array(self.functional.levels) * values.shape[-2], 6)).astype(int) - 1
        found = self.functional.of_quantiles(values.sort(-2).values[..., ranks, :].double(), self.batch)
        return found.where(values.isfinite().all(-1).all(-1), np.nan)

    def _with_sections(self, held: Tensor, keys: np.ndarray, samples: int, scheme: Scheme) -> Tensor:
        """`(1 + SECTIONS, W)`: the result from all samples, and from each section of them."""
        part, history = self.showing(held)
        state, chunks = part.encode(history), part.noise_chunks(keys, samples, scheme)
        paths = (part.paths(state, history, noise)[0] for _, noise in chunks)
        values = torch.cat([self.functional.of_paths(one, history, False) for one in paths], 1)
        size = samples // (2 * SECTIONS) * 2  # whole antithetic pairs
        sections = values[:, : size * SECTIONS].unflatten(1, (SECTIONS, size)).movedim(1, 0)
        return torch.cat([self._from_samples(values)[None], self._from_samples(sections)])

    @torch.no_grad()
    def estimate(
        self, versions: Sequence[Tensor], keys: np.ndarray, samples: int, scheme: Scheme = PAIRED
    ) -> Estimates:
        """The interval is by sectioning (Asmussen and Glynn, 2007). For a result that moves in steps, which
        ties among the sections show, it is their whole range.
        """
        size = max(_VALUES_AT_ONCE // (samples * self.estimand.horizon), 1)
        parts = [slice(start, start + size) for start in range(0, len(keys), size)]
        found = [
            torch.cat(
                [self[rows]._with_sections(held[rows], keys[rows], samples, scheme) for rows in parts], 1
            )
            for held in versions
        ]
        whole, sections = np.split(torch.stack(found, 1).cpu().numpy(), [1])
        value, deviations = whole[0], sections - whole
        discrete = (np.diff(np.sort(sections, 0), axis=0) == 0).any(0)

        def error(deviations: np.ndarray) -> np.ndarray:
            variance = (deviations**2).sum(0) / (SECTIONS * (SECTIONS - 1))
            half = scipy.special.stdtrit(SECTIONS - 1, 0.975) * np.sqrt(variance)
            return np.where(discrete, np.abs(deviations).max(0), half)

        low = value + np.where(discrete, deviations.min(0).clip(max=0), -error(deviations))
        high = value + np.where(discrete, deviations.max(0).clip(0), error(deviations))
        return Estimates(
            value, low, high, error(deviations - deviations[:, :1]), np.full_like(value, samples)
        )
