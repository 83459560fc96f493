"""The trees' study, against a scan of the one feature that may move."""

import numpy as np
import pandas as pd
import pytest

from advbook.studies.run import Run
from advbook.studies.tabular import boosted
from advbook.studies.tabular.cases import cases

COUNT = 40


@pytest.fixture(scope="module")
def loans():
    return cases(Run(device="cpu"))[0]


def test_the_limits_leave_the_defined_features_to_their_formulas(loans):
    free, income, every, only = (schema.features for schema in boosted.limited(loans.schema).values())
    assert free == loans.schema.features
    assert {name: f.max_share for name, f in income.items() if f.limited} == {"annual_inc": 0.2}
    defined = {"installment", "ratio_loan_amnt_annual_inc"}
    assert {name for name, f in every.items() if f.mutable and not f.limited} == defined | {"emp_length"}
    assert {name for name, f in only.items() if f.mutable} == defined | {"annual_inc"}


def test_the_counts_under_a_limit_are_those_of_a_scan_of_the_income(loans):
    rows, shares = loans.victims.head(COUNT), np.r_[1, np.linspace(0.8, 1.2, 401)]
    scan = rows.loc[rows.index.repeat(len(shares))]
    scan = scan.assign(annual_inc=scan["annual_inc"] * np.tile(shares, COUNT))
    scan = scan.assign(ratio_loan_amnt_annual_inc=scan["loan_amnt"] / scan["annual_inc"])
    refused = boosted.fit(loans).predict(scan).reshape(COUNT, -1) == 1
    wrong, safe = (~refused[:, 0]).sum(), refused.all(1).sum()
    assert 0 < safe < COUNT - wrong

    schema = boosted.limited(loans.schema)["only income, within 20%"]
    line = boosted.decided(loans, [boosted.TREES], [0.5], "l2", COUNT, schema).squeeze()
    assert line[["misclassified", "proved_safe", "undecided"]].tolist() == [wrong, safe, 0]
    assert line["robust_accuracy"] == pytest.approx(100 * safe / COUNT)


@pytest.mark.parametrize("model", ["MLP", boosted.TREES])
def test_a_row_that_only_survives_an_attack_is_undecided(loans, model, monkeypatch):
    monkeypatch.setattr(boosted, "provable", lambda: False)
    line = boosted.decided(loans, [model], [0.001], "l2", 4).squeeze()
    assert line["proved_safe"] == 0 < line["undecided"]
    assert line["robust_accuracy"] == 25 * line["undecided"]


def test_the_overturned_share_leaves_out_rows_that_were_wrong_already():
    line = boosted.overturned(pd.DataFrame({"victims": [10], "misclassified": 6, "broken": 4})).squeeze()
    assert line[["overturned", "low", "high"]].tolist() == pytest.approx(
        [100, 400 / (4 + 1.96**2), 100], abs=0.01
    )
