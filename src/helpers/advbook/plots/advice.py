"""The figure of a forecaster's advice."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from advbook.plots import canvas, style


def _label(name: object, first: int, last: int) -> str:
    if last < 0:
        lags = f"{-last} ahead" if first == last else f"{-last} to {-first} ahead"
    else:
        lags = "all" if first < 0 else f"lag {first}" if first == last else f"lags {first} to {last}"
    return lags if name is None else f"{style.literal(name)}, {lags}"


def exposure_by_lag(table: pd.DataFrame, most: int = 24) -> Figure | None:
    """A bar for the `share` of each `input` from `first_lag` to `last_lag`: the `most` largest, in their order."""
    if table.empty or table["share"].isna().all():
        return None
    named = (table["input"] != "history").any()
    table = table.loc[table["share"].abs().nlargest(most).index.sort_values()]
    labels = [_label(row.input if named else None, row.first_lag, row.last_lag) for row in table.itertuples()]
    figure = canvas.blank(0.8 + 0.2 * max(len(table), 3), canvas.NARROW)
    axis = figure.add_subplot(xlabel="share of the shift")
    axis.barh(range(len(table)), table["share"], color=style.ATTACKED)
    axis.set_yticks(range(len(table)), labels)
    axis.invert_yaxis()
    axis.grid(visible=False, axis="y")
    axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    return figure
