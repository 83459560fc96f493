"""A forecaster's audit in plain words."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

from advbook import forecast
from advbook.audits.forecaster.quality import Quality
from advbook.audits.forecaster.series import TEST_FORECASTS
from advbook.audits.forecaster.setup import Audit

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


def shift(audit: Audit, moved: float, series: Hashable | None = None) -> str:
    """A shift in the unit of one `series`, or else in each unit that the series have."""
    per_step = " per step" * isinstance(audit.statistic, forecast.Total)
    words = {
        "share": f"{100 * moved:.3g}%",
        "spread": f"{moved:.3g} standard deviations{per_step}",
        "absolute": f"{moved:.3g}",
    }
    words["auto"] = f"{words['share']} (or {words['spread']})"
    return words[audit.unit if series is None else audit.units[series]]


def _named(series: list[Any]) -> str:
    """A count, and the first few names."""
    return f"{len(series):,} series ({', '.join(map(str, series[:5]))}{', and more' * (len(series) > 5)})"


def _amount(audit: Audit, size: float) -> str:
    if audit.norm.startswith("relative"):
        return f"{100 * size:.3g}%"
    unit = " standard deviation" + "s" * (size != 1) if audit.norm.startswith("scaled") else ""
    return f"{size:.2g}{unit}"


def limit(audit: Audit, name: str) -> str:
    """One of the audit's limits on the attacker."""
    assert audit.limits is not None
    value = audit.limits.given[name]
    if name == "cap":
        return f"a cap of {_amount(audit, value)}"
    if name == "tick":
        return f"ticks of {value:g}" if isinstance(value, int | float) else "each series' ticks"
    if name in ("last", "points"):
        return f"{'only the last' if name == 'last' else 'at most'} {value} reading{'s' * (value > 1)}"
    return "only the marked readings" if name == "mask" else "the same total"


def budget(audit: Audit, epsilon: float) -> str:
    """What a budget lets the attacker do."""
    amount = partial(_amount, audit)
    every = f"each of the last {audit.model.context} readings by"
    if audit.norm.endswith("linf"):
        return f"changing {every} {amount(epsilon)}"
    return f"changing one reading by {amount(epsilon)}, or {every} {amount(epsilon / math.sqrt(audit.model.context))}"


def _confirmation(audit: Audit) -> list[str]:
    if not (rounds := audit.confirmation.rounds):
        return []
    last, count = rounds[-1], len(rounds)
    which = "once more. That round" if count == 1 else f"{count} more times. The last round"
    found = f"found more for {last['added']:,}" if last["added"] else "found no more"
    most = shift(audit, max(last["largest_rise"], audit.threshold / 1000))
    return [
        f"No series had clearly crossed the threshold, so the audit attacked {which} had a new seed and "
        f"{last['effort']} times the effort, on {last['attacked']:,} series. It {found}: no shift rose by over {most}."
    ]


def _set_apart(audit: Audit) -> list[str]:
    """The series whose figures do not mean what the others' do."""
    groups = {
        "The forecast never responded to any change for {}, so the attack says nothing about how to move it.": (
            audit.unresponsive
        ),
        "No reading can change within the budget and the limits for {}.": audit.immovable,
        "A share of the forecast would say nothing for {}, where it is near zero or readings are negative. Those "
        "shifts are in standard deviations.": list(audit.units.index[audit.units == "spread"])
        * (audit.unit == "auto"),
    }
    return [text.format(_named(series)) for text, series in groups.items() if series]


def verdict(audit: Audit, quality: Quality) -> str:
    """A headline, then one paragraph a line."""
    exposure, count, bar = audit.exposure, len(audit.exposure), shift(audit, audit.threshold)
    worst, noise = (
        exposure.iloc[0],
        audit.curves.query("change == 'random noise'").set_index("epsilon")["moved"],
    )
    mean, most = shift(audit, exposure["moved"].mean()), shift(audit, worst["moved"], worst["series"])
    if audit.crossed:
        headline = f"the forecast can be moved by {bar} or more for {audit.crossed} of {count} series"
    elif unsettled := audit.confirmation.unsettled:
        headline = f"further attacks could not rule out a shift of {bar} for {_named(unsettled)}"
    else:
        headline = f"no attack was found that moves the forecast by {bar} for any of {count} series"
    opening = {True: "Passed: at", False: "Failed: at", None: "At"}[audit.passed]
    subject, bounds = ("That budget alone", "it and the limits") if audit.limits else ("That budget", "it")
    lines = [
        f"{opening} a budget of {audit.budget:g}, {headline}.",
        f"{subject} allows {budget(audit, audit.budget)}. Within {bounds}, the {audit.words} moves by {mean} on "
        f"average, and by {most} for the most exposed series, {worst['series']}. Random noise of the same size "
        f"moves it by {shift(audit, noise[audit.budget])}.",
    ]
    if audit.limits:
        held = ", ".join(limit(audit, name) for name in audit.limits.given)
        lines.append(f"The attacker was held to: {held}. The verdict says nothing about one who is not.")
    lines += [*_confirmation(audit), *_set_apart(audit)]
    if not (audit.limits and audit.limits.tick is not None) and not (audit.history % 1).any(axis=None):
        lines.append(
            "Your readings are whole numbers, and the attacked ones are not. Set tick to 1 to keep them so."
        )
    if exposure["crosses_at"].notna().any():
        first = exposure.loc[exposure["crosses_at"].idxmin()]
        least, name = first["crosses_at"], first["series"]
        own = shift(audit, audit.threshold, name)
        lines.append(f"The smallest budget found that moves a forecast by {own} is {least:.3g}, for {name}.")
    else:
        lines.append(f"No budget up to {audit.epsilons[-1]:g} was found to move a forecast by {bar}.")
    if quality.ratio >= 1:
        lines.append(
            "The model forecasts no better than a naive rule, and one that ignores its input is hard to move."
        )
    if audit.trained_here:
        lines.append(
            "This verdict is on a forecaster that was trained here. To audit your own, set the parameter model."
        )
    if not audit.gated:
        lines.append(
            f"No threshold was set, so this audit neither passes nor fails, and {bar} is only an example."
        )
    return "\n".join(" ".join(line.split()) for line in lines)  # a name may hold a line break


def method(audit: Audit) -> str:
    """Which model was attacked, and how."""
    model = audit.model
    if audit.trained_here and isinstance(model, forecast.Forecaster):
        reads = "returns" if model.architecture.preprocessing == "returns" else "standardised values"
        victim = f"An LSTM on {reads} was trained on all but the last {TEST_FORECASTS * audit.horizon} times"
    else:
        victim = "The model is yours. If it was trained on the last times of this data, its quality below is flattered"
    search = "its gradients" + " and the simple attackers" * model.foreign
    if isinstance(audit.method, forecast.Queries):
        search = (
            f"at most {audit.method.limit(model.context):,} queries for each series, direction and budget"
        )
    return f"{victim}. It reads {model.context} values, and was attacked through {search}, under the norm {audit.norm}."
