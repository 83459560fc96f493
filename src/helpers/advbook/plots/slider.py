"""A budget slider: the page holds the content of every position, so it needs no kernel and no network."""

import base64
import html
import io
from collections.abc import Mapping

import pandas as pd
from IPython.display import HTML
from matplotlib.figure import Figure

# The script is an `oninput` attribute: JupyterLab and the static page both run those, and it needs no unique id.
_SHOW = """
const frames = this.closest('.budget-slider').querySelectorAll('[data-budget]');
frames.forEach((frame, place) => frame.hidden = place != this.value);
this.ariaValueText = this.nextElementSibling.value = frames[this.value].dataset.budget;
"""


def _markup(frame: Figure | pd.DataFrame, alt: str) -> str:
    if isinstance(frame, pd.DataFrame):
        return frame.to_html(index=False, border=0)
    png = io.BytesIO()
    frame.savefig(png, format="png")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img alt="{html.escape(alt)}" src="{source}" style="width: 100%; max-width: 40em">'


def slider(
    frames: Mapping[float, Figure | pd.DataFrame], answers: Mapping[float, str], start: float, caption: str
) -> HTML:
    """For each budget, the attacked input as a figure or a table, under the model's answer in words."""
    budgets = list(frames)
    positions = "".join(
        f'<div data-budget="{budget:g}"{" hidden" * (budget != start)}>'
        f'<p class="answer">{html.escape(answers[budget])}</p>'
        f"{_markup(frame, f'The clean and the attacked input at a budget of {budget:g}.')}</div>"
        for budget, frame in frames.items()
    )
    control = (
        f'<input type="range" min="0" max="{len(budgets) - 1}" value="{budgets.index(start)}" autocomplete="off" '
        f'aria-valuetext="{start:g}" oninput="{html.escape(_SHOW)}">'
    )
    return HTML(
        '<figure class="budget-slider mathjax_ignore">'
        f"<label>Budget ε {control}<output>{start:g}</output></label>"
        f'<div aria-live="polite">{positions}</div>'
        f"<figcaption><p>{html.escape(caption)}</p></figcaption></figure>"
    )
