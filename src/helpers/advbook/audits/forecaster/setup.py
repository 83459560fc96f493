"""The audit of a forecaster: attacks in both directions, random noise beside them, and a verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.confirmation import DIRECTIONS, Confirmation, Results, confirm
from advbook.audits.forecaster.series import last_readings, suitable_forecaster, with_absent_rows
from advbook.audits.loading import load_named
from advbook.core.budgets import checked_budgets
from advbook.core.errors import InputError, NoResponseError, choose, positive_number, whole_number
from advbook.core.means import mean_and_interval
from advbook.forecast.attacks.entry import LARGEST_BUDGET, LEAST_BUDGET
from advbook.forecast.attacks.result import merged
from advbook.forecast.inference.estimand import Question
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.methods.queries.search import LEAST_QUERIES
from advbook.forecast.methods.random_noise import RandomNoise
from advbook.forecast.threats.limits import limited
from advbook.forecast.threats.norms import norm_for
from advbook.forecast.threats.region import Region
from advbook.studies.run import Run

MOST_BUDGETS, MOST_HORIZON, MOST_QUERIES = 20, 200, 100_000
NOISE_DRAWS, USUAL_THRESHOLD = 4, 0.05
_STATISTICS: dict[str, tuple[Callable[[int], Statistic], str]] = {
    "total": (forecast.Total, "expected total of the next {} steps"),
    "last": (forecast.ValueAt, "expected value {} steps ahead"),
    "peak": (forecast.Peak, "expected peak of the next {} steps"),
    "return": (forecast.CumulativeReturn, "expected return over {} steps"),
}
_LADDER = np.array([0.03, 0.1, 0.3, 1, 3])  # in standard deviations of a window


def _budget(name: str, value: object) -> float:
    if not LEAST_BUDGET <= (budget := positive_number(name, value)) <= LARGEST_BUDGET:
        raise InputError(f"{name} must lie between {LEAST_BUDGET:g} and {LARGEST_BUDGET:g}, not {value!r}.")
    return budget


def _budgets(epsilons: Sequence[float] | float) -> list[float]:
    if len(budgets := checked_budgets(epsilons)) > MOST_BUDGETS:
        raise InputError(f"epsilons has {len(budgets)} budgets, and the limit is {MOST_BUDGETS}.")
    return [_budget("Each of epsilons", budget) for budget in budgets]


def _victim(model: Any, history: pd.DataFrame, horizon: int | None, run: Run) -> forecast.Model:
    if model is None:
        return suitable_forecaster(history, 10 if horizon is None else horizon, run)
    if isinstance(model, str | Path):
        model = forecast.load(model) if str(model).endswith(".safetensors") else load_named(str(model))
    if hasattr(model, "prediction_net"):
        return forecast.from_gluonts(model)
    if not isinstance(model, forecast.Model):
        raise InputError(
            f"model gives a value of type {type(model).__name__}. Name a .safetensors file, or a module:function "
            "that returns a forecaster of forecast.fit, a GluonTS predictor, "
            "or your own wrapped as forecast.TorchForecaster or forecast.SampleFunction."
        )
    return model


class Audit:
    """Attack each series from its last reading. The arguments are the parameters of `audit_forecaster`.

    All that can be checked without the model is checked before one is trained. In the tables, `moved` is the
    shift in the attack's direction over the series' `size`, which depends on its entry in `units`.
    """

    def __init__(
        self,
        history: pd.DataFrame,
        run: Run,
        *,
        model: Any = None,
        horizon: int | None = None,
        statistic: str = "total",
        norm: str = "l2",
        epsilons: Sequence[float] | None = None,
        budget: float | None = None,
        threshold: float | None = None,
        threshold_unit: str = "auto",
        queries: int | None = None,
        limits: forecast.Limits | None = None,
    ) -> None:
        make, words = choose("statistic", statistic, _STATISTICS)
        choose("threshold_unit", threshold_unit, dict.fromkeys(("auto", "share", "spread", "absolute")))
        in_data_units = norm_for(norm, NUMBERS).name.startswith("absolute")
        self.limits = limits if limits and limits.given else None
        self.gated = threshold is not None
        self.threshold = positive_number("threshold", threshold) if self.gated else USUAL_THRESHOLD
        asked = None if epsilons is None else _budgets(epsilons)
        budget = None if budget is None else _budget("budget", budget)
        horizon = None if horizon is None else whole_number("horizon", horizon, most=MOST_HORIZON)
        queries = None if queries is None else whole_number("queries", queries, LEAST_QUERIES, MOST_QUERIES)
        if in_data_units and self.gated and not (budget or asked) and history.shape[1] > 1:
            raise InputError(
                f"With a threshold and the norm {norm}, set budget. One that was taken from the data would let each "
                "series change the test of the others."
            )

        self.history, self.run, self.trained_here = with_absent_rows(history), run, model is None
        self.origins = last_readings(self.history)
        self.model = _victim(model, self.history, horizon, run)
        self.horizon = horizon or self.model.horizon
        if self.horizon > self.model.horizon and not self.model.has_density:
            raise InputError(
                f"horizon is {self.horizon}, and this model forecasts {self.model.horizon} steps."
            )
        self.statistic, self.words = make(self.horizon), words.format(self.horizon)
        self.norm = norm_for(norm, self.model.domain).name
        by_gradients = queries is None and self.model.has_gradients
        self.method = forecast.Projected() if by_gradients else forecast.Queries(queries)
        options = {"origins": self.origins, "samples": 4000, **run.options}
        self.clean = forecast.expect(self.model, self.history, self.statistic, **options)["mean"].droplevel(1)

        windows = Windows.of(self.model, self.history, self.origins, self.horizon)
        confined = limited(
            norm_for(norm, self.model.domain), self.limits, windows
        )  # refuses a mask that does not fit
        rows, names = np.arange(len(windows)), self.history.columns
        self.spread = pd.Series(windows.spread(rows)[:, 0], names)
        usual = self._usual_budgets()
        self.budget = budget or (asked[-1] if asked else usual[-2])
        self.epsilons = checked_budgets([*(asked or usual), self.budget])
        region = Region.of(confined, self.limits or forecast.Limits(), windows.batch(rows))
        self.immovable = names[~region.has_room(self.budget)].tolist()
        if len(self.immovable) == len(names):
            raise InputError(
                f"No reading of any series can change within a budget of {self.budget:g}"
                f"{' and these limits' * bool(self.limits)}, so any model would pass. Raise budget, or check tick, "
                "cap and norm."
            )
        self.units = self._units(threshold_unit, statistic, windows.exact(rows))
        self.unit = self.units.iloc[0] if self.units.nunique() == 1 else "auto"
        per_step = self.spread * (self.horizon if statistic == "total" else 1)
        self.size = self.clean.abs().where(self.units == "share", per_step.where(self.units == "spread", 1.0))

    def _usual_budgets(self) -> list[float]:
        usual = {"relative": 0.1, "scaled": 1, "absolute": self.spread.median()}[self.norm.split("_")[0]]
        usual *= 0.1 if self.norm.endswith("linf") else 1
        return [float(f"{rung:.2g}") for rung in usual * _LADDER]

    def _units(self, asked: str, statistic: str, windows: np.ndarray) -> pd.Series:
        """Each series' unit, from its own window alone. A share of a forecast near zero is huge and says nothing."""
        if asked == "share" and (self.clean == 0).any():
            raise InputError(
                f"threshold_unit is 'share', and the forecast of series {(self.clean == 0).idxmax()!r} is 0."
            )
        if asked != "auto" or statistic == "return":
            return pd.Series("absolute" if asked == "auto" else asked, self.history.columns)
        positive = np.nansum(windows.clip(0), -1) >= 0.95 * np.nansum(
            np.abs(windows), -1
        )  # a refund is no matter
        return (positive & (self.clean > 0.05 * self.spread)).map({True: "share", False: "spread"})

    def _attack(self, **options: Any) -> forecast.AttackResult:
        usual: dict[str, Any] = {"model": self.model, "epsilons": self.epsilons, "method": self.method}
        options = usual | {"origins": self.origins, "limits": self.limits} | self.run.options | options
        return forecast.attack(history=self.history, statistic=self.statistic, norm=self.norm, **options)

    def _attack_harder(
        self, direction: str, series: pd.Index, effort: int, seed: int
    ) -> forecast.AttackResult:
        method = (
            forecast.Queries(effort * self.method.limit(self.model.context))
            if isinstance(self.method, forecast.Queries)
            else forecast.Projected(effort * self.method.effort(self.model))
        )
        return self._attack(
            direction=direction,
            epsilons=[self.budget],
            origins=self.origins[self.history.columns.isin(series)],
            method=method,
            samples=effort * Question(self.model, self.statistic).enough_samples,
            seed=seed,
        )

    def _sized(self, result: forecast.AttackResult, direction: str) -> pd.DataFrame:
        moved = DIRECTIONS[direction] * result.table["shift"] / result.table["series"].map(self.size)
        return result.table.assign(direction=direction, moved=moved)

    def worst(self, **options: Any) -> pd.DataFrame:
        """For each series, as `unit`, the `value` of `moved` at `budget` in its worse direction, with other options."""
        both = pd.concat(
            self._sized(self._attack(direction=name, epsilons=[self.budget], **options), name)
            for name in DIRECTIONS
        )
        return both.groupby("series", sort=False)["moved"].max().rename_axis("unit").reset_index(name="value")

    @cached_property
    def _noise(self) -> list[forecast.AttackResult]:
        return [self._attack(direction="up", method=RandomNoise(draw)) for draw in range(NOISE_DRAWS)]

    @cached_property
    def confirmation(self) -> Confirmation:
        """The attacks, with any random noise that beat them, and the further rounds where a pass is at stake."""
        results = {
            direction: reduce(partial(merged, sign=sign), self._noise, self._attack(direction=direction))
            for direction, sign in DIRECTIONS.items()
        }
        if not self.gated:
            return Confirmation(results)
        return confirm(results, self._attack_harder, self.budget, self.threshold, self.size, self.run.seed)

    @property
    def results(self) -> Results:
        return self.confirmation.results

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """Both attacks' tables, with the `direction` and how far the statistic `moved` that way, in sizes."""
        return pd.concat(
            [self._sized(result, name) for name, result in self.results.items()], ignore_index=True
        )

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The mean of `moved` by budget, for each direction and for random noise, which counts either way.

        The 95% interval is across the series. With one series it is that of the sampling error.
        """
        noise = pd.concat(self._sized(result, "up") for result in self._noise)
        attacks = self.shifts.assign(change="attack " + self.shifts["direction"])
        both = pd.concat(
            [attacks, noise.assign(change="random noise", moved=noise["moved"].abs())], ignore_index=True
        )
        if len(self.size) > 1:
            return mean_and_interval(both, ["change", "epsilon"], "moved", "series")
        error = (both["shift_high"] - both["shift"]) / self.size.item()
        both = both.assign(low=both["moved"] - error, high=both["moved"] + error)
        return both.groupby(["change", "epsilon"], sort=False)[["moved", "low", "high"]].mean().reset_index()

    @cached_property
    def exposure(self) -> pd.DataFrame:
        """For each series, most exposed first: the worst shift at `budget`, and the least norm found that crosses."""
        found = [self.shifts]
        for direction, sign in DIRECTIONS.items():
            crossing = self.shifts[
                (self.shifts["direction"] == direction) & (self.shifts["moved"] >= self.threshold)
            ]
            if len(crossing):
                # An attack stops on its target, so its norm is a far finer bound than the next budget up.
                target, origins = self.clean + sign * 1.03 * self.threshold * self.size, self.origins
                budgets = [
                    epsilon
                    for epsilon in self.epsilons
                    if epsilon <= crossing.groupby("series")["epsilon"].min().max()
                ]
                origins = origins[self.history.columns.isin(crossing["series"])]
                with suppress(NoResponseError):  # only a harder attack may have moved these
                    aimed = self._attack(target=target, origins=origins, epsilons=budgets)
                    found.append(self._sized(aimed, direction))
        tried = pd.concat(found, ignore_index=True)
        at_budget = self.shifts[self.shifts["epsilon"] == self.budget].sort_values("moved", ascending=False)
        # Against a verdict that was measured with more samples, a rougher figure must lead by its own error.
        below = tried["series"].map(at_budget.groupby("series")["moved"].max()) < self.threshold
        error = (tried["shift_high"] - tried["shift"]).fillna(0) / tried["series"].map(self.size)
        sure = tried["moved"] - error * (below & (tried["norm"] <= self.budget))
        least = tried[sure >= self.threshold].groupby("series")["norm"].min()
        table = at_budget.drop_duplicates("series")[
            ["series", "direction", "clean", "attacked", "shift_low", "shift_high", "moved"]
        ]
        columns = {
            "unit": self.units,
            "crosses_at": least.astype(float),
            "responded": self.shifts.groupby("series")["responded"].any(),
        }
        return table.assign(**{name: table["series"].map(of) for name, of in columns.items()}).reset_index(
            drop=True
        )

    @property
    def unresponsive(self) -> list[Any]:
        """The series whose forecast no query moved."""
        return self.exposure.loc[~self.exposure["responded"], "series"].tolist()

    @property
    def crossed(self) -> int:
        """How many series pass the threshold within `budget`."""
        return int((self.exposure["crosses_at"] <= self.budget).sum())

    @property
    def passed(self) -> bool | None:
        return not (self.crossed or self.confirmation.unsettled) if self.gated else None

    def adversarial_histories(self) -> pd.DataFrame:
        """Every reading that the model sees, clean and under each attack at `budget`."""
        up, down = (self.results[direction].changes(self.budget) for direction in DIRECTIONS)
        return (
            up.drop(columns="origin")
            .rename(columns={"attacked": "attacked_up"})
            .assign(attacked_down=down["attacked"])
        )
