import json

import numpy as np
import pandas as pd
import pytest

from advbook.audits import audit_forecaster
from advbook.cli.main import main
from audit_data import sales

MODEL = """
import numpy as np
from advbook import forecast

def last_week():
    def draw(history, samples, rng):
        return np.nanmean(history) + rng.normal(size=(samples, 3))
    return forecast.SampleFunction(draw, context=7, horizon=3, gaps=True)
"""


def audit(*words):
    with pytest.raises(SystemExit) as stop:
        main(["run", "audit_forecaster", "-p", "data", "sales.csv", "--out", "report", *words])
    return stop.value.code or 0


def test_a_users_model_fails_the_gate_and_its_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = sales(3, 60).replace({"shop 0": "=<b>$x$</b>"})
    table.iloc[::-1].to_csv("sales.csv", index=False, sep=";", decimal=",")
    (tmp_path / "shop_models.py").write_text(MODEL)
    assert audit("-p", "model", "shop_models:last_week", "-p", "threshold", "0.01", "-p", "origins", "2") == 3

    summary = json.loads((tmp_path / "report/summary.json").read_text(encoding="utf-8"))
    assert (summary["passed"], summary["series"], summary["series_crossed"]) == (False, 3, 3)
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        audit_forecaster("sales.csv", model="shop_models:last_week", threshold=0.01, origins=2).summary
        == summary
    )
    report = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert (
        "Failed: at a budget of 1" in report
        and "queries for each window" in report
        and "<b>$x$" not in report
    )
    assert report.count("<figcaption") == 4

    # The exported histories give the reported shift when the model is applied to them by hand.
    means = pd.read_csv("report/tables/adversarial_histories.csv").groupby("series").mean(numeric_only=True)
    shifts = (
        pd.read_csv("report/tables/shifts.csv")
        .query("epsilon == 1 and direction == 'up'")
        .set_index("series")
    )
    assert "'=<b>$x$</b>" in means.index
    np.testing.assert_allclose(
        3 * (means["attacked_up"] - means["clean"]), shifts["shift"][means.index], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("forecast", "message"),
    [("1 / (x[-1] == x[-1].round()).item()", "ZeroDivisionError"), ("5.0", "would prove nothing")],
    ids=["raises under attack", "never responds"],
)
def test_a_model_that_cannot_be_judged_exits_with_2(tmp_path, monkeypatch, capsys, forecast, message):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"step": range(40), "units": np.arange(40) % 7}).to_csv("sales.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom advbook import forecast\n"
        f"def load(): return forecast.SampleFunction(lambda x, n, rng: np.full((n, 1), {forecast}), 7, 1)\n"
    )
    assert (
        audit(
            "-p", "model", "mine:load", "-p", "threshold", "0.01", "-p", "queries", "50", "-p", "origins", "1"
        )
        == 2
    )
    assert message in capsys.readouterr().err
