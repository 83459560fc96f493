"""Fan charts: histories with their forecasts, from the tables of `studies.examples.fan`."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from advbook.plots import canvas, style

Fans = Mapping[str, pd.DataFrame]


def draw(axis: Axes, named: Fans, past: int) -> None:
    """Each history's last `past` steps and its forecast. A band holds 50% of the paths, and a lone forecast's 90%."""
    bands = [("q25", "q75"), ("q5", "q95")][: 2 if len(named) == 1 else 1]
    for name, whole in named.items():
        fan, colour = whole.loc[-past:], style.COLOURS.get(name, style.CLEAN)
        axis.plot(fan.index, fan["value"], color=colour, lw=1.2, label=style.literal(name))
        axis.plot(fan.index, fan["mean"], color=colour, lw=1.8)
        for low, high in bands if "q25" in fan else ():
            axis.fill_between(fan.index, fan[low], fan[high], color=colour, alpha=0.15, lw=0)
    axis.axvline(0, color=style.GREY, lw=0.8, ls="--")


def fans(
    panels: Mapping[str, Fans], *, past: int, xlabel: str, ylabel: str, truth: pd.Series | None = None
) -> Figure:
    """`draw`, in a panel for each title. `truth` is by step."""
    rows = (len(panels) + 1) // 2
    figure = canvas.blank(3.2 if rows == 1 else 2.6 * rows)
    for place, (title, named) in enumerate(panels.items(), 1):
        axis = figure.add_subplot(rows, min(len(panels), 2), place)
        draw(axis, named, past)
        if truth is not None:
            axis.plot(truth.index, truth, ".", color=style.BLACK, label="what happened")
        axis.set(title=style.literal(title), xlabel=xlabel, ylabel=ylabel)
    return canvas.legend_below(figure)


def by_budget(pairs: Mapping[float, Fans], *, past: int, **labels: str) -> dict[float, Figure]:
    """A figure for each budget, all on the same axes. `labels` are `title`, `xlabel` and `ylabel`."""
    figures = {}
    for budget, named in pairs.items():
        figure = canvas.blank(3.0, canvas.NARROW)
        draw(
            figure.add_subplot(**{which: style.literal(text) for which, text in labels.items()}), named, past
        )
        figures[budget] = canvas.legend_below(figure)
    lows, highs = zip(*(figure.axes[0].get_ylim() for figure in figures.values()), strict=True)
    for figure in figures.values():
        figure.axes[0].set_ylim(min(lows), max(highs))
    return figures
