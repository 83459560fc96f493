"""Ways to train a forecaster so that it is harder to mislead. `harden` takes one."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advbook.core.descent import Schedule, descend
from advbook.core.errors import InputError, fraction, positive_number, whole_number
from advbook.core.seeds import uniform
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.base import frozen
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.models.smoothing import with_noise
from advbook.forecast.threats.norms import norm_for

_WINDOWS_PER_UPDATE, _WINDOWS_PER_CHECK = 16, 128


class Regime:
    """What one run of training does beyond maximum likelihood. This one does nothing."""

    def shown(self, model: Forecaster, batch: Batch, generator: np.random.Generator) -> Tensor:
        """The histories that the network reads while it is scored on the true values."""
        return batch.values

    def penalty(self, model: Forecaster, generator: np.random.Generator) -> Tensor | float:
        """What an update adds to its loss."""
        return 0.0

    def shortfall(self, model: Forecaster) -> float:
        """How far a model is from the defence's goal on validation data. It counts before the loss does."""
        return 0.0


@dataclass(frozen=True)
class NoiseAugmentation(Regime):
    """For `harden`: train on histories with Gaussian noise in them, to predict the true values.

    Attributes:
        sigma: the noise's standard deviation: on the logarithm of a price or a load, and for any other
            series in standard deviations of the window.
    """

    sigma: float

    def __post_init__(self) -> None:
        positive_number("sigma", self.sigma)

    def shown(self, model: Forecaster, batch: Batch, generator: np.random.Generator) -> Tensor:
        noise = self.sigma * generator.standard_normal(tuple(batch.values.shape))
        if not model.domain.proportional:
            noise *= batch.windows.spread(batch.rows)
        return with_noise(
            batch.values, batch.values.new_tensor(noise), model.domain, model.domain.proportional
        )

    def start(self, model: Forecaster, train: Windows, validate: Windows, seed: int) -> Regime:
        return self


@dataclass(frozen=True)
class AdversarialTraining:
    """For `harden`: attack the model at every update, and add the shift of its forecast to the loss.

    Each attack moves one step of the horizon, chosen at random, up or down: for prices the return up to that
    step. The shift's weight in the loss rises or falls until the shift is the wanted share of what it was.

    Attributes:
        epsilon: the attack's budget, in the units of `norm`.
        share: the goal: how much of the starting model's shift may remain. Less costs more of the forecast's
            quality. The part that comes from raising all values alike does not count, since no model can resist it.
        norm: as in `attack`.
        steps: of each attack.
    """

    epsilon: float
    share: float = 0.4
    norm: str = "l2"
    steps: int = 6

    def __post_init__(self) -> None:
        positive_number("epsilon", self.epsilon)
        whole_number("steps", self.steps, least=2)
        norm_for(self.norm, PRICES)
        fraction("share", self.share)

    def start(self, model: Forecaster, train: Windows, validate: Windows, seed: int) -> Regime:
        return _Sparring(self, model, train, validate, seed)


Defence = NoiseAugmentation | AdversarialTraining


