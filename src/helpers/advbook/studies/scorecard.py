"""Every table, figure and numeric claim of the two papers, judged by the tables in `book/results/`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from advbook.studies import published, tabular_published
from advbook.studies.attackers import ATTACKERS, DEFAULT
from advbook.studies.forecast_quality import OURS
from advbook.studies.results import read
from advbook.studies.tabular_cases import BUDGET
from advbook.studies.trading import BUDGETS
from advbook.studies.verdicts import HIGHER, LOWER, Claim, figures, not_negative, positive

_, _SCORE, _RECIPE, _RECIPE_SCORE = ATTACKERS
_PRICES = "We know of no cause but that the prices are a later download, and the models trained anew."
_SEARCH = "Ours is the projected method, which uses the whole budget."


def _rows(table: str | pd.DataFrame, label: str = "", /, **wanted: object) -> pd.DataFrame:
    """The rows with the `wanted` values, or one of a list of them. `label` is a template for their `cell`."""
    table = read(table) if isinstance(table, str) else table
    for column, value in wanted.items():
        table = table[table[column].isin(value if isinstance(value, list) else [value])]
    return table.assign(cell=[label.format(**row) for row in table.to_dict("records")])


def _negated(leads: pd.DataFrame) -> pd.DataFrame:
    return leads.assign(lead=-leads["lead"], low=-leads["high"], high=-leads["low"])


def _lead(name: str, first: object, second: object, label: str = "", /, **wanted: object) -> pd.DataFrame:
    """The paired lead of `first` over `second`, in whichever order the table has the two."""
    table = _rows(name, label, **wanted).astype({"first": str, "second": str})
    ahead, behind = (
        table[(table["first"] == str(a)) & (table["second"] == str(b))]
        for a, b in ((first, second), (second, first))
    )
    return ahead if len(ahead) else _negated(behind)


def _less(first: pd.DataFrame, second: pd.DataFrame, value: str) -> pd.DataFrame:
    """The difference of two figures that were not paired, with the errors added in squares."""
    (a, a_error), (b, b_error) = (
        (rows[value].to_numpy(), (rows["high"] - rows["low"]).to_numpy() / 2) for rows in (first, second)
    )
    error = np.hypot(a_error, b_error)
    return pd.DataFrame({"cell": first["cell"], "lead": a - b, "low": a - b - error, "high": a - b + error})


def _exact(value: float, stated: float) -> pd.DataFrame:
    return pd.DataFrame({"value": [value], "low": value, "high": value, "published": stated})


def crossing(curve: pd.DataFrame, value: str, level: float) -> pd.DataFrame:
    """The least `epsilon` at which the `value`, and each end of its interval, falls to `level`, by straight lines."""
    curve, found = curve.sort_values("epsilon"), {}
    for column in (value, "low", "high"):
        above, budgets = curve[column].to_numpy() - level, curve["epsilon"].to_numpy()
        place = int((above <= 0).argmax())
        pair = [place, max(place - 1, 0)]
        found[column] = np.interp(0, above[pair], budgets[pair]) if above[place] <= 0 else np.inf
    return pd.DataFrame([found])


def _trading() -> list[Claim]:
    cell, gains = "h = {h}, k = {k}", published.gains().merge(read("prices_gains"))
    longer, sampled = {"h": [5, 10]}, "samples_gain_leads"
    claims = [
        Claim(
            "Table 1",
            f"Long-short gain of the {model}, per mille",
            figures(_rows(gains, cell, model=model), "gain", 2, HIGHER * (model == OURS)),
            "Our prices are a later download. On them the authors' own trained models gain less at h = 1 too.",
        )
        for model in (OURS, "LSTM", "TCN")
    ]
    orders: list[tuple[str, str, str, object, object, Mapping[str, object]]] = [
        ("Section 4.1", "The LSTM gains more than the TCN", "prices_gain_leads", "LSTM", "TCN", {}),
        (
            "Section 4.1",
            "The probabilistic LSTM gains more than the TCN",
            "prices_gain_leads",
            OURS,
            "TCN",
            {},
        ),
        (
            "Section 4.1",
            "One day ahead, the LSTM gains more than the probabilistic one",
            "prices_gain_leads",
            "LSTM",
            OURS,
            {"h": 1, "k": [10, 30]},
        ),
        (
            "Section 4.1",
            "Further ahead, the probabilistic one gains more",
            "prices_gain_leads",
            OURS,
            "LSTM",
            longer,
        ),
        (
            "Section 4.1",
            "The LSTM gains more than the probabilistic one with 100 samples",
            sampled,
            "LSTM",
            100,
            longer,
        ),
        ("Figure 4", "10,000 samples gain more than 100", sampled, 10_000, 100, {}),
        ("Figure 4", "10,000 samples gain more than 1,000", sampled, 10_000, 1000, {}),
    ]
    claims += [
        Claim(where, what, positive(_lead(table, first, second, cell, **wanted), 2))
        for where, what, table, first, second, wanted in orders
    ]
    # The sampled days are spread evenly over the years, so they have the mean number of stocks.
    stocks = read("samples_skill")["windows"].max() / read("samples_gains")["days"].max()
    size = _exact(np.log10(stocks * gains["days"].min()), 6)
    return [
        Claim(
            "Section 5",
            "Test windows in all eight years, as a power of ten",
            figures(size, "value", 0, finer=1),
        ),
        *claims,
        Claim(
            "Section 4.1",
            "With 1,000 samples the probabilistic LSTM matches the LSTM",
            not_negative(_lead(sampled, 1000, "LSTM", cell, **longer), 2),
        ),
        Claim(
            "Figure 4",
            "10,000 samples gain as much as 100,000. We did not run 1,000,000",
            not_negative(_lead("more_samples_gain_leads", 10_000, 100_000, cell), 2),
        ),
    ]


def _skill() -> list[Claim]:
    ours, claims = read("samples_skill"), []
    for where, table in (("Table 2", published.skill_summary()), ("Table 3", published.skill())):
        for (model, samples), cells in table.merge(ours).groupby(["model", "samples"], sort=False):
            what = f"RPS of the {model}" + f" with {samples:,} sample{'s' * int(samples > 1)}" * (
                model == OURS
            )
            judged = figures(_rows(cells, "{statistic}"), "rps", 3, LOWER * (samples > 1))
            claims.append(Claim(where, what, judged, _PRICES))
    fewer, more = (
        _lead(table, count, 10_000, "{statistic}")
        for table, count in (("samples_skill_leads", 1000), ("more_samples_skill_leads", 100_000))
    )
    return [
        *claims,
        Claim(
            "Appendix C.2",
            "The RPS is worse with 1,000 samples than with 10,000",
            positive(fewer, 4),
        ),
        Claim(
            "Appendix C.2",
            "It is the same with 100,000, to three digits",
            figures(more.assign(published=0), "lead", 3, finer=1),
        ),
    ]


def _attacks_on_prices() -> list[Claim]:
    tenth = {"of": "all attacks", "epsilon": 0.1}
    lead = _lead("buy_sell_recipe_leads", _RECIPE, _RECIPE_SCORE, **tenth)
    over_recipe = _lead("buy_sell_recipe_leads", DEFAULT, _RECIPE, "ε = {epsilon:.2g}", of="all attacks")
    over_recipe = over_recipe.sort_values("epsilon", key=lambda epsilon: (epsilon - 0.016).abs())
    plain, bayesian = (
        _rows(table, attacker=DEFAULT, **tenth) for table in ("buy_sell_rates", "bayesian_rates")
    )
    rising = _rows("buy_sell_recipe_rates", attacker=_RECIPE, of="not yet in the class")
    start = pd.DataFrame({"epsilon": [0], "lead": 0, "low": 0, "high": 0})
    onset = crossing(pd.concat([start, _negated(rising.assign(lead=rising["success"]))]), "lead", -10)
    knowing, scoring = "knows the future, reparametrisation", "knows the future, score"
    losing = crossing(_rows("long_short_gains", attacker=knowing, k=10), "gain", 0)
    dials = read("estimator_claims")
    by_score = _rows("buy_sell_recipe_rates", attacker=_RECIPE_SCORE, **tenth)["success"].item()
    projected = _lead("buy_sell_leads", DEFAULT, _SCORE, of="all attacks", epsilon=BUDGETS[6])
    return [
        Claim(
            "Figure 1a",
            "At ε = 0.1 the paper's method succeeds more often with reparametrisation than with the score, points",
            figures(lead.assign(published=published.LEAD_OVER_SCORE), "lead", 0, finer=1),
            f"On our models the score already succeeds in {by_score:.0f}% of the attacks there.",
        ),
        Claim("Figure 1a", "So does the projected method, at ε = 0.016", positive(projected, 1)),
        Claim(
            "Figure 1a",
            "Success of our default less that of the paper's method, points",
            figures(over_recipe.assign(published=0), "lead", 1, HIGHER),
            _SEARCH,
        ),
        Claim(
            "Section 5.2",
            "Budget from which attacks appear: ours where the paper's method flips one decision in ten",
            figures(onset.assign(published=0.01), "lead", 2, LOWER, finer=1),
            _PRICES,
        ),
        Claim(
            "Figure 1b",
            "Budget at which the long-short strategy loses money, k = 10",
            figures(losing.assign(published=published.long_short()["epsilon"]), "gain", 3, LOWER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Figure 1b",
            "At ε = 0.016 the score leaves more gain than reparametrisation, both projected, per mille",
            positive(_lead("long_short_leads", scoring, knowing, k=10, epsilon=0.016), 2),
        ),
        Claim(
            "Figure 5",
            "Success against the Bayesian victim at ε = 0.1, %",
            figures(bayesian.merge(published.bayesian()), "success", 0, HIGHER, finer=1),
            _SEARCH,
        ),
        Claim(
            "Appendix C.3",
            "That less the success against the plain victim, points",
            figures(_less(bayesian, plain, "success").assign(published=0), "lead", 0, finer=1),
            "The paper says only that the two are very similar.",
        ),
        Claim(
            "Section 5.1",
            "Width of the interval from 10,000 samples, as an order of magnitude",
            figures(read("estimator_width").assign(published=0.01), "width", 2, finer=2),
            "A width of 0.01 would need 10-day returns with a standard deviation of 25%.",
        ),
        Claim(
            "Figure 2",
            "A larger c gives a larger norm and a smaller distance",
            positive(_rows(dials, "{what}", figure=2), 3),
        ),
        Claim(
            "Figure 3",
            "A small L converges sooner, and a larger one to a lower loss",
            positive(_rows(dials, "{what}", figure=3), 3),
        ),
    ]


def _past_20(table: str, attacker: str) -> pd.DataFrame:
    rows = _rows(table, attacker=attacker, goal="under", epsilon=1)
    share = published.exceedance().query("epsilon == 1")["share"].item()
    return rows.assign(low=rows["past_20_low"], high=rows["past_20_high"], published=share)


def _attacks_on_loads() -> list[Claim]:
    errors, recipe = "authors_electricity_errors", "authors_electricity_recipe"
    medians = _rows(published.exceedance().merge(read("authors_electricity_exceedance")), epsilon=0.8)
    under, over = (_rows(medians, goal=goal) for goal in ("under", "over"))
    first, attacked = (_rows("authors_electricity_hours", goal="under", step=step) for step in (1, 18))
    cell, share = "{goal}-estimation, ε = {epsilon:g}", "At ε = 1, windows under-estimated by 20% or more, %"
    theirs, ours = (
        _rows(f"{whose}electricity_quality", forecast="DeepAR", score="ND").assign(
            published=published.DEEPAR_ND
        )
        for whose in ("authors_", "")
    )
    differs = "Unlike the authors' code, we recompute the scale v and aim at a multiple of the forecast."
    return [
        Claim("Section 5", "Test windows", figures(_exact(read(errors)["windows"].max(), 2590), "value", 0)),
        Claim("The authors' log", "ND of their DeepAR", figures(theirs, "value", 4)),
        Claim(
            "The authors' log",
            "The same for a DeepAR that we train",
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
            "The same by the paper's method, on a small sample of the windows",
            figures(_past_20(f"{recipe}_errors", _RECIPE), "past_20", 0, finer=1),
            differs,
        ),
        Claim(
            "Figures 1c and 6",
            "The paper's method misleads more with reparametrisation than with the score, points",
            positive(
                _lead(f"{recipe}_leads", _RECIPE, _RECIPE_SCORE, cell).sort_values(
                    "epsilon", ascending=False, kind="stable"
                ),
                1,
            ),
        ),
        Claim(
            "Figures 1c and 6",
            "So does the projected method, on all windows",
            positive(_lead("authors_electricity_estimators_leads", DEFAULT, _SCORE, cell), 1),
            "Its score estimator has a baseline, which the paper's lacks.",
        ),
        Claim(
            "Figures 1c and 6",
            "Mean error by our default less that by the paper's method, points",
            figures(_lead(f"{recipe}_leads", DEFAULT, _RECIPE, cell).assign(published=0), "lead", 1, HIGHER),
            _SEARCH,
        ),
        Claim(
            "Figure 1d",
            "Under-estimation lowers the 18th hour more than the first, points",
            positive(_less(first, attacked, "change"), 1),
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
            "The first less the second, points",
            positive(_less(under, over, "error"), 1),
            differs,
        ),
    ]


def _measured(table: str, what: str) -> float:
    return read(table).set_index("what")["measured"].filter(regex=what).item()


def _costs() -> list[Claim]:
    year = 60 * _measured("bench_year", "minutes$")
    loads = _measured("bench_electricity", "^the same, in seconds")
    training = _measured("bench_stock_study", "^training one period")
    reason = "Ours is one timing on two CPU cores, from the benchmarks. Theirs is on an RTX 2080 Ti."
    times = [
        ("Minutes to attack one model's test year", year, 24 * 60),
        ("Minutes to attack 256 electricity windows", loads, 3 * 60),
        ("Minutes to train a price model, at most", training, 60),
    ]
    return [
        Claim("Section 5", what, figures(_exact(seconds / 60, theirs), "value", 0, LOWER, finer=2), reason)
        for what, seconds, theirs in times
    ]


def _breaks_more(rows: pd.DataFrame, more: np.ndarray, fewer: np.ndarray) -> pd.DataFrame:
    """The paired lead in points of an attack that alone breaks `more` victims, where another alone breaks `fewer`."""
    victims = rows["victims"].to_numpy()
    lead, error = (
        (more - fewer) / victims,
        1.96 * np.sqrt(more + fewer - (more - fewer) ** 2 / victims) / victims,
    )
    return rows.assign(lead=100 * lead, low=100 * (lead - error), high=100 * (lead + error), published=0)


def _poster() -> list[Claim]:
    theirs = tabular_published.published().xs("standard", level="training").reset_index()
    table = _rows(read("tabular_attacks").merge(theirs), "{model} on {data}", epsilon=BUDGET)
    by = {attack: rows.reset_index(drop=True) for attack, rows in table.groupby("attack")}
    anew = "The models are trained anew at fixed sizes, where TabularBench tunes each."
    reasons = {"URL": anew, "LCLD": f"{anew} Our loans are those of 2007 to 2011, and theirs later ones."}
    claims = [
        Claim(
            where,
            f"{what} on {data}, %",
            figures(
                _rows(by[attack], "{model}", data=data).assign(
                    published=lambda rows, column=column: rows[column]
                ),
                "robust_accuracy",
                1,
            ),
            reason,
        )
        for where, what, attack, column in (
            ("The chart", "Clean accuracy", "clean", "clean"),
            ("TabularBench", "Robust accuracy under CAA", "CAA", "caa"),
        )
        for data, reason in reasons.items()
    ]
    kinder = "Our versions of all three attacks submit every step's point, rounded and repaired, and not just the last."
    for other in ("LowProFool", "CPGD"):
        missed = by[other]["missed_by_capgd"].to_numpy()
        net = (
            (by[other]["robust_accuracy"] - by["CAPGD"]["robust_accuracy"]) * by[other]["victims"] / 100
        ).round()
        claims += [
            Claim(
                "The chart",
                f"Robust accuracy under {other} less that under CAPGD, points",
                not_negative(_breaks_more(by[other], net.to_numpy() + missed, missed), 1),
                kinder,
            ),
            Claim(
                "The diagram",
                f"Successes of {other} that CAPGD misses, over all ten models",
                figures(_exact(missed.sum(), 0), "value", 0),
                kinder,
            ),
        ]
    lead = _breaks_more(
        by["auto"], by["auto"]["missed_by_caa"].to_numpy(), by["CAA"]["missed_by_auto"].to_numpy()
    )
    what = "Robust accuracy under our CAA less that under our default, points"
    return [
        *claims,
        Claim("Next steps", what, figures(lead, "lead", 1, HIGHER), "The default rounds inside its search."),
    ]


def claims() -> dict[str, list[Claim]]:
    """All claims, by section of the scorecard."""
    return {
        "trading": _trading(),
        "skill": _skill(),
        "prices": _attacks_on_prices(),
        "electricity": _attacks_on_loads(),
        "costs": _costs(),
        "poster": _poster(),
    }


def rows(some: list[Claim]) -> pd.DataFrame:
    """A line for each claim."""
    return pd.DataFrame(claim.row() for claim in some)


def cells(some: list[Claim]) -> pd.DataFrame:
    """A line for each cell of the claims that have several."""
    parts = {f"{claim.where}. {claim.what}": claim.cells for claim in some if len(claim.cells) > 1}
    return pd.concat(parts, names=["claim"]).reset_index("claim").drop(columns="verdict")
