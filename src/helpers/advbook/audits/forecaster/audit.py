"""`audit_forecaster`, and its result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field, InstanceOf

from advbook import forecast
from advbook.audits import identity
from advbook.audits.baseline import read_baseline
from advbook.audits.forecaster import pairing, verdict
from advbook.audits.forecaster.advice import advise
from advbook.audits.forecaster.defences import checked_defences, compare_defences, under_limits
from advbook.audits.forecaster.findings import Findings
from advbook.audits.forecaster.models import TRAINED_HERE, covariates_for, default_forecaster, load_models
from advbook.audits.forecaster.origins import before, starts_of
from advbook.audits.forecaster.quality import quality_of
from advbook.audits.forecaster.series import Absent, Readings, readings_of
from advbook.audits.forecaster.setup import Setup, Test, setups_for
from advbook.audits.forecaster.survey import Survey
from advbook.audits.loading import named_models
from advbook.audits.parameters import Seed, checked_budget, checked_curve
from advbook.audits.report import Audit, summary_of
from advbook.core.checks import Finite, Flag, Fraction, Positive, checked
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.forecast.adapters.gluonts import DeepAR
from advbook.forecast.attacks.entry import LARGEST_BUDGET
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.inputs.windows import HISTORY, Context
from advbook.forecast.methods.queries.search import LEAST_QUERIES
from advbook.forecast.threats.norms import norm_for

MOST_BUDGETS = 20
Horizon = Annotated[int, Field(ge=1, le=200)]
QueryBudget = Annotated[int, Field(ge=LEAST_QUERIES, le=100_000)]
OriginCount = Annotated[int, Field(ge=1, le=1000)]
AllowedShare = Annotated[Finite, Field(ge=0, lt=0.5)]  # so a model that fails on most windows cannot pass
Tolerance = Annotated[Finite, Field(ge=0, le=1)]
Names = str | Sequence[Any] | None


class ForecasterAudit(Audit, Findings):
    """What `audit_forecaster` returns. In its tables, `moved` is a shift in the threshold's unit.

    Attributes:
        passed: True or False. It is None with no threshold and nothing to compare with.
        verdict: The conclusion in words: a headline, and then a line for each paragraph.
        summary: The content of `summary.json`, as plain dicts, lists, numbers and text.
        advice: Where the model is exposed and what helps, or None.
        share: The share of windows that cross the threshold: its `value`, from `low` to `high`.
        windows: A row for each series and origin in the sample, with its worst shift at `budget`.
        exposure: A row for each series, most exposed first: its own `share`, its worst window, and `crosses_at`,
            the smallest budget found that moves that window by the threshold.
        comparison: For each other model and the baseline, the paired difference in the mean of `moved`.
        confirmation: The further rounds of attack that a pass needs.
        curves: The mean of `moved` by budget over each series' worst window, for each direction and for random noise.
            The 95% interval is across the series. With one series it is that of the sampling error.
        shifts: A row for each of those windows, directions and budgets.
    """

    def __init__(
        self,
        setups: Mapping[str, Setup],
        readings: Readings,
        data: object,
        earlier: dict[str, pd.DataFrame],
        tolerance: float,
        defences: list[str],
        sigma: float | None,
        advice: bool,
    ) -> None:
        (self.name, setup), *others = setups.items()
        self.readings, self.quality = readings, quality_of(setup, setup.model)
        self.defences = compare_defences(setup, defences, sigma)  # first, since it may refuse the model
        self.under_limits = under_limits(setup)
        shared = [pairing.shared_windows(setup, outcomes, name) for name, outcomes in earlier.items()]
        super().__init__(setup)
        for windows in shared:
            self.include(windows)
        self.others = {name: Survey(other) for name, other in others}
        paired = pairing.paired_sample(self, self.others, tolerance)
        for survey in (self, *self.others.values()):
            survey.confirm(compared=bool(others or earlier))
        self.conclude()

        self.advice, shortfall = None, 0.0
        if advice:
            options = {
                "budget": setup.budget,
                "threshold": setup.threshold,
                "method": setup.method,
                **setup.options,
            }
            size, words = setup.scales(self.outcomes().index)["size"], partial(verdict.shift, self)
            self.advice = advise(
                setup.model, setup.statistic, self.attacks, size=size, words=words, **options
            )
            shortfall = self.challenge(self.advice.moved) if len(self.advice.moved) else 0.0
        theirs = {name: other.outcomes().loc[paired] for name, other in self.others.items()} | earlier
        self.comparison = [
            pairing.difference(self.outcomes(), one, name, tolerance, shortfall)
            for name, one in theirs.items()
        ]
        self.models = pairing.side_by_side({self.name: self} | self.others) if others else pd.DataFrame()
        answers = [self.robust] * setup.gated + [one["passed"] for one in self.comparison]
        self.passed = all(answers) if answers else None
        self.verdict = verdict.verdict(self, self.name, readings.left_out, self.quality, self.comparison)
        self.summary = self._summary(setups, data)

    def _summary(self, setups: Mapping[str, Setup], data: object) -> dict[str, Any]:
        setup, share, origins = self.setup, self.share, self.sample.get_level_values("origin")
        models = [
            identity.of_model(name, one.model, one.scales(one.sample)["clean"])
            for name, one in setups.items()
        ]
        return summary_of(
            "forecaster",
            self.passed,
            verdict=self.verdict,
            identity=identity.identity(models, identity.of_data(data, self.readings.history)),
            **setup.question,
            threshold=setup.threshold,
            threshold_unit=self.unit,
            max_share=share.allowed,
            share_crossed=share.value,
            low=share.low,
            high=share.high,
            decided=share.decision is not None,
            thresholds_too_close=self.too_close,
            windows=len(self.sample),
            origins_per_series=setup.count,
            first_origin=origins.min(),
            last_origin=origins.max(),
            worst_dates=self.dates().head(10),
            series=len(self.exposure),
            series_crossed=(share.series["crossed"] > 0).sum(),
            series_over_max_share=share.over.index,
            series_unsettled=self.unsettled.unique("series"),
            series_unresponsive=self.unresponsive,
            series_immovable=setup.immovable,
            series_left_out=self.readings.left_out,
            covariates={
                name: "past" if isinstance(one, forecast.Past) else "known"
                for name, one in setup.covariates.items()
            },
            confirmation=self.confirmation,
            smallest_crossing_budget=self.exposure["crosses_at"].min(),
            error_over_naive=self.quality.ratio,
            shift_by_budget=self.curves,
            shift_under_limits=self.under_limits,
            defences=self.defences.compared.drop(columns="data", errors="ignore"),
            comparison=self.comparison,
            models=self.models,
            advice=self.advice and self.advice.summary,
            seed=setup.options["seed"],
            outcomes=self.windows[pairing.RECORDED].reset_index(),
        )


def _names(parameter: str, given: Names) -> list[str] | None:
    """The names in a list, or in text with commas between."""
    if not isinstance(given, str | list | tuple | None):
        raise InputError(
            f"{parameter} must be a list of names, or text with commas between, not {given!r:.200}."
        )
    names = given.split(",") if isinstance(given, str) else given
    return None if names is None else list(dict.fromkeys(filter(None, (str(name).strip() for name in names))))


def _read(data: Any, models: Iterable[forecast.Model], covariates: Any, **file: Any) -> Readings:
    """The readings, with the `covariates` that were asked for, or else those that the `models` read.

    Unless `value` picks the columns, the model that is trained here reads every other one that has no gaps.
    """
    reads = [model.inputs.covariates for model in models]
    if covariates is not None and reads and all(names == () for names in reads):
        raise InputError("covariates is set, and the model reads none. Leave covariates unset.")
    named = list(dict.fromkeys(name for names in reads for name in names or ()))
    if covariates is not None or reads or file["value"]:
        found = readings_of(data, covariates=named or None if covariates is None else covariates, **file)
        if absent := [name for name in named if name not in found.covariates]:
            raise InputError(f"covariates lacks {absent[0]!r}, which the model reads.")
        return found
    try:
        found = readings_of(data, covariates="all", **file)
    except InputError:  # as when every column is a series
        return readings_of(data, **file)
    whole = {
        name: one
        for name, one in found.covariates.items()
        if not (pd.DataFrame(one).reindex(found.history.index).isna().to_numpy() & found.history.notna()).any(
            axis=None
        )
    }
    return replace(found, covariates=whole)


@checked
def audit_forecaster(
    data: pd.DataFrame | str | Path,
    *,
    model: Any = None,
    threshold: Positive | None = None,
    budget: float | None = None,
    max_share: AllowedShare = 0.1,
    origins: OriginCount | None = None,
    since: Any = None,
    baseline: Any = None,
    tolerance: Tolerance = 0.1,
    epsilons: float | Iterable[float] | None = None,
    norm: str = "l2",
    horizon: Horizon | None = None,
    statistic: Literal["total", "last", "peak", "return", "width", "coverage"] = "total",
    quantile: Fraction | None = None,
    threshold_unit: Literal["auto", "share", "spread", "absolute"] = "auto",
    context: Context | None = None,
    joint: Flag = False,
    covariates: Any = None,
    known: Names = None,
    perturb: Names = None,
    queries: QueryBudget | None = None,
    limits: InstanceOf[forecast.Limits] | None = None,
    advice: Flag = True,
    defences: Names = None,
    sigma: Positive | None = None,
    time: str | None = None,
    series: str | None = None,
    value: str | None = None,
    absent: Absent | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    repeats: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    device: str = "auto",
) -> ForecasterAudit:
    """Attack each series up and down from origins across the recent past, as `advbook run audit_forecaster` does.

    The other arguments are the command's parameters. Those from `time` to `encoding` say how to read `data`.

    Args:
        data: A DataFrame of times by series or in long form, or the path of a table.
        model: A forecaster, a Chronos, Nixtla or GluonTS object, or text that names one. Or one is trained. Of a
            list or a dict of several, the first is judged, and compared with the others.
        threshold: A window crosses if `budget` moves its forecast by this much.
        budget: The size of the largest change that the verdict allows, in `norm`.
        max_share: The share of windows that may cross, in all and of any one series.
        origins: How many to attack for each series, in place of as many as the verdict needs. 1 is the last alone.
        baseline: An earlier audit, its `summary` or its report's folder. The model fails if it is worse.
        tolerance: The rise that a comparison must rule out, as a share of the other model's mean shift.
        covariates: Columns of `data`, or a dict of readings as `forecast.attack` takes it.
        limits: A `forecast.Limits`, in place of the command's `last`, `mask`, `points`, `cap`, `tick` and `keep_total`.
    """
    resolve_device(device)
    norm_for(norm, NUMBERS)
    kinds = checked_defences(defences, sigma)
    budget = None if budget is None else checked_budget(budget, LARGEST_BUDGET)
    curve = None if epsilons is None else checked_curve(epsilons, MOST_BUDGETS, LARGEST_BUDGET)
    if curve and not curve[0]:
        raise InputError("Each of epsilons must be greater than 0: the report's axis is logarithmic.")
    held, ahead = _names("perturb", perturb) or [HISTORY], [] if known == "none" else _names("known", known)
    quantile = quantile or (0.9 if statistic in ("width", "coverage") else None)
    stored = None if baseline is None else read_baseline(baseline, "forecaster")
    models, horizon = load_models(named_models(model), horizon, context, joint, quantile)

    file = {
        "time": time,
        "series": series,
        "value": value,
        "date_format": date_format,
        "time_zone": time_zone,
    }
    file |= {"repeats": repeats, "sheet": sheet, "decimal": decimal, "encoding": encoding, "absent": absent}
    if any(isinstance(one, DeepAR) for one in models.values()):
        file["absent"] = absent or "missing"  # its calendar cannot skip a holiday
    readings = _read(data, models.values(), covariates, **file)
    history, starts = readings.history, starts_of(readings.history, horizon, since)
    if wrong := [name for name in ahead or () if name not in map(str, readings.covariates)]:
        raise InputError(f"known names {wrong[0]!r}, and the covariates are {list(readings.covariates)}.")
    earlier = {stored.name: pairing.earlier_outcomes(stored, history)} if stored else {}
    inputs = partial(
        covariates_for, covariates=readings.covariates, known=ahead, end=history.index[-1], horizon=horizon
    )
    if not models:
        firsts = [starts, *(pairing.first_rows(outcomes, history) for outcomes in earlier.values())]
        seen = before(history, pd.concat(firsts, axis=1).min(axis=1).astype(int))
        models[TRAINED_HERE] = default_forecaster(seen, horizon, context, inputs(None), device)

    labels = {str(name): name for name in (*history.columns, *readings.covariates)}
    test = Test(
        horizon=horizon,
        statistic=statistic,
        quantile=quantile,
        norm=norm,
        epsilons=curve,
        budget=budget,
        threshold=threshold,
        threshold_unit=threshold_unit,
        max_share=max_share,
        origins=origins,
        queries=queries,
        limits=limits if limits and limits.given else None,
        perturb=[labels.get(name, name) for name in held],
        options={"seed": seed, "device": device},
    )
    setups, left_out = setups_for(
        {name: (one, inputs(one)) for name, one in models.items()}, history, starts, test
    )
    if stored:
        stored.require(**next(iter(setups.values())).question)
    readings = replace(readings, left_out=readings.left_out | left_out)
    return ForecasterAudit(setups, readings, data, earlier, tolerance, kinds, sigma, advice)
