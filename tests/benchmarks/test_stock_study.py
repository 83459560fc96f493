"""The stock-market study against the authors' models."""

import time

import numpy as np
import pandas as pd
import torch

import forecast_baselines as base
from advbook import forecast
from advbook.studies.prices import forecast_quality, periods, trading
from advbook.studies.run import Run
from forecast_baselines import GAIN
from measuring import in_new_process, seconds


def test_training(data_dir, report):
    gaps, times = [], []
    for period in periods.periods(Run("paper", data_dir), periods.TEST_YEARS):
        start = time.perf_counter()
        models = [forecast.fit(period.training)]
        times.append(time.perf_counter() - start)
        models += [base.price_model(data_dir, period.year, run) for run in range(4)]
        ours, *theirs = (forecast_quality.return_log_likelihood(period, model).mean() for model in models)
        gaps.append(ours - np.mean(theirs))
    report(
        "test-year log-likelihood less the authors' mean: mean of eight years", np.mean(gaps), at_least=-0.01
    )
    report(f"the same: the worst year, {periods.TEST_YEARS[np.argmin(gaps)]}", min(gaps), at_least=-0.01)
    report("training one period's model: the longest, in seconds", max(times), at_most=120)


def test_expectation(data_dir, report):
    model, history = base.price_model(data_dir, 1997), base.price_windows(data_dir, 1997, 256)

    def variance(**options):
        found = forecast.expect(model, history, GAIN, samples=4000, **options)
        return 4000 * ((found["high"] - found["low"]) ** 2).mean()

    needed = int(np.ceil(10_000 * variance() / variance(reduce_variance=False)))
    parts = [base.plain_forecast(model, history.iloc[:, i : i + 4], GAIN) for i in range(0, 256, 4)]
    with torch.no_grad():
        plain = seconds(lambda: [expectation(zero, 10_000).cpu() for expectation, zero in parts], 1)
    ours = seconds(lambda: forecast.expect(model, history, GAIN, samples=needed), 10)
    report("samples that match the mean squared error of 10,000 plain ones", needed)
    report("the expected return to that accuracy: times faster than plain torch", plain / ours, at_least=100)


def test_buy_sell(data_dir, report):
    (period,) = periods.periods(Run("paper", data_dir), [1997])
    trader = trading.Trader(base.price_model(data_dir, 1997), period.run)
    attackers = ["projected, reparametrisation", "paper, reparametrisation"]
    counts = trading.buy_sell_counts([(period, trader)], attackers, trading.BUDGETS, days=8, stocks=16)
    rates = trading.success_rates(counts)
    success = rates.query("of == 'all attacks'").pivot(index="epsilon", columns="attacker", values="success")
    lead = success[attackers[0]] - success[attackers[1]]
    report(
        "buy/sell success on 128 windows: least lead over the paper's recipe, points", lead.min(), at_least=0
    )
    report("the same: greatest lead", lead.max())
    ours, plain = trading.agreement(trader, period.prices, period.windows(period.days(8)))["agreement"]
    report(
        "the victim's decisions: agreement with a plain run, less a second plain run's",
        ours - plain,
        at_least=0,
    )


def test_table_1(data_dir, report):
    gains = pd.concat(
        forecast_quality.daily_gains(period, base.price_model(data_dir, period.year), horizon=1)
        for period in periods.periods(Run("paper", data_dir), periods.TEST_YEARS)
    )
    for (k, gain), known in zip(gains.groupby("k")["gain"].mean().items(), (3.55, 1.98, 0.82), strict=True):
        report(
            f"the authors' models, h = 1, k = {k}: per mille away from {known}",
            abs(gain - known),
            at_most=0.05,
        )


def test_a_full_year(data_dir, report):
    rows, memory = in_new_process(base.attack_a_year, data_dir)
    report(
        f"a test year in one call, {rows // 16:,} windows at 16 budgets: peak memory, GB", memory, at_most=4
    )
