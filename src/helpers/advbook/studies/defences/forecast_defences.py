"""Chapter 7's comparison of defences for forecasters, under adaptive attacks, and smoothing's certificate."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster import comparison
from advbook.audits.forecaster.comparison import HARDER, SHIFT, SMOOTHED
from advbook.core.tasks.runner import Tables, Task
from advbook.studies.defences.forecast_cases import Case


def _hardenings(case: Case, strict: bool) -> dict[str, Task]:
    kinds = ["adversarial", "noise"] + ["stricter"] * strict
    options = {"training": case.hardening, **case.run.options}
    return {
        name: Task(forecast.harden, case.model, case.training, one, **options)
        for name, one in comparison.trainings(kinds, case.budget, case.sigma).items()
    }


def defended(cases: Sequence[Case]) -> list[dict[str, forecast.Model]]:
    """For each case, its model with each defence. The paper profile adds a stricter adversarial training."""
    tasks = [_hardenings(case, any(one.run.profile == "paper" for one in cases)) for case in cases]
    trained = iter(cases[0].run.models((task for own in tasks for task in own.values()), forecast.load))
    found = []
    for case, names in zip(cases, tasks, strict=True):
        models = {"none": case.model} | {name: next(trained) for name in names}
        found.append(models | comparison.smoothed(models, case.sigma))
    return found


def _measured(case: Case, model: forecast.Model, count: int, measure: str) -> pd.DataFrame:
    if measure == "quality":
        return case.quality(model)
    method = comparison.attack_methods(model, case.statistic, forecast.Projected())[measure]
    return case.shifts(case.attack(model, count, method=method).table).assign(measure=measure)


def compare(cases: Sequence[Case], count: int) -> pd.DataFrame:
    """Each `measure` of each `defence`, with its share of the undefended model's. `count` windows are attacked."""
    found = cases[0].run.table(
        Task(_measured, case, model, count, measure).labelled(data=case.name, defence=name)
        for case, models in zip(cases, defended(cases), strict=True)
        for name, model in models.items()
        for measure in ("quality", SHIFT, HARDER)
    )
    return comparison.compare(found)


def against_spread(compared: pd.DataFrame) -> pd.DataFrame:
    """For prices, the shift in standard deviations of a day's forecasts across the stocks."""
    wide = compared.pivot_table("value", "defence", "measure", sort=False)
    shift = wide[[SHIFT, HARDER]].max(axis=1)
    return pd.DataFrame({"shift": shift, "spread": wide["spread"], "shift / spread": shift / wide["spread"]})


def certified(case: Case, model: forecast.Smoothed, count: int, budgets: Sequence[float]) -> pd.DataFrame:
    """By budget: the certified bound on the shift of the median, the attacked shift, and how often it passes the bound.

    The attacked median comes from fresh paths, and both shifts count in the attack's direction.
    """
    history, origins = case.windows(count)
    options = {"samples": 2000, **case.run.options}
    bounds = forecast.certify(model, history, case.statistic, epsilons=budgets, origins=origins, **options)
    bounds = case.with_units(bounds)
    result, medians = case.attack(model, count, epsilons=budgets), []
    for row in bounds.itertuples():
        attacked = result.adversarial(row.epsilon, row.origin)[[row.series]]
        found = forecast.certify(model, attacked, case.statistic, epsilons=0, origins=[row.origin], **options)
        medians.append(found["clean"].item())
    side = np.resize([1, -1], len(origins)).repeat(len(budgets))
    moves = {"certified": np.where(side > 0, bounds["high"], bounds["low"]), "attacked": np.array(medians)}
    table = pd.DataFrame(moves).sub(bounds["clean"], axis=0).mul(side * bounds["factor"], axis=0)
    table["crossed"] = table["attacked"] > table["certified"]
    totals = {"certified": "mean", "attacked": "mean", "crossed": "sum"}
    return table.groupby(bounds["epsilon"]).agg(totals).reset_index().assign(windows=len(origins))


def full_study(cases: Sequence[Case], count: int) -> Tables:
    """`compare`, and the certificate of the first case of each kind of data, at budgets up to 1.5 sigma."""
    tasks: dict[str, Task] = {}
    for case, models in zip(cases, defended(cases), strict=True):
        budgets = [case.sigma * n for n in (0.25, 0.5, 1, 1.5)]
        tasks.setdefault(
            case.name, Task(certified, case, models[SMOOTHED], 8, budgets).labelled(data=case.name)
        )
    certificates = cases[0].run.table(tasks.values())
    return {"measures": compare(cases, count), "certificates": certificates}
