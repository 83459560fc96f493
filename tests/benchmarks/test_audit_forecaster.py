"""The audit of a forecaster: its time through the command, report included, and the stability of its verdict."""

import pandas as pd
import pytest

from advbook.audits import audit_forecaster
from audit_data import sales
from measuring import command

AUDIT = "run", "audit_forecaster", "-p", "data"


@pytest.fixture(scope="module")
def loads(data_dir):
    """Six real meters, from August to December."""
    table = pd.read_parquet(data_dir / "electricity/load.parquet")
    return table.loc[:, (table > 0).mean() > 0.99].iloc[:, -6:].loc["2014-08-01":"2014-12-20"].astype(float)


def test_fifty_series_and_ten_times_as_much(tmp_path, report):
    def audited(series, steps):
        sales(series, steps).to_csv(tmp_path / "sales.csv", index=False)
        return command(tmp_path, *AUDIT, "sales.csv")

    small, _ = audited(50, 1000)
    report("seconds for 50 series of 1,000 steps, advice included", small, at_most=60)
    for name, size in {"500 series": (500, 1000), "10,000 steps": (50, 10_000)}.items():
        large, memory = audited(*size)
        report(f"{name}: growth in time", large / small, at_most=12)
        report(f"{name}: peak GB", memory, at_most=4)


@pytest.mark.usefixtures("bolt")
def test_chronos_on_six_series(loads, tmp_path, report):
    loads.to_csv(tmp_path / "loads.csv")
    # It passes this threshold, so the time includes the confirmation.
    settings = {"model": "amazon/chronos-bolt-tiny", "context": "336", "horizon": "24", "threshold": "2"}
    seconds, _ = command(
        tmp_path, *AUDIT, "loads.csv", *(word for one in settings.items() for word in ("-p", *one))
    )
    report("seconds for Chronos-Bolt tiny on 6 series", seconds, at_most=139)


def test_the_verdict_when_the_file_ends_earlier_or_the_seed_changes(loads, report):
    def audited(days=0, **options):
        history = loads.iloc[: len(loads) - 24 * days]
        return audit_forecaster(history, horizon=24, epsilons=[1], advice=False, **options)

    first = audited()
    (low, high), changed, outside = first.too_close, 0, 0
    variants = [{"days": 1}, {"days": 3}, {"days": 5}, {"days": 7}, {"seed": 1}, {"seed": 2}]
    # The hardest thresholds lie just outside the range that the first audit found too close to call.
    for threshold, passed in ((0.99 * low, False), (1.01 * high, True)):
        for variant in variants[passed::2]:
            other = audited(model=first.setup.model, threshold=threshold, **variant)
            changed += other.passed != passed
            outside += other.passed != passed and not other.too_close[0] <= threshold <= other.too_close[1]
    report(f"of {len(variants)} verdicts at the edge of the interval: changed", changed)
    report("changed, with the threshold outside the interval that they report", outside, at_most=0)
    ranges = [first.too_close, *(audited(days).too_close for days in (3, 7))]
    apart = max(low for low, _ in ranges) > min(high for _, high in ranges)
    report(
        "the model trained here, on 3 ends of the file: a threshold that one passes and one fails",
        apart,
        at_most=0,
    )
