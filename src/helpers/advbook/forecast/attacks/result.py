"""What a forecast attack returns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.budgets import budget_position
from advbook.core.errors import InputError
from advbook.forecast.inputs.windows import locate_times
from advbook.forecast.threats.threat_model import ThreatModel


@dataclass(frozen=True, eq=False)
class AttackResult:
    """What `attack` returns. Every figure was measured again, on samples that the search never saw.

    Attributes:
        table: a row for each `series`, `origin` and `epsilon`. `norm` is the size of the change that was made,
            in the budget's units. `clean` and `attacked` are the statistic's expectations, in its own units.
            `shift` is the second less the first, with a 95% interval from `shift_low` to `shift_high`.
            `responded` is False where no query moved the window's forecast at all, and then there is no interval.
        epsilons: the budgets, in rising order.
    """

    table: pd.DataFrame
    epsilons: tuple[float, ...]
    _threat: ThreatModel = field(repr=False)
    _deltas: np.ndarray = field(repr=False)
    _order: pd.Index = field(repr=False)

    def adversarial(self, epsilon: float, origin: Any = None) -> pd.DataFrame:
        """The whole history with the attack of budget `epsilon` in it, as a float64 DataFrame of times by series.

        Windows of different origins overlap, so with several origins, name one.
        """
        history = (windows := self._threat.windows).history
        ends = np.unique(windows.ends if origin is None else locate_times(history.times, origin))
        rows = np.flatnonzero(windows.ends == ends[0])
        if len(ends) > 1 or not len(rows):
            raise InputError("Give origin= one of the origins that were attacked: each has its own history.")
        values, (times, columns, attacked) = history.values.copy(), self._cells(epsilon, rows)[1:]
        values[times, columns] = attacked
        return pd.DataFrame(values, history.times, history.series).reindex(self._order)

    def changes(self, epsilon: float) -> pd.DataFrame:
        """Every reading of every window: its `series`, `origin` and `time`, and its `clean` and `attacked` value."""
        history = self._threat.windows.history
        rows, times, columns, attacked = self._cells(epsilon, np.arange(len(self._threat.windows)))
        labels = self._threat.windows.labels.iloc[rows].reset_index(drop=True)
        return labels.assign(
            time=history.times[times], clean=history.values[times, columns], attacked=attacked
        )

    def _cells(self, epsilon: float, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each reading of some windows: the window, its row and column in the history, and its attacked value."""
        windows = (threat := self._threat[rows]).windows
        attacked = threat.apply(self._deltas[budget_position(epsilon, self.epsilons), rows])
        which, lag = np.nonzero(~np.isnan(attacked))
        return rows[which], windows.span()[which, lag], windows.columns[which], attacked[which, lag]

    def perturbation(self, epsilon: float) -> pd.DataFrame:
        """The change in the budget's units: a row for each window and a column for each lag, 0 last."""
        deltas = self._deltas[budget_position(epsilon, self.epsilons)]
        return pd.DataFrame(deltas.astype(float), self._threat.windows.index, self._threat.windows.lags)


def merged(result: AttackResult, other: AttackResult, sign: float, supersedes: bool = False) -> AttackResult:
    """`result` with each perturbation of `other` that moves the statistic further in the direction `sign`.

    `other` may have fewer windows and budgets. Its shift must lead by more than the sampling error. If `other`
    `supersedes`, as a harder attack on more samples does, then at its own budgets it need only not trail by that.
    """
    table, deltas, count = result.table.copy(), result._deltas.copy(), len(result.epsilons)
    ours, theirs = (pd.MultiIndex.from_frame(one._threat.windows.labels) for one in (result, other))
    rows = ours.get_indexer(theirs)
    figures = ["norm", "clean", "attacked", "shift", "shift_low", "shift_high"]
    for place, epsilon in enumerate(other.epsilons):
        new = other.table.iloc[place :: len(other.epsilons)]
        for position in range(budget_position(epsilon, result.epsilons), count):
            old = table.iloc[rows * count + position]
            lead = sign * (new["shift"].to_numpy() - old["shift"].to_numpy())
            error = np.hypot(*((one["shift_high"] - one["shift"]).fillna(0).to_numpy() for one in (new, old)))
            preferred = supersedes & (result.epsilons[position] == epsilon) & (new["norm"].to_numpy() > 0)
            won = lead > np.where(preferred, -error, error)
            table.loc[old.index[won], figures] = new[figures].to_numpy()[won]
            deltas[position, rows[won]] = other._deltas[place, won]
    table["responded"] |= (table["shift"] != 0).to_numpy().reshape(-1, count).any(1).repeat(count)
    return replace(result, table=table, _deltas=deltas)
