"""A check of adversarial rows in plain Python, which shares no code with `advbook.tabular`."""

import math
import re
from fractions import Fraction

import pandas as pd


def holds(text, tolerance, row):
    """Python's own verdict on a rule. An equality at the top has its tolerance, and a gap excuses the rule."""
    if any(pd.isna(row[name]) for name in re.findall(r"\w+", text) if name in row):
        return True
    names = {"implies": lambda a, b: not a or b, "sqrt": math.sqrt, "log": math.log, **row}
    sides = re.fullmatch(r"([\w +*-]+) == (.+)", text)
    try:
        if sides and not re.search(r"\b(and|or)\b", text):
            left, right = (eval(side, names) for side in sides.groups())
            return left == right or abs(left - right) <= max(tolerance, 1e-9)
        return bool(eval(text, names))
    except ZeroDivisionError:
        return False


def faults(document, clean, row, epsilon, norm="l2"):
    """What is wrong with `row` as an attack on `clean`. `document` is `schema.to_dict()`."""
    found, changes = [], []
    for name, feature in document["features"].items():
        old, new = clean[name], row[name]
        if pd.isna(old) or pd.isna(new):
            found += [f"missing {name}"] * (not (feature.get("nullable") and pd.isna(old) and pd.isna(new)))
            continue
        if new != old and not feature.get("mutable", True):
            found.append(f"immutable {name}")
        if feature["type"] == "category":
            found += [f"type {name}"] * (new not in feature["values"])
            changes += [(new != old) / feature.get("scale", 1)] * 2
            continue
        found += [f"bounds {name}"] * (not feature["min"] <= new <= feature["max"])
        found += [f"type {name}"] * (feature["type"] == "integer" and new != round(new))
        most = min(
            feature.get("max_change", math.inf),
            feature["max_share"] * abs(old) if "max_share" in feature else math.inf,
        )
        wrong_way = {"up": new < old, "down": new > old}.get(feature.get("direction"), False)
        found += [f"limit {name}"] * bool(wrong_way or abs(new - old) > most * (1 + 1e-9))
        scale = feature.get("scale") or feature["max"] - feature["min"] or 1
        changes.append(float(abs(Fraction(new) - Fraction(old))) / scale)
    defined = {c["rule"].partition(" == ")[0] for c in document["constraints"]}
    changed = [
        name
        for name in document["features"].keys() - defined
        if pd.notna(row[name]) and row[name] != clean[name]
    ]
    found += ["too many changes"] * (len(changed) > document.get("max_changed", math.inf))
    size = math.hypot(*changes) if norm == "l2" else max(changes, default=0)
    found += ["norm"] * (size > epsilon * (1 + 1e-9))
    return found + [c["rule"] for c in document["constraints"] if not holds(c["rule"], c["tolerance"], row)]


def false_successes(result, predict, labels, epsilon, norm="l2"):
    """The faults of each row that `result` calls broken. `predict` maps a DataFrame to labels."""
    document, attacked = result.schema.to_dict(), result.adversarial(epsilon)
    status = result.table.loc[result.table["epsilon"] == epsilon, "status"]
    cases = zip(status, *(x.to_dict("records") for x in (result.rows, attacked)), strict=True)
    reports = [
        faults(document, clean, row, epsilon, norm) + ["classified correctly"] * bool(guess == label)
        for (verdict, clean, row), guess, label in zip(cases, predict(attacked), labels, strict=True)
        if verdict == "broken"
    ]
    return [report for report in reports if report]
