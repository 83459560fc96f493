"""A trained GluonTS DeepAR, with paths that are differentiable in the history and the covariates.

Its own `forward` draws with `sample()`, which has no gradient. This runs the same modules on the same
features, and draws each step by its quantile function instead.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import torch
from torch import Tensor
from torch.distributions import NegativeBinomial, Normal, StudentT

from advbook.core.errors import InputError, model_errors
from advbook.forecast.inputs.channels import Inputs
from advbook.forecast.inputs.domains import NUMBERS_WITH_GAPS, Domain
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.base import Features, Model, Sampling, like
from advbook.forecast.models.calendar import check_regular, frequency_of
from advbook.forecast.models.exogenous import refuse_incomplete
from advbook.forecast.models.likelihoods import draw_count
from advbook.forecast.models.networks import branch

_FEATURES = ("feat_static_cat", "feat_static_real", "past_time_feat", "future_time_feat", "past_is_pad")
_DYNAMIC = "feat_dynamic_real"


def _student_quantile(freedom: Tensor, u: Tensor) -> Tensor:
    at, level = freedom.detach().double().cpu().numpy(), u.double().cpu().numpy()
    quantile = scipy.special.stdtrit(at, level)
    if not freedom.requires_grad:
        return u.new_tensor(quantile)
    derivative = (scipy.special.stdtrit(at * (1 + 1e-5), level) - quantile) / (1e-5 * at)
    return u.new_tensor(quantile) + u.new_tensor(derivative) * (freedom - freedom.detach())


def _draw(distribution: Any, u: Tensor) -> Tensor:
    if isinstance(distribution, NegativeBinomial):
        return draw_count(distribution.mean.double(), distribution.total_count.double(), u)
    base = distribution.base_dist
    standard = (
        base.icdf(u) if isinstance(base, Normal) else base.loc + base.scale * _student_quantile(base.df, u)
    )
    return distribution.loc + distribution.scale * standard


def _step(frequency: Any) -> float:
    """The mean step in seconds, which is about the same for weeks that end on different days, say."""
    start = pd.Timestamp("2000-01-01")
    return (start + 100 * pd.tseries.frequencies.to_offset(frequency) - start).total_seconds() / 100


class DeepAR(Model):
    def __init__(
        self,
        predictor: Any,
        network: Any,
        fields: Mapping[Hashable, Mapping[str, Any]],
        names: Sequence[Hashable],
    ) -> None:
        super().__init__(network._past_length, predictor.prediction_length)
        self.network, self.transform, self.fields = network, predictor.input_transform, dict(fields)
        self.inputs, self.frequency = Inputs(names), network.__init_args__["freq"]
        # The network's dynamic features are the calendar's, then the age, then the user's.
        calendar = sum(len(getattr(step, "date_features", ())) for step in self.transform.transformations)
        self.dynamic, self.named = (
            network.num_feat_dynamic_real - calendar - 1,
            len(self.inputs.covariates or ()),
        )
        if self.named and self.named != self.dynamic:
            raise InputError(
                f"The predictor has {self.dynamic} rows of {_DYNAMIC}, and covariates names {self.named}."
            )
        if self.named and any(_DYNAMIC in entry for entry in self.fields.values()):
            raise InputError(f"Give {_DYNAMIC} in fields or as named covariates, not both.")

    @property
    def domain(self) -> Domain:
        return NUMBERS_WITH_GAPS

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            discrete=issubclass(self.network.distr_output.distr_cls, NegativeBinomial),
            controlled=None if self.network.nonnegative_pred_samples else self._conditional_means,
        )

    def _dynamic(self, name: Hashable, needed: int, most: int) -> np.ndarray:
        """The first `needed` steps of a series' `feat_dynamic_real`. `encode` fills in named covariates."""
        if self.named:
            return np.zeros((self.named, needed), np.float32)
        if _DYNAMIC not in self.fields.get(name, {}):
            raise InputError(
                f"The predictor needs {_DYNAMIC!r} for series {name!r}. "
                "Name its rows with from_gluonts(covariates=[...]), or give it in fields."
            )
        given = np.atleast_2d(self.fields[name][_DYNAMIC])
        if len(given) != self.dynamic or not needed <= given.shape[1] <= most:
            raise InputError(
                f"The {_DYNAMIC} of series {name!r} has the shape {given.shape}. From the series' first reading "
                f"to {self.horizon} steps after the history, it would be {self.dynamic, most}."
            )
        return given[:, :needed]

    def prepare(self, history: History, horizon: int) -> Features:
        periods = history.times
        if not isinstance(periods, pd.PeriodIndex):
            frequency = frequency_of(periods)
            offset = pd.DatetimeIndex([], freq=frequency).freq
            periods = check_regular(periods, frequency, 0).tz_localize(None).to_period(offset)
        if not np.isclose(_step(periods.freq), _step(self.frequency), rtol=0.05):
            raise InputError(
                f"The predictor was trained on the frequency {self.frequency!r}, and the history has "
                f"{periods.freqstr!r}. Its lags and calendar would be wrong."
            )

        def features(column: int, end: int) -> dict[str, Any]:
            name, values = history.series[column], history.values[: end + 1, column]
            first = np.isfinite(values).argmax()  # the age feature counts from here
            entry = {"start": periods[first], "target": values[first:].copy(), **self.fields.get(name, {})}
            with model_errors(f"to prepare series {name!r}"):
                if self.dynamic:
                    entry[_DYNAMIC] = self._dynamic(
                        name, end + 1 - first + horizon, len(periods) - first + horizon
                    )
                try:
                    (found,) = self.transform([entry], is_train=False)
                except KeyError as error:
                    raise InputError(
                        f"The predictor needs {error} for series {name!r}. Give it in fields."
                    ) from error
            if found["past_target"][found["past_observed_values"] == 0].any():
                raise InputError(
                    f"Series {name!r} has gaps, which this predictor fills with other values than 0."
                )
            return found

        def gather(windows: Windows) -> dict[str, Tensor]:
            found = list(map(features, windows.columns, windows.ends))
            stacked = {name: np.stack([one[name] for one in found]) for name in _FEATURES}
            read = np.minimum((stacked["past_is_pad"] == 0).sum(1), self.network.context_length - 1)
            for name in windows.channels:
                refuse_incomplete(windows, name, read)
            return {name: torch.as_tensor(array, device=like(self).device) for name, array in stacked.items()}

        return gather

    @model_errors("to read a history")
    def encode(self, history: Tensor, batch: Batch) -> Any:
        *features, past, future, padded = (batch.features[name] for name in _FEATURES)
        if self.named:
            before, after = batch.inputs.mT.split([self.context, self.horizon], 1)
            before = torch.where(padded[..., None] > 0, past[..., -self.named :], before)
            past = torch.cat([past[..., : -self.named], before], -1)
            future = torch.cat([future[..., : -self.named], after], -1)
        observed, history = ~history.isnan(), history.nan_to_num(0)
        params, scale, _, static, memory = self.network.unroll_lagged_rnn(
            *features, past, history, observed.to(history), future[:, :1]
        )
        return [param[:, -1:] for param in params], scale, static, memory, history / scale, future

    @model_errors("to draw paths")
    def _generate(self, state: Any, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The draws, and the conditional mean of each."""
        params, scale, static, memory, past, future = state
        u, network = noise.flatten(0, 1), self.network
        params, scale = [branch(param, len(u)) for param in params], branch(scale, len(u))
        memory = tuple(part.repeat_interleave(noise.shape[1], 1) for part in memory)
        draws: list[Tensor] = []
        means, lags = [], np.array(network.lags_seq)
        for step in range(noise.shape[-1]):
            if step:
                # A lag reaches either a draw or the history, which all samples of a window share.
                recent = torch.cat(draws, 1)[:, np.maximum(step - 1 - lags, 0)] / scale
                older = branch(past[:, np.minimum(step - 1 - lags, -1)], len(u))
                lagged = torch.where(torch.as_tensor(lags < step, device=u.device), recent, older)
                known = branch(torch.cat([static, future[:, step]], 1), len(u))
                output, memory = network.rnn(torch.cat([lagged, known], 1)[:, None], memory)
                params = network.param_proj(output)
            copies = [param.clone() for param in params]  # GluonTS writes to them
            distribution = network.output_distribution(copies, scale=scale)
            draws.append(_draw(distribution, u[:, step : step + 1]))
            means.append(distribution.mean)
        paths = network.post_process_samples(torch.cat(draws, 1))
        return paths.view_as(noise), torch.cat(means, 1).view_as(noise)

    def simulate(self, state: Any, noise: Tensor) -> Tensor:
        return self._generate(state, noise)[0]

    def _conditional_means(self, state: Any, noise: Tensor) -> Tensor:
        return self._generate(state, noise)[1]


def from_gluonts(
    predictor: Any,
    fields: Mapping[Hashable, Mapping[str, Any]] | None = None,
    *,
    covariates: Sequence[Hashable] = (),
) -> Model:
    """Wrap the predictor that `gluonts.torch.DeepAREstimator.train` returned.

    Args:
        predictor: a DeepAR whose output is Student-t, normal or negative binomial.
        fields: for each series, the other fields of its GluonTS entry, as in
            `{"shop 1": {"feat_static_cat": [0]}}`.
        covariates: a name for each row of its `feat_dynamic_real`, in that order. Calls then take their readings as
            `covariates=`, and `perturb=` attacks them. All are known in advance.

    Returns:
        A forecaster that can be sampled and attacked through its gradients. Its histories need a regular index.
    """
    network: Any = getattr(getattr(predictor, "prediction_net", None), "model", None)
    if type(network).__name__ != "DeepARModel":
        raise InputError(
            f"from_gluonts needs the predictor of a torch DeepAR, not a {type(predictor).__name__}."
        )
    if (
        not issubclass(network.distr_output.distr_cls, StudentT | Normal | NegativeBinomial)
        or predictor.output_transform
    ):
        raise InputError(
            "This predictor's output is not one that from_gluonts can draw. Wrap it as a SampleFunction."
        )
    return DeepAR(predictor, network, fields or {}, () if covariates is None else covariates)
