"""Figures of a classifier's audit."""

import pandas as pd
import seaborn.objects as so
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from advbook.plots import canvas, style


def robustness(
    overall: pd.DataFrame,
    by_class: pd.DataFrame,
    budget: float,
    threshold: float | None,
    ylabel: str = "robust accuracy",
) -> Figure:
    """`robust_accuracy` against `epsilon`, from `low` to `high`: of all rows, and of the weakest of several classes."""
    weakest = by_class[by_class["epsilon"] == budget].nsmallest(5, "robust_accuracy")["class"]
    lines = [overall.assign(panel="All attacked rows", line="all rows")]
    for name in weakest if len(weakest) > 1 else ():
        label = f"class {style.literal(name)}"
        lines.append(by_class[by_class["class"] == name].assign(panel="By true class", line=label))
    colours = [style.ATTACKED, style.BLUE, style.GREEN, style.PURPLE, style.ORANGE, style.SKY]
    plot = (
        canvas.plot(pd.concat(lines), "panel", x="epsilon", y="robust_accuracy", color="line")
        .add(so.Line(marker="o", pointsize=3))
        .add(canvas.BAND, **canvas.INTERVAL)
        .scale(color=colours[: len(lines)], y=so.Continuous().label(like="{x:.0%}"))
        .label(x="budget ε (in scales)", y=ylabel)
        .limit(y=(-0.02, 1.02))
    )
    figure = canvas.draw(plot, 3.4)
    for axis in figure.axes:
        axis.axvline(budget, color=style.GREY, ls=":", label="the verdict's budget")
    if threshold is not None:
        figure.axes[0].axhline(threshold, color=style.BLACK, lw=0.8, ls="--", label="your threshold")
    return canvas.legend_below(figure)


def features(table: pd.DataFrame) -> Figure:
    """A bar for each `feature`'s `share`."""
    figure = canvas.blank(1.0 + 0.24 * max(len(table), 2))
    axis = figure.add_subplot(xlabel="mean share of an example's effect on the model")
    axis.barh(range(len(table)), table["share"].astype(float), color=style.ATTACKED)
    axis.set_yticks(range(len(table)), map(style.literal, table["feature"]))
    axis.invert_yaxis()
    axis.grid(visible=False, axis="y")
    axis.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if table.empty:
        axis.set_xlim(0, 1)
        axis.text(0.5, 0.5, "No row was broken within the budget.", ha="center", transform=axis.transAxes)
    return figure
