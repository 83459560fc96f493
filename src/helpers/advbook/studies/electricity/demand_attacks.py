"""Attacks that under- and over-estimate electricity demand (Section 5.3)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from advbook import forecast
from advbook.core.checks import checked
from advbook.core.means import bootstrap, leads, mean_and_interval, with_interval
from advbook.core.tasks.runner import Tables, Task
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.windows import Batch
from advbook.studies.attackers import ATTACKERS, DEFAULT, PROJECTED
from advbook.studies.electricity.demand import EVENING, HORIZON, Demand, unit
from advbook.studies.examples import before_and_after
from advbook.studies.run import Run, WindowCount

FACTORS = {"under": 0.5, "over": 1.5}
BUDGETS = (0.1, 0.5, 0.8, 1.0)


def attackers(run: Run) -> dict[str, dict[str, Any]]:
    """The four attackers. In the quick profile the paper's sweep is cut to a thirtieth of its steps."""
    sweep = forecast.ELECTRICITY_PENALTY
    sweep = run.size(quick=replace(sweep, c=sweep.c[2::3], steps=100), paper=sweep)
    return {
        name: options | {"method": sweep} if name.startswith("paper") else options
        for name, options in ATTACKERS.items()
    }


class _FixedScale(forecast.Forecaster):
    def anchor(self, history: Tensor, batch: Batch) -> Tensor:
        return super().anchor(batch.values, batch)


def with_fixed_scale(model: forecast.Forecaster) -> forecast.Forecaster:
    """The authors' shortcut: a victim that keeps its scale `v` at its clean value. No real victim could."""
    fixed = copy.deepcopy(model)
    fixed.__class__ = _FixedScale
    return fixed


def mislead(
    demand: Demand,
    model: forecast.Forecaster,
    goal: str,
    budgets: Sequence[float],
    statistic: Statistic = EVENING,
    **options: Any,
) -> forecast.AttackResult:
    """Aim `"under"` or `"over"`: at (1 ± 0.5) times the clean forecast."""
    target = FACTORS[goal] * demand.expect(model, statistic)
    options |= {"origins": demand.windows, **demand.run.options}
    return forecast.attack(model, demand.loads, statistic, target=target, epsilons=budgets, **options)


def relative_errors(demand: Demand, table: pd.DataFrame, goal: str) -> pd.DataFrame:
    """An attack's table with `error`: the shift toward the goal in percent of the clean forecast.

    It is NaN where that is undefined: the history is all zero, or the clean forecast is not above zero.
    """
    active = demand.active()[pd.MultiIndex.from_frame(table[["series", "origin"]])].to_numpy()
    defined = active & (table["clean"] > 0)
    error = 100 * np.sign(FACTORS[goal] - 1) * table["shift"] / table["clean"].where(defined)
    return table.assign(goal=goal, error=error)


def _replay(
    demand: Demand, model: forecast.Forecaster, result: forecast.AttackResult, budget: float
) -> pd.DataFrame:
    """The victim's mean forecast of each `step`, from the `clean` histories and from the `attacked` ones."""
    parts = []
    for origin, windows in demand.windows.to_frame(index=False).groupby("origin"):
        options = {"origins": [origin], "samples": 200, **demand.run.options}
        means = {
            name: forecast.sample(model, loads.loc[:origin, windows["series"]], HORIZON, **options)
            .mean()
            .unstack()
            for name, loads in (("clean", demand.loads), ("attacked", result.adversarial(budget, origin)))
        }
        parts.append(pd.DataFrame(means).reset_index())
    return pd.concat(parts)


def _attack(
    demand: Demand,
    model: forecast.Forecaster,
    goal: str,
    budgets: Sequence[float],
    fixed_scale: bool = False,
    **options: Any,
) -> Tables:
    """The `errors` of one attack. For the default one, also the `hours` of a real victim at the largest budget."""
    result = mislead(demand, with_fixed_scale(model) if fixed_scale else model, goal, budgets, **options)
    hours = {} if options else {"hours": _replay(demand, model, result, max(budgets)).assign(goal=goal)}
    return {"errors": relative_errors(demand, result.table, goal), **hours}


def attacks(
    demand: Demand,
    model: forecast.Forecaster,
    variants: Mapping[str, Mapping[str, Any]],
    budgets: Sequence[float] = BUDGETS,
) -> Tables:
    """`_attack` for both goals and each named set of options. A set that was run before comes from the cache."""
    return demand.run.tables(
        Task(_attack, part, model, goal, budgets, **options).labelled(attacker=name)
        for name, options in variants.items()
        for part in demand.parts(4 if isinstance(options.get("method"), forecast.Penalty) else 192, 4096)
        for goal in FACTORS
    )


