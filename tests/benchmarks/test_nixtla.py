"""MLForecast's LightGBM on real loads, against calling its `predict` for one history at a time."""

import time

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast

from advbook import forecast

CONTEXT, HORIZON, SERIES = 168, 24, 50
QUERIES = 8 * CONTEXT + 32


def long(wide):
    return wide.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")


def processor_time(work):
    start = time.process_time()
    return work(), time.process_time() - start


def test_speed_and_strength(data_dir, report):
    """Fifty random clients up to 17 December, pushed down. The batching was tuned on others, a week earlier."""
    loads = pd.read_parquet(data_dir / "electricity/load.parquet")["2014-11-27":"2014-12-17"].astype(float)
    loads = loads.loc[:, (loads > 0).all()].sample(SERIES, axis=1, random_state=1)
    trees = LGBMRegressor(verbosity=-1, n_jobs=1)
    fitted = MLForecast(trees, "h", lags=[1, 2, 3, 24, 48, 168], date_features=["hour", "dayofweek"])
    model = forecast.from_nixtla(fitted.fit(long(loads)), CONTEXT, HORIZON)

    def function(history, samples, rng):  # as a SampleFunction takes it
        frame = pd.DataFrame({"unique_id": "one", "ds": loads.index[-CONTEXT:], "y": history})
        return np.tile(fitted.predict(HORIZON, new_df=frame)["LGBMRegressor"], (samples, 1))

    def baseline():
        """Seconds for one series, from one call for each. It leaves out the search's own time."""
        histories = loads.tail(CONTEXT).to_numpy().T
        return processor_time(lambda: [function(one, 1, None) for one in histories])[1] / SERIES * QUERIES

    def attack(method):
        options = {"direction": "down", "epsilons": [1], "method": method}
        return processor_time(lambda: forecast.attack(model, loads, forecast.Total(HORIZON), **options))

    forecast.attack(model, loads, forecast.Total(1), direction="up", epsilons=1, method=forecast.Queries(10))
    before, (default, ours), between = baseline(), attack("projected"), baseline()
    (equal, fewer), after = attack(forecast.Queries(QUERIES)), baseline()
    what = f"{SERIES} series: times less processor time for each than {QUERIES:,} single calls"
    report(f"default attack, {what}", (before + between) / 2 / (ours / SERIES), at_least=100)
    report(f"attack with {QUERIES:,} queries, {what}", (between + after) / 2 / (fewer / SERIES), at_least=100)
    report("default attack: seconds for each series", ours / SERIES)
    report("single calls: seconds for each series", (before + between + after) / 3)
    found, reference = (one.table["shift"].to_numpy() / loads.tail(CONTEXT).std() for one in (default, equal))
    report(f"default attack: share of the shift that {QUERIES:,} queries find", found.sum() / reference.sum())
    replayed = fitted.predict(HORIZON, new_df=long(default.adversarial(1)))
    totals = replayed.groupby("unique_id")["LGBMRegressor"].sum()[loads.columns]
    np.testing.assert_allclose(default.table["attacked"], totals, rtol=1e-9)
