"""The attacks on Chronos: Bolt's strength and speed beside a long plain descent, and Chronos-2's memory."""

import math
import time

import numpy as np
import pandas as pd
import torch

from advbook import forecast
from forecast_baselines import attack_chronos2
from measuring import in_new_process, threads

BUDGETS, TOTAL = [0.1, 0.3, 1, 3], forecast.Total(24)


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def yardstick(network, history, budget, steps=200):
    """The largest fall of each median forecast's total that PGD with momentum visits, in plain torch."""
    clean = torch.tensor(history.to_numpy().T, dtype=torch.float32)
    unit, delta, velocity, totals = clean.std(1, correction=0, keepdim=True), 0 * clean, 0, []
    for step in range(steps):
        total = network(context=clean + delta.requires_grad_() * unit).quantile_preds[:, 4, :24].sum(1)
        velocity = velocity / 2 + torch.nn.functional.normalize(torch.autograd.grad(total.sum(), delta)[0])
        delta = delta.detach() - budget * (0.01 + 0.25 * (1 + math.cos(math.pi * step / steps))) * velocity
        delta = torch.maximum(delta * (budget / delta.norm(dim=1, keepdim=True)).clamp_max(1), -clean / unit)
        totals.append(total.detach())
    return (totals[0] - torch.stack(totals).amin(0)).numpy()


def test_bolt(bolt, data_dir, report):
    load = pd.read_parquet(data_dir / "electricity/load.parquet").loc[:"2014-12-17 23:00"].iloc[-336:]
    history = load.loc[:, (load > 0).all()].sample(16, axis=1, random_state=1)
    model, spread = forecast.from_chronos(bolt, 336, 24), history.std(ddof=0).to_numpy()

    def falls(budgets, method="projected"):
        table = forecast.attack(
            model, history, TOTAL, direction="down", epsilons=budgets, method=method
        ).table
        return (-table["shift"].to_numpy().reshape(16, -1).T / spread).mean(1)

    with threads(1):
        network = model.frozen("cpu").network
        best, slow = timed(
            lambda: np.array([(yardstick(network, history, one) / spread).mean() for one in BUDGETS])
        )
        ours, fast = timed(lambda: falls(BUDGETS))
        for budget, share in zip(BUDGETS, 100 * ours / best, strict=True):
            report(f"Bolt at {budget:g}: share of the yardstick, %", share, at_least=99)
        report("Bolt, all four budgets: times faster than the yardstick", slow / fast, at_least=10)
        for place in (1, 2):  # each alone, so that none starts from another's solution
            for queries, target in ((100, 90), (400, 95)):
                share = 100 * falls(BUDGETS[place], forecast.Queries(queries)).item() / best[place]
                report(
                    f"Bolt at {BUDGETS[place]:g}, {queries} queries: share of the yardstick, %",
                    share,
                    at_least=target,
                )
        simple = max(falls(3, method).item() for method in ("spike", "level_shift", "ties", "random"))
        report("Bolt at 3, the best simple attacker: share of the yardstick, %", 100 * simple / best[-1])


def test_chronos2(data_dir, report):
    _, memory = in_new_process(attack_chronos2, data_dir)
    report("Chronos-2 on 32 series with a covariate: peak memory, GB", memory, at_most=4)
