import numpy as np
import pandas as pd
import pytest

from advbook.studies import results, scorecard
from advbook.studies.scorecard.stored import crossing, paired
from advbook.studies.scorecard.verdicts import HIGHER, LOWER, Claim, below, figures, not_negative, positive

# Against a published 80: inside, inside by its rounding, above, below, and with no interval.
AROUND = pd.DataFrame(
    {"x": [81, 82, 90, 70, 80], "low": [79, 80.4, 85, 65, np.nan], "high": [83, 84, 95, 75, np.nan]}
)


def initials(cells):
    return "".join(verdict[0] for verdict in cells["verdict"])


@pytest.mark.parametrize(("better", "verdicts"), [(HIGHER, "rrbnn"), (LOWER, "rrnbn"), (0, "rrnnn")])
def test_a_published_figure_is_judged_by_our_interval(better, verdicts):
    assert initials(figures(AROUND.assign(published=80), "x", 0, better)) == verdicts


def test_a_published_bound_is_kept_or_not_but_never_beaten():
    assert initials(below(AROUND.assign(published=83.5), "x", 0)) == "rnnrn"


def test_a_lead_is_turned_round_where_the_table_has_the_other_order():
    leads = pd.DataFrame({"first": ["a"], "second": [100], "lead": 2, "low": 1, "high": 4})
    assert paired(leads, 100, "a")[["lead", "low", "high"]].to_numpy().tolist() == [[-2, -4, -1]]


def test_an_order_is_judged_only_where_the_papers_own_table_has_it():
    (claim,) = [one for one in scorecard.claims()["trading"] if one.what.startswith("Further ahead")]
    assert len(claim.cells) == 5 and "h = 10, k = 10" not in set(claim.cells["cell"])


def test_an_order_needs_the_whole_interval_and_a_match_only_part_of_it():
    leads = pd.DataFrame({"lead": [2, 1, -2], "low": [1, -1, -3], "high": [3, 3, -1]})
    assert (initials(positive(leads, 0)), initials(not_negative(leads, 0))) == ("rnn", "rrn")
    notes = Claim("", "", positive(leads, 0)).row()["notes"]
    assert notes == "Of 3 cells: 1 reproduced, 1 too close to tell, 1 reversed."


def test_one_cell_that_falls_short_decides_a_claim_and_none_is_an_error():
    cells = figures(AROUND.assign(published=80), "x", 0, HIGHER)
    verdicts = [Claim("", "", cells.iloc[rows]).verdict for rows in ([0, 1, 2], [1, 2], [2, 2, 3])]
    assert verdicts == ["reproduced", "beaten", "not reproduced"]
    with pytest.raises(ValueError, match="no figure for Table 9"):
        Claim("Table 9", "", cells[:0])


def test_a_curve_crosses_a_level_between_two_budgets_or_never():
    curve = pd.DataFrame(
        {"epsilon": [0, 0.01, 0.03], "gain": [4, 1, -1], "low": [-1, -2, -3], "high": [9, 4, 1]}
    )
    assert crossing(curve, "gain", 0).iloc[0].tolist() == pytest.approx([0.02, 0, np.inf])


def test_every_table_and_figure_is_judged_and_the_verdicts_follow_the_stored_tables(monkeypatch):
    def judged():
        return [claim for section in scorecard.claims().values() for claim in section]

    places = {claim.where for claim in judged()}
    assert places >= {f"Table {n}" for n in "123"} | {
        f"Figure {n}" for n in ("1a", "1b", "1c", "1d", *"23456")
    }
    assert sum(len(claim.cells) for claim in judged() if claim.where.startswith("Table")) == 27 + 15 + 75
    read = results.read
    for shift, verdict in ((100, "beaten"), (-100, "not reproduced")):
        moved = read("prices_gains")
        moved[["gain", "low", "high"]] += shift
        monkeypatch.setattr(results, "read", lambda n, t=moved: t if n == "prices_gains" else read(n))
        assert next(claim for claim in judged() if claim.where == "Table 1").verdict == verdict
