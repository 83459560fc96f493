"""Numbers as people write them: 1,500 and 3.7%."""

import math
from collections.abc import Callable

import numpy as np

MISSING = "–"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_DIGITS = 18  # enough to tell any two floats apart


def number(value: float, digits: int = 3) -> str:
    """`value` to `digits` significant digits, or to a whole number if that has more: 1,234, 12.3, 0.0000123.

    Only what is below 10⁻⁹ or above 10¹⁵ has a power of ten.
    """
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else "-∞" if value < 0 else "∞"
    if value == 0:
        return "0"
    mantissa, power = f"{value:.{digits - 1}e}".split("e")
    if not -9 <= int(power) < 15:
        return f"{number(float(mantissa), digits)} × 10{str(int(power)).translate(_SUPERSCRIPTS)}"
    text = f"{value:,.{max(0, digits - 1 - int(power))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(share: float, digits: int = 3) -> str:
    """A share in per cent, with a digit fewer below 10%: 45.3%, 3.7%, 0.25%. Only a share of 1 reads 100%."""
    if not math.isfinite(share):
        return number(share)
    value = 100 * share
    return apart(value, 100, digits=max(1, digits - (abs(value) < 10)))[0] + "%"


def apart(
    value: float, threshold: float, write: Callable[[float, int], str] = number, digits: int = 3
) -> tuple[str, str]:
    """A figure and its threshold as `write` gives them, with digits added until they read differently.

    They read the same only if they are equal, but for rounding error.
    """
    equal = np.isclose(value, threshold, rtol=1e-13, atol=0)
    while digits < _MOST_DIGITS and not equal and write(value, digits) == write(threshold, digits):
        digits += 1
    return write(value, digits), write(threshold, digits)


def interval(low: float, high: float, write: Callable[[float, int], str] = number) -> str:
    """Such as "3.1% to 4.4%"."""
    return " to ".join(apart(low, high, write))
