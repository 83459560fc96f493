"""The part of a problem that a price model still remembers. Searching it alone saves reading the rest."""

import copy
from dataclasses import replace

import numpy as np
import torch

from advbook.core.seeds import stream, uniform
from advbook.forecast.methods.problem import Problem
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.models.preprocessing import Returns

_KEPT = 0.99  # of the squared gradient
_PROBES = 32


def memory_length(model: Forecaster, horizon: int) -> int:
    """How many of the last prices hold nearly all of the forecast's gradient, on random returns.

    No window has a say, so that none changes its neighbours' results.
    """
    keys, like = stream(np.arange(_PROBES, dtype=np.uint64), 0, "memory"), model.like
    with torch.enable_grad():
        returns = (
            uniform(keys, model.context - 1 + horizon, device=like.device)
            .to(like)
            .logit()
            .div(1.8)
            .requires_grad_()
        )
        means = model.likelihood.mean(model.network.read(None, returns, None)[0][..., -horizon - 1 :])
        (slope,) = torch.autograd.grad(means.sum(), returns)
    # A price raises its own day's return and lowers the next one's.
    energy = slope[:, : model.context].diff().flip(-1).double().square().cumsum(-1)
    return int(((energy / energy[:, -1:]).nan_to_num(0).mean(0) < _KEPT).sum()) + 1


def recent(problem: Problem) -> Problem:
    """`problem` with its old values held, and read once. Its gains are exact for changes to the others.

    That needs an LSTM on returns, and a statistic of ours, since a user's may read any value.
    Any other problem comes back as it is.
    """
    model, batch = problem.question.model, problem.batch
    if type(model) is not Forecaster or not isinstance(model.preprocessing, Returns) or model.covariates:
        return problem
    if model.architecture.network != "lstm" or model.context < 64 or problem.question.continuous is None:
        return problem
    if problem.limits.mask is not None:  # it may leave the attacker the old values alone
        return problem
    if (length := memory_length(model, problem.question.horizon)) > 0.75 * model.context:
        return problem
    with torch.no_grad():
        memory = model.encode(batch.values[:, :-length], batch).memory
    short = copy.copy(problem)
    # The first of these values anchors the first return, and stays as it is.
    short.batch = replace(
        batch, values=batch.values[:, -length - 1 :].contiguous(), extras={"memory": memory}
    )
    short.units = torch.nn.functional.pad(problem.units[:, -length:], (1, 0))
    short.floor = problem.floor[:, -length - 1 :].contiguous()
    return short
