import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.inference import scores
from advbook.forecast.inputs.history import History
from advbook.forecast.training.holdout import split
from toy_models import prices, untrained

BRIEF = forecast.Training(rounds=2, updates=3)


def test_training_recovers_a_known_process(device):
    generator, returns = np.random.default_rng(0), np.zeros((1200, 30))
    for t in range(1, len(returns)):
        returns[t] = 0.002 - 0.4 * (returns[t - 1] - 0.002) + generator.normal(0, 0.01, 30)
    history = pd.DataFrame(100 * (1 + returns).cumprod(0))
    model = forecast.fit(history.iloc[:1000], horizon=1, context=20, hidden=8, device=device)

    origins = history.index[1000:1100]
    expected = forecast.expect(model, history, forecast.CumulativeReturn(1), origins=origins)["mean"]
    slope, level = np.polyfit(returns[origins].T.ravel() - 0.002, expected, 1)
    assert (slope, level) == (pytest.approx(-0.4, abs=0.03), pytest.approx(0.002, abs=3e-4))
    ratios = (
        forecast.sample(model, history, samples=2000).values[..., 0] / history.iloc[-1].to_numpy()[:, None]
    )
    assert ratios.std(1).mean() == pytest.approx(0.01, rel=0.04)
    assert len(model.training_log) < forecast.Training().rounds  # it stopped early

    of_return = scores.log_likelihood(model, history, origins) + np.log(
        history.loc[origins].unstack().to_numpy()
    )
    assert of_return.mean() == pytest.approx(-np.log(0.01 * np.sqrt(2 * np.pi * np.e)), abs=0.04)


def test_training_recovers_the_mean_and_spread_of_counts():
    counts = pd.DataFrame(np.random.default_rng(0).negative_binomial(2, 0.4, (800, 20)))
    model = forecast.fit(counts, horizon=1, context=30, hidden=4, likelihood="negative_binomial")
    draws = forecast.sample(model, counts).values
    assert (draws.mean(), draws.var()) == (pytest.approx(3, rel=0.06), pytest.approx(7.5, rel=0.15))


def test_validation_values_reach_neither_the_loss_nor_the_normalisation():
    history, one_round = prices(200), forecast.Training(rounds=1, updates=30)
    changed = history.copy()
    changed.iloc[170:] *= np.random.default_rng(0).uniform(0.5, 2, (30, 3))
    first, second = (
        forecast.fit(h, 5, context=20, training=one_round, device="cpu") for h in (history, changed)
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert first.training_log["validation"].item() != second.training_log["validation"].item()
    train, validate, cut = split(first, History.of(history), 0.15)
    assert (train.ends.max() + 5, cut, validate.ends.min() + 1) == (169, 170, 170)


@pytest.mark.parametrize("likelihood", ["gaussian", "laplace", "logistic", "student_t", "mixture", "point"])
@pytest.mark.parametrize("network", ["lstm", "tcn"])
def test_a_saved_model_forecasts_as_before(likelihood, network, tmp_path):
    history, state = prices(100), torch.get_rng_state()
    history.iloc[:30, 0] = np.nan  # a late start is fine
    model = forecast.fit(history, 3, context=10, likelihood=likelihood, network=network, training=BRIEF)
    model.save(tmp_path / "model.safetensors")
    loaded = forecast.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(
        forecast.sample(loaded, history).values, forecast.sample(model, history).values
    )
    pd.testing.assert_frame_equal(loaded.training_log, model.training_log)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_seed_fixes_the_model():
    first, again, other = (
        forecast.fit(prices(100), context=10, training=BRIEF, seed=seed) for seed in (0, 0, 1)
    )
    torch.testing.assert_close(first.state_dict(), again.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first.network.head.weight, other.network.head.weight)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-40],
        lambda data: b"",
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b'context\\": 20', b'context\\": 30'),
        lambda data: data.replace(b'"version":"1"', b'"version":"9"'),
        lambda data: b"\x80\x04cos\nsystem\n",
    ],
)
def test_a_damaged_model_file_is_refused_by_name(damage, tmp_path):
    path = tmp_path / "mine.safetensors"
    untrained().save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"mine\.safetensors"):
        forecast.load(path)
