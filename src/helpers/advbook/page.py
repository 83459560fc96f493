"""What a notebook puts on its page: numbers for the prose, tables, and where they came from."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Mapping

import matplotlib as mpl
import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, display, publish_display_data
from myst_nb import glue

from advbook.core.tasks.runner import hardware
from advbook.plots.style import STYLE
from advbook.studies import results
from advbook.studies.run import Profile, Run

_LITERAL = "tex2jax_ignore mathjax_ignore"  # so that MathJax leaves a name with two dollar signs alone
_VERDICT_STYLE = "border-left: 5px solid #0072B2; background: #0072B214; padding: 0.9em 1.2em 0.1em"


def start(
    profile: Profile, data_dir: str | None, seed: int, device: str, scheduler: str | None = None
) -> Run:
    """Check a chapter's parameters, and make a cell that ends in a Figure show it in the book's style."""
    run = Run(profile, data_dir, seed, device, scheduler)
    if shell := get_ipython():
        shell.run_line_magic("matplotlib", "inline")
    mpl.rcParams.update(STYLE)
    return run


def verdict(text: str) -> None:
    """Show a report's conclusion, in plain text. The first line is the headline, and each other a paragraph."""
    headline, *lines = map(html.escape, text.strip().splitlines())
    paragraphs = f'<p style="font-size: 1.25em; font-weight: 600">{headline}</p>'
    paragraphs += "".join(f"<p>{line}</p>" for line in lines if line)
    display(HTML(f'<div class="verdict {_LITERAL}" style="{_VERDICT_STYLE}">{paragraphs}</div>'))


def paragraph(text: str) -> None:
    """Show plain text."""
    display(HTML(f'<p class="{_LITERAL}" style="margin: 0.6em 0">{html.escape(text)}</p>'))


def note(text: str) -> None:
    """Show one line of plain text in small print."""
    display(HTML(f'<p class="{_LITERAL}"><small>{html.escape(text)}</small></p>'))


def provenance(run: Run, data: str) -> None:
    """Say which data and profile made this page."""
    machine = hardware(run.device) + (" and a cluster" if run.scheduler else "")
    note(f"Made with the {run.profile} profile and seed {run.seed} on {machine}. Data: {data}.")


def numbers(**values: float | str) -> None:
    """Glue values for the prose, which quotes one as ``{glue:text}`name:.1f```.

    JupyterLab does not fill in those quotes, so the values are also shown in a line that the book's CSS hides.
    """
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


def table(name: str, frame: pd.DataFrame, digits: int = 3, show: bool = True) -> None:
    """Show a table, with its index if that has a name. `advbook run` saves it unrounded as `tables/<name>.csv`."""
    flat = frame.reset_index(drop=not any(frame.index.names))
    saved = flat.copy(deep=False)
    for place, dtype in enumerate(flat.dtypes):
        if dtype.kind == "O":
            saved.isetitem(place, flat.iloc[:, place].astype(object).map(_as_text))
    # With these line ends a carriage return inside a cell is quoted too, and cannot start a new row.
    text = saved.rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")
    description, shown = {"table": name, "csv": text}, {}
    if show:
        formatters = {"epsilon": "{:g}".format, "effective_samples": "{:,.0f}".format}
        shown["text/html"] = flat.rename_axis(columns=None).to_html(
            index=False,
            border=0,
            classes=_LITERAL,
            na_rep="–",
            float_format=lambda x: f"{x:,.{digits}f}",
            formatters=formatters,
        )
    publish_display_data(shown, {"advbook": description})


def summary(document: Mapping[str, object]) -> None:
    """Hand `advbook run` its `summary.json`. It exits with status 3 if the field `passed` is False."""
    text = json.dumps(document, indent=2, allow_nan=False)  # a notebook would sort a dict's keys
    publish_display_data({}, {"advbook": {"summary": text}})


def draft(name: str, text: str) -> None:
    """Show a file for the user to edit, which `advbook run` saves as `name` and never overwrites."""
    shown = f'<pre class="{_LITERAL}" style="overflow: auto; max-height: 40em">{html.escape(text)}</pre>'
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
