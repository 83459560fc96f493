"""What every method keeps, and the checks on the user's input."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from advbook import tabular
from advbook.core.errors import InputError
from advbook.tabular.search import state
from tabular_checks import false_successes

SHORT = tabular.MOEVA(population=30, offspring=20, generations=15)
METHODS = [
    "auto",
    "lowprofool",
    "cpgd",
    "capgd",
    SHORT,
    tabular.CAA(genetic=SHORT),
    "corners",
    "switches",
    "borrow",
]
every_method = pytest.mark.parametrize(
    "method", METHODS, ids=lambda m: m if isinstance(m, str) else type(m).__name__
)


def statuses(result):
    return result.table["status"].tolist()


@every_method
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_successes_are_real_and_monotone(loans, method, norm, device):
    budgets = [0, 0.15, 1.5]
    result = tabular.attack(loans.model, *loans.victims, budgets, method=method, norm=norm, device=device)
    assert list(result.table) == ["row", "epsilon", "norm", "status"]
    assert result.robust_accuracy[0] == (loans.predict(loans.rows) == loans.labels).mean()
    assert result.robust_accuracy[1.5] < result.robust_accuracy[0]
    broken = result.table.pivot(index="row", columns="epsilon", values="status") == "broken"
    assert (broken[1.5] >= broken[0.15]).all()
    assert (result.table["norm"] <= result.table["epsilon"]).all()
    for epsilon in budgets:
        assert false_successes(result, loans.predict, loans.labels, epsilon, norm) == []
        pd.testing.assert_frame_equal(
            result.adversarial(epsilon)[~broken[epsilon]], loans.rows[~broken[epsilon]]
        )


@every_method
def test_a_rows_result_ignores_its_neighbours_and_the_batch_size(loans, method, monkeypatch):
    model = copy.deepcopy(loans.model).double()
    whole = tabular.attack(model, *loans.victims, 0.12, method=method).adversarial(0.12)
    monkeypatch.setattr(state, "BATCH_VALUES", 64 * 100)
    some = loans.rows.iloc[::-3]
    part = tabular.attack(model, some, loans.labels, loans.schema, 0.12, method=method).adversarial(0.12)
    pd.testing.assert_frame_equal(part, whole.loc[some.index], rtol=1e-4)


def test_rows_are_attacked_in_chunks(loans, monkeypatch):
    whole = tabular.attack(loans.model, *loans.victims, [0.1, 0.3], method="capgd")
    monkeypatch.setattr(state, "BATCH_VALUES", 64 * 7)
    assert statuses(tabular.attack(loans.model, *loans.victims, [0.1, 0.3], method="capgd")) == statuses(
        whole
    )


@every_method
def test_no_tensor_is_made_on_the_default_device(loans, method):
    with torch.device("meta"):
        result = tabular.attack(loans.model, *loans.victims, 1.5, method=method, device="cpu")
        assert not result.adversarial(1.5).equals(loans.rows)


def test_the_seed_decides_and_the_callers_state_is_untouched(loans):
    model = torch.nn.Sequential(copy.deepcopy(loans.model), torch.nn.Dropout(0.5)).train()
    model[0].eval()
    rows, labels = loans.rows.copy(), loans.labels.map(loans.model.classes_.index)
    before = torch.get_rng_state()
    runs = [tabular.attack(model, rows, labels, loans.schema, 0.3, method=SHORT, seed=s) for s in (0, 0, 1)]
    assert runs[0].table.equals(runs[1].table)
    assert not runs[0].table.equals(runs[2].table)
    assert torch.equal(torch.get_rng_state(), before)
    assert (model.training, model[0].training) == (True, False)
    assert rows.equals(loans.rows)


def test_a_module_that_changes_with_its_mode_is_changed_back(loans):
    class Merging(torch.nn.Sequential):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model, labels = Merging(copy.deepcopy(loans.model)).train(), loans.labels.map(loans.model.classes_.index)
    tabular.attack(model, loans.rows, labels, loans.schema, 0.3, method=SHORT)
    assert not model.merged


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_work_where_the_caller_turned_them_off(loans, mode):
    schema = tabular.Schema(**loans.schema.to_dict())
    with mode():
        schema.violations(loans.rows)
        result = tabular.attack(loans.model, loans.rows, loans.labels, schema, 0.3, method="capgd")
    assert result.table.equals(tabular.attack(loans.model, *loans.victims, 0.3, method="capgd").table)
    assert all(weight.grad is None for weight in loans.model.parameters())


def test_invalid_rows_are_reported_by_rule_and_not_counted(loans):
    rows = loans.rows.copy()
    rows.loc[:4, "ratio"] += 0.1
    rows.loc[4:5, "term"] = 48
    result = tabular.attack(loans.model, rows, loans.labels, loans.schema, 0.1, method="capgd")
    assert result.violations.sum().to_dict() == {"ratio == amount / income": 5, "term in [36, 60]": 2}
    assert statuses(result)[:6] == ["invalid_input"] * 6
    assert result.robust_accuracy[0.1] == statuses(result).count("not_broken") / 24
    with pytest.raises(InputError, match="No row is valid: `ratio == amount / income` fails in 3"):
        tabular.attack(loans.model, rows[:3], loans.labels, loans.schema, 0.1)


def test_the_result_keeps_the_users_index_columns_and_types(loans):
    rows = loans.rows.astype({"open": "int8", "total": "Int64", "purpose": "category", "term": "float32"})
    rows = rows.assign(note="kept").iloc[:, ::-1].set_axis(["twin"] * 30)
    result = tabular.attack(loans.model, rows, loans.labels.to_numpy(), loans.schema, 1.5)
    attacked = result.adversarial(1.5)
    assert attacked.index.equals(rows.index)
    assert attacked.dtypes.equals(rows.dtypes)
    assert false_successes(result, loans.predict, loans.labels, 1.5) == []
    assert "broken" in statuses(result)


def test_a_narrow_column_widens_rather_than_round_an_example():
    schema = tabular.Schema(
        {"a": {"type": "real", "min": 0, "max": 1}, "n": {"type": "integer", "min": 0, "max": 999}}
    )
    rows = pd.DataFrame({"a": [0], "n": np.int8([127])})
    result = tabular.attack(
        lambda x: torch.stack([x[:, 0] + x[:, 1] / 999, 0.5 + 0 * x[:, 0]], 1), rows, [1], schema, 0.3
    )
    a, n = result.adversarial(0.3).iloc[0]
    assert a + n / 999 > 0.5


@pytest.mark.parametrize("forgery", ["norm", "rule", "immutable", "type", "prediction"])
def test_a_method_cannot_claim_a_false_success(loans, forgery):
    class Forger:
        needs_gradients = False

        def run(self, search):
            tabular.Auto().run(search)
            column, change = {
                "norm": (5, 0),
                "rule": (2, 1e-6),
                "immutable": (3, 0),
                "type": (5, 1e-3),
                "prediction": (5, 0),
            }[forgery]
            search.found[:, column] += change
            if forgery == "norm":
                search.found[:, -3:] = search.clean[:, -3:].roll(1, 1)
            if forgery == "immutable":
                search.found[:, column] = 96 - search.found[:, column]
            if forgery == "prediction":
                search.found[:] = search.clean
            search.broken[:] = True

    assert "broken" not in statuses(tabular.attack(loans.model, *loans.victims, 1.3, method=Forger()))


def test_a_pipeline_of_trees_is_attacked_through_predict_proba(loans):
    rows, labels, _ = loans.training
    columns = make_column_transformer((OneHotEncoder(), ["purpose"]), remainder="passthrough")
    trees = make_pipeline(columns, HistGradientBoostingClassifier(max_iter=8)).fit(rows.iloc[:, ::-1], labels)
    result = tabular.attack(trees, *loans.victims, 0.5)
    assert result.robust_accuracy[0.5] < 0.2
    assert false_successes(result, lambda x: trees.predict(x.iloc[:, ::-1]), loans.labels, 0.5) == []
    with pytest.raises(InputError, match="follows gradients"):
        tabular.attack(trees, *loans.victims, 0.5, method="capgd")
    fewer = tabular.Schema({k: v for k, v in loans.schema.features.items() if k != "total"})
    with pytest.raises(InputError, match="reads 'total', which the schema lacks"):
        tabular.attack(trees, loans.rows, loans.labels, fewer, 0.5)


def test_an_estimator_without_column_names_needs_one_order():
    rows = pd.DataFrame({"a": [0.0, 1.0], "b": [1.0, 0.0]})
    schema = tabular.Schema({name: {"type": "real", "min": 0, "max": 1} for name in "ba"})
    with pytest.raises(InputError, match="different orders"):
        tabular.attack(LogisticRegression().fit(rows.to_numpy(), [0, 1]), rows, [0, 1], schema, 0.1)


def test_a_module_with_predict_proba_is_judged_by_it(loans):
    class Wrapper(torch.nn.Module):
        classes_ = loans.model.classes_
        forward = staticmethod(loans.model.network.forward)  # expects scaled inputs
        predict_proba = staticmethod(loans.model.predict_proba)

    theirs, ours = (
        tabular.attack(m, *loans.victims, 0.3, method=SHORT, device="cpu") for m in (Wrapper(), loans.model)
    )
    assert statuses(theirs) == statuses(ours)


def test_probabilities_give_the_verdict_of_logits(loans):
    labels = loans.labels.map(loans.model.classes_.index)
    result = tabular.attack(
        lambda x: loans.model(x).softmax(1), loans.rows, labels, loans.schema, 0.3, method="capgd"
    )
    assert statuses(result) == statuses(tabular.attack(loans.model, *loans.victims, 0.3, method="capgd"))


@pytest.mark.parametrize(
    ("classifier", "cause"),
    [
        (lambda x: torch.nn.functional.dropout(x[:, :3]), "training mode"),
        (lambda x: x[:, :3] - x[:, :3].mean(0), "training mode"),
        (lambda x: x[:, 2].sigmoid(), "logit or a probability"),
        (lambda x: x[:, :3].argmax(1), "must return floats"),
        (lambda x: x[:, :3] * torch.nan, "not finite"),
        (lambda x: (x, x), "tensor of logits"),
        (lambda x: x[:, :2], "label 2 is not one of"),
        ("model.pt", "must have predict_proba"),
    ],
)
def test_a_classifier_that_cannot_be_judged_is_refused(loans, classifier, cause):
    with pytest.raises(InputError, match=cause):
        tabular.attack(classifier, loans.rows, np.arange(30) % 3, loans.schema, 0.1)


def test_bad_arguments_are_refused(loans):
    rows, labels, schema = loans.victims
    good = {"rows": rows, "labels": labels, "schema": schema, "epsilons": 0.1}
    for change, cause in [
        ({"method": "pgd"}, "method must be one of"),
        ({"norm": "l1"}, "norm must be one of"),
        ({"epsilons": [-1]}, "epsilons must be"),
        ({"rows": rows[:0]}, "no rows"),
        ({"schema": "loans.yml"}, "must be a Schema"),
        ({"schema": tabular.Schema(dict(reversed(schema.features.items())))}, "their order"),
        ({"labels": labels.to_numpy()[:5]}, "has the shape"),
        ({"labels": labels.set_axis(range(5, 35))}, "indexes of labels and rows differ"),
        ({"labels": labels.mask(labels.index == 3)}, "row 3 is missing"),
    ]:
        with pytest.raises(InputError, match=cause):
            tabular.attack(loans.model, **good | change)


def test_budget_reallocation_makes_no_tensor_on_the_default_device(loans, device):
    model, labels = copy.deepcopy(loans.model).to(device), loans.labels.map(loans.model.classes_.index)
    with torch.device("meta"):
        result = tabular.attack(
            lambda x: model(x.detach()), loans.rows, labels, loans.schema, 0.1, device=device
        )
    assert false_successes(result, loans.predict, loans.labels, 0.1) == []
    assert {"broken", "not_broken"} <= set(statuses(result))
