"""Chronos-Bolt and Chronos-2 (Ansari et al., 2024 and 2025), through the `chronos-forecasting` package.

A pipeline's `predict` has no gradient. So only gradients come from its network, called as `predict` calls it. Every
value that is compared or reported comes from `predict` itself.
"""

import copy
import math
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from advbook.core.checks import Flag, checked
from advbook.core.errors import InputError, StorageError, model_errors
from advbook.core.storage.files import replacing
from advbook.forecast.inputs.channels import Inputs
from advbook.forecast.inputs.domains import NUMBERS_WITH_GAPS, Domain
from advbook.forecast.inputs.windows import Batch, Context, Horizon
from advbook.forecast.models.base import QuantileModel, Sampling

_SERIES_AT_ONCE = 128  # without gradients


class _Scaling(nn.Module):
    """The network's own scaling, written so that a missing reading or a constant window leaves the gradient finite."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.eps, self.use_arcsinh, self.inverse = original.eps, original.use_arcsinh, original.inverse

    def forward(self, x: Tensor, loc_scale: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Any]:
        known, values = ~x.isnan(), x.float().nan_to_num(0)
        if loc_scale is None:
            count = known.sum(-1, keepdim=True).clamp_min(1)
            mean = values.sum(-1, keepdim=True) / count
            variance = ((values - mean) * known).square().sum(-1, keepdim=True) / count
            loc_scale = mean, variance.where(variance > 0, self.eps**2).sqrt()
        scaled = (values - loc_scale[0]) / loc_scale[1]
        scaled = scaled.arcsinh() if self.use_arcsinh else scaled
        return scaled.masked_fill(~known, math.nan).to(x.dtype), loc_scale


class Chronos(QuantileModel):
    """What `from_chronos` returns."""

    smooth = True
    example: Tensor  # float32, as a pipeline takes and gives whatever its weights are

    def __init__(self, pipeline: Any, context: int, horizon: int) -> None:
        super().__init__(context, horizon)
        if context > pipeline.model_context_length:
            raise InputError(
                f"context is {context}, and this model reads at most {pipeline.model_context_length} values."
            )
        self.network, self.levels, self._pipeline_type = (
            pipeline.model,
            tuple(pipeline.quantiles),
            type(pipeline),
        )
        self.register_buffer("example", torch.zeros((), device=pipeline.model.device))

    @property
    def domain(self) -> Domain:
        return NUMBERS_WITH_GAPS

    @property
    def sampling(self) -> Sampling:
        config = self.network.config
        blocks = math.ceil(self.horizon / self.pipeline.model_prediction_length)
        passes = 1 + (blocks - 1) * len(self.levels)
        floats = (
            config.num_layers
            * (config.d_ff + 6 * config.d_model)
            // config.chronos_config["input_patch_size"]
        )
        return Sampling(random=False, floats_per_step=passes * floats)

    @property
    def pipeline(self) -> Any:
        """The Chronos pipeline around this model's weights."""
        return self._pipeline_type(self.network)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a new `folder`, whole or not at all, that `from_chronos` and Chronos' own `from_pretrained` load."""
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"folder must be a path, not {folder!r}.")
        path = Path(folder).resolve()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"Cannot save the model as {folder}: it exists. Name a new or an empty folder.")
        with replacing(path) as draft:
            try:
                self.network.save_pretrained(draft)
            except SafetensorError as error:  # which is how it reports a full disk
                raise StorageError(f"Cannot write to {folder}: {error}") from error
            for weights in draft.glob("*.safetensors"):  # written for their owner alone
                shutil.copymode(draft / "config.json", weights)

    def differentiable_network(self) -> Any:
        """The network with the same weights, and with a scaling whose gradient is always finite."""
        network = copy.copy(self.network)
        network._modules = network._modules | {"instance_norm": _Scaling(network.instance_norm)}
        return network

    @model_errors("to forecast")
    def quantiles(self, state: Any) -> Tensor:
        if torch.is_grad_enabled():
            return self._with_gradient(state)[..., : self.horizon].to(self.example)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "We recommend keeping prediction length")
            return self._predict(state).to(self.example)

    def _with_gradient(self, state: Any) -> Tensor:
        raise NotImplementedError

    def _predict(self, state: Any) -> Tensor:
        raise NotImplementedError


