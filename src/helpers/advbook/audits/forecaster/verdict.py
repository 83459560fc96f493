"""A forecaster's audit in plain words."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from advbook import forecast
from advbook.audits.forecaster.findings import Findings
from advbook.audits.forecaster.models import TRAINED_HERE
from advbook.audits.forecaster.quality import Quality
from advbook.audits.forecaster.series import Readings
from advbook.audits.forecaster.setup import STATISTICS, Setup
from advbook.audits.report import counted, paragraphs
from advbook.core.numerals import apart, interval, number, percent
from advbook.forecast.inputs.history import when
from advbook.forecast.inputs.windows import HISTORY

SHIFT_UNITS = {
    "share": "share of the clean forecast",
    "spread": "standard deviations of the readings",
    "absolute": "the statistic's own units",
    "auto": "each window's own unit",
}
BUDGET_UNITS = {
    "relative": "share of a reading",
    "scaled": "standard deviations",
    "absolute": "the data's units",
}
_EXACT = 12  # digits for a number that the user gave


def shift(found: Findings, moved: float, digits: int = 3, unit: str | None = None) -> str:
    """A shift in one `unit`, or else in the one that most windows have."""
    unit = unit or found.windows["unit"].mode()[0]
    per_step = " per step" * (found.setup.test.statistic in ("total", "width"))
    if unit == "share":
        return percent(moved, digits)
    return number(moved, digits) + f" standard deviations{per_step}" * (unit == "spread")


def _against_threshold(found: Findings, moved: float, unit: str | None = None) -> str:
    """A shift with as many digits as tell it from the threshold."""
    return apart(moved, found.setup.threshold, partial(shift, found, unit=unit))[0]


def _named(series: Iterable[Any]) -> str:
    """A count, and the first few names."""
    names = list(map(str, series))
    return f"{len(names):,} series ({', '.join(names[:5])}{', and more' * (len(names) > 5)})"


def _amount(setup: Setup, size: float) -> str:
    if setup.norm.name.startswith("relative"):
        return percent(size)
    unit = " standard deviation" + "s" * (size != 1) if setup.norm.name.startswith("scaled") else ""
    return number(size) + unit


def limit_in_words(setup: Setup, name: str) -> str:
    """One of the audit's limits on the attacker."""
    assert setup.limits is not None
    value = setup.limits.given[name]
    if name == "cap":
        return f"a cap of {_amount(setup, value)}"
    if name == "tick":
        return f"ticks of {number(value, _EXACT)}" if isinstance(value, int | float) else "each series' ticks"
    if name in ("last", "points"):
        return f"{'only the last' if name == 'last' else 'at most'} {counted(value, 'reading')}"
    return "only the marked readings" if name == "mask" else "the same total"


def _held(setup: Setup) -> str:
    return " and ".join("the series itself" if name == HISTORY else str(name) for name in setup.test.perturb)


def _budget(setup: Setup) -> str:
    """What the budget lets the attacker do."""
    of, epsilon = f" of {_held(setup)}" * (not setup.own_history_alone), setup.budget
    if setup.norm.name.endswith("linf"):
        return f"changing every reading{of} by {_amount(setup, epsilon)}"
    each = _amount(setup, epsilon / math.sqrt(setup.width))
    return f"changing one reading{of} by {_amount(setup, epsilon)}, or all {setup.width:,} by {each}"


def _statistic(setup: Setup) -> str:
    name, quantile = setup.test.statistic, setup.test.quantile
    plain = STATISTICS[name][1].format(setup.horizon)
    if quantile is None:
        return f"{'expected' if setup.model.sampling.random else 'forecast'} {plain}"
    if name in ("width", "coverage"):
        return plain.replace("interval", f"{percent(abs(2 * quantile - 1))} interval")
    return f"{percent(quantile, _EXACT)} quantile of the {plain}"


