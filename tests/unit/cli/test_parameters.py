import numpy as np
import pytest
import torch
from papermill.cli import _resolve_type as as_injected
from sklearn.model_selection import train_test_split

from advbook.core.budgets import checked_budgets
from advbook.core.checks import Count, Fraction, Positive, check
from advbook.core.errors import InputError
from advbook.core.seeds import seeded
from advbook.studies.run import Run

REFUSED = {
    "profile": ["", "Quick", "1", "None", "True"],
    "data_dir": ["0", "False", "1.5", "no such", "x" * 5000, __file__],
    "seed": ["-1", str(2**32), str(2**64), "1.0", "nan", "one", "None", "True", ""],
    "device": ["", "0", "None", "True", "gpu", "meta", "mps", "cuda:-1", "cuda:99", f"cuda:{2**64}"],
    "scheduler": ["0", "8786", "True", "False"],
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_common_parameter_that_cannot_be_used_is_refused_by_its_name(name):
    for value in [*map(as_injected, REFUSED[name]), [1], {"a": 1}, []]:
        with pytest.raises(InputError, match=f"^{name} "):
            Run(**{name: value})


@pytest.mark.parametrize("seed", [0, 2**32 - 1])
def test_the_smallest_and_largest_seed_suit_every_library(seed):
    run = Run(seed=seed)
    with seeded(run.seed + 100):
        assert torch.initial_seed() == seed + 100
    assert len(train_test_split(range(4), random_state=run.seed)[1]) == 1


def test_a_folder_may_be_named_by_a_number_or_from_home(tmp_path, monkeypatch):
    (tmp_path / "0").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Run(data_dir=as_injected("0")).folder.resolve() == Run(data_dir="~/0").folder == tmp_path / "0"
    assert Run(data_dir="").folder is None


@pytest.mark.parametrize("rule", [Count, Positive, Fraction, None])
def test_a_check_refuses_what_no_float_holds(rule):
    for value in (10**400, float("inf"), np.float32("inf"), float("nan"), True, np.True_, "1", None):
        with pytest.raises(InputError, match="must be"):
            check("size", value, rule) if rule else checked_budgets(value)


def test_a_message_quotes_numpy_scalars_as_plain_values():
    values = [np.int64(3), np.float32(0.5), np.str_("loan (old)"), np.str_("it's"), np.False_]
    assert str(InputError(f"{values}")) == str([value.item() for value in values])
