"""Files as people save them give the clean file's result, or a message with the column, row and parameter."""

import itertools
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from advbook.core.errors import InputError
from advbook.data.parsing import grids
from advbook.data.series import read_series
from advbook.data.tables import read_table
from advbook.tabular.schema.drafting import draft

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {"Zürich": RNG.normal(1500, 900, 40).round(2), "b": RNG.integers(-5, 3000, 40).astype(float)},
    pd.date_range("2020-04-25", periods=40, name="time", unit="us"),
).rename_axis(columns="series")


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def text(frame=CLEAN, sep=",", date="%Y-%m-%d", number=repr):
    return frame.map(number).to_csv(sep=sep, date_format=date, index_label="Date", lineterminator="\n")


def same(found, expected=CLEAN):
    assert_frame_equal(found, expected, check_exact=True, check_freq=False)


def german(x):
    return f"{x:,.2f}".translate(str.maketrans(",.", ".,"))


NUMBERS = [repr, german, "{:,.2f}".format, lambda x: repr(x).replace(".", ",")]
TITLES = ["", "Sales\n\n", "Sales, by shop\nExported: 2021-03-04\n\n", "sep=;\n"]


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("sep", ",;\t|")
def test_every_delimiter_with_every_notation_and_title(file, sep, columns):
    frame = CLEAN.iloc[:, :columns]
    for number, title in itertools.product(NUMBERS, TITLES):
        same(read_series(file(title + text(frame, sep, number=number))), frame)


@pytest.mark.parametrize(
    "number",
    [
        lambda x: f"{x:,.2f}".replace(",", "'"),
        lambda x: german(x).replace(".", "\u00a0") + " €",
        lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
        lambda x: f" {x:.8E} ".replace("-", "−", x < 0),
        lambda x: f"{abs(x)}" + "-" * (x < 0),
    ],
)
def test_other_spellings_of_numbers(file, number):
    same(read_series(file(text(sep=";", number=number))))


@pytest.mark.parametrize(
    "date",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d.%m.%y",
        "%m/%d/%y",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%a, %d %b %Y",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%d.%m.%Y %H:%M",
    ],
)
def test_other_spellings_of_dates(file, date):
    same(read_series(file(text(date=date))))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_encodings_and_line_ends(file, encoding, end):
    same(read_series(file(text().replace("\n", end).encode(encoding))))


def test_another_code_page_is_named(file):
    path = file(text().replace("Zürich", "Москва").encode("cp1251"))
    assert list(read_series(path, encoding="cp1251")) == ["Москва", "b"]
    with pytest.raises(InputError, match="set encoding"):
        read_series(path, encoding="no such page")


def test_padding_empty_rows_and_newest_first_change_nothing_and_are_noted(file):
    rows = text(CLEAN[::-1]).splitlines()[1:]
    rows = [f"{row},ok,\0" for row in rows]
    lines = ["Sales,,,", " DATE , Zürich ,b,remark,", *rows[:5], ",,,", "  ", *rows[5:], "", ""]
    found = read_series(file("\n".join(lines)), time="date")
    same(found)
    assert [note.split(":")[-1] for note in found.attrs["notes"]] == [" Sales", " 2.", " remark."]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("shape", ["wide", "long"])
def test_each_format_and_shape_with_a_ragged_start_and_a_gap(tmp_path, suffix, shape):
    expected = CLEAN.copy()
    expected.iloc[:30, 0] = expected.iloc[33, 1] = np.nan
    table = expected.rename_axis(columns=None)
    if shape == "long":
        table = table.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")
        table, expected = table.dropna().assign(price=1.5).sample(frac=1, random_state=0), expected
    getattr(table, f"to_{suffix}".replace("xlsx", "excel"))(tmp_path / f"data.{suffix}")
    same(read_series(tmp_path / f"data.{suffix}"), expected)


def test_step_numbers_names_that_look_like_numbers_and_several_key_columns(file):
    path = file("step,shop,item,sold\n2,007,NA,5\n1,007,NA,4\n1,7,NA,NA\n")
    found = read_series(path, series="shop, item")
    assert found.fillna(-1).to_dict() == {"007 / NA": {1: 4, 2: 5}, "7 / NA": {1: -1, 2: -1}}


