"""What training needs of Chronos-Bolt, which gives quantiles where our forecasters give a density.

Both the loss and the shift are in standard deviations of the clean window, so that every series counts alike.
"""

import torch
from torch import Tensor

from advbook.forecast.adapters.chronos import ChronosBolt
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.forecaster import Forecaster

Trainable = Forecaster | ChronosBolt


def pinball_losses(model: ChronosBolt, batch: Batch, shown: Tensor) -> tuple[Tensor, Tensor]:
    """The quantile loss `(W, H)` of the forecast from `shown`, and which steps have a true value.

    It is twice the pinball loss, averaged over the levels, as in the model's pretraining.
    """
    truth = shown.new_tensor(batch.exact(model.horizon)[:, model.context :])
    errors = truth.nan_to_num(0)[:, None] - model.quantiles(model.encode(shown, batch))
    levels = shown.new_tensor(model.levels)[:, None]
    losses = 2 * torch.maximum(levels * errors, (levels - 1) * errors).mean(1)
    return losses / shown.new_tensor(batch.spread()), ~truth.isnan()


def scaled_quantiles(model: ChronosBolt, batch: Batch, history: Tensor) -> Tensor:
    """Each level's forecast from `history`, one after the other: `(W, levels * H)`."""
    return model.quantiles(model.encode(history, batch)).flatten(1) / history.new_tensor(batch.spread())
