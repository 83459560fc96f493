import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linprog

from advbook import forecast
from advbook.audits.forecaster.advice import advise
from advbook.audits.forecaster.advice.detection import calibrated
from advbook.forecast.inputs.domains import NUMBERS_WITH_GAPS
from advbook.forecast.inputs.windows import Windows
from advbook.plots.advice import exposure_by_lag

CONTEXT, TOTAL = 14, forecast.Total(7)
WEIGHTS = np.r_[0.1, np.zeros(6), -0.3, 0, 0, 0.1, 0.2, 0.1, 0.8]  # oldest first
TIMES = pd.date_range("2023-01-01", periods=200)
HISTORY = pd.DataFrame(100 + np.random.default_rng(0).normal(size=(200, 2)), TIMES, ["a", "b"])
ENDS = [150, 170]
WINDOWS = np.array([HISTORY[name].iloc[end - CONTEXT + 1 : end + 1] for name in HISTORY for end in ENDS])
MEAN, MEDIAN = (f"take the {name} of every 3 readings" for name in ("mean", "median"))


def linear(weights):
    weights = torch.tensor(weights, dtype=torch.float32)
    return forecast.TorchForecaster(lambda x, noise: (x @ weights)[:, None, None] + 0 * noise, CONTEXT, 7)


def by_queries(rule):
    def predict(past, future):
        forecasts = rule(past["y"].to_numpy().reshape(-1, CONTEXT))
        return future[["unique_id", "ds"]].assign(forecast=forecasts.repeat(7))

    return forecast.FrameForecaster(predict, CONTEXT, 7)


def advised(model, budget=1, norm="absolute_l2", history=HISTORY, ends=ENDS, threshold=0.5, **options):
    """Shifts are divided by 7, so that they are those of one step."""
    options |= {"epsilons": [budget], "norm": norm, "origins": history.index[ends]}
    options["method"] = forecast.PGD(3) if model.differentiable else forecast.Queries(60)
    results = {
        way: forecast.attack(model, history, TOTAL, direction=way, **options) for way in ("up", "down")
    }
    return advise(model, TOTAL, results, budget=budget, size=7, threshold=threshold, method=options["method"])


def moved(table):
    return table.set_index(table.columns[0])["moved"]


def moving_mean():
    matrix = (np.eye(CONTEXT, k=-1) + np.eye(CONTEXT) + np.eye(CONTEXT, k=1)) / 3
    return matrix[[1, *range(1, CONTEXT - 1), -2]]


@pytest.fixture(scope="module", params=["gradients", "queries"])
def advice(request):
    return advised(linear(WEIGHTS) if request.param == "gradients" else by_queries(lambda x: x @ WEIGHTS))


def test_the_attacker_moves_its_budget_to_what_a_fix_leaves(advice):
    left = {
        "none": WEIGHTS,
        "verify the last reading": WEIGHTS[:-1],
        "verify the last 3 readings": WEIGHTS[:-3],
    }
    for fix, weights in (left | {MEAN: WEIGHTS @ moving_mean()}).items():
        assert moved(advice.fixes)[fix] == pytest.approx(np.linalg.norm(weights), rel=2e-3)
    assert advice.fixes["fix"].tolist()[:3] == [
        "none",
        "verify the last 3 readings",
        "verify the last reading",
    ]
    assert advice.fixes["crossed"].tolist()[:3] == [1, 0, 0]
    assert "verify the last 3 readings" in advice.sentences[1]
    assert "by 33.2% instead of 89.4%, at no cost" in advice.sentences[1]


def test_a_reading_carries_the_square_of_its_weight(advice):
    shares = WEIGHTS[::-1] ** 2 / (WEIGHTS @ WEIGHTS)
    expected = [shares[row.first_lag : row.last_lag + 1].sum() for row in advice.exposure.itertuples()]
    assert advice.exposure["share"].tolist() == pytest.approx(expected, abs=0.01)
    assert advice.sentences[0].startswith("The last reading carries 8")
    bars = exposure_by_lag(advice.exposure).axes[0].patches
    assert [bar.get_width() for bar in bars] == advice.exposure["share"].tolist()


