"""The estimand on one batch, as a function of its inputs: its value, its gradient and its interval.

`held` is the values that an attacker may change, clean or not: by default the `history`, `(W, context)`.
`keys` give each window its noise.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from advbook.core.errors import InputError, model_errors
from advbook.core.progress import progress
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.intervals import Estimates, Tally
from advbook.forecast.inference.noise import PAIRED, PLAIN, STRATIFIED, Scheme
from advbook.forecast.inputs.windows import Batch, Selection

_VALUES_PER_CHUNK = 2**19  # steps of sampled paths held at once


def normalised(log_weight: Tensor) -> Tensor:
    """Weights `(W, S)` that sum to 1, or equal ones for a window where no sample has any."""
    return log_weight.clamp_min(-1e30).softmax(-1)


@dataclass(frozen=True)
class Objective:
    """An expectation by Monte Carlo. Indexing selects windows."""

    estimand: Estimand
    batch: Batch
    memory: Tensor | None = None  # for a truncated context: the network's state after the older values

    def __getitem__(self, rows: Selection) -> Self:
        memory = None if self.memory is None else self.memory[rows]
        return replace(self, batch=self.batch[rows], memory=memory)

    def showing(self, held: Tensor) -> tuple[Self, Tensor]:
        """The objective with the `held` values among its batch's inputs, and the history that goes with them."""
        batch, history = self.batch.showing(held)
        return self if batch is self.batch else replace(self, batch=batch), history

    def encode(self, history: Tensor) -> Any:
        model: Any = self.estimand.model
        if self.memory is None:
            return model.encode(history, self.batch)
        return model.resume(self.memory, history)

    def noise(self, keys: np.ndarray, samples: int, scheme: Scheme, skip: int = 0) -> Tensor:
        """The model's noise `(W, samples, draws)`, after the first `skip` samples."""
        uniforms = scheme.uniforms(keys, samples, self.estimand.draws, skip, self.estimand.like.device)
        return self.estimand.sampling.noise(uniforms.to(self.estimand.like))

    def noise_chunks(self, keys: np.ndarray, samples: int, scheme: Scheme) -> Iterator[tuple[slice, Tensor]]:
        """`noise` in parts of bounded size, with each part's place among the samples."""
        multiple = self.estimand.sampling.chunk_multiple
        size = self.estimand.chunk_factor * _VALUES_PER_CHUNK // (len(keys) * self.estimand.draws)
        size = max(size // multiple, 1) * multiple
        with progress(samples, "Sampling", "path") as bar:
            for done in range(0, samples, size):
                count = min(size, samples - done)
                yield slice(done, done + count), self.noise(keys, count, scheme, skip=done)
                bar.update(count)

    def observed(self, history: Tensor) -> dict[int, Tensor]:
        """The raw value `(W,)` that each exactly observed step must have."""
        observed = {part.step: part.raw_value(history, self.batch) for part in self.estimand.exact}
        for step, tensor in observed.items():
            values = tensor.detach().cpu().numpy()
            wrong = self.batch.domain.refuses(values)
            if self.estimand.sampling.discrete:
                wrong |= ~np.isclose(values, values.round(), rtol=1e-6)
            if wrong.any():
                raise InputError(
                    f"given puts {self.batch.first(wrong)} at {values[wrong][0]:g} on "
                    f"step {step}, where the model needs {self.batch.domain.needs}."
                )
        return observed

    def paths(self, state: Any, history: Tensor, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """Sampled paths through the exact observations, and the log weight that those give them."""
        model: Any = self.estimand.model
        if self.estimand.exact:
            return model.simulate_through(state, noise, self.observed(history))
        return model.simulate(state, noise), None

    def clean_paths(self, keys: np.ndarray, samples: int) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
        """Independent `paths` from the clean history, a chunk at a time, each after its place among the samples."""
        state = self.encode(self.batch.values)
        for place, noise in self.noise_chunks(keys, samples, PLAIN):
            paths, log_weight = self.paths(state, self.batch.values, noise)
            yield place, paths.expand(-1, place.stop - place.start, -1), log_weight

    def samples(
        self, state: Any, history: Tensor, noise: Tensor, reduced: bool, smoothed: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Values `(W, S)` whose weighted mean is the expectation. `reduced` allows the control variate."""
        if reduced and self.estimand.controlled and (simulate := self.estimand.sampling.controlled):
            return self.estimand.evaluate(simulate(state, noise), history, None)
        paths, log_weight = self.paths(state, history, noise)
        return self.estimand.evaluate(paths, history, log_weight, smoothed)

    def mean(
        self, history: Tensor, keys: np.ndarray, samples: int, reduced: bool = True, smoothed: bool = False
    ) -> Tensor:
        """The sample mean `(W,)`, in one pass. Its autograd gradient is the pathwise one."""
        noise = self.noise(keys, samples + samples % 2 * reduced, STRATIFIED if reduced else PLAIN)
        values, log_weight = self.samples(self.encode(history), history, noise, reduced, smoothed)
        return values.mean(-1) if log_weight is None else (normalised(log_weight) * values).sum(-1)

    def _chunks(self, samples: int) -> Iterator[tuple[slice, Self]]:
        size = max(self.estimand.windows_per_chunk(samples) // (1 + len(self.batch.channels)), 1)
        for rows in (slice(start, start + size) for start in range(0, len(self.batch), size)):
            yield rows, self[rows] if size < len(self.batch) else self

    @torch.no_grad()
    def value(self, held: Tensor, keys: np.ndarray, samples: int) -> Tensor:
        """`mean` with no gradient, a chunk of windows at a time."""
        shown = ((*part.showing(held[rows]), keys[rows]) for rows, part in self._chunks(samples))
        return torch.cat([part.mean(history, own, samples) for part, history, own in shown])

    def gradient(
        self, estimator: Callable[..., Tensor], held: Tensor, keys: np.ndarray, samples: int
    ) -> tuple[Tensor, Tensor]:
        """The expectation `(W,)` and an `Estimator`'s gradient of it, shaped like `held`."""
        guard: Any = model_errors if self.estimand.model.external else nullcontext
        means, gradients = [], []
        for rows, part in self._chunks(samples):
            with torch.enable_grad():
                leaf = held[rows].detach().requires_grad_()
                mean, gradient = estimator(*part.showing(leaf), keys[rows], samples), torch.zeros_like(leaf)
                if mean.requires_grad:
                    with guard("in its backward pass"):
                        (gradient,) = torch.autograd.grad(mean.sum(), leaf, materialize_grads=True)
            means.append(mean.detach())
            gradients.append(gradient)
            del mean  # frees the kernel's tape for the next chunk
        return torch.cat(means), torch.cat(gradients)

    def _common_samples(
        self, versions: Sequence[Tensor], keys: np.ndarray, samples: int, scheme: Scheme
    ) -> Iterator[Tensor]:
        """For each chunk of noise, `(1 or 2, versions, W, S)`: the values, then any log weights."""
        # A window is run again only where it differs from the version before.
        runs: list[tuple[Selection, Objective, Tensor]] = [(slice(None), *self.showing(versions[0]))]
        for old, new in pairwise(versions):
            differs = (old.nan_to_num() != new.nan_to_num()).any(-1).cpu().numpy()
            rows = slice(None) if differs.all() else np.flatnonzero(differs)
            runs.append((rows, *self[rows].showing(new[rows])))
        states = [part.encode(history) if len(history) else None for _, part, history in runs]
        for _, noise in self.noise_chunks(keys, samples, scheme):
            shape = 1 + self.estimand.conditional, len(versions), *noise.shape[:2]
            found = noise.new_empty(shape, dtype=torch.float64)
            for index, ((rows, part, history), state) in enumerate(zip(runs, states, strict=True)):
                found[:, index] = found[:, index - 1]
                if len(history):
                    drawn = part.samples(state, history, noise[rows], scheme.reduced)
                    for into, values in zip(found, (one for one in drawn if one is not None), strict=True):
                        into[index, rows] = values.double()
            yield found

    @torch.no_grad()
    def estimate(
        self, versions: Sequence[Tensor], keys: np.ndarray, samples: int, scheme: Scheme = PAIRED
    ) -> Estimates:
        """The expectation and its interval for each of some `versions` of the held values, on common random numbers."""
        tally = Tally(group=2 if scheme.reduced else 1)
        for found in self._common_samples(versions, keys, samples, scheme):
            tally.add(*found)
        return tally.estimates()
