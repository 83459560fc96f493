"""The book's matplotlib settings, and each method's colour. Every page imports this, so it does without seaborn."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

# The colour-blind-safe palette of Okabe and Ito.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#777777", "#222222"
CLEAN, ATTACKED = BLUE, VERMILION

# The default attack is vermilion. Our forecast attacks have warm colours and the paper's have blue ones. Within each
# pair, the reparametrisation estimator has the darker colour.
COLOURS = {
    "clean": CLEAN,
    "attacked": ATTACKED,
    "auto": VERMILION,
    "projected, reparametrisation": VERMILION,
    "reparametrisation, variance reduced": VERMILION,
    "knows the future, reparametrisation": VERMILION,
    "projected, score": ORANGE,
    "score, with baseline": ORANGE,
    "knows the future, score": ORANGE,
    "paper, reparametrisation": BLUE,
    "reparametrisation, as published": BLUE,
    "paper, score": SKY,
    "score, as published": SKY,
    "does not know it, reparametrisation": GREEN,
    "exact": BLACK,
    "attack up": ATTACKED,
    "attack down": BLUE,
    "random noise": GREY,
    "LowProFool": GREY,
    "CPGD": SKY,
    "CAPGD": GREEN,
    "MOEVA": PURPLE,
    "CAA": ORANGE,
    "solver": BLACK,
    "TCN": SKY,
    "LSTM": BLUE,
    "probabilistic TCN": PURPLE,
    "probabilistic LSTM": GREEN,
    "seasonal naive": GREY,
    "AutoETS": SKY,
    "LightGBM": GREEN,
    "our DeepAR": BLUE,
    "Bolt tiny": ORANGE,
    "Bolt small": VERMILION,
    "Chronos-2": PURPLE,
    "hardened Bolt": ORANGE,
}

STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "lines.solid_capstyle": "butt",  # so that an error bar ends at its bounds
}
TARGET: dict[str, Any] = {"color": GREEN, "alpha": 0.12, "lw": 0, "label": "target"}  # a shaded region


def colours(names: Iterable[str]) -> dict[str, str]:
    """Each name's colour in `COLOURS`, or else a free one. Those that no forecast attack has are used first."""
    fixed = {name: COLOURS.get(name) for name in names}
    free = cycle(c for c in (GREEN, PURPLE, BLACK, GREY, SKY, ORANGE, BLUE) if c not in fixed.values())
    return {name: colour or next(free) for name, colour in fixed.items()}


def literal(text: object) -> str:
    """Escape a name, so that matplotlib does not read the text between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")
