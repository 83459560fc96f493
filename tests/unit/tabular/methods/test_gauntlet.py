"""The default attack against classifiers that give gradients nothing to follow. The benchmark has more rows."""

import pandas as pd
import pytest

from advbook import tabular
from classifier_gauntlet import KINDS, SETTINGS, breakable, gauntlet, predictions, sampled
from classifier_judges import decoded


@pytest.fixture(scope="module")
def outcomes():
    """Each kind meets both norms, one of them with limits."""
    pairs = [SETTINGS[::3], SETTINGS[1:3]]
    return pd.DataFrame(
        {kind: gauntlet(kind, pairs[n % 2], seed=1, count=16) for n, kind in enumerate(KINDS)}
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_breaks_what_the_judge_breaks(outcomes, kind):
    count, found, false = outcomes[kind]
    assert count >= 5
    assert found >= count - 1
    assert false == 0


def test_it_finds_99_percent_in_all(outcomes):
    assert outcomes.loc["found"].sum() >= 0.99 * outcomes.loc["breakable"].sum()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_exact_judge_breaks_every_row_that_an_attack_does(norm):
    model, rows, _, schema, epsilon = breakable("deep tree", norm, True, 0, 30)
    everyone = decoded(sampled(norm, True, 0, 30))
    result = tabular.attack(
        model, everyone, predictions(model, everyone), schema, epsilon, norm=norm, method="borrow"
    )
    broken = set(everyone.index[result.table["status"] == "broken"])
    assert 5 < len(broken) <= len(rows) < len(everyone)
    assert broken <= set(rows.index)
