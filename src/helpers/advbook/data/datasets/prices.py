"""Daily stock prices of 1990 to 2000, in US dollars, as days by tickers. `attrs["source"]` credits them."""

import logging
import sys
from functools import partial
from pathlib import Path

import pandas as pd

from advbook.core.errors import InputError
from advbook.core.storage.cache import cache_folder, cached, is_intact
from advbook.data.datasets.local import read_parquet, times_by_series

FIRST_DAY, LAST_DAY = "1990-01-01", "2000-12-29"
# The S&P 500 of late 2019, which the paper uses, under the symbols of 2024.
TICKERS = tuple(Path(__file__).with_name("sp500_tickers.txt").read_text(encoding="ascii").split())


def load_prices(profile: str, folder: Path | None) -> pd.DataFrame:
    """The prices in `folder`, else the embedded sample for `quick` and Yahoo Finance's for `paper`."""
    if folder:
        prices = read_parquet(folder, "sp500/close_split_only.parquet")
        source = "S&P 500 closes from data_dir"
    elif profile == "paper":
        prices, empty = download_prices(TICKERS)
        source = f"S&P 500 closes from Yahoo Finance, which gave nothing whole for {', '.join(empty) or 'no ticker'}"
    else:
        from skfolio.datasets import load_sp500_dataset  # over a second to import

        prices = load_sp500_dataset()
        source = "the adjusted closes of 20 large US stocks that skfolio carries"
    prices = times_by_series(prices, "date", source).loc[FIRST_DAY:LAST_DAY]
    # As in the authors' code: NVR has a bad tick, a 27-fold jump, in 1993.
    return prices.drop(columns="NVR", errors="ignore").dropna(axis=1, how="all")


def download_prices(tickers: tuple[str, ...]) -> tuple[pd.DataFrame, list[str]]:
    """Closes that are not adjusted for dividends, and the tickers for which none came.

    Each ticker is cached on its own, and only if it reaches the last day. The others are asked for
    again on the next call, because a failed request looks just like a firm that was not yet listed.
    """
    paths = {ticker: cache_folder("yahoo") / f"{ticker}.parquet" for ticker in tickers}
    if wanted := [ticker for ticker, path in paths.items() if not is_intact(path)]:
        for ticker, closes in _ask_yahoo(wanted).items():
            listed = closes.loc[closes.first_valid_index() : LAST_DAY]
            if pd.Timestamp(LAST_DAY) in listed.index and listed.notna().all():
                cached(paths[ticker], partial(Path.write_bytes, data=listed.to_frame().to_parquet()))
    empty = [ticker for ticker, path in paths.items() if not is_intact(path)]
    message = f"Yahoo Finance gave no whole history for {len(empty)} of {len(tickers)} tickers: "
    message += f"{', '.join(empty)}."
    if len(empty) > 0.35 * len(tickers):  # about a quarter were listed after 2000, or are gone
        raise InputError(f"{message} Run again to fetch these, or give data_dir a local copy of the data.")
    if empty:
        print(message, file=sys.stderr)
    whole = [pd.read_parquet(path) for ticker, path in paths.items() if ticker not in empty]
    return pd.concat(whole, axis=1, sort=True), empty


def _ask_yahoo(tickers: list[str]) -> pd.DataFrame:
    try:
        import yfinance
    except ImportError as error:
        raise InputError("The paper profile downloads prices with yfinance: pip install yfinance.") from error
    logging.getLogger("yfinance").setLevel(logging.CRITICAL)  # the caller names the failures
    # `end` is not included, and prices are adjusted for dividends unless that is turned off.
    answer = yfinance.download(tickers, start=FIRST_DAY, end="2001-01-01", auto_adjust=False)
    return pd.DataFrame() if answer is None or answer.empty else answer["Close"]
