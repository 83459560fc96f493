"""Comparing a forecaster's defences: the models, the adaptive attacks on them, and the tables of results.

The audit and Chapter 7 both use it. A comparison has a row for each `data`, `measure` and `defence`, with the
mean `value` and its `share` of the undefended model's, in percent, from `low` to `high`.
"""

from collections.abc import Collection, Mapping

import pandas as pd

from advbook import forecast
from advbook.core.means import shares_of_first, with_interval
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.estimators import Pathwise
from advbook.forecast.inference.statistics import Statistic

SHIFT, HARDER = "shift", "shift at ten times the effort"  # the measures of the two attacks
NOISE, SMOOTHED = "noise augmentation", "noise, then smoothing"
MOST_SHIFT, MOST_CRPS, LEAST_GAIN = 50, 102, 75  # the targets, in percent of the undefended model's
SMOOTH_STEPS = forecast.SearchSettings().for_smooth().steps
Method = forecast.Projected | forecast.Queries
Training = forecast.AdversarialTraining | forecast.NoiseAugmentation | None


def trainings(kinds: Collection[str], budget: float, sigma: float, norm: str = "l2") -> dict[str, Training]:
    """What `forecast.harden` takes for each of `kinds`, after a control: further training with no defence."""
    chosen: dict[str, Training] = {}
    if "adversarial" in kinds:
        chosen["adversarial training"] = forecast.AdversarialTraining(budget, norm=norm)
    if "stricter" in kinds:
        chosen["stricter adversarial training"] = forecast.AdversarialTraining(budget, 0.2, norm)
    if "noise" in kinds:
        chosen[NOISE] = forecast.NoiseAugmentation(sigma)
    return {"further training alone": None} | chosen if chosen else {}


def smoothed(models: Mapping[str, forecast.Model], sigma: float | pd.Series) -> dict[str, forecast.Model]:
    """Randomised smoothing of the undefended model and then, if `models` has it, of the one trained on noise."""
    bases = {"smoothing": "none", SMOOTHED: NOISE}
    return {name: forecast.Smoothed(models[base], sigma) for name, base in bases.items() if base in models}


def attack_methods(model: forecast.Model, statistic: Statistic, usual: Method) -> dict[str, Method]:
    """By measure: the `usual` attack, and one with ten times its queries, or 5 times its steps and 2 its samples."""
    if isinstance(usual, forecast.Queries):
        return {SHIFT: usual, HARDER: forecast.Queries(10 * usual.limit(model.context))}
    if model.smooth and not model.sampling.random:  # more effort would add the slow search by queries
        return {SHIFT: usual, HARDER: forecast.Projected(steps=10 * SMOOTH_STEPS)}
    samples = Pathwise().default_samples(Estimand(model, statistic))
    return {SHIFT: usual, HARDER: forecast.Projected(samples=2 * samples, effort=5)}


def compare(measured: pd.DataFrame) -> pd.DataFrame:
    """The comparison, from the `value` of each `data`, `measure`, `defence` and `unit`. The undefended comes first."""
    return shares_of_first(measured, ["data", "measure"], "defence")


def trade_off(compared: pd.DataFrame) -> pd.DataFrame:
    """For each defence, the `shift` that the stronger attack leaves and the `CRPS`, in percent, with intervals."""
    by = ["data", "defence"]
    shifts = compared[compared["measure"].isin([SHIFT, HARDER])]
    # Each model counts with its stronger attack, so that a weak attack cannot make a defence look good.
    stronger = shifts.loc[shifts.groupby(by, sort=False)["value"].idxmax()].set_index(by)
    undefended = (
        stronger["value"]
        .xs("none", level="defence")
        .reindex(stronger.index.get_level_values("data"))
        .to_numpy()
    )
    rescaled = 100 * stronger["value"] / undefended / stronger["share"]
    left = stronger[["share", "low", "high"]].mul(rescaled, axis=0)
    crps = compared[compared["measure"] == "CRPS"].set_index(by)[["share", "low", "high"]]
    left.columns, crps.columns = ["shift", "shift_low", "shift_high"], ["CRPS", "CRPS_low", "CRPS_high"]
    return pd.concat([left, crps], axis=1).reset_index()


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
