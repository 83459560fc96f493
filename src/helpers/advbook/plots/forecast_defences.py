"""How much of a forecast attack's shift remains under limits, from a surrogate, and against defences."""

import pandas as pd
import seaborn.objects as so
from matplotlib.figure import Figure

from advbook.plots import canvas, style

_DEFENCES = {
    "none": (style.BLACK, "o"),
    "further training alone": (style.GREY, "o"),
    "adversarial training": (style.VERMILION, "s"),
    "stricter adversarial training": (style.ORANGE, "s"),
    "noise augmentation": (style.BLUE, "^"),
    "smoothing": (style.PURPLE, "D"),
    "noise, then smoothing": (style.GREEN, "D"),
}


def surviving(table: pd.DataFrame) -> Figure:
    """A bar for each `attacker`: its `share` of the first one's shift, in a panel for each kind of `data`."""
    plot = (
        canvas.plot(table.assign(first=~table["data"].duplicated()), x="share", y="attacker")
        .facet(row="data")
        .share(x=True, y=False)
        .add(so.Bar(alpha=1, edgewidth=0, width=0.65), color="first", legend=False)
        .add(so.Range(color=style.BLACK, linewidth=1.2), xmin="low", xmax="high")
        .scale(color={True: style.GREY, False: style.ATTACKED})
        .label(x="shift that is left (%)", y="")
    )
    bars = table["data"].value_counts()
    return canvas.draw(plot, len(bars) * (0.55 + 0.2 * bars.max()))


def trade_off(table: pd.DataFrame, target: tuple[float, float] | None = None) -> Figure:
    """Each `defence` at its `shift` and `CRPS`, in percent of the undefended model's. `target` shades a corner."""
    colours, markers = zip(*(_DEFENCES[name] for name in table["defence"].unique()), strict=True)
    plot = (
        canvas.plot(table, "data", x="shift", y="CRPS", color="defence")
        .share(y=False)
        .add(so.Range(linewidth=1), xmin="shift_low", xmax="shift_high", orient="y", legend=False)
        .add(so.Range(linewidth=1), ymin="CRPS_low", ymax="CRPS_high", legend=False)
        .add(so.Dot(edgewidth=1), marker="defence")
        .scale(color=list(colours), marker=list(markers))
        .label(x="shift that is left (%)", y="forecast error, CRPS (% of undefended)")
        .limit(x=(0, None))
    )
    figure = canvas.draw(plot, 3.8)
    if target:
        for axis in figure.axes:
            bottom = axis.get_ylim()[0]
            axis.fill_between([0, target[0]], bottom, target[1], **style.TARGET)
            axis.set_ylim(bottom=bottom)
    return canvas.legend_below(figure)
