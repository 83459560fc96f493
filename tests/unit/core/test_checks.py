from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field

from advbook.core.checks import Count, Flag, Fraction, Positive, Settings, check, checked
from advbook.core.descent import Schedule
from advbook.core.errors import InputError


@pytest.mark.parametrize(
    ("value", "rule", "needs"),
    [
        (0, Count, "be greater than or equal to 1"),
        (2**63, Count, "be less than or equal to 9223372036854775807"),
        (7, Annotated[Count, Field(le=5)], "be less than or equal to 5"),
        (True, Count, "be a whole number"),
        (2.0, Count | None, "be a whole number"),
        ("2", Positive, "be a number"),
        (True, Positive, "be a number"),
        (10**400, Positive, "be a number"),
        (np.inf, Positive, "be a finite number"),
        (1, Fraction, "be less than 1"),
        ("no", Flag, "be a boolean"),
        ("l1", Literal["l2", "linf"], "be 'l2' or 'linf'"),
        ({"steps": 3}, Schedule | None, "be an instance of Schedule"),
        (5, Settings | None, "be an instance of Settings"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_the_argument_the_rule_and_the_value(value, rule, needs):
    with pytest.raises(InputError) as caught:
        check("steps", value, rule)
    assert str(caught.value) == f"steps must {needs}, not {value!r:.200}."


def test_fields_and_arguments_are_checked_and_numpy_scalars_become_plain():
    @dataclass(frozen=True)
    class Search(Settings):
        steps: Count | None = None
        note: str = ""

    @checked
    def run(table: list, share: Fraction = 0.5):
        return table, share

    assert type(Search(np.int32(3)).steps) is int
    assert run("unchecked", share=np.float32(0.25)) == ("unchecked", 0.25)
    with pytest.raises(InputError, match="steps must"):
        Search(0)
    with pytest.raises(InputError, match="share must"):
        run([], 2)
