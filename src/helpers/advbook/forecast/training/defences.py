"""Ways to train a forecaster so that it is harder to mislead. `harden` takes one."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advbook.core.checks import Fraction, Positive, Settings, Several
from advbook.core.descent import Schedule, descend
from advbook.core.errors import InputError
from advbook.core.seeds import uniform
from advbook.forecast.adapters.chronos import ChronosBolt
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import Loader, like
from advbook.forecast.models.smoothing import with_noise
from advbook.forecast.threats.norms import norm_for
from advbook.forecast.threats.threat_model import ThreatModel
from advbook.forecast.training.pretrained import Trainable, scaled_quantiles

_UPDATES_PER_CHECK = 8  # a check attacks as many windows as this many updates


class Regime:
    """What one run of training does beyond lowering its loss. This one does nothing."""

    def shown(self, model: Trainable, batch: Batch, rng: np.random.Generator) -> Tensor:
        """The histories that the network reads while it is scored on the true values."""
        return batch.values

    def penalty(self, model: Trainable, rng: np.random.Generator) -> Tensor | float:
        """What an update adds to its loss."""
        return 0.0

    def shortfall(self, model: Trainable) -> float:
        """How far a model is from the defence's goal on validation data. It counts before the loss does."""
        return 0.0


@dataclass(frozen=True)
class NoiseAugmentation(Settings, Regime):
    """For `harden`: train on histories with Gaussian noise in them, to predict the true values.

    Attributes:
        sigma: the noise's standard deviation: on the logarithm of a price or a load, and for any other
            series in standard deviations of the window.
    """

    sigma: Positive

    def shown(self, model: Trainable, batch: Batch, rng: np.random.Generator) -> Tensor:
        noise = self.sigma * rng.standard_normal(tuple(batch.values.shape))
        if not (log := model.domain.proportional):
            noise *= batch.spread()
        return with_noise(batch.values, batch.values.new_tensor(noise), model.domain, log)

    def start(self, model: Trainable, train: Loader, validate: Loader, seed: int) -> Regime:
        return self


@dataclass(frozen=True)
class AdversarialTraining(Settings):
    """For `harden`: attack the model at every update, and add the shift of its forecast to the loss.

    Each attack moves one step of the horizon, chosen at random, up or down: for prices the return up to that
    step. On Chronos-Bolt it moves the total of one random quantile's forecast. The shift's weight in the loss
    rises or falls until the shift is the wanted share of what it was.

    Attributes:
        epsilon: the attack's budget, in the units of `norm`.
        share: the goal: how much of the starting model's shift may remain. Less costs more of the forecast's
            quality. The part that comes from raising all values alike does not count, since no model can resist it.
        norm: as in `attack`.
        steps: of each attack.
    """

    epsilon: Positive
    share: Fraction = 0.4
    norm: str = "l2"
    steps: Several = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        norm_for(self.norm, PRICES)

    def start(self, model: Trainable, train: Loader, validate: Loader, seed: int) -> Regime:
        return _AdversarialRegime(self, model, train, validate, seed)


Defence = NoiseAugmentation | AdversarialTraining


