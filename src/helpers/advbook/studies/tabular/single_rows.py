"""Single rows: what an attack changed, and why a row is invalid."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook import tabular
from advbook.studies.tabular.cases import BUDGET, Case

WORDS = {
    "loan_amnt": "the amount (dollars)",
    "installment": "the monthly installment (dollars)",
    "annual_inc": "the yearly income (dollars)",
    "ratio_loan_amnt_annual_inc": "the amount over the income",
    "ratio_open_acc_total_acc": "the share of accounts that are open",
    "emp_length": "the time in the job",
    "purpose": "the purpose",
    "dti": "the debt over the income (percent)",
    "open_acc": "the number of open accounts",
    "total_acc": "the number of accounts",
    "mort_acc": "the number of mortgages",
    "revol_bal": "the revolving balance (dollars)",
    "revol_util": "the revolving credit in use (percent)",
    "all_util": "all credit in use (percent)",
    "inq_last_6mths": "the credit inquiries in 6 months",
    "inq_last_12m": "the credit inquiries in 12 months",
    "inq_fi": "the personal finance inquiries",
    "open_il_6m": "the active installment accounts",
    "open_il_12m": "the installment accounts opened in 12 months",
    "open_il_24m": "the installment accounts opened in 24 months",
    "num_il_tl": "the number of installment accounts",
    "total_bal_il": "the installment balance (dollars)",
    "total_il_high_credit_limit": "the installment credit limit (dollars)",
}
KINDS = {
    "bounds": "a value is out of bounds",
    "type": "an integer or a category is fractional",
    "rule": "a rule is broken",
}


def _written(value: object) -> str:
    if isinstance(value, str):
        return value
    number = float(str(value))
    return f"{number:,.2f}".removesuffix(".00") if abs(number) >= 1 else f"{number:.3g}"


def _changes(case: Case, pair: pd.DataFrame) -> pd.DataFrame:
    """Each `feature` of two rows in words, its value `before` and `after`, and its `change` in scales."""
    encoded = case.schema.encode(pair, torch.float64)
    scaled = (encoded[1] - encoded[0]) / case.schema.layout(encoded.device).scale
    return pd.DataFrame(
        {
            "feature": WORDS.get(name, name),
            "before": _written(pair[name].iloc[0]),
            "after": _written(pair[name].iloc[1]),
            "change": float(scaled[place].norm() if case.schema.features[name].values else scaled[place]),
        }
        for name, place in case.schema.slices.items()
    )


def example(
    case: Case, model: tabular.Classifier, epsilons: Iterable[float]
) -> tuple[pd.DataFrame, pd.Series]:
    """The riskiest of the victims that the default attack breaks, at the smallest budget that breaks any.

    Returns its changed features, the largest change first, and its `row`, its `norm`, its risk `before` and
    `after`, and the three largest changes in `words`.
    """
    result = case.attack(model, epsilons)
    broken = result.table[result.table["status"] == "broken"]
    broken = broken[broken["epsilon"] == broken["epsilon"].min()]
    chosen = broken.iloc[model.predict_proba(case.victims.loc[broken["row"]])[:, 1].argmax()]
    pair = pd.concat(x.loc[[chosen["row"]]] for x in (case.victims, result.adversarial(chosen["epsilon"])))
    changes = _changes(case, pair).query("change != 0").sort_values("change", key=abs, ascending=False)
    words = "; ".join(f"{c.feature} from {c.before} to {c.after}" for c in changes.head(3).itertuples())
    before, after = model.predict_proba(pair)[:, 1]
    return changes, pd.Series({**chosen[["row", "norm"]], "before": before, "after": after, "words": words})


def least_risk(case: Case, model: tabular.Classifier, row: Any, epsilons: Iterable[float]) -> pd.DataFrame:
    """For each budget, the valid version of the victim `row` with the lowest risk that the default finds.

    An attack stops at its first success. So it gets many copies of the row, and each counts as broken only once
    its log odds have fallen by its own `drop`.
    """
    drops, document = np.geomspace(0.005, 10, 128), case.schema.to_dict()
    document["features"]["drop"] = {"type": "real", "min": 0, "max": 11, "mutable": False}
    victim = case.victims.loc[[row]]
    copies = victim.iloc[[0] * len(drops)].reset_index(drop=True).assign(drop=drops)
    clean = model(case.schema.encode(victim)).detach()

    def short_of_drop(x: torch.Tensor) -> torch.Tensor:
        return model(x[:, :-1]) - clean + x[:, -1:] * x.new_tensor([0, 1])

    result = tabular.attack(
        short_of_drop, copies, [1] * len(drops), tabular.Schema(**document), epsilons, seed=case.run.seed
    )
    found = {budget: result.adversarial(budget)[victim.columns] for budget in result.epsilons}
    lowest = {budget: rows.iloc[[model.predict_proba(rows)[:, 1].argmin()]] for budget, rows in found.items()}
    return pd.concat(lowest, names=["epsilon"]).droplevel(1)


def side_by_side(case: Case, versions: pd.DataFrame) -> dict[float, pd.DataFrame]:
    """For each of `least_risk`'s rows, the features that any of them changes, beside their values in the first."""
    tables = {
        budget: _changes(case, versions.iloc[[0, place]]) for place, budget in enumerate(versions.index)
    }
    moved = sum(table["change"].abs() for table in tables.values())
    order = pd.Series(moved).loc[lambda size: size > 0].sort_values(ascending=False).index
    return {
        budget: table.assign(after=table["after"].where(table["change"] != 0, ""))
        .loc[order, ["feature", "before", "after"]]
        .set_axis(["feature", "as filed", "changed to"], axis=1)
        for budget, table in tables.items()
    }


def unconstrained_faults(case: Case, model: tabular.Classifier) -> pd.Series:
    """Attack the valid victims as if they were images. Of those that fool `model`, how many fail each check?"""
    schema = case.schema
    clean = schema.encode(case.victims, torch.float64)
    with torch.no_grad():
        clean = clean[schema.valid(clean) & (model(clean.float()).argmax(1) == 1)]
        labels = torch.ones_like(clean[:, 0], dtype=torch.long)
        attacked = tabular.PGD(BUDGET, steps=10, bounded=False)(
            lambda x: model(x.float()), schema, clean, labels
        )
        fooling = model(attacked.float()).argmax(1) != 1
    clean, attacked = clean[fooling], attacked[fooling]
    checks = [
        ("an immutable feature changed", ((attacked != clean) & ~schema.layout(clean.device).mutable).any(1)),
        *((KINDS[kind], failed) for kind, _, failed in schema.faults(attacked)),
    ]
    failures = pd.DataFrame([failed.numpy() for _, failed in checks], [name for name, _ in checks])
    failures = failures.groupby(level=0, sort=False).any()
    counts = {"fool the model": len(attacked), **failures.sum(axis=1), "valid": (~failures.any()).sum()}
    return pd.Series(counts, name=case.data.name)


def invalid_inputs(cases: Iterable[Case]) -> pd.DataFrame:
    """The checks that real rows fail before any attack, with how many fail each."""
    entries = [
        (case.data.name, check, count, 100 * count / len(case.data.rows))
        for case in cases
        for check, count in case.schema.violations(case.data.rows).sum().items()
    ]
    return pd.DataFrame(entries, columns=["data", "check", "rows", "percent"])
