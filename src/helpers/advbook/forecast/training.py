"""Fitting a forecaster by maximum likelihood with teacher forcing (Appendix B.2 and B.3).

A training example is a window of `context + horizon` values with the loss at every step, so that
no value is read only to warm the network up.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.devices import resolve_device
from advbook.core.errors import InputError, whole_number
from advbook.core.progress import progress
from advbook.core.seeds import seeded
from advbook.forecast.architecture import Architecture
from advbook.forecast.covariates import frequency_of
from advbook.forecast.defences import Defence, Regime
from advbook.forecast.domains import LOADS
from advbook.forecast.history import History
from advbook.forecast.interface import frozen
from advbook.forecast.likelihoods import LocationScale
from advbook.forecast.model import Forecaster
from advbook.forecast.networks import LSTM
from advbook.forecast.preprocessing import Scaled
from advbook.forecast.windows import LEAST_READINGS, Windows

_MOST_VALIDATION_WINDOWS = 4096


@dataclass(frozen=True)
class Training:
    """Adam on random windows. The model kept is the running average of the weights at its best round.

    Attributes:
        rounds: the most rounds. Each ends with a look at the validation loss.
        updates: in a round.
        patience: stop after this many rounds without a better validation loss.
        batch: windows in an update.
        learning_rate: Adam's.
        validation: the share of the times, at the end, that is held out.
    """

    rounds: int = 200
    updates: int = 10
    patience: int = 20
    batch: int = 32
    learning_rate: float = 0.01
    validation: float = 0.15

    def __post_init__(self) -> None:
        for name in ("rounds", "updates", "patience", "batch"):
            whole_number(name, getattr(self, name))
        if not (0 < self.validation < 1 and 0 < self.learning_rate < math.inf):
            raise InputError(
                f"validation must lie between 0 and 1, and learning_rate above 0, unlike in {self}."
            )


def split(model: Forecaster, history: History, validation: float) -> tuple[Windows, Windows, int]:
    """Training windows, validation windows, and the first validation row.

    Training windows lie wholly before that row. Validation windows predict only from it on.
    """
    known, horizon = ~np.isnan(history.values), model.horizon
    alive = known.cumsum(0).astype(bool) & known[::-1].cumsum(0)[::-1].astype(bool)
    history.check(known if model.preprocessing.trains_across_gaps else alive, model.domain)
    length, cut = model.context + horizon, len(known) - max(round(validation * len(known)), horizon)
    counts = np.pad(known.cumsum(0), ((1, 0), (0, 0)))
    if model.domain.gaps or model.domain == LOADS:
        # Enough readings to scale by, and one to predict. For loads, an absent reading is read as an idle meter.
        least = max(model.context // 4, LEAST_READINGS) if model.domain.gaps else 3 * model.context // 4
        past = counts - counts[(np.arange(len(counts)) - model.context).clip(0)]
        ahead = counts[horizon:] - counts[: max(len(counts) - horizon, 0)]
        after, columns = np.nonzero((past[: len(ahead)] >= min(least, model.context)) & (ahead > 0))
        ends = after - 1
        if not model.domain.gaps:
            history, whole = replace(history, values=np.nan_to_num(history.values)), after >= model.context
            ends, columns = ends[whole], columns[whole]
    else:
        starts, columns = np.nonzero(counts[length:] - counts[: max(len(counts) - length, 0)] == length)
        ends = starts + model.context - 1
    early, late = ends + horizon < cut, ends + 1 >= cut
    lacking = np.setdiff1d(np.arange(known.shape[1]), columns[early])
    if len(lacking) and not (model.domain.gaps and early.any()):
        series, time = history.name(max(cut - 1, 0), lacking[0])
        raise InputError(
            f"{series} is too short: training needs {length} values in a row (context {model.context} and "
            f"horizon {horizon}) up to {time}, where validation starts. Drop it, or lower context."
        )
    if not late.any():
        raise InputError(f"No series has {length} values in a row that end after {history.name(cut, 0)[1]}.")
    train, validate = (Windows(model, history, columns[part], ends[part], horizon) for part in (early, late))
    return train, validate, cut


def _losses(
    model: Forecaster, windows: Windows, rows: np.ndarray, regime: Regime, generator: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The loss of each standardised value of some windows but the first, and which of them count."""
    batch, exact = windows.batch(rows), windows.exact(rows, windows.horizon)
    values = model.like.new_tensor(exact)
    shown = regime.shown(model, batch, generator)
    anchor = model.anchor(shown, batch)
    inputs = model.preprocessing.inputs(torch.cat([shown, values[:, model.context :]], 1), anchor)
    features = model.features(batch, inputs.shape[1] - windows.horizon)
    targets, filled = model.preprocessing.inputs(values, anchor)[:, 1:], inputs[:, :-1]
    if (missing := model.preprocessing.missing(values)) is not None:
        with torch.no_grad():
            network = frozen(model, model.like.device).network
            filled = network.fill(filled, features, missing[:, :-1], model.likelihood)[0]
    params = model.network.read(None, filled, features)[0][..., 1:]
    counted = torch.as_tensor(model.domain.movable(exact)[:, -targets.shape[1] :], device=values.device)
    return -model.likelihood.log_prob(params, targets, anchor[:, -1:]), counted


@torch.no_grad()
def _validation_loss(model: Forecaster, windows: Windows, rows: np.ndarray, regime: Regime) -> float:
    model, total, count = frozen(model, model.like.device), 0.0, 0
    generator = np.random.default_rng(0)  # every round is scored on the same noise
    for chunk in np.array_split(rows, math.ceil(len(rows) / 512)):
        losses, counted = (
            part[:, -windows.horizon :] for part in _losses(model, windows, chunk, regime, generator)
        )
        total, count = total + float(losses[counted].sum()), count + int(counted.sum())
    if not count:
        raise InputError("Every value in the validation period is zero, so no model can be chosen.")
    return total / count


