"""Chronos-Bolt tiny, hardened on electricity before December 2014, then scored and attacked in December."""

import numpy as np
import pandas as pd
import torch

from advbook import forecast
from advbook.forecast.inference.scores import quantile_loss

CONTEXT, HORIZON, BUDGET = 336, 24, 3
DEFENCE = forecast.AdversarialTraining(BUDGET, share=0.07, steps=3)
UPPER = forecast.Quantile(forecast.Total(HORIZON), 0.9)
ORIGIN = pd.Timestamp("2014-12-17 23:00")


def shift(model, history, direction="down", statistic=None, **options):
    """The mean shift of the median forecast, for each step, in standard deviations of the window."""
    attacked, steps = (statistic, 1) if statistic else (forecast.Total(HORIZON), HORIZON)
    found = forecast.attack(model, history, attacked, direction=direction, epsilons=BUDGET, **options)
    return (found.table.set_index("series")["shift"].abs() / history.std(ddof=0)).mean() / steps


def losses(model, december, ends):
    """The pipeline's quantile loss by client, averaged over the levels, for the day after each client's `ends`."""
    found = {}
    for (client, values), own in zip(december.items(), ends, strict=True):
        windows = values.to_numpy()[own[:, None] + np.arange(1 - CONTEXT, 1 + HORIZON)]
        past, truth = np.split(windows, [CONTEXT], 1)
        quantiles = model.pipeline.predict(torch.tensor(past), HORIZON).numpy().swapaxes(0, 1)
        by_level = [quantile_loss(one, truth, q) for one, q in zip(quantiles, model.levels, strict=True)]
        found[client] = np.mean(by_level), by_level[model.levels.index(0.5)], truth.sum()
    return pd.DataFrame(found, ["loss", "median", "load"]).T


def test_hardened_bolt(bolt, data_dir, report):
    load = pd.read_parquet(data_dir / "electricity" / "load.parquet")
    before, december = load.loc[:"2014-11-30"], load.loc["2014-11-27":]  # with the first origins' context
    december = december.loc[:, (december > 0).all()]
    pretrained = forecast.from_chronos(bolt, CONTEXT, HORIZON)
    hardened, further = (forecast.harden(pretrained, before, defence) for defence in (DEFENCE, None))

    history = load.loc[:ORIGIN].tail(CONTEXT)
    history = history.loc[:, (history > 0).all()].sample(16, axis=1, random_state=1)
    few = history.iloc[:, :6]
    start = shift(pretrained, few)  # more effort here could only flatter the defence
    left = shift(hardened, few, method=forecast.Projected(effort=10))
    report("pretrained: shift on 6 windows, standard deviations", start)
    report("hardened: shift left under ten times the effort, %", 100 * left / start, at_most=25)
    report("hardened: shift left under the default effort, %", 100 * shift(hardened, few) / start)
    report("reference line, budget / √context: shift left, %", 100 * BUDGET / CONTEXT**0.5 / start)
    for what, model, options in (
        ("hardened: shift left on 16 windows", hardened, {}),
        ("hardened: the same pushed up", hardened, {"direction": "up"}),
        ("hardened: the same for the first hour alone", hardened, {"statistic": forecast.ValueAt(1)}),
        ("hardened: the same for the 90% quantile", hardened, {"statistic": UPPER}),
        ("further training alone: shift left on 16 windows", further, {}),
    ):
        report(f"{what}, %", 100 * shift(model, history, **options) / shift(pretrained, history, **options))

    # Each day from the 11th, which is the first with a whole context. Then as many origins at random hours.
    days = np.tile(np.arange(CONTEXT - 1, len(december) - HORIZON, 24), (december.shape[1], 1))
    hours = np.random.default_rng(0).integers(CONTEXT - 1, len(december) - HORIZON, size=days.shape)
    usual, robust, tuned = (losses(model, december, days) for model in (pretrained, hardened, further))

    def rise(found, usual, loss="loss"):
        return 100 * (found[loss] @ found["load"] / (usual[loss] @ usual["load"]) - 1)

    report("pretrained: weighted quantile loss", usual["loss"] @ usual["load"] / usual["load"].sum())
    report("hardened: more weighted quantile loss, %", rise(robust, usual), at_most=5)
    report("hardened: more for the median forecast, %", rise(robust, usual, "median"))
    report("hardened: more for the mean client, %", 100 * (robust["loss"] / usual["loss"] - 1).mean())
    at_any_hour = (losses(model, december, hours) for model in (hardened, pretrained))
    report("hardened: more weighted quantile loss from origins at any hour, %", rise(*at_any_hour))
    report("further training alone: more weighted quantile loss, %", rise(tuned, usual))
