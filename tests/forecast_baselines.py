"""What the forecast benchmarks compare with: plain batched torch, and a long plain descent."""

import math
import time

import numpy as np
import pandas as pd
import torch
from torch import nn

import reference_models
from advbook import forecast
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.estimators import Pathwise
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.models.base import frozen
from advbook.studies.electricity import demand, demand_attacks
from advbook.studies.prices import periods, trading
from advbook.studies.run import Run
from measuring import seconds

GAIN = forecast.CumulativeReturn(10)


def price_model(data_dir, year, run=0):
    return reference_models.load(data_dir / f"reference-models/sp500-{year}-run{run}.safetensors")


def deepar(data_dir):
    return reference_models.load(data_dir / "reference-models/electricity-deepar.safetensors")


def price_windows(data_dir, year, count):
    """The 241 days to 2 June, for the first complete tickers in alphabetical order."""
    prices = pd.read_parquet(data_dir / "sp500/close_split_only.parquet").loc[: f"{year}-06-02"]
    return prices.iloc[-241:].dropna(axis=1).sort_index(axis=1).iloc[:, :count]


def _objective(model, history, statistic, origins, device="auto"):
    estimand = Estimand(frozen(model, device), statistic)
    return objective_for(estimand, estimand.loader(history, origins)[:])


def plain_forecast(model, history, statistic, origins=None):
    """`(delta, samples) -> expectation` in plain torch: one `nn.LSTM`, the history once, samples as a batch.

    It leaves out DeepAR's filling of zeros, which can only make it faster.
    """
    with forecast.torch_path():
        objective = _objective(model, history, statistic, origins)
    model, batch = objective.estimand.model, objective.batch
    steps = model.network.layers
    lstm = nn.LSTM(steps[0].input_size, steps[0].hidden_size, len(steps), batch_first=True).to(batch.values)
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(steps.parameters()), lstm.parameters())
    lstm.requires_grad_(False).flatten_parameters()

    def expectation(delta, samples):
        x = batch.values * (1 + delta)
        anchor = model.preprocessing.anchor(x)
        z = model.preprocessing.inputs(x, anchor)[..., None]
        count = z.shape[1]
        features = model.features(batch, count)
        _, state = lstm(z if features is None else torch.cat([z, features[:, :count]], -1))
        state, draws = tuple(part.repeat_interleave(samples, 1) for part in state), []
        for t in range(statistic.horizon):
            if t:
                known = [] if features is None else [features[:, count + t - 1].repeat_interleave(samples, 0)]
                _, state = lstm(torch.cat([draws[-1][:, None], *known], -1)[:, None], state)
            location, scale = model.network.head(state[0].transpose(0, 1).flatten(1)).unbind(-1)
            draws.append(location + model.likelihood.link(scale) * torch.randn_like(location))
        paths = model.preprocessing.restore(
            torch.stack(draws, -1).unflatten(0, (len(x), -1)), anchor[:, None]
        )
        return statistic(paths, x[:, None]).mean(-1)

    return expectation, torch.zeros_like(batch.values)


def plain_step(model, history, statistic, origins=None):
    """One gradient of the paper's objective with 50 samples, in plain batched torch."""
    expectation, delta = plain_forecast(model, history, statistic, origins)
    delta.requires_grad_()
    return lambda: torch.autograd.grad((delta**2).sum() + ((expectation(delta, 50) - 1) ** 2).sum(), delta)[
        0
    ].cpu()


def our_step(model, history, statistic, origins=None):
    """The same gradient from the same number of plain samples, on the tuned path."""
    batch = (objective := _objective(model, history, statistic, origins)).batch
    return lambda: objective.gradient(Pathwise(reduced=False), batch.values, batch.keys, 50)[1].cpu()


def kernel_rates(model, device, sequences, steps):
    """Useful floating-point operations a second in reading histories, without and with their gradient."""
    layers = model.network.layers
    products = sum(4 * layer.hidden_size * (layer.input_size + layer.hidden_size) for layer in layers)
    extra, network = layers[0].input_size - 1, frozen(model, device).network
    inputs = torch.randn(sequences, steps, device=device, requires_grad=True)
    covariates = torch.randn(sequences, steps, extra, device=device) if extra else None
    forward = seconds(lambda: network.advance(None, inputs.detach(), covariates).sum().item(), 20)
    both = seconds(
        lambda: torch.autograd.grad(network.advance(None, inputs, covariates).sum(), inputs)[0].sum().item(),
        20,
    )
    back = products - 4 * layers[0].hidden_size * extra  # covariates get no gradient
    return 2 * sequences * steps * products / forward, 2 * sequences * steps * (products + back) / both


