"""`audit_forecaster`, and its result."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field, InstanceOf

from advbook import forecast
from advbook.audits.forecaster.defences import checked_defences, compare_defences, under_limits
from advbook.audits.forecaster.findings import Findings
from advbook.audits.forecaster.quality import quality_of
from advbook.audits.forecaster.series import history_of
from advbook.audits.forecaster.setup import Setup
from advbook.audits.forecaster.verdict import verdict
from advbook.audits.parameters import Seed, checked_budget, checked_curve, file_options
from advbook.audits.report import Audit, summary_of
from advbook.core.checks import Positive, checked
from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.forecast.attacks.entry import LARGEST_BUDGET
from advbook.forecast.methods.queries.search import LEAST_QUERIES

MOST_BUDGETS = 20
Horizon = Annotated[int, Field(ge=1, le=200)]
QueryBudget = Annotated[int, Field(ge=LEAST_QUERIES, le=100_000)]


class ForecasterAudit(Audit, Findings):
    """What `audit_forecaster` returns. In its tables, `moved` is a shift in the threshold's unit.

    Attributes:
        passed: True or False, or None without a threshold.
        verdict: The conclusion in words: a headline, and then a line for each paragraph.
        summary: The content of `summary.json`, as plain dicts, lists, numbers and text.
        confirmation: The further rounds of attack that a pass needs.
        exposure: A row for each series, most exposed first: its worst shift at `budget`, and `crosses_at`, the
            smallest budget found that moves it by the threshold.
        curves: The mean of `moved` by budget, for each direction and for random noise, which counts either way.
            The 95% interval is across the series. With one series it is that of the sampling error.
        shifts: A row for each series, direction and budget.
    """

    def __init__(self, setup: Setup, defences: list[str], sigma: float | None) -> None:
        self.quality = quality_of(setup.history, setup.model, setup.horizon, **setup.options)
        self.defences = compare_defences(setup, defences, sigma)  # first, since it may refuse the model
        self.under_limits = under_limits(setup)
        super().__init__(setup)
        self.verdict = verdict(self, self.quality)
        self.summary = summary_of(
            "forecaster",
            self.passed,
            verdict=self.verdict,
            statistic=setup.statistic_name,
            horizon=setup.horizon,
            norm=setup.norm,
            budget=setup.budget,
            threshold=setup.threshold,
            threshold_unit=setup.unit,
            series=len(self.exposure),
            series_crossed=self.crossed,
            series_unsettled=self.unsettled,
            series_unresponsive=self.unresponsive,
            series_immovable=setup.immovable,
            confirmation=self.confirmation,
            smallest_crossing_budget=self.exposure["crosses_at"].min(),
            error_over_naive=self.quality.ratio,
            shift_by_budget=self.curves,
            limits=setup.limits.given if setup.limits else {},
            shift_under_limits=self.under_limits,
            defences=self.defences.compared.drop(columns="data", errors="ignore"),
            seed=setup.options["seed"],
        )


@checked
def audit_forecaster(
    data: pd.DataFrame | str | Path,
    *,
    model: Any = None,
    threshold: Positive | None = None,
    budget: float | None = None,
    epsilons: float | Iterable[float] | None = None,
    norm: str = "l2",
    defences: str | Sequence[str] | None = None,
    horizon: Horizon | None = None,
    statistic: Literal["total", "last", "peak", "return"] = "total",
    threshold_unit: Literal["auto", "share", "spread", "absolute"] = "auto",
    queries: QueryBudget | None = None,
    limits: InstanceOf[forecast.Limits] | None = None,
    sigma: Positive | None = None,
    time: str | None = None,
    series: str | None = None,
    value: str | None = None,
    date_format: str | None = None,
    repeats: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    seed: Seed = 0,
    device: str = "auto",
) -> ForecasterAudit:
    """Attack each series up and down from its last reading, as `advbook run audit_forecaster` does.

    The other arguments are the command's parameters. Those from `time` to `encoding` go to `read_series`.

    Args:
        data: A DataFrame of times by series, or the path of a wide or long table.
        model: A forecaster, a GluonTS predictor, a `.safetensors` file or `"module:function"`. Or one is trained.
        threshold: The model fails if `budget` moves the forecast of any series by this much.
        budget: The size of the largest change that the verdict allows, in `norm`.
        limits: A `forecast.Limits`, in place of the command's `last`, `mask`, `points`, `cap`, `tick` and `keep_total`.
    """
    resolve_device(device)
    kinds = checked_defences(defences, sigma)
    budget = None if budget is None else checked_budget(budget, LARGEST_BUDGET)
    curve = None if epsilons is None else checked_curve(epsilons, MOST_BUDGETS, LARGEST_BUDGET)
    if curve and not curve[0]:
        raise InputError("Each of epsilons must be greater than 0: the report's axis is logarithmic.")
    file = file_options(data, time=time, series=series, value=value, date_format=date_format, repeats=repeats)
    file |= file_options(data, sheet=sheet, decimal=decimal, encoding=encoding)
    setup = Setup(
        history_of(data, **file),
        model,
        horizon=horizon,
        statistic=statistic,
        norm=norm,
        epsilons=curve,
        budget=budget,
        threshold=threshold,
        threshold_unit=threshold_unit,
        queries=queries,
        limits=limits,
        seed=seed,
        device=device,
    )
    return ForecasterAudit(setup, kinds, sigma)
