"""Figures of the tabular attacks."""

import numpy as np
import pandas as pd
import seaborn.objects as so
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from advbook.plots import canvas, curves, style


def changes(table: pd.DataFrame) -> Figure:
    """A bar for each `feature`'s scaled `change`, with its values `before` and `after` beside it."""
    figure = canvas.blank(1.0 + 0.24 * len(table))
    axis = figure.add_subplot(xlabel="change, as a share of the feature's range")
    places, values = range(len(table)), table["before"] + " → " + table["after"]
    axis.barh(places, table["change"], color=style.ATTACKED, tick_label=table["feature"].map(style.literal))
    axis.axvline(0, color=style.BLACK, lw=0.8)
    axis.secondary_yaxis("right").set_yticks(places, values.map(style.literal))
    axis.invert_yaxis()
    return figure


def bars(table: pd.DataFrame) -> Figure:
    """`robust_accuracy` from `low` to `high`: a panel for each `data`, a group by `model` and a bar by `attack`."""
    plot = (
        canvas.plot(table, x="model", y="robust_accuracy", color="attack", group="attack")
        .facet(row="data")
        .add(canvas.BAR, so.Dodge(by=["group"]))
        .add(so.Range(color=style.BLACK, linewidth=0.7), so.Dodge(), color=None, **canvas.INTERVAL)
        .label(x="", y="robust accuracy (%)")
        .limit(y=(0, 100))
    )
    return canvas.legend_below(canvas.draw(plot, 2.9 * table["data"].nunique()))


def overlaps(*counts: pd.Series) -> Figure:
    """A Venn diagram for each Series of counts, whose index has a boolean level for each of three attacks."""
    figure = canvas.blank(3.4)
    axes = figure.subplots(1, len(counts), squeeze=False).flat
    centres = 0.55 * np.array([(-0.866, 0.5), (0.866, 0.5), (0, -1)])
    for axis, regions in zip(axes, counts, strict=True):
        for name, centre in zip(regions.index.names, centres, strict=True):
            axis.add_patch(Circle(centre, 1, fc=(style.COLOURS[name], 0.2), ec=style.COLOURS[name], lw=1.5))
            axis.text(*(centre * (2, 5.3) if centre[0] else centre * 3.15), name, ha="center", va="center")
        for members, count in regions.items():
            if any(members):
                place = centres[list(members)].sum(0) * (1.9 if sum(members) == 1 else 1.3)
                axis.text(*place, f"{count:,}", ha="center", va="center", fontsize=11)
        axis.set(xlim=(-1.7, 1.7), ylim=(-1.9, 1.6), aspect="equal")
        axis.set_axis_off()
    return figure


def leaderboard(table: pd.DataFrame) -> Figure:
    """For each `model`, an arrow from standard to adversarial `training`: `accuracy` and `robust_accuracy`."""
    adversarial = table["robust_accuracy"].where(table["training"] == "adversarial")
    plot = (
        canvas.plot(table.assign(adversarial=adversarial), "data", x="accuracy", y="robust_accuracy")
        .add(so.Range(color=style.GREY, linewidth=0.6), group=range(len(table)), **canvas.INTERVAL)
        .add(so.Dot(color="white", edgecolor=style.BLACK, edgewidth=1), marker="model")
        .add(so.Dot(color=style.BLACK), y="adversarial", marker="model", legend=False)
        .scale(marker=list("osD^vP")[: table["model"].nunique()])
        .label(x="accuracy on all test rows (%)", y="robust accuracy under auto (%)")
        .limit(y=(-3, 100))
    )
    figure = canvas.draw(plot, 3.6)
    for axis, (_, panel) in zip(figure.axes, table.groupby("data", sort=False), strict=True):
        for _, rows in panel.set_index("training").groupby("model"):
            start, end = rows.loc[["standard", "adversarial"], ["accuracy", "robust_accuracy"]].to_numpy()
            axis.annotate("", end, start, arrowprops={"arrowstyle": "->", "shrinkB": 5})
    return canvas.legend_below(figure)


def by_model(table: pd.DataFrame, norm: str) -> Figure:
    """`robust_accuracy` against `epsilon` for each `model` and `data`. A line with no `undecided` row is exact."""
    table = table.reset_index(drop=True)
    exact = table["undecided"].eq(0).groupby([table["data"], table["model"]]).transform("all")
    return curves.curves(
        table.assign(answer=np.where(exact, "exact", "upper bound")),
        "epsilon",
        "robust_accuracy",
        xlabel=f"budget ε ({norm}, in feature ranges)",
        ylabel="robust accuracy (%)",
        by="model",
        dashes="answer",
        panel="data",
        log="x",
    )
