import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import same_color

from advbook.plots import audit_classifier, style, tabular, tabular_defences
from advbook.plots.curves import curves, points

pytestmark = pytest.mark.filterwarnings("error")  # a warning would show on the page
LABELS = {"xlabel": "x", "ylabel": "y"}


def table(*names):
    """Two rows for each name, with a repeated index as `pd.concat` leaves it."""
    rows = pd.DataFrame({"epsilon": [0.1, 1.0], "y": [1.0, 2.0]})
    lines = pd.concat(rows.assign(name=name, y=rows["y"] + place) for place, name in enumerate(names))
    return lines.assign(low=lines["y"] - 0.5, high=lines["y"] + 0.25)


def legend(figure):
    """The handle of each entry of the only legend, once the figure has been rendered."""
    figure.savefig(io.BytesIO())
    (only,) = figure.legends
    return dict(zip((text.get_text() for text in only.texts), only.legend_handles, strict=True))


@pytest.mark.parametrize("names", [("CAPGD", "mine", "auto"), ("auto", "CAPGD", "mine")])
def test_a_method_has_its_own_colour_in_any_order_and_no_other_line_takes_it(names):
    entries = legend(curves(table(*names), "epsilon", "y", by="name", **LABELS))
    assert tuple(entries) == names
    assert same_color(entries["auto"].get_color(), style.VERMILION)
    assert same_color(entries["CAPGD"].get_color(), style.GREEN)
    assert same_color(entries["mine"].get_color(), style.PURPLE)


@pytest.mark.parametrize("draw", [curves, points])
def test_names_are_printed_literally_and_pyplot_holds_no_figure(draw):
    figure = draw(table("_hidden", "$x^$"), "epsilon", "y", by="name", panel="name", **LABELS)
    assert list(legend(figure)) == [axis.get_title() for axis in figure.axes] == ["_hidden", r"\$x^\$"]
    assert plt.get_fignums() == []


def test_the_verdicts_budget_is_marked_and_shares_read_in_per_cent():
    figure = curves(table("auto"), "epsilon", "y", level=1.5, mark=0.5, percent="y", **LABELS)
    assert list(legend(figure)) == ["the threshold", "the verdict's budget"]
    assert figure.axes[0].lines[-1].get_xdata() == [0.5, 0.5]
    assert "150%" in [text.get_text() for text in figure.axes[0].get_yticklabels()]


def test_a_point_with_no_interval_is_still_drawn():
    rows = table("auto").assign(low=[np.nan, 1.5])
    (line,) = curves(rows, "epsilon", "y", **LABELS).axes[0].lines
    assert line.get_xydata().tolist() == [[0.1, 1], [1, 2]]


def test_a_point_its_error_bar_and_its_published_cross_line_up():
    rows = table("first", "second").assign(published=[np.nan, np.nan, np.nan, 7])
    figure = points(rows, "epsilon", "y", by="name", **LABELS)
    bars, dots, crosses = figure.axes[0].collections
    ((x, published),) = crosses.get_offsets()
    assert (published, list(legend(figure))) == (7, ["first", "second", "published"])
    assert dots.get_offsets()[-1].tolist() == pytest.approx([x, 3])
    np.testing.assert_allclose(bars.get_segments()[-1], [[x, 2.5], [x, 3.25]])


def test_with_no_published_value_the_legend_has_no_cross():
    figure = curves(table("auto").assign(published=np.nan), "epsilon", "y", by="name", **LABELS)
    assert list(legend(figure)) == ["auto"]


def test_classes_whose_long_names_shorten_alike_keep_their_own_lines():
    rows = table("a" * 50 + "1", "a" * 50 + "2").rename(columns={"name": "class", "y": "robust_accuracy"})
    entries = legend(audit_classifier.robustness(rows[:2], rows, budget=1.0, threshold=0.8))
    assert len([name for name in entries if name.startswith("class a")]) == 2
    assert {"all rows", "the verdict's budget", "your threshold"} < set(entries)


def test_the_statuses_of_a_proof_stack_to_all_rows():
    counts = {"epsilon": [0.1], "misclassified": 1, "broken": 2, "undecided": 3, "proved_safe": 4}
    bars = tabular_defences.split(pd.DataFrame(counts)).axes[0].patches
    assert [(bar.get_y(), bar.get_height()) for bar in bars] == [(0, 40), (40, 30), (70, 20), (90, 10)]
    assert [bool(bar.get_hatch()) for bar in bars] == [False, True, False, False]


def test_a_proof_that_broke_no_row_still_has_its_figure():
    rows = pd.DataFrame({"epsilon": 0.1, "attack": ["auto", "solver"], "broken": 0, "found": 0})
    assert list(legend(tabular_defences.found(rows))) == ["auto", "solver"]


def test_a_command_or_a_page_that_draws_nothing_does_not_import_seaborn():
    code = "import sys, advbook.cli.main, advbook.page; sys.exit('seaborn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_line_is_called_exact_only_if_every_row_is_known_to_be_decided():
    rows = table("a", "b", "c").rename(columns={"name": "model", "y": "robust_accuracy"})
    figure = tabular.by_model(rows.assign(data="data", undecided=[0, 0, 0, 1, np.nan, np.nan]), "L2")
    assert list(legend(figure)) == ["a, exact", "b, upper bound", "c, upper bound"]
