"""Hardening Chronos-Bolt, checked through Chronos' own pipeline."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import SafetensorError

from advbook import forecast
from advbook.core.errors import InputError, StorageError
from toy_models import loads

CONTEXT, HORIZON = 48, 4
HISTORY = loads(days=8)
LAST = torch.tensor(HISTORY.to_numpy().T[:, -CONTEXT:], dtype=torch.float32)
BRIEF = forecast.Training(rounds=1, updates=2, batch=4)


@pytest.fixture(scope="module")
def model(bolt):
    return forecast.from_chronos(bolt, CONTEXT, HORIZON)


def test_adversarial_training_lowers_the_shift_both_ways_and_not_of_the_median_alone(model, device):
    training = forecast.Training(rounds=1, updates=20, batch=4)
    defence = forecast.AdversarialTraining(2, share=0.1, steps=2)
    hardened = forecast.harden(model, HISTORY, defence, training=training, device=device)
    options = {"epsilons": 2, "method": forecast.PGD(steps=10), "origins": HISTORY.index[-24::6]}
    total = forecast.Total(HORIZON)
    for direction, statistic in (("up", total), ("down", total), ("up", forecast.Quantile(total, 0.9))):
        before, after = (
            forecast.attack(one, HISTORY, statistic, direction=direction, **options).table
            for one in (model, hardened)
        )
        assert after["shift"].abs().mean() < 0.7 * before["shift"].abs().mean()


@pytest.mark.parametrize("horizon", [HORIZON, 64])
def test_the_validation_loss_is_the_networks_own_loss(bolt, horizon):
    history = HISTORY.mask(np.random.default_rng(0).random(HISTORY.shape) < 0.1)
    training = forecast.Training(rounds=1, updates=1, batch=2, validation=0.001)
    tuned = forecast.harden(forecast.from_chronos(bolt, CONTEXT, horizon), history, None, training=training)
    values = torch.tensor(history.to_numpy().T, dtype=torch.float32)
    past, truth = values[:, -CONTEXT - horizon :].split([CONTEXT, horizon], 1)
    per_window = tuned.pipeline.model(context=past, target=truth).loss.item()  # summed over the steps
    expected = per_window * len(truth) / truth.isfinite().sum().item()
    assert tuned.training_log["validation"].item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "defence", [None, forecast.NoiseAugmentation(0.1), forecast.AdversarialTraining(1, steps=2)]
)
def test_gaps_and_idle_series_train_repeatably_and_leave_the_callers_model_alone(bolt, model, defence):
    history = HISTORY.mask(np.random.default_rng(0).random(HISTORY.shape) < 0.1).assign(idle=0.0, flat=7.0)
    before, state = bolt.predict(LAST, HORIZON), torch.get_rng_state()
    first, again = (
        forecast.harden(model, history, defence, training=BRIEF, device="cpu").pipeline.predict(LAST, HORIZON)
        for _ in range(2)
    )
    assert first.isfinite().all()
    assert torch.equal(first, again)
    assert not torch.equal(first, before)
    assert torch.equal(bolt.predict(LAST, HORIZON), before)
    assert all(weight.grad is None for weight in bolt.model.parameters())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_chronos_itself_loads_the_saved_folder(bolt, dtype, tmp_path):
    from chronos import BaseChronosPipeline

    model = forecast.from_chronos(type(bolt)(copy.deepcopy(bolt.model).to(dtype)), CONTEXT, HORIZON)
    hardened = forecast.harden(model, HISTORY, None, training=BRIEF)
    hardened.save(folder := tmp_path / "hardened bolt")
    reopened = forecast.from_chronos(folder, CONTEXT, HORIZON)
    for pipeline in (BaseChronosPipeline.from_pretrained(folder), reopened.pipeline):
        assert torch.equal(pipeline.predict(LAST, HORIZON), hardened.pipeline.predict(LAST, HORIZON))
    total = forecast.Total(HORIZON)
    pd.testing.assert_frame_equal(*(forecast.expect(one, HISTORY, total) for one in (reopened, hardened)))
    assert list(tmp_path.iterdir()) == [folder]


def test_a_save_that_fails_leaves_no_folder(model, tmp_path, monkeypatch):
    def full_disk(network, folder):
        network.config.save_pretrained(folder)
        raise SafetensorError("No space left on device")

    monkeypatch.setattr(type(model.network), "save_pretrained", full_disk)
    with pytest.raises(StorageError, match="No space left"):
        model.save(tmp_path / "bolt")
    assert not list(tmp_path.iterdir())


def test_save_fills_an_empty_folder_and_overwrites_nothing(model, tmp_path):
    (folder := tmp_path / "bolt").mkdir()
    model.save(folder)
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1
    for taken in (folder, folder / "config.json"):
        with pytest.raises(InputError, match="it exists"):
            model.save(taken)
    with pytest.raises(StorageError, match="Cannot write"):
        model.save(tmp_path / "absent" / "bolt")
    with pytest.raises(InputError, match="folder must be a path"):
        model.save(None)
