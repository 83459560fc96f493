import numpy as np
import pandas as pd
import pytest
import torch

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular import AdversarialTraining, ValidExamples
from advbook.tabular.criteria import Misclassified
from tabular_checks import faults


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 0.3), ("l2", 1.5), ("linf", 0.1), ("linf", 1)])
def test_training_examples_are_valid_and_do_harm(loans, norm, epsilon, device):
    model = tabular.Classifier(loans.schema, "mlp", loans.model.classes_).to(device)
    model.load_state_dict(loans.model.state_dict())
    clean = loans.schema.encode(loans.rows, torch.float64).to(device)
    labels = torch.tensor(loans.labels.map(model.classes_.index).tolist(), device=device)
    with torch.device("meta"):
        examples = ValidExamples(epsilon, norm=norm)(model, loans.schema, clean, labels)
    assert loans.schema.valid(examples).all()
    pairs = zip(*(loans.schema.decode(x).to_dict("records") for x in (clean, examples)), strict=True)
    assert not any(faults(loans.schema.to_dict(), *pair, epsilon, norm) for pair in pairs)
    before, after = (Misclassified(labels).margins(model(x.float())) for x in (clean, examples))
    assert (after < before - 1).float().mean() > 0.8


def test_an_invalid_row_or_a_budget_of_nothing_is_left_alone(loans):
    x, labels = loans.schema.encode(loans.rows[:2].assign(term=40), torch.float64), torch.zeros(2, dtype=int)
    assert all(ValidExamples(epsilon)(loans.model, loans.schema, x, labels).equal(x) for epsilon in (0, 0.5))


def test_a_dear_step_is_found_where_the_gradient_is_flat():
    schema = tabular.Schema(
        {"n": {"type": "integer", "min": 0, "max": 2}, "u": {"type": "real", "min": 0, "max": 1}}
    )

    def model(x):
        return torch.stack([0 * x[:, 0], 10 * (x[:, 0] - 0.6).relu() + x[:, 1]], 1)

    examples = ValidExamples(0.5)(model, schema, torch.tensor([[0, 0.5], [2, 0.5]]), torch.tensor([0, 0]))
    assert examples.numpy() == pytest.approx(np.array([[1, 0.5], [2, 1]]), abs=0.01)


def test_only_the_chosen_class_is_replaced_and_not_its_worst_rows():
    model = tabular.Classifier(tabular.Schema({"u": {"type": "real", "min": 0, "max": 1}}), "mlp", ["a", "b"])
    model.network = torch.nn.Linear(1, 2)
    model.network.weight.data = torch.tensor([[0.0], [1.0]])
    batch, truth = torch.arange(10.0)[:, None], torch.tensor([0, 1] * 5)
    AdversarialTraining(lambda _, __, x, ___: x - 20, "b", share=0.8, give_up=0.25).replace(
        model, batch, truth
    )
    assert batch[:, 0].tolist() == [0, 1, 2, -17, 4, -15, 6, -13, 8, 9]


def test_valid_examples_keep_a_feature_that_cannot_be_faked(device):
    """`fragile` tells the label best, `flag` nearly as well, and only a valid attacker cannot afford `flag`."""
    random = np.random.default_rng(0)
    labels = random.integers(2, size=600)
    rows = pd.DataFrame({"fragile": 0.45 + 0.1 * labels, "flag": labels ^ (random.random(600) < 0.1)})
    schema = tabular.Schema(
        {"fragile": {"type": "real", "min": 0, "max": 1}, "flag": {"type": "integer", "min": 0, "max": 1}}
    )
    robust = []
    for examples in (tabular.PGD(0.9), ValidExamples(0.9)):
        adversary = AdversarialTraining(examples, give_up=0)
        model = tabular.fit(rows, labels, schema, adversary=adversary, steps=60, device=device)
        robust.append(tabular.attack(model, rows[:60], labels[:60], schema, 0.9).robust_accuracy[0.9])
    assert robust[1] == (rows["flag"] == labels)[:60].mean()
    assert robust[0] < 0.7


def test_fit_hands_valid_examples_rows_that_keep_their_equalities(loans, monkeypatch):
    seen = []
    monkeypatch.setattr(
        ValidExamples, "__call__", lambda _, __, schema, x, ___: seen.append(schema.valid(x)) or x
    )
    tabular.fit(*loans.training, adversary=ValidExamples(), steps=1)
    assert torch.cat(seen).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"share": 0}, "share must be"),
        ({"give_up": 1}, "give_up must be"),
        ({"give_up": float("nan")}, "give_up must be"),
        ({"examples": "valid"}, "An adversary must be"),
        ({"only_class": "bad"}, "only_class is 'bad'"),
        ({"schema": tabular.Schema({"u": {"type": "real", "min": 0, "max": 1}})}, "features"),
    ],
)
def test_unusable_settings_are_refused(loans, settings, cause):
    with pytest.raises(InputError, match=cause):
        tabular.fit(
            *loans.training, adversary=AdversarialTraining(**{"examples": ValidExamples()} | settings)
        )
