"""The verdict of a classifier's audit, in words."""

import numpy as np

from advbook.audits.classifier.findings import Findings
from advbook.audits.classifier.phrases import listed, points
from advbook.audits.classifier.reach import limits_in_words
from advbook.audits.classifier.rivals import Comparison
from advbook.audits.report import counted, paragraphs
from advbook.core.numerals import apart, number, percent
from advbook.tabular.attacks import commonest_fault

_NORMS = {"l2": "L2", "linf": "L∞"}
_OUTCOMES = {None: "", "passed": "Passed. ", "failed": "Failed. ", "undecided": "Undecided, so not passed. "}
MOST_NAMED = 10  # features in the headline
_CORRECT = "The rows that were left out count against a pass. Correct or remove them, or correct the schema."


def _figure(found: Findings, robust: float) -> tuple[str, str]:
    """A robust share and the threshold, which read differently. Given a direction, they are the shares overturned."""
    shares = robust, robust if found.gate.threshold is None else found.gate.threshold
    figure, threshold = (round(1 - share, 15) if found.plan.direction else share for share in shares)
    return apart(figure, threshold, percent)


def _out_of_reach(found: Findings) -> str:
    names, left = found.switches.features["feature"].tolist(), found.switches.accuracy
    if left is None:
        return ""
    rest = [f"{len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
    effect = (
        f"overturns {percent(1 - left)}" if found.plan.direction else f"cuts the accuracy to {percent(left)}"
    )
    if found.plan.shift:
        effect = f"moves {percent(1 - left)} of them that far"
    elif left >= found.at(0)["robust_accuracy"]:
        effect = "changes no decision" if found.plan.direction else "changes no right answer"
    return (
        f" The budget cannot move {listed(names[:MOST_NAMED] + rest, 'or')}: one switch of "
        f"{'it' if len(names) == 1 else 'one of them'}, with no other change, {effect}."
    )


def shift_in_words(found: Findings) -> str:
    """Such as "up by more than 10%"."""
    shift = found.plan.shift
    assert shift
    sizes = [number(shift.by, 6)] * bool(shift.by) + [percent(shift.share)] * bool(shift.share)
    return f"{shift.direction.replace('either', 'up or down')} by more than {' plus '.join(sizes)}"


def _farthest(found: Findings) -> str:
    if found.shifts.empty:
        return ""
    ways = [
        f"{way} by {number(part['lower'].median())} at the median and {number(part['lower'].max())} at most"
        + f" (no attack can pass {number(part['upper'].max())})" * bool(np.isfinite(part["upper"]).all())
        for way, part in found.shifts.groupby("direction", sort=False)
    ]
    rows, usual = counted(found.shifts["row"].nunique(), "row"), number(found.shifts["prediction"].median())
    return (
        f"On {rows} with a median prediction of {usual}, the attack moves a prediction {', and '.join(ways)}."
    )


def _is_unconverged(found: Findings) -> bool:
    worse = any(one.passed is False for one in found.gate.comparisons)
    missed = worse or found.gate.meets is False
    return bool(found.gate.outcome == "failed" and found.confirmation and not missed)


def _why_undecided(found: Findings) -> str:
    """The cause and its remedy, for the headline, which is all that the command prints."""
    threshold = found.gate.threshold
    if found.gate.outcome != "undecided":
        return ""
    if threshold is None or found.gate.meets:
        return " " + _remedy(found, next(one for one in found.gate.comparisons if one.passed is None))
    if threshold == 1:
        limit = "max_share above 0" if found.plan.direction else "threshold below 1"
        return f" No sample can show that no row at all breaks, so set {limit}."
    if found.at(found.budget)["low"] >= threshold:
        return f" {_CORRECT}"
    return f" These rows cannot tell pass from fail. {_more_rows(found)}"


def headline(found: Findings) -> str:
    """The outcome, and the figure behind it."""
    clean, attacked = (found.at(epsilon)["robust_accuracy"] for epsilon in (0, found.budget))
    text = _OUTCOMES[found.gate.outcome]
    if not found.is_informative:
        guesses = found.quality and not found.quality.has_skill
        same = "prediction" if found.plan.shift else "class"
        fault = "is no better than chance" if guesses else f"gives every row the same {same}"
        return f"{text}The model {fault}, so the figures below say nothing of its robustness."
    if _is_unconverged(found):
        text += f"After {counted(len(found.confirmation), 'more round')} the attack was still breaking rows. "
    for passed, claim in {False: "is", None: "may be"}.items():
        if names := [one.against for one in found.gate.comparisons if one.passed is passed]:
            text += f"The model {claim} less robust than {listed(names)}. "
    within, figure = f"within a budget of {number(found.budget, 6)}", _figure(found, attacked)[0]
    of_class = "" if found.only_class is None else f" the class “{found.only_class}”"
    if found.plan.shift:
        text += f"Changes {within} move {figure} of the model's predictions {shift_in_words(found)}."
    elif found.plan.direction:
        start, goal = found.overturning
        text += f"Of the rows{of_class and ' of'}{of_class} that the model decides as “{start}”, {figure} can get "
        text += f"“{goal}” by changes {within}."
    elif attacked == clean:
        text += f"No change {within} lowered the model's accuracy{of_class and ' on'}{of_class}, {figure}."
    else:
        before = apart(clean, attacked, percent)[0]
        text += f"Changes {within} cut the model's accuracy{of_class and ' on'}{of_class} from {before} to {figure}."
    return text + _why_undecided(found) + _out_of_reach(found)


def _result(found: Findings) -> str:
    line = found.at(found.budget)
    statuses = found.statuses.loc[found.statuses["epsilon"] == found.budget, "status"]
    broken, right = (statuses == "broken").sum(), int((statuses != "misclassified").sum())
    low, high = (_figure(found, line[end])[0] for end in ("low", "high"))
    if found.plan.direction:
        verb, noun = ("moved", "prediction") if found.plan.shift else ("overturned", "decision")
        return f"The attack {verb} {broken:,} of {counted(right, noun)} (95% interval: {high} to {low})."
    text = (
        f"Of {counted(len(statuses), 'row')} it gets {right:,} right, and the attack turns {broken:,} of those into "
        f"wrong answers. The 95% interval of what is left is {low} to {high}."
    )
    classes = found.by_class.set_index(["epsilon", "class"])["robust_accuracy"]
    if len(classes[found.budget]) > 1:
        weakest = classes[found.budget].idxmin()
        before, after = (percent(classes[epsilon, weakest]) for epsilon in (0.0, found.budget))
        text += f" The weakest class, “{weakest}”, goes from {before} to {after}."
    return text


def _more_rows(found: Findings) -> str:
    return "Raise max_rows." if len(found.result.rows) < found.eligible else "Give more rows."


def _remedy(found: Findings, one: Comparison) -> str:
    return {
        "rows": _more_rows(found),
        "earlier rows": "Audit the baseline's model again with more rows.",
        "earlier rounds": "This model alone had further rounds of attack. Audit the baseline's again with a threshold "
        "that it passes, or name both in model.",
        "valid rows": _CORRECT,
    }[one.lacks]


def _gate(found: Findings) -> str:
    if (threshold := found.gate.threshold) is None:
        return ""
    shown, first = _figure(found, found.at(found.budget)["robust_accuracy"])[1], found.first_budget_below
    text = f"You asked for at {'most' if found.plan.direction else 'least'} {shown}"
    if found.gate.meets is None:
        if found.at(found.budget)["low"] >= threshold:
            return f"{text}, which the attacked rows meet, but those left out could undo."
        return f"{text}, which lies inside the interval."
    if first is None:
        return f"{text}, which holds at every budget tried, up to {number(found.result.epsilons[-1], 6)}."
    if first == 0:
        return f"{text}, which the model misses with no attack at all."
    return f"{text}, which the model first misses at a budget of {number(first, 6)}."


def _compared(found: Findings, one: Comparison) -> str:
    lead, sign = one.lead, -1 if found.plan.direction else 1
    new, old = (1 - share if sign < 0 else share for share in (lead.mean, lead.other))
    ours, theirs = apart(new, old, percent)
    low, high = (number(100 * end, 2) for end in sorted([sign * lead.low, sign * lead.high]))
    share = "the share moved" if found.plan.shift else "the share overturned"
    text = f"On the same {counted(lead.pairs, 'row')}"
    if (found.plan.direction and not found.plan.shift) or not lead.pairs:
        text = (
            "Of each model's own decisions"
            if found.plan.direction
            else "Unpaired, and with its schema unchecked"
        )
    text += (
        f", {share if sign < 0 else 'robust accuracy'} is {ours} for this model and {theirs} for "
        f"{one.against} (95% interval of the difference: {low} to {high} points)."
    )
    if one.passed is None and lead.high >= 0:
        text += f" That cannot rule out a loss of over {points(one.tolerance)}, the tolerance."
    return text


def _proof(found: Findings) -> str:
    if found.proofs.empty:
        return ""
    line = found.proofs.set_index("epsilon").loc[found.budget]
    text = f"A solver proved {line['proved_safe']:,} of the rows safe within that budget"
    if not line["undecided"]:
        return f"{text} and left none undecided, so on these rows no attack can do more."
    bound = "overturn more than" if found.plan.direction else "take the accuracy below"
    bound = "move more than" if found.plan.shift else bound
    figure = _figure(found, line["proved_safe"] / line.sum())[0]
    return (
        f"{text} and left {line['undecided']:,} undecided, so on these rows no attack can {bound} {figure}."
    )


def _meaning(found: Findings) -> str:
    units = found.units.set_index("feature")
    free = units.index[units["largest_change"] != 0]
    used = [name for name in found.features["feature"] if name in free]
    reaches = [f"{name} ({units.at[name, 'in_words']})" for name in (used or list(free))[:3]]
    text = f"A budget of {number(found.budget, 6)} ({_NORMS[found.norm]}) can change "
    text += f"{listed(reaches, 'and' if found.norm == 'linf' else 'or')}."
    if len(free) < len(units):
        text += f" {len(units) - len(free)} of the {len(units)} features cannot change within it."
    if limits := limits_in_words(found.dataset.schema):
        rest = [f"and {len(limits) - MOST_NAMED} more"] * (len(limits) > MOST_NAMED)
        text += f" The attacker was held to the schema's limits: {'; '.join(limits[:MOST_NAMED] + rest)}."
    if worst := found.worst:
        which = "largest move among its examples" if found.plan.shift else "surest answer that it turned"
        text += f" The {which} ({worst['answer']}) is row {worst['row']}'s, by {worst['changes']}."
    return text


def _confirmation(found: Findings) -> str:
    if not found.confirmation:
        return ""
    first, last = found.confirmation[0], found.confirmation[-1]
    if not first.attacked:
        return "No row was left for a further attack to break."
    text = f"The unbroken rows were attacked again, at effort {first.effort} and with a new seed. "
    if len(found.confirmation) > 1:
        added = sum(one.added for one in found.confirmation)
        text += f"Its {len(found.confirmation)} rounds broke {counted(added, 'more row')}, and the last"
    else:
        text += "That round"
    text += f" added {counted(last.added, 'broken row') if last.added else 'no broken row'}."
    if _is_unconverged(found):
        text += " A pass needs a round that adds none, and that was the last: raise effort, and run again."
    return text


def _basis(found: Findings) -> str:
    dataset, invalid, cutoff = found.dataset, found.invalid["row"].nunique(), found.plan.cutoff
    if found.trained_on:
        text = f"The model is a network trained here on {found.trained_on:,} other rows of {dataset.source}."
    else:
        name = found.identity["models"][0]["name"]
        text = (
            f"The verdict holds only if the model, {name}, was not trained on the rows of {dataset.source}."
        )
    if cutoff is not None:
        text += f" It answers “{found.classes[1]}” where that class has a probability of at least {number(cutoff, 6)}."
    if invalid:
        text += (
            f" The audit left out {invalid:,} of the {len(dataset.rows):,} rows, for breaking the schema or "
            f"having a value that the model does not know: {commonest_fault(found.violations)}"
        )
    if dataset.draft:
        text += " The schema is a draft in which every feature may change and no rule binds: edit it, and run again."
    return text


def verdict(found: Findings) -> str:
    """A headline, and then a line for each paragraph."""
    figures = " ".join(part(found) for part in (_result, _gate, _confirmation))
    comparisons = [_compared(found, one) for one in found.gate.comparisons]
    rest = [part(found) for part in (_proof, _farthest, _meaning, _basis)]
    return paragraphs([headline(found), figures, *comparisons, *rest])
