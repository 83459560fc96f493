"""What a forecaster's audit attacks: the model, the windows, the budgets, and each series' unit of shift."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.series import default_forecaster, last_readings, with_absent_rows
from advbook.audits.loading import load_named
from advbook.core.budgets import checked_budgets
from advbook.core.errors import InputError
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.threats.norms import norm_for
from advbook.forecast.threats.threat_model import ThreatModel

DIRECTIONS = {"up": 1, "down": -1}
EXAMPLE_THRESHOLD = 0.05  # what the report uses where the user sets none
STATISTICS: dict[str, tuple[Callable[[int], Statistic], str]] = {
    "total": (forecast.Total, "expected total of the next {} steps"),
    "last": (forecast.ValueAt, "expected value {} steps ahead"),
    "peak": (forecast.Peak, "expected peak of the next {} steps"),
    "return": (forecast.CumulativeReturn, "expected return over {} steps"),
}
_DEFAULT_BUDGETS = np.array([0.03, 0.1, 0.3, 1, 3])  # in standard deviations of a window


def _victim(model: Any, history: pd.DataFrame, horizon: int, **options: Any) -> forecast.Model:
    if model is None:
        return default_forecaster(history, horizon, **options)
    if isinstance(model, str | Path):
        model = forecast.load(model) if str(model).endswith(".safetensors") else load_named(str(model))
    if hasattr(model, "prediction_net"):
        return forecast.from_gluonts(model)
    if not isinstance(model, forecast.Model):
        raise InputError(
            f"model is of type {type(model).__name__}. Give a forecaster of advbook.forecast, such as your own in a "
            "TorchForecaster, or a GluonTS predictor. As text, name a .safetensors file or a module:function."
        )
    return model


class Setup:
    """The parameters of `audit_forecaster` with their defaults filled in. Each series is attacked at its end.

    In the tables, `moved` is the shift in the attack's direction divided by the series' `size`: its clean
    forecast, its standard deviation or 1, by its entry in `units`. `options` holds the seed and the device.
    """

    def __init__(
        self,
        history: pd.DataFrame,
        model: Any,
        *,
        horizon: int | None,
        statistic: str,
        norm: str,
        epsilons: list[float] | None,
        budget: float | None,
        threshold: float | None,
        threshold_unit: str,
        queries: int | None,
        limits: forecast.Limits | None,
        **options: Any,
    ) -> None:
        self.gated, self.threshold = threshold is not None, threshold or EXAMPLE_THRESHOLD
        in_data_units = norm_for(norm, NUMBERS).name.startswith("absolute")
        if in_data_units and self.gated and not (budget or epsilons) and history.shape[1] > 1:
            raise InputError(
                f"With a threshold and the norm {norm}, set budget. The default depends on all the series, so "
                "one series could change the verdict on another."
            )
        self.limits = limits if limits and limits.given else None
        self.history, self.options, self.trained_here = with_absent_rows(history), options, model is None
        self.absent_times, self.notes = len(self.history) - len(history), history.attrs.get("notes", [])
        self.origins = last_readings(self.history)
        self.model = _victim(model, self.history, horizon or 10, **options)
        if self.model.inputs.joint or self.model.inputs.covariates:
            raise InputError(
                "The audit changes each series' own history alone, so it cannot judge a joint model or one with "
                "covariates. Attack this one with forecast.attack, and name its inputs in perturb."
            )
        self.horizon = horizon or self.model.horizon
        if self.horizon > self.model.horizon and not self.model.sampling.any_horizon:
            raise InputError(f"horizon is {horizon}, and this model forecasts {self.model.horizon} steps.")
        self.statistic_name, self.statistic = statistic, STATISTICS[statistic][0](self.horizon)
        self.norm = norm_for(norm, self.model.domain).name
        by_gradients = queries is None and self.model.differentiable
        self.method = forecast.Projected() if by_gradients else forecast.Queries(queries)
        clean = forecast.expect(
            self.model, self.history, self.statistic, origins=self.origins, samples=4000, **options
        )
        self.clean = clean["mean"].droplevel(1)

        windows = Windows.of(self.history, self.origins, self.model.context, self.model.domain)
        threat, names = ThreatModel.of(windows, norm, self.limits), self.history.columns
        self.spread = pd.Series(windows.spread()[:, 0], names)
        usual = self._usual_budgets()
        self.budget = budget or (epsilons[-1] if epsilons else usual[-2])
        self.epsilons = checked_budgets([*(epsilons or usual), self.budget])
        self.immovable = names[~threat.region.has_room(self.budget)].tolist()
        if len(self.immovable) == len(names):
            raise InputError(
                f"No reading of any series can change within a budget of {self.budget:g}"
                f"{' and these limits' * bool(self.limits)}, so any model would pass. Raise budget, or check tick, "
                "cap and norm."
            )
        self.units = self._units(threshold_unit, statistic, windows.exact())
        self.unit = self.units.iloc[0] if self.units.nunique() == 1 else "auto"
        per_step = self.spread * (self.horizon if statistic == "total" else 1)
        self.size = self.clean.abs().where(self.units == "share", per_step.where(self.units == "spread", 1.0))

    def _usual_budgets(self) -> list[float]:
        usual = {"relative": 0.1, "scaled": 1, "absolute": self.spread.median()}[self.norm.split("_")[0]]
        usual *= 0.1 if self.norm.endswith("linf") else 1
        return [float(f"{epsilon:.2g}") for epsilon in usual * _DEFAULT_BUDGETS]

    def _units(self, asked: str, statistic: str, windows: np.ndarray) -> pd.Series:
        """Each series' unit, from its own window alone. A share of a forecast near zero is huge and says nothing."""
        if asked == "share" and (zero := self.clean == 0).any():
            raise InputError(f"threshold_unit is 'share', and the forecast of series {zero.idxmax()!r} is 0.")
        if asked != "auto" or statistic == "return":
            return pd.Series("absolute" if asked == "auto" else asked, self.history.columns)
        # A few negative readings, such as refunds, do not rule out a share.
        positive = np.nansum(windows.clip(0), -1) >= 0.95 * np.nansum(np.abs(windows), -1)
        return (positive & (self.clean > 0.05 * self.spread)).map({True: "share", False: "spread"})

    def attack(self, **options: Any) -> forecast.AttackResult:
        """`forecast.attack` with these settings, except where `options` gives others."""
        usual: dict[str, Any] = {"model": self.model, "epsilons": self.epsilons, "method": self.method}
        options = usual | {"origins": self.origins, "limits": self.limits} | self.options | options
        return forecast.attack(history=self.history, statistic=self.statistic, norm=self.norm, **options)

    def attack_harder(
        self, direction: str, series: pd.Index, effort: int, seed: int
    ) -> forecast.AttackResult:
        """Attack some series at `budget`, with `effort` times the steps or queries, and the samples."""
        method: forecast.Projected | forecast.Queries = forecast.Projected(effort=effort)
        if isinstance(self.method, forecast.Queries):
            method = forecast.Queries(effort * self.method.limit(self.model.context))
        return self.attack(
            direction=direction,
            epsilons=[self.budget],
            origins=self.origins[self.history.columns.isin(series)],
            method=method,
            samples=effort * Estimand(self.model, self.statistic).samples(),
            seed=seed,
        )

    def with_moved(self, result: forecast.AttackResult, direction: str) -> pd.DataFrame:
        """The table of `result`, with the columns `direction` and `moved`."""
        moved = DIRECTIONS[direction] * result.table["shift"] / result.table["series"].map(self.size)
        return result.table.assign(direction=direction, moved=moved)

    def worst(self, **options: Any) -> pd.DataFrame:
        """Attack both ways at `budget`, with `options`. For each series (`unit`), the larger `moved` (`value`)."""
        both = pd.concat(
            self.with_moved(self.attack(direction=name, epsilons=[self.budget], **options), name)
            for name in DIRECTIONS
        )
        return both.groupby("series", sort=False)["moved"].max().rename_axis("unit").reset_index(name="value")
