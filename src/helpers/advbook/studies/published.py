"""Figures that Dang-Nhu et al. (2020) published, to set beside ours. None of them was measured here."""

import pandas as pd

# Table 1, per mille: (h, k) -> TCN, LSTM, probabilistic LSTM.
_GAINS = {
    (1, 10): (3.53, 4.89, 4.37),
    (1, 30): (1.74, 2.41, 2.35),
    (1, 100): (0.70, 0.93, 0.99),
    (5, 10): (5.57, 8.86, 9.02),
    (5, 30): (3.40, 5.34, 5.66),
    (5, 100): (1.64, 2.47, 2.70),
    (10, 10): (6.21, 9.68, 9.55),
    (10, 30): (4.28, 6.39, 6.63),
    (10, 100): (2.09, 3.12, 3.48),
}
# Table 3, in the order of `_COLUMNS`. The authors' code swaps call and put, so those rows are swapped back.
_SKILL = {
    "return, h=1": (1.423, 1.424, 2.016, 0.992, 0.982),
    "return, h=5": (1.468, 1.466, 1.992, 1.000, 0.990),
    "return, h=10": (1.548, 1.541, 1.995, 1.012, 1.002),
    "call, π=0.9": (1.445, 1.445, 1.984, 1.002, 0.992),
    "call, π=1": (1.302, 1.300, 1.957, 0.984, 0.974),
    "call, π=1.1": (1.046, 1.044, 1.856, 0.968, 0.959),
    "put, π=0.9": (1.019, 1.017, 1.961, 0.999, 0.989),
    "put, π=1": (1.122, 1.121, 1.966, 0.992, 0.982),
    "put, π=1.1": (1.342, 1.341, 1.987, 1.003, 0.993),
    "limit sell, π=1.01": (2.822, 3.137, 1.917, 1.013, 1.004),
    "limit sell, π=1.05": (1.516, 1.514, 1.899, 0.953, 0.944),
    "limit sell, π=1.2": (1.035, 1.034, 1.792, 0.951, 0.942),
    "limit buy, π=0.8": (1.020, 1.019, 1.948, 0.982, 0.972),
    "limit buy, π=0.95": (1.412, 1.410, 1.926, 0.967, 0.958),
    "limit buy, π=0.99": (3.047, 3.025, 1.963, 1.013, 1.003),
}
_MODELS = ["TCN", "LSTM", "probabilistic LSTM"]
_COLUMNS = [("TCN", 1), ("LSTM", 1), *((_MODELS[2], samples) for samples in (1, 100, 10_000))]
LEAD_OVER_SCORE = 16  # Section 5.1: points of success at ε = 0.1
DEEPAR_ND = 0.0635  # in the log of their training


def gains() -> pd.DataFrame:
    """Table 1, with the columns `h`, `k`, `model` and `published`."""
    wide = pd.DataFrame(_GAINS.values(), pd.MultiIndex.from_tuples(_GAINS, names=["h", "k"]), _MODELS)
    return wide.reset_index().melt(["h", "k"], var_name="model", value_name="published")


def skill() -> pd.DataFrame:
    """Table 3, with the columns `statistic`, `model`, `samples` and `published`."""
    cells = [
        (statistic, *column, value)
        for statistic, values in _SKILL.items()
        for column, value in zip(_COLUMNS, values, strict=True)
    ]
    return pd.DataFrame(cells, columns=["statistic", "model", "samples", "published"])


def skill_summary() -> pd.DataFrame:
    """Table 2: five rows of Table 3, one of whose figures it prints differently."""
    shown = ["return, h=10", "call, π=1", "put, π=1", "limit sell, π=1.05", "limit buy, π=0.95"]
    table = skill().drop_duplicates(["statistic", "model"], keep="last")
    return table[table["statistic"].isin(shown)].replace({"published": {0.944: 0.940}})


def bayesian() -> pd.DataFrame:
    """The point of Figure 5 that the text gives: the percent of attacks that succeed."""
    return pd.DataFrame({"of": ["all attacks"], "epsilon": 0.1, "published": 80})


def long_short() -> pd.DataFrame:
    """The point of Figure 1b that the text gives: the budget at which the gain is gone."""
    return pd.DataFrame({"k": [10], "epsilon": 0.016, "published": 0})


def exceedance() -> pd.DataFrame:
    """The points of Figures 1c and 6 that the text gives: the error, in percent, that a `share` of windows reach."""
    points = [("under", 1.0, 70, 20), ("under", 0.8, 50, 20), ("over", 0.8, 50, 15)]
    return pd.DataFrame(points, columns=["goal", "epsilon", "share", "published"])
