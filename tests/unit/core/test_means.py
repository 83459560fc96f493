import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import binomtest

from advbook.core.means import bootstrap, leads, mean_and_interval, wilson, with_interval


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (0, 40), (7, 40), (40, 40), (999, 1000)])
def test_the_wilson_interval_is_scipys(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson(successes, trials) == pytest.approx(tuple(expected), abs=1e-12)


def test_a_mean_of_one_unit_is_written_without_an_interval():
    table = pd.DataFrame({"mean": [1, 2], "low": [0, np.nan], "high": [3, np.nan]})
    assert with_interval(table, "mean") == ["1.0 (0.0 to 3.0)", "2.0"]


def test_the_interval_over_clusters_is_students_and_ignores_copies():
    values = np.random.default_rng(0).normal(size=9)
    frame = pd.DataFrame({"group": "a", "day": np.repeat(range(9), 4), "x": np.repeat(values, 4)})
    found = mean_and_interval(frame, ["group"], "x", "day").iloc[0]
    assert (found["low"], found["high"]) == pytest.approx(
        stats.t.interval(0.95, 8, values.mean(), stats.sem(values))
    )


def test_a_lead_has_the_interval_of_a_paired_t_test():
    first, noise = np.random.default_rng(0).normal(size=(2, 9))
    frame = pd.DataFrame({"a": first, "b": first + 0.1 * noise}).reset_index().melt("index")
    found = leads(frame, [], "variable", "value", "index").iloc[0]
    assert (found["first"], found["second"]) == ("a", "b")
    truth = stats.ttest_rel(first, first + 0.1 * noise).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx(truth)


def test_the_bootstrap_draws_whole_units():
    values = np.random.default_rng(0).normal(size=200)
    copies = np.repeat(values, 9)
    mean, low, high = bootstrap(lambda rows: copies[rows].mean(), np.repeat(range(200), 9))
    assert mean == pytest.approx(values.mean())
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.15)
