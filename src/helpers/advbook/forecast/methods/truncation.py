"""A truncated context: most steps change only the values that an LSTM still remembers, and skip reading the rest."""

import copy
from dataclasses import replace

import numpy as np
import torch

from advbook.core.seeds import stream, uniform
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.settings import SearchSettings
from advbook.forecast.models.base import like
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.models.preprocessing import Returns

_PROBES = 32


def memory_length(model: Forecaster, horizon: int, kept: float) -> int:
    """How many of the last prices hold the share `kept` of the squared gradient, on random returns.

    No window has a say, so that none changes its neighbours' results.
    """
    keys, example = stream(np.arange(_PROBES, dtype=np.uint64), 0, "memory"), like(model)
    with torch.enable_grad():
        uniforms = uniform(keys, model.context - 1 + horizon, device=example.device).to(example)
        returns = (uniforms.logit() / 1.8).requires_grad_()
        means = model.likelihood.mean(model.network.read(None, returns, None)[0][..., -horizon - 1 :])
        (gradient,) = torch.autograd.grad(means.sum(), returns)
    # A price raises its own day's return and lowers the next one's.
    energy = gradient[:, : model.context].diff().flip(-1).double().square().cumsum(-1)
    return int(((energy / energy[:, -1:]).nan_to_num(0).mean(0) < kept).sum()) + 1


def truncated(problem: Problem, settings: SearchSettings) -> Problem:
    """`problem` with its old values fixed, and read once. Its gains are exact for changes to the others.

    That needs an LSTM on returns. A user's statistic may read any value, and a mask may leave the attacker only
    old ones, so those problems too come back as they are.
    """
    model, batch, (least, most) = problem.estimand.model, problem.batch, settings.truncation
    if (
        type(model) is not Forecaster
        or not isinstance(model.preprocessing, Returns)
        or model.covariates
        or batch.channels
    ):
        return problem
    if model.architecture.network != "lstm" or model.context < least:
        return problem
    if problem.estimand.continuous is None or problem.threat.limits.mask is not None:
        return problem
    length = memory_length(model, problem.estimand.horizon, settings.truncated_energy)
    if length > most * model.context:
        return problem
    with torch.no_grad():
        memory = model.encode(batch.values[:, :-length], batch).memory
    short = copy.copy(problem)
    # The first of these values anchors the first return, and stays as it is.
    recent = replace(batch, values=batch.values[:, -length - 1 :].contiguous(), context=length + 1)
    short.objective = replace(problem.objective, batch=recent, memory=memory)
    short.units = torch.nn.functional.pad(problem.units[:, -length:], (1, 0))
    short.floor = problem.floor[:, -length - 1 :].contiguous()
    return short
