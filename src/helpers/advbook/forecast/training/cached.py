"""Training through the cache."""

from typing import Any

import pandas as pd

from advbook.core.tasks import runner
from advbook.forecast.models.forecaster import Forecaster, load
from advbook.forecast.training.fitting import fit


def cached_fit(history: pd.DataFrame, horizon: int, **options: Any) -> Forecaster:
    """`forecast.fit`, done once for the same data, settings, kind of device and source code."""
    task = runner.Task(fit, history, horizon, **options)
    return runner.models([task], load, options.get("device", "auto"), scheduler=None)[0]
