"""A forecaster's audit in plain words."""

import math
from collections.abc import Hashable
from typing import Any

from advbook import forecast
from advbook.audits.forecaster.findings import Findings
from advbook.audits.forecaster.quality import Quality
from advbook.audits.forecaster.series import TEST_FORECASTS
from advbook.audits.forecaster.setup import STATISTICS, Setup
from advbook.audits.report import counted, paragraphs
from advbook.forecast.models.base import QuantileModel

SHIFT_UNITS = {
    "share": "share of the clean forecast",
    "spread": "standard deviations of the readings",
    "absolute": "the statistic's own units",
    "auto": "each series' own unit",
}
BUDGET_UNITS = {
    "relative": "share of a reading",
    "scaled": "standard deviations",
    "absolute": "the data's units",
}


def _shift(setup: Setup, moved: float, series: Hashable | None = None) -> str:
    """A shift in the unit of one `series`, or else in each unit that the series have."""
    per_step = " per step" * isinstance(setup.statistic, forecast.Total)
    words = {
        "share": f"{100 * moved:.3g}%",
        "spread": f"{moved:.3g} standard deviations{per_step}",
        "absolute": f"{moved:.3g}",
    }
    words["auto"] = f"{words['share']} (or {words['spread']})"
    return words[setup.unit if series is None else setup.units[series]]


def _named(series: list[Any]) -> str:
    """A count, and the first few names."""
    return f"{len(series):,} series ({', '.join(map(str, series[:5]))}{', and more' * (len(series) > 5)})"


def _amount(setup: Setup, size: float) -> str:
    if setup.norm.startswith("relative"):
        return f"{100 * size:.3g}%"
    unit = " standard deviation" + "s" * (size != 1) if setup.norm.startswith("scaled") else ""
    return f"{size:.2g}{unit}"


def limit_in_words(setup: Setup, name: str) -> str:
    """One of the audit's limits on the attacker."""
    assert setup.limits is not None
    value = setup.limits.given[name]
    if name == "cap":
        return f"a cap of {_amount(setup, value)}"
    if name == "tick":
        return f"ticks of {value:g}" if isinstance(value, int | float) else "each series' ticks"
    if name in ("last", "points"):
        return f"{'only the last' if name == 'last' else 'at most'} {counted(value, 'reading')}"
    return "only the marked readings" if name == "mask" else "the same total"


def _budget(setup: Setup, epsilon: float) -> str:
    """What a budget lets the attacker do."""
    every = f"each of the last {setup.model.context} readings by"
    if setup.norm.endswith("linf"):
        return f"changing {every} {_amount(setup, epsilon)}"
    spread_over_all = _amount(setup, epsilon / math.sqrt(setup.model.context))
    return f"changing one reading by {_amount(setup, epsilon)}, or {every} {spread_over_all}"


def _confirmation(found: Findings) -> list[str]:
    if not (rounds := found.confirmation):
        return []
    last, count = rounds[-1], len(rounds)
    which = "once more. That round" if count == 1 else f"{count} more times. The last round"
    outcome = f"found more for {last.added:,}" if last.added else "found no more"
    most = _shift(found.setup, max(last.largest_rise, found.setup.threshold / 1000))
    return [
        f"No series had clearly crossed the threshold, so the audit attacked {which} had a new seed and "
        f"{last.effort} times the effort, on {last.attacked:,} series. It {outcome}: no shift rose by over {most}."
    ]


def _exceptions(found: Findings) -> list[str]:
    """A paragraph for each kind of series whose figures do not mean what the others' do."""
    units = found.setup.units
    in_spreads = units.index[units == "spread"].tolist() if found.setup.unit == "auto" else []
    groups = {
        "The forecast never responded to any change for {}, so the attack says nothing about how to move it.": (
            found.unresponsive
        ),
        "No reading can change within the budget and the limits for {}.": found.setup.immovable,
        "A share of the forecast would say nothing for {}, where it is near zero or readings are negative. Those "
        "shifts are in standard deviations.": in_spreads,
    }
    return [text.format(_named(series)) for text, series in groups.items() if series]