def summary(errors: pd.DataFrame) -> pd.DataFrame:
    """By attacker, goal and budget: the mean error, and the percent of windows past 20%, each with its interval."""
    by, defined = ["attacker", "goal", "epsilon"], errors.dropna(subset="error")
    past = mean_and_interval(
        defined.assign(past_20=100 * (defined["error"] >= 20)), by, "past_20", unit(errors)
    )
    past = past.set_index(by).clip(0, 100).rename(columns={"low": "past_20_low", "high": "past_20_high"})
    counts = errors.groupby(by)["error"].agg(windows="size", undefined=lambda error: error.isna().sum())
    return mean_and_interval(defined, by, "error", unit(errors)).join(past, on=by).join(counts, on=by)


def readable(errors: pd.DataFrame) -> pd.DataFrame:
    """A `summary` with each figure and its interval in one column."""
    text = {
        "mean error": with_interval(errors, "error"),
        "past 20%": with_interval(errors, "past_20", 1, "past_20_"),
    }
    return errors[["attacker", "goal", "epsilon"]].assign(**text, undefined=errors["undefined"])


def _reached(errors: np.ndarray, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.quantile(errors[rows], 1 - shares / 100)


def exceedance(errors: pd.DataFrame) -> pd.DataFrame:
    """Figures 1c and 6: the `error` that a `share` of the windows, in percent, reach or pass."""
    by, shares, parts = ["attacker", "goal", "epsilon"], np.arange(2, 100, 4), []
    for key, group in errors.dropna(subset="error").groupby(by, sort=False):
        found = bootstrap(partial(_reached, group["error"].to_numpy(), shares), group[unit(errors)])
        columns = zip([*by, "share", "error", "low", "high"], (*key, shares, *found), strict=True)
        parts.append(pd.DataFrame(dict(columns)))
    return pd.concat(parts, ignore_index=True)


def _whole_day(demand: Demand, hours: pd.DataFrame) -> pd.DataFrame:
    """The mean change of each hour's forecast, in percent of the day's mean, when only the 18th is attacked."""
    level = hours.groupby(["goal", "series", "origin"])["clean"].transform("mean")
    defined = hours.join(demand.active().rename("active"), on=["series", "origin"])["active"] & (level > 0)
    change = hours.assign(change=100 * (hours["attacked"] - hours["clean"]) / level)[defined]
    return mean_and_interval(change, ["goal", "step"], "change", unit(hours))


@checked
def attacked_windows(demand: Demand, windows: WindowCount | None = None) -> Demand:
    """The windows for the projected method: by default all, or in the quick profile 16 at random."""
    return demand.some(demand.run.size(windows, quick=16, paper=None))


def default_attack(demand: Demand, model: forecast.Forecaster) -> Tables:
    """The default attack's `errors` and `exceedance`, and at the largest budget its effect on other `hours`."""
    found = attacks(demand, model, {DEFAULT: {}})
    errors = found["errors"]
    return {
        "errors": summary(errors),
        "exceedance": exceedance(errors),
        "hours": _whole_day(demand, found["hours"]),
    }


def scale_shortcut(demand: Demand, model: forecast.Forecaster) -> pd.DataFrame:
    """At the largest budget: `v` fixed, those same histories before a real victim, and `v` recomputed."""
    found = attacks(demand, model, {"v fixed": {"fixed_scale": True}, "v recomputed": {}})
    evening = found["hours"].query(f"attacker == 'v fixed' and step == {EVENING.step}")
    evening = evening.assign(
        attacker="v fixed in the search only", shift=evening["attacked"] - evening["clean"]
    )
    real = [
        relative_errors(demand, table, goal).assign(epsilon=BUDGETS[-1])
        for goal, table in evening.groupby("goal")
    ]
    table = summary(pd.concat([found["errors"], *real]).query(f"epsilon == {BUDGETS[-1]}"))
    return table.sort_values(["goal", "attacker"], ascending=[False, True])


def _compared(errors: pd.DataFrame) -> Tables:
    paired = leads(errors.dropna(subset="error"), ["goal", "epsilon"], "attacker", "error", unit(errors))
    return {"errors": summary(errors), "leads": paired}


def both_estimators(demand: Demand, model: forecast.Forecaster) -> Tables:
    """Figures 1c and 6 by the projected method with each estimator."""
    errors = attacks(demand, model, {name: ATTACKERS[name] for name in PROJECTED})["errors"]
    return _compared(errors) | {"exceedance": exceedance(errors)}


def all_attackers(demand: Demand, model: forecast.Forecaster) -> Tables:
    """All four attackers on 32 random windows of meters that are not idle, or in the quick profile on four."""
    few = demand.some(demand.run.size(quick=4, paper=32), active=True)
    return _compared(attacks(few, model, attackers(demand.run))["errors"])


def examples(
    demand: Demand, model: forecast.Forecaster, count: int, budget: float
) -> dict[str, dict[str, pd.DataFrame]]:
    """For some random windows and each goal, the clean and the attacked history with their forecasts."""
    chosen, panels = demand.some(count, active=True), {}
    results = {goal: mislead(chosen, model, goal, [0, budget]) for goal in FACTORS}
    for client, origin in chosen.windows:
        for goal, result in results.items():
            fans = before_and_after(model, result, client, origin, **demand.run.options)
            panels[f"{client}, {origin:%d %B}: {goal}-estimation"] = fans[budget]
    return panels
