"""Figures from the stored tables, in the form that `verdicts` judges: a value with `low` and `high`."""

import numpy as np
import pandas as pd

from advbook.studies import results


def select(table: str | pd.DataFrame, label: str = "", /, **wanted: object) -> pd.DataFrame:
    """The rows with the `wanted` values, or one of a list of them. `label` is a template for their `cell`."""
    table = results.read(table) if isinstance(table, str) else table
    for column, value in wanted.items():
        table = table[table[column].isin(value if isinstance(value, list) else [value])]
    return table.assign(cell=[label.format(**row) for row in table.to_dict("records")])


def negated(leads: pd.DataFrame) -> pd.DataFrame:
    """The leads the other way round."""
    return leads.assign(lead=-leads["lead"], low=-leads["high"], high=-leads["low"])


def paired(
    leads: str | pd.DataFrame, first: object, second: object, label: str = "", /, **wanted: object
) -> pd.DataFrame:
    """The paired lead of `first` over `second`, in whichever order the table has the two."""
    table = select(leads, label, **wanted).astype({"first": str, "second": str})
    ahead, behind = (
        table[(table["first"] == str(a)) & (table["second"] == str(b))]
        for a, b in ((first, second), (second, first))
    )
    return ahead if len(ahead) else negated(behind)


def unpaired(first: pd.DataFrame, second: pd.DataFrame, value: str) -> pd.DataFrame:
    """The difference of two figures that were not paired, with the errors added in quadrature."""
    (a, a_error), (b, b_error) = (
        (rows[value].to_numpy(), (rows["high"] - rows["low"]).to_numpy() / 2) for rows in (first, second)
    )
    error = np.hypot(a_error, b_error)
    return pd.DataFrame({"cell": first["cell"], "lead": a - b, "low": a - b - error, "high": a - b + error})


def exact(value: float, stated: float) -> pd.DataFrame:
    """A `value` with no interval, beside the `stated` one."""
    return pd.DataFrame({"value": [value], "low": value, "high": value, "published": stated})


def crossing(curve: pd.DataFrame, value: str, level: float) -> pd.DataFrame:
    """The least `epsilon` at which the `value`, and each end of its interval, falls to `level`, interpolated."""
    curve, found = curve.sort_values("epsilon"), {}
    for column in (value, "low", "high"):
        above, budgets = curve[column].to_numpy() - level, curve["epsilon"].to_numpy()
        place = int((above <= 0).argmax())
        pair = [place, max(place - 1, 0)]
        found[column] = np.interp(0, above[pair], budgets[pair]) if above[place] <= 0 else np.inf
    return pd.DataFrame([found])
