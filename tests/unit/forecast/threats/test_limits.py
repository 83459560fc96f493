import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import torch

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast import Limits
from toy_models import prices, untrained

SLOPES = np.array([0.3, -1.0, 0.1, 2.0, 0.7, 0.5])
COUNTS = pd.DataFrame({"a": [4.0, 9, 1, 7, 12, 3], "b": [20.0, 0, 15, 31, 8, 11]})
NEXT = forecast.ValueAt(1)


def dot(x, noise):
    return (x @ x.new_tensor(SLOPES))[:, None, None] + noise


LINEAR = forecast.TorchForecaster(dot, 6, 1)
BLACK_BOX = forecast.SampleFunction(lambda x, n, rng: np.full((n, 1), x @ SLOPES), 6, 1)


def push(limits, epsilon, norm="absolute_l2", model=LINEAR, **options):
    options = {"direction": None if "target" in options else "up"} | options
    return forecast.attack(model, COUNTS, NEXT, epsilons=[epsilon], norm=norm, limits=limits, **options)


def solved(values, limits, epsilon, norm):
    """The best shift of the linear model, by SLSQP on every choice of points."""
    units = values if norm.startswith("relative") else np.ones(6)
    cap = min(limits.cap or np.inf, epsilon)
    rules = [{"type": "ineq", "fun": lambda d: epsilon**2 - d @ d}] * norm.endswith("l2")
    rules += [{"type": "eq", "fun": lambda d: d @ units}] * limits.keep_total
    best = 0
    for chosen in itertools.combinations(range(6 - (limits.last or 6), 6), limits.points or limits.last or 6):
        bounds = [
            (-min(cap, values[i] / units[i]), cap) if i in chosen and units[i] else (0, 0) for i in range(6)
        ]
        found = scipy.optimize.minimize(
            lambda d: -(d * units) @ SLOPES, np.zeros(6), bounds=bounds, constraints=rules, tol=1e-10
        )
        best = max(best, -found.fun)
    return best


@pytest.mark.parametrize("model", [LINEAR, BLACK_BOX], ids=["gradients", "queries"])
@pytest.mark.parametrize("norm", ["absolute_l2", "relative_l2", "relative_linf"])
@pytest.mark.parametrize(
    "limits",
    [
        Limits(last=3),
        Limits(cap=0.4),
        Limits(points=2),
        Limits(keep_total=True),
        Limits(cap=0.4, keep_total=True),
        Limits(points=2, keep_total=True),
        Limits(last=5, points=3, cap=0.5, keep_total=True),
    ],
)
def test_the_attack_reaches_the_optimum_of_a_linear_model(model, norm, limits):
    best = [solved(COUNTS[name].to_numpy(), limits, 0.8, norm) for name in COUNTS]
    np.testing.assert_allclose(push(limits, 0.8, norm, model).table["shift"], best, rtol=0.02)


@pytest.mark.parametrize("model", [LINEAR, BLACK_BOX], ids=["gradients", "queries"])
@pytest.mark.parametrize(("epsilon", "order"), [(0.9, 2), (1, 2), (1.5, 2), (2.7, 2), (2, np.inf)])
@pytest.mark.parametrize("more", [{}, {"keep_total": True}, {"points": 2, "cap": 1}])
def test_whole_counts_come_near_the_best_of_all_lattice_points(model, epsilon, order, more):
    moves = np.array(list(itertools.product(range(-2, 3), repeat=6)))
    allowed = (np.linalg.norm(moves, order, axis=1) <= epsilon) & (np.abs(moves).max(1) <= more.get("cap", 9))
    allowed &= ((moves != 0).sum(1) <= more.get("points", 6)) & (
        (moves.sum(1) == 0) | ("keep_total" not in more)
    )
    best = np.array(
        [(moves @ SLOPES)[allowed & (moves >= -COUNTS[n].to_numpy()).all(1)].max() for n in COUNTS]
    )
    result = push(Limits(tick=1, **more), epsilon, "absolute_l2" if order == 2 else "absolute_linf", model)
    assert (result.adversarial(epsilon) % 1 == 0).all(axis=None)
    assert ((0.9 * best <= result.table["shift"]) & (result.table["shift"] <= best + 1e-4)).all()


