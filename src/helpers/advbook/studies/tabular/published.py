"""Figures that TabularBench's authors published, in percent. None of them is measured here.

They are from the project's leaderboard (serval-uni-lu/tabularbench), for models
trained without augmentation. `clean` and `caa` are on 1,000 victims of class 1, at L2 0.5.
"""

import pandas as pd

_LEADERBOARD = [
    ("URL", "TabTransformer", "standard", 94.0, 93.6, 8.9),
    ("URL", "TabTransformer", "adversarial", 93.1, 93.9, 56.7),
    ("URL", "RLN", "standard", 94.5, 94.4, 10.8),
    ("URL", "RLN", "adversarial", 93.3, 95.2, 56.2),
    ("URL", "VIME", "standard", 92.8, 92.5, 49.5),
    ("URL", "VIME", "adversarial", 92.5, 93.4, 69.8),
    ("URL", "STG", "standard", 92.0, 93.3, 58.0),
    ("URL", "STG", "adversarial", 86.2, None, 90.0),
    ("URL", "TabNet", "standard", 94.6, 93.4, 11.0),
    ("URL", "TabNet", "adversarial", 70.0, 99.5, 91.8),
    ("LCLD", "TabTransformer", "standard", 63.3, 69.5, 7.9),
    ("LCLD", "TabTransformer", "adversarial", 59.0, 73.9, 70.3),
    ("LCLD", "RLN", "standard", 64.1, 68.3, 0.0),
    ("LCLD", "RLN", "adversarial", 62.8, 69.5, 63.0),
    ("LCLD", "VIME", "standard", 64.5, 67.0, 2.4),
    ("LCLD", "VIME", "adversarial", 65.1, 65.5, 10.4),
    ("LCLD", "STG", "standard", 64.6, 66.4, 53.6),
    ("LCLD", "STG", "adversarial", 78.8, 15.6, 12.1),
    ("LCLD", "TabNet", "standard", 65.6, 67.4, 0.4),
    ("LCLD", "TabNet", "adversarial", 79.9, 0.0, 0.0),
]


def leaderboard() -> pd.DataFrame:
    """By data, model and training: `accuracy` on all test rows, and on the victims `clean` and under `caa`."""
    table = pd.DataFrame(_LEADERBOARD, columns=["data", "model", "training", "accuracy", "clean", "caa"])
    return table.set_index(["data", "model", "training"])
