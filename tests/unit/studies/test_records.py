import subprocess
import sys

import pandas as pd
import pytest

from advbook.cli import main

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["IPython", "papermill", "myst_nb", "nbformat", "dask", "distributed"]))
from advbook.cli.main import main
main()
"""


def test_record_needs_neither_jupyter_nor_dask_and_says_how_each_table_was_made(tmp_path):
    words = ["record", "buy_sell_year", "--profile", "quick", "--seed", "3", "--device", "cpu"]
    subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, *words, "--out", tmp_path], check=True)
    origin = (tmp_path / "buy_sell_year.csv").read_text().splitlines()[0]
    assert origin.startswith(f"# `advbook {' '.join(words)}` on ")
    assert origin.endswith("thread(s), with seed 3 and the data of the embedded samples")
    table = pd.read_csv(tmp_path / "buy_sell_year.csv", skiprows=1)
    assert (table["low"] <= table["success"]).all() and (table["success"] <= table["high"]).all()
    assert table[["days", "windows"]].drop_duplicates().to_numpy().tolist() == [[4, 40]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name at least one of the studies prices, "),
        (["buy_sell", "buy_sel"], "not 'buy_sel'"),
        (["buy_sell", "--profile", "quick"], "Give --out"),
        (["authors_electricity", "--profile", "quick", "--out", "."], "Give a --data-dir that has"),
    ],
)
def test_record_names_what_is_wrong_before_it_works(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main.main(["record", *words])
    assert message in capsys.readouterr().err
