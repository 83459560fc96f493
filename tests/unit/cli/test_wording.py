import re

import pytest

from advbook.cli.wording import as_typed

NAMES = ["data", "time", "model", "last", "cap", "tick", "budget", "date_format", "series"]


@pytest.mark.parametrize(
    "expected",
    [
        "-p budget is 0.1, but the model reads no data. Raise -p budget.",
        "The model's time is short. Set -p last, -p cap or -p tick to a series of values.",
        "The last time is unclear, so give it a -p date_format such as '%d/%m'.",
        "Column 'date_format' has “Set time to 1” in row 3. -p time must name a column.",
        "time series.csv is empty.",
        "data.csv has no rows, and nor has old/date_format.",
        "The model failed on a row with KeyError: bad input. set data first",
    ],
)
def test_only_parameters_are_spelt_as_they_are_typed(expected):
    spellings = {name: f"-p {name}" for name in NAMES}
    for message in re.sub("-p ", "", expected), expected:
        assert as_typed(message, spellings, ["time series.csv", "time", 3]) == expected
