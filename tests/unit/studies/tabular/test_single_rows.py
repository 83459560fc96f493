import numpy as np
import pandas as pd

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
