"""The default attack on classifiers that are flat, stepped, noisy or made of rules.

Each kind is four models: in L2 and in L-infinity, with and without limits. The attack gets no donors.
"""

import pytest

from classifier_gauntlet import KINDS, SETTINGS, gauntlet
from measuring import threads

ROWS = 120  # for each model


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_finds_what_the_judge_breaks(report, kind):
    with threads(1):
        count, found, false = gauntlet(kind, SETTINGS, seed=2, count=ROWS)
    report(f"{kind}: rows that the judge breaks, of {len(SETTINGS) * ROWS}", count)
    report(f"{kind}: those that the default finds, %", 100 * found / count, at_least=99)
    assert false == 0
