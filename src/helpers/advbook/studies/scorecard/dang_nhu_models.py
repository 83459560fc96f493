"""What Dang-Nhu et al. (2020) say of their forecasters: trading gains and skill."""

import numpy as np

from advbook.studies import published, results
from advbook.studies.prices.forecast_quality import OURS
from advbook.studies.scorecard.stored import exact, paired, select
from advbook.studies.scorecard.verdicts import HIGHER, LOWER, Claim, figures, not_negative, positive

NEW_PRICES = "The only causes that we know of are a later download of the prices, and retrained models."
_CELL = "h = {h}, k = {k}"


def _gains() -> list[Claim]:
    gains = published.gains().merge(results.read("prices_gains"))
    # The sampled days are spread evenly over the years, so they have the mean number of stocks.
    stocks = results.read("samples_skill")["windows"].max() / results.read("samples_gains")["days"].max()
    size = figures(exact(np.log10(stocks * gains["days"].min()), 6), "value", 0, finer=1)
    return [Claim("Section 5", "Test windows in all eight years, as a power of ten", size)] + [
        Claim(
            "Table 1",
            f"Long-short gain of the {model}, per mille",
            figures(select(gains, _CELL, model=model), "gain", 2, HIGHER * (model == OURS)),
            "Our prices are a later download. On them the authors' own trained models gain less at h = 1 too.",
        )
        for model in (OURS, "LSTM", "TCN")
    ]


def _order(what: str, first: str, second: str, horizons: list[int]) -> Claim:
    """That one model gains more than another, in the cells where the paper's own Table 1 has it so."""
    theirs = published.gains().pivot(index=["h", "k"], columns="model", values="published")
    cells = theirs[theirs[first] > theirs[second]].index.to_frame(index=False)
    leads = paired("prices_gain_leads", first, second, _CELL, h=horizons)
    return Claim("Section 4.1", what, positive(leads.merge(cells), 2))


def _samples() -> list[Claim]:
    sampled = "samples_gain_leads"
    return [
        Claim(
            "Section 4.1",
            "The LSTM gains more than the probabilistic one with 100 samples",
            positive(paired(sampled, "LSTM", 100, _CELL, h=[5, 10]), 2),
        ),
        Claim(
            "Section 4.1",
            "With 1,000 samples the probabilistic LSTM matches the LSTM",
            not_negative(paired(sampled, 1000, "LSTM", _CELL, h=[5, 10]), 2),
        ),
        *(
            Claim(
                "Figure 4",
                f"10,000 samples gain more than {fewer:,}",
                positive(paired(sampled, 10_000, fewer, _CELL), 2),
            )
            for fewer in (100, 1000)
        ),
        Claim(
            "Figure 4",
            "10,000 samples gain as much as 100,000. We did not run 1,000,000",
            not_negative(paired("more_samples_gain_leads", 10_000, 100_000, _CELL), 2),
        ),
    ]


def trading() -> list[Claim]:
    """Table 1, Figure 4, and what Section 4.1 reads from them."""
    return [
        *_gains(),
        _order("The LSTM gains more than the TCN", "LSTM", "TCN", [1, 5, 10]),
        _order("The probabilistic LSTM gains more than the TCN", OURS, "TCN", [1, 5, 10]),
        _order("One day ahead, the LSTM gains more than the probabilistic one", "LSTM", OURS, [1]),
        _order("Further ahead, the probabilistic one gains more", OURS, "LSTM", [5, 10]),
        *_samples(),
    ]


def skill() -> list[Claim]:
    """Tables 2 and 3, and Appendix C.2."""
    ours, claims = results.read("samples_skill"), []
    for where, table in (("Table 2", published.skill_summary()), ("Table 3", published.skill())):
        for (model, samples), cells in table.merge(ours).groupby(["model", "samples"], sort=False):
            what = f"RPS of the {model}"
            if model == OURS:
                what += f" with {samples:,} samples" if samples > 1 else " with 1 sample"
            judged = figures(select(cells, "{statistic}"), "rps", 3, LOWER * (samples > 1))
            claims.append(Claim(where, what, judged, NEW_PRICES))
    fewer, more = (
        paired(table, count, 10_000, "{statistic}")
        for table, count in (("samples_skill_leads", 1000), ("more_samples_skill_leads", 100_000))
    )
    return [
        *claims,
        Claim(
            "Appendix C.2",
            "The RPS is worse with 1,000 samples than with 10,000",
            positive(fewer, 4),
        ),
        Claim(
            "Appendix C.2",
            "The RPS with 100,000 samples equals that with 10,000, to three digits",
            figures(more.assign(published=0), "lead", 3, finer=1),
        ),
    ]
