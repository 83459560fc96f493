import json

import numpy as np
import pandas as pd
import pytest

from advbook.audits import audit_classifier
from advbook.cli.main import main

MODEL = """
import torch

def linear():
    return lambda x: torch.stack([0 * x[:, 0], x[:, 0] + 50 * x[:, 1] - 25], 1)
"""
SCHEMA = """
features:
  amount: {type: real, min: -9, max: 9, scale: 1}
  <b>flag: {type: integer, min: 0, max: 1}
constraints:
  - amount <= 8.5
"""


def test_a_pass_says_what_confirmed_it_and_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = np.arange(40) % 2
    pd.DataFrame({"amount": np.linspace(-2, 2, 40), "<b>flag": flags, "y": flags}).to_csv(
        "a.csv", index=False
    )
    (tmp_path / "own.py").write_text(MODEL)
    (tmp_path / "own.yml").write_text(SCHEMA)
    given = {"data": "a.csv", "target": "y", "model": "own:linear", "schema": "own.yml"}
    given |= {"cutoff": "0.3", "threshold": "0.9", "epsilons": "[0.5]"}
    with pytest.raises(SystemExit) as stop:
        main(["run", "audit_classifier", "--out", "report", *(w for p in given.items() for w in ("-p", *p))])
    assert not stop.value.code

    summary = json.loads((tmp_path / "report/summary.json").read_text(encoding="utf-8"))
    assert (summary["passed"], summary["cutoff"], summary["accuracy_after_switch"]) == (True, 0.3, 0)
    assert summary["confirmation"] == [{"effort": 4, "seed": 1, "attacked": 40, "added": 0}]
    assert summary["out_of_reach"] == [{"feature": "<b>flag", "least_budget": 1, "accuracy_after_switch": 0}]
    assert summary["rules"] == [{"rule": "amount <= 8.5", "tolerance": 0, "binds": ["amount"]}]
    monkeypatch.syspath_prepend(tmp_path)
    assert audit_classifier(**given | {"cutoff": 0.3, "threshold": 0.9, "epsilons": [0.5]}).summary == summary
    report = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert "cannot move &lt;b&gt;flag" in report and "<b>flag" not in report
    assert "What to do about it" in report and summary["identity"]["data"]["hash"] in report
    assert "amount &lt;= 8.5" in report and "That round added no broken row." in report
