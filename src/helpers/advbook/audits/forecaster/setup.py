"""What a forecaster's audit attacks: a model, its inputs, the budgets, and each window's units."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.comparison import SMOOTH_STEPS
from advbook.audits.forecaster.origins import WINDOW, Origins, has_truth, requirements, span_of
from advbook.core.budgets import checked_budgets
from advbook.core.errors import InputError
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.inputs.windows import HISTORY, Windows
from advbook.forecast.threats.norms import norm_for
from advbook.forecast.threats.threat_model import ThreatModel

DIRECTIONS = {"up": 1, "down": -1}
EXAMPLE_THRESHOLD = 0.05  # what the report uses where the user sets none
STATISTICS: dict[str, tuple[Callable[[int], Statistic], str]] = {
    "total": (forecast.Total, "total of the next {} steps"),
    "last": (forecast.ValueAt, "value {} steps ahead"),
    "peak": (forecast.Peak, "peak of the next {} steps"),
    "return": (forecast.CumulativeReturn, "return over {} steps"),
    "width": (forecast.Total, "width of the interval for the total of the next {} steps"),
    "coverage": (forecast.Total, "intervals' coverage of the next {} readings"),
}
LEAST_ORIGINS = 8  # of each series, in the first sample
# The first sample has this many windows over max_share: with none crossing, 3.84 bring the interval under it.
_LEAST_EXPECTED = 4.8
_DEFAULT_BUDGETS = np.array([0.03, 0.1, 0.3, 1, 3])  # in standard deviations
Results = dict[str, forecast.AttackResult]  # by direction


@dataclass(frozen=True)
class Test:
    """The parameters of `audit_forecaster` that are the same for every model. `options` are the seed and device."""

    horizon: int
    statistic: str
    quantile: float | None
    norm: str
    epsilons: list[float] | None
    budget: float | None
    threshold: float | None
    threshold_unit: str
    max_share: float
    origins: int | None
    queries: int | None
    limits: forecast.Limits | None
    perturb: list[Hashable]
    options: dict[str, Any]

    def attacked(self) -> Statistic:
        plain = STATISTICS[self.statistic][0](self.horizon)
        if self.quantile is None:
            return plain
        if self.statistic not in ("width", "coverage"):
            return forecast.Quantile(plain, self.quantile)
        if not (level := round(abs(2 * self.quantile - 1), 9)):
            raise InputError(
                f"quantile is an end of the interval whose {self.statistic} is attacked, so not 0.5."
            )
        width = self.statistic == "width"
        return forecast.IntervalWidth(plain, level) if width else forecast.Coverage(self.horizon, level)


def _spread(span: int, windows: Windows) -> np.ndarray:
    return replace(windows, context=span, ahead=0).spread()


class Setup:
    """A `test` of one model, with its defaults filled in. `sample` is the first sample of windows.

    A window's standard deviation is that of the last `span` readings, however many the model reads. In the tables,
    `moved` is the shift in the attack's direction divided by the window's `size`, which `scales` gives.
    """

    def __init__(
        self,
        model: forecast.Model,
        history: pd.DataFrame,
        covariates: Mapping[Hashable, Any],
        origins: Origins,
        test: Test,
    ) -> None:
        self.model, self.history, self.covariates, self.origins = model, history, covariates, origins
        self.test, self.horizon, self.limits, self.options = test, test.horizon, test.limits, test.options
        self.gated, self.threshold = test.threshold is not None, test.threshold or EXAMPLE_THRESHOLD
        self.statistic, self.span, self._scales = test.attacked(), span_of(history.index), pd.DataFrame()
        by_gradients = test.queries is None and model.differentiable
        self.method = forecast.Projected() if by_gradients else forecast.Queries(test.queries)
        norm = norm_for(test.norm, NUMBERS if set(test.perturb) & set(covariates) else model.domain)
        self.norm: Any = replace(norm, unit=partial(_spread, self.span)) if "scaled" in norm.name else norm
        if "absolute" in norm.name and self.gated and not (test.budget or test.epsilons):
            raise InputError(
                f"With a threshold and the norm {norm.name}, set budget. The default depends on the data, so "
                "the test would change with it."
            )
        least = _LEAST_EXPECTED / max(test.max_share, 0.01)
        self.count = test.origins or max(math.ceil(round(least / len(origins.available), 6)), LEAST_ORIGINS)
        self.sample = origins.last() if test.origins == 1 else origins.first(self.count)
        if not test.max_share and not test.origins:  # any crossing fails, so a share need not be unbiased
            self.sample = self.sample.union(origins.last(), sort=False)

        windows = (
            Estimand(model, self.statistic).loader(history, self.sample, covariates, test.perturb).windows
        )
        usual, self.width = self._usual_budgets(windows), len(windows.held_lags)
        self.budget = test.budget or (test.epsilons[-1] if test.epsilons else usual[-2])
        self.epsilons = checked_budgets([*(test.epsilons or usual), self.budget])
        threat = ThreatModel.of(windows, self.norm, self.limits)
        parts = np.array_split(np.arange(len(windows)), len(windows) // 2048 + 1)  # to bound the memory
        room = pd.Series(
            np.concatenate([threat[rows].region.has_room(self.budget) for rows in parts]), self.sample
        )
        self.immovable = [name for name, own in room.groupby("series", sort=False).any().items() if not own]
        if not room.any():
            raise InputError(
                f"No reading of any series can change within a budget of {self.budget:g}"
                f"{' and these limits' * bool(self.limits)}, so any model would pass. Raise budget, or check tick, "
                "cap and norm."
            )

    def _usual_budgets(self, windows: Windows) -> list[float]:
        spread = np.median(_spread(self.span, windows.input(windows.held[0])))
        usual = {"relative": 0.1, "scaled": 1, "absolute": spread}[self.norm.name.split("_")[0]]
        usual *= 0.1 if self.norm.name.endswith("linf") else 1
        return [float(f"{epsilon:.2g}") for epsilon in usual * _DEFAULT_BUDGETS]

    @property
    def question(self) -> dict[str, Any]:
        """The settings that two audits must share to be compared."""
        test, limits = self.test, self.limits.given if self.limits else {}
        what = {"statistic": test.statistic, "quantile": test.quantile, "horizon": self.horizon}
        return what | {
            "norm": self.norm.name,
            "budget": self.budget,
            "perturb": test.perturb,
            "limits": limits,
        }

    @property
    def own_history_alone(self) -> bool:
        return self.test.perturb == [HISTORY]

    def scales(self, windows: pd.Index) -> pd.DataFrame:
        """For each window its `clean` forecast and its `spread`, and the `unit` and the `size` of a shift of 1."""
        if len(new := windows[~windows.isin(self._scales.index)].unique()):
            self._scales = pd.concat(
                [self._scales, self._measured(new)] if len(self._scales) else [self._measured(new)]
            )
        return self._scales.reindex(windows)

    def _measured(self, index: pd.Index) -> pd.DataFrame:
        options = {"covariates": self.covariates, "origins": index, **self.options}
        samples = 4 * Estimand(self.model, self.statistic).samples()
        clean = forecast.expect(self.model, self.history, self.statistic, samples=samples, **options)["mean"]
        windows = replace(Windows.of(self.history, index, 1, NUMBERS), context=self.span)
        spread, values, asked = windows.spread()[:, 0], windows.exact(), self.test.threshold_unit
        if asked == "share" and (zero := clean.to_numpy() == 0).any():
            raise InputError(f"threshold_unit is 'share', and the forecast of {windows.first(zero)} is 0.")
        if asked != "auto" or self.test.statistic in ("return", "coverage"):
            unit = np.full(len(index), "absolute" if asked == "auto" else asked)
        else:  # a share of a forecast near zero is huge and says nothing. A few refunds do not rule one out.
            positive = np.nansum(values.clip(0), -1) >= 0.95 * np.nansum(np.abs(values), -1)
            unit = np.where(
                (positive | (self.test.statistic == "width")) & (clean > 0.05 * spread), "share", "spread"
            )
        per_step = spread * (self.horizon if self.test.statistic in ("total", "width") else 1)
        size = np.select([unit == "share", unit == "spread"], [clean.abs(), per_step], 1.0)
        return pd.DataFrame({"clean": clean.to_numpy(), "spread": spread, "unit": unit, "size": size}, index)

    def attack(self, origins: pd.Index, **options: Any) -> forecast.AttackResult:
        """`forecast.attack` at `budget` with these settings, except where `options` gives others."""
        usual: dict[str, Any] = {"model": self.model, "epsilons": [self.budget], "method": self.method}
        usual |= {"covariates": self.covariates, "perturb": self.test.perturb, "limits": self.limits}
        options = usual | self.options | options
        return forecast.attack(
            history=self.history, statistic=self.statistic, norm=self.norm, origins=origins, **options
        )

    def attack_harder(
        self, direction: str, windows: pd.Index, effort: int, seed: int
    ) -> forecast.AttackResult:
        """Attack with `effort` times the steps or queries, and the samples."""
        method: forecast.Projected | forecast.Queries = forecast.Projected(effort=effort)
        if isinstance(self.method, forecast.Queries):
            method = forecast.Queries(effort * self.method.limit(self.width))
        elif self.model.smooth:  # it has no dead zone or step for queries to find
            method = forecast.Projected(steps=effort * SMOOTH_STEPS)
        samples = effort * Estimand(self.model, self.statistic).samples()
        return self.attack(windows, direction=direction, method=method, samples=samples, seed=seed)

    def with_moved(self, results: Results) -> pd.DataFrame:
        """The tables of `results`, with each row's `direction`, `moved`, and the sampling `error` of that."""
        table = pd.concat(
            [one.table.assign(direction=name) for name, one in results.items()], ignore_index=True
        )
        size = self.scales(pd.MultiIndex.from_frame(table[WINDOW]))["size"].to_numpy()
        moved = table["direction"].map(DIRECTIONS) * table["shift"] / size
        return table.assign(moved=moved, error=(table["shift_high"] - table["shift"]).fillna(0) / size)

    def worst(self, windows: pd.Index, **options: Any) -> pd.DataFrame:
        """Attack both ways with `options`. For each window (`unit`), the larger `moved` (`value`)."""
        both = self.with_moved({name: self.attack(windows, direction=name, **options) for name in DIRECTIONS})
        values = both.groupby(WINDOW, sort=False)["moved"].max().to_numpy()
        return pd.DataFrame({"unit": range(len(values)), "value": values})


