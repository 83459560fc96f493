"""The default attack on forecasters that are flat, stepped, noisy or made of rules, and queries on smooth ones."""

import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from forecast_baselines import GAIN, deepar, price_model, price_windows
from forecast_gauntlet import THREATS, contest, kinds, share, stuck
from measuring import threads

KINDS, WINDOWS, BUDGETS = kinds(seed=2), 6, [0.1, 0.3, 1]


@pytest.mark.parametrize("name", KINDS)
def test_the_default_beside_the_judge(report, name):
    with threads(1):
        table = pd.concat(contest(KINDS[name], threat, WINDOWS, seed=2) for threat in THREATS)
    report(f"{name}: mean share of the judge's shift, %", 100 * share(table), at_least=95)
    report(f"{name}: left at 0, of {(table['best'] > 1e-6).sum()} that can move", stuck(table), at_most=0)


@pytest.mark.parametrize("name", ["DeepAR", "price LSTM"])
def test_queries_beside_gradients(data_dir, report, name):
    if name == "DeepAR":
        load = pd.read_parquet(data_dir / "electricity/load.parquet").loc[:"2014-12-17 23:00"].iloc[-168:]
        history = load.loc[:, (load > 0).all()].sample(16, axis=1, random_state=1)
        case = deepar(data_dir), history, forecast.Total(24)
    else:
        case = price_model(data_dir, 1997), price_windows(data_dir, 1997, 16), GAIN

    def shifts(budget, method):
        options = {"direction": "down", "epsilons": budget, "norm": "scaled_l2", "method": method}
        return forecast.attack(*case, **options).table["shift"]

    for budget in BUDGETS:  # each alone, so that none starts from another's winner
        best = shifts(budget, "projected")
        for queries, target in ((100, 90), (400, 95)):
            found = 100 * np.mean(shifts(budget, forecast.Queries(queries)) / best)
            report(
                f"{name} at {budget:g}, {queries} queries: share of the gradient's shift, %",
                found,
                at_least=target,
            )
