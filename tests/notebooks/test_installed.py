"""The package as users install it, run from a folder that knows nothing of the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from advbook.core.storage.files import book_root

BOOK = ("book", "notebooks", "_config.yml", "_toc.yml")
MODELS = """
import pathlib, sys
import pandas as pd
import advbook

pathlib.Path("ran_in").write_text(f"{sys.prefix}\\n{advbook.__file__}")

def classifier():
    from sklearn.linear_model import LogisticRegression
    rows = pd.read_csv("training.csv")
    return LogisticRegression().fit(rows.iloc[:, :2], rows["bad"])

def forecaster():
    from advbook import forecast
    return forecast.TorchForecaster(lambda x, noise: x.mean(-1)[:, None, None] + noise, context=8, horizon=2)
"""
NAME = "=<b>$x$</b>"


def call(*words, status=0, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr[-3000:]


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in found}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with a copy of the working tree."""
    folder = tmp_path_factory.mktemp("source")
    for name in (*BOOK, "src", "pyproject.toml", "README.md", ".gitignore"):
        if (book_root() / name).is_dir():
            shutil.copytree(
                book_root() / name, folder / name, ignore=shutil.ignore_patterns(".*", "__pycache__")
            )
        else:
            shutil.copy(book_root() / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        call(*git, *words)
    return folder


@pytest.fixture(scope="module")
def environments(source, tmp_path_factory):
    """A new environment for each way to install. It borrows the dependencies, but not advbook, from this one."""
    folder, offline = (
        tmp_path_factory.mktemp("installed"),
        ["--no-deps", "--no-index", "--no-build-isolation"],
    )
    call(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", folder, source)
    found = {}
    for name, package in {"wheel": next(folder.glob("*.whl")), "git": f"git+{source.as_uri()}"}.items():
        call(sys.executable, "-m", "venv", "--without-pip", folder / name)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / name}))
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        call(folder / name / "bin/python", "-m", "pip", "install", *offline, "--ignore-installed", package)
        found[name] = folder / name, packages / "advbook"
    return found


@pytest.fixture
def audit(tmp_path):
    """Runs an audit in `tmp_path`, for a user whose own `python3` kernel is another."""
    (tmp_path / "mine.py").write_text(MODELS)
    (tmp_path / "jupyter/kernels/python3").mkdir(parents=True)
    other = {"argv": ["false"], "display_name": "Another", "language": "python"}
    (tmp_path / "jupyter/kernels/python3/kernel.json").write_text(json.dumps(other))

    def run(environment, kind, status, *options):
        prefix, package = environment
        words = ["run", f"audit_{kind}", "-p", "data", "data.csv", "-p", "model", f"mine:{kind}", *options]
        variables = os.environ | {"JUPYTER_PATH": str(tmp_path / "jupyter"), "PYTHONPATH": ""}
        call(prefix / "bin/advbook", *words, "--out", "report", status=status, cwd=tmp_path, env=variables)
        assert (tmp_path / "ran_in").read_text().splitlines() == [str(prefix), str(package / "__init__.py")]
        page = (tmp_path / "report/report.html").read_text(encoding="utf-8")
        assert page.index('class="verdict') < page.index("<figure")
        assert 2 * page.count("<figcaption>") == page.count("<img alt=") > 0  # one is for a phone
        assert "<b>$x$" not in page and "&lt;b&gt;$x$" in page
        return json.loads((tmp_path / "report/summary.json").read_text())

    return run


def test_both_ways_install_the_same_code_chapters_prose_and_configuration(source, environments):
    expected = files(source / "src/helpers/advbook")
    expected |= {"_book" / path: content for path, content in files(source).items() if path.parts[0] in BOOK}
    assert Path("_book/notebooks/01_model.ipynb") in expected
    for _, package in environments.values():
        assert files(package) == expected


def test_the_audit_of_a_classifier_runs_from_the_wheel(environments, audit, tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(140, 2)), columns=[NAME, "b"])
    rows["bad"] = rows.sum(axis=1) > 0
    rows[:100].to_csv(tmp_path / "training.csv", index=False)
    rows[100:].to_csv(tmp_path / "data.csv", index=False)
    options = ["-p", "target", "bad", "-p", "threshold", "0.95", "-p", "epsilons", "[0.5]"]
    summary = audit(environments["wheel"], "classifier", 3, *options)
    assert summary["passed"] is False and summary["robust_accuracy"] < 0.95 < summary["quality"]["auc"]
    examples = pd.read_csv(tmp_path / "report/tables/examples.csv")
    assert len(examples) == round(40 * (summary["clean_accuracy"] - summary["robust_accuracy"]))
    assert f"'{NAME}" in examples and NAME in (tmp_path / "report/schema.yml").read_text()


def test_the_audit_of_a_forecaster_runs_from_the_repository(environments, audit, tmp_path):
    sales = pd.DataFrame(np.random.default_rng(0).normal(100, 1, (60, 2)), columns=[NAME, "b"])
    sales.to_csv(tmp_path / "data.csv", index_label="step")
    summary = audit(environments["git"], "forecaster", 0, "-p", "threshold", "0.5")
    assert (summary["audit"], summary["passed"]) == ("forecaster", True)
