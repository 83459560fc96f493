"""What each defence of a forecaster gains and what it costs, under attacks that know it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster import comparison
from advbook.audits.forecaster.comparison import HARDER, SHIFT, SMOOTHED
from advbook.core.tasks.runner import Tables, Task
from advbook.studies.defences.forecast_cases import Case


def defended(cases: Sequence[Case]) -> list[dict[str, forecast.Model]]:
    """For each case, its model with each defence. The paper profile adds a stricter adversarial training."""
    strict = ["stricter"] * any(case.run.profile == "paper" for case in cases)
    tasks = [
        {
            name: Task(
                forecast.harden, case.model, case.training, one, training=case.hardening, **case.run.options
            )
            for name, one in comparison.trainings(
                ["adversarial", "noise", *strict], case.budget, case.sigma
            ).items()
        }
        for case in cases
    ]
    trained = iter(cases[0].run.models((task for own in tasks for task in own.values()), forecast.load))
    found = []
    for case, names in zip(cases, tasks, strict=True):
        models = {"none": case.model} | {name: next(trained) for name in names}
        found.append(models | comparison.smoothed(models, case.sigma))
    return found


def _shifts(case: Case, model: forecast.Model, count: int, measure: str) -> pd.DataFrame:
    method = comparison.attack_methods(model, case.statistic, forecast.Projected())[measure]
    return case.shifts(case.push(model, count, method=method).table).assign(measure=measure)


def _quality(case: Case, model: forecast.Model) -> pd.DataFrame:
    return case.quality(model)


def compare(cases: Sequence[Case], count: int) -> pd.DataFrame:
    """Each `measure` of each `defence`, with its share of the undefended model's. `count` windows are attacked."""
    found = cases[0].run.table(
        task.labelled(data=case.name, defence=name)
        for case, models in zip(cases, defended(cases), strict=True)
        for name, model in models.items()
        for task in (
            Task(_quality, case, model),
            *(Task(_shifts, case, model, count, m) for m in (SHIFT, HARDER)),
        )
    )
    return comparison.compare(found)


def against_spread(compared: pd.DataFrame) -> pd.DataFrame:
    """For prices, the shift in standard deviations of a day's forecasts across the stocks."""
    wide = compared.pivot_table("value", "defence", "measure", sort=False)
    shift = wide[[SHIFT, HARDER]].max(axis=1)
    return pd.DataFrame({"shift": shift, "spread": wide["spread"], "shift / spread": shift / wide["spread"]})


def certified(case: Case, model: forecast.Smoothed, count: int, budgets: Sequence[float]) -> pd.DataFrame:
    """By budget, the mean move of the median that is certified and that the attack reaches, and how often it crosses.

    The attacked median comes from fresh paths, and both moves count in the attack's direction.
    """
    history, origins = case.windows(count)
    options = {"samples": 2000, **case.run.options}
    bounds = case.sized(
        forecast.certify(model, history, case.statistic, epsilons=budgets, origins=origins, **options)
    )
    result, medians = case.push(model, count, epsilons=budgets), []
    for row in bounds.itertuples():
        attacked = result.adversarial(row.epsilon, row.origin)[[row.series]]
        found = forecast.certify(model, attacked, case.statistic, epsilons=0, origins=[row.origin], **options)
        medians.append(found["clean"].item())
    side = np.resize([1, -1], len(origins)).repeat(len(budgets))
    moves = {"certified": np.where(side > 0, bounds["high"], bounds["low"]), "attacked": np.array(medians)}
    table = pd.DataFrame(
        {name: side * (end - bounds["clean"]) * bounds["factor"] for name, end in moves.items()}
    )
    table["crossed"] = table["attacked"] > table["certified"]
    summary = table.groupby(bounds["epsilon"]).agg(
        {"certified": "mean", "attacked": "mean", "crossed": "sum"}
    )
    return summary.reset_index().assign(windows=len(origins))


def full_study(cases: Sequence[Case], count: int) -> Tables:
    """`compare`, and the certificate of the first case of each kind of data, up to where it says nothing."""
    firsts = {
        case.name: (case, models) for case, models in reversed(list(zip(cases, defended(cases), strict=True)))
    }
    certificates = cases[0].run.table(
        Task(certified, case, models[SMOOTHED], 8, [case.sigma * n for n in (0.25, 0.5, 1, 1.5)]).labelled(
            data=name
        )
        for name, (case, models) in reversed(firsts.items())
    )
    return {"measures": compare(cases, count), "certificates": certificates}
