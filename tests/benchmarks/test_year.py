"""The buy/sell attack on one model's whole test year, which took the paper 24 GPU-hours."""

import time

from advbook.studies.prices import periods, trading
from advbook.studies.run import Run


def test_buy_sell(data_dir, report):
    (period,) = periods.periods(Run("paper", data_dir), [1997])
    period.model()
    start = time.perf_counter()
    windows = trading.whole_year(period)["windows"].iloc[0]
    what = f"{windows:,} windows, to buy and to sell, at 16 budgets, with the victim's decisions: minutes"
    report(what, (time.perf_counter() - start) / 60, at_most=15)