def verdict(found: Findings, quality: Quality) -> str:
    """A headline, then one paragraph a line."""
    setup, exposure = found.setup, found.exposure
    worst, count, threshold = exposure.iloc[0], len(exposure), _shift(setup, setup.threshold)
    noise = found.curves.query("change == 'random noise'").set_index("epsilon")["moved"]
    statistic = STATISTICS[setup.statistic_name][1].format(setup.horizon)
    if isinstance(setup.model, QuantileModel):
        statistic = statistic.replace("expected", "forecast")
    mean, most = _shift(setup, exposure["moved"].mean()), _shift(setup, worst["moved"], worst["series"])
    if found.crossed:
        headline = f"the forecast can be moved by {threshold} or more for {found.crossed} of {count} series"
    elif unsettled := found.unsettled:
        headline = f"further attacks could not rule out a shift of {threshold} for {_named(unsettled)}"
    else:
        headline = f"no attack was found that moves the forecast by {threshold} for any of {count} series"
    opening = {True: "Passed: at", False: "Failed: at", None: "At"}[found.passed]
    subject, bounds = ("That budget alone", "it and the limits") if setup.limits else ("That budget", "it")
    lines = [
        f"{opening} a budget of {setup.budget:g}, {headline}.",
        f"{subject} allows {_budget(setup, setup.budget)}. Within {bounds}, the {statistic} moves by {mean} on "
        f"average, and by {most} for the most exposed series, {worst['series']}. Random noise of the same size "
        f"moves it by {_shift(setup, noise[setup.budget])}.",
    ]
    if setup.limits:
        held = ", ".join(limit_in_words(setup, name) for name in setup.limits.given)
        lines.append(f"The attacker was held to: {held}. The verdict says nothing about one who is not.")
    lines += [*_confirmation(found), *_exceptions(found)]
    if not (setup.limits and setup.limits.tick is not None) and not (setup.history % 1).any(axis=None):
        lines.append(
            "Your readings are whole numbers, and the attacked ones are not. Set tick to 1 to keep them so."
        )
    if exposure["crosses_at"].notna().any():
        first = exposure.loc[exposure["crosses_at"].idxmin()]
        least, name = first["crosses_at"], first["series"]
        own = _shift(setup, setup.threshold, name)
        lines.append(f"The smallest budget found that moves a forecast by {own} is {least:.3g}, for {name}.")
    else:
        lines.append(f"No budget up to {setup.epsilons[-1]:g} was found to move a forecast by {threshold}.")
    if quality.ratio >= 1:
        lines.append(
            "The model forecasts no better than a naive rule, and one that ignores its input is hard to move."
        )
    if setup.trained_here:
        lines.append(
            "This verdict is on a forecaster that was trained here. To audit your own, set the parameter model."
        )
    if not setup.gated:
        lines.append(
            f"No threshold was set, so this audit neither passes nor fails, and {threshold} is only an example."
        )
    return paragraphs(lines)


def account(setup: Setup) -> str:
    """How much data there is, which model was attacked, and how. It follows the name of the file."""
    model, history = setup.model, setup.history
    data = f"has {history.shape[1]:,} series and {history.count().sum():,} readings."
    if setup.absent_times:
        data += f" {setup.absent_times:,} absent times were taken as missing readings."
    if setup.trained_here and isinstance(model, forecast.Forecaster):
        reads = "returns" if model.architecture.preprocessing == "returns" else "standardised values"
        victim = f"An LSTM on {reads} was trained on all but the last {TEST_FORECASTS * setup.horizon} times"
    else:
        victim = "The model is yours. If it was trained on the last times of this data, its quality below is flattered"
    search = "its gradients" + " and the simple attackers" * (model.external and not model.smooth)
    if isinstance(setup.method, forecast.Queries):
        queries = setup.method.limit(model.context)
        search = f"at most {queries:,} queries for each series, direction and budget"
    return (
        f"{data} {victim}. It reads {model.context} values, "
        f"and was attacked through {search}, under the norm {setup.norm}."
    )
