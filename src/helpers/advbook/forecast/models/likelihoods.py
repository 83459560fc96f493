"""The distribution of the next value, given the network's parameters `(P, ...)` (Sections 2.1 and 3.2).

Each is sampled by its quantile function, so one stream of uniform numbers serves them all,
`1 - u` is the antithetic draw, and a draw moves smoothly with the parameters.

Values are standardised. `unit` is what 1 stands for in the data's own units; only counts need it.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy.special
import torch
from torch import Tensor, nn
from torch.nn import functional

Link = Callable[[Tensor], Tensor]
LINKS: dict[str, Link] = {"exp": torch.exp, "softplus": functional.softplus}


def normal_quantile(u: Tensor) -> Tensor:
    # erfinv is vectorised where ndtri is not, and 2u - 1 is exact on the grid of `seeds.uniform`.
    return (2 * u - 1).erfinv_().mul_(math.sqrt(2))


def _normal_log_density(x: Tensor) -> Tensor:
    return -0.5 * x**2 - 0.5 * math.log(2 * math.pi)


class Likelihood(nn.Module):
    """`link` turns a network output into a positive scale."""

    outputs = 2
    random = True
    discrete = False

    def __init__(self, link: Link = torch.exp) -> None:
        super().__init__()
        self.link = link

    def noise(self, u: Tensor) -> Tensor:
        """The part of a draw that does not depend on the parameters: the paper's η."""
        return u

    def draw(self, params: Tensor, noise: Tensor, unit: Tensor) -> Tensor:
        """One value for each entry of `noise`, differentiable in `params`."""
        raise NotImplementedError

    def mean(self, params: Tensor) -> Tensor:
        return params[0]

    def log_prob(self, params: Tensor, value: Tensor, unit: Tensor) -> Tensor:
        raise NotImplementedError


class LocationScale(Likelihood):
    """`location + scale * noise`, for noise that is symmetric about zero."""

    def standard_log_prob(self, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, params: Tensor, noise: Tensor, unit: Tensor) -> Tensor:
        location, scale = params
        return torch.addcmul(location, self.link(scale), noise)

    def log_prob(self, params: Tensor, value: Tensor, unit: Tensor) -> Tensor:
        location, scale = params
        scale = self.link(scale)
        return self.standard_log_prob((value - location) / scale) - scale.log()


class Gaussian(LocationScale):
    """Equation 4."""

    def noise(self, u: Tensor) -> Tensor:
        return normal_quantile(u)

    def standard_log_prob(self, noise: Tensor) -> Tensor:
        return _normal_log_density(noise)


class Laplace(LocationScale):
    def noise(self, u: Tensor) -> Tensor:
        return (0.5 - u).sign() * (2 * torch.minimum(u, 1 - u)).log()

    def standard_log_prob(self, noise: Tensor) -> Tensor:
        return -noise.abs() - math.log(2)


class Logistic(LocationScale):
    def noise(self, u: Tensor) -> Tensor:
        return u.logit()

    def standard_log_prob(self, noise: Tensor) -> Tensor:
        return -noise - 2 * functional.softplus(-noise)


_LARGEST, _KNOTS = 5.5, 8192  # normal quantiles: `seeds.uniform` never passes 5.3


@lru_cache(maxsize=8)
def _student_quantiles(freedom: float) -> np.ndarray:
    return -scipy.special.stdtrit(freedom, scipy.special.ndtr(-np.linspace(0, _LARGEST, _KNOTS + 1)))


class StudentT(LocationScale):
    """Student's t. Its degrees of freedom are one trained number above 2, so it has a variance."""

    def __init__(self, link: Link = torch.exp) -> None:
        super().__init__(link)
        self.log_excess_freedom = nn.Parameter(torch.ones(()))

    @property
    def freedom(self) -> Tensor:
        return 2 + self.log_excess_freedom.exp()

    def noise(self, u: Tensor) -> Tensor:
        # The exact quantile costs 30 times an LSTM step. This table is within 1e-6 of it, relatively.
        table = u.new_tensor(_student_quantiles(self.freedom.item()))
        normal = normal_quantile(u)
        position = normal.abs() * (_KNOTS / _LARGEST)
        knot = position.long().clamp_max(_KNOTS - 1)
        return normal.sign() * torch.lerp(table[knot], table[knot + 1], position - knot)

    def standard_log_prob(self, noise: Tensor) -> Tensor:
        freedom = self.freedom
        constant = ((freedom + 1) / 2).lgamma() - (freedom / 2).lgamma() - (math.pi * freedom).log() / 2
        return constant - (freedom + 1) / 2 * (noise**2 / freedom).log1p()


