"""The advice in plain words."""

from collections.abc import Callable, Hashable

import pandas as pd

from advbook.audits.forecaster.advice.detection import FALSE_ALARMS
from advbook.audits.forecaster.advice.exposure import GLITCH
from advbook.audits.forecaster.advice.fixes import FILTERS
from advbook.audits.forecaster.advice.measuring import MOST_ERROR, MOST_LEFT, Measured
from advbook.audits.report import counted
from advbook.core.numerals import MISSING, interval, number, percent
from advbook.forecast.inputs.windows import HISTORY

Words = Callable[[float], str]
_MOST, _NOTABLE = 2 / 3, 0.15  # shares of the shift


def _whole(share: float, digits: int = 2) -> str:
    return percent(round(share, digits), digits + 1)


def _reading(name: Hashable, lag: int) -> str:
    of = f" of {name}" * (name != HISTORY)
    if lag < 0:
        return f"the value{of} {counted(-lag, 'step')} ahead"
    return f"the reading{of} {counted(lag, 'step')} before the last" if lag else f"the last reading{of}"


def _carriers(table: pd.DataFrame) -> str:
    """The input that carries most, or else the fewest last readings that do, and any one that stands out."""
    if table["share"].isna().all():
        return ""
    inputs = table.groupby("input", sort=False)["share"].sum()
    name, top = inputs.idxmax(), table[table["first_lag"] == table["last_lag"]].nlargest(1, "share")
    ahead, past = table[table["first_lag"] < 0], table[table["first_lag"] >= 0]
    if len(inputs) > 1:
        whose = "the series itself" if name == HISTORY else name
        text = f"Changes to {whose} carry {_whole(inputs[name])} of the shift"
    elif ahead["share"].sum() > 0.5:
        text = f"The future values of {name} carry {_whole(ahead['share'].sum())} of the shift"
    else:
        so_far = past["share"].cumsum().set_axis(past["last_lag"] + 1)
        count = (so_far >= _MOST * so_far.iloc[-1]).idxmax()
        of, share = f" of {name}" * (name != HISTORY), _whole(so_far[count])
        if count == 1:
            return f"The last reading{of} carries {share} of the shift."
        text = f"The last {count:,} readings{of} carry {share} of the shift"
        if count > so_far.index[-1] / 2:
            for one in top[top["share"] >= 1 - _MOST].itertuples():
                reading = _reading(one.input, one.first_lag)
                return f"T{reading[1:]} carries {_whole(one.share)} of the shift."
            text = f"The shift comes from all over the last {so_far.index[-1]:,} readings{of}"
    for one in top[top["share"] >= _NOTABLE].itertuples():
        text += f", and {_reading(one.input, one.first_lag)} alone carries {_whole(one.share)}"
    return text + "."


def _glitch(glitch: dict, words: Words) -> str:
    size = f"{GLITCH} standard deviations"
    size += f" (about {_whole(glitch['size'])})" if pd.notna(glitch["size"]) else ""
    if not glitch["moved"]:
        return f"No single reading that is off by {size} was found to move the forecast."
    text = (
        f"One bad reading, off by {size}, moves the forecast by {words(glitch['moved'])} at the worst place"
    )
    usual = f", which is usually {_reading(glitch['input'], glitch['lag'])}."
    return text + (usual if glitch["share_of_windows"] > 0.5 else ".")


def _cost(error: float) -> str:
    if abs(error - 1) < 0.001:
        return "at no cost in accuracy"
    return f"with {percent(abs(error - 1), 2)} {'more' if error > 1 else 'less'} forecast error"


def _fixes(table: pd.DataFrame, words: Words) -> str:
    none, helping = table.iloc[0], table[table["helps"]]
    if helping.empty:
        return (
            f"No cheap fix helps: none was shown to cut the shift by {percent(1 - MOST_LEFT)}, or to halve the "
            f"windows that cross, for at most {percent(MOST_ERROR - 1)} more forecast error."
        )
    best = helping.iloc[0]
    text = (
        f"Best cheap fix: {best['fix']}. An attacker who knows it moves the forecast by {words(best['moved'])} "
        f"instead of {words(none['moved'])}, {_cost(best['error'])}."
    )
    if best["crossed"] < none["crossed"]:
        text += f" The windows that cross fall from {_whole(none['crossed'])} to {_whole(best['crossed'])}."
    elif best["crossed"]:
        text += f" Even so, {percent(best['crossed'], 2)} of the windows reach the threshold."
    # Readings cannot always be verified, and a filter is not always wanted.
    other_kind = helping[helping["fix"].isin(FILTERS) != (best["fix"] in FILTERS)]
    for other in other_kind.head(1).itertuples():
        text += f" Or {other.fix}, which leaves {words(other.moved)}, {_cost(other.error)}."
    return text


def _detection(table: pd.DataFrame, check: dict, words: Words) -> str:
    if table.empty:
        return "The data is too short to say whether a residual check would notice an attack."
    subject = f"A residual check with {percent(FALSE_ALARMS)} false alarms"
    caught = f"catches {percent(check['caught'], 2) if check['caught'] else 'none'} of the attacks"
    if not check["attacks"]:
        caught = "already objects to each of these windows"
    if not (moved := table["moved"].iloc[1]):
        return f"{subject} {caught}, and none was found that stays under it."
    return f"{subject} {caught}. An attacker who stays under it still moves the forecast by {words(moved)}."


def _yardstick(table: pd.DataFrame, words: Words) -> str:
    model, rule = table.iloc[0], table.iloc[1:].sort_values("error", kind="stable").iloc[0]
    subject = f"the naive rule ({rule['forecaster']})"
    if not rule["moved"]:
        return f"The same attack cannot move {subject}."
    return f"The same attack moves {subject} by {words(rule['moved'])}, and this model by {words(model['moved'])}."


def sentences(found: Measured, words: Words) -> list[str]:
    """A short paragraph each on the exposure, the fixes, the check and the yardstick."""
    return [
        f"{_carriers(found.exposure)} {_glitch(found.figures['glitch'], words)}".strip(),
        _fixes(found.fixes, words),
        _detection(found.detection, found.figures["check"], words),
        _yardstick(found.yardstick, words),
    ]


def note(found: Measured) -> str:
    """What the advice rests on."""
    figures, check = found.figures, found.figures["check"]
    text = (
        f"The advice gives means over {counted(figures['windows'], 'window')}, each attacked in its worse direction. "
        f"Errors are on the values that followed {counted(figures['tested_windows'], 'window')}."
    )
    if check:
        text += (
            f" The check objects to {percent(check['false_alarms'])} of {number(check['clean_windows'])} clean "
            f"windows, and was shown {counted(check['attacks'], 'attack')}."
        )
    return text


def shown(table: pd.DataFrame, words: Words) -> pd.DataFrame:
    """One of the tables of fixes, attackers and forecasters, as text."""
    if table.empty:
        return table

    def with_interval(name: str) -> list[str]:
        rows = table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        return [
            MISSING
            if pd.isna(share)
            else _whole(share)
            + f" ({interval(low, high, lambda x, digits: _whole(x, digits - 1))})" * bool(high - low > 0.01)
            for share, low, high in rows
        ]

    columns = {
        table.columns[0]: table.iloc[:, 0],
        "shift": table["moved"].map(words),
        "share of the first row's": with_interval("shift"),
        "windows that cross": table["crossed"].map(_whole),
    }
    if "error" in table:
        columns["forecast error"] = with_interval("error")
    if "helps" in table:
        columns["helps"] = ["", *table["helps"].iloc[1:].map({True: "yes", False: "no"})]
    return pd.DataFrame(columns)
