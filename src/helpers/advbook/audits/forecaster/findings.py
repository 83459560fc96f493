"""What the attacks on an audited forecaster found, as tables."""

from contextlib import suppress
from functools import partial, reduce
from typing import Any

import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.origins import WINDOW
from advbook.audits.forecaster.setup import DIRECTIONS, Results
from advbook.audits.forecaster.share import too_close
from advbook.audits.forecaster.survey import Survey, both_ways
from advbook.core.errors import NoResponseError
from advbook.core.means import mean_and_interval
from advbook.forecast.attacks.result import merged
from advbook.forecast.methods.random_noise import RandomNoise

NOISE_DRAWS = 4


class Findings(Survey):
    """The survey, and then every budget at each series' most exposed origin. `results` has those attacks."""

    shortfall = 0.0  # how much further than these attacks another attacker moved a window

    def conclude(self) -> None:
        """Once the survey is confirmed, attack at every budget and make the tables."""
        setup, moved = self.setup, self.outcomes()["moved"].reindex(self.sample)
        exposed = self.sample[self.sample.isin(moved.groupby("series").idxmax())]
        options: dict[str, Any] = {"epsilons": setup.epsilons}
        noise = [
            setup.attack(exposed, direction="up", method=RandomNoise(n), **options)
            for n in range(NOISE_DRAWS)
        ]
        self.results = both_ways(setup, exposed, **options)
        for direction, sign in DIRECTIONS.items():
            found = reduce(partial(merged, sign=sign), noise, self.results[direction])
            self.results[direction] = merged(found, self.attacks[direction], sign, supersedes=True)
        targeted = self._targeted()
        for direction, sign in DIRECTIONS.items():
            self.results[direction] = merged(
                self.results[direction], (self.results | targeted)[direction], sign
            )
            self.attacks[direction] = merged(self.attacks[direction], self.results[direction], sign)
        self.shifts = setup.with_moved(self.results).drop(columns="error")
        self.curves = self._curves(pd.concat(setup.with_moved({"up": result}) for result in noise))

        self.windows = self.outcomes().reindex(self.sample)
        self.unit = self.windows["unit"].iloc[0] if self.windows["unit"].nunique() == 1 else "auto"
        self.too_close = too_close(self.windows["moved"], setup.threshold, self.share.allowed)
        self.exposure = self._exposure(exposed, targeted)
        self.unresponsive = self.exposure.loc[~self.exposure["responded"], "series"].tolist()

    def challenge(self, moved: pd.Series) -> float:
        """Take account of how far another attacker `moved` a few windows, and return its mean lead.

        Where it beat these attacks on a window that had not crossed, it may do so on any. So each window that
        its largest lead would take across is unsettled.
        """
        own, threshold = self.outcomes().loc[moved.index], self.setup.threshold
        errors = self.setup.with_moved(self.attacks).groupby(WINDOW)["error"].max().loc[moved.index]
        leads = (moved - own["moved"] - 2 * errors).clip(0)  # each of the two shifts has a sampling error
        lead = leads.where(~own["crossed"], 0).max()
        raised = self.windows["moved"] + lead
        if len(doubted := self.sample[(raised >= threshold) & ~self.windows["crossed"]]):
            self.shortfall, self.unsettled = lead, self.unsettled.union(doubted, sort=False)
            self.too_close = self.too_close[0], too_close(raised, threshold, self.share.allowed)[1]
        return leads.mean()

    def _curves(self, noise: pd.DataFrame) -> pd.DataFrame:
        attacks = self.setup.with_moved(self.results)
        attacks["change"] = "attack " + attacks["direction"]
        noise = noise.assign(change="random noise", moved=noise["moved"].abs())
        both = pd.concat([attacks, noise], ignore_index=True)
        if both["series"].nunique() > 1:
            return mean_and_interval(both, ["change", "epsilon"], "moved", "series")
        both = both.assign(low=both["moved"] - both["error"], high=both["moved"] + both["error"])
        return both.groupby(["change", "epsilon"], sort=False)[["moved", "low", "high"]].mean().reset_index()

    def _targeted(self) -> Results:
        """Attacks that aim just past the threshold, on the windows that crossed it at some budget.

        A targeted attack stops at its target, so its norm is a far tighter bound than the next budget up.
        """
        setup, found = self.setup, {}
        shifts = setup.with_moved(self.results)
        for direction, crossing in shifts[shifts["moved"] >= setup.threshold].groupby("direction"):
            least = crossing.groupby(WINDOW)["epsilon"].min()
            scales = setup.scales(least.index)
            target = scales["clean"] + DIRECTIONS[direction] * 1.03 * setup.threshold * scales["size"]
            epsilons = [epsilon for epsilon in setup.epsilons if epsilon <= least.max()]
            with suppress(NoResponseError):  # perhaps only a confirmation round moved these windows
                found[direction] = setup.attack(least.index, target=target, epsilons=epsilons)
        return found

    def _exposure(self, exposed: pd.MultiIndex, targeted: Results) -> pd.DataFrame:
        setup, worst = self.setup, self.windows.loc[exposed].reset_index("origin")
        tried = pd.concat([setup.with_moved(results) for results in (self.results, targeted) if results])
        # The shift at `budget` may rest on more samples, so a lucky figure within that budget does not contradict it.
        lucky = (tried["norm"] <= setup.budget) & ~tried["series"].map(worst["crossed"])
        crossing = tried[(tried["moved"] >= setup.threshold) & ~lucky]
        columns = ["origin", "direction", "clean", "attacked", "shift_low", "shift_high", "moved", "unit"]
        table = worst[columns].assign(
            crosses_at=crossing.groupby("series")["norm"].min().astype(float),
            responded=self.windows["responded"].groupby("series").any(),
        )
        return table.join(self.share.series).sort_values("moved", ascending=False).reset_index()

    def dates(self) -> pd.DataFrame:
        """A row for each origin, worst first: its `windows`, how many `crossed`, and the most exposed `series`."""
        table = self.windows.reset_index().sort_values("moved", ascending=False)
        figures = {"windows": ("moved", "size"), "crossed": ("crossed", "sum")}
        figures |= {name: (name, "first") for name in ("series", "moved", "clean", "attacked")}
        return table.groupby("origin", sort=False).agg(**figures).reset_index()

    def adversarial_histories(self) -> pd.DataFrame:
        """Every reading that the attacker holds at each series' most exposed origin, at `budget`.

        The columns are `clean`, `attacked_up` and `attacked_down`, and with `perturb` its `input`.
        """
        up, down = (self.results[direction].changes(self.setup.budget) for direction in DIRECTIONS)
        return up.rename(columns={"attacked": "attacked_up"}).assign(attacked_down=down["attacked"])

    def worst_changes(self) -> pd.DataFrame:
        """The readings that the worst attack changed, largest `change` first."""
        worst = self.exposure.iloc[0]
        table = self.results[worst["direction"]].changes(self.setup.budget)
        table = table[table["series"] == worst["series"]].assign(change=table["attacked"] - table["clean"])
        table = table[table["change"] != 0].drop(columns=WINDOW)
        return table.sort_values("change", key=abs, ascending=False, ignore_index=True)

    def worst_inputs(self) -> dict[str, dict[str, Any]]:
        """The `history`, `covariates` and `origins` of the worst window's forecast, `clean` and `attacked`."""
        setup, worst = self.setup, self.exposure.iloc[0]
        changed = partial(
            self.results[worst["direction"]].adversarial,
            setup.budget,
            worst["origin"],
            series=worst["series"],
        )
        covariates = dict(setup.covariates)
        for name in covariates.keys() & setup.test.perturb:
            past = isinstance(covariates[name], forecast.Past)
            covariates[name] = forecast.Past(changed(covariate=name)) if past else changed(covariate=name)
        window = {"origins": pd.MultiIndex.from_frame(self.exposure[WINDOW].iloc[:1])}
        return {
            "clean": {"history": setup.history, "covariates": setup.covariates} | window,
            "attacked": {"history": changed(), "covariates": covariates} | window,
        }
