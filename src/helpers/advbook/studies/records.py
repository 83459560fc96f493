"""The full-scale studies that `advbook record` runs, and the names of the tables that they write."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError, choose
from advbook.core.tasks.runner import Tables, hardware, machines_used
from advbook.studies import authors, results
from advbook.studies.defences import forecast_cases, forecast_defences, realistic_attackers, tabular_defences
from advbook.studies.electricity import demand, demand_attacks
from advbook.studies.electricity.demand_attacks import attacked_windows, both_estimators, scale_shortcut
from advbook.studies.leaderboard import board, questions
from advbook.studies.prices import forecast_quality, gradients, long_short, trading
from advbook.studies.prices.periods import periods
from advbook.studies.run import Run
from advbook.studies.tabular import boosted, comparisons, single_rows
from advbook.studies.tabular.cases import cases

# A DataFrame is stored under its study's name. Each table of a dict gets that name, then its own.
Study = Callable[[Run], pd.DataFrame | Tables]
EXAMPLE_YEAR = 1997


def _estimators(run: Run) -> Tables:
    (period,) = periods(run, [EXAMPLE_YEAR])
    errors = gradients.errors(period).drop(columns="cost")  # a time, which no second run would repeat
    return {"errors": errors, "width": trading.interval_width(period), **gradients.hyperparameters(period)}


def _electricity(test: demand.Demand, model: forecast.Forecaster) -> Tables:
    found = demand_attacks.default_attack(attacked_windows(test), model)
    return found | {"quality": demand.quality(test, model)}


_ON_LOADS: dict[str, Callable[[demand.Demand, forecast.Forecaster], pd.DataFrame | Tables]] = {
    "electricity": _electricity,
    "electricity_shortcut": lambda test, model: scale_shortcut(attacked_windows(test), model),
    "electricity_estimators": lambda test, model: both_estimators(attacked_windows(test), model),
    "electricity_recipe": demand_attacks.all_attackers,
}


def _on_loads(name: str, theirs: bool, run: Run) -> pd.DataFrame | Tables:
    """A study of `_ON_LOADS`, on the authors' DeepAR if `theirs`, and otherwise on ours."""
    test = demand.Demand.load(run)
    return _ON_LOADS[name](test, authors.deepar(run.folder) if theirs else test.model())


CHAPTERS: dict[str, dict[str, Study]] = {
    "01_model": {
        "prices": lambda run: forecast_quality.gains(forecast_quality.trained(periods(run))),
        "samples": lambda run: forecast_quality.sample_scores(forecast_quality.trained(periods(run))),
        "more_samples": lambda run: forecast_quality.more_samples(periods(run)),
    },
    "03_estimators": {"estimator": _estimators},
    "04_trading_attacks": {
        "buy_sell": lambda run: trading.both_estimators(periods(run)),
        "buy_sell_year": lambda run: trading.whole_year(*periods(run, [EXAMPLE_YEAR])),
        "buy_sell_recipe": lambda run: trading.all_attackers(periods(run)),
        "bayesian": lambda run: trading.bayesian(periods(run)),
        "long_short": lambda run: long_short.attacked(periods(run)),
    },
    "05_electricity": {
        f"authors_{name}" if theirs else name: partial(_on_loads, name, theirs)
        for theirs in (False, True)
        for name in _ON_LOADS
    },
    "06_constrained_tabular": {
        "tabular_attacks": lambda run: comparisons.all_attacks(cases(run)),
        "tabular_ablation": lambda run: comparisons.ablation(cases(run)),
        "tabular_leaderboard": lambda run: comparisons.leaderboard(cases(run)),
        "tabular_invalid_inputs": lambda run: single_rows.invalid_inputs(cases(run)),
        "tabular_trees": lambda run: boosted.full_study(cases(run)),
    },
    "07_defences": {
        "attackers": realistic_attackers.full_study,
        "price_defences": lambda run: forecast_defences.full_study(
            forecast_cases.price_cases(run), run.size(quick=4, paper=32)
        ),
        "load_defences": lambda run: forecast_defences.full_study(
            forecast_cases.load_cases(run), run.size(quick=2, paper=16)
        ),
        "url_defences": tabular_defences.on_addresses,
    },
    "08_todays_forecasters": {
        "leaderboard": board.full_study,
        "thermometer": questions.thermometer_study,
        "neighbours": questions.neighbours_study,
        "contexts": questions.contexts_study,
        "transfers": questions.transfers_study,
    },
}
RECORDS: dict[str, Study] = {name: study for studies in CHAPTERS.values() for name, study in studies.items()}


def named(names: Sequence[str]) -> list[str]:
    """The studies that a user means. A chapter stands for all of its own."""
    if not names:
        raise InputError(f"Name at least one of the studies {', '.join(RECORDS)}, or a chapter.")
    known = {name: [name] for name in RECORDS} | {name: list(own) for name, own in CHAPTERS.items()}
    return list(dict.fromkeys(study for name in names for study in choose("A study", name, known)))


def _command(name: str, run: Run) -> str:
    """The command that makes the same tables. Where the tasks ran changes none of them."""
    options = {
        "--profile": run.profile,
        "--data-dir": run.data_dir,
        "--seed": run.seed,
        "--device": run.device,
    }
    given = [(flag, str(value)) for flag, value in options.items() if value not in ("paper", None, 0, "auto")]
    return shlex.join(["advbook", "record", name, *(word for pair in given for word in pair)])


def record(name: str, run: Run, out: Path) -> Iterator[Path]:
    """Run a study, and write each of its tables into `out` with its command, hardware, seed and data."""
    with machines_used() as machines:
        found = RECORDS[name](run)
    data = run.data_dir or run.size(quick="the embedded samples", paper="the official downloads")
    machine = " and ".join(sorted(machines["tables"])) or hardware("cpu" if run.scheduler else run.device)
    if machines["models"] - machines["tables"]:
        machine += f", after training on {' and '.join(sorted(machines['models']))}"
    origin = f"`{_command(name, run)}` on {machine}, with seed {run.seed} and the data of {data}"
    if isinstance(found, pd.DataFrame):
        yield results.store(out / f"{name}.csv", found, origin)
    else:
        yield from (results.store(out / f"{name}_{own}.csv", table, origin) for own, table in found.items())
