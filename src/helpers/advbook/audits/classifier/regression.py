"""What only a regressor's audit needs: its parameters, and how far its predictions can be moved."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor

from advbook import tabular
from advbook.audits.classifier.trial import Trial
from advbook.core.errors import InputError
from advbook.tabular.search.state import Search

ROWS, PRECISION = 10, 0.1  # of `largest_shifts`, which attacks each row about ten times in each direction


def shift_of(by: float | None, share: float | None, direction: Any, **others: Any) -> tabular.Shift | None:
    """The move that breaks a row, or None for a classifier. `others` are the parameters that need classes."""
    if by is None and share is None:
        if direction == "either":
            raise InputError(
                "direction is either, which is for a regressor: set shift, or choose up or down."
            )
        return None
    if share is not None and share > 1:
        raise InputError(f"shift_share must be a share from 0 to 1, such as 0.1 for 10%, not {share:g}.")
    if given := [name for name, value in others.items() if value is not None]:
        raise InputError(
            f"{given[0]} is for a classifier, and a shift for a regressor. Leave it out. A regressor's gate is "
            "max_share, the largest share of the predictions that may be moved."
        )
    return tabular.Shift(by or 0, share or 0, direction or "either")


@dataclass(frozen=True)
class _Known:
    """As a method of attack: offers each of the encoded rows `clean` its example among `points`."""

    needs_gradients: ClassVar[bool] = False
    clean: Tensor
    points: Tensor

    def run(self, search: Search) -> None:
        same = torch.isclose(search.clean.cpu()[:, None], self.clean, rtol=0, atol=0, equal_nan=True).all(-1)
        owners, which = same.nonzero().T
        search.offer(owners.to(search.clean.device), self.points[which].to(search.clean))


def largest_shifts(trial: Trial) -> pd.DataFrame:
    """By `direction` and `row`, for the first attacked rows: the `prediction`, and bounds on its largest move.

    An example moves it by `lower`, and none can by more than `upper`. The examples count in `trial` too.
    """
    plan, schema, tables = trial.plan, trial.dataset.schema, {}
    rows = trial.dataset.rows.loc[trial.labels.index[: min(ROWS, trial.sampled)]]
    clean = schema.encode(rows, torch.float64)
    known = schema.encode(trial.result.adversarial(plan.budget).loc[rows.index], torch.float64)
    moves = trial.victim.predict(known.to(trial.victim.device)).cpu().numpy() - trial.labels.loc[rows.index]
    options: dict[str, Any] = {"norm": plan.norm, "seed": plan.seed, "device": plan.device}
    options |= {"method": trial.method, "precision": PRECISION}
    for direction, sign in {"up": 1, "down": -1}.items():
        if plan.direction in (direction, "either"):
            way: Any = direction
            found = tabular.largest_shifts(trial.subject, rows, schema, plan.budget, direction=way, **options)
            tables[direction] = found.table.assign(lower=found.table["lower"].clip(lower=sign * moves))
            trial.attack_with(_Known(clean, schema.encode(found.adversarial, torch.float64)), rows.index)
    return pd.concat(tables, names=["direction", "row"]).reset_index()
