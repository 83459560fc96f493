"""Quantiles, interval widths and coverage, against closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from advbook import forecast
from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import NUMBERS
from advbook.forecast.models.base import QuantileModel

FIRST, Z = forecast.ValueAt(1), stats.norm.ppf(0.9)
HISTORY = pd.DataFrame({"a": [2.0, 10.0]})


def normal(history, noise):  # the first reading is the deviation, and the second the mean
    return history[:, 1, None, None] + history[:, 0, None, None] * noise


class Deciles(QuantileModel):
    domain, levels = NUMBERS, (0.1, 0.5, 0.9)

    def __init__(self):
        super().__init__(2, 4)
        self.register_buffer("scores", torch.tensor([-Z, 0, Z], dtype=torch.float32))

    def quantiles(self, state):
        return normal(state, self.scores[:, None].expand(-1, 4))


SAMPLED = forecast.TorchForecaster(normal, 2, 4)
MODELS = {
    "sampled": SAMPLED,
    "quantiles": Deciles(),
    "by queries": forecast.SampleFunction(lambda x, n, rng: x[1] + x[0] * rng.normal(size=(n, 4)), 2, 4),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("statistic", "clean", "rate"),
    [
        (forecast.Quantile(FIRST, 0.9), 10 + 2 * Z, np.hypot(1, Z)),
        (forecast.IntervalWidth(FIRST), 4 * Z, 2 * Z),
    ],
    ids=["quantile", "width"],
)
def test_the_known_optimum_is_reached(kind, statistic, clean, rate):
    options = {"direction": "down", "epsilons": [1], "norm": "absolute_l2", "samples": 20_000}
    method = forecast.Queries(100) if kind == "by queries" else "projected"
    (row,) = forecast.attack(MODELS[kind], HISTORY, statistic, method=method, **options).table.itertuples()
    assert (row.clean, row.shift) == pytest.approx((clean, -rate), rel=1e-4 if kind == "quantiles" else 0.03)
    assert (row.shift_low == row.shift_high) == (kind == "quantiles")


def test_the_intervals_of_a_quantile_and_of_its_shift_cover_the_truth():
    history, statistic = pd.DataFrame(np.tile(HISTORY, 300)), forecast.Quantile(FIRST, 0.9)
    found = forecast.expect(SAMPLED, history, statistic)
    assert 0.91 < ((found["low"] <= 10 + 2 * Z) & (found["high"] >= 10 + 2 * Z)).mean() < 0.99
    options = {"direction": "up", "epsilons": [1], "norm": "absolute_l2", "method": forecast.PGD(3)}
    result = forecast.attack(SAMPLED, history, statistic, **options)
    truth, table = result.perturbation(1).to_numpy() @ [Z, 1], result.table
    assert 0.91 < ((table["shift_low"] <= truth) & (table["shift_high"] >= truth)).mean() < 0.99


@pytest.mark.parametrize("unit", [1, 0.3])
def test_the_interval_of_a_quantile_of_counts_covers_it_at_the_edge_of_a_step(unit):
    rate = 4.66  # the chance of 7 or less is within 0.001 of 0.9
    model = forecast.SampleFunction(lambda x, n, rng: unit * rng.poisson(rate, (n, 1)), 2, 1)
    found = forecast.expect(model, pd.DataFrame(np.tile(HISTORY, 100)), forecast.Quantile(FIRST, 0.9))
    truth = unit * stats.poisson.ppf(0.9, rate)
    assert found["mean"].nunique() > 1
    assert ((found["low"] <= truth + 1e-9) & (found["high"] >= truth - 1e-9)).mean() > 0.94


@pytest.mark.parametrize("kind", ["sampled", "quantiles"])
def test_coverage_is_of_the_true_values_and_falls_as_far_as_it_can(kind):
    history = pd.DataFrame({"a": [2.0, 10.0, 10.0, 12.0, 20.0, 11.7]})
    options = {"direction": "down", "epsilons": [0.1, 0.8, 3], "norm": "absolute_l2", "origins": 1}
    table = forecast.attack(MODELS[kind], history, forecast.Coverage(4), **options).table
    # The interval's upper end starts at 12.56, and a budget of 1 moves it by at most 1.63.
    assert table["clean"].tolist() == [0.75] * 3
    assert table["attacked"].tolist() == [0.75, 0.25, 0]


def test_a_quantile_model_interpolates_its_levels_and_gives_its_median_by_default():
    found = [
        forecast.expect(Deciles(), HISTORY, one)["mean"].item()
        for one in (forecast.Quantile(FIRST, 0.7), FIRST)
    ]
    assert found == pytest.approx([10 + Z, 10])
    paths = forecast.sample(Deciles(), HISTORY)
    assert [paths.quantile(q).iloc[0, 0] for q in (0.1, 0.5, 0.9)] == pytest.approx(
        [10 - 2 * Z, 10, 10 + 2 * Z]
    )


def test_crossed_quantiles_are_scored_as_the_model_gives_them():
    model = Deciles()
    model.scores = torch.tensor([1.0, -3, 2])
    paths = forecast.sample(model, HISTORY)
    assert [paths.quantile(q).iloc[0, 0] for q in (0, 0.1, 0.5, 0.9, 1)] == [12, 12, 4, 14, 14]


@pytest.mark.parametrize(
    ("model", "statistic", "options", "message"),
    [
        (Deciles(), forecast.Quantile(FIRST, 0.95), {}, "quantiles 0.1 to 0.9, and not 0.95"),
        (Deciles(), forecast.LimitSell(2), {}, "LimitSell needs the joint distribution"),
        (Deciles(), FIRST, {"given": forecast.AtLeast(FIRST, 1)}, "given needs the joint distribution"),
        (
            SAMPLED,
            forecast.Quantile(FIRST, 0.9),
            {"given": forecast.AtLeast(FIRST, 1)},
            "cannot be conditioned",
        ),
        (SAMPLED, forecast.Quantile(FIRST, 0.99), {}, "needs 10,000"),
        (SAMPLED, FIRST, {"given": forecast.AtLeast(forecast.Quantile(FIRST, 0.9), 1)}, "whole forecast"),
        (
            forecast.Smoothed(Deciles(), 1),
            forecast.IntervalWidth(FIRST),
            {},
            "keeps only this model's median",
        ),
        (SAMPLED, forecast.Coverage(2), {}, "needs the true values after series 'a'"),
    ],
)
def test_what_has_no_answer_is_refused_by_name(model, statistic, options, message):
    with pytest.raises(InputError, match=message):
        forecast.expect(model, HISTORY, statistic, **options)
