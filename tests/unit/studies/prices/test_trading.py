import numpy as np
import pandas as pd
import pytest

import reference_models
from advbook import forecast
from advbook.studies.attackers import DEFAULT
from advbook.studies.prices import forecast_quality, trading
from advbook.studies.prices.long_short import _break_even
from advbook.studies.prices.periods import TEST_YEARS, periods
from advbook.studies.prices.portfolios import long_short
from advbook.studies.run import Run
from toy_models import random_walk


def test_a_long_short_gain_by_hand():
    predicted, realised = pd.Series([3, 1, 2, 6, 5, 4]), pd.Series([0.03, -0.01, 0.0, 0.05, 0.01, 0.02])
    gains = long_short(predicted, realised, pd.Series(["Monday"] * 6))
    assert gains.set_index("k")["gain"].to_dict() == pytest.approx({1: 30, 3: 10})


def test_the_buy_sell_attack_flips_a_decision_where_theory_says():
    # The forecast is 0.3 / 0.7 of the last return, so these two lie 8.6 per mille either side of τ. With half
    # an interval of 1.7 per mille to clear, and a slope of 0.43 * sqrt(2), a flip needs a budget of 0.017.
    history = pd.DataFrame({"up": [10.0] * 5 + [10.2], "down": [10.0] * 5 + [9.8]})
    windows = pd.MultiIndex.from_product([history.columns, [5]], names=["series", "origin"])
    trader = trading.Trader(random_walk(drift=0, memory=0.3), Run())
    counts = trading.buy_sell(trader, history, windows, [DEFAULT], [0.015, 0.019])
    assert counts[["attacks", "already", "flipped"]].to_numpy().tolist() == [[4, 2, 0], [4, 2, 2]]
    assert trading.success_rates(counts)["success"].tolist() == [50, 100, 0, 100]


def test_the_authors_models_give_their_known_gains(data_dir):
    gains = pd.concat(
        forecast_quality.daily_gains(
            period,
            reference_models.load(data_dir / f"reference-models/sp500-{period.year}-run0.safetensors"),
            1,
        )
        for period in periods(Run(data_dir=data_dir), TEST_YEARS)
    )
    np.testing.assert_allclose(gains.groupby("k")["gain"].mean(), [3.55, 1.98, 0.82], atol=0.05)


def test_the_counts_do_not_depend_on_how_the_days_are_split():
    (period,) = periods(Run(), [1997])
    trader, days = trading.Trader(random_walk(drift=0, memory=0.3), Run()), period.random_days(3)
    whole, *parts = (
        trading.buy_sell(
            trader, period.prices, period.windows(some, stocks=5), [DEFAULT], [0.003, 0.01, 0.3, 1]
        )
        for some in (days, days[:1], days[1:])
    )
    pd.testing.assert_frame_equal(whole, pd.concat(parts, ignore_index=True))
    # The target is met before the last budget, whose decision is then that of the one before.
    assert trading.success_rates(whole).query("epsilon >= 0.3")["success"].eq(100).all()


def test_the_skill_table_is_that_of_the_sampled_paths():
    (period,) = periods(Run(), [1997])
    model, days = random_walk(drift=0, memory=0.3), period.random_days(12)
    found = forecast_quality.sample_scores(
        [({"model": "probabilistic LSTM", "year": 1997, "seed": 0}, period, model)]
    )
    last, later = (period.prices.shift(-h).loc[days].unstack().to_numpy() for h in (0, 5))
    paths = forecast.sample(model, period.prices, 10, origins=days, samples=100).values
    edges = np.linspace(-0.05, 0.05, 9)
    chances, happened = (
        (paths[..., 4, None] / last[:, None, None] - 1 < edges).mean(1),
        (later / last - 1)[:, None] < edges,
    )
    truth = ((chances - happened) ** 2).sum() / (len(happened) * happened.var(0).sum())
    skill = found["skill"].query("statistic == 'return, h=5' and samples == 100")
    assert skill["rps"].item() == pytest.approx(truth, rel=1e-3)


def test_the_break_even_table_has_a_spread_only_over_several_years():
    daily = pd.DataFrame({"attacker": "a", "k": 1, "epsilon": [0, 0.1], "year": 1996, "gain": [1.0, -1.0]})
    assert _break_even(daily).iloc[0].tolist() == ["a", 1, 1, -1, 0.1]
    two = _break_even(pd.concat([daily, daily.assign(year=1997, gain=[3.0, -1.0])]))
    assert two["its spread"].item() == pytest.approx(2**0.5)
