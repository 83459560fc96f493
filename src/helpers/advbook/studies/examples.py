"""One series with its forecast, clean and attacked, for a picture."""

from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast


def fan(
    model: forecast.Model,
    history: pd.Series | pd.DataFrame,
    horizon: int,
    samples: int = 4000,
    **options: Any,
) -> pd.DataFrame:
    """The `value` at each step up to 0, then the forecast's `mean` and quantiles. `options` go to `sample`.

    With a DataFrame, `origins` names the one series and origin.
    """
    paths = forecast.sample(model, history, horizon, samples=samples, **options)
    if isinstance(history, pd.DataFrame):
        ((series, origin),) = paths.index
        history = history[series].loc[:origin]
    summaries = {"mean": paths.mean()} | {f"q{q}": paths.quantile(q / 100) for q in (5, 25, 75, 95)}
    future = pd.DataFrame({name: frame.iloc[:, 0] for name, frame in summaries.items()})
    future.loc[0] = history.iloc[-1]
    values = history.to_numpy()[-model.context :]
    past = pd.Series(values, np.arange(1 - len(values), 1), name="value")
    return pd.concat([past, future], axis=1, sort=True).rename_axis("step")


def before_and_after(
    model: forecast.Model, result: forecast.AttackResult, series: Any, origin: Any, **options: Any
) -> dict[float, dict[str, pd.DataFrame]]:
    """For each budget of an attack that includes 0, one window's `fan`, `clean` and `attacked`."""
    fans = {
        budget: fan(model, result.adversarial(budget, origin).loc[:origin, series], model.horizon, **options)
        for budget in result.epsilons
    }
    return {budget: {"clean": fans[0], "attacked": one} for budget, one in fans.items()}


def with_largest_change(result: forecast.AttackResult) -> pd.DataFrame:
    """The table of an attack on one window, by budget, with the `largest` change of a value in the budget's units."""
    largest = [result.perturbation(budget).abs().max(axis=None) for budget in result.epsilons]
    return result.table.assign(largest=largest).set_index("epsilon")
