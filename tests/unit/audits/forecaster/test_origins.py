"""The verdict over many origins, on models whose worst shift at each is known."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from advbook import audits, forecast
from advbook.audits.forecaster import models
from advbook.audits.forecaster.origins import WINDOW, Origins
from advbook.audits.forecaster.setup import Setup
from advbook.audits.forecaster.share import Share, too_close
from advbook.core.errors import InputError

DAYS = pd.date_range("2022-01-01", periods=800)
ABSOLUTE = {"norm": "absolute_l2", "threshold_unit": "absolute", "epsilons": [1]}
audit_forecaster = partial(audits.audit_forecaster, advice=False)


def trusted(function, context=2, horizon=1, **options):
    """A model whose gradient the attack need not check by queries, which keeps these tests quick."""
    model = forecast.TorchForecaster(
        lambda x, noise, *more: function(x, *more)[..., None, None] + 0 * noise, context, horizon, **options
    )
    model.smooth = True
    return model


# A budget of 1 moves it by twice the last reading, and by 1 more.
SQUARE = trusted(lambda x: x[:, -1] ** 2)


def exposed_at(share, series=1):
    """Readings of 1, and of 5 at about that share of the days, where `SQUARE` moves by 11 and not by 3."""
    values = np.where(np.random.default_rng(1).random((len(DAYS), series)) < share, 5.0, 1.0)
    return pd.DataFrame(values, DAYS).add_prefix("s")


def test_a_model_that_is_safe_at_the_last_origin_alone_fails():
    history = exposed_at(0.7)
    history.iloc[-1] = 1
    last, many = (
        audit_forecaster(history, model=SQUARE, threshold=8, origins=n, **ABSOLUTE) for n in (1, None)
    )
    assert (last.passed, many.passed, many.summary["decided"]) == (True, False, True)
    truth = history["s0"].reindex(many.windows.index.get_level_values("origin"))
    np.testing.assert_allclose(many.windows["moved"], 2 * truth + 1, rtol=1e-3)
    assert many.share.low < (history["s0"].iloc[600:] == 5).mean() < many.share.high
    assert many.sample.get_level_values("origin").min() >= DAYS[600] and len(many.sample) == 48
    assert history.loc[many.dates()["origin"][:10], "s0"].eq(5).all()
    assert "from 5 to 6 takes it from 25 to 36, a shift of 11." in many.verdict


def test_one_exposed_series_is_not_hidden_by_many():
    history = exposed_at(0, 30).assign(open=exposed_at(0.5)["s0"])
    audit = audit_forecaster(history, model=SQUARE, threshold=8, **ABSOLUTE)
    assert audit.share.high < 0.1 and audit.passed is False
    assert audit.summary["series_over_max_share"] == ["open"] and "of 1 series (open)" in audit.verdict


@pytest.mark.parametrize(("share", "passed"), [(0.025, True), (0.09, False)])
def test_a_sample_that_cannot_tell_grows_up_to_the_cap_and_then_fails(share, passed):
    audit = audit_forecaster(exposed_at(share), model=SQUARE, threshold=8, seed=3, **ABSOLUTE)
    assert (audit.passed, audit.summary["decided"]) == (passed, passed)
    assert 48 < len(audit.sample) <= 192 and audit.sample.is_unique and (passed or len(audit.sample) == 192)
    assert 0 < audit.share.value < 0.1 and (audit.share.high > 0.1) != passed


def test_an_attack_that_proves_weak_on_a_series_is_repeated_on_all_its_windows(monkeypatch):
    attack = Setup.attack

    def weak_at_first(setup, origins, **options):
        return attack(
            setup, origins, **options | {"limits": forecast.Limits(cap=1 if "seed" in options else 0.01)}
        )

    monkeypatch.setattr(Setup, "attack", weak_at_first)
    audit = audit_forecaster(exposed_at(0.1), model=SQUARE, threshold=8, origins=100, **ABSOLUTE)
    assert audit.passed is False and audit.confirmation[0].attacked < 20 < audit.confirmation[1].attacked
    truth = exposed_at(0.1)["s0"].reindex(audit.sample.get_level_values("origin"))
    assert audit.windows["crossed"].tolist() == (truth == 5).tolist()


def test_the_interval_covers_the_share_when_all_series_cross_together_for_days():
    rng, index = np.random.default_rng(0), pd.MultiIndex.from_product([range(6), range(96)], names=WINDOW)
    spells = (np.tile((rng.random(16) < 0.3).repeat(6), 6) for _ in range(40))
    shares = [Share.of(pd.Series(crossed, index), 0.1) for crossed in spells]
    assert np.mean([share.low < 0.3 < share.high for share in shares]) >= 0.9  # independent windows: 1 in 4


def test_thresholds_outside_those_too_close_to_call_are_decided():
    index = pd.MultiIndex.from_product([["a"], range(100)], names=WINDOW)
    moved = pd.Series(np.random.default_rng(0).permutation(100) + 1.0, index)
    low, high = too_close(moved, 50, 0.1)
    assert low < 90 < high
    assert [Share.of(moved >= bar, 0.1).decision for bar in (low, low + 1, high, high + 1)] == [
        False,
        None,
        None,
        True,
    ]


def test_a_series_has_the_same_origins_beside_others_and_in_a_shorter_file():
    def sample(history, start):
        windows = Origins(history, pd.Series(start, history.columns), [], 0).first(24)
        return set(windows[windows.get_level_values("series") == "s1"].get_level_values("origin"))

    history = exposed_at(0, 3)
    assert sample(history, 600) == sample(history[["s1"]], 600)
    assert len(sample(history, 600) & sample(history[:-7], 595)) >= 22
    assert np.diff(sorted(sample(history, 600))).max() < pd.Timedelta(days=25)


def test_each_series_first_origins_fall_on_every_weekday():
    history = exposed_at(0, 100)[:400]
    origins = Origins(history, pd.Series(300, history.columns), [], 0).first(8).to_frame(index=False)
    weekdays = origins["origin"].dt.day_of_week
    assert weekdays.groupby(origins["series"]).nunique().eq(7).all()
    assert weekdays.value_counts(normalize=True).between(0.12, 0.17).all()


def test_a_series_that_is_exposed_on_one_weekday_fails_among_safe_ones():
    history = exposed_at(0, 7)[:400].assign(s3=np.where(DAYS[:400].day_of_week == 2, 5.0, 1.0))
    audit = audit_forecaster(history, model=SQUARE, threshold=8, **ABSOLUTE)
    assert audit.passed is False and audit.share.series["share"]["s3"] == pytest.approx(1 / 7, abs=0.01)


def test_where_no_window_may_cross_the_last_origin_is_attacked():
    history = exposed_at(0, 60)
    history.iloc[-1, 5] = 5
    audit = audit_forecaster(history, model=SQUARE, threshold=8, max_share=0, **ABSOLUTE)
    assert audit.passed is False and audit.summary["series_over_max_share"] == ["s5"]


NOISE = pd.DataFrame(np.random.default_rng(0).normal(100, 10, (200, 2)), DAYS[:200], ["north", "south"])
LAST = {context: trusted(lambda x: x[:, -1], context) for context in (2, 100)}
DOUBLE = trusted(lambda x: 2 * x[:, -1] - 100)
SMALL = {"epsilons": [0.5], "origins": 6}


def test_a_budget_is_the_same_whatever_the_context():
    audit = audit_forecaster(NOISE, model={"short": LAST[2], "long": LAST[100]}, **SMALL)
    spread = NOISE.rolling(56).std(ddof=0).T.stack().reindex(audit.sample)
    for outcomes in (audit.windows, audit.others["long"].outcomes()):
        np.testing.assert_allclose(outcomes["shift"].abs(), 0.5 * spread, rtol=1e-3)
    (found,) = audit.comparison
    assert (found["pairs"], found["worse"], found["better"], audit.passed) == (12, False, False, True)


def test_a_comparison_grows_and_passes_only_if_it_rules_out_a_rise_over_the_tolerance():
    history = pd.DataFrame({"s": np.random.default_rng(0).lognormal(0, 1, len(DAYS))}, DAYS)
    both = {"new": trusted(lambda x: x[:, 0] ** 2), "old": SQUARE}  # as exposed, but on other days
    strict, loose = (
        audit_forecaster(history, model=both, tolerance=share, **ABSOLUTE) for share in (0.001, 0.9)
    )
    found = strict.comparison[0]
    assert (strict.passed, found["passed"], found["worse"], found["pairs"]) == (False, None, False, 192)
    assert "cannot rule out that the forecast moves over 0.1% further than that of old" in strict.verdict
    assert loose.passed and loose.comparison[0]["pairs"] < 192 and loose.verdict.startswith("Passed")


def test_a_baseline_is_paired_on_its_own_windows_after_the_data_has_grown():
    earlier = audit_forecaster(NOISE[:150], model=LAST[100], **SMALL).summary
    same, worse = (
        audit_forecaster(NOISE, model=model, baseline=earlier, threshold=0.9, seed=1, **SMALL)
        for model in (LAST[2], DOUBLE)
    )
    assert same.passed and same.comparison[0]["difference"] == pytest.approx(0, abs=1e-5)
    assert same.sample.get_level_values("origin").min() >= DAYS[150] and same.comparison[0]["pairs"] == 12
    assert worse.passed is False and worse.robust and "further than that of" in worse.verdict
    for data, options, message in [
        (NOISE, {"epsilons": [1]}, "audited with budget 0.5"),
        (NOISE * 2, {}, "Only 0 of the 12 windows"),
        (NOISE.add_prefix("new "), {}, "Only 0 of the 12 windows"),
        (NOISE, {"baseline": earlier | {"format_version": 1, "outcomes": []}}, "format 1"),
    ]:
        with pytest.raises(InputError, match=message):
            audit_forecaster(data, model=LAST[2], **{"baseline": earlier} | SMALL | options)


def test_series_that_cannot_be_audited_are_left_out_and_named():
    history = NOISE.assign(closed=NOISE["north"][:70], new=NOISE["south"][-1:])
    audit = audit_forecaster(history, model=LAST[2], **SMALL)
    assert set(audit.summary["series_left_out"]) == {"closed", "new"} and "left out 2 series" in audit.verdict
    assert "needs 2 readings in a row" in audit.summary["series_left_out"]["new"]


def test_series_that_each_have_their_own_period_are_all_audited():
    history = NOISE.assign(north=NOISE["north"][:80], west=NOISE["south"][:120])
    origins = audit_forecaster(history, model=LAST[2], **SMALL).sample.to_frame(index=False)
    ages = origins["series"].map(history.apply(pd.Series.last_valid_index)) - origins["origin"]
    assert len(ages) == 18 and ages.dt.days.between(0, 49).all()


def test_the_model_trained_here_sees_nothing_from_the_origins_on(monkeypatch):
    seen = []

    def fit(history, horizon, covariates, known, **options):
        seen.extend([history, covariates["price"], known, options["preprocessing"]])
        return trusted(lambda x, more: x[:, -1] + more[:, 0, 0], covariates=["price"])

    monkeypatch.setattr(models, "cached_fit", fit)
    walk = np.exp((NOISE - 100).cumsum() / 1000)
    audit = audit_forecaster(
        walk, horizon=1, covariates={"price": NOISE["north"], "flat": 0 * NOISE["north"]}, **SMALL
    )
    assert seen[0].index[-1] == seen[1].index[-1] < audit.sample.get_level_values("origin").min()
    assert seen[2:] == [[], "standardised"] and audit.summary["norm"] == "scaled_l2"


@pytest.mark.parametrize(("last", "known"), [(98, False), (100, False), (101, False), (107, True)])
def test_a_covariate_is_known_in_advance_only_if_it_runs_a_horizon_past_the_history(last, known):
    visits = NOISE["north"].where(DAYS[:200] <= DAYS[last])
    chosen = models.covariates_for(None, {"visits": visits}, None, DAYS[100], 7)
    assert isinstance(chosen["visits"], forecast.Past) != known


def test_accuracy_is_measured_with_each_origins_own_times_and_covariates():
    price = pd.Series(np.random.default_rng(2).uniform(1, 9, 200), DAYS[:200])
    history = (100 + 20 * (price.index.day_of_week == 2) - 3 * price).to_frame("shop")

    def model(day):
        def predict(past, future):
            return future.assign(sold=100 + 20 * (future["ds"].dt.day_of_week == day) - 3 * future["price"])

        return forecast.FrameForecaster(lambda *frames: predict(*frames), 2, 7, covariates=["price"])

    options = {
        "covariates": {"price": price},
        "perturb": "price",
        "queries": 10,
        "origins": 1,
        "epsilons": [1],
    }
    right, wrong = (audit_forecaster(history, model=model(day), **options).quality for day in (2, 3))
    naive = history["shop"].diff(7).abs()
    naive = np.mean([naive.iloc[end + 1 : end + 8].mean() for end in range(150, 193)])
    assert right.forecasts == 43 and right.ratio == pytest.approx(0, abs=1e-9)
    assert wrong.ratio == pytest.approx(40 / 7 / naive)


def test_a_covariate_is_attacked_in_its_own_units_and_its_future_only_if_known():
    heat = pd.Series(np.random.default_rng(3).normal(5, 2, 200), DAYS[:200])
    model = trusted(lambda x, more: x[:, -1] + 3 * more[:, 0].nan_to_num().sum(-1), covariates=["heat"])
    options = ABSOLUTE | {
        "norm": "absolute_linf",
        "perturb": "heat",
        "covariates": {"heat": heat},
        "origins": 3,
    }
    known, past = (audit_forecaster(NOISE, model=model, known=names, **options) for names in (None, "none"))
    np.testing.assert_allclose([known.windows["moved"], past.windows["moved"]], [[9] * 6, [6] * 6], rtol=1e-3)
    assert (known.summary["covariates"], past.summary["covariates"]) == ({"heat": "known"}, {"heat": "past"})
    for audit in (known, past):
        replayed = forecast.expect(model, statistic=forecast.Total(1), **audit.worst_inputs()["attacked"])
        assert replayed["mean"].item() == pytest.approx(audit.exposure["attacked"][0])


def test_one_series_of_a_joint_model_moves_another():
    def together(history, noise):
        return (history[..., -1] + 0.25 * history[:, :1, -1])[:, None, :, None] + 0 * noise

    model = forecast.TorchForecaster(together, 2, 1, joint=["north", "south"])
    audit = audit_forecaster(NOISE, model=model, perturb="north", origins=2, **ABSOLUTE)
    assert audit.exposure.set_index("series")["moved"].to_dict() == pytest.approx(
        {"north": 1.25, "south": 0.25}, 1e-3
    )


def test_chronos_is_named_by_its_folder_and_a_quantile_replays(bolt, tmp_path):
    forecast.from_chronos(bolt, 16, 2).save(tmp_path / "bolt")
    options = {
        "context": 16,
        "horizon": 2,
        "quantile": 0.9,
        "origins": 1,
        "epsilons": [0.1],
        "threshold": 1e-6,
    }
    audit = audit_forecaster(NOISE[["north"]], model=str(tmp_path / "bolt"), **options)
    worst = audit.exposure.iloc[0]
    attacked = audit.adversarial_histories()[f"attacked_{worst['direction']}"]
    replayed = bolt.predict(audit.setup.model.example.new_tensor(attacked.tolist()), 2)[0, -1].sum()
    assert replayed.item() == pytest.approx(worst["attacked"], rel=1e-5) and "90% quantile" in audit.verdict


def test_a_nixtla_object_needs_only_its_context():
    from statsforecast import StatsForecast
    from statsforecast.models import Naive

    options = ABSOLUTE | {"model": StatsForecast([Naive()], "D"), "horizon": 3, "origins": 1, "queries": 20}
    with pytest.raises(InputError, match="Set context"):
        audit_forecaster(NOISE, **options)
    audit = audit_forecaster(NOISE[["north"]], context=2, **options)
    assert audit.exposure["moved"].item() == pytest.approx(3, rel=1e-2)