def _headline(found: Findings, comparison: Sequence[Mapping[str, Any]]) -> str:
    setup, share, threshold = found.setup, found.share, shift(found, found.setup.threshold, _EXACT)
    value, allowed = apart(share.value, share.allowed, percent)
    at, moved = (
        f"a budget of {number(setup.budget, _EXACT)}",
        f"the forecast can be moved by {threshold} or more",
    )
    finding = f"{moved} in {value} of windows"
    if not share.value:
        finding = f"no attack was found that moves the forecast by {threshold} in any window tried"
    if comparison and (found.robust or not setup.gated):
        worse, undecided, passed = (
            ", ".join(one["against"] for one in comparison if one["passed"] is answer)
            for answer in (False, None, True)
        )
        further = f"over {percent(comparison[0]['tolerance'], _EXACT)} further than that of"
        if worse:
            return f"Failed: at {at}, the forecast can be moved further than that of {worse}."
        if undecided:
            return (
                f"Failed: at {at}, the audit cannot rule out that the forecast moves {further} {undecided}."
            )
        if not setup.gated:
            return f"Passed: at {at}, the forecast was not moved {further} {passed}, on average."
    if not setup.gated:
        return f"At {at}, {finding}."
    if found.robust:
        return f"Passed: at {at}, {finding}{f', and {allowed} may be' * (share.value > 0)}."
    if share.passed:
        unsettled = _named(found.unsettled.unique("series"))
        finding = f"further attacks could not rule out a shift of {threshold} for {unsettled}"
    elif share.value > share.allowed:
        finding += f", and at most {allowed} may be"
    elif len(share.over):
        finding = f"{moved} in over {allowed} of the windows of {_named(share.over.index)}"
    else:
        finding += f", and the sample cannot show that the share is within {percent(share.allowed, _EXACT)}"
    return f"Failed: at {at}, {finding}."


def _sample(found: Findings) -> str:
    share, dates = found.share, found.sample.unique("origin")
    period = f"on {when(dates[0])}" if len(dates) == 1 else f"from {when(dates.min())} to {when(dates.max())}"
    low, high = (apart(end, share.allowed, percent)[0] for end in (share.low, share.high))
    text = (
        f"A window is one series at one forecast origin. Of {len(found.sample):,} windows, of {len(share.series):,} "
        f"series {period}, {share.series['crossed'].sum():,} crossed the threshold. The share's 95% interval is "
        f"{low} to {high}."
    )
    if len(share.series) > 1 and len(share.over):
        worst = next(share.over.itertuples())
        text += f" Series {worst.Index} crossed in {worst.crossed:,} of its {worst.windows:,}."
    fewest = int(share.series["windows"].min())
    if len(share.series) > 1 and share.passed and fewest * share.allowed < 3:  # the rule of three
        text += (
            f" Some series had only {counted(fewest, 'window')}, so one that crosses now and then can be missed. "
            "Raise origins to look closer."
        )
    if found.shortfall:
        text += (
            f" The advice's attacker moved a window by {shift(found, found.shortfall)} more than the audit did, so "
            f"{counted(len(found.unsettled), 'more window')} may cross."
        )
    low, high = (_against_threshold(found, end) for end in found.too_close)
    fails = f", and one under {low} fails" * (found.too_close[0] > 0)
    return f"{text} On this sample a threshold over {high} passes{fails}."


def _example(found: Findings) -> str:
    setup, worst, changes = found.setup, found.exposure.iloc[0], found.worst_changes()
    text = (
        f"The budget {'alone ' * bool(setup.limits)}allows {_budget(setup)}. The {_statistic(setup)} moves by "
        f"{_against_threshold(found, found.windows['moved'].mean())} on average."
    )
    if changes.empty:
        return text
    top = changes.astype(object).iloc[0]  # so that a step's number stays whole
    (before, after), (was, becomes) = (apart(one["clean"], one["attacked"]) for one in (top, worst))
    reading = f"the reading of {when(top['time'])}"
    if top.get("input", HISTORY) != HISTORY:
        reading = f"{top['input']} on {when(top['time'])}"
    others = f", and {counted(len(changes) - 1, 'other')} by no more," * (len(changes) > 1)
    return (
        f"{text} The worst case is {worst['series']} on {when(worst['origin'])}: changing {reading} from {before} to "
        f"{after}{others} takes it from {was} to {becomes}, a shift of "
        f"{_against_threshold(found, worst['moved'], worst['unit'])}."
    )


def _compared(found: Findings, one: Mapping[str, Any]) -> str:
    write = partial(shift, found)
    ours, theirs = apart(one["mean"], one["other"], write)
    outcome = "worse" if one["worse"] else "better" if one["better"] else "not shown to be better or worse"
    return (
        f"Against {one['against']} it is {outcome}: a mean shift of {ours} against {theirs} on the same "
        f"{one['pairs']:,} windows. The difference's 95% interval is {interval(one['low'], one['high'], write)}."
    ) + (one["passed"] is None) * (
        f" That cannot rule out a rise of over {percent(one['tolerance'], _EXACT)}, the tolerance. Audit both "
        "models with more origins."
    )


