import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from advbook import audits, forecast
from advbook.audits.forecaster import comparison
from advbook.core.errors import InputError
from advbook.data.series import read_series

audit_forecaster = partial(audits.audit_forecaster, origins=1, advice=False)

# Each of two steps is forecast as 0.6 and 0.8 of the last two readings, so the total's slope has norm 2.
LINEAR = forecast.TorchForecaster(
    lambda x, noise: (0.6 * x[:, -2] + 0.8 * x[:, -1])[:, None, None] + noise, 4, 2
)
LINEAR.smooth = True  # which spares these tests the check of its gradient by queries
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
    assert (audit.unit, audit.setup.norm.name, audit.passed) == ("spread", "scaled_l2", None)
    np.testing.assert_allclose(audit.exposure["moved"], audit.setup.budget, rtol=1e-2)


def test_a_series_that_ends_early_is_attacked_at_its_own_end():
    audit = audit_forecaster(HISTORY.assign(small=HISTORY["small"].iloc[:28]), model=LINEAR)
    assert audit.adversarial_histories().groupby("series")["time"].max().to_dict() == {
        "small": 27,
        "large": 29,
    }


@pytest.mark.parametrize(
    ("history", "options", "message"),
    [
        (HISTORY, {"threshold": -1}, "threshold must be greater than 0"),
        (HISTORY, {"statistic": "mean"}, "'total', 'last', 'peak', 'return'"),
        (HISTORY, {"model": object()}, "TorchForecaster"),
        (HISTORY, {"horizon": 3}, "horizon is 3.*forecasts 2"),
        (HISTORY, {"model": None}, "has 0 times before the audit's origins.*takes 36"),
        (HISTORY, {"max_share": 0.5}, "max_share must be less than 0.5"),
        (HISTORY, {"since": 99}, "since must be a time up to 29"),
        (HISTORY, {"context": 9}, "context is 9.*reads 4"),
        (HISTORY, {"joint": True}, "joint is for Chronos-2"),
        (HISTORY, {"covariates": "all"}, "the model reads none"),
        (HISTORY, {"known": "price"}, "known names 'price'"),
        (HISTORY, {"perturb": "price"}, "perturb must name some of 'history'"),
        (HISTORY[:3], {}, "No series can be audited.*needs 4 readings in a row"),
        (HISTORY, {"queries": 1}, "queries must be greater than or equal to 10"),
        (HISTORY, {"limits": forecast.Limits(mask=[True])}, "mask has the shape"),
        (HISTORY, {"sheet": "shop"}, "sheet says how to read a file"),
        (HISTORY.to_numpy(), {}, "data must be the path of a table, or a DataFrame"),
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
    assert "held to: only the last 1 reading, a cap" in verdict and "budget alone allows" in verdict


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
        "origins",
        "max_share",
        "quantile",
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
    quality = audit_forecaster(HISTORY * 0 + 5, model=LINEAR, epsilons=[1]).quality
    assert quality.ratio == np.inf and "naive rule made no error" in quality.note(2)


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
    assert usual.summary == json.loads(json.dumps(usual.summary, allow_nan=False))
    assert other.summary | {"identity": None} == usual.summary | {"identity": None}
    assert (usual.summary["passed"], usual.summary["verdict"]) == (True, usual.verdict)
