"""Whatever a rule or a schema file holds, it gives a schema or an InputError, within a memory cap."""

import json
import subprocess
import sys

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from advbook.core.errors import InputError
from advbook.core.storage.weights import save_model
from advbook.tabular import Schema
from advbook.tabular.models.classifier import KIND

NUMBER = {"type": "real", "min": -9, "max": 9}
FEATURES = {
    "a": NUMBER,
    "b": NUMBER | {"type": "integer", "nullable": True},
    "k": {"type": "category", "values": ["x", 1]},
}
ATOMS = [
    "a",
    "b",
    "k",
    "0",
    "1",
    "-2.5",
    "1e308",
    "1e999",
    "1e-320",
    "9**99",
    "1j",
    "'x'",
    "b''",
    "None",
    "True",
]
ATOMS += [
    "...",
    "[]",
    "feature('a')",
    "feature(1)",
    "f'{a}'",
    "é",
    "\0",
    "\ud800",
    "'\\d'",
    "1if a else 2",
    "\n",
]
FORMS = [
    f"{{}} {sign} {{}}"
    for sign in ["+", "-", "*", "/", "**", "//", "@", "<", "<=", "==", "!=", "is", "and", "or", ",", "="]
]
FORMS += ["({}) in [{}]", "({} if {} else a)", "min({}, {})", "implies({}, {})", "not {}", "-{}", "({})"]
FORMS += ["sqrt({})", "log({})", "exp(*{})", "{}[{}]", "{}.x", "lambda: {}", "(y := {})", "[{} for a in {}]"]
phrases = st.recursive(
    st.sampled_from("ab") | st.sampled_from(ATOMS),
    lambda part: st.builds(str.format, st.sampled_from(FORMS), part, part),
    max_leaves=6,
)
rules = (
    st.builds("{} {} {}".format, phrases, st.sampled_from(["==", "<", ">=", "in", ""]), phrases) | st.text()
)


def is_usable(schema):
    """Its checks run, agree with each other, and survive a round trip."""
    layout = schema.layout(torch.device("cpu"))
    points = torch.stack([layout.low, layout.high, 0 * layout.low, layout.low * torch.nan])
    failed = torch.stack([rows for *_, rows in schema.faults(points)]).any(0)
    schema.decode(schema.repair(points))
    again = Schema(**json.loads(json.dumps(schema.to_dict())))
    return again.valid(points).equal(~failed) and not schema.penalty(points).isnan().any()


@given(st.lists(rules, min_size=1, max_size=2))
def test_any_rule_is_usable_or_refused(texts):
    try:
        schema = Schema(FEATURES, texts)
    except InputError:
        return
    assert is_usable(schema)


TEXT = yaml.safe_dump({"features": FEATURES, "constraints": [{"rule": "a <= b", "tolerance": 0.1}, "k == 1"]})
WORDS = TEXT.replace("\n", " \n").split(" ")
ODD = [
    "",
    "~",
    "[]",
    "{}",
    "[",
    "&n",
    "*n",
    "<<:",
    "? [a]",
    "- ",
    "---",
    "%YAML 9.9",
    "\t",
    "\0",
    "\ufeff",
    "é",
]
ODD += [
    ".nan",
    "-.inf",
    "1e400",
    "1e-400",
    "9" * 150,
    "0x_",
    "0b_",
    "1:2:3",
    "2020-13-01",
    "2020-01-01",
    "=",
    "no",
]
ODD += [
    f"!!{tag}"
    for tag in [
        "int",
        "float",
        "bool",
        "timestamp",
        "binary",
        "set",
        "omap",
        "pairs",
        "str",
        "map",
        "seq",
        "null",
        "merge",
    ]
]
edits = st.tuples(st.integers(0, len(WORDS) - 1), st.sampled_from(ODD) | st.text(max_size=3), st.booleans())


@given(st.lists(edits, min_size=1, max_size=3))
def test_any_file_is_usable_or_refused(tmp_path_factory, changes):
    words, path = list(WORDS), tmp_path_factory.getbasetemp() / "fuzzed.yml"
    for place, word, before in changes:
        words[place] = f"{word} {words[place]}" if before else word
    path.write_text(" ".join(words), encoding="utf-8")
    try:
        schema = Schema.read(path)
    except InputError:
        return
    assert is_usable(schema)


def doubling(depth):
    return f"(1 if 0 < {doubling(depth - 1)} < 2 else a)" if depth else "a"


def levels(first, later, count):
    lines = (f"  a{i}: &a{i} {later.replace('*', f'*a{i - 1}')}\n" for i in range(1, count))
    return f"features:\n  a0: &a0 {first}\n{''.join(lines)}"


RULES = {
    "longer than 10,000": ["a + " * 5000 + "a > 0"],
    "together are longer": ["a + " * 2000 + "a > 0"] * 30,
    "at most 1000 items": ["a > 0"] * 5000,
    "too many nested parentheses": ["(" * 3000 + "a" + ")" * 3000],
    "nested": ["-" * 9000 + "a > 0"],
    "more than 5,000 terms": [doubling(19) + " > 0"],
    "more than 50,000 terms": [doubling(9) + " > 0"] * 500,
    "too large or undefined": ["a < 9 ** 9 ** 9 ** 9"],
    "large or undefined": ["9 ** 999999999 * a < 1"],
    "too large": ["a < 0x" + "f" * 9000],
    "Exceeds the limit": ["a < 1" + "0" * 9000],
}
FILES = {
    "aliases are written out": levels("[x, x]", "[*, *]", 60),
    "entries once": levels("{x: 1}", "{<<: [*, *]}", 60),
    "100,000 entries": "features: &loop {<<: *loop}",
    " nest": "features: " + "[" * 400_000,
    "20 deep": "features:\n" + "- " * 200_000,
    "line 1 is longer than 200": "features: {a: {max: 1" + ":1" * 200_000 + "}}",
    "longer than 200": "features: {a: {max: 0x" + "f" * 400_000 + "}}",
    "a > max": "features: {a: {type: real, min: 0, max: 1e999999999}}",
    "larger than 500,000": "#" * 500_001,
}
CAPPED = """
import resource, sys
import psutil
from advbook import tabular
from advbook.core.errors import InputError

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        (tabular.Schema.read if path.endswith(".yml") else tabular.load)(path)
        print("accepted")
    except InputError as error:
        print(ascii(str(error)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on the address space")
def test_a_schema_past_the_limits_is_refused_within_a_memory_cap(tmp_path):
    documents = {cause: {"features": FEATURES, "constraints": texts} for cause, texts in RULES.items()}
    documents["30,000 encoded columns"] = {"features": {"k": FEATURES["k"] | {"values": list(range(30_000))}}}
    cases = []
    for cause, text in [*FILES.items(), *((cause, json.dumps(d)) for cause, d in documents.items())]:
        cases.append((cause, tmp_path / f"{len(cases)}.yml"))
        cases[-1][1].write_text(text)
    documents["a > max"] = {"features": {"a": NUMBER | {"max": 10**4000}}}
    for cause, document in documents.items():
        cases.append((cause, tmp_path / f"{len(cases)}.safetensors"))
        save_model(
            torch.nn.ReLU(), cases[-1][1], KIND, {"schema": document, "network": "mlp", "classes": [0, 1]}
        )
    command = [sys.executable, "-c", CAPPED, *(path for _, path in cases)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    for (cause, _), message in zip(cases, ran.stdout.splitlines(), strict=True):
        assert cause in message and len(message) < 1000
