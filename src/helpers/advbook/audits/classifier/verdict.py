"""The audit of a classifier in words, and as the fields of `summary.json`."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from advbook.audits.classifier.findings import Findings, significant
from advbook.audits.report import counted, paragraphs, summary_of
from advbook.tabular.attacks import commonest_fault

_NORMS = {"l2": "L2", "linf": "L∞"}
MOST_NAMED = 10  # features in the headline


def _listed(names: list[str], joint: str = "and") -> str:
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _out_of_reach(found: Findings) -> str:
    names, left = found.switches.features["feature"].tolist(), found.switches.accuracy
    if left is None:
        return ""
    rest = [f"{len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
    effect = "changes no right answer"
    if left < found.at(0)["robust_accuracy"]:
        effect = f"cuts the accuracy to {left:.1%}"
    return (
        f" The budget cannot move {_listed(names[:MOST_NAMED] + rest, 'or')}: one switch of "
        f"{'it' if len(names) == 1 else 'one of them'}, with no other change, {effect}."
    )


def _headline(found: Findings) -> str:
    clean, attacked = (found.at(epsilon)["robust_accuracy"] for epsilon in (0, found.budget))
    gate = {None: "", True: "Passed. ", False: "Failed. "}[found.passed]
    if not found.quality.is_informative:
        fault = "gives every row the same class" if found.quality.has_skill else "is no better than chance"
        return f"{gate}The model {fault}, so the figures below say nothing of its robustness."
    if found.meets_threshold and not found.passed:
        gate += f"After {counted(len(found.confirmation), 'more round')} the attack was still breaking rows. "
    whose = "" if found.only_class is None else f" on the class “{found.only_class}”"
    within, accuracy = f"within a budget of {found.budget:g}", f"the model's accuracy{whose}"
    effect = f"Changes {within} cut {accuracy} from {clean:.1%} to {attacked:.1%}."
    if attacked == clean:
        effect = f"No change {within} lowered {accuracy}, {clean:.1%}."
    return gate + effect + _out_of_reach(found)


def _result(found: Findings) -> str:
    line = found.at(found.budget)
    statuses = found.statuses.loc[found.statuses["epsilon"] == found.budget, "status"]
    broken, right = (statuses == "broken").sum(), (statuses != "misclassified").sum()
    text = (
        f"Of {len(statuses):,} rows it gets {right:,} right, and the attack turns {broken:,} of those into wrong "
        f"answers. The 95% interval of what is left is {line['low']:.1%} to {line['high']:.1%}."
    )
    classes = found.by_class.set_index(["epsilon", "class"])["robust_accuracy"]
    if len(classes[found.budget]) > 1:
        weakest = classes[found.budget].idxmin()
        text += (
            f" The weakest class is “{weakest}”: {classes[0.0, weakest]:.1%} right before the attack, and "
            f"{classes[found.budget, weakest]:.1%} after."
        )
    return text


def _proof(found: Findings) -> str:
    if found.proofs.empty:
        return ""
    line = found.proofs.set_index("epsilon").loc[found.budget]
    text = f"A solver proved {line['proved_safe']:,} of the rows safe within that budget"
    if not line["undecided"]:
        return f"{text} and left none undecided, so on these rows no attack can do more."
    return (
        f"{text} and left {line['undecided']:,} undecided, so on these rows no attack can take the accuracy below "
        f"{line['proved_safe'] / line.sum():.1%}."
    )


def _meaning(found: Findings) -> str:
    units = found.units.set_index("feature")
    free = units.index[units["largest_change"] != 0]
    used = [name for name in found.features["feature"] if name in free]
    reaches = [f"{name} ({units.at[name, 'in_words']})" for name in (used or list(free))[:3]]
    listed = _listed(reaches, "and" if found.norm == "linf" else "or")
    text = f"That budget ({_NORMS[found.norm]}) is enough to change {listed}"
    text += ", on which the attack relies most." if used else "."
    if len(free) < len(units):
        text += f" {len(units) - len(free)} of the {len(units)} features cannot change within it."
    return text


def _gate(found: Findings) -> str:
    if found.threshold is None:
        return ""
    line, first = found.at(found.budget), found.first_budget_below
    text = f"You asked for at least {100 * found.threshold:g}%. "
    if first is None:
        text += f"No budget tried, up to {found.result.epsilons[-1]:g}, takes the model below that."
    elif first == 0:
        text += "The model is below that with no attack at all."
    else:
        text += f"The smallest budget tried that takes the model below that is {first:g}."
    if line["low"] < found.threshold < line["high"]:
        text += " The threshold lies inside the interval, so other rows could give the other verdict."
    return text


def _confirmation(found: Findings) -> str:
    if not found.confirmation:
        return ""
    first, last = found.confirmation[0], found.confirmation[-1]
    if not first.attacked:
        return "No row was left for a further attack to break."
    text = (
        f"The first attack left enough rows to pass, so the audit attacked the {counted(first.attacked, 'row')} left "
        f"again, at effort {first.effort} and with a new seed. "
    )
    if len(found.confirmation) > 1:
        added = sum(one.added for one in found.confirmation)
        text += f"Its {len(found.confirmation)} rounds broke {counted(added, 'more row')}, and the last"
    else:
        text += "That round"
    text += f" added {counted(last.added, 'broken row') if last.added else 'no broken row'}."
    if found.meets_threshold and last.added:
        text += " A pass needs a round that adds none, and that was the last: raise effort, and run again."
    return text


def _basis(found: Findings) -> str:
    dataset, invalid = found.dataset, found.invalid["row"].nunique()
    if found.trained_on:
        text = f"The model is a network trained here on {found.trained_on:,} other rows of {dataset.source}."
    else:
        text = f"The model is yours, and the verdict holds only if it was not trained on the rows of {dataset.source}."
    if found.cutoff is not None:
        text += f" It answers “{found.classes[1]}” where that class has a probability of at least {found.cutoff:g}."
    if invalid:
        text += (
            f" {invalid:,} of the {len(dataset.rows):,} rows break the schema, and took no part. "
            f"{commonest_fault(found.violations)}"
        )
    if dataset.draft:
        text += " The schema is a draft in which every feature may change and no rule binds: edit it, and run again."
    return text


def verdict(found: Findings) -> str:
    """A headline, and then a line for each paragraph."""
    parts = _headline, _result, _proof, _meaning, _gate, _confirmation, _basis
    return paragraphs(part(found) for part in parts)


def search(found: Findings) -> str:
    """How the attack searched."""
    if found.queries is None:
        return "The attack followed the model's gradients, and then searched without them on the rows left."
    return (
        "The model gives no usable gradients, so the attack searched by its outputs alone, with at most "
        f"{found.queries:,} queries for each row at each ε. The parameter effort multiplies that."
    )


def defences(found: Findings) -> str:
    """What each defence did, beside the standard network."""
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
    """The model beside one that always gives the commonest class."""
    scores = found.quality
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
    table = found.units.assign(scale=found.units["scale"].map(significant)).drop(columns="largest_change")
    return table.rename(columns={"in_words": f"change allowed at ε = {found.budget:g}"})


def switches(found: Findings) -> pd.DataFrame:
    """`found.switches.features`, formatted for the report."""
    names = {"least_budget": "least ε that moves it", "accuracy_after_switch": "accuracy after one switch"}
    return found.switches.features.rename(columns=names)


def rules(found: Findings) -> pd.DataFrame:
    """`found.rules`, formatted for the report."""
    binds = [", ".join(names) or "none: it reads only fixed features" for names in found.rules["binds"]]
    table = found.rules.assign(tolerance=found.rules["tolerance"].map(significant), binds=binds)
    return table.rename(columns={"binds": "mutable features that it binds"})


def account(found: Findings) -> list[str]:
    """What became of every row and column, and where the schema came from."""
    dataset, invalid = found.dataset, found.invalid["row"].nunique()
    held_out = len(dataset.rows) - invalid - found.trained_on
    gaps = int(found.result.rows.isna().any(axis=1).sum())
    uses = [f"{invalid:,} are invalid (tables/invalid_rows.csv)"] * (invalid > 0)
    uses += [f"{found.trained_on:,} trained the model"] * (found.trained_on > 0)
    uses.append(f"{held_out:,} were held out, of which {len(found.result.rows):,} were attacked")
    lines = [
        f"Data: {dataset.source}. Of its {len(dataset.rows):,} rows, {'; '.join(uses)}. The parameter rows sets how "
        f"many are attacked, and the seed ({found.seed}) picks them.",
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


def summary(found: Findings) -> dict[str, Any]:
    """The content of `summary.json`."""
    line, dataset = found.at(found.budget), found.dataset
    fields = {
        "verdict": verdict(found).splitlines()[0],
        "data": dataset.source,
        "target": dataset.labels.name,
        "only_class": found.only_class,
        "model": "trained" if found.trained_on else "given",
        "schema": "drafted" if dataset.draft else "given",
        "seed": found.seed,
        "norm": found.norm,
        "budget": found.budget,
        "threshold": found.threshold,
        "cutoff": found.cutoff,
        "clean_accuracy": found.at(0)["robust_accuracy"],
        **line[["robust_accuracy", "low", "high"]],
        "first_budget_below_threshold": found.first_budget_below,
        "confirmation": found.confirmation,
        "out_of_reach": found.switches.features,
        "accuracy_after_switch": found.switches.accuracy,
        "rules": found.rules,
        "query_budget": found.queries,
        "rows": {
            "read": len(dataset.rows),
            "invalid": found.invalid["row"].nunique(),
            "training": found.trained_on,
            "attacked": len(found.result.rows),
        },
        "quality": asdict(found.quality),
        "by_budget": found.robustness,
        "by_class": found.by_class,
        "proofs": found.proofs,
        "defences": found.defences,
        "notes": dataset.notes,
    }
    return summary_of("classifier", found.passed, **fields)
