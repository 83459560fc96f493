"""The real book: every chapter is executed with papermill, and compiled with warnings as errors."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from advbook.core.files import book_root

NOTEBOOKS = sorted((book_root() / "notebooks").glob("*.ipynb"))
CHAPTERS = [path for path in NOTEBOOKS if path.name[0].isdigit()]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_with_one_parameters_cell(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    (parameters,) = (cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    names = ["seed", "device"] + ["profile", "data_dir", "scheduler"] * (path in CHAPTERS)
    assert set(names) <= set(re.findall(r"^\w+", parameters, re.M))


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    out = tmp_path_factory.mktemp("book")
    done = subprocess.run(
        [Path(sys.executable).with_name("advbook"), "build"], cwd=out, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return out / "_build" / "html"


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_ran_without_a_warning_and_shows_captioned_figures(html, path):
    cells = nbformat.read(html / "_sources/notebooks" / path.name, as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    page = (html / "notebooks" / f"{path.stem}.html").read_text(encoding="utf-8")
    figures = sum("image/png" in output.get("data", ()) for output in outputs)
    assert (
        figures
        == page.count("<figcaption>")
        == len(re.findall(r'<img alt="[A-Z][^"]+" src="../_images', page))
        > 0
    )
    assert "Made with the quick profile" in page and ">nan<" not in page


def test_no_page_loads_anything_from_another_host(html):
    assert (html / "index.html").exists()
    for path in html.rglob("*.html"):
        page = path.read_text(encoding="utf-8")
        assert not re.findall(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//', page), path
    assert "tex-svg-full.js" in (html / "notebooks/01_model.html").read_text(encoding="utf-8")
    assert (html / "_static/tex-svg-full.js").exists()
