"""Evenly spaced subsets of an index."""

import numpy as np
import pandas as pd


def spread_out(items: pd.Index, count: int | None) -> pd.Index:
    """`count` evenly spaced items, or all of them."""
    if count is None or count >= len(items):
        return items
    return items[((np.arange(count) + 0.5) * len(items) / count).astype(int)]