class PointMass(LocationScale):
    """A deterministic forecast (Section 4.1). Its `log_prob` is minus half the squared error."""

    outputs = 1
    random = False

    def noise(self, u: Tensor) -> Tensor:
        return torch.zeros_like(u)

    def draw(self, params: Tensor, noise: Tensor, unit: Tensor) -> Tensor:
        return params[0]

    def log_prob(self, params: Tensor, value: Tensor, unit: Tensor) -> Tensor:
        return -0.5 * (value - params[0]) ** 2


class GaussianMixture(Likelihood):
    """Three Gaussians, with implicit reparametrisation (Figurnov, Mohamed and Mnih, 2018).

    A draw solves `F(z) = u`, so its gradient is minus that of `F` over the density.
    """

    outputs = 9

    def _components(self, params: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, locations, scales = params.contiguous().chunk(3)
        return logits.log_softmax(0), locations, self.link(scales)

    def mean(self, params: Tensor) -> Tensor:
        log_weights, locations, _ = self._components(params)
        return (log_weights.exp() * locations).sum(0)

    def log_prob(self, params: Tensor, value: Tensor, unit: Tensor) -> Tensor:
        log_weights, locations, scales = self._components(params)
        return (log_weights + _normal_log_density((value - locations) / scales) - scales.log()).logsumexp(0)

    def draw(self, params: Tensor, noise: Tensor, unit: Tensor) -> Tensor:
        log_weights, locations, scales = self._components(params)
        # Mirror the upper half, where 1 - F has too few digits.
        side, tail = 1 - 2 * (noise > 0.5).to(noise.dtype), torch.minimum(noise, 1 - noise)
        halves, locations, slopes = log_weights.exp() / 2, side * locations, 1 / (math.sqrt(2) * scales)

        def cdf(z: Tensor) -> Tensor:
            return (halves * ((locations - z) * slopes).erfc()).sum(0)

        with torch.no_grad():
            root, high = (locations + scales * normal_quantile(tail)).aminmax(dim=0)
            width = high - root
            for _ in range(round(-math.log2(torch.finfo(noise.dtype).eps))):
                width = width / 2
                root = root + width * (cdf(root + width) < tail)
            density = self.log_prob(params, side * root, unit).exp().clamp_min(1e-30)
        level = cdf(root)
        return side * (root - (level - level.detach()) / density)


class NegativeBinomial(Likelihood):
    """Counts with mean `m` and variance `m + α m²`, as in DeepAR.

    A count has no pathwise gradient. `draw` gives it that of `m + sd * noise` with the noise held,
    which is biased, and which only the smoothed estimator uses.
    """

    discrete = True

    def mean(self, params: Tensor) -> Tensor:
        return functional.softplus(params[0]) + 1e-6

    def _moments(self, params: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        """The mean count and 1/α, in float64: the log-gammas of large counts nearly cancel."""
        return (self.mean(params) * unit).double(), 1 / (self.link(params[1]).double() + 1e-6)

    def log_prob(self, params: Tensor, value: Tensor, unit: Tensor) -> Tensor:
        mean, size = self._moments(params, unit)
        law = torch.distributions.NegativeBinomial(size, logits=(mean / size).log(), validate_args=False)
        return law.log_prob((value * unit).detach().round().double()).to(value.dtype)

    def draw(self, params: Tensor, noise: Tensor, unit: Tensor) -> Tensor:
        return draw_count(*self._moments(params, unit), noise) / unit


def draw_count(mean: Tensor, size: Tensor, u: Tensor) -> Tensor:
    """The negative binomial's quantile `u`, with the gradient that `NegativeBinomial` describes."""
    from scipy.stats import nbinom  # half a second to import, which other models need not pay

    level, n, p = (tensor.detach().cpu().numpy() for tensor in (u.double(), size, size / (size + mean)))
    count = mean.new_tensor(nbinom.ppf(level, n, p))
    deviation = (mean + mean**2 / size).sqrt()
    smooth = mean + deviation * ((count - mean) / deviation).detach()
    return (count + (smooth - smooth.detach())).to(u.dtype)


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "logistic": Logistic,
    "student_t": StudentT,
    "mixture": GaussianMixture,
    "negative_binomial": NegativeBinomial,
    "point": PointMass,
}
