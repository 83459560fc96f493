"""The expectation that a call asks for, `E[χ(y) | x, z]`, and the samples that estimate it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from advbook.core.devices import room
from advbook.core.errors import InputError
from advbook.forecast.inference.noise import Scheme
from advbook.forecast.inference.observations import Observation, RatioEquals, ValueEquals, Weighted
from advbook.forecast.inference.statistics import Statistic, as_statistic
from advbook.forecast.inputs.checks import check_type
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.base import Model

CHUNK_FLOATS = 2**25  # what one forward and backward pass may keep: 128 MB in float32


class Question:
    """A frozen model, a statistic, and what is given."""

    def __init__(
        self,
        model: Model,
        statistic: Statistic | Callable[..., Tensor],
        given: Observation | None = None,
    ) -> None:
        check_type("given", given, Observation | None, "the observation RatioEquals(10, 1.0)")
        self.model, self.statistic = model, as_statistic(statistic, model.horizon)
        self.like = model.like
        self.room = room(self.like.device)
        parts = given.parts if given else ()
        self.exact = [part for part in parts if isinstance(part, ValueEquals)]
        self.weighted = [part for part in parts if isinstance(part, Weighted)]
        steps = [part.step for part in self.exact]
        if len(set(steps)) < len(steps):
            raise InputError(f"given has two exact values for step {max(steps, key=steps.count)}.")
        if parts and not model.likelihood.random:
            raise InputError(
                "A deterministic forecaster has one future, so it cannot be conditioned with given."
            )
        self.conditional = bool(parts)
        self.horizon = max(
            self.statistic.horizon, *steps, *(part.statistic.horizon for part in self.weighted), 1
        )
        if not model.has_density:  # such a model forecasts its own horizon and no other
            if self.horizon > model.horizon:
                raise InputError(
                    f"That needs {self.horizon} steps, and this model forecasts {model.horizon}."
                )
            self.horizon = model.horizon
        self.draws = self.horizon + model.history_noise  # random numbers behind one path
        self.steadied = self.statistic.linear and model.has_control_variate and not parts

    @property
    def continuous(self) -> bool | None:
        """Whether the pathwise gradient is unbiased, or `None` if that depends on a user's function."""
        answers = [self.statistic.continuous, *(part.continuous for part in self.weighted)]
        return None if None in answers else all(answers) and not self.model.likelihood.discrete

    @property
    def enough_samples(self) -> int:
        """How many paths an attack reports on by default."""
        return 128 if self.steadied else 4000 if self.conditional else 1000

    def windows(self, history: pd.DataFrame | pd.Series, origins: Any) -> Windows:
        """The windows that `origins` ask for, checked against the model and the question."""
        windows = Windows.of(self.model, history, origins, self.horizon)
        statistics = [self.statistic, *(part.statistic for part in self.weighted)]
        dividing = [one for one in statistics if one.reads == "ratios"]
        last = windows.history.values[windows.ends, windows.columns]
        for asker in [*dividing, *(part for part in self.exact if isinstance(part, RatioEquals))]:
            if (wrong := ~(last > 0)).any():
                found = "missing" if np.isnan(last[wrong][0]) else f"{last[wrong][0]:g}"
                raise InputError(
                    f"{type(asker).__name__} is a ratio to the last value, which must be above zero. For "
                    f"{windows.name(wrong.argmax())} it is {found}. Ask about values in the data's units instead."
                )
        return windows

    def windows_per_chunk(self, samples: int) -> int:
        """How many windows, with that many samples each, one pass may hold."""
        steps = self.model.context + samples * self.draws
        count = max(self.room * CHUNK_FLOATS // (steps * self.model.floats_per_step), 1)
        return count - count % 64 or count  # whole blocks of the kernel

    def noise(self, keys: np.ndarray, samples: int, scheme: Scheme, skip: int = 0) -> Tensor:
        """The likelihood's noise `(W, samples, H)`, after the first `skip` samples."""
        uniforms = scheme.uniforms(keys, samples, self.draws, skip, self.like.device)
        return self.model.likelihood.noise(uniforms.to(self.like))

    def pins(self, history: Tensor, batch: Batch) -> dict[int, Tensor]:
        """The raw value `(W,)` that each exactly observed step must have."""
        pins = {part.step: part.pin(history, batch) for part in self.exact}
        for step, pin in pins.items():
            values = pin.detach().cpu().numpy()
            wrong = self.model.domain.refuses(values)
            if self.model.likelihood.discrete:
                wrong |= ~np.isclose(values, values.round(), rtol=1e-6)
            if wrong.any():
                raise InputError(
                    f"given puts {batch.first(wrong)} at {values[wrong][0]:g} on "
                    f"step {step}, where the model needs {self.model.domain.needs}."
                )
        return pins

    def paths(self, state: Any, history: Tensor, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """Sampled paths through the exact observations, and the log weight that those give them."""
        if self.exact:
            return self.model.simulate_through(state, noise, self.pins(history, batch))
        return self.model.simulate(state, noise), None

    def score(
        self, paths: Tensor, history: Tensor, log_weight: Tensor | None, smoothed: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The statistic of each path `(W, S)`, and `log_weight` plus that of the other observations."""
        history = history[:, None]
        for part in self.weighted:
            more = part.log_weight(paths, history, smoothed)
            log_weight = more if log_weight is None else log_weight + more
        return (self.statistic.smoothed if smoothed else self.statistic)(paths, history), log_weight

    def samples(
        self,
        state: Any,
        history: Tensor,
        batch: Batch,
        noise: Tensor,
        reduced: bool,
        smoothed: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Values `(W, S)` whose weighted mean is the answer. `reduced` allows the control variate."""
        if reduced and self.steadied:
            return self.score(self.model.simulate_steadied(state, noise), history, None)
        paths, log_weight = self.paths(state, history, batch, noise)
        return self.score(paths, history, log_weight, smoothed)


def shares(log_weight: Tensor) -> Tensor:
    """Weights `(W, S)` that sum to 1, or equal ones for a window where no sample has any."""
    return log_weight.clamp_min(-1e30).softmax(-1)
