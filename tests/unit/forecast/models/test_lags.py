"""Seasonal lags, against a plain loop that reads one value at a time."""

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.models.base import Loader, frozen
from toy_models import loads, untrained

LAGS, CONTEXT, STEPS = (2, 3, 9, 20), 20, 6


def reference(model, history, noise, forced=None):
    """One path, with its log density. A zero before the last value is read as the model's mean."""
    scale, network = model.preprocessing.anchor(history)[0], model.network.network
    values, memory, log_prob = [], None, []
    for time in range(CONTEXT + STEPS):
        previous, *lagged = (values[time - lag] if lag <= time else 0 * scale for lag in (1, *LAGS))
        params, memory = network.read(memory, previous.view(1, 1), torch.stack(lagged).view(1, 1, -1))
        law = torch.distributions.Normal(params[0, 0, -1], params[1, 0, -1].exp())
        if time < CONTEXT:
            values.append(history[time] / scale if history[time] else law.mean)
        else:
            drawn = law.mean + law.stddev * noise[time - CONTEXT]
            values.append(forced / scale if forced and time == CONTEXT + 1 else drawn)
            log_prob.append(law.log_prob(values[-1]) - scale.log())
    return torch.stack(values[CONTEXT:]) * scale, torch.stack(log_prob)


@pytest.mark.parametrize("options", [{"layers": 2}, {"network": "tcn", "layers": 2}], ids=["lstm", "tcn"])
@pytest.mark.parametrize("samples", [1, 3])
def test_paths_densities_and_gradients_match_a_plain_loop(options, samples, device):
    model, data = untrained(STEPS, preprocessing="scaled", lags=LAGS, **options), loads(clients=2)
    data.iloc[-8, 0] = 0
    fast, generator = frozen(model, device), torch.Generator().manual_seed(0)
    batch = Loader(fast, Windows.of(data, None, CONTEXT, model.domain), STEPS)[:]
    noise = torch.randn(2, samples, STEPS, generator=generator)
    history = batch.values.cpu().clone().requires_grad_()

    def looped(forced=None):
        found = [[reference(model, history[w], one, forced) for one in noise[w]] for w in range(2)]
        return (torch.stack([torch.stack([one[part] for one in row]) for row in found]) for part in (0, 1))

    def check(ours, theirs):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=2e-3, atol=2e-3)

    (paths, log_prob), state = looped(), fast.encode(history.to(device), batch)
    check(ours := fast.simulate(state, noise.to(device)), paths)
    check(*(torch.autograd.grad(one[..., -1].sum(), history)[0] for one in (ours, paths)))
    with torch.no_grad():  # which lets the kernel run
        state = fast.encode(batch.values, batch)
        check(fast.simulate(state, noise.to(device)), paths)
        check(fast.log_prob(state, paths.to(device)), log_prob)
        through, weight = fast.simulate_through(state, noise.to(device), {2: batch.values.new_full([2], 150)})
        paths, log_prob = looped(150.0)
        check(through, paths)
        check(weight, log_prob[..., 1])


def test_training_finds_the_season_and_an_attack_on_it_replays():
    shocks = np.random.default_rng(0).normal(size=(60, 30))
    for cycle in range(1, 60):
        shocks[cycle] = 0.9 * shocks[cycle - 1] + 0.3 * shocks[cycle]
    history, first = pd.Series(100 + 10 * shocks.ravel()), forecast.ValueAt(1)
    training = forecast.Training(rounds=8, updates=20)
    model = forecast.fit(history, 5, context=45, preprocessing="scaled", lags=[30], training=training)
    assert forecast.gradient(model, history, first)[29].item() == pytest.approx(0.9, abs=0.15)
    result = forecast.attack(model, history, first, direction="up", epsilons=[2], norm="absolute_l2")
    assert result.perturbation(2)[29].item() > 1.8
    replayed = forecast.expect(model, result.adversarial(2), first)["mean"].item()
    assert replayed == pytest.approx(result.table["attacked"].item(), abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": 24}, "list of steps"),
        ({"lags": [0]}, "A lag must be greater than or equal to 1"),
        ({"lags": [2.5]}, "A lag must be a whole number"),
        ({"lags": [24, 169]}, "169 reaches beyond the context of 168"),
        ({"lags": [24], "preprocessing": "returns"}, "returns takes no lags"),
    ],
)
def test_bad_lags_are_named(options, message):
    with pytest.raises(InputError, match=message):
        forecast.DEEPAR.changed(**options)
