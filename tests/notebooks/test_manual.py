"""The code blocks of the manual and the README run as shown."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt
from skfolio.datasets import load_sp500_dataset
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from advbook import forecast, tabular
from audit_data import sales

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "book" / "manual").glob("*.md"))]


def blocks(page, language):
    """The page's code in one language, padded so that a traceback gives the page's line numbers."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return ["\n" * (token.map[0] + 1) + token.content for token in tokens if token.info == language]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def readers_own(page):
    """Write the files, and return the variables, that the page says its reader has."""
    loans = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (60, 2)), columns=["amount", "income"])
    held_out = loans.assign(defaulted=loans["amount"] > loans["income"])
    if page.stem in ("audit_forecaster", "files"):
        sales(series=2, steps=200).to_csv("sales.csv", index=False)
    match page.stem:
        case "README":
            return {"prices": load_sp500_dataset().loc["2017":"2019", ["KO", "XOM"]]}
        case "audit_classifier":
            pipeline = make_pipeline(StandardScaler(), LogisticRegression())
            return {"held_out": held_out, "pipeline": pipeline.fit(loans, held_out["defaulted"])}
        case "files":
            held_out.to_excel("loans.xlsx", sheet_name="2024", index=False)
        case "tabular":
            Path("loans.yml").write_text(blocks(page, "yaml")[0], encoding="utf-8")
    return {}


@pages_with("python")
@pytest.mark.filterwarnings("ignore:::gluonts", "ignore:::lightning")
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch, request):
    if any("chronos-bolt" in block for block in blocks(page, "python")):
        request.getfixturevalue("bolt")
    monkeypatch.chdir(tmp_path)
    namespace = readers_own(page)
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize(
    "block",
    [block for block in blocks(ROOT / "book/manual/models.md", "python") if "def load()" in block],
    ids=["torch", "samples"],
)
def test_a_module_with_a_load_function_stands_alone_and_its_model_can_be_attacked(block):
    module = {}
    exec(block, module)
    history = pd.DataFrame({"shop": np.random.default_rng(0).normal(100, 10, 60)})
    result = forecast.attack(module["load"](), history, forecast.Total(7), direction="up", epsilons=[0.5])
    assert (result.table["shift_low"] > 0).all()


@pages_with("yaml")
def test_each_yaml_block_is_a_schema_or_a_workflow(page, tmp_path):
    for block in blocks(page, "yaml"):
        document = yaml.safe_load(block)
        if "jobs" not in document:
            (tmp_path / "schema.yml").write_text(block, encoding="utf-8")
            assert list(tabular.Schema.read(tmp_path / "schema.yml").features) == list(document["features"])