def _chances(model: Forecaster, windows: Windows) -> np.ndarray:
    """Cumulative chances of the training windows: equal, or as in DeepAR in proportion to their scale."""
    weights = np.ones(len(windows))
    if isinstance(model.preprocessing, Scaled):
        sums = np.pad(np.nancumsum(windows.history.values, 0), ((1, 0), (0, 0)))
        totals = (
            sums[windows.ends + 1, windows.columns] - sums[windows.ends + 1 - model.context, windows.columns]
        )
        weights = float(model.preprocessing.floor) + totals / model.context
    return weights.cumsum() / weights.sum()


@torch.no_grad()
def _start_near(model: Forecaster, windows: Windows, rows: np.ndarray) -> None:
    """Set the first weights for scaled values, which sit near 1 and may vary little.

    Left as they are, those weights barely see such a signal, and take thousands of updates to grow.
    """
    batch = windows.batch(rows)
    inputs = model.preprocessing.inputs(batch.values, model.anchor(batch.values, batch))[:, 1:]
    mean, spread = inputs.mean(), inputs.std(-1).median().clamp(0.02, 0.5)
    if isinstance(model.network, LSTM):
        weights, _, bias, _ = model.network.layers[0].parameters()
        weights[:, 0] *= 4 / spread
        bias.sub_(weights[:, 0] * mean)
        if isinstance(model.likelihood, LocationScale):
            model.network.head.weight *= 0.3
            model.network.head.bias.copy_(torch.stack([mean, spread.log()])[: model.likelihood.outputs])


def _train(
    model: Forecaster,
    train: Windows,
    validate: Windows,
    training: Training,
    seed: int,
    regime: Regime | None = None,
) -> Forecaster:
    """Train a new model, or with a `regime` one that is already trained."""
    generator, chances = np.random.default_rng(seed), _chances(model, train)
    # Origins a horizon apart, counted back from the last, score each value once.
    held = np.flatnonzero((validate.ends.max() - validate.ends) % model.horizon == 0)
    held = generator.permutation(held)[:_MOST_VALIDATION_WINDOWS]
    if regime is None and isinstance(model.preprocessing, Scaled):
        _start_near(model, train, generator.integers(len(train), size=256))
    regime = regime or Regime()
    optimizer = torch.optim.Adam(model.parameters(), training.learning_rate, fused=True)
    average, log = copy.deepcopy(model).requires_grad_(False), []
    best, best_round, best_score = average, 0, (math.inf, math.inf)
    with progress(training.rounds, "Training", "round") as bar:
        for round_ in range(training.rounds):
            total = 0.0
            for update in range(round_ * training.updates, (round_ + 1) * training.updates):
                rows = chances.searchsorted(generator.random(training.batch)).clip(max=len(train) - 1)
                losses, counted = _losses(model, train, rows, regime, generator)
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


def fit(
    history: pd.DataFrame | pd.Series,
    horizon: int = 10,
    *,
    architecture: Architecture = Architecture(),  # noqa: B008 (it is frozen)
    training: Training = Training(),
    seed: int = 0,
    device: str | torch.device = "auto",
    **options: Any,
) -> Forecaster:
    """Train one forecaster on all series of `history`, a DataFrame of times by series.

    The last times are held out for early stopping. They touch neither the loss nor the normalisation.
    Series may start late or end early.

    Args:
        horizon: the default number of steps that the model forecasts.
        architecture: the paper's price model, unless this is `DEEPAR` or another `Architecture`.
        training: the optimiser's settings.
        options: changes to the architecture, such as `network="tcn"` or `likelihood="student_t"`.
    """
    architecture, data = architecture.changed(**options), History.of(history)
    names = (list(data.series.astype(str)), frequency_of(data.times)) if architecture.embedding else ((), "")
    with seeded(seed), torch.enable_grad():
        with torch.device("cpu"):  # the same first weights on every device
            model = Forecaster(architecture, horizon, *names)
        model.to(resolve_device(device))
        train, validate, cut = split(model, data, training.validation)
        model.preprocessing.calibrate(data.values[:cut])
        if model.covariates:
            model.covariates.calibrate(data.times[:cut], data.values[:cut])
        return _train(model, train, validate, training, seed)


def harden(
    model: Forecaster,
    history: pd.DataFrame | pd.Series,
    defence: Defence | None,
    *,
    training: Training = Training(rounds=20, updates=20, patience=20, learning_rate=0.005),
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Forecaster:
    """A copy of `model` that was trained further on `history`, with a defence.

    Args:
        model: a forecaster of `fit` or `load`.
        history: its training data. The last times are held out, as in `fit`.
        defence: `AdversarialTraining` or `NoiseAugmentation`. `None` shows what the further training does alone.
        training: the optimiser's settings.
    """
    if not isinstance(model, Forecaster):
        raise InputError(
            f"Only a forecaster of forecast.fit or load can be trained further, not a {type(model).__name__}. "
            "forecast.Smoothed defends any other."
        )
    if not isinstance(defence, Defence | None):
        raise InputError(
            f"defence must be like AdversarialTraining(0.03) or NoiseAugmentation(0.02), not {defence!r}."
        )
    with seeded(seed), torch.enable_grad():
        model = copy.deepcopy(model).to(resolve_device(device)).requires_grad_(True).train()
        train, validate, _ = split(model, History.of(history), training.validation)
        regime = defence.start(model, train, validate, seed) if defence else Regime()
        return _train(model, train, validate, training, seed, regime)
