import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from advbook.core.numerals import apart, interval, number, percent


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1500, "1,500"),
        (-1234567.8, "-1,234,568"),
        (999.7, "1,000"),
        (12.345, "12.3"),
        (0.5, "0.5"),
        (1.234e-5, "0.0000123"),
        (-0.0, "0"),
        (2.5e-12, "2.5 × 10⁻¹²"),
        (math.inf, "∞"),
        (math.nan, "–"),
    ],
)
def test_a_number_reads_as_people_write_it(value, text):
    assert number(value) == text


def test_a_share_reads_in_per_cent_and_only_all_is_100():
    shares = 0.0372, 0.453, 0.00253, 0.8, 15, 0, 1, 0.99996
    assert " ".join(map(percent, shares)) == "3.7% 45.3% 0.25% 80% 1,500% 0% 100% 99.996%"


def test_a_figure_gets_digits_until_it_differs_from_its_threshold():
    assert apart(0.79996, 0.8, percent) == ("79.996%", "80%")
    assert apart(1500.2, 1500) == ("1,500.2", "1,500")
    assert apart(0.1 + 0.2, 0.3) == ("0.3", "0.3")
    assert interval(0.031, 0.044, percent) == "3.1% to 4.4%"


@given(st.floats(1e-6, 1e6), st.floats(1e-11, 1), st.sampled_from([number, percent]))
def test_a_larger_figure_reads_larger(threshold, excess, write):
    texts = apart(threshold * (1 + excess), threshold, write)
    larger, smaller = (float(text.replace(",", "").rstrip("%")) for text in texts)
    assert larger > smaller