@pytest.mark.parametrize(
    "method", ["projected", forecast.Queries(48, 4), forecast.Penalty(c=(0.1, 1), steps=15)], ids=str
)
@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("tick", [None, 0.01])
def test_all_limits_hold_together_on_a_network(method, norm, tick, device):
    history, whole = prices(30).round(2), not isinstance(method, forecast.Penalty)
    mask = pd.DataFrame(np.random.default_rng(0).random(history.shape) < 0.7, history.index, history.columns)
    limits = Limits(last=12, mask=mask, points=4 if whole else None, cap=0.02, tick=tick, keep_total=whole)
    options = {"method": method, "norm": norm, "limits": limits, "device": device}
    result = forecast.attack(
        untrained(),
        history,
        forecast.CumulativeReturn(5),
        direction="down",
        epsilons=[0, 0.03, 0.1],
        **options,
    )
    assert (
        result.adversarial(0).equals(history)
        and (result.table.query("epsilon == 0.1")["shift_high"] < 0).all()
    )
    for epsilon in (0.03, 0.1):
        attacked = result.adversarial(epsilon)
        change = attacked - history
        assert not change.iloc[:-12].any(axis=None) and not change[~mask].any(axis=None)
        assert (change.abs() / history).max(axis=None) <= 0.02
        assert (np.linalg.norm(change / history, 2 if norm == "l2" else np.inf, axis=0) <= epsilon).all()
        assert not tick or attacked.equals(attacked.round(2))
        assert not whole or ((change != 0).sum().max() <= 4 and change.sum().abs().max() < 1e-12)


def test_one_point_is_as_good_as_trying_every_value():
    model, history, gain = untrained(gain=4), prices(20, 4), forecast.CumulativeReturn(5)
    found = forecast.attack(
        model, history, gain, direction="up", epsilons=[0.2], limits=Limits(points=1)
    ).table
    for name, attacked in zip(history, found["attacked"], strict=True):
        changes = np.concatenate([size * np.eye(20) for size in np.linspace(-0.2, 0.2, 11)])
        tried = forecast.expect(
            model, pd.DataFrame((history[name].to_numpy() * (1 + changes)).T), gain, samples=128
        )
        assert attacked >= tried["low"].max() - 5e-4


def test_limits_that_do_not_bind_cost_nothing():
    free, loose = (
        forecast.attack(
            untrained(), prices(), forecast.CumulativeReturn(5), direction="up", epsilons=[0.1], limits=limits
        ).table["shift"]
        for limits in (None, Limits(last=99, points=20, cap=1, tick=1e-5))
    )
    assert (loose >= 0.99 * free).all()


def test_a_tick_may_meet_the_budget_and_the_cap_exactly():
    result = push(Limits(points=1, cap=0.07, tick=0.01), 0.07)
    assert result.adversarial(0.07).iloc[3].tolist() == [7.07, 31.07]
    assert (result.table["norm"] <= 0.07).all()


def test_each_series_has_its_own_tick_and_a_change_is_whole_ticks_from_any_value():
    limits = Limits(last=3, points=1, tick=pd.Series({"a": 0.3, "b": 0.45}))
    np.testing.assert_allclose(push(limits, 1).adversarial(1).iloc[3], [7.9, 31.9])


def test_a_target_is_met_within_the_limits():
    target = pd.Series(SLOPES @ COUNTS + 1, COUNTS.columns)
    result = push(Limits(points=2, keep_total=True), 3, target=target)
    np.testing.assert_allclose(result.table["attacked"], target, atol=0.01)
    assert ((result.adversarial(3) != COUNTS).sum() == 2).all()


def test_a_mask_by_time_follows_each_origin_and_gaps_stay():
    history = pd.DataFrame({"a": [5.0, 6, 7, np.nan, 9, 10, 11]})
    model = forecast.TorchForecaster(lambda x, noise: dot(x.nan_to_num(0), noise), 6, 1, gaps=True)
    limits = Limits(mask=pd.Series(history.index.isin([1, 3, 4])), keep_total=True)
    result = forecast.attack(
        model, history, NEXT, direction="up", epsilons=[0.5], origins=[5, 6], limits=limits
    )
    changed = result.changes(0.5).query("clean != attacked")
    assert changed.groupby("origin")["time"].agg(list).tolist() == [[1, 4], [1, 4]]


