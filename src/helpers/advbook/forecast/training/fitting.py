"""Fitting a forecaster by maximum likelihood with teacher forcing (Appendix B.2 and B.3).

A training example is a window of `context + horizon` values with the loss at every step, so that
no value is read only to warm the network up.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from advbook.core.checks import Count, Fraction, Positive, Settings, check
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.core.progress import progress
from advbook.core.seeds import seeded
from advbook.forecast.adapters.chronos import Chronos2, ChronosBolt
from advbook.forecast.inputs.channels import Covariates
from advbook.forecast.inputs.domains import window_sums
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.architecture import Architecture
from advbook.forecast.models.base import Loader, like
from advbook.forecast.models.calendar import frequency_of
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.models.likelihoods import LocationScale
from advbook.forecast.models.networks import LSTM, Lagged
from advbook.forecast.models.preprocessing import Scaled
from advbook.forecast.training.defences import Defence, Regime
from advbook.forecast.training.holdout import split
from advbook.forecast.training.pretrained import Trainable, pinball_losses

_MOST_VALIDATION_WINDOWS = 4096
T = TypeVar("T", Forecaster, ChronosBolt)


@dataclass(frozen=True)
class Training(Settings):
    """How `fit` and `harden` train: Adam on random windows, keeping a running average of the weights.

    The model returned is that average at the round with the best validation loss.

    Attributes:
        rounds: the most rounds. Each ends with a look at the validation loss.
        updates: in a round.
        patience: stop after this many rounds without a better validation loss.
        batch: windows in an update.
        learning_rate: Adam's. By default 0.01, and 0.0001 for Chronos-Bolt,
            whose pretraining a larger one would erase.
        validation: the share of the times, at the end, that is held out.
    """

    rounds: Count = 200
    updates: Count = 10
    patience: Count = 20
    batch: Annotated[Count, Field(le=16_384)] = 32
    learning_rate: Positive | None = None
    validation: Fraction = 0.15


_HARDENING = Training(rounds=20, updates=20, patience=20, learning_rate=0.005)
_FINE_TUNING = Training(rounds=8, updates=50, batch=16)


def _losses(
    model: Trainable, batch: Batch, regime: Regime, generator: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The loss of each standardised value of a batch but the first, and which of them count."""
    shown = regime.shown(model, batch, generator)
    if isinstance(model, ChronosBolt):
        return pinball_losses(model, batch, shown)
    values = batch.values.new_tensor(exact := batch.exact(model.horizon))
    anchor = model.anchor(shown, batch)
    inputs = model.preprocessing.inputs(torch.cat([shown, values[:, model.context :]], 1), anchor)
    features = model.features(batch, inputs.shape[1] - model.horizon)
    targets, filled = model.preprocessing.inputs(values, anchor)[:, 1:], inputs[:, :-1]
    if (missing := model.preprocessing.missing(values)) is not None:
        with torch.no_grad():
            network = model.frozen(like(model).device).network
            filled = network.fill(filled, features, missing[:, :-1], model.likelihood)[0]
    params = model.network.read(None, filled, features)[0][..., 1:]
    counted = torch.as_tensor(model.domain.movable(exact)[:, -targets.shape[1] :], device=values.device)
    counted[:, : max(model.architecture.lags, default=0)] = False  # no forecast has a lag before its window
    return -model.likelihood.log_prob(params, targets, anchor[:, -1:]), counted


@torch.no_grad()
def _validation_loss(model: Trainable, loader: Loader, rows: np.ndarray, regime: Regime) -> float:
    model, total, count = model.frozen(like(model).device), 0.0, 0
    generator = np.random.default_rng(0)  # every round is scored on the same noise
    for chunk in np.array_split(rows, math.ceil(len(rows) / 512)):
        losses, counted = (
            part[:, -model.horizon :] for part in _losses(model, loader[chunk], regime, generator)
        )
        total, count = total + float(losses[counted].sum()), count + int(counted.sum())
    if not count:
        raise InputError("Every value in the validation period is zero, so no model can be chosen.")
    return total / count


