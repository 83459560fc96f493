"""What the audit takes from a file or a DataFrame: its series, its covariates and its steps."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from advbook import forecast
from advbook.audits.forecaster.series import readings_of
from advbook.audits.forecaster.spacing import season_of
from advbook.core.errors import InputError

DAYS = pd.date_range("2022-01-03", periods=140)


def wide(times=DAYS, names="ab"):
    values = np.random.default_rng(0).integers(2, 99, (len(times), len(names))).astype(float)
    return pd.DataFrame(values, times.rename("date"), list(names))


def long(frame):
    return frame.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y").dropna()


def same(found, expected):
    assert found.index.tolist() == expected.index.tolist() and list(found) == list(expected)
    np.testing.assert_array_equal(found, expected)


@pytest.fixture(params=["file", "DataFrame"])
def read(request, tmp_path):
    def read(frame, **options):
        if request.param == "DataFrame":
            return readings_of(frame, **options)
        frame.to_csv(tmp_path / "data.csv", index=frame.index.name is not None)
        return readings_of(tmp_path / "data.csv", **options)

    return read


@pytest.mark.parametrize(
    ("frequency", "season"), [("h", 24), ("D", 7), ("W", 52), ("ME", 12), ("MS", 12), ("QS", 4), ("YE", 1)]
)
def test_a_few_absent_times_are_missing_readings(frequency, season):
    whole = wide(pd.date_range("2020-01-01", periods=30, freq=frequency))
    found = readings_of(whole.drop(whole.index[[5, 9, 10]]))
    assert found.history.index.equals(whole.index) and found.history.isna().sum().tolist() == [3, 3]
    assert (found.absent_times, season_of(found.history.index)) == (3, season)


@pytest.mark.parametrize("frequency", ["BME", "SMS", "4W", "30D"])
def test_even_times_off_the_calendar_s_grid_stay_as_they_are(frequency):
    frame = wide(pd.date_range("2020-01-01", periods=80, freq=frequency))
    same(readings_of(frame).history, frame)


@pytest.mark.parametrize(
    "week", [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5], [6, 0, 1, 2, 3], [1, 2, 4, 5, 6], [0, 2, 4]]
)
def test_any_working_week_is_closed_up_whether_its_holidays_are_absent_or_empty(week):
    days = DAYS[DAYS.day_of_week.isin(week)]
    frame = wide(days.delete([11, 30]))
    for written in (frame, frame.reindex(days), frame.reindex(pd.date_range(days[0], days[-1]))):
        same(readings_of(written).history, frame)
    assert season_of(frame.index) == len(week)
    same(readings_of(frame, absent="missing").history, frame.reindex(days))


def test_opening_hours_a_rare_sunday_and_a_long_break():
    hours = pd.date_range("2022-01-03", periods=24 * 70, freq="h")
    hours = hours[(hours.hour >= 9) & (hours.hour < np.where(hours.day_of_week < 5, 17, 13))]
    frame = wide(hours[(hours.day_of_week < 6) | (hours.day_of_year == 16)])
    same(readings_of(frame).history, frame)
    assert season_of(frame.index) == 8
    weekdays = wide(pd.bdate_range("2022-01-03", periods=200))
    found = readings_of(weekdays.drop(weekdays.index[50:65]))
    assert found.history.index.equals(weekdays.index) and found.absent_times == 15


@pytest.mark.parametrize("share", [0.06, 0.3, 0.8])
def test_many_absent_rows_raise_a_question_that_absent_answers(read, share):
    sold = np.random.default_rng(1).random((len(DAYS), 2)) < share
    sold[0] = sold[-1, 0] = True
    frame = wide().where(sold)
    with pytest.raises(InputError, match="Does an absent row mean zero"):
        read(long(frame))
    same(read(long(frame), absent="zero").history, frame.fillna(0))
    same(read(long(frame), absent="missing").history[["a"]], frame[["a"]])


def test_zeros_start_with_a_series_and_leave_an_empty_cell_missing(read):
    rows = pd.DataFrame({"t": [1, 2, 4, 3], "id": ["a", "a", "a", "b"], "y": [5, np.nan, 6, 7]})
    found = read(rows, series="id", absent="zero").history
    assert found.fillna(-1).to_dict("list") == {"a": [5, -1, 0, 6], "b": [-1, -1, 7, 0]}


def test_the_seasons_of_an_offer_can_be_joined():
    frame = wide(DAYS[:30].append(DAYS[100:120]))
    history = readings_of(frame, absent="closed").history
    same(history, frame.reset_index(drop=True))
    model = forecast.SampleFunction(lambda x, n, rng: np.full((n, 1), x.mean()), 50, 1)
    assert forecast.sample(model, history, 1, samples=2).values[0, 0, 0] == pytest.approx(frame["a"].mean())


def test_a_series_that_ended_long_ago_is_left_out_unless_most_have(read):
    frame = wide(names="abcd")
    frame.iloc[70:, 2] = frame.iloc[-5:, 1] = frame["d"] = np.nan
    found = read(frame)
    same(found.history, frame[["a", "b"]])
    assert found.left_out == {"c": "its last reading is on 2022-03-13", "d": "it has no readings"}
    frame.iloc[60:, 1] = np.nan
    assert list(read(frame).history) == ["a", "b", "c"]


def test_y_is_the_series_and_covariates_run_past_it(read):
    frame = wide(names=["y", "heat"]).assign(promo=DAYS.day % 9 == 0)
    frame.iloc[-7:, 0] = np.nan
    found = read(frame, covariates="all")
    same(found.history, frame[["y"]][:-7])
    same(pd.DataFrame(found.covariates), frame[["heat", "promo"]].astype(float))
    assert read(frame).notes == ["Columns not used: heat, promo."]
    assert list(read(wide(names="xyz")).history) == ["x", "y", "z"]


def test_a_flag_among_the_columns_raises_a_question(read):
    frame = wide(names=["sold", "heat"]).assign(promo=1 * (DAYS.day % 9 == 0))
    with pytest.raises(InputError, match=r"'promo' has only 0 and 1.* Set value"):
        read(frame)
    found = read(frame, value="sold", covariates=["Promo", "heat"])
    assert (list(found.history), list(found.covariates)) == (["sold"], ["Promo", "heat"])


def test_a_long_table_s_covariate_is_shared_or_each_series_own(read):
    rows = long(wide()).assign(price=lambda rows: 2 * rows["y"], day=lambda rows: rows["ds"].dt.day)
    found = read(pd.concat([rows, rows]), covariates="price,day", repeats="sum")
    same(found.history, 2 * wide())
    same(found.covariates["price"], 2 * wide())
    assert found.covariates["day"].tolist() == DAYS.day.tolist()


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_quotes_give_each_ticker_s_close(read, order):
    fields = {
        name: wide(names=["AAA", "7203.T"]) + k for k, name in enumerate(["Close", "High", "Low", "Open"])
    }
    quotes = pd.concat(fields, axis=1, names=["Price", "Ticker"])
    found = read(quotes.reorder_levels(order, axis=1), covariates="high")
    same(found.history, fields["Close"])
    same(found.covariates["High"], fields["High"])
    same(read(quotes.reorder_levels(order, axis=1), value="low").history, fields["Low"])
    same(
        read(quotes.xs("AAA", axis=1, level=1)).history, quotes["Close"][["AAA"]].set_axis(["Close"], axis=1)
    )
    same(read(quotes.stack(future_stack=True).reset_index()).history, fields["Close"].sort_index(axis=1))


def test_the_advice_on_numbered_stores_works(read):
    rows = long(wide(names=[1, 2])).rename(columns={"unique_id": "Store", "y": "sold"}).assign(heat=1.5)
    for options in ({}, {"repeats": "sum"}):
        with pytest.raises(InputError, match=r"Set series to 'Store', and set value .* 'sold', 'heat'"):
            read(rows, **options)
    same(read(rows, series="Store", value="sold").history, wide(names="12"))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Asia/Kolkata"])
def test_a_model_reads_the_local_clock_across_its_change(read, zone):
    frame = wide(pd.date_range("2022-10-29", periods=24 * 10, freq="h", tz=zone))
    naive, utc = frame.tz_localize(None), frame.tz_convert("UTC")
    for found in (
        read(frame),
        read(naive, time_zone=zone),
        read(naive[::-1], time_zone=zone),
        read(utc, time_zone=zone),
    ):
        same(found.history, frame)
        assert found.history.index.hour.equals(frame.index.hour)


def test_the_hour_that_a_clock_skips_has_no_reading(read):
    frame = wide(pd.date_range("2022-03-27", periods=6, freq="h"))
    with pytest.raises(InputError, match="02:00:00, which the clocks of Europe/Berlin skip"):
        read(frame, time_zone="Europe/Berlin")
    frame.iloc[2] = np.nan
    assert read(frame, time_zone="Europe/Berlin").history.index.hour.tolist() == [0, 1, 3, 4, 5]


def test_years_by_months_are_one_series(read):
    series = wide(pd.date_range("2019-01-01", periods=40, freq="MS"), ["monthly"])
    table = series["monthly"].set_axis([series.index.year, series.index.strftime("%b")]).unstack()
    same(read(table.rename_axis("year")).history, series)
    same(read(table.T.rename_axis("month")).history, series)


def test_a_frame_of_times_by_series_keeps_its_names_and_is_not_changed():
    frame = wide(names=[7, 8])
    assert_frame_equal(
        readings_of(frame, covariates={"heat": frame[7]}).history, wide(names=[7, 8]), check_freq=False
    )
    assert_frame_equal(frame, wide(names=[7, 8]))
    with pytest.raises(InputError, match="sheet says how to read a file"):
        readings_of(frame, sheet="2024")
