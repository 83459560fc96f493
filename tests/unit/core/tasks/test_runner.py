import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from advbook import forecast
from advbook.core.checks import checked
from advbook.core.storage import files
from advbook.core.storage.digests import digest, files_digest
from advbook.core.tasks import runner
from advbook.core.tasks.runner import Task
from advbook.forecast.training.cached import cached_fit
from advbook.studies.electricity.demand_attacks import with_fixed_scale
from advbook.studies.run import Run
from toy_models import prices, untrained

PERFORMED = []
# A study of five tasks that logs each one that it begins, and dies in the one that the environment names.
MORTAL = """
import os, signal, sys
import numpy as np, pandas as pd
from advbook.core.tasks.runner import Task
from advbook.studies.run import Run

def draw(seed):
    print(seed, flush=True)
    if os.environ.get("DIE_IN") == str(seed):
        os.kill(os.getpid(), signal.SIGKILL)
    return pd.DataFrame({"x": np.random.default_rng(seed).normal(size=3)})

Run(device="cpu").table(Task(draw, seed).labelled(seed=seed) for seed in range(5)).to_csv(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path / "cache"))
    PERFORMED.clear()
    return tmp_path / "cache"


def means(history, run, power=1):
    PERFORMED.append(1)
    return (history**power).mean().to_frame("mean") + run.seed


def test_a_killed_run_loses_only_the_task_in_flight_and_ends_with_the_same_table(tmp_path):
    (script := tmp_path / "study.py").write_text(MORTAL)

    def study(out, **environment):
        command = [sys.executable, script, tmp_path / out]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        return done.returncode, "".join(done.stdout.split())

    assert study("resumed.csv", DIE_IN="2") == (-signal.SIGKILL, "012")
    assert study("resumed.csv") == (0, "234")
    assert study("unbroken.csv", ADVBOOK_CACHE=str(tmp_path / "other")) == (0, "01234")
    assert (tmp_path / "resumed.csv").read_bytes() == (tmp_path / "unbroken.csv").read_bytes()


def test_a_result_is_reused_only_for_the_same_data_settings_device_and_source(monkeypatch, tmp_path):
    def is_performed(history=prices(), run=Run(device="cpu"), **settings):  # noqa: B008
        PERFORMED.clear()
        found = run.table([Task(means, history, run, **settings)])
        np.testing.assert_allclose(found["mean"], (history ** settings.get("power", 1)).mean() + run.seed)
        return bool(PERFORMED)

    assert is_performed()
    assert not is_performed(prices().copy(), Run(device="cpu", data_dir=tmp_path))
    changed = prices()
    changed.iloc[7, 1] = np.nextafter(changed.iloc[7, 1], 0)
    assert is_performed(changed) and is_performed(prices().add_prefix("x"))
    assert is_performed(power=2) and is_performed(run=Run(seed=1)) and is_performed(run=Run("paper"))
    monkeypatch.setattr(runner, "SOURCE", "edited")
    assert is_performed() and not is_performed()
    monkeypatch.setattr(runner, "device_kind", lambda *_: "cuda")
    assert is_performed()


def test_a_model_is_trained_again_only_for_other_data_or_settings(cache):
    def times_trained(history, **options):
        training = forecast.Training(rounds=1, updates=1)
        cached_fit(history, 2, context=8, training=training, device="cpu", **options)
        return len(list(cache.rglob("*.zip")))

    assert [times_trained(prices()), times_trained(prices())] == [1, 1]
    assert [times_trained(prices(), seed=1), times_trained(prices() * 1.0001)] == [2, 3]
    assert [times_trained(prices().add_prefix("x")), times_trained(prices(), hidden=3)] == [4, 5]


def test_a_function_with_checked_arguments_can_be_part_of_a_key():
    assert digest(checked(means)) == digest(checked(means)) != digest(checked(prices))


def test_an_edit_to_any_study_or_schema_changes_the_source_digest(tmp_path):
    copy = Path(shutil.copytree(files.PACKAGE, tmp_path / "advbook", ignore=shutil.ignore_patterns("__*__")))
    parts = [copy / part for part in ("core", "data", "forecast", "tabular", "audits", "studies")]
    seen = [files_digest(*parts)]
    assert seen == [runner.SOURCE]
    for name in ("studies/prices/trading.py", "forecast/models/fused/kernel.py", "data/schemas/url.yml"):
        (copy / name).write_bytes((copy / name).read_bytes() + b"#")
        seen.append(files_digest(*parts))
    assert len(set(seen)) == 4


def test_a_models_key_has_its_weights_class_and_settings():
    model, nudged, longer = untrained(), untrained(), untrained()
    assert digest(model) == digest(nudged)
    with torch.no_grad():
        nudged.network.head.bias[0] += 1e-6
    longer.architecture = replace(model.architecture, link="softplus")
    assert len({digest(one) for one in (model, nudged, longer, with_fixed_scale(model))}) == 4
    assert digest(forecast.Call(10, 1.0)) != digest(forecast.Put(10, 1.0))
    with pytest.raises(TypeError, match="Generator cannot be part of a key"):
        digest(np.random.default_rng(0))


def test_a_damaged_result_is_made_again_and_a_recalled_one_names_its_hardware(cache, monkeypatch):
    run = Run(device="cpu")
    monkeypatch.setattr(runner, "hardware", lambda device: "the first machine")
    first = run.table([Task(means, prices(), run)] * 2)
    (saved,) = cache.rglob("*.zip")
    saved.write_bytes(saved.read_bytes()[:-40])
    pd.testing.assert_frame_equal(run.table([Task(means, prices(), run)] * 2), first)
    monkeypatch.setattr(runner, "hardware", lambda device: "another")
    with runner.machines_used() as machines:
        run.table([Task(means, prices(), run)])
    assert len(PERFORMED) == 2 and machines == {"tables": {"the first machine"}, "models": set()}