def _chances(model: Trainable, windows: Windows) -> np.ndarray:
    """Cumulative chances of the training windows: equal, or as in DeepAR in proportion to their scale."""
    weights = np.ones(len(windows))
    if isinstance(model, Forecaster) and isinstance(model.preprocessing, Scaled):
        totals = window_sums(windows.history.values, model.context)[windows.ends, windows.columns]
        weights = float(model.preprocessing.floor) + totals / model.context
    return weights.cumsum() / weights.sum()


@torch.no_grad()
def _initialise(model: Forecaster, batch: Batch) -> None:
    """Set the first weights for scaled values, which sit near 1 and may vary little.

    Left as they are, those weights barely see such a signal, and take thousands of updates to grow.
    """
    inputs = model.preprocessing.inputs(batch.values, model.anchor(batch.values, batch))[:, 1:]
    mean, spread = inputs.mean(), inputs.std(-1).median().clamp(0.02, 0.5)
    network = model.network.network if isinstance(model.network, Lagged) else model.network
    if isinstance(network, LSTM):
        weights, _, bias, _ = network.layers[0].parameters()
        scaled = weights[:, : 1 + len(model.architecture.lags)]
        scaled *= 4 / spread / scaled.shape[1]
        bias.sub_(scaled.sum(1) * mean)
        if isinstance(model.likelihood, LocationScale):
            network.head.weight *= 0.3
            network.head.bias.copy_(torch.stack([mean, spread.log()])[: model.likelihood.outputs])


def _train(
    model: T,
    train: Loader,
    validate: Loader,
    training: Training,
    seed: int,
    regime: Regime | None = None,
) -> T:
    """Train a new model, or with a `regime` one that is already trained."""
    generator, chances = np.random.default_rng(seed), _chances(model, train.windows)
    # Origins a horizon apart, counted back from the last, score each value once.
    held = np.flatnonzero((validate.windows.ends.max() - validate.windows.ends) % model.horizon == 0)
    held = generator.permutation(held)[:_MOST_VALIDATION_WINDOWS]
    if regime is None and isinstance(model, Forecaster) and isinstance(model.preprocessing, Scaled):
        _initialise(model, train[generator.integers(len(train), size=256)])
    regime = regime or Regime()
    learning_rate = training.learning_rate or (1e-4 if isinstance(model, ChronosBolt) else 0.01)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    average, log = copy.deepcopy(model).requires_grad_(False), []
    best, best_round, best_score = average, 0, (math.inf, math.inf)
    with progress(training.rounds, "Training", "round") as bar:
        for round_ in range(training.rounds):
            total = 0.0
            for update in range(round_ * training.updates, (round_ + 1) * training.updates):
                rows = chances.searchsorted(generator.random(training.batch)).clip(max=len(train) - 1)
                losses, counted = _losses(model, train[rows], regime, generator)
                loss = losses[counted].sum() / counted.sum().clamp_min(1)
                optimizer.zero_grad()
                (loss + regime.penalty(model, generator)).backward()
                if torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
                    optimizer.step()
                for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                    mean.lerp_(weight.detach(), max(0.02, 5 / (update + 5)))
                total += loss.item()
            log.append((total / training.updates, _validation_loss(average, validate, held, regime)))
            bar.update()
            if log[-1][1] < math.inf and (score := (regime.shortfall(average), log[-1][1])) < best_score:
                best, best_round, best_score = copy.deepcopy(average), round_, score
            elif round_ - best_round >= training.patience:
                break
    if best_score[1] == math.inf:
        raise InputError(
            "Training found no model with a finite validation loss. Look for outliers in the history."
        )
    best.training_log = pd.DataFrame(log, columns=["training", "validation"])
    return best.cpu().requires_grad_(True).eval()


def _kinds(covariates: Covariates | None, known: Sequence[str]) -> dict[str, bool]:
    """Whether each covariate is known in advance."""
    given = covariates if isinstance(covariates, Mapping) else {}  # `split` refuses anything else
    names = [check("A covariate's name", name, str) for name in given]
    listed = list(known) if pd.api.types.is_list_like(known) else [known]
    if any(not isinstance(name, str) or name not in names for name in listed):
        raise InputError(f"known must name some of the covariates {names}, not {known!r:.200}.")
    return {name: name in listed for name in names}


