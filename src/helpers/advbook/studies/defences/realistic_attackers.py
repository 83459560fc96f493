"""How much of an attack's damage is left to an attacker with limits, or without the model."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from advbook import forecast
from advbook.core.means import shares_of_first
from advbook.core.tasks.runner import Tables, Task
from advbook.forecast.methods.random_noise import RandomNoise
from advbook.studies.defences.forecast_cases import Case, load_cases, price_cases
from advbook.studies.run import Run


def _limited(case: Case, count: int, limits: str) -> pd.DataFrame:
    return case.shifts(case.attack(case.model, count, limits=case.limits.get(limits)).table)


def under_limits(cases: Sequence[Case], count: int) -> pd.DataFrame:
    """The mean shift on `count` windows of each case under each of its limits, and its share of the unlimited one."""
    found = cases[0].run.table(
        Task(_limited, case, count, name).labelled(data=case.name, attacker=name)
        for case in cases
        for name in ("no limit", *case.limits)
    )
    return shares_of_first(found, ["data"], "attacker")


def _transferred(case: Case, count: int, surrogate: forecast.Forecaster) -> pd.DataFrame:
    result = case.attack(surrogate, count)
    return case.shifts(forecast.transfer(result, case.model, case.statistic, **case.run.options))


def _random_noise(case: Case, count: int) -> pd.DataFrame:
    shifts = case.shifts(case.attack(case.model, count, method=RandomNoise(0)).table)
    return shifts.assign(value=shifts["value"].abs())


def _surrogates(case: Case) -> dict[str, Task]:
    """Models that an attacker could train, with another seed, and no access to the victim's weights."""
    same, data = case.model.architecture, case.training
    small = replace(same, layers=1, hidden=12, likelihood="laplace", embedding=min(same.embedding, 4))
    designs = {
        "the same design": (same, data),
        "a smaller design": (small, data),
        "smaller, on the older half": (small, data.iloc[: len(data) // 2]),
    }
    options = {"training": case.schedule, "seed": case.run.seed + 100, "device": case.run.device}
    return {
        name: Task(forecast.fit, seen, case.model.horizon, architecture=design, **options)
        for name, (design, seen) in designs.items()
    }


def from_surrogates(cases: Sequence[Case], count: int) -> pd.DataFrame:
    """The victim's mean shift under attacks found on other models, and its share of that under a direct attack.

    Random noise is untargeted, so its shift counts in whichever direction it goes.
    """
    run, tasks = cases[0].run, []
    for case in cases:
        fittings = _surrogates(case)
        own = {"the victim itself": Task(_limited, case, count, "no limit")}
        for name, surrogate in zip(fittings, run.models(fittings.values(), forecast.load), strict=True):
            own[name] = Task(_transferred, case, count, surrogate)
        own["random noise"] = Task(_random_noise, case, count)
        tasks += [task.labelled(data=case.name, attacker=name) for name, task in own.items()]
    return shares_of_first(run.table(tasks), ["data"], "attacker")


def full_study(run: Run) -> Tables:
    """Both experiments, on the first test year's prices and on every load model."""
    cases, count = [*price_cases(run, years=1), *load_cases(run)], run.size(quick=2, paper=32)
    return {"limits": under_limits(cases, count), "transfer": from_surrogates(cases, count)}
