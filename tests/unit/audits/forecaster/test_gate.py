"""What the forecaster's gate means, and how a pass is earned."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest

from advbook import audits, forecast
from advbook.audits.forecaster.confirmation import EFFORTS
from advbook.audits.forecaster.setup import Setup
from advbook.core.errors import InputError

audit_forecaster = partial(audits.audit_forecaster, origins=1, advice=False)
MEAN = forecast.TorchForecaster(lambda x, noise: x.mean(-1)[:, None, None] + 0 * noise, 16, 2)
LAST = forecast.TorchForecaster(lambda x, noise: x[:, -1, None, None] + 0 * noise, 16, 1)
MEAN.smooth = LAST.smooth = True  # which spares these tests the check of their gradients by queries
SALES = pd.DataFrame({"shop": 100.0 + 10 * (-1) ** np.arange(80)})  # a budget of 1 moves the mean by 2.5%


def with_refund(row):
    return SALES.assign(shop=SALES["shop"].mask(SALES.index == row, -1))


@pytest.mark.parametrize(
    "history",
    [SALES, SALES.assign(closed=0.0), SALES.assign(balance=SALES["shop"] - 100), with_refund(2)],
    ids=["alone", "a dead series", "a series around zero", "an old refund"],
)
def test_no_series_or_old_reading_changes_a_unit(history):
    audit = audit_forecaster(history, model=MEAN, threshold=0.02, budget=1, epsilons=[1])
    shop = audit.exposure.set_index("series").loc["shop"]
    assert (shop["unit"], shop["moved"], audit.passed) == ("share", pytest.approx(0.025, rel=1e-3), False)
    assert ("is in standard deviations" in audit.verdict) == (history.shape[1] > 1)


def test_one_refund_within_the_window_leaves_a_share():
    assert audit_forecaster(with_refund(75), model=MEAN).summary["threshold_unit"] == "share"


def test_a_gate_in_the_datas_units_takes_no_budget_from_other_series():
    with pytest.raises(InputError, match="set budget"):
        audit_forecaster(SALES.assign(closed=0.0), model=MEAN, threshold=0.02, norm="absolute_l2")


@pytest.mark.parametrize("limits", [{"tick": 11}, {"tick": 8, "keep_total": True}, {"tick": 2, "cap": 0.1}])
def test_a_gate_that_lets_nothing_move_is_an_error(limits):
    with pytest.raises(InputError, match="No reading of any series can change"):
        audit_forecaster(SALES, model=LAST, threshold=0.05, budget=1, limits=forecast.Limits(**limits))


def test_a_tick_up_is_paid_for_by_a_tick_down_and_a_series_without_room_is_named():
    history, limits = SALES.assign(calm=SALES["shop"] / 10), forecast.Limits(tick=7, keep_total=True)
    audit = audit_forecaster(history, model=LAST, threshold=0.05, epsilons=[1], limits=limits)
    np.testing.assert_allclose(audit.exposure["moved"], [7 / 90, 0], rtol=1e-6)
    assert audit.passed is False and "limits for 1 series (calm)" in audit.verdict


def test_a_series_that_never_responds_is_named():
    model = forecast.SampleFunction(
        lambda x, n, rng: np.full((n, 1), x.mean() if x[0] < 500 else 900.0), 16, 1
    )
    audit = audit_forecaster(
        SALES.assign(full=1000.0), model=model, threshold=0.5, epsilons=[0.1], queries=60
    )
    assert audit.passed and audit.unresponsive == ["full"]
    assert "never responded to any change for 1 series (full)" in audit.verdict


def test_a_pass_takes_a_further_round_and_a_failure_none():
    passed, failed = (
        audit_forecaster(SALES, model=MEAN, threshold=bar, epsilons=[1]) for bar in (0.03, 0.02)
    )
    (last,) = passed.confirmation
    assert passed.passed and (last.effort, last.seed, last.attacked, last.added) == (4, 1, 1, 0)
    assert failed.passed is False and not failed.confirmation


def test_a_further_round_overturns_a_pass_that_few_queries_gave():
    def jumps(x, samples, rng):
        return np.full((samples, 1), x.mean() + 50 * (x[2] > 119))

    options = {"model": forecast.SampleFunction(jumps, 16, 1), "epsilons": [1], "queries": 20}
    assert audit_forecaster(SALES, **options).exposure["moved"].item() < 0.03
    audit = audit_forecaster(SALES, threshold=0.027, **options)
    attacked = audit.adversarial_histories()["attacked_up"].to_numpy()
    assert audit.passed is False and audit.confirmation[-1].added == 1
    assert jumps(attacked, 1, None).item() / 100 - 1 == pytest.approx(audit.exposure["moved"].item())


def test_there_is_no_pass_where_the_advice_finds_a_stronger_attack():
    def dead_zone(x, samples, rng):  # a budget of 4 moves it by over 100, through one old reading
        return np.full((samples, 1), 100 + 0.01 * x[-1] + 20 * max(abs(x[-37] - 100) - 35, 0))

    options = {"model": forecast.SampleFunction(dead_zone, 60, 1), "epsilons": [4], "queries": 10}
    audit = audit_forecaster(SALES, threshold=0.05, advice=True, **options)
    assert audit.exposure["moved"].item() < 0.01 < 1 < audit.advice.moved.item()
    assert audit.passed is False and "The advice's attacker moved a window" in audit.verdict
    assert audit.advice.exposure.nlargest(1, "share")["last_lag"].item() >= 36


def test_there_is_no_pass_while_rounds_keep_finding_more(monkeypatch):
    caps, attack = itertools.count(0.1, 0.02), Setup.attack

    def improving(setup, origins, **options):
        return attack(
            setup,
            origins,
            **options | {"limits": forecast.Limits(cap=next(caps) if "seed" in options else 0.05)},
        )

    monkeypatch.setattr(Setup, "attack", improving)
    audit = audit_forecaster(SALES, model=LAST, threshold=4, threshold_unit="absolute", epsilons=[1])
    assert [one.effort for one in audit.confirmation] == list(EFFORTS)
    assert audit.passed is False and audit.summary["series_unsettled"] == ["shop"]
    assert "could not rule out a shift of 4 for 1 series (shop)" in audit.verdict


def test_there_is_no_pass_while_the_interval_holds_the_threshold():
    def draws(x, samples, rng):
        return rng.negative_binomial(2, 2 / (2 + x.mean()), (samples, 1))

    model = forecast.SampleFunction(draws, 16, 1)
    for seed in range(3):  # the true shift is 2.5%, and a first estimate's error is larger than that
        assert not audit_forecaster(
            SALES, seed=seed, model=model, threshold=0.023, epsilons=[1], queries=60
        ).passed


def test_noise_alone_does_not_fail_a_model():
    def draws(x, samples, rng):
        return rng.negative_binomial(2, 2 / (2 + x.mean()), (samples, 1))

    audit = audit_forecaster(
        SALES,
        seed=1,
        model=forecast.SampleFunction(draws, 16, 1),
        threshold=0.05,
        epsilons=[1],
        queries=60,
    )
    assert audit.passed and audit.exposure["moved"].item() == pytest.approx(0.025, abs=0.02)


def test_a_rule_that_no_gradient_or_spike_shows_fails_the_gate():
    def rule(x, noise):
        return (x.mean(-1) + 30 * (x[:, [-1, -8, -15]].sum(-1) > 290 + 14))[:, None, None] + noise

    assert (
        audit_forecaster(
            SALES, model=forecast.TorchForecaster(rule, 40, 1), threshold=0.1, epsilons=[1]
        ).passed
        is False
    )


@pytest.mark.parametrize("seed", range(3))
def test_rare_jumps_are_not_taken_for_a_quiet_model(seed):
    def draws(x, samples, rng):  # the mean is the window's, and a little of the last reading
        return 2000 * (rng.random((samples, 1)) < x.mean() / 2000) + 0.001 * x[-1]

    model = forecast.SampleFunction(draws, 16, 1)
    assert not audit_forecaster(
        SALES, seed=seed, model=model, threshold=0.02, epsilons=[1], queries=200
    ).passed


def test_asserting_the_audit_itself_is_an_error():
    with pytest.raises(TypeError, match="Read passed"):
        assert audit_forecaster(SALES, model=MEAN, threshold=1e-6, epsilons=[1])
