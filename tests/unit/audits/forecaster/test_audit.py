import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from advbook.audits.forecaster import comparison
from advbook.audits.forecaster import defences as audit_countermeasures
from advbook.audits.forecaster import quality as audit_quality
from advbook.audits.forecaster import series as audit_series
from advbook.audits.forecaster import verdict as audit_wording
from advbook.audits.forecaster.defences import Wanted
from advbook.audits.forecaster.setup import Audit
from advbook.core.errors import InputError
from advbook.data.series import read_series
from advbook.studies.run import Run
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
    audit = Audit(
        HISTORY, Run(), model=model, norm="absolute_l2", threshold=0.05, budget=budget, epsilons=[0.1, 3]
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
    text = audit_wording.verdict(audit, audit_quality.quality(audit.history, audit.model, 2, Run()))
    assert text.startswith("Passed" if passed else "Failed") and "no better than a naive rule" in text


def test_series_that_cross_zero_are_not_measured_as_a_share():
    audit = Audit(HISTORY - [10.5, 100.5], Run(), model=LINEAR)
    assert (audit.unit, audit.norm, audit.passed) == ("spread", "scaled_l2", None)
    np.testing.assert_allclose(audit.exposure["moved"], audit.budget, rtol=1e-2)


def test_a_series_that_ends_early_is_attacked_at_its_own_end():
    audit = Audit(HISTORY.assign(small=HISTORY["small"].iloc[:20]), Run(), model=LINEAR)
    assert audit.adversarial_histories().groupby("series")["time"].max().to_dict() == {
        "small": 19,
        "large": 29,
    }


def test_prices_get_a_model_of_returns_and_a_relative_budget():
    audit = Audit(prices(500, 4), Run(), horizon=3, statistic="return")
    assert (audit.model.architecture.preprocessing, audit.norm, audit.unit) == (
        "returns",
        "relative_l2",
        "absolute",
    )


def test_the_model_trained_for_an_audit_never_sees_the_times_it_is_tested_on(tmp_path, monkeypatch):
    history = HISTORY.reindex(range(60)).fillna(12.0)
    changed = history.copy()
    changed.iloc[-6:] *= 3
    first = audit_series.suitable_forecaster(history, 2, Run())
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path))
    pd.testing.assert_frame_equal(
        audit_series.suitable_forecaster(changed, 2, Run()).training_log, first.training_log
    )


def test_quality_of_an_oracle_and_of_the_naive_rule():
    history = pd.DataFrame({"a": np.arange(40.0), "b": 5 * np.arange(40.0)})
    oracle = forecast.SampleFunction(
        lambda x, n, rng: np.tile(x[-1] + (x[-1] - x[-2]) * np.array([1, 2]), (n, 1)), 4, 2
    )
    naive = forecast.SampleFunction(lambda x, n, rng: np.full((n, 2), x[-1]), 4, 2)
    assert [audit_quality.quality(history, model, 2, Run()).ratio for model in (oracle, naive)] == [0, 1]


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
        (HISTORY, {"threshold": -1}, "threshold must be a number above 0"),
        (HISTORY, {"statistic": "mean"}, "'total', 'last', 'peak', 'return'"),
        (HISTORY, {"model": object()}, "TorchForecaster"),
        (HISTORY, {"horizon": 3}, "horizon is 3.*forecasts 2"),
        (HISTORY, {"model": None}, "in row 30.*takes 66"),
        (HISTORY, {"queries": 1}, "queries must be a whole number of at least 10"),
        (HISTORY, {"limits": forecast.Limits(mask=[True])}, "mask has the shape"),
        (HISTORY.assign(new=np.nan), {}, "'new' has no readings"),
        (pd.DataFrame(np.ones((3, 5001))), {}, "limit is 5,000"),
    ],
)
def test_what_cannot_be_audited_says_why(history, options, message):
    with pytest.raises(InputError, match=message):
        Audit(history, Run(), **{"model": LINEAR} | options)


