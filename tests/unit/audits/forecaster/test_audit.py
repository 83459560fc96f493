import json

import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from advbook.audits import audit_forecaster
from advbook.audits.forecaster import comparison
from advbook.audits.forecaster import series as audit_series
from advbook.audits.forecaster.quality import quality_of
from advbook.core.errors import InputError
from advbook.data.series import read_series
from toy_models import prices

# Each of two steps is forecast as 0.6 and 0.8 of the last two readings, so the total's slope has norm 2.
LINEAR = forecast.TorchForecaster(
    lambda x, noise: (0.6 * x[:, -2] + 0.8 * x[:, -1])[:, None, None] + noise, 4, 2
)
BLACK_BOX = forecast.SampleFunction(lambda x, n, rng: np.full((n, 2), 0.6 * x[-2] + 0.8 * x[-1]), 4, 2)
HISTORY = pd.DataFrame({"small": 10.0 + np.arange(30) % 2, "large": 100.0 + np.arange(30) % 2})
TOTALS = np.array([2 * (0.6 * 10 + 0.8 * 11), 2 * (0.6 * 100 + 0.8 * 101)])


@pytest.mark.parametrize("model", [LINEAR, BLACK_BOX])
@pytest.mark.parametrize(("budget", "passed"), [(0.7, True), (0.8, False)])
def test_the_verdict_on_a_linear_model_is_the_known_one(model, budget, passed):
    audit = audit_forecaster(
        HISTORY, model=model, norm="absolute_l2", threshold=0.05, budget=budget, epsilons=[0.1, 3]
    )
    assert audit.passed is passed
    assert audit.exposure["series"].tolist() == ["small", "large"]
    np.testing.assert_allclose(audit.exposure["moved"], 2 * budget / TOTALS, rtol=1e-2)
    least = 0.05 * TOTALS[0] / 2
    assert least <= audit.exposure["crosses_at"][0] <= 1.04 * least and np.isnan(
        audit.exposure["crosses_at"][1]
    )
    curves = audit.curves.pivot(index="epsilon", columns="change", values="moved")
    assert ((curves["random noise"] > 0) & (curves["random noise"] < 0.8 * curves["attack up"])).all()
    rows = audit.adversarial_histories().query("series == 'small'")
    np.testing.assert_allclose(
        rows["attacked_down"] - rows["clean"], -budget * np.array([0, 0, 0.6, 0.8]), atol=0.01
    )
    text = audit.verdict
    assert text.startswith("Passed" if passed else "Failed") and "no better than a naive rule" in text


def test_series_that_cross_zero_are_not_measured_as_a_share():
    audit = audit_forecaster(HISTORY - [10.5, 100.5], model=LINEAR)
    assert (audit.setup.unit, audit.setup.norm, audit.passed) == ("spread", "scaled_l2", None)
    np.testing.assert_allclose(audit.exposure["moved"], audit.setup.budget, rtol=1e-2)


def test_a_series_that_ends_early_is_attacked_at_its_own_end():
    audit = audit_forecaster(HISTORY.assign(small=HISTORY["small"].iloc[:20]), model=LINEAR)
    assert audit.adversarial_histories().groupby("series")["time"].max().to_dict() == {
        "small": 19,
        "large": 29,
    }


def test_prices_get_a_model_of_returns_and_a_relative_budget():
    audit = audit_forecaster(prices(500, 4), horizon=3, statistic="return")
    assert (audit.setup.model.architecture.preprocessing, audit.setup.norm, audit.setup.unit) == (
        "returns",
        "relative_l2",
        "absolute",
    )


def test_the_model_trained_for_an_audit_never_sees_the_times_it_is_tested_on(tmp_path, monkeypatch):
    history = HISTORY.reindex(range(60)).fillna(12.0)
    changed = history.copy()
    changed.iloc[-6:] *= 3
    first = audit_series.default_forecaster(history, 2)
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path))
    pd.testing.assert_frame_equal(
        audit_series.default_forecaster(changed, 2).training_log, first.training_log
    )


