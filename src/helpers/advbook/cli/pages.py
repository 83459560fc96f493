"""Compiling executed notebooks and prose into HTML that works offline."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from advbook.core.errors import NotebookError
from advbook.core.storage.files import book_root, copy_folder


def compile_html(source: Path, strict: bool, **sphinx_settings: object) -> Path:
    """Build the book in `source`, which has its `_toc.yml`, and return the HTML folder."""
    config = yaml.safe_load((book_root() / "_config.yml").read_text(encoding="utf-8"))
    config["sphinx"]["config"] |= sphinx_settings
    (source / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
    copy_folder(book_root() / "book" / "_static", source / "_static")
    # Of MathJax's 24 MB only this file is needed. It draws formulas as SVG, so it fetches no font.
    package = importlib.util.find_spec("sphinx-mathjax-offline")
    assert package and package.origin
    (source / "_extra" / "_static").mkdir(parents=True)
    shutil.copyfile(
        Path(package.origin).parent / "static/mathjax/tex-svg-full.js",
        source / "_extra/_static/tex-svg-full.js",
    )
    jupyter_book = [sys.executable, "-P", "-c", "from jupyter_book.cli.main import main; main()"]
    command = [*jupyter_book, "build", "-q", str(source)]
    done = subprocess.run(command + ["-W", "-n", "--keep-going"] * strict, capture_output=True, text=True)
    if done.returncode:
        complaints = done.stderr.split("Traceback")[0].strip() or done.stderr
        raise NotebookError(f"The pages did not compile:\n{complaints.replace(f'{source}/', '')}")
    html = source / "_build" / "html"
    # Readers download a notebook as it is stored. The executed copy has a cell that overrides their parameters.
    for download in (html / "_sources").rglob("*.ipynb"):
        if (stored := book_root() / download.relative_to(html / "_sources")).is_file():
            shutil.copyfile(stored, download)
    return html


def compile_report(source: Path) -> Path:
    """Build `source/report.ipynb` as a page on its own, with no navigation or search."""
    (source / "_toc.yml").write_text("format: jb-book\nroot: report\n", encoding="utf-8")
    theme = {"use_download_button": False, "navbar_persistent": [], "disable_search": True}
    return compile_html(source, strict=False, html_sidebars={"**": []}, html_theme_options=theme)
