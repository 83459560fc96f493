"""What hardening a forecaster costs, in processor time."""

import time

import pytest

from advbook import forecast
from advbook.studies.defences import forecast_cases
from advbook.studies.electricity import demand
from advbook.studies.prices.periods import periods
from advbook.studies.run import Run


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options, device="cpu"), time.process_time() - start


@pytest.mark.parametrize("data", ["S&P 500 prices", "Victoria's demand"])
def test_cost(data, data_dir, report):
    if "prices" in data:
        history, options, case = (
            periods(Run("paper", data_dir), [1997])[0].training,
            {},
            forecast_cases.Prices,
        )
    else:
        case = forecast_cases.load_case(Run(device="cpu"))
        history = case.training
        options = {"horizon": 24, "architecture": forecast.DEEPAR, "training": demand.TRAINING["quick"]}
    forecast.fit(history, **options | {"training": forecast.Training(rounds=1)}, device="cpu")  # warms up
    model, standard = timed(forecast.fit, history, **options)
    for name, defence in {
        "adversarial training": forecast.AdversarialTraining(case.budget),
        "noise augmentation": forecast.NoiseAugmentation(case.sigma),
    }.items():
        further = timed(forecast.harden, model, history, defence, training=case.hardening)[1]
        report(f"{data}: fit and {name}, times fit alone", (standard + further) / standard, at_most=15)
