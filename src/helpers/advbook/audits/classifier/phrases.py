"""Phrases that a classifier's verdict and its advice share."""

from advbook.core.numerals import number


def listed(names: list[str], joint: str = "and") -> str:
    """Such as "a, b and c"."""
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def points(difference: float, digits: int = 3) -> str:
    """A difference of two shares in percentage points, with a digit fewer than the shares."""
    text = number(round(100 * difference, 10), digits - 1)
    return f"{text} point{'s' * (text.lstrip('-') != '1')}"
