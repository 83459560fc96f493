"""The real book: every notebook is executed with papermill, and compiled with warnings as errors."""

import os
import re
from pathlib import Path

import nbformat
import pytest

from advbook import audits, forecast, tabular
from advbook.core.errors import InputError
from advbook.core.storage.files import book_root

NOTEBOOKS = sorted((book_root() / "notebooks").glob("*.ipynb"))
CHAPTERS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
PAGES = sorted((book_root() / "book").rglob("[a-z]*.ipynb"))
UNUSABLE = {
    "profile": ["full", 1, None],
    "data_dir": ["no such folder", 0.5],
    "seed": [-1, 2**64, "1", 0.5, True],
    "device": ["gpu", 0],
    "scheduler": [8786],
    "year": [1992, 2001, "1997", 1997.5, [1997], None],
    "years": [[], [1992], [2001], 1997, "1997", ["1997"], [[1997]], [True]],
    "seeds": [0, 10**9, "2", 1.5, True, [1]],
    "windows": [1, 10**30, "16", 2.5, True, [16]],
}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def cells(path):
    return nbformat.read(path, as_version=4).cells


def code(path):
    return [cell.source for cell in cells(path) if cell.cell_type == "code"]


def parameters(path):
    (source,) = (cell.source for cell in cells(path) if "parameters" in cell.metadata.get("tags", ()))
    return dict(re.findall(r"^(\w+)(.*)", source, re.M))


@each(NOTEBOOKS + PAGES)
def test_a_notebook_is_stored_without_outputs(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells(path))


@each(CHAPTERS)
def test_a_chapter_explains_each_of_its_parameters(path):
    assert {"profile", "data_dir", "seed", "device", "scheduler"} <= set(parameters(path))
    assert all("  # " in line for line in parameters(path).values())


@each(CHAPTERS)
def test_a_chapter_refuses_an_unusable_parameter_by_name_in_its_first_cell(path):
    defaults, set_up = code(path)[:2]
    for name in parameters(path):
        for value in UNUSABLE[name]:
            with pytest.raises(InputError, match=rf"\b{name}\b"):
                exec(f"{defaults}\n{name} = {value!r}\n{set_up}", {})


@each(CHAPTERS)
def test_a_chapter_shows_captioned_figures_and_solutions_that_ran(html, path):
    page = (html / "notebooks" / f"{path.stem}.html").read_text(encoding="utf-8")
    images = re.findall(r'<img alt="([^"]*)" src="../_images', page)
    assert images and all(re.match("[A-Z].* ", alt) for alt in images)
    assert page.count('class="caption-number">Fig.') == len(images)
    assert "Made with the quick profile" in page
    solutions = page.split('<div class="solution')[1:]
    assert len(solutions) == page.count('<div class="exercise') >= 2
    assert all('class="cell_output' in solution for solution in solutions)


def test_chapter_8_attacks_bolt_where_it_was_fetched(bolt, html):
    assert "This machine lacks Bolt" not in (html / "notebooks/08_todays_forecasters.html").read_text("utf-8")


@each(CHAPTERS + PAGES)
def test_a_notebook_ran_without_a_warning_or_a_nan(html, path):
    (executed,) = (Path(os.environ["ADVBOOK_CACHE"]) / "chapters").glob(f"{path.stem}-*.ipynb")
    for output in (output for cell in cells(executed) for output in cell.get("outputs", ())):
        assert "Warning" not in output.get("text", "")
        if output.get("name") != "stderr":
            shown = output.get("text", "") + "".join(output.get("data", {}).get("text/html", ""))
            assert not re.search(r"\bnan\b", re.sub(r'src="[^"]*"', "", shown), re.I)


@each(CHAPTERS)
def test_the_download_is_the_notebook_as_it_is_stored(html, path):
    """The executed copy would override the reader's parameters, and name folders of the machine that built it."""
    assert (html / "_sources/notebooks" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("module", [audits, forecast, tabular], ids=lambda module: module.__name__)
def test_every_public_name_is_in_the_reference_with_an_example(html, module):
    short = module.__name__.removeprefix("advbook.")
    page = (html / f"book/api/{short}.html").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if f'id="{module.__name__}.{name}"' not in page] == []
    examples = "\n".join(code(book_root() / f"book/api/{short}.ipynb"))
    returned = {"AttackResult", "Classifier", "Forecaster", "Model", "Paths", "ProofResult"}
    returned |= {"ClassifierAudit", "ForecasterAudit", "LargestShifts", "SmallestChanges"}
    elsewhere = {
        "DEEPAR",
        "ELECTRICITY_PENALTY",
        "from_gluonts",
        "from_chronos",
        "from_nixtla",
        "FrameForecaster",
    }  # in Chapter 5, and in the manual
    assert set(module.__all__) - set(re.findall(rf"{short}\.(\w+)", examples)) <= returned | elsewhere


@pytest.mark.parametrize("reader", ["series.read_series", "tables.read_table"])
def test_each_reader_is_in_the_reference_with_an_example(html, reader):
    assert f'id="advbook.data.{reader}"' in (html / "book/api/audits.html").read_text(encoding="utf-8")
    assert f"{reader.partition('.')[2]}(" in "\n".join(code(book_root() / "book/api/audits.ipynb"))
