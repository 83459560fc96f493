"""An audit's executed notebook as one HTML file, which needs no other file, no script and no network."""

import base64
import html
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup, Tag
from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("js-default")  # CommonMark with tables, in which HTML stays text
_LONG_WORD, _LONG_CELL, _PHONE, _LONGEST_CELL = 16, 24, 46, 600  # in letters
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body><main>{body}</main></body>
</html>
"""


def _embedded(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _figure(output: nbformat.NotebookNode, options: dict) -> str:
    """An image with its caption and alt text, which the cell's metadata has under `mystnb`, as in the book."""
    caption = options.get("figure", {}).get("caption", "")
    alt = html.escape(options.get("image", {}).get("alt", caption))
    svg, phone = output.data.get("image/svg+xml"), output.metadata.get("image/svg+xml", {}).get("phone")
    source = _embedded(svg) if svg else f"data:image/png;base64,{output.data['image/png']}"
    narrow = f'<img class="phone" alt="{alt}" src="{_embedded(phone)}">' if phone else ""
    caption = f"<figcaption>{_MARKDOWN.renderInline(caption)}</figcaption>"
    return f'<figure>{narrow}<img alt="{alt}" src="{source}">{caption}</figure>'


def _parts(cell: nbformat.NotebookNode) -> Iterator[str]:
    """What a cell shows. What it printed, such as a model's log, is only in the executed notebook."""
    tags = set(cell.metadata.get("tags", ()))
    if "remove-cell" in tags:
        return
    if cell.cell_type == "markdown":
        yield _MARKDOWN.render(cell.source)
    elif "remove-input" not in tags:
        yield f"<pre>{html.escape(cell.source)}</pre>"
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        if "image/svg+xml" in data or "image/png" in data:
            yield _figure(output, cell.metadata.get("mystnb", {}))
        elif "text/html" in data:
            yield data["text/html"]
        elif output.output_type == "execute_result":
            yield f"<pre>{html.escape(data.get('text/plain', ''))}</pre>"


def _prepare(table: Tag) -> None:
    """Give the style sheet what it needs to fit a table on paper and on a phone."""
    letters = 0
    for heading, *cells in zip(*(row(["th", "td"]) for row in table("tr")), strict=False):
        heading.string = heading.text.replace("_", "_\N{ZERO WIDTH SPACE}")
        words = " ".join(
            [heading.text.replace("\N{ZERO WIDTH SPACE}", " "), *(cell.text for cell in cells)]
        ).split()
        longest = max(map(len, words), default=0)
        fullest = max((len(cell.text) for cell in cells), default=0)
        letters += min(max(longest, fullest // 2), _LONG_WORD) + 2
        kinds = {
            "words": any(cell.text[:1].isalpha() for cell in cells),
            "long": fullest > _LONG_CELL,
            "breakable": longest > _LONG_WORD,
        }
        for cell in heading, *cells:
            cell["class"] = " ".join(kind for kind, holds in kinds.items() if holds)
        for cell in cells:
            cell["data-heading"] = heading.text
            if fullest <= min(longest, _LONG_WORD):  # a date would break at its hyphens
                cell["class"] = f"{cell['class']} whole"
            if len(cell.text) > _LONGEST_CELL:
                cell.string = cell.text[:_LONGEST_CELL] + "…"
    wide = letters > _PHONE or any(len(cell.text) > 2 * _PHONE for cell in table("td"))
    table["style"], table["class"] = f"--letters: {letters}", "wide" * wide


def write_report(executed: Path, report: Path) -> None:
    """Write the page of the notebook `executed` as the file `report`."""
    cells = nbformat.read(executed, as_version=4).cells
    body = BeautifulSoup("\n".join(part for cell in cells for part in _parts(cell)), "html.parser")
    for table in body("table"):
        _prepare(table)
    title = html.escape(body.h1.text if body.h1 else executed.stem)
    style = resources.files("advbook.cli").joinpath("report.css").read_text(encoding="utf-8")
    report.write_text(_PAGE.format(title=title, style=style, body=body), encoding="utf-8")