def setups_for(
    models: Mapping[str, tuple[forecast.Model, Mapping[Hashable, Any]]],
    history: pd.DataFrame,
    starts: pd.Series,
    test: Test,
) -> tuple[dict[str, Setup], dict[Hashable, str]]:
    """A setup for each model and its covariates, on windows that all can read, and the series that have none."""
    needs = [
        need for model, own in models.values() for need in requirements(history, model, own, test.horizon)
    ]
    if test.statistic == "return":
        needs.append((history.to_numpy() > 0, "a return needs a reading above zero"))
    if test.statistic == "coverage":
        needs.append((has_truth(history, test.horizon), "coverage needs the readings that follow"))
    origins, joint = (
        Origins(history, starts, needs, test.options["seed"]),
        [one.inputs.joint for one, _ in models.values()],
    )
    # A model that names its series cannot do without any.
    left_out = {} if any(names and names is not True for names in joint) else origins.left_out
    history, usable = (table.drop(columns=list(left_out)) for table in (history, origins.usable))
    together = usable.to_numpy().all(1, keepdims=True) if any(joint) else usable.to_numpy()
    scarcest = usable.iloc[starts.min() :].sum().idxmin()
    reason = f"a joint model needs every series at once, and {scarcest!r} has too few readings"
    origins = Origins(history, starts, [(together, reason)], test.options["seed"])
    setups = {name: Setup(model, history, own, origins, test) for name, (model, own) in models.items()}
    if len(norms := sorted({setup.norm.name for setup in setups.values()})) > 1:
        raise InputError(
            f"norm is {test.norm}, which these models take as {' and as '.join(norms)}. Set norm to one."
        )
    return setups, left_out
