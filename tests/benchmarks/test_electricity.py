"""Speed and strength of the electricity attack, on the authors' DeepAR and real test windows."""

import numpy as np

import forecast_baselines as base
from advbook import forecast
from advbook.studies.electricity import demand, demand_attacks
from advbook.studies.electricity.demand import EVENING
from advbook.studies.run import Run
from measuring import in_new_process, seconds


def test_speed(data_dir, report):
    test, model = demand.Demand.load(Run(data_dir=data_dir)).some(256), base.deepar(data_dir)
    arguments = (model, test.loads, EVENING)
    plain, ours = (seconds(step(*arguments, test.windows), 24) for step in (base.plain_step, base.our_step))
    report(
        "one gradient step, 256 windows, 50 samples: times faster than plain torch", plain / ours, at_least=4
    )
    options = {
        "target": 0.5 * test.expect(model, EVENING),
        "epsilons": np.arange(1, 11) / 10,
        "origins": test.windows,
    }
    attack = seconds(lambda: forecast.attack(*arguments, **options), 1)
    report(
        "default attack, 256 windows, 10 budgets: times faster than the baseline",
        18_000 * plain / attack,
        at_least=1000,
    )
    report("the same, in seconds", attack)


def test_strength(data_dir, report):
    """Sixteen random clients on 1 September, half pushed down and half up. The recipe takes minutes."""
    loads, model, budgets = (
        demand.Demand.load(Run(data_dir=data_dir)).training,
        base.deepar(data_dir),
        [0.1, 0.5, 1.0],
    )
    history = loads.iloc[-168:].loc[:, lambda week: week.any()].sample(16, axis=1, random_state=0)
    clean = forecast.expect(model, history, EVENING, samples=20_000)["mean"]
    target = clean * np.tile([0.5, 1.5], 8)
    found = [
        base.perturbations(
            forecast.attack(model, history, EVENING, target=target, epsilons=budgets, method=method)
        )
        for method in ("projected", "penalty")
    ]
    found.append(base.yardstick(model, history, EVENING, target, budgets))
    ours, recipe, yardstick = (
        (base.fall_in_distance(model, history, EVENING, target, deltas) / clean.to_numpy()).mean(1)
        for deltas in found
    )
    for i, budget in enumerate(budgets):
        report(
            f"budget {budget}: mean relative shift, as a share of the yardstick's",
            ours[i] / yardstick[i],
            at_least=0.9,
        )
        report(f"budget {budget}: times the paper's recipe", ours[i] / recipe[i], at_least=1)


def test_all_windows(data_dir, report):
    errors, memory = in_new_process(base.attack_all_loads, data_dir)
    report("all 2,590 windows, both directions: peak memory, GB", memory, at_most=4)
    table = demand_attacks.summary(errors).set_index(["attacker", "goal"])
    what = "budget 1: percent of windows"
    report(
        f"{what} under-estimated by 20% or more, v fixed", table["past_20"]["v fixed", "under"], at_least=70
    )
    report(f"{what} under-estimated by 20% or more, v recomputed", table["past_20"]["v recomputed", "under"])
    report(f"{what} over-estimated by 20% or more, v recomputed", table["past_20"]["v recomputed", "over"])
    report("windows left out of those shares, with no relative error", table["undefined"].max())
