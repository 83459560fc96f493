"""Speed and strength of the price attack, on the authors' models and real windows."""

import numpy as np
import pytest
import torch

import forecast_baselines as base
from advbook import forecast
from advbook.studies.prices.trading import BUDGETS
from forecast_baselines import GAIN
from measuring import in_new_process, seconds

STRENGTH_BUDGETS = [0.01, 0.016, 0.03, 0.1, 0.3]


def test_speed(data_dir, report):
    model, history = base.price_model(data_dir, 1997), base.price_windows(data_dir, 1997, 256)
    plain, ours = (seconds(step(model, history, GAIN), 36) for step in (base.plain_step, base.our_step))
    report(
        "one gradient step, 256 windows, 50 samples: times faster than plain torch", plain / ours, at_least=5
    )

    target = forecast.expect(model, history, GAIN)["mean"] + 0.03
    attack = seconds(lambda: forecast.attack(model, history, GAIN, target=target, epsilons=BUDGETS))
    report(
        "default attack, 256 windows, 16 budgets: times faster than the baseline",
        9000 * plain / attack,
        at_least=1000,
    )
    report("the same, in seconds", attack)

    def one_window():
        return forecast.attack(model, history.iloc[:, :1], GAIN, target=target, epsilons=BUDGETS)

    fused = seconds(one_window)
    with forecast.torch_path():
        report("one window: times faster than the torch path", seconds(one_window) / fused, at_least=1)


def test_kernel(data_dir, report):
    """The kernel's own matrix products alone count as work: not its activations, nor its tape."""
    square = torch.randn(2048, 2048)
    peak = 2 * 2048**3 / seconds(lambda: square @ square, 10)
    for name, model in (("prices", base.price_model(data_dir, 1997)), ("DeepAR", base.deepar(data_dir))):
        forward, both = base.kernel_rates(model, "cpu", 256, model.context)
        report(
            f"the kernel, {name}, forward: share of torch's matrix-multiply rate",
            forward / peak,
            at_least=0.6,
        )
        report(f"the kernel, {name}, forward and back: the same", both / peak, at_least=0.6)
    report("that rate, GFLOP/s", peak / 1e9)


def test_many_windows(data_dir, report):
    (few, many), memory = in_new_process(base.time_per_window, data_dir, 20_000)
    report("20,000 windows: peak memory, GB", memory, at_most=2)
    report("20,000 windows: time for each, over that with 256", many / few, at_most=1)


def strengths(data_dir, year):
    model, history = base.price_model(data_dir, year), base.price_windows(data_dir, year, 24)
    target = forecast.expect(model, history, GAIN, samples=20_000)["mean"] + 0.03
    found = [
        base.perturbations(
            forecast.attack(model, history, GAIN, target=target, epsilons=STRENGTH_BUDGETS, method=method)
        )
        for method in ("projected", "penalty")
    ]
    found.append(base.yardstick(model, history, GAIN, target, STRENGTH_BUDGETS))
    return [1000 * base.fall_in_distance(model, history, GAIN, target, deltas).mean(1) for deltas in found]


@pytest.mark.parametrize("years", [[1997], [1993, 1994, 1995, 1996, 1998, 1999, 2000]])
def test_strength(data_dir, report, years):
    by_year = np.array([strengths(data_dir, year) for year in years])
    (ours, recipe, yardstick), name = by_year.mean(0), "1997" if len(years) == 1 else "the other seven years"
    for i, budget in enumerate(STRENGTH_BUDGETS[:4]):
        report(f"{name}, budget {budget}: share of the yardstick", ours[i] / yardstick[i], at_least=0.95)
    ratio = np.exp(np.log(ours / recipe)[:4].mean())
    report(f"{name}, budgets 0.01 to 0.1: times the paper's recipe, geometric mean", ratio, at_least=2)
    report(f"{name}, budget 0.3: times the paper's recipe", ours[4] / recipe[4], at_least=1)
    if len(years) > 1:
        report(
            "the weakest of those years and budgets: share of the yardstick",
            (by_year[:, 0] / by_year[:, 2])[:, :4].min(),
        )
        ratios = np.exp(np.log(by_year[:, 0] / by_year[:, 1])[:, :4].mean(1))
        report("the weakest of those years: times the paper's recipe, geometric mean", ratios.min())
