"""The probabilistic autoregressive forecaster (Section 2.1), from raw history to raw sampled paths.

Shapes: `W` windows, `S` samples of each, `H` steps ahead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from advbook.core.storage.weights import load_model, save_model
from advbook.forecast.inputs.channels import Inputs
from advbook.forecast.inputs.domains import Domain
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.architecture import Architecture
from advbook.forecast.models.base import Features, Model, Sampling, like
from advbook.forecast.models.calendar import Calendar
from advbook.forecast.models.exogenous import Exogenous, refuse_incomplete
from advbook.forecast.models.fused.lstm import fastest
from advbook.forecast.models.likelihoods import LIKELIHOODS, LINKS
from advbook.forecast.models.networks import branch, during
from advbook.forecast.models.preprocessing import PREPROCESSING


@dataclass(frozen=True)
class State:
    """All that the future needs of a batch of histories."""

    memory: Any
    anchor: Tensor  # (W, 1, 1 or 2)
    covariates: Tensor | None  # (W, H - 1, C): those read with each future value


class Forecaster(Model):
    """A network that gives the distribution of each next value. Get one from `fit`, `harden` or `load`.

    Attributes:
        architecture: its settings.
        context: how many past values a forecast reads.
        horizon: the default number of steps ahead.
        inputs: `inputs.covariates` names the covariates that it reads.
        known: the names of those that it reads in advance. It reads the others up to the origin.
        training_log: a DataFrame of the `training` and `validation` loss, by round.
    """

    external = False

    def __init__(
        self,
        architecture: Architecture,
        horizon: int,
        series: Sequence[str] = (),
        frequency: str = "",
        exogenous: Mapping[str, bool] | None = None,
    ) -> None:
        super().__init__(architecture.context, horizon)
        self.architecture = architecture
        self.preprocessing = PREPROCESSING[architecture.preprocessing]()
        self.likelihood = LIKELIHOODS[architecture.likelihood](LINKS[architecture.link])
        self.covariates = (
            Calendar(series, frequency, architecture.embedding) if architecture.embedding else None
        )
        self.exogenous = Exogenous(exogenous) if exogenous else None
        self.known = tuple(name for name, ahead in (exogenous or {}).items() if ahead)
        self.inputs = Inputs(list(exogenous or {}), past=sorted(set(exogenous or {}) - set(self.known)))
        inputs = 1 + sum(part.width for part in (self.covariates, self.exogenous) if part)
        self.network = architecture.build_network(inputs, self.likelihood.outputs)
        self.training_log = pd.DataFrame({"training": [], "validation": []})

    @property
    def domain(self) -> Domain:
        return self.preprocessing.domain

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            self.likelihood.noise,
            self.likelihood.random,
            self.likelihood.discrete,
            any_horizon=True,
            controlled=self.simulate_controlled,
            floats_per_step=self.network.floats_per_step,
        )

    def frozen(self, device: str | torch.device) -> Self:
        private = super().frozen(device)
        private.network = fastest(private.network)
        return private

    def prepare(self, history: History, horizon: int) -> Features:
        if hasattr(self.preprocessing, "floor"):
            history.check_units(float(self.preprocessing.floor))
        if calendar := self.covariates:
            identities, clock = calendar.identities(history), calendar.clock(history.times, horizon)
        example = like(self)

        def features(windows: Windows) -> dict[str, Tensor]:
            for name in self.known:
                refuse_incomplete(windows, name)
            if not calendar:
                return {}
            return {
                "clock": example.new_tensor(clock[windows.span(horizon).clip(0)]),
                "identity": torch.as_tensor(identities[windows.columns], device=example.device),
            }

        return features

    def save(self, path: str | Path) -> None:
        """Write the model as one safetensors file, which `load` reads. Covariates and lags need format 2."""
        architecture = {name: value for name, value in asdict(self.architecture).items() if value != ()}
        settings = {"architecture": architecture, "horizon": self.horizon}
        if self.covariates:
            settings |= {"series": list(self.covariates.series), "frequency": self.covariates.frequency}
        if self.exogenous:
            settings["exogenous"] = self.exogenous.known
        version = 2 if self.exogenous or self.architecture.lags else 1
        save_model(self, path, "forecaster", settings | {"log": self.training_log.to_dict("list")}, version)

    def anchor(self, history: Tensor, batch: Batch) -> Tensor:
        """The preprocessing's anchor, such as the scale `v`, of the history that the model is shown."""
        return self.preprocessing.anchor(history)

    def scale(self, batch: Batch) -> Tensor:
        """The size `(W,)` of each clean window's values: the paper's `v`."""
        return self.anchor(batch.values, batch)[:, -1]

    def features(self, batch: Batch, inputs: int) -> Tensor | None:
        """Covariates from the first of a history's `inputs` on. Each input goes with the next step's."""
        start, parts = self.context + 1 - inputs, []
        if self.covariates:
            parts.append(self.covariates(batch.features["clock"][:, start:], batch.features["identity"]))
        if self.exogenous:
            parts.append(self.exogenous(batch)[:, start:])
        return torch.cat(parts, -1) if parts else None

    def encode(self, history: Tensor, batch: Batch) -> State:
        anchor = self.anchor(history, batch)
        inputs = self.preprocessing.inputs(history, anchor)
        count = inputs.shape[1]
        features = self.features(batch, count)
        if (missing := self.preprocessing.missing(history)) is None:
            memory = self.network.advance(None, inputs, during(features, 0, count))
        else:
            memory = self.network.fill(inputs, during(features, 0, count), missing, self.likelihood)[1]
        return State(memory, anchor[:, None], None if features is None else features[:, count:])

    def resume(self, memory: Tensor, history: Tensor) -> State:
        """`encode` for the end of a history of prices, given the network's `memory` of what came before."""
        anchor = self.preprocessing.anchor(history)
        inputs = self.preprocessing.inputs(history, anchor)
        return State(self.network.advance(memory, inputs, None), anchor[:, None], None)

    def _generate(
        self, state: State, memory: Any, noise: Tensor, start: int, remember: bool = False
    ) -> tuple[Tensor, Tensor, Any]:
        windows, samples, steps = noise.shape
        covariates = during(state.covariates, start, start + steps - 1)
        unit = branch(state.anchor[:, 0, -1:], windows * samples)
        params, values, memory = self.network.generate(
            memory, noise.flatten(0, 1), covariates, self.likelihood, unit, remember
        )
        return params.unflatten(1, (windows, samples)), values.unflatten(0, (windows, samples)), memory

    def _restore(self, values: Tensor, anchor: Tensor) -> Tensor:
        paths = self.preprocessing.restore(values, anchor)
        return paths.detach().round() + (paths - paths.detach()) if self.likelihood.discrete else paths

    def simulate(self, state: State, noise: Tensor) -> Tensor:
        return self._restore(self._generate(state, state.memory, noise, 0)[1], state.anchor)

    def simulate_controlled(self, state: State, noise: Tensor) -> Tensor:
        params, values, _ = self._generate(state, state.memory, noise, 0)
        return self.preprocessing.controlled(values, self.likelihood.mean(params), state.anchor)

    def simulate_through(
        self, state: State, noise: Tensor, observed: Mapping[int, Tensor]
    ) -> tuple[Tensor, Tensor]:
        memory, start, horizon = state.memory, 0, noise.shape[-1]
        values, log_weight = noise[..., :0], torch.zeros_like(noise[..., 0])
        for stop in sorted({*observed, horizon}):
            params, drawn, memory = self._generate(
                state, memory, noise[..., start:stop], start, stop < horizon
            )
            values = torch.cat([values, drawn], -1)
            if stop in observed:
                value = observed[stop][:, None, None].expand(-1, noise.shape[1], 1)
                paths = torch.cat([self._restore(values, state.anchor)[..., :-1], value], -1)
                forced, jacobian = (
                    part[..., -1:] for part in self.preprocessing.standardise(paths, state.anchor)
                )
                log_weight = log_weight + self._raw_log_prob(params[..., -1:], forced, jacobian)[..., 0]
                values = torch.cat([values[..., :-1], forced], -1)
            if stop < horizon:
                last = values[..., -1:].flatten(0, 1)
                memory = self.network.read(memory, last, during(state.covariates, stop - 1, stop))[1]
                start = stop
        return self._restore(values, state.anchor), log_weight

    def _raw_log_prob(self, params: Tensor, values: Tensor, jacobian: Tensor) -> Tensor:
        """The log density of standardised `values` in the data's units, so with the Jacobian."""
        log_prob = self.likelihood.log_prob(params, values, jacobian)
        return log_prob if self.likelihood.discrete else log_prob - jacobian.abs().log()

    def log_prob(self, state: State, paths: Tensor) -> Tensor:
        values, jacobian = self.preprocessing.standardise(paths, state.anchor)
        covariates = during(state.covariates, 0, paths.shape[-1] - 1)
        params, _ = self.network.read(state.memory, values.flatten(0, 1)[:, :-1], covariates)
        return self._raw_log_prob(params.unflatten(1, paths.shape[:2]), values, jacobian)


def load(path: str | Path) -> Forecaster:
    """Read a model that `Forecaster.save` wrote, onto the CPU. A damaged file is refused, and no file can run code."""

    def build(settings: dict[str, Any]) -> Forecaster:
        log, architecture = settings.pop("log"), Architecture(**settings.pop("architecture"))
        model = Forecaster(architecture, **settings)
        model.training_log = pd.DataFrame(log)
        return model

    return load_model(path, "forecaster", build)
