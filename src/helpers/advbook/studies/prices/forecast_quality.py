"""How well the price models forecast (Section 4.1, Appendix C.1 and C.2)."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from advbook import forecast
from advbook.core.checks import Count, checked
from advbook.core.means import leads, mean_and_interval
from advbook.core.tasks.runner import Tables, Task
from advbook.forecast.inference import scores
from advbook.forecast.inference.sampling import summarise
from advbook.forecast.inference.statistics import Statistic
from advbook.studies.prices.periods import HORIZON, MODELS, Period
from advbook.studies.prices.portfolios import PER_MILLE, gain_leads, long_short, mean_gain, with_month

HORIZONS = (1, 5, 10)
OURS = "probabilistic LSTM"
Trained = list[tuple[dict[str, Any], Period, forecast.Forecaster]]
# The rows of Table 3, with the bin edges of the authors' code.
STATISTICS: dict[str, tuple[Statistic, np.ndarray]] = {
    **{f"return, h={h}": (forecast.CumulativeReturn(h), np.linspace(-0.05, 0.05, 9)) for h in HORIZONS},
    **{f"call, π={x:g}": (forecast.Call(10, x), np.linspace(0, 0.2, 9)) for x in (0.9, 1, 1.1)},
    **{f"put, π={x:g}": (forecast.Put(10, x), np.linspace(0, 0.5, 9)) for x in (0.9, 1, 1.1)},
    **{f"limit sell, π={x:g}": (forecast.LimitSell(10, x), np.array([0.5])) for x in (1.01, 1.05, 1.2)},
    **{f"limit buy, π={x:g}": (forecast.LimitBuy(10, x), np.array([0.5])) for x in (0.8, 0.95, 0.99)},
}


@checked
def trained(
    study: Sequence[Period],
    seeds: Annotated[Count, Field(le=100)] | None = None,
    names: Sequence[str] | None = None,
) -> Trained:
    """Each model with its labels and period. By default the paper's model has four seeds and a baseline two.

    The quick profile has one seed, and adds a probabilistic TCN, which the paper does not have.
    """
    run = study[0].run
    counts = run.size(quick=dict.fromkeys(MODELS, 1), paper={"TCN": 2, "LSTM": 2, OURS: 4})
    wanted = [
        (name, period, seed)
        for name in names or counts
        for period in study
        for seed in range(seeds or counts[name])
    ]
    models = run.models(
        (period.fitting(seed, **MODELS[name]) for name, period, seed in wanted), forecast.load
    )
    return [
        ({"model": name, "year": period.year, "seed": seed}, period, model)
        for (name, period, seed), model in zip(wanted, models, strict=True)
    ]


def _strategy(period: Period, days: pd.DatetimeIndex, horizon: int, expected: np.ndarray) -> pd.DataFrame:
    outcome = period.outcome(forecast.CumulativeReturn(horizon), days).rename("return").reset_index()
    return long_short(pd.Series(expected), outcome["return"], outcome["day"]).assign(h=horizon)


def daily_gains(
    period: Period, model: forecast.Forecaster, horizon: int, days: pd.DatetimeIndex | None = None
) -> pd.DataFrame:
    """The long-short gain on each test day, with expectations about as exact as 10,000 plain samples."""
    days = period.days(horizon=horizon) if days is None else days
    samples = 4 if horizon == 1 else 64  # one step ahead, the control variate leaves no noise
    options = {"origins": days, "samples": samples, **period.run.options}
    expected = forecast.expect(model, period.prices, forecast.CumulativeReturn(horizon), **options)
    return _strategy(period, days, horizon, expected["mean"].to_numpy())


def _all_horizons(period: Period, model: forecast.Forecaster, days: pd.DatetimeIndex) -> pd.DataFrame:
    if model.likelihood.random:
        parts = [daily_gains(period, model, h, days) for h in HORIZONS]
    else:  # its one path serves every horizon
        returns: dict[Statistic, list[float]] = {forecast.CumulativeReturn(h): [] for h in HORIZONS}
        found = summarise(model, period.prices, returns, [1], origins=days, **period.run.options)
        parts = [_strategy(period, days, chi.horizon, mean[0, :, 0]) for chi, mean in found.items()]
    return pd.concat(
        part[part["day"].isin(period.days(horizon=h))] for h, part in zip(HORIZONS, parts, strict=True)
    )


def _with_seeds(table: pd.DataFrame, models: Trained) -> pd.DataFrame:
    counts = pd.DataFrame([labels for labels, _, _ in models]).groupby("model")[["year", "seed"]].nunique()
    return table.join(counts.add_suffix("s"), on="model")


def gains(models: Trained) -> Tables:
    """Table 1, on every test day, and the `leads` of each model over the others."""
    run = models[0][1].run
    daily = run.table(
        Task(_all_horizons, period, model, days).labelled(**labels)
        for labels, period, model in models
        for days in period.parts(period.random_days(run.size(quick=24, paper=None), 1), 40_000, 100_000)
    )
    return {
        "gains": _with_seeds(mean_gain(daily, ["model", "h", "k"]), models),
        "gain_leads": gain_leads(daily, ["h", "k"], "model"),
    }


def _scores(
    period: Period, model: forecast.Forecaster, days: pd.DatetimeIndex, counts: Sequence[int]
) -> Tables:
    """By day and number of plain samples: each statistic's summed ranked probability score, and the gains."""
    found = summarise(
        model, period.prices, dict(STATISTICS.values()), counts, origins=days, **period.run.options
    )
    scored, earned = [], []
    for name, (statistic, edges) in STATISTICS.items():
        outcome = period.outcome(statistic, days)
        for count, summary in zip(counts, found[statistic], strict=True):
            score = scores.ranked_probability_score(summary[:, 1:], outcome.to_numpy(), edges)
            daily = pd.Series(score, outcome.index, name="score").groupby("day").sum()
            scored.append(daily.reset_index().assign(statistic=name, samples=count))
            if isinstance(statistic, forecast.CumulativeReturn):
                earned.append(_strategy(period, days, statistic.horizon, summary[:, 0]).assign(samples=count))
    return {"scores": pd.concat(scored), "gains": pd.concat(earned)}


