import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from advbook.core.errors import InputError
from toy_models import gaussian_law, levels, linear

WEIGHTS = gaussian_law(linear(), 4)[0][3]


def temperatures():
    """A cycle of 12 steps about zero, with missing readings, a late start and a missing last value."""
    generator, steps = np.random.default_rng(0), np.arange(400)[:, None]
    frame = pd.DataFrame(
        10 * np.sin(2 * np.pi * (steps + np.arange(4)) / 12) + generator.normal(0, 1, (400, 4))
    )
    frame = frame.mask(generator.random(frame.shape) < 0.1)
    frame.iloc[:385, 1] = frame.iloc[-1, 2] = np.nan
    return frame.assign(sales=frame[3].clip(0).round())


@pytest.fixture(scope="module")
def model():
    return forecast.fit(
        temperatures(), 6, preprocessing="standardised", context=36, training=forecast.Training(30)
    )


def test_it_learns_a_cycle_through_gaps(model):
    truth = 10 * np.sin(2 * np.pi * (np.arange(400, 406)[:, None] + np.arange(4)) / 12)
    errors = np.abs(forecast.sample(model, temperatures()).mean().to_numpy()[:, :4] - truth)
    assert errors[:, [0, 2, 3]].mean() < 1 and errors.mean() < 2


@pytest.mark.parametrize("norm", ["l2", "linf", "absolute_l2", "absolute_linf", "relative_l2"])
@pytest.mark.parametrize("direction", ["up", "down"])
def test_an_attack_keeps_its_norm_leaves_gaps_alone_and_sales_non_negative(model, norm, direction, device):
    history, options = (
        temperatures(),
        {"direction": direction, "epsilons": [0.5], "norm": norm, "device": device},
    )
    result = forecast.attack(model, history, forecast.Total(6), **options)
    attacked, window = result.adversarial(0.5), history.iloc[-36:]
    unit = {"absolute": 1, "relative": window.abs()}.get(norm.split("_")[0], window.std(ddof=0))
    sizes = np.linalg.norm(
        ((attacked - history).iloc[-36:] / unit).fillna(0), 2 if "l2" in norm else np.inf, axis=0
    )
    assert (sizes <= 0.5).all() and (sizes > 0.45).all()
    assert attacked.isna().equals(history.isna()) and attacked["sales"].min() >= 0
    assert (result.table["shift"] * (1 if direction == "up" else -1) > 0).all()
    changes = result.changes(0.5).pivot(index="time", columns="series", values="attacked")
    np.testing.assert_array_equal(changes[attacked.columns].reindex(window.index), attacked.iloc[-36:])


def test_both_paths_agree_across_gaps(model):
    fused = forecast.gradient(model, temperatures(), forecast.Total(6), samples=8)
    with forecast.torch_path():
        np.testing.assert_allclose(
            forecast.gradient(model, temperatures(), forecast.Total(6), samples=8), fused, atol=2e-4
        )


@pytest.mark.parametrize(("norm", "unit"), [("absolute_l2", 1), ("scaled_l2", levels()["S0"].std(ddof=0))])
def test_the_known_optimum_in_other_units(norm, unit):
    table = forecast.attack(
        linear(), levels(), forecast.ValueAt(4), direction="up", epsilons=[0.2], norm=norm
    ).table
    assert table["shift"].item() == pytest.approx(0.2 * unit * np.linalg.norm(WEIGHTS), rel=1e-3)


def test_no_budget_is_wasted_on_a_zero_that_cannot_fall():
    model = forecast.TorchForecaster(
        lambda x, noise: (3 * x[:, 0] + x[:, 1] + x[:, 2])[:, None, None] + noise, 3, 1
    )
    options = {"direction": "down", "epsilons": [1.0], "norm": "absolute_l2"}
    table = forecast.attack(model, pd.DataFrame({"sales": [0, 5, 5]}), forecast.ValueAt(1), **options).table
    assert table["shift"].item() == pytest.approx(-np.sqrt(2), rel=1e-3)


def test_a_series_with_next_to_no_readings_is_named(model):
    with pytest.raises(InputError, match="'new' is too short: it has 2 values"):
        forecast.sample(model, temperatures().assign(new=pd.Series([1.0, 2.0], [397, 399])))


def test_a_budget_that_rounding_would_swallow_is_refused(model):
    with pytest.raises(InputError, match="lost in the model's rounding"):
        forecast.attack(model, temperatures() + 1e8, forecast.Total(6), direction="up", epsilons=[0.1])
