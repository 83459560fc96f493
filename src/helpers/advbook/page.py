"""What a notebook puts on its page: numbers for the prose, tables, and where they came from."""

import html
import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import matplotlib as mpl
import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, display, publish_display_data
from matplotlib.figure import Figure

from advbook.core import numerals
from advbook.core.tasks.runner import hardware
from advbook.plots.style import STYLE
from advbook.plots.svg import svg
from advbook.studies import results
from advbook.studies.run import Profile, Run

MOST_ROWS, MOST_LETTERS = 200, 20_000  # that a page shows of a table and of a draft
_LITERAL = "tex2jax_ignore mathjax_ignore"  # so that MathJax leaves a name with two dollar signs alone
# A verdict's look is inline, so that JupyterLab shows it too: a sign, a colour, and the sides that have a border.
_VERDICTS = {
    None: ("", "#0072B2", "0 0 0 5px"),
    True: ("✓", "#007A5A", "0 0 0 5px"),
    False: ("✗", "#C03A00", "3px 3px 3px 14px"),
}
_HASHED = {
    "file": "SHA-256 of the file",
    "weights": "hash of its weights",
    "outputs": "hash of its outputs on the audited inputs, since its weights cannot be read",
    "content": "hash of its content",
}
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]+(?: +[\u0590-\u08ff]+)*")
_LABELS = ("year", "seed", "row", "series", "class", "origin")  # whole numbers that count nothing


def _text(text: str) -> str:
    """Plain text as HTML. Words that run from right to left are isolated, or they reorder the numbers after them."""
    return _RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", html.escape(text))


def start(
    profile: Profile, data_dir: str | None, seed: int, device: str, scheduler: str | None = None
) -> Run:
    """Check a chapter's parameters, and make a cell that ends in a Figure show it in the book's style."""
    run = Run(profile, data_dir, seed, device, scheduler)
    if shell := get_ipython():
        warnings.filterwarnings("ignore", "IProgress not found")  # from libraries that import tqdm.auto
        shell.run_line_magic("matplotlib", "inline")
    mpl.rcParams.update(STYLE)
    return run


def start_report(seed: int, device: str) -> Run:
    """`start`, for an audit. Its figures are SVG, each with a second layout for a phone."""
    run = start("quick", None, seed, device)
    if shell := get_ipython():
        formatters = shell.display_formatter.formatters
        formatters["image/png"].pop(Figure, None)
        formatters["image/svg+xml"].for_type(Figure, lambda one: (svg(one), {"phone": svg(one, phone=True)}))
    return run


def verdict(text: str, passed: bool | None = None) -> None:
    """Show a report's conclusion, in plain text. The first line is the headline, and each other a paragraph."""
    headline, *lines = map(_text, text.strip().splitlines())
    sign, colour, widths = _VERDICTS[passed]
    sign = sign and f'<span aria-hidden="true" style="color: {colour}">{sign} </span>'
    paragraphs = f'<p style="font-size: 1.25em; font-weight: 600">{sign}{headline}</p>'
    paragraphs += "".join(f"<p>{line}</p>" for line in lines if line)
    look = f"border: solid {colour}; border-width: {widths}; background: {colour}12; padding: 0.9em 1em 0.1em"
    display(HTML(f'<div class="verdict {_LITERAL}" style="{look}">{paragraphs}</div>'))


def advice(sentences: Iterable[str], title: str = "What to do about it") -> None:
    """Show a short list in plain text, or nothing if it is empty."""
    if items := "".join(f"<li>{_text(sentence)}</li>" for sentence in sentences if sentence):
        display(HTML(f'<div class="advice {_LITERAL}"><h2>{html.escape(title)}</h2><ul>{items}</ul></div>'))


def identity(audited: Mapping[str, Any]) -> None:
    """Show the field `identity` of an audit's summary: what was audited and when, with the hashes."""
    entries = [("Model", model) for model in audited["models"]]
    entries += [(name.title(), audited[name]) for name in ("data", "schema") if audited[name]]
    items = ""
    for title, entry in entries:
        period = ", from {} to {}".format(*entry["period"]) if entry.get("period") else ""
        hashed = f"<small>{_HASHED[entry['hash_of']]}: <code>{entry['hash']}</code></small>"
        items += f"<dt>{title}</dt><dd>{_text(entry['name'] + period)}<br>{hashed}</dd>"
    items += f"<dt>Audited</dt><dd>{audited['date']} (UTC), with advbook {audited['advbook']}</dd>"
    display(HTML(f'<dl class="identity {_LITERAL}">{items}</dl>'))


def paragraph(text: str) -> None:
    """Show plain text."""
    display(HTML(f'<p class="{_LITERAL}" style="margin: 0.6em 0">{_text(text)}</p>'))


def note(text: str) -> None:
    """Show one line of plain text in small print."""
    display(HTML(f'<p class="{_LITERAL}"><small>{_text(text)}</small></p>'))


def provenance(run: Run, data: str) -> None:
    """Say which data and profile made this page."""
    machine = hardware(run.device) + (" and a cluster" if run.scheduler else "")
    note(f"Made with the {run.profile} profile and seed {run.seed} on {machine}. Data: {data}.")


