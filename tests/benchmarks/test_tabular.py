"""Strength, validity and speed of the tabular attacks, at L2 0.5 unless a row says otherwise.

To compare with TabularBench, set `ADVBOOK_TABULARBENCH` to a Python 3.10 that has `tabularbench==0.1.0`.
"""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from advbook import tabular
from advbook.studies import results
from advbook.studies.run import Run
from advbook.studies.tabular import comparisons, published
from advbook.studies.tabular.cases import POSTER_MODELS, cases
from advbook.tabular.methods import METHODS
from measuring import in_new_process, seconds, threads
from reference_classifiers import phishing, seconds_per_row
from tabular_checks import false_successes, faults

PEER, PEER_SAMPLE = os.environ.get("ADVBOOK_TABULARBENCH"), 40
TARGETS = {"standard": 5.0, "hardened": 82.3}


@pytest.fixture(autouse=True)
def one_thread():
    with threads(1):
        yield


def predictor(model):
    return lambda rows: model.predict_proba(rows).argmax(1)


def percent(result):
    return 100 * result.robust_accuracy.iloc[0]


@pytest.mark.parametrize("name", TARGETS)
def test_the_default_on_the_reference_classifiers(report, data_dir, name):
    model, rows, labels, schema = phishing(data_dir, name)
    result = tabular.attack(model, rows, labels, schema, 0.5)
    report(f"{name}: robust accuracy under the default, %", percent(result), at_most=TARGETS[name])
    # One step of a feature with three values costs exactly 0.5.
    report(f"{name}: the same at 0.4999, %", percent(tabular.attack(model, rows, labels, schema, 0.4999)))
    wrong = false_successes(result, predictor(model), labels, 0.5)
    report(f"{name}: its successes that fail an independent check", len(wrong), at_most=0)
    assert wrong == []


def run_peer(model, rows, schema, folder):
    features = schema.features.values()
    np.savez(
        folder / "problem.npz",
        rows=rows.to_numpy(float),
        sample=PEER_SAMPLE,
        types=["real" if feature.type == "real" else "int" for feature in features],
        bounds=np.transpose([feature.bounds for feature in features]),
        **{name: tensor.numpy() for name, tensor in model.state_dict().items()},
    )
    script = Path(__file__).parents[1] / "tabularbench_peer.py"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""}
    subprocess.run([PEER, script, "problem.npz", "answer.npz"], cwd=folder, env=environment, check=True)
    return np.load(folder / "answer.npz")


def peer_successes(model, rows, schema, candidates):
    """Which rows have a valid, misclassified candidate. The peer's float32 is forgiven at the bounds."""
    document, bounds = schema.to_dict(), np.transpose([f.bounds for f in schema.features.values()])
    found = []
    for clean, points in zip(rows.to_dict("records"), candidates, strict=True):
        points = pd.DataFrame(points.astype(float).clip(*bounds), columns=rows.columns)
        fooling = points[predictor(model)(points) == 0].to_dict("records")
        found.append(any(not faults(document, clean, point, 0.5 + 1e-6) for point in fooling))
    return np.array(found)


@pytest.mark.skipif(not PEER, reason="the comparison with TabularBench needs ADVBOOK_TABULARBENCH")
@pytest.mark.parametrize("name", TARGETS)
def test_against_tabularbench(report, data_dir, name, tmp_path):
    model, rows, labels, schema = phishing(data_dir, name)
    attack = partial(tabular.attack, model, labels=labels, schema=schema, epsilons=0.5, device="cpu")
    peer = run_peer(model, rows, schema, tmp_path)
    sample, scaled = rows.iloc[peer["sample"]], f"scaled from {PEER_SAMPLE} rows"

    left = (predictor(model)(rows) == 1) & ~peer_successes(model, rows, schema, peer["by_capgd"][:, None])
    their_caa = 100 * left.mean() * (1 - peer_successes(model, sample, schema, peer["by_moeva"]).mean())
    for method, theirs, how in [("capgd", 100 * left.mean(), "all rows"), ("caa", their_caa, scaled)]:
        ours = percent(attack(rows, method=method))
        report(f"{name}: robust accuracy under TabularBench's {method.upper()} ({how}), %", theirs)
        report(f"{name}: our {method.upper()}'s less that, points", ours - theirs, at_most=3)

    their_seconds = peer["capgd_seconds"] + peer["moeva_seconds"] * len(peer["left"]) / len(sample)
    our_seconds = seconds(lambda: attack(rows), repeats=2)
    report(f"{name}: seconds for TabularBench's CAA ({scaled})", their_seconds)
    report(f"{name}: seconds for the default", our_seconds)
    report(f"{name}: the default's speed-up on TabularBench's CAA", their_seconds / our_seconds, at_least=100)
    # Ours drops a row once it is broken. A budget that breaks none makes it run every generation too.
    our_moeva = seconds(lambda: attack(sample, method="moeva", epsilons=1e-9), repeats=1)
    report(
        f"{name}: MOEVA's speed-up per row, all generations", peer["moeva_seconds"] / our_moeva, at_least=20
    )


def least_lead(table):
    """By how many points the default leads the best other attack, where it leads least."""
    robust = table.pivot(index=["data", "model", "epsilon"], columns="attack", values="robust_accuracy")
    return (robust.drop(columns="auto").min(axis=1) - robust["auto"]).min()


def test_the_default_is_never_weaker(report, data_dir):
    what = "the default's least lead over any attack, 5 models on URL and on LCLD at 0.5 and 1.5"
    report(
        f"{what}, quick profile, points",
        least_lead(comparisons.all_attacks(cases(Run("quick", data_dir)))),
        at_least=0,
    )
    report(
        f"{what}, stored full-scale table, points", least_lead(results.read("tabular_attacks")), at_least=0
    )


def test_every_success_passes_an_independent_check(report, data_dir):
    successes = wrong = 0
    for case in cases(Run("quick", data_dir)):
        labels = [1] * len(case.victims)
        for name, norm, epsilon in zip(
            POSTER_MODELS, ["l2", "linf"] * 3, [0.5, 0.1, 1.5, 1, 0.5], strict=False
        ):
            model = case.model(name)
            for method in METHODS:
                result = case.attack(model, epsilon, method=method, norm=norm)
                successes += (result.table["status"] == "broken").sum()
                wrong += len(false_successes(result, predictor(model), labels, epsilon, norm))
    report("successes of every attack, on both data sets, in both norms", successes)
    report("those that fail an independent check", wrong, at_most=0)
    assert wrong == 0


def test_the_models_reach_their_accuracy(report, data_dir):
    _, addresses = cases(Run("paper", data_dir))
    for name in POSTER_MODELS:
        gap = (
            addresses.quality(addresses.model(name))["accuracy"]
            - published.leaderboard()["accuracy"]["URL", name, "standard"]
        )
        side = "above" if gap > 0 else "below"
        report(f"URL: {name}'s accuracy {side} the published, points", abs(gap), at_most=2)
    (loans,) = cases(Run())
    least = min(loans.quality(loans.model(name))["auc"] for name in [*POSTER_MODELS, "MLP"])
    report("embedded loans: the least AUC of the six models", least, at_least=0.70)


def test_many_rows(report, data_dir):
    (small, _), (large, memory) = (in_new_process(seconds_per_row, data_dir, copies) for copies in (1, 100))
    report("100,000 rows: peak memory, GB", memory, at_most=2)
    report("100,000 rows: time per row over that of 1,000", large / small, at_most=1)
