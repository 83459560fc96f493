import pandas as pd
import pytest

from advbook.audits.forecaster.comparison import HARDER, SHIFT, compare, trade_off, verdicts


def compared(**defences):
    """Each defence's four measures, on three units that differ only in size."""
    rows = [
        {"data": "prices", "defence": name, "measure": measure, "unit": unit, "value": value * unit}
        for name, values in defences.items()
        for measure, value in zip((SHIFT, HARDER, "CRPS", "gain"), values, strict=True)
        for unit in (1, 2, 9)
    ]
    return compare(pd.DataFrame(rows))


def test_a_defence_is_judged_by_the_stronger_attack_and_by_every_target():
    table = compared(
        none=(8, 10, 30, 4), masked=(1, 6, 30, 4), blind=(0.1, 0.1, 31, 1), good=(4.5, 4, 30.3, 3.2)
    )
    points = trade_off(table)
    for column in ("shift", "shift_low", "shift_high"):  # paired, so the units' sizes add no doubt
        assert points[column].tolist() == pytest.approx([100, 60, 1, 45])
    assert verdicts(table)["misses"].tolist()[1:] == ["shift", "CRPS, gain", "nothing"]


def test_a_larger_loss_is_not_a_gain_that_was_kept():
    table = verdicts(compared(none=(8, 8, 30, -1), worse=(1, 1, 30, -3)))
    assert table["gain kept (%)"].tolist() == ["none to keep"] * 2 and table["misses"][1] == "cannot say"
