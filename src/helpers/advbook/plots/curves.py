"""Lines and points from tidy tables. Columns `low` and `high` add intervals, and `published` adds crosses."""

from itertools import cycle

import pandas as pd
import seaborn.objects as so
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from advbook.core.numerals import number
from advbook.plots import canvas, style

_CROSS = so.Dot(marker="x", stroke=1, color=style.BLACK, artist_kws={"label": "published", "zorder": 3})


def curves(
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    xlabel: str,
    ylabel: str,
    by: str | None = None,
    panel: str | None = None,
    dashes: str | None = None,
    log: str = "",
    level: float | None = None,
    mark: float | None = None,
    percent: str = "",
    diagonal: bool = False,
    share: bool = True,
    marker: str = "o",
) -> Figure:
    """A line for each value of `by`, in a panel for each value of `panel`.

    `dashes` is a column whose values get different line styles. Without it, the score estimator's lines are dashed.
    `log` names the logarithmic axes, as in `"xy"`. `percent` names those that show a share in per cent. `level` and
    `diagonal` add a reference line, `mark` one at the verdict's budget, and `share` gives all panels the same y axis.
    """
    names, kinds = canvas.labels(table, by), canvas.labels(table, dashes)
    lines = (names + ", " + kinds).str.removeprefix(", ").str.removesuffix(", ")
    patterns = kinds.map(dict(zip(kinds.unique(), cycle(("-", "--", ":")))))
    patterns = patterns.mask(names.str.contains("score") & (not dashes), "--")
    plot = (
        canvas.plot(table.assign(_line=lines), panel, x=x, y=y)
        .share(y=share)
        .add(so.Line(marker=marker, pointsize=3), color="_line", linestyle="_line")
        .scale(color=dict(zip(lines, names.map(style.colours(names)), strict=True)))
        .scale(linestyle=dict(zip(lines, patterns, strict=True)))
        .label(x=xlabel, y=ylabel)
    )
    if "low" in table:
        plot = plot.add(canvas.BAND, color="_line", **canvas.INTERVAL)
    if "published" in table:
        plot = plot.add(_CROSS, y="published")
    figure = canvas.draw(plot)
    for axis in figure.axes:
        if table[x].dtype.kind == "i":
            axis.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        if level is not None:
            axis.axhline(level, color=style.BLACK, lw=0.8, label=None if mark is None else "the threshold")
        if mark is not None:
            axis.axvline(mark, color=style.GREY, ls=":", label="the verdict's budget")
        if diagonal:
            axis.axline((0, 0), (1, 1), color=style.BLACK, lw=0.8)
    for axis in figure.axes:  # only once all panels are complete, since they may share their range
        canvas.logarithmic(axis, log)
        for name in percent:
            getattr(axis, f"{name}axis").set_major_formatter(lambda share, _: f"{number(100 * share, 6)}%")
    return canvas.legend_below(figure)


def points(
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    xlabel: str,
    ylabel: str,
    by: str,
    panel: str | None = None,
    level: float = 0,
) -> Figure:
    """Points with error bars, side by side for each value of `x`, and a line at `level`."""
    table = table.assign(_place=table[x].map(style.literal), _name=canvas.labels(table, by))
    plot = (
        canvas.plot(table, panel, x="_place", y=y, color="_name")
        .share(x=True)
        .add(so.Range(linewidth=1.2), so.Dodge(), **canvas.INTERVAL)
        .add(so.Dot(pointsize=4.5), so.Dodge())
        .label(x=xlabel, y=ylabel)
    )
    if "published" in table:
        plot = plot.add(_CROSS, so.Dodge(), y="published", color=None, group="_name")
    figure = canvas.draw(plot)
    for axis in figure.axes:
        axis.axhline(level, color=style.BLACK, lw=0.8)
        axis.grid(visible=True)
    if table[x].nunique() > 6:
        figure.autofmt_xdate(rotation=35)
    return canvas.legend_below(figure)
