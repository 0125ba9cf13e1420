"""Each spelling of a date, a time or a number is read as its plain form, in training and in new rows."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from svmcli.data.batches import build_batch
from svmcli.data.dataset import build_dataset
from svmcli.errors import DataError
from svmcli.options import ReadOptions

DAY_FORMATS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%-m/%-d/%y", "%d.%m.%y", "%d. %m. %Y", "%Y.%m.%d"),
    *("%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %-d, %Y", "%d%b%Y", "%d%b%y", "%Y-%b-%d", "%b. %d, %Y"),
    *("%A, %B %d, %Y", "%a %d/%m/%Y", "%-dth of %B %Y", "%Y年%m月%d日", "%Y_%m_%d", "%Y-%m-%dZ"),
]
SECOND_FORMATS = [
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%-m/%-d/%Y, %-I:%M:%S\u202f%p", "%Y-%m-%d %I:%M:%S%p"),
    *("%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%S.000000000Z", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%SZ"),
    *("%a %b %d %H:%M:%S UTC %Y", "%d/%b/%Y:%H:%M:%S +0000", "%d%b%Y:%H:%M:%S", "%B %d, %Y at %I:%M:%S %p"),
    *("%Y-%m-%d %H:%M:%S +0000 UTC", "%Y-%m-%d %H:%M:%S,000", "%H:%M:%S %d.%m.%Y", "%Y:%m:%d %H:%M:%S"),
    *("%d-%b-%y %I.%M.%S.000000 %p", "%Y-%m-%d-%H.%M.%S", "%Y-%m-%d_%H-%M-%S", "%d/%m/%Y %Hh%M.%S"),
]
MONTH_FORMATS = ["%b-%y", "%m/%Y", "%B %Y", "%Y-%m", "%Y/%m", "%b %Y", "%YM%m", "%Y %b", "%m.%Y", "%b%Y"]
NUMBER_SPELLINGS = {
    "percent": lambda v: f"{v:.2f}%",
    "dollars": lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}",
    "sign after currency": lambda v: f"A${v:,.2f}",
    "accounting": lambda v: f"$ ({-v:,.2f})" if v < 0 else f"$ {v:,.2f}" if v else "$ -",
    "parentheses": lambda v: f"(£{-v:.2f})" if v < 0 else f"£{v:.2f}",
    "euros": lambda v: f"{v:,.2f}\xa0€".translate(str.maketrans(".,", ",.")),
    "spaces": lambda v: f"{v:,.2f}".translate(str.maketrans(".,", ",\u202f")),
    "francs": lambda v: f"CHF {v:,.2f}".replace(",", "’"),
    "thousands": lambda v: f"{v:,.2f}",
    "unicode minus": lambda v: f"{v:.2f}".replace("-", "−"),
    "trailing minus": lambda v: f"{abs(v):.2f}{'-' * (v < 0)}",
    "full width": lambda v: f"{v:.2f}".translate({code: code + 0xFEE0 for code in range(45, 58)}),
    "ringgit": lambda v: f"RM{v:,.2f}",
    "direction marks": lambda v: f"\u202a{v:.2f}\u202c",
    "unit": lambda v: f"{v:.2f} kg",
}


def make_csv(cells, separator=","):
    return f"v{separator}y\n" + "".join(f'"{c}"{separator}{"ab"[row % 2]}\n' for row, c in enumerate(cells))


def to_seconds(*dates):
    return [pd.Timestamp(value).timestamp() for value in dates]


@pytest.fixture(scope="module")
def read_new_cells(read_batches):
    def read_new_cells(cells, schema, separator=",", **options):
        batches, _ = read_batches(make_csv(cells, separator), schema, ReadOptions(**options))
        return np.concatenate([batch.x[:, 0] for batch in batches]).tolist()

    return read_new_cells


@pytest.mark.parametrize("spelling", DAY_FORMATS + SECOND_FORMATS)
@settings(max_examples=2)
@given(dates=st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2035, 1, 1)), min_size=2, max_size=6))
def test_date_spelling(load_text, read_new_cells, spelling, dates):
    dates = [datetime(2024, 8, 18, 19, 25), datetime(1999, 3, 4, 0, 5), *dates]
    dates = [
        d.replace(microsecond=0) if "%S" in spelling else datetime(d.year, d.month, d.day) for d in dates
    ]
    cells, expected = [d.strftime(spelling) for d in dates], to_seconds(*dates)
    dataset = load_text(make_csv(cells))
    assert dataset.x[:, 0].tolist() == expected
    # Alone, the second date would be ambiguous.
    assert read_new_cells([cells[1], dates[0].isoformat()], dataset.schema) == [expected[1], expected[0]]


@pytest.mark.parametrize("spelling", MONTH_FORMATS)
def test_month_spelling(load_text, read_new_cells, spelling):
    months = pd.date_range("2009-01-01", periods=22, freq="MS")
    dataset = load_text(make_csv(months.strftime(spelling)))
    assert dataset.x[:, 0].tolist() == to_seconds(*months)
    assert read_new_cells([months[9].strftime(spelling)], dataset.schema) == to_seconds("2009-10-01")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2009-10", "2010-11"], ["2009", "2010"]),
        (["1999/00", "FY2012-13", "2013-2014"], ["1999", "2012", "2013"]),
        (["2024Q1", "Q3 2024", "2024-Q4"], ["2024-01", "2024-07", "2024-10"]),
        (["2024-W05", "2025-W01"], ["2024-01-29", "2024-12-30"]),
        (["18-Aug-35", "01-Jan-68", "02-Feb-99"], ["1935-08-18", "1968-01-01", "1999-02-02"]),
        (["2024-03-31 14:30:00.1234567", "9999-12-31"], ["2024-03-31 14:30:00.123456", "9999-12-31"]),
        (["18/08/2024 7 PM EST", "19/08/2024 10:00 +05:30"], ["2024-08-19 00:00", "2024-08-19 04:30"]),
        (["18.08.2024 19.25", "2024-08-19T02:00+02:00[Europe/Paris]"], ["2024-08-18 19:25", "2024-08-19"]),
        (["18/08/2024", "2024-03-04", "Sept 5, 2024"], ["2024-08-18", "2024-03-04", "2024-09-05"]),
    ],
)
def test_special_dates(load_text, read_new_cells, cells, expected):
    dataset = load_text(make_csv(cells))
    assert_allclose(dataset.x[:, 0], to_seconds(*expected), rtol=0, atol=1e-6)
    assert read_new_cells(cells[:1], dataset.schema) == dataset.x[:1, 0].tolist()


def test_dates_written_as_integers(load_text, read_new_cells):
    days = pd.date_range("2024-01-25", periods=12)
    for spelling, options in ("%Y%m%d", {}), ("%d%m%Y", {"date_format": "%d%m%Y"}):
        dataset = load_text(make_csv(days.strftime(spelling)), **options)
        assert dataset.x[:, 0].tolist() == to_seconds(*days)
        assert read_new_cells([days[8].strftime(spelling)], dataset.schema) == to_seconds(days[8])


def test_order_comes_from_any_cell(load_text):
    dataset = load_text(make_csv(["01/02/2024", "03/02/2024"] * 3000 + ["02/13/2024"]))
    assert dataset.x[:2, 0].tolist() == to_seconds("2024-01-02", "2024-03-02")


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2024", "03/02/2024"],
        ["01.02.24 10:00", "03.02.24 11:00"],
        [f"24-08-{day}" for day in range(13, 29)],
        [f"Aug-{day:02}" for day in range(1, 32)],
    ],
)
def test_ambiguous_dates_name_the_option(load_text, cells):
    with pytest.raises(DataError, match="ambiguous.*date_format="):
        load_text(make_csv(cells))


def test_new_dates_in_another_format(load_text, read_new_cells):
    day_first, iso = (
        load_text(make_csv([cell, "2024-01-01"])).schema for cell in ("18/08/2024", "2024-08-18")
    )
    assert read_new_cells(["Mar 4, 2024", "4.3.24"], day_first) == to_seconds("2024-03-04") * 2
    assert read_new_cells(["03/04/2024", "03/14/2024"], iso) == to_seconds("2024-03-04", "2024-03-14")
    for schema, cells in (day_first, ["03/04/2024", "03/14/2024"]), (iso, ["03/04/2024"]):
        with pytest.raises(DataError, match="date_format='%m/%d/%Y'"):
            read_new_cells(cells, schema)
        assert read_new_cells(cells, schema, date_format="%m/%d/%Y")[:1] == to_seconds("2024-03-04")


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["07:25 PM", "12:10 am", "12 p.m."], [19 + 25 / 60, 1 / 6, 12]),
        (["20:00:00+02:00", "01:00:00+02:00", "09:30Z"], [18, -1, 9.5]),
        (["120:30:00", "2 days 01:00:00"], [120.5, 49]),
        (["1:30.0", "4:30.0", "3:00"], [0.025, 0.075, 0.05]),
    ],
)
def test_time_spelling(load_text, cells, hours):
    assert_allclose(load_text(make_csv(cells)).x[:, 0], np.multiply(hours, 3600))


@pytest.mark.parametrize("spelling", NUMBER_SPELLINGS)
@settings(max_examples=5)
@given(cents=st.lists(st.integers(-(10**10), 10**10), max_size=6), separator=st.sampled_from(",;\t"))
def test_number_spelling(load_text, read_new_cells, spelling, cents, separator):
    values = [1172.06, -1234.0, 0, *(value / 100 for value in cents)]
    cells = list(map(NUMBER_SPELLINGS[spelling], values))
    dataset = load_text(make_csv(cells, separator))
    assert_allclose(dataset.x[:, 0], values, rtol=1e-14)
    assert read_new_cells(cells[1:2], dataset.schema, separator) == [-1234]
    from_frame = build_dataset(pd.DataFrame({"v": cells}), None, None, "unsupervised")
    assert_array_equal(from_frame.x, dataset.x)


def test_column_keeps_its_own_decimal_mark(load_text, read_batches):
    dataset = load_text('v,u,y\n"1.234,5",0.5,a\n"2,25",0.25,b\n')
    assert dataset.x.tolist() == [[1234.5, 0.5], [2.25, 0.25]]
    assert read_batches("v,u\n1.200,1.200\n", dataset.schema)[0][0].x.tolist() == [[1200, 1.2]]


@pytest.mark.parametrize("placeholder", ["NULL", "?", "null", "None", "-", ".", "n.a.", "\\N"])
def test_placeholder_is_missing_except_among_text(load_text, read_new_cells, placeholder):
    for cells in (["4,332", "950"], ["18/08/2024", "19/08/2024"], ["7:25 PM", "8:00 AM"]):
        dataset = load_text(make_csv([placeholder] * 3 + cells))
        assert np.isnan(dataset.x[:, 0]).tolist() == [True] * 3 + [False] * 2
        assert np.isnan(read_new_cells([placeholder], dataset.schema)).all()
    assert placeholder in load_text(make_csv([placeholder, "p", "q"])).schema.features[0].categories


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [("$2", "€3", "unit"), ("2%", "0.03", "fractions"), ("2", "3%", "not a number"), ("2 kg", "3 g", "unit")],
)
def test_new_rows_in_another_unit_raise(load_text, read_new_cells, training, new, expected):
    schema = load_text(make_csv([training, training.replace("2", "5")])).schema
    assert read_new_cells(["3"], schema) == [3]
    with pytest.raises(DataError, match=expected):
        read_new_cells([new], schema)


@pytest.mark.parametrize(
    "labels",
    [
        ["1Story", "1.5Fin", "SLvl", "2Story", "2.5Unf", "1Story"],
        ["1Story", "2Story"],
        ["2WD", "4WD"],
        ["1B", "2B", "3B", "SS"],
        ["2", "3", "4", "5more"],
        ["< 1 year", "1 year", "2 years", "10+ years"],
        ["1990-94", "1995-99"],
        ["1.0.2", "1.2.10", "2.1.11"],
        ["(0,10]", "(10,20]"],
        ["1st", "2nd", "3rd"],
        ["May", "June"],
    ],
)
def test_labels_with_digits_are_categories(load_text, labels):
    assert set(load_text(make_csv(labels * 4)).schema.features[0].categories) == set(labels)


def test_formatted_target(load_text, read_batches):
    dataset = load_text('u,y\n1,"$1,200"\n2,NULL\n3,($5.50)\n5,$7\n')
    assert dataset.y.tolist() == [1200, -5.5, 7]
    (batch,), _ = read_batches('u,y\n1,?\n2,"$2,000"\n', dataset.schema, with_target=True)
    assert batch.y.tolist() == [2000]


def test_boolean_columns_of_a_frame_are_numbers(read_batches):
    frame = pd.get_dummies(pd.DataFrame({"k": ["p", "q", "p"]})).assign(flag=[True, None, False])
    dataset = build_dataset(frame, None, None, "unsupervised")
    assert_array_equal(dataset.x, [[1, 0, 1], [0, 1, np.nan], [1, 0, 0]])
    assert_array_equal(build_batch(frame.to_numpy(), dataset.schema)[0].x, dataset.x)
    assert_array_equal(read_batches(frame.to_csv(index=False), dataset.schema)[0][0].x, dataset.x)


def test_calendar_columns(load_text):
    days = [date(2023, 12, 25) + timedelta(9 * index) for index in range(90)]
    dataset = load_text(make_csv([*days, ""]), calendar=("v",))
    columns = pd.DataFrame(dataset.x, columns=dataset.schema.encoded_names)
    assert columns.filter(like="weekday")[:-1].to_numpy().argmax(axis=1).tolist() == [
        d.weekday() for d in days
    ]
    angles = 2 * np.pi * np.array([day.timetuple().tm_yday - 1 for day in days]) / 365.25
    assert_allclose(
        columns[["v.season_sin", "v.season_cos"]][:-1].T, [np.sin(angles), np.cos(angles)], atol=0.02
    )
    assert not columns.filter(like="weekday").iloc[-1].any()
    assert dataset.schema.decode_rows(dataset.x)["v"].tolist() == [*map(str, days), ""]


@pytest.mark.parametrize(
    ("frequency", "cycles"), [("MS", ("season",)), ("W", ("season",)), ("5h", ("weekday", "season", "hour"))]
)
def test_calendar_has_only_resolved_cycles(frequency, cycles):
    frame = pd.DataFrame({"v": pd.date_range("2024-01-01", periods=30, freq=frequency, tz=UTC)})
    assert (
        build_dataset(frame, None, None, "unsupervised", calendar=("v",)).schema.features[0].calendar
        == cycles
    )


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S%:z", "%Y%m%dT%H%M%S%z", "%d %b %Y %I:%M %p %z", "%Y-%m-%d %H:%M %Z"]
)
def test_calendar_uses_local_time(load_text, read_batches, spelling):
    zones = timezone(timedelta(hours=-8), "PST"), timezone(timedelta(hours=9), "JST")
    dates = [datetime(2024, 3, 1 + n, 5 * n % 24, 30, tzinfo=zones[n % 2]) for n in range(12)]
    text = make_csv([d.strftime(spelling) for d in dates])
    dataset = load_text(text, calendar=("v",))
    columns = pd.DataFrame(dataset.x, columns=dataset.schema.encoded_names)
    assert columns["v"].tolist() == [d.timestamp() for d in dates]
    assert columns.filter(like="weekday").to_numpy().argmax(axis=1).tolist() == [d.weekday() for d in dates]
    assert_allclose(columns["v.hour_sin"], [np.sin(np.pi * (d.hour + 0.5) / 12) for d in dates], atol=1e-9)
    assert_array_equal(read_batches(text, dataset.schema)[0][0].x, dataset.x)


@pytest.mark.parametrize(("spelling", "frequency"), [("%m/%y", "MS"), ("%Y%m%d%H%M%S", "100001s")])
def test_numeric_dates(load_text, read_new_cells, spelling, frequency):
    dates = pd.date_range("2022-08-01", periods=20, freq=frequency)
    dataset = load_text(make_csv(dates.strftime(spelling)))
    assert dataset.x[:, 0].tolist() == to_seconds(*dates)
    assert read_new_cells([dates[3].strftime(spelling)], dataset.schema) == to_seconds(dates[3])


@pytest.mark.parametrize(
    "labels",
    [
        [f"{n:02}/{n + 1:02}" for n in range(1, 12)],
        ["RM101", "RM102"],
        ["20240818-000101", "20240818-000102"],
    ],
)
def test_codes_that_resemble_values_are_categories(load_text, labels):
    assert load_text(make_csv(labels * 3)).schema.features[0].categories == tuple(labels)


def test_spreadsheet_serial_dates_in_new_rows(load_text, read_new_cells):
    schema = load_text(make_csv(["2024-08-18", "2023-01-05"])).schema
    assert read_new_cells(["45522", "45522.75"], schema) == to_seconds("2024-08-18", "2024-08-18 18:00")
    with pytest.raises(DataError, match="'19953' is not a date"):  # R's count of days for the same date.
        read_new_cells(["19953"], schema)


def test_ambiguous_duration_is_quoted_with_distinct_readings(load_text):
    with pytest.raises(DataError, match="'2:02' is ambiguous.* 2:02:00 or 0:02:02"):
        load_text(make_csv(["0:00", "1:01:10", "2:02", "0:03:10"]))


def test_typography_does_not_distinguish_labels(load_text):
    dataset = load_text("v,y\nA B,on time\nA\xa0B,on\xa0time\nA  B,late\n４WD,late\u200e\n4WD,late\n")
    assert (dataset.schema.features[0].categories, dataset.schema.classes) == (
        ("4WD", "A B"),
        ("late", "on time"),
    )
    assert (dataset.x[:, 1].tolist(), dataset.y.tolist()) == ([1, 1, 1, 0, 0], [1, 1, 0, 0, 0])


def test_logarithms(load_text, read_batches):
    dataset = load_text("u,y\n3,10\n0.1,250\n,7\n", log=("u", "y"))
    assert_array_equal(dataset.x[:, 0], np.log([3, 0.1, np.nan]))
    assert_array_equal(dataset.y, np.log([10, 250, 7]))
    assert dataset.file_y.tolist() == [10, 250, 7]
    assert dataset.schema.decode_rows(dataset.x[:2])["u"].tolist() == [3, 0.1]
    from_array = build_dataset(np.array([[3], [0.1]]), [10, 250], None, "regression", log=("x1", "y"))
    assert_array_equal(np.c_[from_array.x, from_array.y], np.c_[dataset.x, dataset.y][:2])
    with pytest.raises(DataError, match="line 3.*-1 has no logarithm"):
        read_batches("u\n2\n-1\n", dataset.schema)
    with pytest.raises(DataError, match="row 1.*0 has no logarithm"):
        build_batch(np.zeros((1, 1)), from_array.schema)
