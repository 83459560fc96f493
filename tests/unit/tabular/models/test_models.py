import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import brentq

from advbook import tabular
from advbook.core.errors import InputError
from advbook.core.seeds import seeded
from advbook.tabular.models import NETWORKS
from advbook.tabular.models.rln import THETA
from advbook.tabular.models.tabnet import sparsemax


def signal_and_noise(count=1500, positives=0.5):
    """Only the first two of eight features bear on the label, the first strongly."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((count, 8)), columns=list("abcdefgh"))
    score = rows["a"] + 0.3 * rows["b"] + random.normal(0, 0.1, count)
    schema = tabular.Schema({name: {"type": "real", "min": 0, "max": 1} for name in rows})
    return rows, score > score.quantile(1 - positives), schema


@pytest.mark.parametrize("network", NETWORKS)
def test_each_network_learns_and_survives_its_file(loans, network, device, tmp_path):
    rows, labels, schema = loans.training
    with torch.device("meta"):
        model = tabular.fit(rows[:400], labels[:400], schema, network=network, steps=120, device=device)
    probabilities = model.predict_proba(rows[400:])
    assert (np.array(model.classes_)[probabilities.argmax(1)] == labels[400:]).mean() > 0.75
    model.save(tmp_path / "model.safetensors")
    loaded = tabular.load(tmp_path / "model.safetensors")
    assert np.array_equal(loaded.predict_proba(rows[400:]), probabilities)
    assert loaded.schema.to_dict() == schema.to_dict()

    x = schema.encode(rows[:6], torch.float64)
    loaded.double()
    assert torch.autograd.gradcheck(loaded, x.clone().requires_grad_(), fast_mode=True)
    alone = torch.cat([loaded(row[None].requires_grad_()) for row in x.clone()])
    assert torch.allclose(loaded(x.repeat_interleave(2, 0))[::2], alone)


def test_sparsemax_is_the_projection_onto_the_simplex():
    with seeded(0):
        x = torch.randn(50, 40, dtype=torch.float64) * torch.logspace(-2, 1, 50)[:, None]
    for row, result in zip(x.numpy(), sparsemax(x), strict=True):
        threshold = brentq(lambda t, row=row: np.maximum(row - t, 0).sum() - 1, -99, 99)
        assert result.numpy() == pytest.approx(np.maximum(row - threshold, 0), abs=1e-9)


@pytest.mark.parametrize("seed", [0, 1])
def test_stg_shuts_the_gates_of_noise(seed):
    gates = tabular.fit(*signal_and_noise(), network="stg", steps=600, seed=seed).network.mu
    assert gates[:2].min() > 0.5
    assert gates[2:].max() < 0.1


def test_rln_learns_to_shrink_noise_hardest():
    learnt = tabular.fit(*signal_and_noise(), network="rln", steps=300).network.log_coefficients
    assert learnt.mean() == pytest.approx(THETA, abs=1e-3)
    assert learnt[:, 0].mean() < learnt[:, 2:].mean(0).min()


def test_vime_learns_its_pretext_and_then_freezes_the_encoder(loans):
    rows, _, schema = loans.training
    with seeded(0):
        model = tabular.Classifier(schema, "vime", [0, 1])
        x, vime = model.scaled(schema.encode(rows)), model.network
        corrupted, before = vime.corrupt(x), vime.pretext_loss(x)
        vime.pretrain(iter([x] * 100))
        assert vime.pretext_loss(x) < 0.8 * before
    assert (corrupted[:, 0] != x[:, 0]).float().mean() == pytest.approx(0.3, abs=0.06)
    assert (corrupted[:, -3:].sum(1) == 1).all()
    assert not any(weight.requires_grad for weight in vime.encoder.parameters())


def test_a_rare_class_is_still_found():
    rows, labels, schema = signal_and_noise(positives=0.03)
    assert (tabular.fit(rows, labels, schema, steps=100).predict_proba(rows[labels])[:, 1] > 0.5).mean() > 0.8


def test_adversarial_training_gives_up_a_fragile_feature():
    rows, labels, schema = signal_and_noise()
    rows["h"] = 0.45 + 0.1 * labels  # tells the label perfectly, and costs little to fake
    robust = [
        tabular.attack(model, rows[:100], labels, schema, 0.1, method="capgd").robust_accuracy[0.1]
        for model in (
            tabular.fit(rows, labels, schema, adversary=a, steps=400) for a in (None, tabular.PGD(0.1))
        )
    ]
    assert robust[1] > robust[0] + 0.2


def test_training_follows_its_seed_alone(loans):
    state = torch.get_rng_state()
    first, again, other = (
        tabular.fit(*loans.training, network="stg", steps=5, seed=seed).predict_proba(loans.rows)
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_unusable_training_data_is_refused(loans):
    rows, labels, schema = loans.training
    with pytest.raises(InputError, match="row 2: its income is nan"):
        tabular.fit(rows.assign(income=rows["income"].mask(rows.index == 2)), labels, schema)
    with pytest.raises(InputError, match="its purpose is 'boat'"):
        tabular.fit(rows.assign(purpose="boat"), labels, schema)
    with pytest.raises(InputError, match="two classes or more"):
        tabular.fit(rows, [1] * len(rows), schema)
    with pytest.raises(InputError, match="network must be one of"):
        tabular.fit(rows, labels, schema, network="xgboost")
