"""The trained forecasters that Dang-Nhu et al. (2020) published, converted to `Forecaster`."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from advbook.core.errors import InputError
from advbook.forecast.models.architecture import DEEPAR, Architecture
from advbook.forecast.models.forecaster import Forecaster

Weights = dict[str, Tensor]
DEEPAR_FILE = "reference-models/electricity-deepar.safetensors"


def load(path: str | Path) -> Forecaster:
    """Read `sp500-YEAR-runN.safetensors` or `electricity-deepar.safetensors`."""
    tensors = load_file(path)
    model, state = _deepar(tensors) if "embedding.weight" in tensors else _prices(tensors)
    for name, tensor in tensors.items():
        if name.startswith("lstm."):
            state[f"network.layers.{name[-1]}.{name[5:-1]}0"] = tensor
    model.load_state_dict(state)
    return model.eval()


def deepar(folder: Path | None) -> Forecaster:
    """The electricity model that the paper attacks, from a `data_dir`."""
    if not (folder and (folder / DEEPAR_FILE).is_file()):
        raise InputError(f"The authors' DeepAR is never downloaded. Give a data_dir that has {DEEPAR_FILE}.")
    try:
        return load(folder / DEEPAR_FILE)
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(f"{folder / DEEPAR_FILE} is damaged, or not the authors' DeepAR: {error}") from error


def _empty(*arguments: Any) -> Forecaster:
    with torch.random.fork_rng(devices=[]):
        return Forecaster(*arguments)


def _head(tensors: Weights, *names: str) -> Weights:
    return {
        f"network.head.{part}": torch.cat([tensors[f"{n}.{part}"] for n in names])
        for part in ("weight", "bias")
    }


def _prices(tensors: Weights) -> tuple[Forecaster, Weights]:
    constants = {"preprocessing.mean": tensors["return_mean"], "preprocessing.std": tensors["return_std"]}
    return _empty(Architecture(), 10), _head(tensors, "loc", "log_scale") | constants


def _deepar(tensors: Weights) -> tuple[Forecaster, Weights]:
    state = _head(tensors, "distribution_mu", "distribution_presigma")
    # Their heads read the layers interleaved, and ours one after another.
    state["network.head.weight"] = state["network.head.weight"].view(2, 40, 3).transpose(1, 2).flatten(1)
    # The partial copy lacks each client's first load, so all are taken to start in 2012.
    life = pd.Series(pd.date_range("2012-01-01", "2014-09-07 23:00", freq="h", unit="s").asi8 / 3600)
    state |= {
        "preprocessing.floor": torch.tensor(1.0),
        "covariates.embedding.weight": tensors["embedding.weight"],
        "covariates.centre": torch.tensor([life.mean(), 3.00371, 11.5, 6.17459]).expand(370, 4),
        "covariates.spread": torch.tensor([life.std(ddof=0), 2.00093, 6.92219, 3.35670]).expand(370, 4),
    }
    return _empty(DEEPAR, 24, [f"MT_{i:03}" for i in range(1, 371)], "h"), state
