"""The studies' counting, on outcomes small enough to count by eye."""

import pandas as pd
import pytest

from advbook.studies.run import Run
from advbook.studies.tabular import comparisons
from advbook.studies.tabular.cases import cases
from advbook.studies.tabular.single_rows import example

STANDING = {"clean": "01111", "LowProFool": "01111", "CPGD": "01101", "CAPGD": "00011", "MOEVA": "00101"}
OUTCOMES = pd.DataFrame(
    {
        name: [mark == "1" for mark in marks]
        for name, marks in (STANDING | {"CAA": "00001", "auto": "00000"}).items()
    }
).assign(data="data", model="model", epsilon=0.5)


def test_the_summary_has_shares_wilson_intervals_and_misses():
    table = comparisons.summary(OUTCOMES).set_index("attack")
    assert table["robust_accuracy"].tolist() == [80, 80, 60, 40, 40, 20, 0]
    assert table.loc["auto", "high"] == pytest.approx(100 * 1.96**2 / (5 + 1.96**2), abs=0.01)
    assert table["missed_by_capgd"].tolist() == [0, 0, 1, 0, 1, 1, 2]


def test_the_overlap_leaves_out_rows_that_were_wrong_already():
    counts = comparisons.overlap(OUTCOMES, ["CAPGD", "MOEVA", "auto"])
    assert len(counts) == 8
    assert counts[counts > 0].to_dict() == {(a, b, True): 1 for a in (False, True) for b in (False, True)}


def test_the_example_is_a_held_out_bad_loan_whose_changes_add_up():
    (case,) = cases(Run(device="cpu"))
    assert case.victims.index.intersection(case.training[0].index).empty
    assert case.data.labels[case.victims.index].eq(1).all()
    changes, loan = example(case, case.model("MLP"), [0.25])
    assert loan["before"] > 0.5 >= loan["after"]
    assert (changes["change"] ** 2).sum() ** 0.5 == pytest.approx(loan["norm"])