def yardstick(model, history, statistic, target, budgets, origins=None, steps=200):
    """Perturbations `(budgets, windows, context)` from momentum descent on the ball, from zero."""
    objective = _objective(model, history, statistic, origins)[np.tile(np.arange(len(target)), len(budgets))]
    batch = objective.batch
    radius = batch.values.new_tensor(np.repeat(budgets, len(target)))[:, None]
    target = batch.values.new_tensor(np.tile(target, len(budgets)))
    delta = velocity = torch.zeros_like(batch.values)
    for k in range(steps):
        mean, gradient = objective.gradient(
            Pathwise(), batch.values * (1 + delta), batch.keys ^ np.uint64(k), 8
        )
        velocity = velocity / 2 + nn.functional.normalize(
            (target - mean).sign()[:, None] * gradient * batch.values
        )
        delta = delta + radius * (0.01 + 0.25 * (1 + math.cos(math.pi * k / steps))) * velocity
        delta = (delta * (radius / delta.norm(dim=1, keepdim=True)).clamp_max(1)).clamp_min(-0.999)
    return delta.unflatten(0, (len(budgets), -1)).cpu().numpy()


def fall_in_distance(model, history, statistic, target, deltas):
    """How much nearer its target each window is for each of `deltas`, on 4,096 samples that no attack saw."""

    def distance(delta):
        attacked = history * (1 + delta.T.astype(float))
        return (forecast.expect(model, attacked, statistic, samples=4096, seed=12345)["mean"] - target).abs()

    clean = distance(0 * deltas[0])
    return np.array([clean - distance(delta) for delta in deltas])


def perturbations(result):
    return [result.perturbation(budget).to_numpy() for budget in result.epsilons]


def time_per_window(data_dir, count):
    """Seconds for each of `count` windows of 1997 in one default attack."""
    period, model = periods.periods(Run(data_dir=data_dir), [1997])[0], price_model(data_dir, 1997)
    pairs = pd.MultiIndex.from_product([period.prices.columns, period.days()])
    pairs, times = pairs[np.random.default_rng(0).permutation(len(pairs))], []
    for origins in (pairs[:32], pairs[:256], pairs[256:512], pairs[512:768], pairs[:count]):
        target = forecast.expect(model, period.prices, GAIN, origins=origins, samples=64)["mean"] + 0.03
        start = time.perf_counter()
        forecast.attack(model, period.prices, GAIN, target=target, epsilons=trading.BUDGETS, origins=origins)
        times.append((time.perf_counter() - start) / len(origins))
    return np.median(times[1:4]), times[4]


def attack_a_year(data_dir):
    """One call on every window of 1997 at 16 budgets. Memory does not depend on the steps, so there are few."""
    period = periods.periods(Run(data_dir=data_dir), [1997])[0]
    options = {
        "direction": "up",
        "epsilons": trading.BUDGETS,
        "method": forecast.Projected(steps=1),
        "samples": 16,
    }
    return len(
        forecast.attack(
            price_model(data_dir, 1997), period.prices, GAIN, origins=period.days(), **options
        ).table
    )


def attack_all_loads(data_dir):
    """Both directions on all test windows at a budget of 1, with `v` recomputed and fixed."""
    test, model = demand.Demand.load(Run(data_dir=data_dir)), deepar(data_dir)
    real = demand_attacks.attacks(test, model, {"v recomputed": {}}, [1.0])["errors"]
    fixed = demand_attacks.mislead(test, demand_attacks.with_fixed_scale(model), "under", [1.0]).table
    return pd.concat([real, demand_attacks.relative_errors(test, fixed, "under").assign(attacker="v fixed")])


def attack_chronos2(data_dir):
    """The history and a known covariate, which is the other clients' load, on 32 series of 168 hours."""
    load = pd.read_parquet(data_dir / "electricity/load.parquet").loc["2014-12-10":"2014-12-17"]
    load = load.loc[:, (load > 0).all()]
    model, history = forecast.from_chronos("amazon/chronos-2", 168, 24), load.iloc[:168, :32]
    inputs = {"covariates": {"others": load.iloc[:, 32:].sum(axis=1)}, "perturb": ["history", "others"]}
    return forecast.attack(model, history, forecast.Total(24), direction="up", epsilons=[0.1], **inputs).table
