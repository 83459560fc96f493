"""The attacks on a GPU, against plain torch on the same GPU and against two of the same machine's cores."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import forecast_baselines as base
from advbook import forecast, tabular
from advbook.studies.electricity import demand
from advbook.studies.prices import periods, trading
from advbook.studies.run import Run
from forecast_baselines import GAIN
from measuring import seconds, threads
from reference_classifiers import phishing

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(autouse=True)
def two_threads():
    with threads(2):
        yield


def test_kernel(data_dir, report):
    for name, model in (("prices", base.price_model(data_dir, 1997)), ("DeepAR", base.deepar(data_dir))):
        for sequences in (256, 8192):
            ours = base.kernel_rates(model, "cuda", sequences, model.context)
            with forecast.torch_path():
                cudnn = base.kernel_rates(model, "cuda", sequences, model.context)
            for work, ratio in zip(("forward", "forward and back"), np.divide(ours, cudnn), strict=True):
                report(f"{name}, {sequences:,} histories, {work}: the kernel, times faster than cuDNN", ratio)


def compare(report, name, arguments, windows, target, budgets, baseline_steps):
    attack = partial(forecast.attack, *arguments, target=target, epsilons=budgets)
    for device in ("cpu", "cuda"):
        attack(origins=windows[:1], epsilons=budgets[0], device=device)
    cpu = seconds(partial(attack, origins=windows[:256], device="cpu"), 1, warm=False) / 256
    for count in (256, len(windows)):
        plain = seconds(base.plain_step(*arguments, windows[:count]), 10)
        ours = seconds(partial(attack, origins=windows[:count]), 1, warm=False)
        what = f"{name}, {count:,} windows, {len(budgets)} budgets"
        report(f"{what}: seconds", ours)
        report(f"{what}: times faster than the baseline on the card", baseline_steps * plain / ours)
        report(f"{what}: times faster for each window than two cores", count * cpu / ours)


def test_prices(data_dir, report):
    (period,) = periods.periods(Run(data_dir=data_dir), [1997])
    arguments = (base.price_model(data_dir, 1997), period.prices, GAIN)
    windows = pd.MultiIndex.from_product([period.prices.columns, period.days()])
    windows = windows[np.random.default_rng(0).permutation(len(windows))[:8192]]
    target = forecast.expect(*arguments, origins=windows)["mean"] + 0.03
    compare(report, "prices", arguments, windows, target, trading.BUDGETS, 9000)


def test_electricity(data_dir, report):
    test, model = demand.Demand.load(Run(data_dir=data_dir)), base.deepar(data_dir)
    windows = test.windows[np.random.default_rng(0).permutation(len(test.windows))]
    target, budgets = 0.5 * test.expect(model, demand.EVENING), np.arange(1, 11) / 10
    compare(report, "electricity", (model, test.loads, demand.EVENING), windows, target, budgets, 18_000)


def test_tabular(data_dir, report):
    model, victims, _, schema = phishing(data_dir, "standard")

    def attack(copies, device):
        rows = pd.concat([victims] * copies, ignore_index=True)
        return tabular.attack(model, rows, [1] * len(rows), schema, 0.5, device=device)

    cpu = seconds(lambda: attack(1, "cpu"), 1)
    report(
        "phishing: robust accuracy on the card, %", 100 * attack(1, "cuda").robust_accuracy.iloc[0], at_most=5
    )
    for copies in (1, 10):
        ours = seconds(partial(attack, copies, "cuda"), 1, warm=False)
        report(
            f"phishing, {1000 * copies:,} rows: times faster for each row than two cores", copies * cpu / ours
        )
