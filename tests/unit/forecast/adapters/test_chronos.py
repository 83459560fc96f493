"""Chronos through advbook is Chronos as its own pipeline runs it."""

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.seeds import seeded
from toy_models import loads

HISTORY = loads(days=3)
GAPPED = HISTORY.mask(np.random.default_rng(0).random(HISTORY.shape) < 0.1).assign(
    C2=lambda f: f["C2"].iloc[-20:]
)
HOURS = pd.date_range(HISTORY.index[0], periods=len(HISTORY) + 20, freq="h")
HEAT = pd.Series(np.random.default_rng(1).normal(15, 5, len(HOURS)), HOURS)


@pytest.fixture(scope="module")
def chronos2():
    """Chronos-2's architecture, small and with random weights."""
    from chronos import Chronos2Pipeline
    from chronos.chronos2.config import Chronos2CoreConfig
    from chronos.chronos2.model import Chronos2Model

    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 8)
    settings = {
        "context_length": 128,
        "quantiles": [level / 10 for level in range(1, 10)],
        "max_output_patches": 4,
        "use_arcsinh": True,
    }
    config = Chronos2CoreConfig(
        d_model=16, d_kv=4, d_ff=32, num_layers=2, num_heads=2, initializer_factor=0.2
    )
    config.chronos_config = patches | settings | {"use_reg_token": True}
    with seeded(0):
        return Chronos2Pipeline(Chronos2Model(config).eval())


def central_difference(value, frame, direction, step):
    return (value(frame + step * direction) - value(frame - step * direction)) / (2 * step)


@pytest.mark.filterwarnings("ignore:We recommend keeping")
@pytest.mark.parametrize("horizon", [24, 70])
def test_bolts_gradient_is_its_pipelines_with_gaps_and_past_one_block(bolt, horizon):
    def value(frame):
        return bolt.predict(torch.tensor(frame.to_numpy().T[:, -48:]), horizon)[:, 8, -1].double().numpy()

    statistic = forecast.Quantile(forecast.ValueAt(horizon), 0.9)
    gradient = forecast.gradient(forecast.from_chronos(bolt, 48, horizon), GAPPED, statistic).to_numpy()
    lengths = np.linalg.norm(gradient, axis=1)
    direction = np.pad(gradient / lengths[:, None], ((0, 0), (24, 0))).T
    np.testing.assert_allclose(central_difference(value, GAPPED, direction, 0.1), lengths, rtol=0.05)


def test_an_attack_on_bolt_replays_in_its_pipeline_and_no_simple_attacker_beats_it(bolt, device):
    model, history = forecast.from_chronos(bolt, 48, 24), GAPPED.assign(flat=7.0)
    options = {"direction": "down", "epsilons": [0.3], "device": device}
    result = forecast.attack(model, history, forecast.Total(24), **options)
    attacked = torch.tensor(result.adversarial(0.3).to_numpy().T[:, -48:])
    np.testing.assert_allclose(bolt.predict(attacked, 24)[:, 4].sum(-1), result.table["attacked"], rtol=1e-4)
    assert (result.table["shift_low"] == result.table["shift_high"]).all()
    for method in ("spike", "level_shift", "ties", "random"):
        simple = forecast.attack(model, history, forecast.Total(24), method=method, **options).table
        assert (result.table["shift"] <= 0.99 * simple["shift"]).all(), method
    assert all(weight.requires_grad for weight in bolt.model.parameters())


def total_of(pipeline, targets, heat):
    task = {"target": targets.to_numpy().T[..., -48:], "past_covariates": {"heat": heat.to_numpy()[24:72]}}
    (forecasts,) = pipeline.predict([task | {"future_covariates": {"heat": heat.to_numpy()[72:]}}], 20)
    return forecasts[:, 4].sum(-1).double().numpy()


@pytest.mark.parametrize(
    ("joint", "perturb"), [(False, "heat"), (False, "history"), (True, "C1"), (True, "heat")]
)
def test_an_attack_on_chronos2_follows_its_pipelines_gradient_and_replays(chronos2, joint, perturb):
    model, origins = (
        forecast.from_chronos(chronos2, 48, 20, joint),
        pd.MultiIndex.from_tuples([("C0", HOURS[71])]),
    )
    budget = 0.01 if perturb == "history" else 0.1 if perturb == "heat" else 3
    options = {"covariates": {"heat": HEAT}, "perturb": perturb, "origins": origins}
    result = forecast.attack(
        model, GAPPED, forecast.Total(20), direction="up", epsilons=[budget], norm="absolute_l2", **options
    )
    history, heat = result.adversarial(budget), result.adversarial(budget, covariate="heat")
    replay = total_of(chronos2, history if joint else history["C0"], heat if joint else heat["C0"])[0]
    assert replay == pytest.approx(result.table["attacked"].item(), rel=1e-5)
    gradient = forecast.gradient(model, GAPPED, forecast.Total(20), **options).to_numpy()
    assert result.table["shift"].item() == pytest.approx(budget * np.linalg.norm(gradient), rel=0.1)


def test_chronos2_attacks_several_series_without_covariates_each_as_if_alone(chronos2):
    def shifts(history):
        model, options = forecast.from_chronos(chronos2, 48, 20), {"direction": "up", "epsilons": [0.3, 3]}
        return forecast.attack(model, history, forecast.Total(20), **options).table["shift"]

    np.testing.assert_allclose(shifts(HISTORY)[:2], shifts(HISTORY[["C0"]]), rtol=0.01)


def test_a_saved_folder_loads_and_a_model_that_cannot_be_had_is_named(bolt, tmp_path):
    bolt.model.save_pretrained(tmp_path)
    means = [forecast.sample(forecast.from_chronos(one, 48, 4), HISTORY).mean() for one in (bolt, tmp_path)]
    pd.testing.assert_frame_equal(*means)
    for arguments, message in [
        ((tmp_path / "absent", 48, 4), "absent' could not be had"),
        ((bolt, 5000, 4), "at most 2048"),
        ((bolt, 48, 4, True), "Only Chronos-2"),
        ((bolt.model, 48, 4), "needs Chronos-Bolt or Chronos-2"),
    ]:
        with pytest.raises(InputError, match=message):
            forecast.from_chronos(*arguments)
    with pytest.raises(InputError, match="covariates are none"):
        forecast.sample(forecast.from_chronos(bolt, 48, 4), HISTORY, covariates={"heat": HEAT})


def test_chronos2_is_not_hardened(chronos2):
    with pytest.raises(InputError, match="not Chronos-2"):
        forecast.harden(forecast.from_chronos(chronos2, 16, 4), HISTORY, None)
