import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from advbook import forecast
from advbook.core.budgets import BALLS, budget_position
from advbook.core.errors import InputError
from advbook.core.seeds import row_keys, stream, uniform
from advbook.core.storage import weights
from toy_models import untrained

VECTORS = st.lists(st.floats(-100, 100), min_size=3, max_size=3).map(
    lambda x: torch.tensor(x, dtype=torch.float64)
)


@pytest.mark.parametrize("ball", BALLS.values(), ids=BALLS)
@given(point=VECTORS, other=VECTORS, radius=st.floats(0, 50))
def test_a_projection_is_the_nearest_point_and_steepest_the_best_direction(ball, point, other, radius):
    nearest, rival = ball.project(point, radius), ball.project(other, radius)
    assert ball.size(nearest) <= radius * (1 + 1e-12) + 1e-150
    assert (point - nearest).norm() <= (point - rival).norm() + 1e-9
    assert point @ ball.steepest(point) >= point @ ball.project(other, 1.0) - 1e-9


def test_a_faint_gradient_still_has_a_direction():
    torch.testing.assert_close(BALLS["l2"].steepest(torch.tensor([3e-30, 4e-30])), torch.tensor([0.6, 0.8]))


def test_keyed_numbers_are_uniform_and_independent_across_rows_seeds_and_purposes():
    keys = row_keys(pd.DataFrame({"name": ["a", "b"]}))
    draws = np.vstack([uniform(stream(keys, *use), 50_000) for use in ((0, "x"), (1, "x"), (0, "y"))])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(np.vstack([draws[:, 1:], draws[:, :-1]])) - np.eye(12)).max() < 0.02
    np.testing.assert_array_equal(uniform(stream(keys[1:], 0, "x"), 5, skip=7)[0], draws[1, 7:12])


def test_a_model_file_needs_a_path_and_settings_of_a_sane_length(tmp_path, monkeypatch):
    untrained().save(tmp_path / "model")
    monkeypatch.setattr(weights, "_LONGEST_SETTINGS", 10)
    for use, path, message in [
        (untrained().save, tmp_path, "that is a folder"),
        (untrained().save, 5, "path must name"),
        (forecast.load, None, "path must name"),
        (untrained().save, tmp_path / "model", "longer than 10 characters"),
        (forecast.load, tmp_path / "model", "longer than 10 characters"),
    ]:
        with pytest.raises(InputError, match=message):
            use(path)


def test_a_budget_is_found_to_rounding_and_only_as_a_number():
    assert budget_position(0.1 + 0.2, [0.1, 0.3]) == budget_position(np.float32(0.3), [0.1, 0.3]) == 1
    for epsilon in ("a", None, 0.2):
        with pytest.raises(InputError, match=r"\[0.1, 0.3\]"):
            budget_position(epsilon, [0.1, 0.3])


def test_uniform_numbers_are_splitmix64_on_every_device(device):
    def truth(key, counter):
        z = (key + counter * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return ((z >> 41) + 0.5) / 2**23

    keys = [0, 5, 2**63 + 7, 2**64 - 3]
    found = uniform(np.array(keys, np.uint64), 40, skip=3, device=torch.device(device))
    assert found.tolist() == [[truth(key, counter) for counter in range(4, 44)] for key in keys]
