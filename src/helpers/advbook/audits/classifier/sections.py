"""The paragraphs and tables of a classifier's report that follow its verdict."""

from dataclasses import asdict

import pandas as pd

from advbook.audits.classifier import proving
from advbook.audits.classifier.findings import Findings
from advbook.audits.classifier.phrases import listed
from advbook.audits.report import counted
from advbook.core.numerals import number


def search(found: Findings) -> str:
    """How the attack searched."""
    if found.has_trees:
        return (
            "The attack read the thresholds of the model's trees. A row that it neither broke nor proved safe also "
            f"got a search by the model's outputs, with at most {found.queries:,} queries at each ε."
        )
    if found.queries is None:
        return "The attack followed the model's gradients, and then searched without them on the rows left."
    return (
        "The model gives no usable gradients, so the attack searched by its outputs alone, with at most "
        f"{found.queries:,} queries for each row at each ε. The parameter effort multiplies that."
    )


def predictions(found: Findings) -> str:
    """In place of a regressor's quality."""
    low, middle, high = (number(x) for x in found.labels.quantile([0, 0.5, 1]))
    return (
        "The model is a regressor, and is judged against its own predictions, so nothing here shows that it is right, "
        f"or that it gets its inputs as it expects. On the attacked rows it predicts from {low} to {high}, with a "
        f"median of {middle}: check that against your own records."
    )


def proofs(found: Findings) -> str:
    """What the solver was given."""
    plan = found.plan
    if found.proofs.empty:
        return (
            "None were tried, since the model is no tree ensemble that the audit can read. For a ReLU network, set "
            "norm to linf and proof_seconds to 20, say. For another model, proof_seconds gives an error that says why."
        )
    if plan.proof_seconds:
        work = f"up to {plan.proof_seconds:g} seconds for each row and budget that the attack left"
    else:
        work = (
            f"up to {proving.PROGRAMS * plan.effort:,} programs of {proving.NODES * plan.effort:,} nodes for each row "
            f"and budget with at most {proving.LEAVES:,} other leaves in reach. Set proof_seconds to give every row "
            "that time instead"
        )
    return (
        f"A mixed-integer solver had {work}. The rows that it broke count in every figure of this report, and so "
        "do the undecided ones, as not broken."
    )


def defences(found: Findings) -> str:
    """What each defence did, beside the standard network."""
    if found.plan.shift:
        return "None apply to a regressor."
    if found.defences.empty:
        return "None were tried. Set defences to all, or to valid or unconstrained."
    table = found.defences[found.defences["effort"] == found.defences["effort"].max()]
    standard, *others = table.itertuples()
    text = (
        f"Each network was trained here, and attacked on {standard.victims:,} held-out rows at the verdict's budget. "
        "The figures are in percent. The verdict and the gate do not depend on them."
    )
    for line in others:
        effect = "does not clearly change"
        if line.low > standard.high or line.high < standard.low:
            effect = "raises" if line.low > standard.high else "lowers"
        text += (
            f" Training on {line.defence} {effect} robust accuracy ({standard.robust_accuracy:.1f} to "
            f"{line.robust_accuracy:.1f}), and moves accuracy by {line.accuracy - standard.accuracy:+.1f} points"
            f"{'' if line.informative else ', but the network guesses or gives one class, so that is no robustness'}."
        )
    return text


def quality(found: Findings) -> pd.DataFrame:
    """The model beside one that always gives the commonest class. It is empty without labels."""
    if (scores := found.quality) is None:
        return pd.DataFrame()
    return pd.DataFrame(
        {
            "model": ["audited", "always the commonest class"],
            "rows": scores.rows,
            "accuracy": [scores.accuracy, scores.majority_accuracy],
            "balanced accuracy": [scores.balanced_accuracy, 1 / found.dataset.labels.nunique()],
            "AUC": [scores.auc, 0.5],
        }
    )


def units(found: Findings) -> pd.DataFrame:
    """`found.units`, formatted for the report."""
    table = found.units.assign(scale=found.units["scale"].map(number)).drop(columns="largest_change")
    return table.rename(columns={"in_words": f"change allowed at ε = {number(found.budget, 6)}"})


def switches(found: Findings) -> pd.DataFrame:
    """`found.switches.features`, formatted for the report."""
    names = {"least_budget": "least ε that moves it", "accuracy_after_switch": "accuracy after one switch"}
    return found.switches.features.rename(columns=names)


def rules(found: Findings) -> pd.DataFrame:
    """`found.rules`, formatted for the report."""
    binds = [", ".join(names) or "none: it reads only fixed features" for names in found.rules["binds"]]
    table = found.rules.assign(tolerance=found.rules["tolerance"].map(number), binds=binds)
    return table.rename(columns={"binds": "mutable features that it binds"})


def account(found: Findings) -> list[str]:
    """What became of every row and column, and where the schema came from."""
    dataset, invalid = found.dataset, found.invalid["row"].nunique()
    held_out = len(dataset.rows) - invalid - found.trained_on
    gaps = int(found.result.rows.isna().any(axis=1).sum())
    uses = [f"the audit left out {invalid:,} (tables/invalid_rows.csv)"] * (invalid > 0)
    uses += [f"{found.trained_on:,} trained the model"] * (found.trained_on > 0)
    uses.append(f"{held_out:,} were held out, of which {len(found.result.rows):,} were attacked")
    sizes = [number(size) for size in found.gate.sizes]
    growth = (
        f"The gate could look at samples of {listed(sizes)} rows, and stop at the first that decided it. The "
        "intervals are wide enough to hold at all those looks together."
    )
    lines = [
        f"Data: {dataset.source}. Of its {len(dataset.rows):,} rows, {'; '.join(uses)}. The seed "
        f"{found.sample_seed} picked them.",
        *[growth] * (len(sizes) > 1),
        *[f"Attacked rows with a missing value, which stayed missing: {gaps:,}."] * (gaps > 0),
        *dataset.notes,
    ]
    if not dataset.draft:
        features, rules = counted(len(dataset.schema.features), "feature"), counted(len(found.rules), "rule")
        return [*lines, f"The schema has {features} and {rules}."]
    return [
        *lines,
        "No schema was given, so the one below was drafted. The command saves it beside this report as "
        "schema.yml, or with a number added if that name is taken. Edit it, and run again with -p schema.",
    ]


def comparison(found: Findings) -> pd.DataFrame:
    """A line for each model or report that the audited model was compared with."""
    lines = [
        {"against": one.against, **asdict(one.lead), "tolerance": one.tolerance, "passed": one.passed}
        for one in found.gate.comparisons
    ]
    return pd.DataFrame(lines)
