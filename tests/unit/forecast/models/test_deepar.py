import numpy as np
import pandas as pd
import pytest
import torch

import reference_models
from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.inference import scores
from advbook.forecast.inputs.history import History
from advbook.forecast.models.likelihoods import Gaussian
from advbook.forecast.training.fitting import _chances
from advbook.forecast.training.holdout import split
from advbook.studies.electricity import demand, demand_attacks
from advbook.studies.run import Run
from toy_models import loads

SMALL = forecast.DEEPAR.changed(context=48, hidden=10, layers=2, embedding=3)
EVENING = forecast.ValueAt(step=18)


@pytest.fixture(scope="module")
def model():
    history = loads()
    history.iloc[100:130, 0] = 0
    history.iloc[300:310, 1] = np.nan  # training skips a hole
    return forecast.fit(history, 24, architecture=SMALL, training=forecast.Training(rounds=15))


def test_the_authors_deepar_gives_their_normalised_deviation(data_dir, monkeypatch):
    model = reference_models.load(data_dir / "reference-models/electricity-deepar.safetensors")
    test = demand.Demand.load(Run(data_dir=data_dir))
    monkeypatch.setattr(Gaussian, "noise", lambda _, u: 0 * u)  # feeds the mean back
    means, truth = (
        forecast.sample(model, test.loads, origins=test.windows, samples=1).values[:, 0],
        test.true_day(),
    )
    assert len(truth) == 2590
    assert scores.normalised_deviation(means[truth != 0], truth[truth != 0]) == pytest.approx(
        0.0634, abs=0.001
    )


def test_it_learns_the_daily_cycle_and_survives_saving(model, tmp_path, device):
    history = loads(seed=1)
    model.save(tmp_path / "m.safetensors")
    found = forecast.sample(
        forecast.load(tmp_path / "m.safetensors"), history.iloc[:-24], device=device
    ).mean()
    assert scores.normalised_deviation(found.to_numpy(), history.iloc[-24:].to_numpy()) < 0.07
    pd.testing.assert_frame_equal(found, forecast.sample(model, history.iloc[:-24], device=device).mean())


def test_training_windows_are_drawn_in_proportion_to_their_scale(model):
    train, _, _ = split(model, History.of(loads()), 0.15)
    chances = np.diff(_chances(model, train), prepend=0)
    np.testing.assert_allclose(np.bincount(train.columns, chances), [1 / 6, 2 / 6, 3 / 6], atol=0.005)


def untidy():
    history = loads()
    history["C0"] = 0.0
    history.iloc[-30:-10, 1] = history.iloc[-1, 1] = 0
    return history


@pytest.mark.parametrize(
    "method", ["projected", forecast.Penalty((1, 100), 30, 200, "adam", 0.01, per_scale=True)]
)
@pytest.mark.parametrize("estimator", ["auto", "score"])
def test_zeros_stay_zero_and_loads_non_negative_and_neighbours_unaffected(model, method, estimator, device):
    options = {
        "direction": "down",
        "epsilons": [0.3, 3],
        "method": method,
        "estimator": estimator,
        "device": device,
    }
    result = forecast.attack(model, untidy(), EVENING, **options)
    attacked = result.adversarial(3)
    assert np.isfinite(result.table.iloc[:, 2:]).all(axis=None)
    assert ((attacked > 0) == (untidy() > 0)).all(axis=None) and (attacked >= 0).all(axis=None)
    shifts = result.table.query("epsilon == 3").set_index("series")["shift"]
    assert shifts["C0"] == 0 and (shifts[["C1", "C2"]] < 0).all()
    alone = forecast.attack(model, loads()[["C2"]], EVENING, **options).table
    np.testing.assert_allclose(alone["shift"].iloc[0], result.table["shift"].iloc[-2], rtol=0.02)


def test_a_client_500_times_the_size_has_the_same_relative_result(model):
    small, large = (
        forecast.attack(model, size * loads()[["C2"]], EVENING, direction="up", epsilons=[0.2]).table
        for size in (1, 500)
    )
    np.testing.assert_allclose(large[["clean", "shift"]] / 500, small[["clean", "shift"]], rtol=0.02)


def test_the_victim_recomputes_its_scale(model):
    history = loads()
    options = {"direction": "up", "epsilons": [2.0], "samples": 2000}
    real, fixed = (
        forecast.attack(m, history, EVENING, **options)
        for m in (model, demand_attacks.with_fixed_scale(model))
    )
    for result, agrees in ((real, True), (fixed, False)):
        victim = forecast.expect(model, result.adversarial(2), EVENING)["mean"]
        assert np.allclose(result.table["attacked"], victim, rtol=0.005) == agrees


def test_both_paths_fill_zeros_alike_and_make_nothing_on_the_default_device(model):
    with torch.device("meta"):
        fused = forecast.gradient(model, untidy(), EVENING, samples=8, device="cpu")
        with forecast.torch_path():
            plain = forecast.gradient(model, untidy(), EVENING, samples=8, device="cpu")
    np.testing.assert_allclose(fused, plain, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("start", ["2014-03-28", "2014-10-24"])
def test_a_clock_change_works_with_a_time_zone_and_is_named_without(model, start):
    local = loads(4).set_axis(pd.date_range(start, periods=96, freq="h", tz="Europe/Lisbon"))
    assert np.isfinite(forecast.expect(model, local, EVENING)).all(axis=None)
    with pytest.raises(InputError, match=r"2014-(03-30 02|10-26 01):00"):
        forecast.expect(model, local.tz_localize(None), EVENING)


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (loads().rename(columns={"C1": "MT_999"}), "not trained on the series 'MT_999'"),
        (loads().drop(pd.Timestamp("2014-01-29 05:00")), "irregular: it has 2014-01-29 06:00"),
        (loads().iloc[::2], "irregular"),
        (loads().reset_index(drop=True), "DatetimeIndex"),
        (-loads(), "'C0' has -.*zero or more"),
    ],
)
def test_an_unknown_client_or_an_irregular_index_is_named(model, history, message):
    with pytest.raises(InputError, match=message):
        forecast.expect(model, history, EVENING)


@pytest.mark.parametrize(("days", "moves"), [(200, False), (800, True)])
def test_age_and_month_are_read_only_after_a_year_of_training(days, moves):
    history = loads(days).iloc[::6]
    model = forecast.fit(history, 4, architecture=SMALL, training=forecast.Training(rounds=1, updates=1))
    now, later = (
        forecast.gradient(model, h, forecast.ValueAt(1), samples=2)
        for h in (history, history.shift(freq="140D"))
    )
    assert now.equals(later) != moves


def test_a_block_shorter_than_a_window_still_serves_for_validation(model):
    history = loads()
    history.iloc[400:-60, 1] = np.nan
    _, validate, _ = split(model, History.of(history), 0.15)
    assert 1 in validate.columns and np.isfinite(validate.exact(24)).all()