@pytest.mark.parametrize(
    ("rows", "times"),
    [
        ("date,a\n43831.5,1\n43832,2", ["2020-01-01 12:00", "2020-01-02"]),
        ("timestamp,a\n1577836800,1\n1577840400,2", ["2020-01-01", "2020-01-01 01:00"]),
        ("date,time,a\n13/01/2020,23:30,1\n14/01/2020,00:00,2", ["2020-01-13 23:30", "2020-01-14"]),
        ("t,a\n2020-10-25T02:00+02:00,1\n2020-10-25T02:00+01:00,2", ["2020-10-25", "2020-10-25 01:00"]),
        ("q,a\n2020Q4,1\n2021-Q1,2", ["2020-10-01", "2021-01-01"]),
        (
            "Time (CET),a\n13.01.2023 23:00 - 14.01.2023 00:00,1\n14.01.2023 00:00 - 14.01.2023 01:00,2",
            ["2023-01-13 23:00", "2023-01-14"],
        ),
        ("w,a\n2020-01-06/2020-01-12,1\n2020-01-13/2020-01-19,2", ["2020-01-06", "2020-01-13"]),
        ("Year,Month,a\n2020,12,1\n2021,1,2", ["2020-12-01", "2021-01-01"]),
        ("month,year,a\nDec,2020,1\nJan,2021,2", ["2020-12-01", "2021-01-01"]),
        ("m,a\nDec-20,1\nJan-21,2", ["2020-12-01", "2021-01-01"]),
        ("m,a\n2020-12,1\n2021-01,2", ["2020-12-01", "2021-01-01"]),
    ],
)
def test_other_kinds_of_time(file, rows, times):
    assert read_series(file(rows))["a"].to_dict() == dict(zip(map(pd.Timestamp, times), [1, 2], strict=True))


