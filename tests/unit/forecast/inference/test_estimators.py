import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from advbook import forecast
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.noise import STRATIFIED
from advbook.forecast.inference.objective import Objective
from advbook.forecast.models.base import frozen
from advbook.studies.prices.gradients import exact_gradient
from toy_models import Autoregression, gaussian_law, levels, linear, prices, random_walk, untrained

MATRIX, COVARIANCE = gaussian_law(linear(), 4)
HISTORY = levels()["S0"].to_numpy()
ALL = ["reparametrization", "score", "published_score"]


def assert_unbiased(found, truth, slack=0.0):
    """The mean over independent copies is the truth, and the test had the power to see otherwise."""
    error, size = found.sem().to_numpy(), np.abs(truth).max()
    assert (np.abs(found.mean().to_numpy() - truth) <= 4.5 * error + (1e-4 + slack) * size).all()
    assert error.max() < 0.05 * size


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic", "student_t", "mixture"])
@pytest.mark.parametrize(
    "options", [{}, {"network": "tcn", "layers": 3}, {"preprocessing": "scaled", "layers": 2}]
)
@pytest.mark.parametrize("given", [None, forecast.RatioEquals(4, 1.01)])
def test_pathwise_gradients_match_finite_differences_on_common_noise(likelihood, options, given):
    model = frozen(untrained(likelihood=likelihood, **options).double(), "cpu")
    estimand = Estimand(model, lambda y, x: (y[..., 2] / x[..., -1]) ** 2, given)
    objective = Objective(estimand, batch := estimand.loader(prices(), None)[:1])
    noise = objective.noise(batch.keys, 4, STRATIFIED)

    def samples(history):
        parts = objective.samples(objective.encode(history), history, noise, reduced=False)
        return sum(part for part in parts if part is not None)

    assert torch.autograd.gradcheck(samples, [batch.values.requires_grad_()], fast_mode=True)


@pytest.mark.parametrize("estimator", ALL)
def test_plain_estimators_match_a_closed_form(estimator, device):
    truth = 2 * (MATRIX[3] @ HISTORY) * MATRIX[3]
    found = forecast.gradient(
        linear(), levels(200), lambda y: y[..., 3] ** 2, estimator=estimator, device=device
    )
    assert_unbiased(found, truth)


@pytest.mark.parametrize("estimator", ALL)
@pytest.mark.parametrize(
    ("given", "noise", "moves"),
    [
        (forecast.ValueEquals(4, 3.0), 0, 0),
        (forecast.RatioEquals(4, 0.6), 0, 0.6),
        (forecast.Belief(forecast.ValueAt(4), 3.0, 0.5), 0.25, 0),
    ],
)
def test_bayesian_estimators_match_gaussian_conditioning(estimator, given, noise, moves):
    pull = COVARIANCE[1, 3] / (COVARIANCE[3, 3] + noise)
    truth = MATRIX[1] + pull * (moves * np.eye(6)[-1] - MATRIX[3])
    found = forecast.gradient(linear(), levels(200), forecast.ValueAt(2), given=given, estimator=estimator)
    assert_unbiased(found, truth, slack=0.005)  # a ratio of sums is biased by about 1 / samples


def differences(function, history, step=1e-5):
    return np.array([function(history + step * e) - function(history - step * e) for e in np.eye(6)]) / (
        2 * step
    )


def test_the_score_estimator_sees_through_an_event():
    def truncated_mean(history):
        mean, sd = MATRIX @ history, np.sqrt(COVARIANCE[3, 3])
        cut = (3 - mean[3]) / sd
        return mean[1] + COVARIANCE[1, 3] / sd * stats.norm.pdf(cut) / stats.norm.sf(cut)

    given = forecast.AtLeast(forecast.ValueAt(4), 3)
    found = forecast.gradient(linear(), levels(300), forecast.ValueAt(2), given=given)
    assert_unbiased(found, differences(truncated_mean, HISTORY), slack=0.005)


@pytest.mark.parametrize(
    ("statistic", "limit"),
    [
        (forecast.LimitSell(1, 1.01), lambda last: 1.01 * last),
        (lambda y, x: y[..., 0] / x[..., -1] >= 1.01, lambda last: 1.01 * last),
        (lambda y: y[..., 0] >= 5.05, lambda last: 5.05),
    ],
)
def test_the_score_estimator_sees_a_step_whether_or_not_it_moves_with_the_last_price(statistic, limit):
    def chance(history):
        expected = 1 + 0.1 * (history[-1] / history[-2] - 1)
        return stats.norm(expected, 0.02).sf(limit(history[-1]) / history[-1])

    model = random_walk(drift=0, memory=0.1, horizon=1)
    assert_unbiased(forecast.gradient(model, levels(200), statistic), differences(chance, HISTORY))
    assert (forecast.gradient(model, levels(), statistic, estimator="reparametrization") == 0).all(axis=None)


@pytest.mark.parametrize("estimator", ["score", "smoothed"])
def test_the_gradient_of_an_expected_count(estimator):
    model = untrained(likelihood="negative_binomial", context=6, horizon=1)
    model.network = Autoregression([0.5, 1.0], [0, -1])

    def expected(history):
        scale = 1 + history.mean()
        return scale * np.log1p(np.exp(history[-2:] @ [0.5, 1.0] / scale))

    found = forecast.gradient(model, levels(100), lambda y: y[..., 0], estimator=estimator, samples=500)
    assert_unbiased(found, differences(expected, HISTORY))


@pytest.mark.parametrize("estimator", ["reparametrization", "score"])
@pytest.mark.parametrize("given", [None, forecast.RatioEquals(3, 1.0008)])
def test_estimators_match_quadrature_on_an_lstm(estimator, given):
    model, history, gain = untrained(gain=4), prices()["S0"], forecast.CumulativeReturn(2)
    copies = pd.concat(dict.fromkeys(range(200), history), axis=1)
    found = forecast.gradient(model, copies, gain, given=given, estimator=estimator, samples=2000)
    assert_unbiased(found, exact_gradient(model, history, gain, given).to_numpy(), slack=0.005)


def test_the_baseline_lowers_the_variance():
    plain, centred = (
        forecast.gradient(linear(), levels(100), forecast.ValueAt(4), estimator=name, samples=50).var().sum()
        for name in ("published_score", "score")
    )
    assert centred < plain / 4
