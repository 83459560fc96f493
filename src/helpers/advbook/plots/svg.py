"""A figure as SVG, for a page and for a phone. Its text stays text, so the reader's fonts draw any script."""

import copy
import io
import math
import re
import textwrap
import unicodedata
import warnings

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogFormatter, ScalarFormatter

from advbook.core.numerals import number
from advbook.plots import style

PHONE = 3.7  # inches. On a screen of 390 pixels, text of 9 points is then 12 pixels high.
LETTERS, LINE = 13, 0.15  # letters in an inch of text, and inches in a line
MOST_LINES = 5
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def _width(text: str) -> int:
    """In Latin letters, of which a Chinese one or a capital takes about two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF" or letter.isupper()) for letter in text)


def _wrapped(text: str, inches: float) -> str:
    """`text` in lines that fit. Of a name that needs more than `MOST_LINES`, the middle is left out."""
    if is_math_text(text := _NOT_IN_XML.sub(" ", text)) or _width(text) <= LETTERS * inches:
        return text
    letters = max(4, int(LETTERS * inches * len(text) / _width(text)))
    lines = textwrap.wrap(text.replace(r"\$", "$").replace("_", "_ "), letters)
    if len(lines) > MOST_LINES:
        lines[MOST_LINES - 2 : -1] = ["…"]
    return style.literal("\n".join(lines).replace("_ ", "_"))


def _grid(panel: Axes) -> tuple[int, int]:
    place = panel.get_subplotspec()
    return place.get_geometry()[:2] if place else (1, 1)


def _stack(figure: Figure) -> None:
    """Put the panels under each other at a phone's width, each with its own labels."""
    (rows, columns), count = _grid(figure.axes[0]), len(figure.axes)
    figure.set_size_inches(PHONE, count * figure.get_figheight() / rows * (0.7 if columns > 1 else 1))
    grid = figure.add_gridspec(count)
    for place, panel in enumerate(figure.axes):
        panel.set_subplotspec(grid[place])
        panel.tick_params(labelleft=True, labelbottom=True)
        for axis in panel.xaxis, panel.yaxis:
            for text in axis.label, *axis.get_ticklabels():
                text.set_visible(True)


def _wrap_ticks(axis: Axis, inches: float) -> list[str]:
    names = [text.get_text() for text in axis.get_ticklabels()]
    if (wrapped := [_wrapped(name, inches) for name in names]) != names:
        axis.set_major_locator(FixedLocator(list(axis.get_ticklocs())))
        axis.set_ticklabels(wrapped)
    return wrapped


def _fit_ticks(axis: Axis, inches: float) -> None:
    """Wrap the names along the x axis, or keep only as many of its numbers as fit."""
    ticks, (left, right) = axis.get_ticklocs(), sorted(axis.get_view_interval())
    if isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator):
        _wrap_ticks(axis, inches / max(1, len(ticks)))
        return
    shown = [tick for tick in ticks if left <= tick <= right]
    letters = 2 + max(map(len, axis.get_major_formatter().format_ticks(shown)), default=0)
    if (step := math.ceil(len(shown) * letters / (LETTERS * inches))) > 1:
        axis.set_major_locator(FixedLocator(shown[::step]))


def _fit_panel(panel: Axes, width: float, height: float) -> float:
    """Write a panel's numbers out and wrap its text. Returns the further height that the text needs."""
    for axis in panel.xaxis, panel.yaxis:
        if isinstance(axis.get_major_formatter(), ScalarFormatter | LogFormatter):
            axis.set_major_formatter(lambda value, _: number(value, 8))
    names = _wrap_ticks(panel.yaxis, 0.42 * width)
    room = width - 0.5 - max(map(_width, "\n".join(names).split("\n"))) / LETTERS
    _fit_ticks(panel.xaxis, room)
    for text, inches in (panel.title, room), (panel.xaxis.label, room), (panel.yaxis.label, height - 0.6):
        text.set_text(_wrapped(text.get_text(), inches))
    breaks = max((name.count("\n") for name in names), default=0)
    for_names = max(0, len(names) * LINE * (1.3 + breaks) + 0.8 - height) if breaks else 0
    return for_names + LINE * (panel.get_title() + panel.get_xlabel()).count("\n")


def _fit_legend(figure: Figure) -> float:
    """Set the legend in as many columns as fit. Returns the height of its rows past the first."""
    if not figure.legends:
        return 0
    old, room = figure.legends.pop(), figure.get_figwidth() - 0.2
    names = [_wrapped(text.get_text(), room - 0.6) for text in old.texts]
    rows = math.ceil(len(names) / max(1, int(room / (0.55 + max(map(_width, names)) / LETTERS))))
    columns = math.ceil(len(names) / rows)
    figure.legend(old.legend_handles, names, loc="outside lower center", ncols=columns)  # type: ignore[call-overload]
    return LINE * (1.25 * (rows - 1) + "".join(names).count("\n"))


def svg(figure: Figure, phone: bool = False) -> str:
    """A copy of `figure` with numbers as people write them, and long names wrapped."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "advbook"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = copy.deepcopy(figure)
        if figure.axes:
            if phone:
                _stack(figure)
            rows, columns = _grid(figure.axes[0])
            width, height = figure.get_size_inches()
            extra = max(_fit_panel(panel, width / columns, height / rows) for panel in figure.axes)
            figure.set_figheight(height + rows * extra + _fit_legend(figure))
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()
