"""What no attack can do to a smoothed forecaster.

Shifting the centre of Gaussian noise of deviation σ by a distance r turns the chance p of any event into one
within Φ(Φ⁻¹(p) ± r/σ) (Cohen, Rosenfeld and Kolter, 2019). So the quantile q of a statistic stays between its clean
quantiles Φ(Φ⁻¹(q) ± r/σ), and order statistics of independent paths bound those.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from scipy.special import ndtr, ndtri
from torch import Tensor

from advbook.core.budgets import L2, checked_budgets
from advbook.core.checks import Count, Fraction, checked
from advbook.core.errors import InputError
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import WINDOWS_PER_BATCH, Estimand
from advbook.forecast.inference.expectation import refuse_non_finite
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.channels import Covariates
from advbook.forecast.inputs.domains import PRICES
from advbook.forecast.models.smoothing import Smoothed
from advbook.forecast.threats.threat_model import ThreatModel

_VALUES_PER_BATCH = 2**22


def _radius(threat: ThreatModel, budget: float, log: bool) -> tuple[np.ndarray, np.ndarray]:
    """The Euclidean radius `(W,)` that holds the budget where the noise is added, and the last value's own part."""
    alone = budget * threat.units  # each value's largest change
    if log:
        sizes = np.abs(threat.clean)
        # A fall moves a logarithm further than a rise does, and by convexity one large fall further than many.
        with np.errstate(divide="ignore"):
            alone = -np.log1p(-np.divide(alone, sizes, out=np.zeros_like(alone), where=alone > 0).clip(max=1))
    return alone.max(-1) if isinstance(threat.norm.ball, L2) else np.linalg.norm(alone, axis=-1), alone[:, -1]


def _bounds(ordered: np.ndarray, q: float, distance: np.ndarray, risk: float) -> np.ndarray:
    """`(2, W)`: from sorted samples `(W, S)`, bounds on the quantiles `distance` normal deviations from `q`."""
    from scipy.stats import binom  # half a second to import

    count, padded = ordered.shape[1], np.pad(ordered, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    below, above = (binom.ppf(risk / 2, count, ndtr(side * ndtri(q) - distance)) for side in (1, -1))
    return padded[np.arange(len(ordered)), np.stack([below, count + 1 - above]).astype(int)]


def _carries_last_price(model: Smoothed, statistic: Statistic) -> bool:
    """Whether the statistic is the last price times a function of the noisy history. Else it is such a function."""
    if model.domain == PRICES and statistic.reads in ("levels", "ratios"):
        return statistic.reads == "levels"
    if model.domain != PRICES and statistic.reads in ("levels", "paths"):
        return False
    raise InputError(
        "The certificate would not hold for this statistic, since it can see the history without the noise. Use a "
        "built-in one for a model of prices, and for any other ValueAt, Total, Peak or a function of the paths alone."
    )


@torch.no_grad()
@checked
def certify(
    model: Smoothed,
    history: pd.DataFrame | pd.Series,
    statistic: Statistic | Callable[..., Tensor],
    *,
    epsilons: float | Iterable[float],
    quantile: Fraction = 0.5,
    norm: str = "l2",
    confidence: Fraction = 0.999,
    covariates: Covariates | None = None,
    origins: Any = None,
    samples: Annotated[Count, Field(le=_VALUES_PER_BATCH)] = 4000,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """Bounds on a quantile of `statistic` that no change of the history within each budget can cross.

    The other arguments are as in `attack`. The covariates are taken as true.

    Args:
        model: a `Smoothed` forecaster.
        quantile: which one, by default the median. The mean has no such certificate.
        samples: paths for each series and origin. More certify larger budgets.
        confidence: the chance, over the `samples`, that both bounds of a row hold.

    Returns:
        A row for each `series`, `origin` and `epsilon`, with the `clean` quantile and its bounds `low` and `high`,
        in the statistic's units. `radius` is the budget as a Euclidean distance in the units of `sigma`. The bounds
        are infinite where it is too large for that noise and these samples.
    """
    if not isinstance(model, Smoothed):
        raise InputError("Only a smoothed forecaster has a certificate. Wrap this one in forecast.Smoothed.")
    estimand, budgets = Estimand(model.frozen(device), statistic), checked_budgets(epsilons)
    carried, loader = (
        _carries_last_price(model, estimand.statistic),
        estimand.loader(history, origins, covariates),
    )
    threats, parts = ThreatModel.of(loader.windows, norm), []
    for place, batch in loader.batches(min(_VALUES_PER_BATCH // samples, WINDOWS_PER_BATCH), "Certifying"):
        chunks = objective_for(estimand, batch).clean_paths(stream(batch.keys, seed, "certify"), samples)
        draws = [estimand.evaluate(paths, batch.values, None)[0].cpu() for _, paths, _ in chunks]
        ordered = np.sort(torch.cat(draws, 1).double().numpy())
        refuse_non_finite(np.isfinite(ordered).all(-1), batch, "statistic")
        clean = np.quantile(ordered, quantile, -1, method="inverted_cdf")
        threat, sigma = threats[place], batch.each("sigma", model.sigma)
        # The history is rounded to the model's dtype before it gets its noise, which may lengthen a change.
        sizes = np.where(threat.units > 0, 1 if model.log else np.abs(threat.clean), 0)
        rounding = torch.finfo(batch.values.dtype).eps * np.linalg.norm(sizes, axis=-1)
        for budget in budgets:
            radius, last = _radius(threat, budget, model.log)
            low, high = _bounds(ordered, quantile, (radius + rounding * (radius > 0)) / sigma, 1 - confidence)
            if carried:
                fall = -np.expm1(-last)
                low, high = low * (1 - fall * np.sign(low)), high * (1 + fall * np.sign(high))
            columns = {"epsilon": budget, "radius": radius, "clean": clean, "low": low, "high": high}
            parts.append(loader.windows.labels.iloc[place].assign(**columns))
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
