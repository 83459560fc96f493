"""Every feature on inputs that nothing was tuned to, against the default one in the same run."""

import subprocess
import sys
from functools import partial

import pytest

from advbook import forecast, tabular
from advbook.studies.prices import periods
from advbook.studies.run import Run
from advbook.studies.tabular.cases import MODELS, cases
from forecast_baselines import GAIN
from measuring import seconds

SHORT = forecast.Training(rounds=8)
MODEL_OPTIONS = {
    "64 units": {"hidden": 64},
    "3 layers of 16": {"hidden": 16, "layers": 3},
    "a context of 30": {"context": 30},
    "TCN": {"network": "tcn"},
    **{name: {"likelihood": name} for name in ("laplace", "logistic", "student_t", "mixture", "point")},
    "standardised": {"preprocessing": "standardised"},
    "counts": {"likelihood": "negative_binomial"},
}
QUESTIONS = {
    "a horizon of 100": {"statistic": forecast.CumulativeReturn(100)},
    "a call option": {"statistic": forecast.Call(10, 1.0)},
    "a limit order": {"statistic": forecast.LimitSell(10, 1.05)},
    "a function of one's own": {"statistic": lambda y, x: y.mean(-1) / x[..., -1]},
    "the score estimator": {"estimator": "score"},
    "L-infinity": {"norm": "linf"},
    "given an exact value": {
        "statistic": forecast.CumulativeReturn(5),
        "given": forecast.RatioEquals(10, 1.0),
    },
    "given an event": {"statistic": forecast.CumulativeReturn(5), "given": forecast.AtLeast(GAIN, 0.0)},
    "limited to 5 points": {"limits": forecast.Limits(points=5)},
}


def attack_seconds(model, history, statistic=GAIN, **options):
    attack = partial(forecast.attack, model, statistic=statistic, direction="up", **options)
    attack(history.iloc[:, :1], epsilons=0.001)
    return seconds(lambda: attack(history, epsilons=[0.01, 0.1]), 1, warm=False)


def test_forecasters(data_dir, report):
    (period,) = periods.periods(Run(data_dir=data_dir), [1994])
    history, training = period.training.iloc[:, :32], period.training.iloc[:, :64]
    fit = partial(forecast.fit, training=SHORT)
    model, usual_fit = fit(training), seconds(lambda: fit(training), 1)
    usual = attack_seconds(model, history)
    report("the default model: 80 updates, in seconds", usual_fit)
    report("the default model: an attack on 32 windows at 2 budgets, in seconds", usual)
    for count in (1, period.training.shape[1]):
        report(
            f"an attack on {count} window(s): times that",
            attack_seconds(model, period.training.iloc[:, :count]) / usual,
        )
    for name, options in QUESTIONS.items():
        report(f"{name}: an attack, times the default's", attack_seconds(model, history, **options) / usual)
    for name, options in MODEL_OPTIONS.items():
        data, models = training.round() + 1 if name == "counts" else training, []
        spent = seconds(lambda: models.append(fit(data, **options)), 1, warm=False)  # noqa: B023
        report(f"{name}: training, times the default's", spent / usual_fit)
        report(
            f"{name}: an attack, times the default's", attack_seconds(models[0], data.iloc[:, :32]) / usual
        )


@pytest.mark.parametrize("name", MODELS)
def test_classifiers(data_dir, report, name):
    case, models = cases(Run(data_dir=data_dir))[1], []
    fit = partial(tabular.fit, *case.training, case.schema, network=MODELS[name], steps=200)
    report(f"{name} on URL: 200 updates, in seconds", seconds(lambda: models.append(fit()), 1, warm=False))
    report(
        f"{name} on URL: the default attack on 100 rows, in seconds",
        seconds(lambda: case.attack(models[0]), 1),
    )


def test_start_up(report):
    def importing(line):
        return seconds(lambda: subprocess.run([sys.executable, "-c", line], check=True), 2)

    needed = importing("import torch, pandas")
    for line in ("from advbook import forecast", "from advbook import tabular", "import advbook.cli.main"):
        report(f"`{line}`: times the import of torch and pandas", importing(line) / needed)
