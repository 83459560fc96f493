import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.inference import objective
from toy_models import gaussian_law, levels, linear, prices, random_walk, untrained

MATRIX, COVARIANCE = gaussian_law(linear(), 4)
MEAN, SD = MATRIX @ levels()["S0"].to_numpy(), np.sqrt(COVARIANCE.diagonal())


def coverage(found, truth):
    return ((found["low"] <= truth) & (truth <= found["high"])).mean()


@pytest.mark.parametrize(
    ("statistic", "truth"),
    [
        (lambda y: (y[..., -1] - MEAN[-1]) ** 2, SD[-1] ** 2),  # even: a pair is one value twice
        (lambda y: y[..., -1].exp(), np.exp(MEAN[-1] + SD[-1] ** 2 / 2)),
        (lambda y: y[..., -1] > MEAN[-1] + SD[-1], stats.norm.sf(1)),
        (forecast.ValueAt(4), None),
    ],
)
@pytest.mark.parametrize("reduce_variance", [True, False])
def test_the_interval_covers_a_closed_form_95_times_in_100(statistic, truth, reduce_variance):
    found = forecast.expect(linear(), levels(1500), statistic, reduce_variance=reduce_variance)
    if truth is None and reduce_variance:  # pairs cancel all the noise of a linear model
        np.testing.assert_allclose(found[["mean", "low", "high"]], MEAN[-1], rtol=1e-6)
    else:
        assert 0.93 <= coverage(found, truth or MEAN[-1]) <= 0.968


def test_an_event_too_rare_to_be_seen_is_not_called_impossible():
    found = forecast.expect(linear(), levels(200), lambda y: y[..., -1] > MEAN[-1] + 3.7 * SD[-1])
    assert (found["mean"] == 0).any()
    assert coverage(found, stats.norm.sf(3.7)) > 0.85
    assert (found["high"] > stats.norm.sf(3.7)).all()


def test_the_control_variate_keeps_the_mean_and_the_coverage(device):
    history = pd.concat({i: prices()["S0"] for i in range(600)}, axis=1)
    gain, model = forecast.CumulativeReturn(5), untrained()
    plain = forecast.expect(model, history, gain, reduce_variance=False, samples=4000, device=device)
    reduced = forecast.expect(model, history, gain, samples=128, device=device)
    assert abs(reduced["mean"].mean() - plain["mean"].mean()) < 3 * np.hypot(
        plain["mean"].sem(), reduced["mean"].sem()
    )
    assert 0.92 <= coverage(reduced, reduced["mean"].mean()) <= 0.975
    assert reduced["mean"].std() < plain["mean"].std()


def test_a_random_walks_expected_return_is_its_compounded_drift():
    found = forecast.expect(random_walk(), prices(), forecast.CumulativeReturn(10))
    np.testing.assert_allclose(found["mean"], 1.001**10 - 1, atol=3e-6)
    assert list(found.columns) == ["mean", "low", "high", "effective_samples"]
    assert list(found.index) == ["S0", "S1", "S2"]


def test_samples_have_the_models_law_and_series_are_independent(device):
    paths = forecast.sample(linear(), levels(2), horizon=4, samples=40_000, device=device)
    np.testing.assert_allclose(paths.mean()["S0"], MEAN, atol=0.02)
    np.testing.assert_allclose(paths.quantile(0.9)["S1"], stats.norm(MEAN, SD).ppf(0.9), atol=0.03)
    np.testing.assert_allclose(np.cov(paths.values[0].T), COVARIANCE, atol=0.02)
    assert abs(np.corrcoef(paths.values[:, :, -1])[0, 1]) < 0.02


@pytest.mark.parametrize("given", [None, forecast.Belief(forecast.ValueAt(4), 3, 0.4)])
def test_chunks_of_samples_change_nothing(monkeypatch, given):
    whole = forecast.expect(linear(), levels(2), forecast.Peak(4), given=given)
    monkeypatch.setattr(objective, "_VALUES_PER_CHUNK", 100)
    np.testing.assert_allclose(
        forecast.expect(linear(), levels(2), forecast.Peak(4), given=given), whole, rtol=1e-6
    )


def test_origins_give_what_a_cut_history_gives():
    history, gain = prices(), forecast.CumulativeReturn(5)
    found = forecast.expect(untrained(), history, gain, origins=["2020-02-10", "2020-02-14"])
    cut = forecast.expect(untrained(), history.loc[:"2020-02-10"], gain)
    pd.testing.assert_frame_equal(found.xs(pd.Timestamp("2020-02-10"), level="origin"), cut)


@pytest.mark.parametrize(
    ("statistic", "value"),
    [
        (forecast.CumulativeReturn(2), -0.1),
        (forecast.Call(3, 1.0), 0.05),
        (forecast.Call(2, 1.0), 0),
        (forecast.Put(2, 1.0), 0.1),
        (forecast.Put(3, 1.0), 0),
        (forecast.LimitSell(3, 1.1), 1),
        (forecast.LimitSell(3, 1.3), 0),
        (forecast.LimitBuy(2, 0.95), 1),
        (forecast.LimitBuy(1, 0.95), 0),
        (forecast.Total(2), 210),
        (forecast.Peak(3), 120),
    ],
)
def test_statistics_by_hand(statistic, value):
    paths, history = torch.tensor([[[120.0, 90, 105, 500]]]), torch.tensor([[[1.0, 100]]])
    assert float(statistic(paths, history)) == pytest.approx(value, abs=1e-6)
    assert float(statistic.smoothed(paths, history)) == pytest.approx(value, abs=1e-6)