def _climatology(period: Period, days: pd.DatetimeIndex) -> pd.DataFrame:
    """By statistic and day: the score of forecasting the year's frequencies, and that day's share of the year's."""
    parts = []
    for name, (statistic, edges) in STATISTICS.items():
        outcome = period.outcome(statistic, days)
        score = scores.climatology_score(outcome.to_numpy(), edges)
        daily = pd.Series(score, outcome.index).groupby("day").sum()
        parts.append(pd.DataFrame({"statistic": name, "climatology": daily, "share": daily / daily.sum()}))
    # Where all outcomes share a bin, the score is 0 and skill is undefined.
    return pd.concat(parts).reset_index().dropna()


def _sampled(models: Trained, days: int, counts: Sequence[int]) -> Tables:
    """Score the first paths of every model, for each of `counts`, on that many random days a year."""
    run, chosen = models[0][1].run, {period: period.random_days(days) for _, period, _ in models}
    found = run.tables(
        Task(_scores, period, model, part, own).labelled(**labels)
        for labels, period, model in models
        for own in [counts if model.likelihood.random else [1]]
        for part in period.parts(chosen[period], 20_000_000 // own[-1], 100_000_000 // own[-1])
    )
    scored = with_month(found["scores"].merge(pd.concat(_climatology(*pair) for pair in chosen.items())))
    # With these weights the mean is that of each year's and seed's own ratio of sums.
    scored["rps"] = scored["score"] / scored["climatology"]
    skill = mean_and_interval(scored, ["statistic", "model", "samples"], "rps", "month", "share")
    windows = sum(len(days) * period.prices.shape[1] for period, days in chosen.items())
    daily, ours = found["gains"], scored[(scored["model"] == OURS) & (scored["samples"] >= counts[-2])]
    rivals = daily["model"].where(daily["model"] != OURS, daily["samples"].astype(str))
    return {
        "skill": _with_seeds(skill, models).assign(windows=windows),
        "skill_leads": leads(ours, ["statistic"], "samples", "rps", "month", "share"),
        "gains": mean_gain(daily, ["model", "h", "k", "samples"]),
        "gain_leads": gain_leads(daily.assign(rival=rivals), ["h", "k"], "rival"),
    }


def sample_scores(models: Trained) -> Tables:
    """Tables 2 and 3 as `skill`, and Figure 4 as `gains`, on one day in ten.

    In the tables of leads, a number stands for the probabilistic LSTM with that many plain samples.
    """
    run = models[0][1].run
    counts = [1, 10, 100, 1000, *run.size(quick=[], paper=[10_000])]
    return _sampled(models, run.size(quick=12, paper=25), counts)


def more_samples(study: Sequence[Period]) -> Tables:
    """`sample_scores` with ten times the samples, for one seed of the probabilistic LSTM on four days a year."""
    counts = study[0].run.size(quick=[100, 1000], paper=[10_000, 100_000])
    found = _sampled(trained(study, 1, [OURS]), 4, counts)
    del found["skill"]  # on so few days only the paired difference says anything
    return found


def scored_returns(
    period: Period, model: forecast.Model, days: pd.DatetimeIndex, samples: int
) -> pd.DataFrame:
    """For each window of `days`, the `crps` of its 10-day return in per mille, and the outcome's `rank` among paths."""
    paths = forecast.sample(
        model, period.prices, HORIZON, origins=days, samples=samples, **period.run.options
    )
    values = paths.values[..., -1] / period.prices.loc[days].unstack().to_numpy()[:, None] - 1
    outcome = period.outcome(forecast.CumulativeReturn(HORIZON), days)
    crps, rank = (score(values, outcome.to_numpy()) for score in (scores.crps, scores.outcome_ranks))
    return pd.DataFrame({"day": outcome.index, "crps": PER_MILLE * crps, "rank": rank})


def return_scores(models: Trained) -> pd.DataFrame:
    """`scored_returns` of every model, with 200 paths, on 12 days a year."""
    return models[0][1].run.table(
        Task(scored_returns, period, model, period.random_days(12), samples).labelled(**labels)
        for labels, period, model in models
        for samples in [200 if model.likelihood.random else 1]
    )


def calibration(returns: pd.DataFrame) -> pd.DataFrame:
    """For each probabilistic model, how often the outcome fell under each forecast quantile."""
    random = returns[returns["model"].str.startswith("probabilistic")]
    levels = [random.assign(level=q, observed=random["rank"] <= q) for q in np.linspace(0.05, 0.95, 19)]
    return mean_and_interval(pd.concat(levels), ["model", "level"], "observed", "day")


def return_log_likelihood(period: Period, model: forecast.Forecaster, days: int | None = None) -> pd.Series:
    """The log density of each next day's return in the test year, by series and origin."""
    origins = period.days(days, horizon=1)
    of_price = scores.log_likelihood(model, period.prices, origins, period.run.device)
    return of_price + np.log(period.prices.loc[origins].unstack().to_numpy())


def likelihoods(period: Period, names: Sequence[str], days: int | None) -> pd.DataFrame:
    """The test year's mean log density of a daily return, for an LSTM with each likelihood."""
    parts = []
    for name in names:
        found = return_log_likelihood(period, period.model(likelihood=name), days)
        parts.append(found.reset_index(name="log density").assign(likelihood=name))
    return mean_and_interval(pd.concat(parts), ["likelihood"], "log density", "origin")
