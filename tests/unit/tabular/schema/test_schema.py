import numpy as np
import pandas as pd
import pytest
import torch

from advbook.core.errors import InputError
from advbook.tabular import Schema

TEXT = """
features:
  montant: {type: real, min: 1e3, max: 4e4, scale: 10000}
  durée: {type: integer, min: 36, max: 60, mutable: false}
  purpose: {type: category, values: [car, house, 7]}
constraints:
  - durée in [36, 60]
  - {rule: montant <= 1000 * durée, tolerance: 1e-4}
"""
ROWS = pd.DataFrame({"id": ["p", "q"], "purpose": ["house", 7], "durée": [36, 60], "montant": [1500.5, 2000]})


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "schema.yml").write_bytes(text.encode(encoding))
    return Schema.read(tmp_path / "schema.yml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_the_encoding_in_the_schemas_order(tmp_path, encoding):
    schema = read(tmp_path, TEXT.replace("\n", "\r\n"), encoding)
    assert schema.encode(ROWS).tolist() == [[1500.5, 36, 0, 1, 0], [2000, 60, 0, 0, 1]]
    assert schema.layout(torch.device("cpu")).scale.tolist() == [10000, 24, 1, 1, 1]
    assert schema.decode(schema.encode(ROWS)).to_dict("list") == ROWS.drop(columns="id").to_dict("list")
    assert Schema(**schema.to_dict()).to_dict() == schema.to_dict()


def test_violations_name_each_failed_check(tmp_path):
    rows = pd.DataFrame(
        {
            "montant": [2e3, np.nan, 2e3, 2e3],
            "durée": [36, 36, 36.5, 60],
            "purpose": ["car", "car", "car", None],
        }
    )
    found = read(tmp_path, TEXT).violations(rows)
    assert {name: list(rows.index[column]) for name, column in found.items()} == {
        "montant is not missing": [1],
        "durée is a whole number": [2],
        "purpose is not missing": [3],
        "durée in [36, 60]": [2],
    }


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS.drop(columns="montant"), "lack these features of the schema: montant"),
        (ROWS.assign(montant=["1,5", "2"]), "montant is a number"),
        (ROWS.assign(montant=pd.Timestamp("2020-01-01")), "montant is a number"),
        (pd.concat([ROWS, ROWS["durée"]], axis=1), "more than one column named 'durée'"),
        (ROWS.to_numpy(), "must be a pandas DataFrame"),
    ],
)
def test_unusable_rows_are_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, TEXT).encode(rows)


BAD_FILES = {
    "montant > type": TEXT.replace("real", "float"),
    "durée > mutabel": TEXT.replace("mutable", "mutabel"),
    "is above max": TEXT.replace("1e3", "5e4"),
    "needs min and max": TEXT.replace("min: 36, ", ""),
    "montant > scale": TEXT.replace("10000", "0"),
    "montant > max": TEXT.replace("4e4", ".inf"),
    "listed twice": TEXT.replace("house", "car"),
    "put them in quotes": TEXT.replace("house", "NO"),
    "with a comma in quotes": TEXT.replace("1000 * durée", "max(durée, 1)"),
    "second time on line 5": TEXT.replace("purpose", "montant"),
    "not 'constraint'": TEXT.replace("constraints", "constraint"),
    "line 3": TEXT.replace("  montant", "\tmontant"),
    "it is empty": "",
    "no `features:`": "- a",
    "python/object": "features: !!python/object/apply:os.getcwd []",
    "nested more than 20 deep": "features: " + "[" * 30 + "]" * 30,
    "type that its tag": TEXT.replace("false", "!!bool maybe"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, BAD_FILES[cause])


def test_a_missing_or_legacy_encoded_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Schema.read(tmp_path / "absent.yml")
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(tmp_path, TEXT, "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_item_that_yaml_would_fold_into_the_one_above_is_refused(encoding, tmp_path):
    def read(text):
        head = "features:\n  a: {type: real, min: 0, max: 9}\n  b: {type: real, min: 0, max: 9}\n"
        (tmp_path / "schema.yml").write_text(head + text, encoding=encoding)
        return [rule.text for rule in Schema.read(tmp_path / "schema.yml").rules]

    for text in (
        "constraints:\n  - a >= 2\n   - b <= a\n",
        "constraints:\n  - rule: a >= 2\n      - b <= a\n",
        "  c:\n    {type: category, values: [x\n      - y]}\n",
    ):
        with pytest.raises(InputError, match="line 6 starts with a dash"):
            read(text)
    assert read('constraints:\n  - "a >= 2\n   - b"\n  - a <= 1 +\n    b\n') == ["a >= 2 - b", "a <= 1 + b"]