def conditioned(steps, values, noise=0.0):
    """The closed-form Gaussian mean of the path, given its value at some steps."""
    at = np.array(steps) - 1
    gain = COVARIANCE[:, at] @ np.linalg.inv(COVARIANCE[np.ix_(at, at)] + np.diag(np.zeros(len(at)) + noise))
    return MEAN + gain @ (values - MEAN[at])


def above(level):
    cut = (level - MEAN[3]) / SD[3]
    return MEAN + COVARIANCE[:, 3] / SD[3] * stats.norm.pdf(cut) / stats.norm.sf(cut)


@pytest.mark.parametrize(
    ("given", "truth"),
    [
        (forecast.ValueEquals(4, 3.3), conditioned([4], [3.3])),
        (forecast.RatioEquals(3, 0.7), conditioned([3], [3.5])),
        (forecast.ValueEquals(1, 4.0), conditioned([1], [4.0])),
        (forecast.ValueEquals(1, 4.0) & forecast.ValueEquals(4, 3.0), conditioned([1, 4], [4.0, 3.0])),
        (forecast.Belief(forecast.ValueAt(4), 3.5, 0.3), conditioned([4], [3.5], 0.09)),
        (
            forecast.ValueEquals(3, 3.2) & forecast.Belief(forecast.ValueAt(4), 3.5, 0.3),
            conditioned([3, 4], [3.2, 3.5], [0, 0.09]),
        ),
        (forecast.AtLeast(forecast.ValueAt(4), 3), above(3)),
        (forecast.Event(lambda y: y[..., 3] >= 3, horizon=4), above(3)),
    ],
)
def test_conditioning_matches_the_gaussian_closed_form(given, truth):
    found = forecast.expect(linear(), levels(600), forecast.ValueAt(2), given=given)
    if (found["high"] - found["low"]).max() < 1e-5:
        np.testing.assert_allclose(found["mean"], truth[1], rtol=1e-6)
    else:
        assert 0.92 <= coverage(found, truth[1]) <= 0.975
    paths = forecast.sample(linear(), levels(), given=given, samples=50_000)
    np.testing.assert_allclose(paths.mean()["S0"], truth, atol=0.02)


def test_conditioning_prices_matches_rejection_sampling(device):
    # So volatile that leaving out the Jacobian of the last step would show.
    model, history = random_walk(sigma=0.15, horizon=4, memory=0.3), prices()[["S0"]]
    ratios = forecast.sample(model, history, samples=3_000_000).values[0] / history.iloc[-1, 0]
    kept = ratios[(np.abs(ratios[:, 3] - 1.1) < 0.01) & (ratios.min(1) <= 0.97), 2] - 1
    given = forecast.RatioEquals(4, 1.1) & forecast.AtMost(forecast.LowestRatio(4), 0.97)
    found = forecast.expect(
        model, history, forecast.CumulativeReturn(3), given=given, samples=400_000, device=device
    )
    assert found["mean"].item() == pytest.approx(kept.mean(), abs=3.5 * stats.sem(kept))
    assert 10_000 < found["effective_samples"].item() < 400_000


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            forecast.AtLeast(forecast.ValueAt(4), 99),
            "None of the 1,000 samples for series 'S0'.*Raise samples",
        ),
        (forecast.ValueEquals(4, 30), "weights for series 'S0' .* collapsed.*Raise samples to"),
        (forecast.Belief(forecast.ValueAt(4), 3, 1e-4), "collapsed"),
        (forecast.ValueEquals(4, 3) & forecast.RatioEquals(4, 1), "two exact values for step 4"),
        (forecast.ValueEquals(4, -3), "puts series 'S0' .* at -3"),
        (forecast.ValueEquals(4, pd.Series({"other": 3.0})), "no finite value for series 'S0'"),
    ],
)
def test_an_observation_that_cannot_be_honoured_says_why(given, message):
    with pytest.raises(InputError, match=message):
        forecast.expect(linear(), levels(), forecast.ValueAt(2), given=given)
    with pytest.raises(InputError, match=message):
        forecast.sample(linear(), levels(), given=given)
    with pytest.raises(InputError):
        forecast.attack(linear(), levels(), forecast.ValueAt(2), given=given, direction="up", epsilons=[0.1])


def test_a_statistic_that_is_not_finite_is_refused_by_series():
    with pytest.raises(InputError, match=r"not finite .* 'S0'"):
        forecast.expect(linear(), levels(), lambda y: (y[..., -1] - 3).log())
    with pytest.raises(InputError, match="one number for each path"):
        forecast.expect(linear(), levels(), lambda y: y.mean())
