import numpy as np
import pytest
import torch
from scipy import optimize, stats

from advbook.core.seeds import seeded
from advbook.forecast.models.likelihoods import LIKELIHOODS, Gaussian, GaussianMixture, NegativeBinomial
from advbook.forecast.models.networks import LSTM, TCN

U = torch.tensor([2.0**-24, 2.0**-13, 0.03, 0.31, 0.5, 0.77, 0.999, 1 - 2.0**-24])
ONE = torch.ones(1)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("gaussian", stats.norm(0.3, 2)),
        ("laplace", stats.laplace(0.3, 2)),
        ("logistic", stats.logistic(0.3, 2)),
        ("student_t", stats.t(2 + np.e, 0.3, 2)),
    ],
)
def test_location_scale_laws_match_scipy(name, law):
    likelihood, params = LIKELIHOODS[name]().requires_grad_(False), torch.tensor([[0.3], [float(np.log(2))]])
    draws = likelihood.draw(params, likelihood.noise(U), ONE)
    np.testing.assert_allclose(draws, law.ppf(U.double()), rtol=2e-5, atol=1e-6)
    np.testing.assert_allclose(likelihood.log_prob(params, draws, ONE), law.logpdf(draws), rtol=1e-5)


MIXTURE = torch.tensor([0.0, 1, -1, -3, 0.5, 4, -1, 0, 0.7], dtype=torch.float64)[:, None]


def test_a_mixture_draw_is_its_quantile():
    weights, law = MIXTURE[:3, 0].softmax(0).numpy(), stats.norm(MIXTURE[3:6, 0], MIXTURE[6:, 0].exp())
    truth = np.array([optimize.brentq(lambda z, u=u: weights @ law.cdf(z) - u, -50, 50) for u in U.tolist()])
    draws = GaussianMixture().draw(MIXTURE.float(), U, ONE)
    np.testing.assert_allclose(draws, truth, atol=1e-4)
    density = GaussianMixture().log_prob(MIXTURE, torch.tensor(truth), ONE).exp()
    np.testing.assert_allclose(density, law.pdf(truth[:, None]) @ weights)


def test_the_mixtures_implicit_gradient_matches_finite_differences():
    params = MIXTURE.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda p: GaussianMixture().draw(p, U.double(), ONE), [params])


def test_the_mixtures_pathwise_gradient_is_unbiased_for_its_weights_too():
    params, grid = (
        MIXTURE.clone().requires_grad_(),
        (torch.arange(200_000, dtype=torch.float64) + 0.5) / 200_000,
    )
    (found,) = torch.autograd.grad((GaussianMixture().draw(params, grid, ONE) ** 2).mean(), params)
    second_moment = (params[:3].softmax(0) * (params[3:6] ** 2 + (2 * params[6:]).exp())).sum()
    np.testing.assert_allclose(found, torch.autograd.grad(second_moment, params)[0], rtol=5e-3, atol=1e-3)


def test_negative_binomial_matches_scipy():
    params, unit = torch.tensor([[1.0], [-1.0]]), torch.tensor([7.0])
    mean, size = 7 * np.log1p(np.e), np.e
    law = stats.nbinom(size, size / (size + mean))
    draws = NegativeBinomial().draw(params, U, unit)
    np.testing.assert_allclose(draws * 7, law.ppf(U.double()), rtol=1e-6)
    found = NegativeBinomial().log_prob(params, draws, unit)
    np.testing.assert_allclose(found, law.logpmf(law.ppf(U.double())), rtol=1e-4)


def test_the_tcn_is_causal_and_continues_a_shared_history_as_if_read_whole():
    with seeded(0):
        network, past, future = TCN(1, 2, 4, 4), torch.randn(2, 11), torch.randn(6, 12)
    whole, _ = network.read(None, torch.cat([past.repeat_interleave(3, 0), future], 1), None)
    _, memory = network.read(None, past, None)
    for start, stop in ((0, 0), (0, 1), (1, 6), (6, 7), (7, 12)):
        params, memory = network.read(memory, future[:, start:stop], None)
        torch.testing.assert_close(params, whole[..., 11 + start : 12 + stop])


@pytest.mark.parametrize("network", [TCN, LSTM])
def test_feeding_back_wild_draws_does_not_overflow(network):
    with seeded(0):
        wild = network(1, 2, 3, 2).requires_grad_(False)
    wild.head.weight.abs_()
    _, memory = wild.read(None, torch.tensor([[1e4], [-1e4]]), None)
    assert wild.generate(memory, torch.full((2, 50), 5.0), None, Gaussian(), ONE, False)[1].isfinite().all()
