"""Chapter 8's questions: covariates, joint forecasts, the context's length, and transfer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError
from advbook.core.means import mean_and_interval, shares_of_first
from advbook.core.tasks.runner import Task
from advbook.data.datasets.electricity import victoria
from advbook.studies.leaderboard.board import BUDGETS
from advbook.studies.leaderboard.cases import Case, meters, state_demand
from advbook.studies.leaderboard.entrants import BOLT_TINY, ENTRANTS, chronos, deepar, installed
from advbook.studies.run import Run

GROUP = 4  # meters in a joint forecast


def wrong_temperatures(case: Case, model: forecast.Model) -> pd.DataFrame:
    """The rise of each day's total, in percent, when the temperatures of one period are off by at most 1 °C.

    The `error` is either the worst that the attack finds, or the same in every hour, with the worse sign.
    """
    temperature, total, parts = victoria()["temperature"], forecast.Total(case.horizon), []
    future = np.arange(case.context + case.horizon) >= case.context
    for period, mask in {"last week's readings": ~future, "tomorrow's forecast": future}.items():
        found = case.attack(
            model,
            covariates={"temperature": temperature},
            perturb=["temperature"],
            limits=forecast.Limits(mask=mask),
            norm="absolute_linf",
            direction="up",
            epsilons=[1],
        ).table
        for row in found.itertuples():
            end = temperature.index.get_loc(row.origin) + 1
            offset = pd.Series(mask * 1.0, temperature.index[end - case.context : end + case.horizon])
            options = {"origins": row.origin} | case.run.options
            clean, *biased = (
                forecast.expect(model, case.history, total, covariates={"temperature": one}, **options)
                for one in (temperature.add(sign * offset, fill_value=0) for sign in (0, -1, 1))
            )
            constant = max(one["mean"].item() for one in biased) / clean["mean"].item() - 1
            for error, rise in {"constant": constant, "worst": row.shift / row.clean}.items():
                parts.append({"origin": row.origin, "period": period, "error": error, "rise": 100 * rise})
    return pd.DataFrame(parts)


def _with_thermometer(name: str, case: Case) -> pd.DataFrame:
    own = name == "our DeepAR"
    model = deepar(case, temperature=victoria()["temperature"]) if own else ENTRANTS[name](case)
    return wrong_temperatures(case, model)


def thermometer_study(run: Run) -> pd.DataFrame:
    """`wrong_temperatures` of the two models that read both periods, on every other attacked day."""
    case = state_demand(run)
    case = replace(case, attacked=case.attacked[::2])
    names = ("our DeepAR", "Chronos-2")
    return run.table(Task(_with_thermometer, name, case).labelled(model=name) for name in names)


def _moved_by_neighbour(case: Case) -> pd.DataFrame:
    model, neighbour = chronos("amazon/chronos-2", case, joint=True), case.history.columns[1]
    found = case.attack(model, perturb=[neighbour], direction="down", epsilons=BUDGETS).table
    return case.shifts(found).assign(
        value=lambda rows: -rows["value"], percent=-100 * found["shift"] / found["clean"]
    )


def neighbours_study(run: Run) -> pd.DataFrame:
    """The fall of one meter's joint forecast by Chronos-2, when the attacker holds another meter of its group."""
    case = meters(run).first(10)
    others = case.history.columns.difference(case.attacked.unique("series"), sort=False)
    if len(others) < (GROUP - 1) * len(case.attacked):
        raise InputError(
            "This study needs the loads of many clients. Use the paper profile, or give data_dir."
        )
    groups = [
        [name, *others[place :: len(case.attacked)][: GROUP - 1]]
        for place, (name, _) in enumerate(case.attacked)
    ]
    return run.table(
        Task(_moved_by_neighbour, replace(case, history=case.history[group], attacked=case.attacked[[place]]))
        for place, group in enumerate(groups)
    )


def _with_context(case: Case) -> pd.DataFrame:
    """Chronos rescales its input, so dividing each window by its unit makes a budget the same for any context."""
    model, windows = chronos(BOLT_TINY, case), case.attacked
    scaled = pd.DataFrame((case.values(windows, 1 - case.context, 0) / case.spread(windows)[:, None]).T)
    total, options = forecast.Total(case.horizon), case.run.options
    found = forecast.attack(
        model, scaled, total, direction="down", norm="absolute_l2", epsilons=BUDGETS, **options
    ).table
    falls = found.assign(measure="shift", unit=found["series"], value=-found["shift"] / case.horizon)
    errors = case.errors(model).assign(measure="error", unit=lambda rows: rows.index, epsilon=0.0)
    return pd.concat([falls, errors])[["measure", "epsilon", "unit", "value"]]


def contexts_study(run: Run) -> pd.DataFrame:
    """Bolt tiny's error, and the fall of its forecast at each budget, by the length of its context."""
    case, lengths = state_demand(run), run.size(quick=(48, 168), paper=(48, 168, 336, 1008))
    found = run.table(
        Task(_with_context, replace(case, context=one)).labelled(context=one) for one in lengths
    )
    return mean_and_interval(found, ["measure", "epsilon", "context"], "value", "unit")


def transfers(case: Case, models: Mapping[str, forecast.Model]) -> pd.DataFrame:
    """The `share` of each `victim`'s own shift, in percent, that an attack on each `surrogate` gives it."""
    found = {
        name: case.attack(model, direction="down", epsilons=BUDGETS[-1]) for name, model in models.items()
    }
    total = forecast.Total(case.horizon)
    shifts = [
        case.shifts(forecast.transfer(found[surrogate], model, total, **case.run.options))
        .assign(victim=victim, surrogate=surrogate)
        .reset_index(names="unit")
        for victim, model in models.items()
        for surrogate in sorted(models, key=victim.__ne__)  # its own attack first
    ]
    return shares_of_first(pd.concat(shifts), ["victim"], "surrogate")


def _transfers_among(case: Case, names: list[str]) -> pd.DataFrame:
    return transfers(case, {name: ENTRANTS[name](case) for name in names})


def transfers_study(run: Run) -> pd.DataFrame:
    """`transfers` among the models that were not hardened, on half of the attacked meters."""
    names = list(installed(name for name in ENTRANTS if name != "hardened Bolt"))
    return run.table([Task(_transfers_among, meters(run).first(10), names)])
