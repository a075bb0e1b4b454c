"""One series, saved in many ways, reads the same or is refused with the cause."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import jaxcomp as jc
from jaxcomp._data.reader import cells
from jaxcomp._support.options import as_flags

MONTHS = pd.date_range("1968-03-01", periods=26, freq="MS")
YEARS = 1968 + (2 + np.arange(26)) / 12
SALES = np.round(1200 + 150 * np.random.default_rng(0).normal(size=26), 1)


def text(date="%Y-%m-%d", sep=",", value=str, head=("month", "sales"), end="\n"):
    rows = [(f"{day:{date}}", value(y)) for day, y in zip(MONTHS, SALES, strict=True)]
    return "".join(sep.join(row) + end for row in [head, *rows] if row)


def read(content, **options):
    return jc.read(io.BytesIO(content.encode() if isinstance(content, str) else content), **options)


def continental(y):
    return f"{y:,.1f}".translate(str.maketrans(",.", ".,"))


def with_line(number, line, content=None):
    lines = (content or text()).splitlines()
    lines[number - 1] = line
    return "\n".join(lines)


SAME = {
    "plain": text(),
    "no header": text(head=()),
    "newest first": "month,sales\n" + "\n".join(text(head=()).splitlines()[::-1]),
    "byte-order mark, CRLF": "\ufeff" + text(end="\r\n"),
    "old Mac": text(end="\r"),
    "tabs": text(sep="\t"),
    "markdown": "| month | sales |\n|---|---|\n| " + text(sep=" | ", head=(), end=" |\n| ")[:-2],
    "aligned, commented": "# Sales\n# by month\n" + text("%b %Y", "    ", "{:,.1f}".format),
    "single spaces": text(sep=" "),
    "semicolons": text("%m/%Y", ";", continental),
    "thousands": text("%B %Y", value='"{:,.1f}"'.format),
    "currency": text(value="${}".format),
    "title": "Category: all\n\n" + text("%Y-%m"),
    "export details": "Exported,2024-01-05\nRows,26\n\n" + text(),
    "units row": text().replace("\n", "\n,(EUR)\n", 1),
    "total and footnote": text() + "Total,31000.5\n\nSource: made up, 1970\n",
    "two-digit years across 1969": text("%b-%y"),
    "day first, by the calendar": text("%d.%m.%Y"),
    "month first, by the calendar": text("%m/%d/%y"),
    "compact": text("%Y%m%d"),
    "year.month": text("%Y.%m"),
    "1968M03": text("%YM%m"),
    "long names": text('"%A, %B %d, %Y"'),
    "year and month columns": text("%Y,%b", head=("Year", "Month", "sales")),
    "pandas counter": pd.DataFrame({"month": MONTHS, "sales": SALES}).to_csv(),
    "reversed columns": pd.DataFrame({"sales": SALES, "month": MONTHS}).to_csv(index=False),
    "time along the header": pd.DataFrame([SALES], ["north"], MONTHS.strftime("%Y-%m")).to_csv(),
    "serial dates": pd.DataFrame(
        {"date": (MONTHS - pd.Timestamp("1899-12-30")).days, "sales": SALES}
    ).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAME)
def test_ways_of_saving_one_series(form):
    data = read(SAME[form])
    np.testing.assert_allclose(data.x, YEARS, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(data.y, SALES)


REFUSED = {
    "text value": (with_line(5, "1968-06-01,<1"), r"Line 5 has '<1'.*--missing '<1'"),
    "bad date": (with_line(5, "1968-13-41,7"), r"Line 5 has '1968-13-41'.*--date-format"),
    "bad first date": (with_line(2, "1968-O3-01,7"), "Line 2 has '1968-O3-01'"),
    "bad last date": (with_line(27, "1970-04-01p,7"), "Line 27 has '1970-04-01p'"),
    "bad first x": ("x,y\n#DIV/0!,1.5\n1,2\n2,3\n3,5\n", "Line 2 has '#DIV/0!'"),
    "no date": (with_line(5, ",7"), "Line 5 .* needs an x"),
    "unquoted thousands": (with_line(5, "1968-06-01,1,200.5"), "Line 5 has 3 cells"),
    "two decimal marks": (with_line(5, '1968-06-01,"7,5"'), "Line 5 .*--decimal"),
    "open quote": (with_line(5, '1968-06-01,"7'), "Line 5 .*quote"),
    "day or month": ("d,y\n03/04/2020,1\n05/04/2020,2\n06/04/2020,3\n", "Line 2 .*--dayfirst"),
    "both regular": (with_line(1, "d,y", text("%d/%m/%Y"))[:80], "--dayfirst or --monthfirst"),
    "days with no year": ("d,y\nJan 30,1\nJan 31,2\nFeb 01,3\nFeb 02,3\n", "--date-format"),
    "thousands or fraction": ("x;y\n1;1.234\n2;2.345\n3;1.100\n", "Line 2 .*--decimal"),
    "one number or two": ("sales\n12,5\n13,25\n11,0\n", "Line 2 .*--sep"),
    "gap in aligned text": ("x a b\n1 2 3\n2 4\n3 5 6\n", "Line 3 .*Write NA"),
    "long without --id": ("s,x,v\n" + "".join(f"{s},{i},1\n" for s in "ab" for i in "123"), "--id"),
    "no obvious x": ("a,b,c\n1,7,3\n9,2,4\n2,3,9\n4,8,1\n", "--x"),
    "error bars": ("x,a,b,err\n1,7,1,3\n2,2,1,4\n3,3,2,9\n", "--y-error"),
    "unknown dates": ("Monat,y2\nMärz 2020,1\nMai 2020,2\nJuni,3\nDez 2020,1\n", "März 2020"),
    "latin-1": (text(head=("Monat", "Größe")).encode("cp1252"), "Line 1 .*--encoding"),
    "only a counter": ("id,week,hits\n1,2020-01,\n2,2020-02,\n3,2020-03,\n", "--y"),
    "two currencies": ("x,y\n1,$5\n2,€6\n3,$7\n", "Line 3 .*second unit"),
    "25 o'clock": ("t,y\n2020-01-01 23:00,1\n2020-01-01 25:00,2\n", "Line 3 .*time of day"),
    "empty": ("", "empty"),
    "header only": ("x,y\n", "no rows"),
    "broken xlsx": (b"PK\3\4 and no more", "xlsx"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refusals_name_the_cause(form):
    content, message = REFUSED[form]
    with as_flags(), pytest.raises(ValueError, match=message):
        read(content)
    with pytest.raises(ValueError) as error:
        read(content)
    assert "--" not in str(error.value)
    for flag in re.findall(r"--(?!monthfirst)([a-z-]+)", message):
        assert flag.replace("-", "_") + "=" in str(error.value)


def test_flags_settle_refusals():
    assert np.isnan(read(REFUSED["text value"][0], missing="<1").y[3])
    assert read(REFUSED["day or month"][0], dayfirst=True).x.tolist() == [0, 2, 3]
    assert read(REFUSED["day or month"][0], dayfirst=False).labels.unit == "year"
    assert read(REFUSED["day or month"][0], date_format="%d/%m/%Y").x.tolist() == [0, 2, 3]
    assert read(REFUSED["thousands or fraction"][0], decimal=",").y.tolist() == [1234, 2345, 1100]
    assert read(REFUSED["one number or two"][0], sep="none").y.tolist() == [12.5, 13.25, 11]
    assert read(REFUSED["latin-1"][0], encoding="cp1252").labels.y == "Größe"
    assert read(REFUSED["error bars"][0], y="a", y_error="ERR").y_error.tolist() == [3, 4, 9]
    assert read(REFUSED["no obvious x"][0], x=["A", "b"]).x.shape == (4, 2)
    assert read(REFUSED["no obvious x"][0], x="row").y.shape == (3, 4)


@pytest.mark.parametrize("gap", ["", ".", "NA", "#N/A"])
def test_missing_values_are_counted(gap):
    data = read(with_line(5, f"1968-06-01,{gap}") + "\n,\n,\n")
    assert np.flatnonzero(np.isnan(data.y)).tolist() == [3]
    assert "1 value is missing." in data.notes


def test_a_code_for_missing_is_taken_as_such_unless_others_are_named():
    content = with_line(5, "1968-06-01,-99.99")
    data = read(content)
    assert np.isnan(data.y[3]) and any("line 5), taken as missing" in note for note in data.notes)
    assert read(content, missing="NA").y[3] == -99.99
    assert np.isnan(read(content, missing=-99.99).y[3])


def test_an_empty_line_in_a_single_column_keeps_its_place():
    data = read("level\n1.5\n\n2.5\n3.5\n")
    np.testing.assert_array_equal(data.y, [1.5, np.nan, 2.5, 3.5])


def test_weekly_day_first_dates_beside_a_row_counter():
    weeks = pd.date_range("2012-09-23", periods=30, freq="7D")
    data = read(
        "id,week,hits\n" + "".join(f"{i},{d:%d-%m-%y},{i % 7}\n" for i, d in enumerate(weeks))
    )
    assert data.labels.y == "hits" and list(data.labels.to_index(data.x)) == list(weeks)
    assert any("day first" in note for note in data.notes)


def test_wide_and_long_files_are_batches():
    wide = read("month,a,b\n2020-01,1,4\n2020-02,2,\n2020-03,3,6\n")
    np.testing.assert_array_equal(wide.y, [[1, 2, 3], [4, np.nan, 6]])
    long = read("Shop,x,y\n#1,2,20\nNA,1,5\n#1,1,10\n#1,3,30\nNA,4,6\n", id="shop")
    assert (wide.labels.ids, long.labels.ids) == (("a", "b"), ("#1", "NA"))
    np.testing.assert_array_equal(long.y, [[10, 20, 30], [5, 6, np.nan]])
    np.testing.assert_array_equal(long.x, [[1, 2, 3], [1, 4, 4]])


def test_ids_that_differ_only_in_spelling_are_refused_if_they_could_be_one_series():
    with pytest.raises(ValueError, match=r"'North' and 'north.'"):
        read("s,x,y\nNorth,1,1\nnorth.,2,1\n", id="s")
    data = read("s,x,y\nNorth,1,1\nnorth.,1,1\nSüd,1,1\nSu\u0308d,2,1\n", id="s")
    assert data.labels.ids == ("North", "north.", "Süd")


@pytest.mark.parametrize(
    "times",
    [
        ("1/31/2020 11:00 PM", "2/1/2020 12:00 AM", "2/1/2020 1:00 AM"),
        ("31.01.2020 23:00", "31.01.2020 24:00", "01.02.2020 01:00"),
        ("2020-01-31T23:00:00Z", "2020-02-01T00:00:00Z", "2020-02-01T01:00:00.000Z"),
        ("2020-01-31 23:00 UTC", "2020-02-01 01:00 +0100", "2020-01-31 20:00-05"),
    ],
)
def test_times_of_day(times):
    data = read("time,y\n" + "".join(f"{time},1\n" for time in times))
    assert data.x.tolist() == [0, 1, 2]
    assert data.labels.place(1).startswith("2020-02-01 00:00")


def test_seasons_are_not_years_and_months():
    data = read("season,goals\n2000-01,5\n2001-02,6\n2002-03,4\n")
    assert data.x.tolist() == [2000, 2001, 2002]


def test_a_year_by_month_table_is_one_series():
    names = pd.date_range("2000", periods=12, freq="MS").strftime("%b")
    data = read(pd.DataFrame(np.arange(24).reshape(2, 12), [1990, 1991], names).to_csv())
    np.testing.assert_allclose(data.x, 1990 + np.arange(24) / 12)
    np.testing.assert_array_equal(data.y, np.arange(24))


def test_spreadsheet_parquet_and_npy(tmp_path):
    frame = pd.DataFrame({"month": MONTHS, "sales": SALES})
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Cover", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    frame.set_index("month").to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "columns.npy", np.c_[YEARS, SALES])
    np.save(tmp_path / "rows.npy", np.array([YEARS, SALES]))
    for path in tmp_path.iterdir():
        data = jc.read(path)
        np.testing.assert_allclose([data.x, data.y], [YEARS, SALES], err_msg=path.name)
        assert data.labels.unit == "year"
    with pytest.raises(ValueError, match="'Cover', 'Data'"):
        jc.read(tmp_path / "a.xlsx", sheet="Other")


def test_files_past_the_limits_are_refused(monkeypatch):
    for rows in (200_001, 700_000):
        with pytest.raises(ValueError, match=f"{rows:,} rows.* 200,000 points.*id="):
            read("1,2\n" * rows)
    monkeypatch.setattr(cells, "MAX_CELLS", 40)
    with pytest.raises(ValueError, match="limit of 40 cells"):
        read(text())
    monkeypatch.setattr(cells, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match=r"limit of .* MB"):
        read(text())


def rows(*columns, head="d,y\n"):
    return head + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def dates_of(data):
    return list(data.labels.to_index(data.x))


def test_two_digit_years_in_a_given_format_have_their_century():
    np.testing.assert_allclose(read(text("%d|%m|%y"), date_format="%d|%m|%y", sep=",").x, YEARS)


def test_years_and_quarters():
    quarters = pd.period_range("1994Q2", periods=14, freq="Q")
    expected = list(quarters.to_timestamp())
    assert dates_of(read(rows(quarters.strftime("%Y-%q"), range(14)))) == expected
    for written, form in ("{}-0{}", "%Y-%q"), ("{}0{}", "%Y%q"):
        content = rows(map(written.format, quarters.year, quarters.quarter), range(14))
        with pytest.raises(ValueError, match=f"quarter or a month.*date_format='{form}'"):
            read(content)
        assert dates_of(read(content, date_format=form)) == expected


@pytest.mark.parametrize("form", ["%G%V", "%G-%V", "%G,%V"])
def test_years_and_weeks(form):
    weeks = pd.date_range("2020-08-03", periods=60, freq="7D")
    content = rows(weeks.strftime(form), range(60), head="year," * ("," in form) + "week,n\n")
    assert dates_of(read(content)) == list(weeks)
    if "," not in form:
        assert dates_of(read(content, date_format=form.replace("G", "Y"))) == list(weeks)


def test_one_thirteenth_month_does_not_make_weeks():
    with pytest.raises(ValueError, match="Line 5 has '196813'"):
        read(with_line(5, "196813,7", text("%Y%m")))


@pytest.mark.parametrize("others", [("1967", "1966", "1965"), ("1967-Q1", "1967-Q2", "1967-Q3")])
def test_mixed_frequencies_are_named(others):
    with pytest.raises(ValueError, match=r"mix (years|quarters) .* and months"):
        read(rows([*others, *MONTHS.strftime("%Y-%m")], range(29)))


def test_a_mistyped_year_is_refused():
    with pytest.raises(ValueError, match=r"Line 5 has '1986-06-01'.* far from"):
        read(with_line(5, "1986-06-01,7"))


@pytest.mark.parametrize("years", [(1900, 1900), (1900, 2069), (2069, 2069), (1900, 1901, 2069)])
def test_mistyped_years_do_not_hide_each_other(years):
    days = list(pd.date_range("1968-03-01", periods=40, freq="MS"))
    for place, year in enumerate(years, 3):
        days[place] = days[place].replace(year=year)
    with pytest.raises(ValueError, match=rf"has '{years[0]}-0.-01'.* far from"):
        read(rows([f"{day:%Y-%m-%d}" for day in days], range(40)))


def test_a_long_gap_or_a_few_far_doses_are_no_strays():
    days = MONTHS.union(MONTHS + pd.DateOffset(years=40))
    assert len(read(rows(days.strftime("%Y-%m-%d"), range(52))).y) == 52
    assert len(jc.read(pd.DataFrame({"x": [*range(30), 500, 600], "y": range(32)})).y) == 32


def test_copied_rows_count_once_and_repeated_measurements_twice():
    data = read(text() + text(head=()))
    np.testing.assert_array_equal(data.y, SALES)
    assert any("Left out 26" in note for note in data.notes)
    assert len(read("x,y\n1,5\n1,5\n2,6\n2,7\n").y) == 4


def test_a_year_beside_the_date_and_error_bars_are_not_series():
    assert read(rows(MONTHS.year, MONTHS.date, SALES, head="Year,Label,v\n")).labels.y == "v"
    data = read("t,mag,magerr\n1,7,3\n2,2,4\n3,3,9\n")
    assert data.y.tolist() == [7, 2, 3] and any("y_error='magerr'" in note for note in data.notes)


def test_rows_of_series_with_flags_or_without_values():
    content = "a,b\\time\t2011 \t2012 \t2013 \t2014\nI,0,A\t1 \t2 b\t3 \t4\nI,0,B\t5 \t6 b\t7 \t8\n"
    with pytest.raises(
        ValueError, match=r"Column 3 has '2 b' in row 'I,0,A'.*\['b', '2 b', '6 b'\]"
    ):
        read(content, missing="b")
    np.testing.assert_array_equal(read(content, missing=["2 b", "6 b"]).y[0], [1, np.nan, 3, 4])
    data = read("region,2015,2016,2017,2018\nnorth,1,2,3,4\nsouth,,,,\neast,2,3,4,5\n")
    assert data.labels.ids == ("north", "south", "east")
    assert any("no values: 'south'" in note for note in data.notes)


def test_aligned_text_with_remarks():
    lines = [f"  {day:%Y  %m}  {y}  5.0" for day, y in zip(MONTHS, SALES, strict=True)]
    data = read("\n".join(["  yyyy  mm  tmax  rain", *lines]) + "*  Provisional\n", y="tmax")
    np.testing.assert_allclose([data.x, data.y], [YEARS, SALES])


def test_styled_empty_cells_and_hidden_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"x": [1, 2, 3], "y": 0}).to_excel(book, sheet_name="Cache", index=False)
        pd.DataFrame({"x": range(400), "y": 2.5}).to_excel(book, sheet_name="Data", index=False)
        book.sheets["Cache"].sheet_state = "veryHidden"
        book.sheets["Data"]["XFD5000"].number_format = "0.00"
    assert jc.read(tmp_path / "a.xlsx").y.tolist() == [2.5] * 400
    assert jc.read(tmp_path / "a.xlsx", sheet="cache").y.tolist() == [0] * 3


def test_a_large_file_of_few_lines():
    wide = pd.DataFrame(np.arange(30_000).reshape(30, -1) + 0.5, pd.Index(range(30), name="t"))
    np.testing.assert_array_equal(read(wide.add_prefix("s").to_csv()).y, wide.T)


LONG = pd.DataFrame(
    {
        "shop": np.repeat([f"1.{i}" for i in range(1, 21)], 250),
        "day": np.tile(pd.date_range("2020-01-01", periods=250).strftime("%F"), 20),
        "sold": np.random.default_rng(0).normal(size=5000),
    }
)


@pytest.mark.parametrize("middle", [None, "", ",,", "# a comment", "shop,day,sold"])
def test_a_long_file_is_read_by_pandas_if_it_is_clean(middle, monkeypatch):
    lines = LONG.to_csv(index=False).splitlines()
    lines[2000:2000] = [] if middle is None else [middle]
    if middle is None:
        monkeypatch.setattr(
            cells, "_split", lambda text, sep, split=cells._split: split(text[:300], sep)
        )
    data = read("\r\n".join(["Sales", "", *lines, "", "Source: made up"]), id="shop")
    assert data.labels.ids == tuple(LONG["shop"].unique())
    np.testing.assert_array_equal(data.y.ravel(), LONG["sold"])


@pytest.mark.parametrize("line", ["1.9,2020-01-01,<1", "1.9,2020-13-01,1", "1.9,2020-01-01,1,2"])
def test_errors_in_a_long_file_give_the_line(line):
    with pytest.raises(ValueError, match="Line 2100 has"):
        read(with_line(2100, line, LONG.to_csv(index=False)), id="shop")


@pytest.mark.parametrize("years", [2, 200])
def test_months_with_no_leading_zero_are_not_decimals(years):
    months = [f"{1900 + i // 12}.{i % 12 + 1},{i}\n" for i in range(12 * years)]
    with pytest.raises(ValueError, match=re.escape("date_format='%Y.%m'")):
        read("date,v\n" + "".join(months))
    data = read("date,v\n" + "".join(months), date_format="%Y.%m")
    assert data.y.tolist() == list(range(12 * years)) and len(set(data.x.ravel())) == 12 * years
    with pytest.raises(ValueError, match=r"Write months as 2015-01\.$"):
        read("date,v\n" + "".join(months).replace(".10,", ".1,"))


def test_decimal_commas_that_start_like_row_numbers():
    content = "temp\n0,5\n1,3\n2,7\n2,1\n"
    with pytest.raises(ValueError, match="under a single heading"):
        read(content)
    assert read(content, sep="none").y.tolist() == [0.5, 1.3, 2.7, 2.1]


def test_a_trailing_minus_is_a_sign():
    assert read("x,y\n1,8.3-\n2,4.1\n3,2-\n").y.tolist() == [-8.3, 4.1, -2]
