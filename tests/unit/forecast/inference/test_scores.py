import numpy as np
import pytest
import torch
from scipy import stats

from advbook import forecast
from advbook.forecast.inference import objective, scores
from advbook.forecast.inference.sampling import summarise
from toy_models import prices, untrained


def test_crps_matches_the_gaussian_closed_form_even_from_few_samples():
    samples, outcome = np.random.default_rng(0).normal(size=(100_000, 3)), 0.7
    truth = outcome * (2 * stats.norm.cdf(outcome) - 1) + 2 * stats.norm.pdf(outcome) - 1 / np.sqrt(np.pi)
    assert scores.crps(samples, np.full(100_000, outcome)).mean() == pytest.approx(truth, rel=0.01)
    assert scores.crps(np.array([[2.0]]), np.array([5.0])) == 3


def test_skill_is_0_for_an_oracle_1_for_climatology_and_2_for_one_draw_of_it():
    outcomes, draws = np.random.default_rng(0).normal(size=(2, 50_000))
    edges = np.linspace(-1, 1, 9)

    def skill(samples):
        score = scores.ranked_probability_score((samples[..., None] < edges).mean(1), outcomes, edges)
        return score.sum() / scores.climatology_score(outcomes, edges).sum()

    assert skill(outcomes[:, None]) == 0
    assert skill(outcomes[None]) == pytest.approx(1)
    assert skill(draws[:, None]) == pytest.approx(2, abs=0.03)


def test_deepars_scores_by_hand():
    forecasts, outcomes = np.array([1.0, 6.0]), np.array([2.0, 3.0])
    assert scores.normalised_deviation(forecasts, outcomes) == pytest.approx(4 / 5)
    assert scores.normalised_rmse(forecasts, outcomes) == pytest.approx(np.sqrt(5) / 2.5)
    assert scores.quantile_loss(forecasts, outcomes, 0.9) == pytest.approx(2 * (0.9 + 0.3) / 5)
    assert scores.outcome_ranks(np.array([[1.0, 2, 3, 4]]), np.array([2.0])) == 0.375


def test_summaries_on_the_device_are_those_of_the_paths_in_any_chunks(device, monkeypatch):
    model, history, counts = untrained(), prices(), [1, 10, 77, 300]
    edges = {forecast.Call(10, 1.0): [0.001, 0.02], forecast.CumulativeReturn(3): []}
    paths = torch.from_numpy(forecast.sample(model, history, 10, samples=300, device=device).values)
    monkeypatch.setattr(objective, "_VALUES_PER_CHUNK", 64)
    for statistic, found in summarise(model, history, edges, counts, device=device).items():
        values = statistic(paths, paths.new_tensor(history.to_numpy().T)[:, None]).numpy()
        for count, summary in zip(counts, found, strict=True):
            shares = [(values[:, :count] < edge).mean(1) for edge in edges[statistic]]
            np.testing.assert_allclose(summary.T, [values[:, :count].mean(1), *shares], atol=1e-6)