def numbers(**values: float | str) -> None:
    """Glue values for the prose, which quotes one as ``{glue:text}`name:.1f```.

    JupyterLab does not fill in those quotes, so the values are also shown in a line that the book's CSS hides.
    """
    from myst_nb import glue  # it imports Sphinx, which an audit does without

    plain = {name: value if isinstance(value, str) else float(value) for name, value in values.items()}
    for name, value in plain.items():
        glue(name, value, display=False)
    text = ", ".join(
        f"{name} = {value:{'' if isinstance(value, str) else '.6g'}}" for name, value in plain.items()
    )
    display(HTML(f'<p class="glued {_LITERAL}"><small>{html.escape(text)}</small></p>'))


def _as_text(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula (CSV injection)."""
    if isinstance(value, str) and value.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value


def _writer(column: pd.Series, digits: int | None) -> Callable[[Any], str] | None:
    """How to write a column's numbers. Unless `digits` says, a typical entry decides the decimals of all."""
    if column.name == "epsilon" and column.dtype.kind == "f":
        return partial(numerals.number, digits=6)
    if column.name == "effective_samples" or (column.dtype.kind in "iu" and column.name not in _LABELS):
        return "{:,.0f}".format
    if column.dtype.kind != "f" or digits is not None:
        return None
    sizes = column.abs().loc[lambda size: (size > 0) & (size < math.inf)]
    power = math.floor(math.log10(sizes.median())) if len(sizes) else 0
    if not -3 < power < 15 or sizes.max() > 1000 * sizes.median():
        return numerals.number
    return lambda x: f"{x:z,.{min(3, max(0, 3 - power))}f}" if math.isfinite(x) else numerals.number(x)


def table(
    name: str,
    frame: pd.DataFrame,
    digits: int | None = None,
    show: bool = True,
    *,
    percent: Collection[str] = (),
    threshold: float = math.nan,
    headings: Mapping[str, str] | None = None,
) -> None:
    """Show a table, with its index if that has a name. `advbook run` saves it unrounded as `tables/<name>.csv`.

    `digits` fixes the decimals, and `headings` renames columns. The columns in `percent` hold shares, which get
    the digits that tell them from `threshold`. None of this changes the saved table.
    """
    flat = frame.reset_index(drop=not any(frame.index.names))
    saved = flat.copy(deep=False)
    for place, dtype in enumerate(flat.dtypes):
        if dtype.kind == "O":
            saved.isetitem(place, flat.iloc[:, place].astype(object).map(_as_text))
    # With these line ends a carriage return inside a cell is quoted too, and cannot start a new row.
    text = saved.rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")
    description, shown = {"table": name, "csv": text}, {}
    if show:

        def share(value: float) -> str:
            return numerals.apart(value, threshold, numerals.percent)[0]

        writers = [share if key in percent else _writer(own, digits) for key, own in flat.items()]
        titled = flat.head(MOST_ROWS).rename(columns=headings or {}).rename_axis(columns=None)
        with pd.option_context("display.max_colwidth", None):
            shown["text/html"] = titled.to_html(
                index=False,
                border=0,
                classes=_LITERAL,
                na_rep=numerals.MISSING,
                float_format=lambda x: numerals.number(x) if digits is None else f"{x:z,.{digits}f}",
                formatters=writers,
            )
        if len(flat) > MOST_ROWS:
            rest = f"These are the first {MOST_ROWS} of the {len(flat):,} rows of tables/{html.escape(name)}.csv."
            shown["text/html"] += f"<p><small>{rest}</small></p>"
    publish_display_data(shown, {"advbook": description})


def summary(document: Mapping[str, object]) -> None:
    """Hand `advbook run` its `summary.json`. It exits with status 3 if the field `passed` is False."""
    text = json.dumps(document, indent=2, allow_nan=False)  # a notebook would sort a dict's keys
    publish_display_data({}, {"advbook": {"summary": text}})


def draft(name: str, text: str) -> None:
    """Show a file for the user to edit, which `advbook run` saves as `name` and never overwrites."""
    part = html.escape(text[:MOST_LETTERS] + f"\n… and more in {name}" * (len(text) > MOST_LETTERS))
    shown = f'<pre class="{_LITERAL}" style="overflow: auto; max-height: 40em">{part}</pre>'
    publish_display_data({"text/html": shown}, {"advbook": {"draft": name, "text": text}})


def full_scale_tables(*names: str, prefix: str = "") -> dict[str, pd.DataFrame]:
    """Read the tables of `book/results/` with these names after `prefix`, and say which commands wrote them."""
    stored, files = {name: results.read(prefix + name) for name in names}, defaultdict(list)
    for name, frame in stored.items():
        files[frame.attrs["origin"]].append(f"{prefix}{name}.csv")
    sources = "".join(
        f"<p><code>{html.escape(', '.join(own))}</code> in <code>book/results</code>, written by "
        + re.sub("`(.*?)`", r"<code>\1</code>", html.escape(origin))
        + ".</p>"
        for origin, own in files.items()
    )
    title = f"Where the stored {'table comes' if len(names) == 1 else 'tables come'} from"
    display(HTML(f'<details class="sources {_LITERAL}"><summary>{title}</summary>{sources}</details>'))
    return stored


def full_scale(name: str) -> pd.DataFrame:
    """`full_scale_tables`, for one table."""
    return full_scale_tables(name)[name]