class ChronosBolt(Chronos):
    training_log: pd.DataFrame | None = None  # of `harden`

    def _predict(self, state: Tensor) -> Tensor:
        return torch.cat([self.pipeline.predict(part, self.horizon) for part in state.split(_SERIES_AT_ONCE)])

    def _with_gradient(self, state: Tensor) -> Tensor:
        network, count = self.differentiable_network(), len(self.levels)
        blocks, contexts = (
            [network(context=state).quantile_preds.float()],
            state[:, None].expand(-1, count, -1),
        )
        # Past one block, each level's forecast is read back, and the next quantiles are those of all that follow.
        while len(blocks) * blocks[0].shape[-1] < self.horizon:
            contexts = torch.cat([contexts, blocks[-1]], -1)
            pooled = (
                network(context=contexts.flatten(0, 1)).quantile_preds.float().view(len(state), count**2, -1)
            )
            blocks.append(pooled.quantile(pooled.new_tensor(self.levels), 1).transpose(0, 1))
        return torch.cat(blocks, -1)


class Chronos2(Chronos):
    def __init__(self, pipeline: Any, context: int, horizon: int, joint: bool) -> None:
        super().__init__(pipeline, context, horizon)
        self.inputs = Inputs(covariates=None, joint=joint)
        if horizon > pipeline.model_prediction_length:
            raise InputError(
                f"horizon is {horizon}, and Chronos-2 forecasts {pipeline.model_prediction_length} steps at once."
            )

    def encode(self, history: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        """Each window's series and then its covariates, `(W, variates, context + horizon)`."""
        own = nn.functional.pad(history, (0, self.horizon), value=math.nan)[:, None]
        return batch.inputs if batch.joint else torch.cat([own, batch.inputs], 1), batch

    def _own(self, forecasts: Tensor, batch: Batch) -> Tensor:
        return forecasts[torch.arange(len(batch)), batch.own if batch.joint else 0]

    def _predict(self, state: tuple[Tensor, Batch]) -> Tensor:
        (variates, batch), tasks = state, []
        series, covariates = max(batch.joint, 1), list(batch.channels.values())[batch.joint :]
        for window in variates.cpu():
            past, future = window.split([self.context, self.horizon], -1)
            known = [place for place, channel in enumerate(covariates) if channel.ahead]
            tasks.append(
                {
                    "target": past[:series],
                    "past_covariates": {str(place): values for place, values in enumerate(past[series:])},
                    "future_covariates": {str(place): future[series + place] for place in known},
                }
            )
        forecasts = self.pipeline.predict(tasks, self.horizon, batch_size=_SERIES_AT_ONCE // 2)
        return self._own(torch.stack(forecasts), batch)

    def _with_gradient(self, state: tuple[Tensor, Batch]) -> Tensor:
        variates, batch = state
        past, future = variates.flatten(0, 1).split([self.context, self.horizon], -1)
        groups = torch.arange(len(variates), device=past.device).repeat_interleave(variates.shape[1])
        patches = math.ceil(self.horizon / self.pipeline.model_output_patch_size)
        network = self.differentiable_network()
        output = network(context=past, group_ids=groups, future_covariates=future, num_output_patches=patches)
        return self._own(output.quantile_preds.unflatten(0, variates.shape[:2]), batch)


def _loaded(name: str) -> Any:
    try:
        from chronos import BaseChronosPipeline
    except ImportError as error:
        raise InputError("from_chronos needs the chronos extra: pip install 'advbook[chronos]'.") from error
    try:
        return BaseChronosPipeline.from_pretrained(name, dtype=torch.float32, use_safetensors=True)
    except Exception as error:  # the hub's client raises many kinds
        raise InputError(
            f"The Chronos model {name!r} could not be had, as a folder or from the hub: {error}"
        ) from error


@checked
def from_chronos(model: Any, context: Context, horizon: Horizon, joint: Flag = False) -> Chronos:
    """A pretrained Chronos-Bolt or Chronos-2, which forecasts quantiles and is attacked through its gradients.

    Args:
        model: a name on the Hugging Face Hub such as `"amazon/chronos-bolt-tiny"`, a folder, or a pipeline.
        context: how many values it reads. They may have gaps.
        horizon: how many steps it forecasts.
        joint: Chronos-2 forecasts all series of the history together. It also takes any `covariates`.
    """
    pipeline = _loaded(os.fspath(model)) if isinstance(model, str | os.PathLike) else model
    kinds = {kind.__name__ for kind in type(pipeline).__mro__}
    if "Chronos2Pipeline" in kinds:
        return Chronos2(pipeline, context, horizon, joint)
    if "ChronosBoltPipeline" not in kinds:
        raise InputError(
            f"from_chronos needs Chronos-Bolt or Chronos-2, not a {type(pipeline).__name__}. "
            "Wrap the first Chronos, which draws samples, as a SampleFunction."
        )
    if joint:
        raise InputError("Chronos-Bolt forecasts each series alone. Only Chronos-2 takes joint=True.")
    return ChronosBolt(pipeline, context, horizon)
