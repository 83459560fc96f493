"""Forecasters compared: error against the worst shift, and how attacks transfer between them."""

from itertools import cycle

import pandas as pd
import seaborn as sns
import seaborn.objects as so
from matplotlib.figure import Figure

from advbook.plots import canvas, style


def standings(table: pd.DataFrame, references: pd.DataFrame) -> Figure:
    """Each `model` at its `shift` and `error`, in a panel for each `data`. `references` has lines by `data`."""
    bottom = min(references.min(axis=None), table["shift"].min()) / 1.5  # an interval may reach below zero
    table = table.assign(model=canvas.labels(table, "model"), shift_low=table["shift_low"].clip(lower=bottom))
    plot = (
        canvas.plot(table, "data", x="shift", y="error", color="model")
        .share(x=True, y=False)
        .add(so.Range(linewidth=1), xmin="shift_low", xmax="shift_high", orient="y", legend=False)
        .add(so.Range(linewidth=1), ymin="error_low", ymax="error_high", legend=False)
        .add(so.Dot(edgewidth=1), marker="model")
        .scale(marker=dict(zip(table["model"].unique(), cycle("osD^v<>PX*"))))
        .label(x="worst shift (standard deviations)", y="error (% of seasonal naive)")
    )
    figure = canvas.draw(plot, 4)
    for axis, data in zip(figure.axes, table["data"].unique(), strict=True):
        for (name, shift), dashes in zip(references.loc[data].items(), cycle(("--", ":"))):
            axis.axvline(shift, color=style.GREY, lw=1, ls=dashes, label=name, zorder=0)
        axis.set_xlim(left=bottom)
        canvas.logarithmic(axis, "x")
    return canvas.legend_below(figure)


def transfers(table: pd.DataFrame) -> Figure:
    """The `share` of each `victim`'s own shift that the attack on each `surrogate` gives it."""
    names, figure = table["victim"].unique(), canvas.blank(1 + 0.35 * table["victim"].nunique())
    shares = table.pivot(index="surrogate", columns="victim", values="share").loc[names, names]
    axis = figure.add_subplot()
    sns.heatmap(
        shares.round() + 0, vmin=0, vmax=100, cmap="Oranges", annot=True, fmt=".0f", cbar=False, ax=axis
    )
    axis.set(xlabel="shown to (% of the shift of its own attack)", ylabel="found on")
    axis.grid(visible=False)
    axis.tick_params(length=0)
    axis.set_yticks(axis.get_yticks(), names, rotation=0)
    axis.set_xticks(axis.get_xticks(), [name.replace(" ", "\n") for name in names], rotation=0)
    return figure
