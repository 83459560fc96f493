"""What a forecast attack returns."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.budgets import budget_position
from advbook.core.errors import InputError
from advbook.forecast.inputs.windows import HISTORY, Windows, locate_times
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

    def adversarial(
        self, epsilon: float, origin: Any = None, covariate: Hashable = None, series: Hashable = None
    ) -> pd.DataFrame:
        """The whole history with the attack of budget `epsilon` in it, as a float64 DataFrame of times by series.

        Args:
            origin: windows of different origins overlap, so with several origins, name one.
            covariate: return this covariate in place of the history. For a joint model it is one Series.
            series: only the attack on this series' forecast. A joint model's attacks on several would disturb
                each other, so name one.
        """
        history = (windows := self._threat.windows).history
        if covariate is not None and covariate not in (names := list(windows.channels)[windows.joint :]):
            raise InputError(f"covariate must be one of {names}, not {covariate!r}.")
        ends = np.unique(windows.ends if origin is None else locate_times(history.times, origin))
        chosen = windows.ends == ends[0]
        if len(ends) > 1 or not chosen.any():
            raise InputError("Give origin= one of the origins that were attacked: each has its own history.")
        rows = np.flatnonzero(chosen & (series is None or windows.labels["series"].eq(series).to_numpy()))
        if not len(rows) or (windows.joint and len(rows) > 1):
            raise InputError(
                "Give series= one of the series whose forecast was attacked: each has its own history."
            )
        table = windows.input(HISTORY if covariate is None else covariate).history
        values = table.values.copy()
        for _, held, attacked in self._attacked(epsilon, rows):
            if held.history is table:
                which, lag = np.nonzero(~np.isnan(attacked))
                values[held.span()[which, lag], held.columns[which]] = attacked[which, lag]
        frame = pd.DataFrame(values, table.times, table.series)
        if covariate is None:
            return frame.reindex(self._order)
        return frame.iloc[:, windows.columns[rows[0]]].rename(covariate) if windows.joint else frame

    def changes(self, epsilon: float) -> pd.DataFrame:
        """Every held reading of every window: its `series`, `origin` and `time`, and its `clean` and `attacked` value.

        With `perturb`, the column `input` says whose reading it is.
        """
        windows, parts = self._threat.windows, []
        for name, held, attacked in self._attacked(epsilon, np.arange(len(windows))):
            rows, lag = np.nonzero(~np.isnan(attacked))
            labels = windows.labels.iloc[rows].assign(
                **({} if windows.held == (HISTORY,) else {"input": name})
            )
            times, clean = held.history.times[held.span()[rows, lag]], held.exact()[rows, lag]
            parts.append(labels.assign(time=times, clean=clean, attacked=attacked[rows, lag]))
        return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)

    def _attacked(self, epsilon: float, rows: np.ndarray) -> list[tuple[Hashable, Windows, np.ndarray]]:
        """For each held input of some windows: its name, its windows, and their attacked values."""
        windows = (threat := self._threat[rows]).windows
        attacked = threat.apply(self._deltas[budget_position(epsilon, self.epsilons), rows])
        return [(name, windows.input(name), attacked[:, place]) for name, place in windows.places.items()]

    def perturbation(self, epsilon: float) -> pd.DataFrame:
        """The change in the budget's units: a row for each window and a column for each lag, where 0 is the origin.

        With `perturb` the lags stand under each input's name, and those of a covariate's future are negative.
        """
        deltas, windows = self._deltas[budget_position(epsilon, self.epsilons)], self._threat.windows
        return pd.DataFrame(deltas.astype(float), windows.index, windows.held_lags)


def joined(result: AttackResult, other: AttackResult) -> AttackResult:
    """The same attack on the windows of both."""
    threat = replace(result._threat, windows=result._threat.windows.joined(other._threat.windows))
    table, deltas = pd.concat([result.table, other.table]), np.hstack([result._deltas, other._deltas])
    return replace(result, table=table.reset_index(drop=True), _threat=threat, _deltas=deltas)


def merged(result: AttackResult, other: AttackResult, sign: float, supersedes: bool = False) -> AttackResult:
    """`result` with each perturbation of `other` that moves the statistic further in the direction `sign`.

    `other` may have other windows and budgets. Its shift must lead by more than the sampling error. If `other`
    `supersedes`, as a harder attack on more samples does, then at its own budgets it need only not trail by that.
    """
    table, deltas, count = result.table.copy(), result._deltas.copy(), len(result.epsilons)
    ours, theirs = (pd.MultiIndex.from_frame(one._threat.windows.labels) for one in (result, other))
    shared = theirs.isin(ours)
    rows = ours.get_indexer(theirs[shared])
    figures = ["norm", "clean", "attacked", "shift", "shift_low", "shift_high"]
    for place, epsilon in enumerate(other.epsilons):
        new = other.table.iloc[place :: len(other.epsilons)][shared]
        for position in range(np.searchsorted(result.epsilons, epsilon), count):
            old = table.iloc[rows * count + position]
            lead = sign * (new["shift"].to_numpy() - old["shift"].to_numpy())
            error = np.hypot(*((one["shift_high"] - one["shift"]).fillna(0).to_numpy() for one in (new, old)))
            preferred = supersedes & (result.epsilons[position] == epsilon) & (new["norm"].to_numpy() > 0)
            won = lead > np.where(preferred, -error, error)
            table.loc[old.index[won], figures] = new[figures].to_numpy()[won]
            deltas[position, rows[won]] = other._deltas[place, shared][won]
    table["responded"] |= (table["shift"] != 0).to_numpy().reshape(-1, count).any(1).repeat(count)
    return replace(result, table=table, _deltas=deltas)