def test_a_glitch_does_most_at_the_largest_weight(advice):
    deviations = [HISTORY[name].iloc[end - 99 : end + 1].std(ddof=0) for name in HISTORY for end in ENDS]
    glitch = json.loads(json.dumps(advice.summary, allow_nan=False))["glitch"]
    assert glitch["moved"] == pytest.approx(0.8 * 3 * np.mean(deviations), rel=1e-3)
    assert (glitch["input"], glitch["lag"], glitch["share_of_windows"]) == ("history", 0, 1)


def test_the_naive_rules_move_by_their_closed_forms(advice):
    rules = moved(advice.yardstick)
    assert rules["repeat the last value"] == pytest.approx(1, rel=1e-3)
    assert rules["repeat the last 7 steps"] == pytest.approx(7**-0.5, rel=1e-3)


def test_the_cost_is_measured_on_the_values_that_followed(advice):
    ends = {end - 7 * back for end in ENDS for back in range(4)}
    errors = np.zeros(2)
    for values in HISTORY.to_numpy().T:
        for end in ends:
            window, later = values[end - CONTEXT + 1 : end + 1], values[end + 1 : end + 8, None]
            step = np.abs(np.diff(values[end - 99 : end + 1])).mean()
            errors += np.abs(later - [WEIGHTS @ window, WEIGHTS @ moving_mean() @ window]).mean(0) / step
    assert advice.summary["tested_windows"] == 2 * len(ends)
    assert advice.fixes.set_index("fix")["error"][MEAN] == pytest.approx(errors[1] / errors[0], rel=1e-3)
    assert advice.shown("fixes")["forecast error"].iloc[0] == "100%"


@pytest.mark.parametrize("model", [linear(np.eye(CONTEXT)[-1]), by_queries(lambda x: x[:, -1])])
def test_masked_gradients_do_not_flatter_a_median_or_a_clip(model):
    found = moved(advised(model, budget=4).fixes)
    points = np.random.default_rng(0).normal(size=(20_000, 3))
    points *= 4 / np.linalg.norm(points, axis=1, keepdims=True)
    last = WINDOWS[:, None, -3:]
    best = np.abs(np.median(last + points, -1) - np.median(last, -1)).max(1).mean()
    assert found[MEDIAN] == pytest.approx(best, rel=0.02)
    bounds = np.array(
        [HISTORY[name].iloc[: end + 1].quantile([0.01, 0.99]) for name in HISTORY for end in ENDS]
    )
    room = np.abs(bounds - WINDOWS[:, -1:].clip(bounds[:, :1], bounds[:, 1:])).max(1)
    assert found["clip readings to their usual range"] == pytest.approx(room.clip(max=4).mean(), rel=0.01)


def test_a_fix_that_ends_the_crossings_helps_even_if_it_leaves_most_of_the_shift():
    found = advised(
        linear(np.full(CONTEXT, 1 / CONTEXT)), threshold=0.25
    )  # between 11 and 14 readings' shifts
    assert found.sentences[1].startswith("Best cheap fix: verify the last 3 readings")
    assert "fall from 100% to 0%" in found.sentences[1] and found.fixes["shift"][1] > 0.85


def test_no_fix_helps_a_mean_and_one_sentence_says_so():
    found = advised(linear(np.ones(CONTEXT) / CONTEXT), budget=0.1, ends=[150])
    assert not found.fixes["helps"].any()
    assert found.sentences[1].startswith("No cheap fix helps") and found.sentences[1].count(".") == 1
    assert "usually" not in found.sentences[0]  # every place is as bad as any other
    assert found.summary["check"]["caught"] == 0
    assert found.detection["shift"].iloc[1] == pytest.approx(1, abs=0.01)


def test_an_attacker_under_the_check_reaches_the_linear_programme():
    found = advised(linear(WEIGHTS), budget=8, norm="absolute_linf")
    check, _ = calibrated(Windows.of(HISTORY, TIMES[ENDS], CONTEXT, NUMBERS_WITH_GAPS), 7)
    best = []
    for sources, weights, low, high in zip(*(part.numpy() for part in vars(check).values()), strict=True):
        matrix = np.zeros((CONTEXT, CONTEXT))
        np.add.at(matrix, (np.arange(CONTEXT), sources), weights)
        limits = np.r_[matrix, -matrix], np.r_[high.clip(0), (-low).clip(0)]
        best.append(max(-linprog(side * WEIGHTS, *limits, bounds=(-8, 8)).fun for side in (1, -1)))
    ignoring, evading = moved(found.detection)
    assert found.summary["check"]["caught"] == 1 and ignoring == pytest.approx(
        8 * np.abs(WEIGHTS).sum(), 1e-3
    )
    assert 0.97 * np.mean(best) <= evading <= np.mean(best)


