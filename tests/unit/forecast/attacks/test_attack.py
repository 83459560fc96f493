import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.attacks import entry as attacks
from advbook.forecast.inference import estimand
from advbook.forecast.threats.threat_model import ThreatModel
from toy_models import Autoregression, gaussian_law, levels, linear, prices, random_walk, untrained

GAIN, BUDGETS = forecast.CumulativeReturn(5), [0, 0.003, 0.03, 0.3, 3]
SHORT_SWEEP = forecast.Penalty(c=(0.1, 10, 1e3, 1e5), steps=40, samples=8)
METHODS = pytest.mark.parametrize(
    "method", ["projected", "pgd", SHORT_SWEEP], ids=["projected", "pgd", "penalty"]
)
GRADIENT = gaussian_law(linear(), 4)[0][3] * levels()["S0"].to_numpy()  # of y4, in the relative change


@pytest.mark.parametrize(("norm", "dual"), [("relative_l2", 2), ("relative_linf", 1)])
@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
@pytest.mark.parametrize("method", ["projected", "pgd"])
def test_the_known_optimum_of_a_linear_model_is_reached(norm, dual, direction, sign, method, device):
    options = {"direction": direction, "norm": norm, "epsilons": [0.01, 0.5], "device": device}
    table = forecast.attack(linear(), levels(), forecast.ValueAt(4), method=method, **options).table
    np.testing.assert_allclose(
        table["shift"], sign * table["epsilon"] * np.linalg.norm(GRADIENT, dual), rtol=1e-3
    )


@pytest.mark.parametrize("method", ["projected", "pgd"])
def test_a_target_within_reach_is_met_with_the_least_norm(method):
    options = {"target": (target := GRADIENT.sum() + 0.2), "epsilons": [0.5, 50], "method": method}
    table = forecast.attack(linear(), levels(), forecast.ValueAt(4), **options).table
    np.testing.assert_allclose(table["attacked"], target, atol=1e-3)
    np.testing.assert_allclose(table["norm"], 0.2 / np.linalg.norm(GRADIENT), rtol=5e-3)


def test_the_penalty_method_finds_the_minimum_of_its_objective():
    c, wanted, method = (
        0.3,
        0.5,
        forecast.Penalty(c=(0.3,), steps=400, samples=2000, optimizer="adam", learning_rate=0.003),
    )
    options = {"target": GRADIENT.sum() + wanted, "method": method, "epsilons": [0.01, 1]}
    table = forecast.attack(linear(), levels(), forecast.ValueAt(4), **options).table
    ridge = c * (GRADIENT @ GRADIENT)
    np.testing.assert_allclose(table["shift"], [0, wanted * ridge / (1 + ridge)], rtol=0.05)


def test_the_penalty_defaults_are_the_published_ones():
    assert forecast.Penalty() == forecast.Penalty(
        tuple(10.0**k for k in range(-2, 7)), 1000, 50, "rmsprop", 0.001
    )
    assert len(forecast.ELECTRICITY_PENALTY.c) == 18


@METHODS
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_results_are_valid_monotone_and_what_the_victim_then_says(method, dtype, device):
    model, history = untrained(), (100 * prices()).astype(dtype)
    result = forecast.attack(
        model, history, GAIN, direction="down", epsilons=BUDGETS, method=method, device=device
    )
    columns = ["series", "origin", "epsilon", "norm", "clean", "attacked", "shift", "shift_low", "shift_high"]
    assert list(result.table.columns) == [*columns, "responded"]
    for budget, rows in result.table.groupby("epsilon"):
        attacked = result.adversarial(budget * (1 + 1e-9))
        assert attacked.index.equals(history.index) and (attacked > 0).all(axis=None)
        norm = np.sqrt(((attacked / history.astype(float) - 1) ** 2).sum())
        assert (norm <= budget).all()
        np.testing.assert_allclose(rows["norm"], norm, atol=1e-12)
        fresh = forecast.expect(model, attacked, GAIN, samples=4000, seed=9)
        np.testing.assert_allclose(rows["attacked"], fresh["mean"], atol=2e-3)
    pd.testing.assert_frame_equal(result.adversarial(0), history.astype(float))
    assert (result.table.query("epsilon == 0")[["norm", "shift", "shift_low", "shift_high"]] == 0).all(
        axis=None
    )
    for _, rows in result.table.groupby("series"):
        assert (rows["shift_low"].to_numpy()[1:] <= rows["shift_high"].to_numpy()[:-1] + 1e-9).all()
        assert rows["shift_high"].iloc[-1] < -1e-3


