"""The front page's figure."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from advbook.plots import canvas, style
from advbook.plots.fans import Fans, draw


def _rate(axis: Axes, table: pd.DataFrame) -> None:
    axis.plot(table["epsilon"], table["rate"], "o-", color=style.ATTACKED, markersize=3)
    axis.fill_between(table["epsilon"], table["low"], table["high"], color=style.ATTACKED, alpha=0.15, lw=0)
    axis.set(xlabel="budget, ε", ylabel="%", ylim=(0, 104))


def what_breaks(
    price: Fans,
    load: Fans,
    risks: tuple[float, float],
    flips: pd.DataFrame,
    errors: pd.DataFrame,
    passes: pd.Series,
) -> Figure:
    """A row for each kind of model: one example on the left, and the attack's success rate on the right.

    `price` and `load` are a clean and an attacked forecast, and `risks` a loan's clean and attacked score. `flips`
    and `errors` have a `rate` by `epsilon`, from `low` to `high`. `passes` is by model. All are in percent.
    """
    figure = canvas.blank(5.85, canvas.NARROW)
    axes = figure.subplots(3, 2).ravel()
    draw(axes[0], price, past=7)
    axes[0].set(title="One stock", xlabel="trading days from now", ylabel="% from today's price")
    _rate(axes[1], flips)
    axes[1].set(title="Trading decisions changed")
    canvas.logarithmic(axes[1], "x")

    draw(axes[2], load, past=48)
    axes[2].set(title="One day's demand", xlabel="hours from now", ylabel="MW")
    _rate(axes[3], errors)
    axes[3].set(title="Forecasts cut by a fifth")

    bars = axes[4].bar(["refused", "approved"], risks, 0.6, color=[style.CLEAN, style.ATTACKED])
    axes[4].bar_label(bars, fmt="{:.0f}", label_type="center", color="white", weight="bold")
    axes[4].axhline(50, color=style.GREY, lw=0.8, ls="--")
    axes[4].set(title="One bad loan", ylabel="risk score (%)", ylim=(0, 100))
    bars = axes[5].barh(range(len(passes)), passes, color=style.ATTACKED)
    axes[5].bar_label(
        bars, [f"{name}: {rate:.0f}" for name, rate in passes.items()], label_type="center", color="white"
    )
    axes[5].set(
        title="Phishing let through", xlabel="% of what each network caught", xlim=(0, 100), yticks=[]
    )
    for axis in axes[4:]:
        axis.grid(visible=False)
    return canvas.legend_below(figure)