def test_the_check_keeps_its_false_alarms_on_new_data_and_sees_through_a_cycle():
    times, rng = pd.date_range("2020-01-01", periods=1000), np.random.default_rng(1)
    noise = rng.normal(size=(2, 1000, 20))
    cycle = 50 * np.sin(np.arange(1000) * 2 * np.pi / 7)[:, None]
    history = pd.DataFrame(cycle + noise[0], times).mask(rng.random((1000, 20)) < 0.01)
    windows = Windows.of(history, times[30::10], CONTEXT, NUMBERS_WITH_GAPS)
    check, clean = calibrated(windows, 7)
    present = torch.from_numpy(~np.isnan(windows.exact()))
    assert 0.008 < clean.mean() <= 0.01
    other = Windows.of(history - noise[0] + noise[1], times[30::10], CONTEXT, NUMBERS_WITH_GAPS)
    assert (
        0.002
        < check.alarms(torch.from_numpy(other.exact() - windows.exact()).nan_to_num()).double().mean()
        < 0.02
    )
    spike = 8.0 * torch.eye(CONTEXT)[-1] * present  # far within the cycle's range
    assert check.alarms(spike.double())[present[:, -1]].double().mean() > 0.9


def test_a_context_longer_than_the_data_still_gets_a_check():
    check, clean = calibrated(Windows.of(HISTORY, None, 300, NUMBERS_WITH_GAPS), 7)
    assert len(clean) == 200 and clean.mean() <= 0.01
    assert check.alarms(10 * torch.eye(300).double()[[-1, -150]]).all()


def test_covariates_are_named_and_whole_ticks_stay_under_the_check():
    weather = {"temperature": pd.Series(np.random.default_rng(2).normal(size=200), TIMES)}
    model = forecast.TorchForecaster(
        lambda x, noise, more: x[:, -1:, None] + 2 * more[:, :, CONTEXT:] + 0 * noise,
        CONTEXT,
        7,
        covariates=["temperature"],
    )
    options = {
        "covariates": weather,
        "perturb": ["history", "temperature"],
        "limits": forecast.Limits(tick=1),
    }
    found = advised(model, 9, "absolute_linf", ends=[150], **options)
    assert found.sentences[0].startswith("Changes to temperature carry 67% of the shift")
    left = moved(found.fixes)
    assert left[["none", "verify all of temperature", "verify the last reading"]].tolist() == pytest.approx(
        [27, 9, 18]
    )
    assert moved(found.yardstick)["repeat the last value"] == pytest.approx(9)
    evading = 7 * len(HISTORY.columns) * found.detection["moved"].iloc[1]
    assert 0 < found.detection["shift"].iloc[1] < 0.6 and evading == pytest.approx(round(evading), abs=0.01)


def test_short_data_gets_no_false_alarm_rate_and_no_cost():
    found = advised(by_queries(lambda x: x[:, -1]), history=HISTORY.iloc[:CONTEXT], ends=[-1])
    assert found.detection.empty and found.shown("detection").empty and "too short" in found.sentences[2]
    assert found.fixes.loc[found.fixes["helps"], "fix"].str.startswith("verify").all()
    assert found.fixes["fix"][1] == "verify the last reading"  # three leave no less
    assert found.shown("fixes").set_index("fix")["forecast error"][MEAN] == "–"


def test_a_model_that_refuses_a_glitch_costs_only_the_advice():
    def last(x, noise):
        assert (x[:, -1] - 100).abs().max() < 2.9, "out of range"
        return x[:, -1:, None] + 0 * noise

    found = advised(forecast.TorchForecaster(last, CONTEXT, 7), budget=0.1)
    (sentence,) = found.sentences
    assert "could not be tried" in sentence and "out of range" in sentence
    assert found.summary["fixes"] == [] and exposure_by_lag(found.exposure) is None
