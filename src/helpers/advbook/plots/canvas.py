"""Drawing a seaborn plot on a Figure of the book's size and style, with the legend under its panels."""

from math import ceil
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn.objects as so
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from advbook.plots import style

PAGE, NARROW = 7.6, 5.6  # inches. A narrow figure can be read whole on a phone.
THEME = {name: mpl.rcParamsDefault[name] for name in so.Plot.config.theme} | style.STYLE
BAND, BAR = so.Band(alpha=0.15), so.Bar(alpha=1, edgecolor="white", edgewidth=0.5)
# Only a layer that draws the interval may map these: seaborn drops a row in which any mapped value is missing.
INTERVAL: dict[str, Any] = {"ymin": "low", "ymax": "high", "legend": False}


def labels(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Each row's value of `column` as a title or a legend prints it. All are empty if there is no such column."""
    if column not in table:
        return pd.Series("", table.index)
    name, values = "ε" if column == "epsilon" else column, table[column].astype(object)
    return values.map(lambda value: style.literal(value) if isinstance(value, str) else f"{name} = {value:g}")


def plot(table: pd.DataFrame, panel: str | None = None, **variables: Any) -> so.Plot:
    """A plot with no layers, and a panel for each value of `panel`. The column `color` gets the book's colours."""
    table = table.infer_objects().reset_index(drop=True)  # seaborn aligns its layers by the index
    plot = so.Plot(table, **variables).facet(labels(table, panel)).share(x=False).theme(THEME)
    return plot.scale(color=style.colours(table[variables["color"]])) if "color" in variables else plot


def blank(height: float, width: float = PAGE) -> Figure:
    """An empty figure, in inches. Pyplot does not know it, so a notebook shows it only once."""
    return Figure(figsize=(width, height), dpi=988 / width, layout="constrained", facecolor="white")


def draw(plot: so.Plot, height: float = 3.5) -> Figure:
    """A new figure with `plot` on it."""
    figure = blank(height)
    plot.on(figure).plot()
    return figure


def legend_below(figure: Figure) -> Figure:
    """Move seaborn's legend under the panels, for which it has no option, and add the artists that have a label."""
    entries: dict[str, Any] = {}
    for legend in figure.legends:
        entries.update(zip((text.get_text() for text in legend.texts), legend.legend_handles, strict=True))
    figure.legends.clear()
    for axis in figure.axes:
        handles, names = axis.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    entries.pop("", None)
    if entries:
        rows = ceil(len(entries) / max(1, 135 // (max(map(len, entries)) + 9)))  # a row holds 135 letters
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=ceil(len(entries) / rows))
    return figure


def logarithmic(axis: Axes, which: str) -> None:
    """Give the axes that `which` names, as in `"xy"`, a logarithmic scale. A short range gets plain numbers."""
    for name in which:
        axis.set(**{f"{name}scale": "log"})
        ticks = getattr(axis, f"{name}axis")
        low, high = ticks.get_view_interval()
        if (span := high / low) < 5000:
            ticks.set_major_formatter("{x:g}")
            ticks.set_minor_formatter(NullFormatter())
            ticks.set_major_locator(LogLocator(subs=(1,) if span > 60 else (1, 2, 5) if span > 4 else "all"))
