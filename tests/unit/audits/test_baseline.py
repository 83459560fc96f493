import json
from pathlib import Path

import pandas as pd
import pytest

from advbook.audits.baseline import read_baseline
from advbook.audits.report import summary_of
from advbook.core.errors import InputError


def test_a_report_gives_its_outcomes_from_its_folder_its_file_or_its_summary(tmp_path):
    outcomes = pd.DataFrame({"row": ["a", "b"], "robust": [True, False]})
    summary = summary_of("classifier", True, budget=0.5, outcomes=outcomes)
    (tmp_path / "summary.json").write_text(json.dumps(summary), encoding="utf-16")  # as PowerShell saves it
    for given in tmp_path, str(tmp_path / "summary.json"), summary:
        found = read_baseline(given, "classifier")
        pd.testing.assert_frame_equal(found.outcomes("row", "robust"), outcomes)
    found.require(budget=0.5, cutoff=None)
    with pytest.raises(InputError, match=r"audited with budget 0\.5, and this audit has 1"):
        found.require(budget=1)


@pytest.mark.parametrize("audit", ["classifier", "forecaster"])
def test_a_summary_that_the_first_release_wrote_opens_whole_and_is_never_paired(audit):
    file = Path(__file__).with_name("format_1") / f"{audit}.json"
    stored, found = json.loads(file.read_text()), read_baseline(file, audit)
    assert (stored.pop("format_version"), found["written_as"], found["format_version"]) == (1, 1, 2)
    assert {field: found[field] for field in stored} == stored and found["identity"] is None
    with pytest.raises(InputError, match=r"format 1\) does not say what happened to each row"):
        found.outcomes("row")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("<html>", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "no format_version"),
        ('{"format_version": 99}', "Upgrade advbook"),
        ('{"format_version": 1, "audit": "forecaster"}', "audit of a forecaster"),
    ],
    ids=range(6),
)
def test_what_is_no_baseline_is_refused_by_its_cause(tmp_path, text, cause):
    if text:
        (tmp_path / "summary.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_baseline(tmp_path, "classifier")
