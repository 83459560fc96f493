"""What each defence of a forecaster gains and what it costs, under attacks that know it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.means import shares_of_first, with_interval
from advbook.core.tasks.runner import Tables, Task
from advbook.forecast.inference.estimand import Question
from advbook.forecast.inference.estimators import Pathwise
from advbook.forecast.inference.statistics import Statistic
from advbook.studies.defences.forecast_cases import Case

SHIFT, HARDER, SMOOTHED = "shift", "shift at ten times the effort", "noise, then smoothing"
MOST_SHIFT, MOST_CRPS, LEAST_GAIN = 50, 102, 75  # the targets, in percent of the undefended model's


def tenfold(model: forecast.Model, statistic: Statistic) -> forecast.Projected:
    """Five times the default attack's steps, each on twice its samples."""
    samples = Pathwise().enough(Question(model, statistic))
    return forecast.Projected(steps=5 * forecast.Projected().effort(model), samples=2 * samples)


def defended(cases: Sequence[Case]) -> list[dict[str, forecast.Model]]:
    """For each case, its model with each defence. The paper profile adds a stricter adversarial training."""
    strict, wanted = any(case.run.profile == "paper" for case in cases), []
    for case in cases:
        defences = {
            "further training alone": None,
            "adversarial training": forecast.AdversarialTraining(case.budget),
            **(
                {"stricter adversarial training": forecast.AdversarialTraining(case.budget, 0.2)}
                if strict
                else {}
            ),
            "noise augmentation": forecast.NoiseAugmentation(case.sigma),
        }
        options = {"training": case.hardening, **case.run.options}
        wanted.append(
            {
                name: Task(forecast.harden, case.model, case.training, one, **options)
                for name, one in defences.items()
            }
        )
    trained = iter(cases[0].run.models((task for tasks in wanted for task in tasks.values()), forecast.load))
    found: list[dict[str, forecast.Model]] = []
    for case, tasks in zip(cases, wanted, strict=True):
        found.append({"none": case.model} | {name: next(trained) for name in tasks})
        for name, base in (("smoothing", "none"), (SMOOTHED, "noise augmentation")):
            found[-1][name] = forecast.Smoothed(found[-1][base], case.sigma)
    return found


def _shifts(case: Case, model: forecast.Model, count: int, measure: str) -> pd.DataFrame:
    method = tenfold(model, case.statistic) if measure == HARDER else forecast.Projected()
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
    return shares_of_first(found, ["data", "measure"], "defence")


def trade_off(compared: pd.DataFrame) -> pd.DataFrame:
    """For each defence, the `shift` that the stronger attack leaves and the `CRPS`, in percent, with intervals."""
    by = ["data", "defence"]
    shifts = compared[compared["measure"].isin([SHIFT, HARDER])]
    # Each is set against the stronger attack on the undefended model, so a weak attack cannot flatter a defence.
    best = shifts.loc[shifts.groupby(by, sort=False)["value"].idxmax()].set_index(by)
    free = best["value"].xs("none", level="defence").reindex(best.index.get_level_values("data")).to_numpy()
    left = best[["share", "low", "high"]].mul(100 * best["value"] / free / best["share"], axis=0)
    crps = compared[compared["measure"] == "CRPS"].set_index(by)[["share", "low", "high"]]
    parts = [
        part.set_axis([name, f"{name}_low", f"{name}_high"], axis=1)
        for name, part in (("shift", left), ("CRPS", crps))
    ]
    return pd.concat(parts, axis=1).reset_index()


def _verdict(point: pd.DataFrame, own: pd.DataFrame) -> dict[str, object]:
    """The row of one defence, from its row of `trade_off` and its `own` measures."""
    row = {
        "shift": own["value"][SHIFT],
        "at ten times the effort": own["value"][HARDER],
        "shift left (%)": with_interval(point, "shift", 0, "shift_")[0],
        "CRPS (%)": with_interval(point, "CRPS", 1, "CRPS_")[0],
    }
    missed = {"shift": point["shift"].item() > MOST_SHIFT, "CRPS": point["CRPS"].item() > MOST_CRPS}
    otherwise = "nothing"
    if "gain" in own.index:
        gain, share = own.loc["gain", ["value", "share"]]
        row["gain"] = gain
        if gain * share > 0:  # the undefended model gains
            row["gain kept (%)"] = with_interval(own.loc[["gain"]], "share", 0)[0]
            missed["gain"] = share < LEAST_GAIN
        else:
            row["gain kept (%)"], otherwise = "none to keep", "cannot say"
    return row | {"misses": ", ".join(name for name, miss in missed.items() if miss) or otherwise}


def verdicts(compared: pd.DataFrame) -> pd.DataFrame:
    """The table for a page: both attacks' shifts, the shares with their intervals, and which targets are missed."""
    by = ["data", "defence"]
    measures = compared.set_index("measure").groupby(by)
    table = pd.DataFrame(
        dict(zip(by, key, strict=True)) | _verdict(point, measures.get_group(key))
        for key, point in trade_off(compared).groupby(by, sort=False)
    )
    return table.assign(misses=table["misses"].where(table["defence"] != "none", ""))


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