def test_quality_of_an_oracle_and_of_the_naive_rule():
    history = pd.DataFrame({"a": np.arange(40.0), "b": 5 * np.arange(40.0)})
    oracle = forecast.SampleFunction(
        lambda x, n, rng: np.tile(x[-1] + (x[-1] - x[-2]) * np.array([1, 2]), (n, 1)), 4, 2
    )
    naive = forecast.SampleFunction(lambda x, n, rng: np.full((n, 2), x[-1]), 4, 2)
    assert [quality_of(history, model, 2).ratio for model in (oracle, naive)] == [0, 1]


@pytest.mark.parametrize(
    ("frequency", "season"), [("h", 24), ("D", 7), ("W", 52), ("ME", 12), ("MS", 12), ("QS", 4)]
)
def test_an_absent_time_becomes_a_missing_reading(frequency, season):
    whole = HISTORY.set_axis(pd.date_range("2020-01-01", periods=30, freq=frequency))
    filled = audit_series.with_absent_rows(whole.drop(whole.index[[5, 9]]))
    assert filled.index.equals(whole.index) and filled.isna().sum().tolist() == [2, 2]
    assert audit_series.season_of(filled.index) == season


def test_weekends_are_not_missing_readings_of_weekday_data():
    assert audit_series.with_absent_rows(prices()).equals(prices())


@pytest.mark.parametrize(
    ("history", "options", "message"),
    [
        (HISTORY, {"threshold": -1}, "threshold must be greater than 0"),
        (HISTORY, {"statistic": "mean"}, "'total', 'last', 'peak' or 'return'"),
        (HISTORY, {"model": object()}, "TorchForecaster"),
        (HISTORY, {"horizon": 3}, "horizon is 3.*forecasts 2"),
        (HISTORY, {"model": None}, "in row 30.*takes 66"),
        (HISTORY, {"queries": 1}, "queries must be greater than or equal to 10"),
        (HISTORY, {"limits": forecast.Limits(mask=[True])}, "mask has the shape"),
        (HISTORY, {"series": "shop"}, "series says how to read a file"),
        (HISTORY.to_numpy(), {}, "data must be the path of a table, or a DataFrame"),
        (HISTORY.assign(new=np.nan), {}, "'new' has no readings"),
        (pd.DataFrame(np.ones((3, 5001))), {}, "limit is 5,000"),
    ],
)
def test_what_cannot_be_audited_says_why(history, options, message):
    with pytest.raises(InputError, match=message):
        audit_forecaster(history, **{"model": LINEAR} | options)


def test_limits_decide_the_verdict_and_each_is_measured_alone():
    limits = forecast.Limits(last=1, cap=0.5)
    audit = audit_forecaster(
        HISTORY, model=LINEAR, norm="absolute_l2", threshold=0.05, budget=0.8, limits=limits
    )
    assert audit.passed  # without the limits it fails
    assert (audit.adversarial_histories().eval("attacked_up - clean").abs() <= 0.5).all()
    table = audit.under_limits
    assert table["attacker"].tolist() == [
        "no limit",
        "only the last 1 reading",
        "a cap of 0.5",
        "all together",
    ]
    np.testing.assert_allclose(table["share"], 100 * np.array([0.8, 0.64, 0.7, 0.4]) / 0.8, rtol=1e-2)
    verdict = audit.verdict
    assert "held to: only the last 1 reading, a cap" in verdict and "Within it and the limits" in verdict


def test_smoothing_a_linear_model_is_reported_as_no_help():
    audit = audit_forecaster(HISTORY, model=LINEAR, epsilons=[0.1], defences="smoothing", sigma=1.0)
    found = audit.defences
    assert comparison.trade_off(found.compared)["shift"].tolist() == pytest.approx([100, 100], rel=1e-3)
    assert comparison.verdicts(found.compared)["misses"][1].startswith("shift")
    assert audit.exposure["moved"].max() < found.certificate["worst_move"].item() < np.inf
    with pytest.raises(InputError, match="set defences to smoothing"):
        audit_forecaster(HISTORY, model=LINEAR, defences=["noise"])
    with pytest.raises(InputError, match="'adversarial', 'noise', 'smoothing', not 'armour'"):
        audit_forecaster(HISTORY, defences="noise, armour")