@pytest.mark.parametrize(
    ("rows", "message", "option", "settled"),
    [
        (
            "date,a\n01/02/2020,1\n02/01/2020,2",
            "'date' has '01/02/2020' in row 2, .* Set date_format",
            {"date_format": "%d/%m/%Y"},
            [2, 1],
        ),
        ("t;a\n1;1.234\n2;900", "'a' has '1.234' in row 2, .* Set decimal", {"decimal": ","}, [1234, 900]),
        (
            "t\ta\n1\t1,234\n2\t900",
            "'a' has '1,234' in row 2, .* Set decimal",
            {"decimal": ","},
            [1.234, 900],
        ),
        (
            "Title\nt,a\n1,2\n\n1,3\n2,\n2,",
            "'t' has '1' in row 3 and again in row 5. Set repeats",
            {"repeats": "sum"},
            [5, -1],
        ),
        ("when,a\n1,2\n2,3", "Set time to the column", {"time": "WHEN"}, [2, 3]),
        ("t,unique_id,u,v\n1,a,2,3", "Set value to the one column", {"value": "v"}, [3]),
    ],
)
def test_what_is_ambiguous_names_the_parameter_that_settles_it(file, rows, message, option, settled):
    with pytest.raises(InputError, match=message):
        read_series(file(rows))
    assert read_series(file(rows), **option)["a"].fillna(-1).tolist() == settled


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("date,a\n2020-01-01,1\nTotal,1", "'date' has 'Total' in row 3"),
        ("date,a\n2020-01-01,1\n,1", "'date' is empty in row 3"),
        ("date,a\n13/01/2020,1\n01/14/2020,1", "'date' has .* in row [23], which is not a date"),
        ("date,a\n2020-01-01T01:00Z,1\n2020-01-01T02:00,1", "in row 3, with no time zone"),
        ("t,a\n1,2\n2,about 3", "'a' has 'about 3' in row 3"),
        ("t;a\n1;2.5\n2;3,5\n3;1.5", "'a' has '3,5' in row 3"),
        ("t,a\n1,5%\n2,0.05", "'0.05' in row 3, while other rows are in %"),
        (text() + "2021-01-01,1,234.5,6", "Row 42 .* has '6' in column 4"),
        ('t,a\n1,"2\n2,3\n', "quotation mark"),
        ("x,2020-01-01,1\nx,2020-01-02,2", "Row 1 .* looks like data"),
        ("t,unique_id,y\n1,North,1\n2,north,2", "'North' in row 2 and 'north' in row 3"),
        ("t,a,a\n1,2,3", "two columns named 'a'"),
        ("t,a\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_row_that_cannot_be_read_stops_the_reader(file, rows, message):
    with pytest.raises(InputError, match=message):
        read_series(file(rows))


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.csv"])
def test_a_file_of_another_kind_is_refused(file, name):
    with pytest.raises(InputError, match=name):
        read_table(file(bytes(range(256)) * 9, name))


def test_a_table_keeps_types_names_and_row_numbers(file):
    rows = "Loans\nn,x,flag,land,zip,kids\n9007199254740993,0.1,TRUE,NA,01067,1\n\n2,n/a,false,DE,10115,3+\n"
    assert read_table(file(rows)).fillna({"x": -1}).to_dict("index") == {
        3: {"n": 9007199254740993, "x": 0.1, "flag": True, "land": "NA", "zip": "01067", "kids": "1"},
        5: {"n": 2, "x": -1, "flag": False, "land": "DE", "zip": "10115", "kids": "3+"},
    }


def test_one_word_among_many_numbers_is_a_fault_unless_the_column_is_text(file):
    path = file(text() + "2021-01-01,pending,1")
    with pytest.raises(InputError, match="'Zürich' has 'pending' in row 42"):
        read_table(path)
    assert read_table(path, text=["zürich"]).at[42, "Zürich"] == "pending"


def test_a_database_s_decimals_are_numbers(tmp_path):
    pd.DataFrame({"price": [Decimal("1.25"), None]}).to_parquet(tmp_path / "data.parquet")
    assert read_table(tmp_path / "data.parquet")["price"].dtype == float


def test_floats_are_read_to_the_last_bit(file):
    frame = pd.DataFrame(
        RNG.normal(size=(200, 2)) * 10.0 ** RNG.integers(-30, 30, (200, 2)), columns=["a", "b"]
    )
    assert (read_table(file(frame.to_csv(index=False))).to_numpy() == frame.to_numpy()).all()


def test_a_workbook_with_a_cover_a_title_and_a_second_table(tmp_path):
    def save(*sheets):
        with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
            pd.DataFrame(["Read me"]).to_excel(writer, sheet_name="Cover", index=False, header=False)
            for name in sheets:
                CLEAN.rename_axis(columns=None).to_excel(writer, sheet_name=name, startrow=3, startcol=1)
                writer.sheets[name]["A1"] = "Sales"
        return tmp_path / "data.xlsx"

    same(read_series(save("2020"), decimal=","))
    with pytest.raises(InputError, match="Set sheet to one of 'Cover', '2020', 'Plan'"):
        read_series(save("2020", "Plan"))
    same(read_series(save("2020", "Plan"), sheet="plan"))


def test_what_is_past_a_limit_is_refused(file, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(InputError, match="last used cell, XFD1048576"):
        read_table(tmp_path / "stray.xlsx")
    monkeypatch.setattr(grids, "MAX_CELLS", 100)
    CLEAN.to_parquet(tmp_path / "data.parquet")
    for path in (file(text()), tmp_path / "data.parquet"):
        with pytest.raises(InputError, match="more than 100 cells"):
            read_table(path)
    with pytest.raises(InputError, match="more than 100 times by series"):
        read_series(file("t,unique_id,y\n" + "".join(f"{k},s{k},1\n" for k in range(11))))
    monkeypatch.setattr(grids, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="more than 100 bytes"):
        read_table(file(text()))


def test_references_among_plain_digits_are_text_but_slips_and_units_are_errors(tmp_path):
    def read(odd):
        cells = [odd(k) or str(1000 + 7 * k) for k in range(100)]
        pd.DataFrame({"ticket": cells, "fare": np.arange(100) / 8}).to_csv(tmp_path / "rows.csv", index=False)
        return read_table(tmp_path / "rows.csv")

    table = read(lambda k: f"PC {k}17" * (k % 4 == 0))
    assert table["ticket"].tolist()[:2] == ["PC 017", "1007"]
    assert "like an identifier" in draft(table).left_out["ticket"]
    for odd in (lambda k: f"{k}O5" * (k in (11, 12)), lambda k: f"{k}0 kg" * (k % 4 == 1)):
        with pytest.raises(InputError, match="not a number"):
            read(odd)


def test_padding_is_kept_on_request_and_a_quoted_cell_stays_whole(tmp_path):
    (tmp_path / "rows.csv").write_text('age, job\n31, cook  \n42, "clerk, senior"\n53,\n')
    table = read_table(tmp_path / "rows.csv", text=["job"], padded=True)
    assert table["age"].tolist() == [31, 42, 53]
    assert table["job"].fillna("gap").tolist() == [" cook  ", "clerk, senior", "gap"]


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        ("d_1,d_2,d_3,d_4", [1, 2, 3, 4]),
        ("2018,2019,2020,2021", [2018, 2019, 2020, 2021]),
        ("1990 [YR1990],2000 [YR2000],2005 [YR2005],2010 [YR2010]", [1990, 2000, 2005, 2010]),
        ("1/30/20,1/31/20,2/1/20,2/2/20", pd.date_range("2020-01-30", periods=4)),
        ("Nov-20,Dec-20,Jan-21,Feb-21", pd.date_range("2020-11-01", periods=4, freq="MS")),
        ("2020M11,2020M12,2021M01,2021M02", pd.date_range("2020-11-01", periods=4, freq="MS")),
    ],
)
def test_times_across_the_top(file, labels, times):
    expected = pd.DataFrame({"Peru": [1, 2, np.nan, 4], "Chad": [5, 6, 7, 8]}, times).fillna(-1).to_dict()
    for header, code in (("country,", ""), (",", ""), ("Source: a bank\n\ncountry,unit,", "kg,")):
        path = file(f"{header}{labels}\nPeru,{code}1,2,..,4\nChad,{code}5,6,7,8\n")
        assert read_series(path).fillna(-1).to_dict() == expected
    assert read_series(path, series="unit", repeats="sum")["kg"].tolist() == [6, 8, 7, 12]


