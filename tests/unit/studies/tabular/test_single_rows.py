import numpy as np
import pandas as pd

from advbook.core.means import with_interval
from advbook.plots.slider import slider
from advbook.studies.prices.periods import periods
from advbook.studies.run import Run
from advbook.studies.tabular import single_rows
from advbook.studies.tabular.cases import cases


def test_each_position_of_the_loans_slider_is_a_valid_row_within_its_budget():
    (loans,) = cases(Run())
    model, schema, budgets = loans.model("MLP"), loans.schema, [0, 0.03, 0.25]
    valid = loans.victims[~schema.violations(loans.victims).any(axis=1)]
    row = valid.index[model.predict_proba(valid)[:, 1].argmax()]
    versions = single_rows.least_risk(loans, model, row, budgets)

    assert not schema.violations(versions).any(axis=None)
    x = schema.encode(pd.concat([valid.loc[[row]], versions])).double()
    sizes = ((x[1:] - x[0]) / schema.layout(x.device).scale).norm(dim=1).numpy()
    assert (sizes <= np.array(budgets) + 1e-6).all()
    assert (np.diff(model.predict_proba(versions)[:, 1]) < 0).all()
    tables = single_rows.side_by_side(loans, versions)
    assert (tables[0]["changed to"] == "").all() and (tables[0.25]["changed to"] != "").any()


def test_a_slider_keeps_text_as_text():
    markup = slider({0: pd.DataFrame({"<i>": ["<i>"]})}, {0: "<i>"}, start=0, caption="<i>").data
    assert "<i>" not in markup and markup.count("&lt;i&gt;") == 4


def test_a_mean_of_one_unit_is_written_without_an_interval():
    table = pd.DataFrame({"mean": [1, 2], "low": [0, np.nan], "high": [3, np.nan]})
    assert with_interval(table, "mean") == ["1.0 (0.0 to 3.0)", "2.0"]


def test_a_year_that_is_named_twice_counts_once():
    assert [period.year for period in periods(Run(), [1997, 1993, 1997])] == [1997, 1993]
