"""The settings that say what a forecaster is."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from advbook.core.checks import Count, Settings, Whole, check
from advbook.core.errors import InputError, choose
from advbook.forecast.inputs.windows import Context
from advbook.forecast.models.likelihoods import LIKELIHOODS, LINKS
from advbook.forecast.models.networks import LSTM, TCN, Lagged, Network
from advbook.forecast.models.preprocessing import PREPROCESSING

# Each network with the width and depth of Appendix B.2.
_NETWORKS = {"lstm": (LSTM, 25, 1), "tcn": (TCN, 3, 8)}


@dataclass(frozen=True)
class Architecture(Settings):
    """What kind of forecaster `fit` trains. `fit` also takes each field as an argument of its own.

    The defaults are the paper's price model, a Gaussian LSTM on returns. `DEEPAR` is its model of electricity.

    Attributes:
        network: `"lstm"` or `"tcn"`.
        likelihood: `"gaussian"`, `"laplace"`, `"logistic"`, `"student_t"`, `"mixture"`,
            `"negative_binomial"`, or `"point"` for a deterministic forecast.
        preprocessing: `"returns"` for prices, `"scaled"` for loads, `"counts"` for the negative binomial,
            `"standardised"` for any series, with zeros, negative values or missing readings.
        context: how many past values a forecast reads.
        hidden: units in a layer. By default 25 for the LSTM and 3 for the TCN.
        layers: by default 1 for the LSTM and 8 for the TCN.
        link: `"exp"` or `"softplus"`, which makes the likelihood's scale positive.
        embedding: the size of a series embedding. Above 0, the model also reads the age and the calendar.
        lags: seasonal lags, such as `(24, 25, 48)`: to predict a value, the network also reads those that many
            steps before it, sampled or not. None may exceed `context`, and a model of returns takes none.
    """

    network: str = "lstm"
    likelihood: str = "gaussian"
    preprocessing: str = "returns"
    context: Annotated[Context, Field(ge=2)] = 241
    hidden: Annotated[Count, Field(le=4096)] | None = None
    layers: Annotated[Count, Field(le=16)] | None = None
    link: str = "exp"
    embedding: Annotated[Whole, Field(le=4096)] = 0
    lags: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        choose("network", self.network, _NETWORKS)
        choose("preprocessing", self.preprocessing, PREPROCESSING)
        choose("link", self.link, LINKS)
        if choose("likelihood", self.likelihood, LIKELIHOODS).discrete != (self.preprocessing == "counts"):
            raise InputError(
                "likelihood='negative_binomial' and preprocessing='counts' go only with each other."
            )
        if not pd.api.types.is_list_like(self.lags):
            raise InputError(f"lags must be a list of steps, such as (24, 48), not {self.lags!r}.")
        object.__setattr__(self, "lags", tuple(sorted({check("A lag", lag, Count) for lag in self.lags})))
        if self.lags and self.lags[-1] > self.context:
            raise InputError(f"The lag {self.lags[-1]} reaches beyond the context of {self.context} values.")
        if self.lags and self.preprocessing == "returns":
            raise InputError(
                "A model of returns takes no lags. Add preprocessing='standardised' or 'scaled'."
            )

    def changed(self, **options: Any) -> "Architecture":
        """A copy with other values for some fields."""
        for name in options:
            choose("A model option", name, {field.name: field for field in fields(self)})
        if options.get("likelihood") == "negative_binomial":
            options = {"preprocessing": "counts"} | options
        return replace(self, **options)

    def build_network(self, inputs: int, outputs: int) -> Network:
        kind, hidden, layers = _NETWORKS[self.network]
        network = kind(inputs + len(self.lags), outputs, self.hidden or hidden, self.layers or layers)
        return Lagged(network, self.lags) if self.lags else network


DEEPAR = Architecture(preprocessing="scaled", context=168, hidden=40, layers=3, link="softplus", embedding=20)
