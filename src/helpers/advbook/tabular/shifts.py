"""How far a valid row within a budget can move a regressor's prediction."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from advbook.core.checks import Flag, Fraction, Positive, checked
from advbook.tabular.attacks import attack, method_of
from advbook.tabular.criteria import Shift
from advbook.tabular.exact.bisection import Farthest
from advbook.tabular.proofs import solver_for
from advbook.tabular.schema.schema import Schema
from advbook.tabular.search.state import Method


@dataclass(frozen=True, repr=False, eq=False)
class LargestShifts:
    """Bounds on how far each row's prediction can be moved in one direction.

    Attributes:
        table: By row, its `prediction`, and the sizes `lower` and `upper`. Its example in `adversarial` moves the
            prediction by `lower`. No valid row within the budget moves it by more than `upper`, which is infinite
            where nothing was proved. All are NaN for a row that is not valid.
        adversarial: The rows with the largest shift found. A row with none is unchanged.
    """

    table: pd.DataFrame
    adversarial: pd.DataFrame

    def __repr__(self) -> str:
        return repr(self.table)


@checked
def largest_shifts(
    regressor: Any,
    rows: pd.DataFrame,
    schema: Schema,
    epsilon: Positive,
    *,
    direction: Literal["up", "down"],
    norm: str = "l2",
    method: str | Method = "auto",
    prove: Flag = False,
    seconds: Positive = 20,
    precision: Fraction = 0.01,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> LargestShifts:
    """Find how far a valid row within the budget `epsilon` can move the prediction for each of `rows`.

    It attacks each row with about a dozen amounts of `Shift`. The arguments are those of `attack`, and these:

    Args:
        direction: `"up"` or `"down"`.
        prove: Whether to bound the shift from above too, for a model that `prove` takes.
        seconds: The solver's time for one row at one amount.
        precision: A row is finished when a shift that is larger by this share was not reached.
    """
    shift = Shift(direction=direction)
    inner = solver_for(regressor, shift, norm, seconds, method) if prove else method_of(method)
    farthest = Farthest(inner, precision, prove)
    result = attack(
        regressor, rows, shift, schema, epsilon, method=farthest, norm=norm, seed=seed, device=device
    )
    found = result._findings
    lower = np.abs(np.nan_to_num(found.after - found.before))
    table = pd.DataFrame({"prediction": found.before, "lower": lower, "upper": found.bounds}, rows.index)
    table.loc[~found.correct] = np.nan
    return LargestShifts(table, result.adversarial(epsilon))
