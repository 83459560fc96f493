"""What the attacks on an audited forecaster found, as tables."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial, reduce

import pandas as pd

from advbook.audits.forecaster.confirmation import SeriesRound, confirm
from advbook.audits.forecaster.setup import DIRECTIONS, Setup
from advbook.core.errors import NoResponseError
from advbook.core.means import mean_and_interval
from advbook.forecast.attacks.result import merged
from advbook.forecast.methods.random_noise import RandomNoise

NOISE_DRAWS = 4


class Findings:
    """Attack each series up and down, and confirm a pass. `results` has the best change found in each direction."""

    def __init__(self, setup: Setup) -> None:
        noise = [setup.attack(direction="up", method=RandomNoise(draw)) for draw in range(NOISE_DRAWS)]
        results = {
            direction: reduce(partial(merged, sign=sign), noise, setup.attack(direction=direction))
            for direction, sign in DIRECTIONS.items()
        }
        self.confirmation, self.unsettled = list[SeriesRound](), list[Hashable]()
        if setup.gated:
            gate = setup.budget, setup.threshold, setup.size, setup.options["seed"]
            results, self.confirmation, self.unsettled = confirm(results, setup.attack_harder, *gate)
        self.setup, self.results = setup, results
        self.shifts = pd.concat(
            (setup.with_moved(results[name], name) for name in results), ignore_index=True
        )
        self.curves = self._curves(pd.concat(setup.with_moved(result, "up") for result in noise))
        self.exposure = self._exposure()
        self.unresponsive = self.exposure.loc[~self.exposure["responded"], "series"].tolist()
        self.crossed = int((self.exposure["crosses_at"] <= setup.budget).sum())
        self.passed = not (self.crossed or self.unsettled) if setup.gated else None

    def _curves(self, noise: pd.DataFrame) -> pd.DataFrame:
        attacks = self.shifts.assign(change="attack " + self.shifts["direction"])
        noise = noise.assign(change="random noise", moved=noise["moved"].abs())
        both = pd.concat([attacks, noise], ignore_index=True)
        if len(self.setup.size) > 1:
            return mean_and_interval(both, ["change", "epsilon"], "moved", "series")
        error = (both["shift_high"] - both["shift"]) / self.setup.size.item()
        both = both.assign(low=both["moved"] - error, high=both["moved"] + error)
        return both.groupby(["change", "epsilon"], sort=False)[["moved", "low", "high"]].mean().reset_index()

    def _with_targeted_attacks(self) -> pd.DataFrame:
        """`shifts`, and attacks that aim just past the threshold on the series that crossed it.

        A targeted attack stops at its target, so its norm is a far tighter bound than the next budget up.
        """
        setup, found = self.setup, [self.shifts]
        for direction, crossing in self.shifts[self.shifts["moved"] >= setup.threshold].groupby("direction"):
            target = setup.clean + DIRECTIONS[direction] * 1.03 * setup.threshold * setup.size
            largest = crossing.groupby("series")["epsilon"].min().max()
            epsilons = [epsilon for epsilon in setup.epsilons if epsilon <= largest]
            origins = setup.origins[setup.history.columns.isin(crossing["series"])]
            with suppress(NoResponseError):  # perhaps only a confirmation round moved these series
                targeted = setup.attack(target=target, origins=origins, epsilons=epsilons)
                found.append(setup.with_moved(targeted, direction))
        return pd.concat(found, ignore_index=True)

    def _exposure(self) -> pd.DataFrame:
        setup, tried = self.setup, self._with_targeted_attacks()
        at_budget = self.shifts[self.shifts["epsilon"] == setup.budget].sort_values("moved", ascending=False)
        # The shift at `budget` may rest on more samples. To contradict it, a figure must cross by its own error.
        below = tried["series"].map(at_budget.groupby("series")["moved"].max()) < setup.threshold
        error = (tried["shift_high"] - tried["shift"]).fillna(0) / tried["series"].map(setup.size)
        sure = tried["moved"] - error * (below & (tried["norm"] <= setup.budget))
        by_series = {
            "unit": setup.units,
            "crosses_at": tried[sure >= setup.threshold].groupby("series")["norm"].min().astype(float),
            "responded": self.shifts.groupby("series")["responded"].any(),
        }
        columns = ["series", "direction", "clean", "attacked", "shift_low", "shift_high", "moved"]
        table = at_budget.drop_duplicates("series", ignore_index=True)[columns]
        return table.assign(**{name: table["series"].map(values) for name, values in by_series.items()})

    def adversarial_histories(self) -> pd.DataFrame:
        """Every reading that the model sees: `clean`, and `attacked_up` and `attacked_down` at `budget`."""
        up, down = (self.results[direction].changes(self.setup.budget) for direction in DIRECTIONS)
        table = up.drop(columns="origin").rename(columns={"attacked": "attacked_up"})
        return table.assign(attacked_down=down["attacked"])