def test_limits_decide_the_verdict_and_each_is_measured_alone():
    limits = forecast.Limits(last=1, cap=0.5)
    audit = Audit(HISTORY, Run(), model=LINEAR, norm="absolute_l2", threshold=0.05, budget=0.8, limits=limits)
    assert audit.passed  # without the limits it fails
    assert (audit.adversarial_histories().eval("attacked_up - clean").abs() <= 0.5).all()
    table = audit_countermeasures.under_limits(audit)
    assert table["attacker"].tolist() == [
        "no limit",
        "only the last 1 reading",
        "a cap of 0.5",
        "all together",
    ]
    np.testing.assert_allclose(table["share"], 100 * np.array([0.8, 0.64, 0.7, 0.4]) / 0.8, rtol=1e-2)
    verdict = audit_wording.verdict(audit, audit_quality.quality(audit.history, audit.model, 2, Run()))
    assert "held to: only the last 1 reading, a cap" in verdict and "Within it and the limits" in verdict


def test_smoothing_a_linear_model_is_reported_as_no_help():
    audit = Audit(HISTORY, Run(), model=LINEAR, epsilons=[0.1])
    found = audit_countermeasures.defences(audit, Wanted.of("smoothing", 1.0))
    assert comparison.trade_off(found.compared)["shift"].tolist() == pytest.approx([100, 100], rel=1e-3)
    assert comparison.verdicts(found.compared)["misses"][1].startswith("shift")
    assert audit.exposure["moved"].max() < found.certificate["worst_move"].item() < np.inf
    with pytest.raises(InputError, match="set defences to smoothing"):
        audit_countermeasures.defences(audit, Wanted.of(["noise"]))
    with pytest.raises(InputError, match="'adversarial', 'noise', 'smoothing', not 'armour'"):
        Wanted.of("noise, armour")


@pytest.mark.parametrize("value", [True, "abc", -1, 10**30, [[1]]])
@pytest.mark.parametrize(
    "name", ["horizon", "statistic", "threshold_unit", "budget", "epsilons", "norm", "queries"]
)
def test_a_wrong_parameter_is_refused_by_name_before_any_training(name, value):
    with pytest.raises(InputError, match=name):  # training would refuse a single row, with another message
        Audit(HISTORY[:1].assign(empty=np.nan), Run(), **{name: value})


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
        Wanted.of(defences, sigma)


def test_the_readers_parameters_may_arrive_as_numbers_but_not_as_anything_else(tmp_path):
    (tmp_path / "years.csv").write_text("step,shop,2024\n1,5,7\n2,6,8\n")
    assert read_series(tmp_path / "years.csv", value=2024)["2024"].tolist() == [7, 8]
    with pytest.raises(InputError, match="data must be text"):
        read_series(True)
    for name in ("time", "series", "value", "date_format", "sheet", "encoding"):
        with pytest.raises(InputError, match=f"{name} must be text"):
            read_series(tmp_path / "years.csv", **{name: [1]})


def test_without_a_budget_the_verdict_is_on_the_largest_one_asked_for():
    options = {"norm": "absolute_l2", "threshold": 0.05, "epsilons": [0.1, 0.2, 0.3, 0.8]}
    audit = Audit(HISTORY, Run(), model=LINEAR, **options)
    assert (audit.budget, audit.passed) == (0.8, False)


def test_one_series_gets_no_nan_in_any_table():
    audit = Audit(HISTORY[["small"]][:6], Run(), model=LINEAR, epsilons=[1], limits=forecast.Limits(last=1))
    quality = audit_quality.quality(audit.history, audit.model, 2, Run())
    defended = audit_countermeasures.defences(audit, Wanted.of("smoothing"))
    for table in (audit.curves, quality.table, defended.verdicts):
        assert len(table) and "nan" not in table.to_csv(na_rep="nan")
    assert (audit.curves["low"] <= audit.curves["high"]).all()


def test_a_model_that_errs_on_a_constant_series_is_worse_than_naive():
    quality = audit_quality.quality(HISTORY * 0 + 5, LINEAR, 2, Run())
    assert quality.ratio == np.inf and "naive rule made no error" in quality.note(2)


def test_the_verdict_owns_up_to_fractions():
    audit = Audit(HISTORY, Run(), model=LINEAR, epsilons=[1])
    assert "Set tick to 1" in audit_wording.verdict(audit, audit_quality.quality(HISTORY, LINEAR, 2, Run()))
