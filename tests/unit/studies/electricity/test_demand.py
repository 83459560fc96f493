import numpy as np
import pandas as pd

from advbook.studies import authors
from advbook.studies.electricity import demand_attacks
from advbook.studies.electricity.demand import EVENING, Demand
from advbook.studies.run import Run
from toy_models import loads


def test_an_undefined_relative_error_is_counted_and_left_out():
    history = loads(10, clients=4).assign(C0=0.0)
    windows = pd.MultiIndex.from_product([history.columns, history.index[[191]]], names=["series", "origin"])
    table = windows.to_frame(index=False).assign(
        epsilon=1.0, clean=[0.3, -1, 100, 100], shift=[0, -1, -30, -10]
    )
    errors = demand_attacks.relative_errors(Demand(Run(), history, windows), table, "under")
    found = demand_attacks.summary(errors.assign(attacker="any")).iloc[0]
    assert found[["error", "past_20", "windows", "undefined"]].tolist() == [20, 50, 4, 2]


def test_training_never_sees_the_test_week_or_what_follows(data_dir):
    test = Demand.load(Run(data_dir=data_dir))
    assert (
        test.training.index[-1] == pd.Timestamp("2014-08-31 23:00") == test.windows.get_level_values(1).min()
    )
    assert np.isfinite(test.true_day()).all()
    assert not test.active()["MT_223"].any()


def test_a_part_with_only_its_own_loads_is_forecast_as_in_the_whole(data_dir):
    test, model = Demand.load(Run(data_dir=data_dir)).some(6), authors.deepar(data_dir)
    parts = test.parts(2, 2)
    np.testing.assert_allclose(
        pd.concat(part.expect(model, EVENING) for part in parts), test.expect(model, EVENING), rtol=1e-4
    )
    np.testing.assert_array_equal(np.vstack([part.true_day(-168) for part in parts]), test.true_day(-168))