def test_the_reported_shift_is_not_flattered_by_the_search():
    # No history moves this statistic's mean, but any fixed set of samples can be made to look moved.
    def noise(y):
        return (40 * y[..., -1]).sin()

    table = forecast.attack(linear(), levels(300), noise, direction="up", epsilons=[0.05], samples=200).table
    assert (table["norm"] > 0).mean() > 0.8
    assert abs(table["shift"].mean()) < 3 * table["shift"].sem()
    assert 0.91 < ((table["shift_low"] <= 0) & (table["shift_high"] >= 0)).mean() < 0.99


def test_a_search_that_cheats_is_caught(monkeypatch):
    monkeypatch.setattr(ThreatModel, "project", lambda self, deltas, *_: 1.01 * deltas.cpu().numpy())
    with pytest.raises(RuntimeError, match="invalid history"):
        forecast.attack(linear(), levels(), forecast.ValueAt(4), direction="up", epsilons=[0.1])


@METHODS
def test_a_result_depends_on_its_own_series_and_the_seed_alone(method, monkeypatch):
    model, history = untrained(), prices(series=5)
    target = pd.Series([0.01, -0.02, 0.5, 0.0, -0.5], history.columns)

    def run(frame, seed=0):
        table = forecast.attack(
            model, frame, GAIN, target=target, epsilons=[0.01, 0.1], method=method, seed=seed
        ).table
        return table.sort_values(["series", "epsilon"], ignore_index=True)

    whole = run(history)
    pd.testing.assert_frame_equal(run(history), whole, check_exact=True)
    assert not run(history, seed=1)["clean"].equals(whole["clean"])
    monkeypatch.setattr(attacks, "WINDOWS_PER_BATCH", 2)
    monkeypatch.setattr(estimand, "CHUNK_FLOATS", 1)
    shuffled = run(history.iloc[::-1, [3, 1, 4]])
    expected = whole[whole["series"].isin(["S1", "S3", "S4"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(shuffled, expected, atol=2e-5, rtol=1e-3)


@METHODS
def test_the_callers_model_data_and_random_state_are_untouched(method):
    model, history = untrained().train(), prices()
    weights, states = copy.deepcopy(model.state_dict()), (torch.get_rng_state(), np.random.get_state()[1])  # noqa: NPY002
    with torch.no_grad():
        forecast.attack(model, history, GAIN, direction="up", epsilons=[0.1], method=method)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())
    assert history.equals(prices()) and torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all()  # noqa: NPY002


def test_many_origins_each_have_their_own_history():
    history, days = prices(), prices().index[[25, 30]]
    result = forecast.attack(untrained(), history, GAIN, direction="up", epsilons=[0.05], origins=days)
    alone = forecast.attack(untrained(), history.iloc[:26], GAIN, direction="up", epsilons=[0.05])
    attacked = result.adversarial(0.05, origin=days[0])
    pd.testing.assert_frame_equal(attacked.iloc[:26], alone.adversarial(0.05), rtol=1e-5)
    pd.testing.assert_frame_equal(attacked.iloc[26:], history.iloc[26:])
    with pytest.raises(InputError, match="origin="):
        result.adversarial(0.05)
    with pytest.raises(InputError, match=r"No attack was run at the budget 0\.06"):
        alone.adversarial(0.06)


@pytest.mark.parametrize(
    "statistic",
    [forecast.LimitSell(1, 1.01), lambda y, x: y[..., 0] >= 1.01 * x[..., -1]],
    ids=["built in", "own"],
)
@pytest.mark.parametrize("estimator", ["auto", "score"])
def test_an_indicator_is_attacked_to_its_known_optimum(statistic, estimator):
    model, history = random_walk(drift=0, memory=0.5, horizon=1), pd.DataFrame({"flat": [10.0] * 6})
    options = {"direction": "up", "epsilons": [0.02], "samples": 20_000, "estimator": estimator}
    best = stats.norm(0.5 * 0.02 * np.sqrt(2), 0.02).sf(0.01)
    assert forecast.attack(model, history, statistic, **options).table["attacked"].item() == pytest.approx(
        best, abs=0.012
    )


def test_auto_finds_its_way_to_a_limit_or_a_strike_that_no_sample_reaches():
    model, history = random_walk(drift=0, memory=0.5, horizon=1), pd.DataFrame({"flat": [10.0] * 6})
    for statistic, least in ((forecast.LimitSell(1, 1.15), 0.99), (forecast.Call(1, 1.15), 0.05)):
        table = forecast.attack(model, history, statistic, direction="up", epsilons=[0.3]).table
        assert table["clean"].item() == 0 and table["attacked"].item() > least


def test_auto_is_not_fooled_by_a_step_hidden_in_a_smooth_function():
    # The smooth part says go down, and the far larger step says go up.
    def trap(y):
        return 10.0 * (y[..., 3] > GRADIENT.sum()) - 0.1 * y[..., 3]

    shift = 0.1 * np.linalg.norm(GRADIENT)
    best = 10 * (stats.norm.cdf(shift / np.sqrt(gaussian_law(linear(), 4)[1][3, 3])) - 0.5) - 0.1 * shift
    table = forecast.attack(linear(), levels(), trap, direction="up", epsilons=[0.1], samples=20_000).table
    assert table["shift"].item() > 0.9 * best


@pytest.mark.parametrize("estimator", ["auto", "score"])
@pytest.mark.parametrize("given", [forecast.AtLeast(forecast.ValueAt(4), 2.6), forecast.RatioEquals(4, 0.55)])
def test_a_conditional_expectation_is_attacked_to_its_first_order_optimum(estimator, given):
    slope = forecast.gradient(linear(), levels(), forecast.ValueAt(2), given=given, samples=400_000)
    options = {
        "direction": "up",
        "epsilons": [0.02],
        "given": given,
        "samples": 100_000,
        "estimator": estimator,
    }
    table = forecast.attack(linear(), levels(), forecast.ValueAt(2), **options).table
    assert table["shift"].item() > 0.9 * 0.02 * np.linalg.norm(slope.to_numpy() * levels()["S0"].to_numpy())


def test_counts_are_attacked_to_their_first_order_optimum():
    model = untrained(likelihood="negative_binomial", context=6, horizon=2)
    model.network = Autoregression([0.5, 1.0], [0, -1])
    statistic = forecast.Peak(2)
    slope = (
        forecast.gradient(model, levels(), statistic, samples=200_000).to_numpy() * levels()["S0"].to_numpy()
    )
    table = forecast.attack(
        model, levels(), statistic, direction="up", epsilons=[0.1], samples=20_000, norm="relative_l2"
    ).table
    assert table["shift"].item() > 0.9 * 0.1 * np.linalg.norm(slope)
    paths = forecast.sample(model, levels()).values
    assert (paths == paths.round()).all()


@pytest.mark.parametrize("options", [{"network": "tcn"}, {"likelihood": "point"}, {"likelihood": "mixture"}])
def test_other_models_are_attacked_at_least_as_well_as_by_their_gradient(options, device):
    model, history = untrained(**options), prices()
    slope = np.linalg.norm(forecast.gradient(model, history, GAIN) * history.iloc[-20:].T.to_numpy(), axis=1)
    table = forecast.attack(model, history, GAIN, direction="up", epsilons=[0.001], device=device).table
    assert (table["shift"] > 0.9 * 0.001 * slope).all()


@METHODS
def test_an_attack_that_cannot_move_is_an_error_not_a_verdict(method):
    options = {"direction": "up", "epsilons": [0.1], "method": method}
    with pytest.raises(InputError, match=r"gradient for series 'S0' .* is zero"):
        forecast.attack(linear(), levels(), lambda y: y[..., 0] > 99, **options)
    with pytest.raises(InputError, match="estimator='auto'"):
        forecast.attack(
            linear(), levels(), forecast.LimitSell(4, 1.0), estimator="reparametrization", **options
        )


@METHODS
@pytest.mark.parametrize(
    "options", [{}, {"network": "tcn"}, {"likelihood": "student_t"}, {"likelihood": "mixture"}]
)
def test_no_tensor_is_made_on_the_default_device(method, options):
    model, given = untrained(**options), forecast.RatioEquals(5, 1.0)
    with torch.device("meta"):
        plain = forecast.attack(
            model, prices(), GAIN, target=0.03, epsilons=[0.1], method=method, device="cpu"
        )
        score = forecast.gradient(model, prices(), GAIN, estimator="score", given=given, device="cpu")
        paths = forecast.sample(model, prices(), given=given, device="cpu")
    assert np.isfinite(plain.table["shift"]).all() and np.isfinite(score).all(axis=None)
    assert np.isfinite(paths.values).all()


@METHODS
def test_every_device_agrees_with_the_cpu(method, device):
    options = {"direction": "up", "epsilons": [0.001, 0.01], "method": method}
    with forecast.torch_path():
        found = forecast.attack(untrained(), prices(), GAIN, device=device, **options).table
    fused = forecast.attack(untrained(), prices(), GAIN, device="cpu", **options).table
    pd.testing.assert_frame_equal(found, fused, rtol=0.02, atol=1e-5)
