import pytest
from scipy.stats import binomtest

from advbook.core.means import wilson


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (0, 40), (7, 40), (40, 40), (999, 1000)])
def test_the_wilson_interval_is_scipys(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson(successes, trials) == pytest.approx(tuple(expected), abs=1e-12)
