import numpy as np
import pandas as pd
import pytest
import scipy.stats

from advbook.audits.gate import decide, overlapping, paired, unpaired
from advbook.core.errors import InputError
from advbook.core.means import wilson


def test_an_interval_decides_only_on_one_side_of_the_threshold():
    intervals = (0.8, 0.9), (0.7, 0.79), (0.7, 0.9), (np.nan, np.nan)
    assert [decide(*ends, 0.8, "higher") for ends in intervals] == [True, False, None, None]
    assert [decide(*ends, 0.79, "lower") for ends in intervals] == [False, True, None, None]


def test_the_paired_interval_is_students_on_the_common_rows_in_any_order():
    old = pd.Series(np.random.default_rng(0).normal(size=30))
    new = old + np.random.default_rng(1).normal(0.3, 0.2, 30)
    found = paired(new[:25], old[5:][::-1], "lower")
    truth = scipy.stats.ttest_rel(new[5:25], old[5:25]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(truth) and found.pairs == 20
    assert found.worse and not paired(new, old, "higher").worse
    with pytest.raises(InputError, match="same rows"):
        paired(new[:5], old[5:], "lower")


def test_copies_within_a_cluster_add_no_evidence():
    change = pd.Series([0.1, -0.2, 0.5, 0.3])
    copies = pd.concat(dict.fromkeys(range(50), change), names=["series", "origin"])
    alone, clustered = paired(change, 0 * change, "lower"), paired(copies, 0 * copies, "lower", "origin")
    assert (clustered.low, clustered.high) == pytest.approx((alone.low, alone.high))


@pytest.mark.parametrize("lost", [0, 4, 5, 6, 20])
def test_few_changed_outcomes_are_judged_as_by_the_exact_sign_test(lost):
    found = paired(pd.Series(np.arange(400) >= lost), pd.Series(True, range(400)), "higher")
    assert found.worse == (2 * 0.5**lost < 0.05) and found.low < found.difference < found.high


def test_the_unpaired_interval_is_newcombes():
    """Newcombe (1998), example (a): 56 of 70 against 48 of 80."""
    found = unpaired((0.8, *wilson(56, 70)), (0.6, *wilson(48, 80)), "lower")
    assert (found.low, found.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert found.worse and found.pairs == 0


@pytest.mark.parametrize("shared", [0, 40, 80])
def test_the_interval_of_overlapping_samples_covers_the_truth(shared):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        draws = pd.Series(rng.random(160))
        found = overlapping(draws[:80] < 0.9, draws[80 - shared : 160 - shared] < 0.7, "higher")
        covered += found.low <= 0.2 <= found.high
    assert found.pairs == shared and 0.92 <= covered / 300 <= 0.99