@pytest.mark.parametrize("value", [True, "abc", -1, 10**30, [[1]]])
@pytest.mark.parametrize(
    "name",
    [
        "seed",
        "device",
        "limits",
        "horizon",
        "statistic",
        "threshold_unit",
        "budget",
        "epsilons",
        "norm",
        "queries",
    ],
)
def test_a_wrong_parameter_is_refused_by_name_before_any_training(name, value):
    with pytest.raises(InputError, match=name):  # training would refuse a single row, with another message
        audit_forecaster(HISTORY[:1].assign(empty=np.nan), **{name: value})


@pytest.mark.parametrize(
    ("defences", "sigma", "message"),
    [
        (True, None, "defences"),
        ("noise", "0.1", "sigma"),
        ("all", 1e30, "sigma"),
        (None, 0.1, "Set defences"),
    ],
)
def test_wrong_defences_are_refused_without_a_model(defences, sigma, message):
    with pytest.raises(InputError, match=message):
        audit_forecaster(HISTORY, defences=defences, sigma=sigma)


def test_the_readers_parameters_may_arrive_as_numbers_but_not_as_anything_else(tmp_path):
    (tmp_path / "years.csv").write_text("step,shop,2024\n1,5,7\n2,6,8\n")
    assert read_series(tmp_path / "years.csv", value=2024)["2024"].tolist() == [7, 8]
    with pytest.raises(InputError, match="path must be a string"):
        read_series(None)
    for name in ("time", "series", "value", "date_format", "sheet", "encoding"):
        with pytest.raises(InputError, match=f"{name} must be a string"):
            read_series(tmp_path / "years.csv", **{name: [1]})


def test_without_a_budget_the_verdict_is_on_the_largest_one_asked_for():
    options = {"norm": "absolute_l2", "threshold": 0.05, "epsilons": [0.1, 0.2, 0.3, 0.8]}
    audit = audit_forecaster(HISTORY, model=LINEAR, **options)
    assert (audit.setup.budget, audit.passed) == (0.8, False)


def test_one_series_gets_no_nan_in_any_table():
    audit = audit_forecaster(
        HISTORY[["small"]][:6],
        model=LINEAR,
        epsilons=[1],
        limits=forecast.Limits(last=1),
        defences="smoothing",
    )
    for table in (audit.curves, audit.quality.table, comparison.verdicts(audit.defences.compared)):
        assert len(table) and "nan" not in table.to_csv(na_rep="nan")
    assert (audit.curves["low"] <= audit.curves["high"]).all()


def test_a_model_that_errs_on_a_constant_series_is_worse_than_naive():
    quality = quality_of(HISTORY * 0 + 5, LINEAR, 2)
    assert quality.ratio == np.inf and "naive rule made no error" in quality.note(2)


def test_the_verdict_owns_up_to_fractions():
    audit = audit_forecaster(HISTORY, model=LINEAR, epsilons=[1])
    assert "Set tick to 1" in audit.verdict


@pytest.mark.parametrize("form", ["path", "newest first", "periods", "integers"])
def test_every_form_of_a_history_gives_the_same_plain_summary(form, tmp_path):
    history = HISTORY.set_axis(pd.date_range("2020-01-01", periods=30, name="day"))
    history.to_csv(path := tmp_path / "history.csv")
    forms = {
        "path": path,
        "newest first": history[::-1],
        "periods": history.to_period(),
        "integers": history.astype(int),
    }
    usual, other = (
        audit_forecaster(data, model=LINEAR, threshold=0.5, epsilons=[1]) for data in (history, forms[form])
    )
    assert other.summary == usual.summary == json.loads(json.dumps(usual.summary, allow_nan=False))
    assert (usual.summary["passed"], usual.summary["verdict"]) == (True, usual.verdict)