def test_a_series_result_does_not_depend_on_its_neighbours():
    options = {"direction": "up", "epsilons": [0.05], "limits": Limits(points=3, cap=0.03, keep_total=True)}
    together, alone = (
        forecast.attack(untrained(), frame, forecast.CumulativeReturn(5), **options).table["shift"].iloc[-1]
        for frame in (prices(), prices()[["S2"]])
    )
    assert alone == pytest.approx(together, rel=1e-3)


@pytest.mark.parametrize(
    ("limits", "change", "rule"),
    [
        (Limits(last=2), [0.1, 0, 0, 0, 0, 0], "mask"),
        (Limits(points=1), [0.1, 0.1, 0, 0, 0, 0], "points"),
        (Limits(cap=0.1), [0.1 + 1e-12, 0, 0, 0, 0, 0], "cap"),
        (Limits(tick=0.1), [0.1 + 1e-12, 0, 0, 0, 0, 0], "tick"),
        (Limits(keep_total=True), [0.1, 0, -0.1 + 1e-12, 0, 0, 0], "keep_total"),
        (Limits(tick=1), [2, 0, 0, 0, 0, 0], "norm"),
    ],
)
def test_the_recheck_stops_a_history_that_breaks_a_limit(limits, change, rule, monkeypatch):
    monkeypatch.setattr(
        "advbook.forecast.threats.threat_model.ThreatModel.apply",
        lambda self, d: self.clean + change + 0 * d,
    )
    with pytest.raises(RuntimeError, match=f"series 'a'.*: {rule}"):
        push(limits, 1)


def test_no_tensor_is_made_on_the_default_device():
    model, limits = untrained(), Limits(points=3, cap=0.02, tick=0.01, keep_total=True)
    with torch.device("meta"):
        found = forecast.attack(
            model, prices(), NEXT, direction="up", epsilons=[0.03], limits=limits, device="cpu"
        )
    assert (found.table["shift"] > 0).all()


@pytest.mark.parametrize(
    ("limits", "options", "message"),
    [
        ({"last": 0}, {}, "last must be greater"),
        ({"cap": np.nan}, {}, "cap must be a finite"),
        ({"tick": pd.Series({"a": 1.0})}, {}, "tick has no finite value for series 'b'"),
        ({"points": 1, "keep_total": True}, {}, "needs two values"),
        ({"keep_total": "no"}, {}, "must be a boolean"),
        ({"mask": [0, 1, 2]}, {}, "only True and False"),
        ({"mask": [True] * 5}, {}, "reads 6 values"),
        ({"mask": [True] + [False] * 5, "last": 2}, {}, "no value that can change"),
        ({"mask": pd.Series(True, range(1, 6))}, {}, "no row for 0"),
        ({"mask": COUNTS[["a"]] > 0}, {}, "no column for series 'b'"),
        ({"points": 2}, {"method": "penalty"}, "cannot keep to points or keep_total"),
    ],
)
def test_limits_that_cannot_be_used_say_why(limits, options, message):
    with pytest.raises(InputError, match=message):
        push(Limits(**limits), 1, **options)


def test_transfer_is_the_victims_slope_along_the_surrogates_attack(device):
    result = push(None, 0.5, model=LINEAR)
    shorter = forecast.TorchForecaster(lambda x, noise: (x[:, 0] - x[:, 2])[:, None, None] + noise, 3, 1)
    change = result.adversarial(0.5) - COUNTS
    found = forecast.transfer(result, shorter, NEXT, device=device)
    np.testing.assert_allclose(found["shift"], change.iloc[3] - change.iloc[5], rtol=1e-4)
    pd.testing.assert_frame_equal(forecast.transfer(result, LINEAR, NEXT), result.table)


def test_a_mask_of_old_values_is_searched_although_the_model_mostly_reads_recent_ones():
    model, history, gain = untrained(context=100), prices(100), forecast.CumulativeReturn(5)
    old = np.arange(100) < 82
    slope = forecast.gradient(model, history, gain).to_numpy() * history.to_numpy().T
    found = forecast.attack(
        model, history, gain, direction="up", epsilons=[0.01], limits=Limits(mask=old)
    ).table
    assert (found["shift"] >= 0.8 * 0.01 * np.linalg.norm(slope * old, axis=1)).all()