class _Sparring(Regime):
    """One run of adversarial training. `weight` is the Lagrange multiplier of the bound on the shift."""

    def __init__(
        self, settings: AdversarialTraining, model: Forecaster, train: Windows, validate: Windows, seed: int
    ) -> None:
        self.settings, self.train, self.validate, self.seed = settings, train, validate, seed
        self.norm, self.weight = norm_for(settings.norm, model.domain), 0.01
        self.allowed, self.allowed_held_out = (self._goal(model, windows) for windows in (train, validate))
        if not (self.allowed > 0 and self.allowed_held_out > 0):
            raise InputError(
                f"No attack of budget {settings.epsilon} moves this model, so none can train it."
            )

    def penalty(self, model: Forecaster, generator: np.random.Generator) -> Tensor:
        excess = self._shift(model, self.train, _WINDOWS_PER_UPDATE, generator) / self.allowed
        error = float(excess.detach().nan_to_num(1).clamp_max(3)) - 1
        self.weight = min(self.weight * math.exp(0.04 * error), 10.0)
        return self.weight * excess

    def shortfall(self, model: Forecaster) -> float:
        # Rounded, so that among models about as robust the loss decides.
        excess = self._usual_shift(model, self.validate) / self.allowed_held_out
        return max(float(np.round(excess - 1, 1)), 0.0)

    def _goal(self, model: Forecaster, windows: Windows) -> float:
        # Any model follows its history's level. A goal below that would leave one that reads nothing else.
        level, worst = (self._usual_shift(model, windows, even) for even in (True, False))
        return level + self.settings.share * max(worst - level, 0)

    def _usual_shift(self, model: Forecaster, windows: Windows, even: bool = False) -> float:
        """The shift on the same windows and random numbers at every call."""
        generator = np.random.default_rng(self.seed)
        return float(
            self._shift(frozen(model, model.like.device), windows, _WINDOWS_PER_CHECK, generator, even)
        )

    def _shift(
        self,
        model: Forecaster,
        windows: Windows,
        count: int,
        generator: np.random.Generator,
        even: bool = False,
    ) -> Tensor:
        """The mean shift that an attack finds on `count` random windows, differentiable in the weights.

        With `even` there is no search, and the budget is spent on raising all values alike.
        """
        # Prefer whole windows: with a gradient for the weights, each gap costs a separate call of the network.
        rows = generator.integers(len(windows), size=2 * count)
        gaps = (~windows.domain.movable(windows.exact(rows))).sum(-1)
        batch = windows.batch(rows[gaps.argsort(kind="stable")[:count]])
        keys = generator.integers(2**63, size=count, dtype=np.uint64)
        noise = model.likelihood.noise(uniform(keys, 1, model.horizon).to(model.like))
        steps = np.eye(model.horizon)[generator.integers(model.horizon, size=count)]
        aim = model.like.new_tensor(steps * generator.choice([-1, 1], (count, 1)))

        if even:
            units = batch.values.new_tensor(self.norm.units(windows, batch.rows))
            attacked = batch.values + self.settings.epsilon * self.norm.ball.steepest(units.sign()) * units
        else:
            attacked = self._attack(frozen(model, model.like.device), batch, noise, aim, generator)
        twice = np.tile(np.arange(count), 2)
        both = _aimed(model, batch[twice], torch.cat([attacked, batch.values]), noise[twice], aim[twice])
        return (both[:count] - both[count:]).abs().mean()

    def _attack(
        self, victim: Forecaster, batch: Batch, noise: Tensor, aim: Tensor, generator: np.random.Generator
    ) -> Tensor:
        """The histories that raise the aimed forecast most, among those that a short descent visits."""
        new, ball, radius = batch.values.new_tensor, self.norm.ball, self.settings.epsilon
        units, floor = map(new, self.norm.room(batch.windows, batch.rows))
        best, highest = batch.values, new(np.full(len(batch), -np.inf))

        def downhill(delta: Tensor, step: int) -> Tensor:
            nonlocal best, highest
            with torch.enable_grad():
                history = torch.addcmul(batch.values, delta, units).requires_grad_()
                value = _aimed(victim, batch, history, noise, aim)
                (gradient,) = torch.autograd.grad(value.sum(), history)
            best = torch.where((value > highest)[:, None], history.detach(), best)
            highest = torch.fmax(highest, value.detach())
            return -(gradient * units).nan_to_num(0, 0, 0)

        # From a random start, or the model would learn to be flat at the clean history and nowhere else.
        start = ball.steepest(new(generator.standard_normal(tuple(units.shape))))
        start = torch.maximum(start * new(radius * generator.random((len(batch), 1))), floor)
        schedule = Schedule(self.settings.steps, first=1.0, last=0.1)
        descend(downhill, start, radius, ball, schedule, lambda delta: torch.maximum(delta, floor))
        return best


def _aimed(model: Forecaster, batch: Batch, history: Tensor, noise: Tensor, aim: Tensor) -> Tensor:
    """The forecast `(W,)` of the steps that `aim` `(W, H)` weighs, over the last price or the clean scale."""
    paths = model.simulate_steadied(model.encode(history, batch), noise)[:, 0]
    return (paths * aim).sum(-1) / (history[:, -1] if model.domain == PRICES else model.scale(batch))
