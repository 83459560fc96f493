"""What the poster of Simonetto et al. (2024) says, and TabularBench's figures for its next step."""

import numpy as np
import pandas as pd

from advbook.studies import results
from advbook.studies.scorecard.stored import exact, select
from advbook.studies.scorecard.verdicts import HIGHER, Claim, figures, not_negative
from advbook.studies.tabular import published
from advbook.studies.tabular.cases import BUDGET


def _breaks_more(rows: pd.DataFrame, more: np.ndarray, fewer: np.ndarray) -> pd.DataFrame:
    """The paired lead, in percentage points, of one attack over another.

    `more` victims are broken by the first alone, and `fewer` by the second alone.
    """
    victims = rows["victims"].to_numpy()
    lead = (more - fewer) / victims
    error = 1.96 * np.sqrt(more + fewer - (more - fewer) ** 2 / victims) / victims
    return rows.assign(lead=100 * lead, low=100 * (lead - error), high=100 * (lead + error), published=0)


def poster() -> list[Claim]:
    """Its chart, its diagram and its next steps."""
    theirs = published.leaderboard().xs("standard", level="training").reset_index()
    table = select(results.read("tabular_attacks").merge(theirs), "{model} on {data}", epsilon=BUDGET)
    by = {attack: rows.reset_index(drop=True) for attack, rows in table.groupby("attack")}
    anew = "The models are trained anew at fixed sizes, where TabularBench tunes each."
    reasons = {"URL": anew, "LCLD": f"{anew} Our loans are those of 2007 to 2011, and theirs later ones."}
    claims = []
    for where, what, attack, column in (
        ("The chart", "Clean accuracy", "clean", "clean"),
        ("TabularBench", "Robust accuracy under CAA", "CAA", "caa"),
    ):
        for data, reason in reasons.items():
            rows = select(by[attack], "{model}", data=data).rename(columns={column: "published"})
            claims.append(Claim(where, f"{what} on {data}, %", figures(rows, "robust_accuracy", 1), reason))
    cause = "Our versions of all three attacks submit every step's point, rounded and repaired, and not just the last."
    for other in ("LowProFool", "CPGD"):
        missed = by[other]["missed_by_capgd"].to_numpy()
        gap = by[other]["robust_accuracy"] - by["CAPGD"]["robust_accuracy"]
        net = (gap * by[other]["victims"] / 100).round()
        claims += [
            Claim(
                "The chart",
                f"Robust accuracy is no lower under {other} than under CAPGD (percentage points)",
                not_negative(_breaks_more(by[other], net.to_numpy() + missed, missed), 1),
                cause,
            ),
            Claim(
                "The diagram",
                f"Successes of {other} that CAPGD misses, over all ten models",
                figures(exact(missed.sum(), 0), "value", 0),
                cause,
            ),
        ]
    lead = _breaks_more(
        by["auto"], by["auto"]["missed_by_caa"].to_numpy(), by["CAA"]["missed_by_auto"].to_numpy()
    )
    what = "Robust accuracy is higher under our CAA than under our default attack (percentage points)"
    return [
        *claims,
        Claim("Next steps", what, figures(lead, "lead", 1, HIGHER), "The default rounds inside its search."),
    ]
