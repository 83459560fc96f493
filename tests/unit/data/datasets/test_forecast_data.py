import hashlib
import io
import sys
import types
import zipfile

import numpy as np
import pandas as pd
import pytest

from advbook.core.errors import InputError
from advbook.data.datasets import electricity, prices
from advbook.studies import authors
from loopback import serving


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADVBOOK_CACHE", str(tmp_path))


def archive():
    """Three hours of two clients, in the UCI archive's own format."""
    lines = ['"";"MT_001";"MT_002"']
    for i, time in enumerate(pd.date_range("2011-01-01 00:15", periods=12, freq="15min")):
        lines.append(f'"{time}";0;{i},5')
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as files:
        files.writestr("LD2011_2014.txt", "\n".join(lines) + "\n")
    return buffer.getvalue(), hashlib.sha256(buffer.getvalue()).hexdigest()


@pytest.mark.parametrize("rows_at_once", [5, 4096])
def test_quarter_hours_are_summed_into_the_hour_they_end_in_and_cached(rows_at_once, monkeypatch):
    monkeypatch.setattr(electricity, "_ROWS_AT_ONCE", rows_at_once)
    body, digest = archive()
    with serving(body) as url:
        loads = electricity.download_uci(url, digest)
    assert list(loads.index) == list(pd.date_range("2011-01-01", periods=3, freq="h"))
    assert loads.to_dict("list") == {"MT_001": [0, 0, 0], "MT_002": [8, 24, 40]}
    pd.testing.assert_frame_equal(electricity.download_uci(url, digest), loads)  # the server is gone


@pytest.mark.parametrize("fault", ["interrupted", "corrupt"])
def test_a_bad_download_is_never_used(fault, tmp_path):
    body, digest = archive()
    bad = serving(body, cut_at=100) if fault == "interrupted" else serving(body.replace(b"11,5", b"99,5"))
    with bad as url, pytest.raises(InputError, match="Could not download"):
        electricity.download_uci(url, digest)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]
    with serving(body) as url:
        assert electricity.download_uci(url, digest)["MT_002"].iloc[-1] == 40


def test_the_embedded_data_is_whole():
    assert electricity.load_electricity("quick", None).dropna().shape == (8760, 1)
    assert prices.load_prices("quick", None).dropna().shape == (2780, 20)
    assert len(set(prices.TICKERS)) == 505


def test_a_data_dir_is_put_in_order_and_a_file_of_another_form_is_refused(tmp_path):
    good = pd.DataFrame({"A": [2, 1], "NVR": 3}, pd.to_datetime(["1995-01-04", "1995-01-03"]))
    for name in ("sp500", "reference-models"):
        (tmp_path / name).mkdir()
    good.to_parquet(file := tmp_path / "sp500/close_split_only.parquet")
    found = prices.load_prices("quick", tmp_path)
    assert found.to_dict("list") == {"A": [1, 2]} and "data_dir" in found.attrs["source"]
    for bad, message in [(good.reset_index(), "index of dates"), (good.assign(B="x"), "only numbers")]:
        bad.to_parquet(file)
        with pytest.raises(InputError, match=message):
            prices.load_prices("quick", tmp_path)
    (tmp_path / authors.DEEPAR_FILE).touch()
    with pytest.raises(InputError, match="is damaged"):
        authors.deepar(tmp_path)


class Yahoo(types.ModuleType):
    """Answers as yfinance 1.x does: two-level columns, `end` left out, and a failure as NaN."""

    def __init__(self, empty=(), cut_short=()):
        super().__init__("yfinance")
        self.empty, self.cut_short, self.asked = empty, cut_short, []

    def download(self, tickers, start, end, auto_adjust=True):
        self.asked += tickers
        closes = pd.DataFrame(
            1.0 if auto_adjust else 2.0, pd.bdate_range(start, end, inclusive="left"), tickers
        )
        closes.loc[:, closes.columns.isin(self.empty)] = np.nan
        closes.loc["1999":, closes.columns.isin(self.cut_short)] = np.nan
        return pd.concat({"Close": closes, "Open": closes + 5}, axis=1, names=["Price", "Ticker"])


def test_tickers_that_came_back_empty_or_short_are_named_and_asked_for_again(monkeypatch, capsys, tmp_path):
    tickers = tuple("ABCDEFGH")
    monkeypatch.setitem(sys.modules, "yfinance", Yahoo(empty=["B"], cut_short=["D"]))
    found, empty = prices.download_prices(tickers)
    assert empty == ["B", "D"] and "B, D" in capsys.readouterr().err
    assert list(found.columns) == list("ACEFGH") and (found == 2).all(axis=None)

    monkeypatch.setitem(sys.modules, "yfinance", again := Yahoo())
    assert prices.download_prices(tickers)[0].shape[1] == 8
    assert again.asked == ["B", "D"]

    (tmp_path / "yahoo/C.parquet").write_bytes(b"")
    assert prices.download_prices(tickers)[0].shape[1] == 8 and again.asked == ["B", "D", "C"]


def test_a_download_that_mostly_failed_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "yfinance", Yahoo(empty=["A", "B"]))
    with pytest.raises(InputError, match="2 of 3 tickers: A, B"):
        prices.download_prices(("A", "B", "C"))
