"""Lines and points with their intervals, from tidy tables that may have `low` and `high` columns.

A column `published` adds a cross for each of its values.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from advbook.plots import style

# The reparametrisation estimator is dark and solid, and the score estimator light and dashed.
# Our versions are warm, and the paper's are blue.
_COLOURS = {
    "projected, reparametrisation": style.DEFAULT_METHOD,
    "reparametrisation, variance reduced": style.DEFAULT_METHOD,
    "knows the future, reparametrisation": style.DEFAULT_METHOD,
    "auto": style.DEFAULT_METHOD,
    "projected, score": style.ORANGE,
    "score, with baseline": style.ORANGE,
    "knows the future, score": style.ORANGE,
    "paper, reparametrisation": style.BLUE,
    "reparametrisation, as published": style.BLUE,
    "paper, score": style.SKY,
    "score, as published": style.SKY,
    "does not know it, reparametrisation": style.GREEN,
    "exact": style.BLACK,
    "CAPGD": style.GREEN,
    "attack up": style.ATTACKED,
    "attack down": style.BLUE,
    "random noise": style.GREY,
    "published": style.PUBLISHED,
    "TCN": style.SKY,
    "LSTM": style.BLUE,
    "probabilistic TCN": style.PURPLE,
    "probabilistic LSTM": style.GREEN,
}


def _groups(table: pd.DataFrame, column: str | None) -> list[tuple[Any, pd.DataFrame]]:
    return list(table.groupby(column, sort=False)) if column else [(None, table)]


def _label(column: str | None, value: Any) -> str:
    if isinstance(value, str):
        return style.literal(value)
    return "" if column is None else f"{'ε' if column == 'epsilon' else column} = {value:g}"


def _each_panel(
    table: pd.DataFrame, panel: str | None, xlabel: str, ylabel: str, share: bool
) -> tuple[Figure, Iterator[tuple[Any, pd.DataFrame]]]:
    parts = _groups(table, panel)
    figure, axes = style.panels(len(parts), height=3.5, sharey=share)
    for axis, (value, _) in zip(axes, parts, strict=True):
        axis.set(title=_label(panel, value), xlabel=xlabel)
    axes[0].set_ylabel(ylabel)
    return figure, zip(axes, (part for _, part in parts), strict=True)


def _colours(table: pd.DataFrame, by: str | None) -> dict[Any, str]:
    names = [name for name, _ in _groups(table, by)]
    # Colours that no method owns come first.
    spare = cycle((style.GREEN, style.PURPLE, style.BLACK, style.GREY, style.SKY, style.ORANGE))
    return {name: _COLOURS.get(name) or next(spare) for name in names}


def _legend(figure: Figure) -> None:
    entries = {
        label: handle
        for axis in figure.axes
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    if "published" in entries:
        entries["published"] = entries.pop("published")  # last
    if entries:
        columns = 2 if max(map(len, entries)) > 22 else min(len(entries), 5)
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def _mark_published(axis: Any, at: Any, table: pd.DataFrame) -> None:
    if "published" in table and table["published"].notna().any():
        axis.plot(at, table["published"], "x", color=style.BLACK, markersize=5, label="published", zorder=3)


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
    diagonal: bool = False,
    share: bool = True,
    marker: str = "o",
) -> Figure:
    """A line for each value of `by`, in a panel for each value of `panel`.

    `dashes` is a column whose values get different line styles, `log` names the logarithmic axes, as in
    `"xy"`, and `level` and `diagonal` add a line to compare with.
    """
    figure, parts = _each_panel(table, panel, xlabel, ylabel, share)
    colours = _colours(table, by)
    styles = dict(zip((name for name, _ in _groups(table, dashes)), cycle(("-", "--", ":"))))
    for axis, part in parts:
        for name, lines in _groups(part, by):
            for kind, line in _groups(lines, dashes):
                line, label = (
                    line.sort_values(x),
                    ", ".join(filter(None, (_label(by, name), _label(dashes, kind)))),
                )
                dash = "--" if "score" in str(name) and not dashes else styles[kind]
                axis.plot(
                    line[x], line[y], dash, color=colours[name], label=label, marker=marker, markersize=3
                )
                if "low" in line:
                    axis.fill_between(
                        line[x], line["low"], line["high"], color=colours[name], alpha=0.15, lw=0
                    )
        _mark_published(axis, part[x], part)
        axis.set(**{f"{which}scale": "log" for which in log})
        if level is not None:
            axis.axhline(level, color=style.BLACK, lw=0.8)
        if diagonal:
            axis.axline((0, 0), slope=1, color=style.BLACK, lw=0.8)
    _legend(figure)
    return figure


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
    figure, parts = _each_panel(table, panel, xlabel, ylabel, share=True)
    colours, places = _colours(table, by), pd.Index(table[x].unique())
    offsets = dict(zip(colours, 0.18 * (np.arange(len(colours)) - (len(colours) - 1) / 2), strict=True))
    for axis, part in parts:
        for name, group in _groups(part, by):
            at = places.get_indexer(group[x]) + offsets[name]
            axis.vlines(at, group["low"], group["high"], color=colours[name], lw=1.2)
            axis.plot(at, group[y], "o", color=colours[name], markersize=4, label=_label(by, name))
            _mark_published(axis, at, group)
        slant = {"rotation": 35, "ha": "right"} if len(places) > 6 else {}
        axis.set_xticks(range(len(places)), [style.literal(place) for place in places], **slant)
        axis.axhline(level, color=style.BLACK, lw=0.8)
    _legend(figure)
    return figure