class _AdversarialRegime(Regime):
    """One run of adversarial training. `weight` is the Lagrange multiplier of the bound on the shift."""

    def __init__(
        self, settings: AdversarialTraining, model: Trainable, train: Loader, validate: Loader, seed: int
    ) -> None:
        self.settings, self.train, self.validate, self.seed = settings, train, validate, seed
        self.norm, self.weight = norm_for(settings.norm, model.domain), 0.01
        self.windows = 8 if isinstance(model, ChronosBolt) else 16  # attacked at each update
        self.allowed, self.allowed_held_out = (self._goal(model, loader) for loader in (train, validate))
        if not (self.allowed > 0 and self.allowed_held_out > 0):
            raise InputError(
                f"No attack of budget {settings.epsilon} moves this model, so none can train it."
            )

    def penalty(self, model: Trainable, rng: np.random.Generator) -> Tensor:
        excess = self._shift(model, self.train, self.windows, rng, level_shift=False) / self.allowed
        error = float(excess.detach().nan_to_num(1).clamp_max(3)) - 1
        self.weight = min(self.weight * math.exp(0.04 * error), 10.0)
        return self.weight * excess

    def shortfall(self, model: Trainable) -> float:
        # Rounded, so that among models about as robust the loss decides.
        excess = self._usual_shift(model, self.validate) / self.allowed_held_out
        return max(float(np.round(excess - 1, 1)), 0.0)

    def _goal(self, model: Trainable, loader: Loader) -> float:
        # Any model follows its history's level. A goal below that would leave one that reads nothing else.
        level, worst = (self._usual_shift(model, loader, level_shift) for level_shift in (True, False))
        return level + self.settings.share * max(worst - level, 0)

    def _usual_shift(self, model: Trainable, loader: Loader, level_shift: bool = False) -> float:
        """The shift on the same windows and random numbers at every call."""
        frozen, rng = model.frozen(like(model).device), np.random.default_rng(self.seed)
        return float(self._shift(frozen, loader, _UPDATES_PER_CHECK * self.windows, rng, level_shift))

    def _shift(
        self, model: Trainable, loader: Loader, count: int, rng: np.random.Generator, level_shift: bool
    ) -> Tensor:
        """The mean shift that an attack finds on `count` random windows, differentiable in the model.

        With `level_shift` there is no search, and the budget is spent on raising all values alike.
        """
        # Prefer whole windows: with a gradient for the weights, each gap costs a separate call of the network.
        rows = rng.integers(len(loader), size=2 * count)
        gaps = (~model.domain.movable(loader.windows[rows].exact())).sum(-1)
        batch = loader[rows[gaps.argsort(kind="stable")[:count]]]
        if isinstance(model, ChronosBolt):
            # Any level, or the model would spoil its median alone, and leave the others as easy to move.
            levels = np.eye(len(model.levels))[rng.integers(len(model.levels), size=count)]
            noise, steps = batch.values.new_empty(count, 0), levels.repeat(model.horizon, 1) / model.horizon
        else:
            keys = rng.integers(2**63, size=count, dtype=np.uint64)
            noise = model.likelihood.noise(uniform(keys, 1, model.horizon).to(batch.values))
            steps = np.eye(model.horizon)[rng.integers(model.horizon, size=count)]
        weights = batch.values.new_tensor(steps * rng.choice([-1, 1], (count, 1)))

        if level_shift:
            units = batch.values.new_tensor(ThreatModel(batch, self.norm).units)
            attacked = batch.values + self.settings.epsilon * self.norm.ball.steepest(units.sign()) * units
        else:
            attacked = self._attack(model.frozen(like(model).device), batch, noise, weights, rng)
        twice = np.tile(np.arange(count), 2)
        histories = torch.cat([attacked, batch.values])
        both = _weighted_forecast(model, batch[twice], histories, noise[twice], weights[twice])
        return (both[:count] - both[count:]).abs().mean()

    def _attack(
        self, victim: Trainable, batch: Batch, noise: Tensor, weights: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """The histories that raise the weighted forecast most, among those that a short PGD run visits."""
        new, ball, radius = batch.values.new_tensor, self.norm.ball, self.settings.epsilon
        threat = ThreatModel(batch, self.norm)
        units, floor = new(threat.units), new(threat.floor)
        best, highest = batch.values, new(np.full(len(batch), -np.inf))

        def loss_gradient(delta: Tensor, step: int) -> Tensor | None:
            nonlocal best, highest
            with torch.enable_grad():
                history = torch.addcmul(batch.values, delta, units).requires_grad_()
                value = _weighted_forecast(victim, batch, history, noise, weights)
                total = value.sum()
            best = torch.where((value > highest)[:, None], history.detach(), best)
            highest = torch.fmax(highest, value.detach())
            if step == self.settings.steps - 1:  # the point after this one is never scored
                return None
            return -(torch.autograd.grad(total, history)[0] * units).nan_to_num(0, 0, 0)

        # From a random start, or the model would learn to be flat at the clean history and nowhere else.
        start = ball.steepest(new(rng.standard_normal(tuple(units.shape))))
        start = torch.maximum(start * new(radius * rng.random((len(batch), 1))), floor)
        schedule = Schedule(self.settings.steps, first=1.0, last=0.1)
        descend(loss_gradient, start, radius, ball, schedule, lambda delta: torch.maximum(delta, floor))
        return best


def _weighted_forecast(
    model: Trainable, batch: Batch, history: Tensor, noise: Tensor, weights: Tensor
) -> Tensor:
    """The forecast `(W,)` summed with `weights` for its steps, over the last price or the clean scale."""
    if isinstance(model, ChronosBolt):
        return (scaled_quantiles(model, batch, history) * weights).sum(-1)
    paths = model.simulate_controlled(model.encode(history, batch), noise)[:, 0]
    return (paths * weights).sum(-1) / (history[:, -1] if model.domain == PRICES else model.scale(batch))
