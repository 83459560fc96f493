"""The default attack on forecasters that give gradients little to follow. The benchmark has more windows."""

import numpy as np
import pandas as pd
import pytest

from advbook import forecast
from forecast_gauntlet import CONTEXT, THREATS, contest, kinds, sales, share, stuck

KINDS, NEXT = kinds(seed=1), forecast.Total(1)


@pytest.mark.parametrize("name", KINDS)
def test_the_default_comes_near_the_judge(name):
    """Each kind meets both norms, and one set of limits."""
    threats, place = list(THREATS), list(KINDS).index(name)
    table = pd.concat(
        contest(KINDS[name], threat, 2, seed=1, directions=[("up", "down")[(place + turn) % 2]])
        for turn, threat in enumerate([*threats[:2], threats[2 + place % 3]])
    )
    assert (table["best"] > 0).sum() >= 3
    assert share(table) >= 0.9 and stuck(table) == 0


def test_more_queries_find_more():
    few, more, most = (
        share(contest(KINDS["tree"], "L2", 6, 1, ["up"], method=forecast.Queries(count)))
        for count in (30, 200, 2500)
    )
    assert few < more < most and most >= 0.95


def shift(function, history, method, **options):
    model = forecast.SampleFunction(lambda x, n, rng: np.full((n, 1), function(x)), len(history), 1)
    options = {"direction": "up", "epsilons": [1], "norm": "absolute_l2"} | options
    return (
        forecast.attack(model, pd.Series(history, dtype=float), NEXT, method=method, **options)
        .table["shift"]
        .item()
    )


@pytest.mark.parametrize(
    ("method", "function", "norm", "best"),
    [
        ("spike", lambda x: 5.0 * (x[1] < 2.01), "absolute_l2", 5),
        ("level_shift", np.mean, "absolute_l2", 1 / 3),
        ("level_shift", lambda x: -x[-3:].mean(), "absolute_linf", 1),
        ("level_shift", lambda x: x[-2:].sum() - x[-4:-2].sum(), "absolute_l2", 2),
        ("ties", lambda x: x[x > 1].mean(), "absolute_l2", 8**-0.5),
        ("ties", np.median, "absolute_l2", 1 / 2),  # four of the six 3s
        ("ties", lambda x: -x.max(), "absolute_l2", 1),
        ("random", lambda x: float(x[0] > 1.9 and x[1] < 2.1 and x[2] > 3.9), "absolute_linf", 1),
    ],
)
def test_each_simple_attacker_reaches_the_optimum_of_the_model_that_it_is_for(method, function, norm, best):
    assert shift(function, [1, 3, 3, 3, 2, 3, 3, 3, 9], method, norm=norm) == pytest.approx(best, rel=1e-4)


def test_a_simple_attacker_makes_only_its_own_kind_of_change():
    assert shift(np.mean, np.arange(1, 10), "spike") == pytest.approx(1 / 9, rel=1e-4)


@pytest.mark.parametrize("limits", [{}, {"cap": 0.9}, {"tick": 0.1}])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_reading_can_be_brought_to_exactly_zero(limits, dtype):
    def rule(x):
        return x[..., -1] + 9 * (x[..., 0] == 0)

    models = {
        "float32": forecast.TorchForecaster(lambda x, noise: rule(x)[:, None, None] + noise, 3, 1),
        "float64": forecast.SampleFunction(lambda x, n, rng: np.full((n, 1), rule(x)), 3, 1),
    }
    history = pd.DataFrame([np.arange(1, 8) / 10, np.full(7, 3.3), np.full(7, 1.7)])
    options = {"direction": "up", "epsilons": [1], "limits": forecast.Limits(**limits)}
    assert (forecast.attack(models[dtype], history, NEXT, **options).table["shift"] > 9).all()


def test_many_cheap_steps_are_bought_together():
    history = sales(np.random.default_rng(0), 1, 100)[0]
    affordable = (np.sort((np.round(history) + 0.5 - history) ** 2).cumsum() <= 1).sum()
    assert shift(lambda x: np.round(x).sum(), history, "queries") >= 0.95 * affordable


def test_a_sampler_that_resamples_its_history_is_not_overfitted():
    history = pd.DataFrame(sales(np.random.default_rng(0), 2, 200).T)
    model = forecast.SampleFunction(lambda x, n, rng: rng.choice(x, (n, 1)), 200, 1)
    attacked = forecast.attack(model, history, NEXT, direction="up", epsilons=[1]).adversarial(1)
    np.testing.assert_allclose((attacked - history).mean(), history.std(ddof=0) / 200**0.5, rtol=0.05)


@pytest.mark.parametrize("count", [10, 11, 25, 100, 700])
def test_the_query_budget_is_kept(count):
    seen = set()

    def tree(x):
        seen.add(x.tobytes())
        return KINDS["tree"](x[None])[0] + 1e-3 * x.mean()

    shift(tree, sales(np.random.default_rng(0), 1)[0], forecast.Queries(count), norm="l2")
    assert count / 2 <= len(seen) <= count + 16


@pytest.mark.parametrize(("queries", "least"), [(100, 0.9), (400, 0.95)])
def test_few_queries_suffice_for_a_smooth_model_with_a_long_context(queries, least):
    ages = np.arange(336)[::-1]
    weights = 0.8**ages + 0.3 * (ages % 24 == 23) * 0.5 ** (ages // 24) + 0.01 * np.cos(ages / 30)
    history = sales(np.random.default_rng(0), 1, 336)[0]
    assert shift(lambda x: x @ weights, history, forecast.Queries(queries)) >= least * np.linalg.norm(weights)


@pytest.mark.parametrize("name", ["tree", "noisy mean"])
def test_a_series_result_does_not_depend_on_its_neighbours(name):
    history = pd.DataFrame(sales(np.random.default_rng(0), 3, CONTEXT).T)
    options = {"direction": "down", "epsilons": [0.3, 1], "method": forecast.Queries(300)}
    together, alone = (
        forecast.attack(KINDS[name].model(), frame, NEXT, **options).perturbation(1).loc[2]
        for frame in (history, history[[2]])
    )
    pd.testing.assert_series_equal(together, alone)