def test_series_that_are_numbered_are_not_times(file):
    for header in ("date,2019,2020,2021", "t,1,2,3", ",0,1,2", "day,x1,x2,x3"):
        assert read_series(file(f"{header}\n1,5,9,2\n2,4,7,6\n")).to_numpy().tolist() == [
            [5, 9, 2],
            [4, 7, 6],
        ]


def test_without_times_the_rows_are_the_steps(file):
    assert read_series(file("a,b\n5,1\n3,7\n4,2\n"))["b"].to_dict() == {1: 1, 2: 7, 3: 2}
    assert read_series(file("a\n1\n2\n\n4\n"))["a"].to_dict() == {1: 1, 2: 2, 4: 4}
    found = read_series(file("unique_id,y\na,5\na,3\nb,4\nb,1\n"), time="rows")
    assert found.to_dict() == {"a": {1: 5, 2: 3}, "b": {1: 4, 2: 1}}


def test_the_advice_on_a_column_of_hours_works(file):
    path = file(
        "date,hour,a\n" + "".join(f"2020-01-0{1 + k // 24},{1 + k % 24},{k / 2}\n" for k in range(96))
    )
    with pytest.raises(InputError, match="Set time to 'date,hour'"):
        read_series(path)
    assert read_series(path, time="date,hour").index.equals(
        pd.date_range("2020-01-01 01:00", periods=96, freq="h")
    )


def test_a_workbook_with_two_headers(tmp_path):
    pd.concat({"Close": CLEAN, "Volume": CLEAN * 0}, axis=1).to_excel(tmp_path / "data.xlsx")
    with pytest.raises(InputError, match=r"Set value .* 'Close', 'Volume'"):
        read_series(tmp_path / "data.xlsx")
    same(read_series(tmp_path / "data.xlsx", value="close"))


def test_a_spreadsheet_s_errors_are_missing_numbers(file):
    assert read_table(file("n,x\n1,#DIV/0!\n2,#VALUE!\n3,2.5\n"))["x"].fillna(-1).tolist() == [-1, -1, 2.5]


def test_a_formula_needs_a_stored_value_in_the_sheet_that_is_read(tmp_path):
    book = openpyxl.Workbook()
    for sheet, last in ((book.active, 6), (book.create_sheet("Plan"), "=B2*2")):
        for row in (["t", "a"], [1, 3], [2, last]):
            sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    assert read_series(tmp_path / "data.xlsx", sheet="Sheet")["a"].tolist() == [3, 6]
    with pytest.raises(InputError, match=r"Cell B3 .* formula with no stored value"):
        read_table(tmp_path / "data.xlsx", sheet="Plan")

    def with_result(stored):
        with (
            zipfile.ZipFile(tmp_path / "data.xlsx") as old,
            zipfile.ZipFile(tmp_path / "new.xlsx", "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % stored, old.read(name)))
        return read_series(tmp_path / "new.xlsx", sheet="Plan")["a"].tolist()

    assert with_result(6) == [3, 6]
    with pytest.raises(InputError, match="no stored value"):
        with_result(0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "UTF8", "utf-16", "latin1"])
def test_a_named_encoding(file, encoding):
    same(read_series(file(text().encode(encoding)), encoding=encoding))


@pytest.mark.parametrize("name", ["Zürich", "Москва", "あい", "€ sold"])
def test_one_bad_byte_does_not_garble_utf_8(file, name):
    for remark in (b"caf\xe9", b"caf\xe9s"):
        path = file(f"t,{name},remark\n1,2,ok\n2,3,".encode() + remark)
        with pytest.raises(InputError, match=r"[sS]et encoding"):
            read_series(path)
    with pytest.raises(InputError, match=r"Line 3 .* not text in utf-8"):
        read_series(path, encoding="utf-8")


def test_windows_text_is_not_taken_for_garbled(file):
    names = ["„groß“", "SÃO PAULO", "«\xa0café\xa0»", "Ärger €"]
    assert read_table(file("\n".join(["name,n", *(f"{x},1" for x in names)]).encode("cp1252")))["name"].str[
        1
    ].tolist() == ["g", "Ã", " ", "r"]


def test_a_format_that_is_not_read_is_named(file):
    with pytest.raises(InputError, match=r"format is not read.* CSV"):
        read_table(file("@relation loans\n@data\n1,2\n", "loans.arff"))
