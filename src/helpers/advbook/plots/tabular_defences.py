"""What a classifier's defences cost, and how its attacks compare with the exact solver."""

import pandas as pd
import seaborn.objects as so
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from advbook.plots import canvas, style

_TRAININGS = {"standard": style.BLACK, "unconstrained": style.BLUE, "valid": style.VERMILION}
_STATUSES = {
    "proved safe": style.BLUE,
    "undecided": style.ORANGE,
    "broken": style.ATTACKED,
    "misclassified": "#CCCCCC",
}
_BUDGET = "budget ε (L∞, in scales)"


def trade_off(table: pd.DataFrame, target: tuple[float, float] | None = None) -> Figure:
    """Each `defence` at its `accuracy` and its `robust_accuracy` under the most `effort`. A dash marks the least."""
    score, effort = table["robust_accuracy"], table["effort"]
    table = table.assign(most=score.where(effort == effort.max()), least=score.where(effort == effort.min()))
    plot = (
        canvas.plot(table, "data", x="accuracy", y="most", color="defence")
        .add(so.Range(linewidth=0.8), xmin="accuracy_low", xmax="accuracy_high", orient="y", legend=False)
        .add(so.Range(linewidth=0.8), **canvas.INTERVAL)
        .add(so.Dot(marker="_", pointsize=12, stroke=1), y="least", legend=False)
        .add(so.Dot(pointsize=5.5), marker="defence")
        .scale(color={name: _TRAININGS[name.split()[0]] for name in table["defence"]})
        .scale(marker={name: "D" if "class 1" in name else "o" for name in table["defence"]})
        .label(x="accuracy on all held-out rows (%)", y="robust accuracy (%)")
        .limit(y=(-3, 100))
    )
    figure = canvas.draw(plot)
    if target:
        for axis in figure.axes:
            left, right = axis.get_xlim()
            axis.fill_between([target[0], right], target[1], 100, **style.TARGET)
            axis.set_xlim(left, right)
    return canvas.legend_below(figure)


def split(table: pd.DataFrame) -> Figure:
    """For each `model` and `epsilon`, a stacked bar of the share of the rows that have each status."""
    keys = [name for name in ("model", "epsilon") if name in table]
    counts = table.drop_duplicates(keys).set_index(keys).rename(columns={"proved_safe": "proved safe"})
    counts = counts[list(_STATUSES)].rename_axis(columns="status")
    shares = (100 * counts.div(counts.sum(axis=1), axis=0)).stack().reset_index(name="share")
    plot = (
        canvas.plot(shares, "model", x=shares["epsilon"].map("{:g}".format), y="share", color="status")
        .add(canvas.BAR, so.Stack())
        .scale(color=_STATUSES)
        .label(x=_BUDGET, y="share of the rows (%)")
        .limit(y=(0, 100))
    )
    figure = canvas.legend_below(canvas.draw(plot))
    for bar in figure.findobj(Rectangle):  # orange is hard to tell from the vermilion next to it
        if same_color(bar.get_facecolor(), _STATUSES["undecided"]):
            bar.set_hatch("////")
    return figure


def found(table: pd.DataFrame) -> Figure:
    """For each `model` and `epsilon`, a bar for each `attack`: the share of the `broken` rows that it `found`."""
    table = table[table["broken"] > 0] if table["broken"].any() else table
    table = table.assign(share=100 * table["found"] / table["broken"])
    budgets = [f"{row.epsilon:g}\n(n = {row.broken})" for row in table.itertuples()]
    plot = (
        canvas.plot(table, "model", x=budgets, y="share", color="attack")
        .add(canvas.BAR, so.Dodge())
        .label(x=_BUDGET, y="breakable rows found (%)")
        .limit(y=(0, 102))
    )
    return canvas.legend_below(canvas.draw(plot))
