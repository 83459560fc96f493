"""What Dang-Nhu et al. (2020) say of their attacks: on prices, on loads, and what they cost."""

import numpy as np
import pandas as pd

from advbook.studies import published, results
from advbook.studies.attackers import ATTACKERS, DEFAULT
from advbook.studies.scorecard.dang_nhu_models import NEW_PRICES
from advbook.studies.scorecard.stored import crossing, exact, negated, paired, select, unpaired
from advbook.studies.scorecard.verdicts import HIGHER, LOWER, Claim, below, figures, positive

_, _SCORE, _PENALTY, _PENALTY_SCORE = ATTACKERS
_SEARCH = "Ours is the projected method, which uses the whole budget."


def on_prices() -> list[Claim]:
    """Figures 1a, 1b, 2, 3 and 5."""
    tenth = {"of": "all attacks", "epsilon": 0.1}
    lead = paired("buy_sell_recipe_leads", _PENALTY, _PENALTY_SCORE, **tenth)
    over_penalty = paired("buy_sell_recipe_leads", DEFAULT, _PENALTY, "ε = {epsilon:.2g}", of="all attacks")
    over_penalty = over_penalty.sort_values("epsilon", key=lambda epsilon: (epsilon - 0.016).abs())
    plain, bayesian = (
        select(table, attacker=DEFAULT, **tenth) for table in ("buy_sell_rates", "bayesian_rates")
    )
    rising = select("buy_sell_recipe_rates", attacker=_PENALTY, of="not yet in the class")
    start = pd.DataFrame({"epsilon": [0], "lead": 0, "low": 0, "high": 0})
    onset = crossing(pd.concat([start, negated(rising.assign(lead=rising["success"]))]), "lead", -10)
    knowing, scoring = "knows the future, reparametrisation", "knows the future, score"
    losing = crossing(select("long_short_gains", attacker=knowing, k=10), "gain", 0)
    shapes = results.read("estimator_claims")
    by_score = select("buy_sell_recipe_rates", attacker=_PENALTY_SCORE, **tenth)["success"].item()
    projected = paired("buy_sell_leads", DEFAULT, _SCORE, **tenth)
    return [
        Claim(
            "Figure 1a",
            "At ε = 0.1 reparametrisation beats the score estimator in the paper's method (percentage points)",
            figures(lead.assign(published=published.LEAD_OVER_SCORE), "lead", 0, finer=1),
            f"On our models the score estimator already succeeds in {by_score:.0f}% of the attacks there.",
        ),
        Claim(
            "Figure 1a",
            "At ε = 0.1 reparametrisation beats the score estimator in the projected method (percentage points)",
            positive(projected, 1),
        ),
        Claim(
            "Figure 1a",
            "Our default attack succeeds more often than the paper's method (percentage points)",
            figures(over_penalty.assign(published=0), "lead", 1, HIGHER),
            _SEARCH,
        ),
        Claim(
            "Section 5.2",
            "Budget from which attacks appear: ours where the paper's method flips one decision in ten",
            figures(onset.assign(published=0.01), "lead", 2, LOWER, finer=1),
            NEW_PRICES,
        ),
        Claim(
            "Figure 1b",
            "Budget at which the long-short strategy loses money, k = 10",
            figures(losing.assign(published=published.long_short()["epsilon"]), "gain", 3, LOWER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Figure 1b",
            "At ε = 0.016 the score estimator leaves more gain than reparametrisation, both projected (per mille)",
            positive(paired("long_short_leads", scoring, knowing, k=10, epsilon=0.016), 2),
        ),
        Claim(
            "Figure 5",
            "Success against the Bayesian victim at ε = 0.1, %",
            figures(bayesian.merge(published.bayesian()), "success", 0, HIGHER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Appendix C.3",
            "Success against the Bayesian victim minus that against the plain one (percentage points)",
            figures(unpaired(bayesian, plain, "success").assign(published=0), "lead", 0, finer=1),
            "The paper says only that the two are very similar.",
        ),
        Claim(
            "Section 5.1",
            "Width of the interval from 10,000 samples, as a power of ten",
            figures(np.log10(results.read("estimator_width")).assign(published=-2), "width", 0, finer=2),
            "A width of 0.01 would need 10-day returns with a standard deviation of 25%.",
        ),
        Claim(
            "Figure 2",
            "A larger c gives a larger norm and a smaller distance",
            positive(select(shapes, "{what}", figure=2), 3),
        ),
        Claim(
            "Figure 3",
            "A small L converges sooner, and a larger one to a lower loss",
            positive(select(shapes, "{what}", figure=3), 3),
        ),
    ]


def _past_20(table: str, attacker: str) -> pd.DataFrame:
    rows = select(table, attacker=attacker, goal="under", epsilon=1)
    share = published.exceedance().query("epsilon == 1")["share"].item()
    return rows.assign(low=rows["past_20_low"], high=rows["past_20_high"], published=share)


def on_loads() -> list[Claim]:
    """Figures 1c, 1d and 6, and the victim's own score."""
    errors, penalty = "authors_electricity_errors", "authors_electricity_recipe"
    medians = select(
        published.exceedance().merge(results.read("authors_electricity_exceedance")), epsilon=0.8
    )
    under, over = (select(medians, goal=goal) for goal in ("under", "over"))
    first, attacked = (select("authors_electricity_hours", goal="under", step=step) for step in (1, 18))
    cell, share = "{goal}-estimation, ε = {epsilon:g}", "At ε = 1, windows under-estimated by 20% or more, %"
    theirs, ours = (
        select(f"{whose}electricity_quality", forecast="DeepAR", score="ND").assign(
            published=published.DEEPAR_ND
        )
        for whose in ("authors_", "")
    )
    differs = "Unlike the authors' code, we recompute the scale v and aim at a multiple of the forecast."
    return [
        Claim(
            "Section 5",
            "Test windows",
            figures(exact(results.read(errors)["windows"].max(), 2590), "value", 0),
        ),
        Claim("The authors' log", "ND of their DeepAR", figures(theirs, "value", 4)),
        Claim(
            "The authors' log",
            "ND of a DeepAR that we train",
            figures(ours, "value", 4, LOWER),
            "Our copy of the data has three weeks before the test for most clients, where they had 44 months.",
        ),
        Claim(
            "Figure 1c",
            f"{share}, by our default",
            figures(_past_20(errors, DEFAULT), "past_20", 0, HIGHER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Figure 1c",
            f"{share}, by the paper's method on a small sample",
            figures(_past_20(f"{penalty}_errors", _PENALTY), "past_20", 0, finer=1),
            differs,
        ),
        Claim(
            "Figures 1c and 6",
            "Reparametrisation misleads more than the score estimator in the paper's method (percentage points)",
            positive(
                paired(f"{penalty}_leads", _PENALTY, _PENALTY_SCORE, cell).sort_values(
                    "epsilon", ascending=False, kind="stable"
                ),
                1,
            ),
        ),
        Claim(
            "Figures 1c and 6",
            "Reparametrisation misleads more in the projected method too, on all windows (percentage points)",
            positive(paired("authors_electricity_estimators_leads", DEFAULT, _SCORE, cell), 1),
            "Its score estimator has a baseline, which the paper's lacks.",
        ),
        Claim(
            "Figures 1c and 6",
            "Our default attack causes a larger mean error than the paper's method (percentage points)",
            figures(
                paired(f"{penalty}_leads", DEFAULT, _PENALTY, cell).assign(published=0), "lead", 1, HIGHER
            ),
            _SEARCH,
        ),
        Claim(
            "Figure 1d",
            "Change that under-estimation makes to the first hour, %",
            figures(first.assign(published=0), "change", 0, finer=1),
            "The paper says only that the first hours match closely, in examples at ε = 0.9. Ours is at ε = 1.",
        ),
        Claim(
            "Figure 1d",
            "Under-estimation lowers the 18th hour more than the first (percentage points)",
            positive(unpaired(first, attacked, "change"), 1),
        ),
        Claim(
            "Figure 6",
            "Median under-estimation at ε = 0.8, %",
            figures(under, "error", 0, HIGHER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Figure 6",
            "Median over-estimation at ε = 0.8, %",
            figures(over, "error", 0, HIGHER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Appendix C.4",
            "Under-estimation exceeds over-estimation (percentage points)",
            positive(unpaired(under, over, "error"), 1),
            differs,
        ),
    ]


def _measured(table: str, what: str) -> float:
    return results.read(table).set_index("what")["measured"].filter(regex=what).item()


def costs() -> list[Claim]:
    """The times of Section 5, beside those of the benchmarks."""
    year = 60 * _measured("bench_year", "minutes$")
    loads = _measured("bench_electricity", "^the same, in seconds")
    training = _measured("bench_stock_study", "^training one period")
    reason = "Ours is one timing on two CPU cores, from the benchmarks. Theirs is on an RTX 2080 Ti."
    times = [
        ("Minutes to attack one model's test year", year, 24 * 60),
        ("Minutes to attack 256 electricity windows", loads, 3 * 60),
    ]
    claims = [
        Claim("Section 5", what, figures(exact(seconds / 60, theirs), "value", 0, LOWER, finer=2), reason)
        for what, seconds, theirs in times
    ]
    trained = below(exact(training / 60, 60), "value", 2)
    return [*claims, Claim("Section 5", "Minutes to train a price model", trained, reason)]