def fit(
    history: pd.DataFrame | pd.Series,
    horizon: int = 10,
    *,
    covariates: Covariates | None = None,
    known: Sequence[str] = (),
    architecture: Architecture = Architecture(),  # noqa: B008 (it is frozen)
    training: Training = Training(),
    seed: int = 0,
    device: str | torch.device = "auto",
    **options: Any,
) -> Forecaster:
    """Train one forecaster on all series of `history`.

    The default model is for prices: it reads returns, so it needs values above zero and no gaps. For any other
    series pass `preprocessing="standardised"`. The last times are held out for early stopping, and touch
    neither the loss nor the normalisation.

    Args:
        history: a DataFrame of times by series, in the data's own units. Series may start late or end early.
        horizon: the default number of steps that the model forecasts.
        covariates: further inputs by name, each a DataFrame like the history or one Series for all. The model reads
            each only up to the origin, in training and afterwards, however far its readings run.
        known: the covariates that are known in advance. The model also reads these at every step that it forecasts.
        architecture: the paper's price model, unless this is `DEEPAR` or another `Architecture`.
        training: the optimiser's settings.
        seed: fixes the first weights and the order of the windows.
        device: where to train. `"auto"` is CUDA when present. The model comes back on the CPU.
        options: fields of `Architecture` to change, such as `context=48` or `likelihood="student_t"`.
    """
    check("architecture", architecture, Architecture)
    check("training", training, Training)
    architecture, data = architecture.changed(**options), History.of(history)
    series, frequency = (
        (list(data.series.astype(str)), frequency_of(data.times)) if architecture.embedding else ((), "")
    )
    with seeded(seed), torch.enable_grad():
        with torch.device("cpu"):  # the same first weights on every device
            model = Forecaster(architecture, horizon, series, frequency, _kinds(covariates, known))
        model.to(resolve_device(device))
        *parts, cut = split(model, data, training.validation, covariates)
        model.preprocessing.calibrate(data.values[:cut])
        if model.covariates:
            model.covariates.calibrate(data.times[:cut], data.values[:cut])
        if model.exogenous:
            model.exogenous.calibrate(parts[0], cut)
        train, validate = (Loader(model, windows, horizon) for windows in parts)
        return _train(model, train, validate, training, seed)


def harden(
    model: T,
    history: pd.DataFrame | pd.Series,
    defence: Defence | None,
    *,
    covariates: Covariates | None = None,
    training: Training | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> T:
    """A copy of `model` that was trained further on `history`, with a defence.

    Args:
        model: a forecaster of `fit` or `load`, or a Chronos-Bolt of `from_chronos`.
        history: its training data, or for Chronos-Bolt the series that it will forecast.
            The last times are held out, as in `fit`.
        defence: `AdversarialTraining` or `NoiseAugmentation`. `None` shows what the further training does alone.
        covariates: those that the model was fitted with. A defence perturbs the history alone.
        training: the optimiser's settings. The default makes 400 updates, at a learning rate of 0.005,
            or of 0.0001 for Chronos-Bolt.
        seed: fixes the order of the windows, and the defence's random numbers.
        device: as in `fit`.
    """
    if not isinstance(model, Trainable):
        kind = "Chronos-2" if isinstance(model, Chronos2) else f"a {type(model).__name__}"
        raise InputError(
            "Only a forecaster of forecast.fit or load, or a Chronos-Bolt of forecast.from_chronos, can be "
            f"trained further, not {kind}. forecast.Smoothed defends any other."
        )
    check("defence", defence, Defence | None)
    check("training", training, Training | None)
    training = training or (_FINE_TUNING if isinstance(model, ChronosBolt) else _HARDENING)
    with seeded(seed), torch.enable_grad():
        model = copy.deepcopy(model).to(resolve_device(device)).requires_grad_(True).train()
        if isinstance(model, ChronosBolt):
            model.float().eval()  # bfloat16 would round the updates away, and dropout would pass for a shift
        *parts, _ = split(model, History.of(history), training.validation, covariates)
        train, validate = (Loader(model, windows, model.horizon) for windows in parts)
        regime = defence.start(model, train, validate, seed) if defence else Regime()
        return _train(model, train, validate, training, seed, regime)
