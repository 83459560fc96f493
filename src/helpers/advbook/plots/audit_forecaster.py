"""The figures of a forecaster's audit."""

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from advbook.core.numerals import number
from advbook.plots import canvas, style


def by_origin(windows: pd.DataFrame, threshold: float, ylabel: str, percent: bool) -> Figure:
    """A point for each window's `moved` at its `origin`, and a line at the `threshold`."""
    axis = (figure := canvas.blank(3.0)).add_subplot(xlabel="forecast origin", ylabel=ylabel)
    if dated := windows["origin"].dtype.kind == "M":
        windows = windows.assign(origin=windows["origin"].dt.tz_localize(None))
    for crossed, own in windows.groupby("crossed"):
        marker, colour, label = (
            ("x", style.ATTACKED, "crossed") if crossed else (".", style.CLEAN, "did not cross")
        )
        axis.plot(
            own["origin"], own["moved"], marker, color=colour, ms=4, label=label, rasterized=len(own) > 1000
        )
    axis.axhline(threshold, color=style.BLACK, lw=0.8, label="the threshold")
    axis.set_ylim(bottom=min(windows["moved"].min(), 0))
    if dated:
        axis.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    if percent:
        axis.yaxis.set_major_formatter(lambda share, _: f"{number(100 * share, 6)}%")
    return canvas.legend_below(figure)