def _caveats(found: Findings, left_out: Mapping[Hashable, str]) -> list[str]:
    """What the verdict does not cover."""
    setup, lines = found.setup, []
    if setup.limits:
        held = ", ".join(limit_in_words(setup, name) for name in setup.limits.given)
        lines.append(f"The attacker was held to: {held}. The verdict says nothing about one who is not.")
    if true := [str(name) for name in setup.covariates if name not in setup.test.perturb]:
        lines.append(f"The attacker could not change {', '.join(true)}. Set perturb to attack a covariate.")
    if setup.model.inputs.joint and setup.own_history_alone:
        lines.append(
            "Each forecast was attacked through its own series. Set perturb to attack through others."
        )
    in_spreads = found.sample[found.windows["unit"] == "spread"]
    groups = {
        "The forecast never responded to any change for {}, so the attack says nothing about how to move it.": (
            found.unresponsive
        ),
        "No reading can change within the budget and the limits for {}.": setup.immovable,
        "The audit left out {}.": left_out,
        "Where the forecast is near zero or readings are negative, a shift is in standard deviations and not a "
        "share, for {}.": in_spreads.unique("series").tolist() * (found.unit == "auto"),
    }
    return lines + [text.format(_named(series)) for text, series in groups.items() if series]


def verdict(
    found: Findings,
    name: str,
    left_out: Mapping[Hashable, str],
    quality: Quality,
    comparison: Sequence[Mapping[str, Any]],
) -> str:
    """A headline, then one paragraph a line."""
    setup, caveats = found.setup, _caveats(found, left_out)
    if quality.ratio >= 1:
        caveats.append(
            "The model forecasts no better than a naive rule, and one that ignores its input is hard to move."
        )
    if name == TRAINED_HERE:
        caveats.append("This verdict is on a forecaster that was trained here. To audit your own, set model.")
    if not setup.gated:
        example = f"{shift(found, setup.threshold)} is only an example"
        caveats.append(f"No threshold was set, so {example}{', and no gate' * (not comparison)}.")
    headline = _headline(found, comparison)
    compared = [_compared(found, one) for one in comparison]
    return paragraphs([headline, _sample(found), _example(found), *compared, " ".join(caveats)])


def account(found: Findings, name: str, readings: Readings) -> list[str]:
    """Paragraphs on the data, the model, and how it was attacked."""
    setup, model, history = found.setup, found.setup.model, readings.history
    data = f"The data has {history.shape[1]:,} series and {counted(int(history.count().sum()), 'reading')}."
    if readings.absent_times:
        data += f" {readings.absent_times:,} absent times were taken as missing readings."
    data += "".join(f" {one} is left out: {why}." for one, why in list(readings.left_out.items())[:10])
    victim = (
        f"The verdict is on {name}. If it was trained on the audited period, its quality below is flattered."
    )
    if name == TRAINED_HERE:
        victim = "An LSTM was trained on the times before the audited period."
    victim += f" It reads {counted(model.context, 'value')} of a series"
    for covariate, one in setup.covariates.items():
        victim += (
            f", and {covariate} {'up to the origin' if isinstance(one, forecast.Past) else 'in advance'}"
        )
    search = "its gradients" + " and the simple attackers" * (model.external and not model.smooth)
    if isinstance(setup.method, forecast.Queries):
        search = f"at most {setup.method.limit(setup.width):,} queries for each window, direction and budget"
    attack = f"It was attacked through {search}, under the norm {setup.norm.name}."
    if setup.norm.name.startswith("scaled") or found.unit in ("spread", "auto"):
        attack += f" A standard deviation is that of the {setup.span} readings up to the origin."
    if (
        setup.own_history_alone
        and not (setup.limits and setup.limits.tick is not None)
        and not (history % 1).any(axis=None)
    ):
        attack += (
            " Your readings are whole numbers, and the attacked ones are not. Set tick to 1 to keep them so."
        )
    return [data, f"{victim}. {attack}", *_confirmation(found)]


def _confirmation(found: Findings) -> list[str]:
    if not (rounds := found.confirmation):
        return []
    last, count = rounds[-1], len(rounds)
    which = "once more. That round" if count == 1 else f"{count} more times. The last round"
    outcome = f"found more for {last.added:,}" if last.added else "found no more"
    most = shift(found, max(last.largest_rise, found.setup.threshold / 1000))
    return [
        f"In case its attack was weak, the audit attacked {which} had a new seed and {last.effort} times the effort, "
        f"on {counted(last.attacked, 'window')}. It {outcome}: no shift rose by over {most}."
    ]


def smallest_budget(found: Findings) -> str:
    """The smallest budget that was found to reach the threshold."""
    exposure, threshold = found.exposure, found.setup.threshold
    if exposure["crosses_at"].isna().all():
        largest = number(found.setup.epsilons[-1])
        return f"No budget up to {largest} moved these forecasts by {shift(found, threshold, _EXACT)}."
    first = exposure.loc[exposure["crosses_at"].idxmin()]
    return (
        f"The smallest budget found that moves a forecast by {shift(found, threshold, _EXACT, first['unit'])} is "
        f"{apart(first['crosses_at'], found.setup.budget)[0]}, for {first['series']} on {when(first['origin'])}."
    )
