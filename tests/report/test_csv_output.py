import csv
import io

import numpy as np
import pandas as pd
import pytest

from svmcli.report.csv_output import write_csv
from svmcli.utils.formatting import escape_control_characters


def round_trip_csv(columns, header=True):
    stream = io.StringIO()
    write_csv(pd.DataFrame(columns), stream, header)
    return list(csv.reader(io.StringIO(stream.getvalue())))


def test_floats_keep_every_digit():
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)
    assert [float(cell) for (cell,) in round_trip_csv({"v": values}, header=False)] == values.tolist()


def test_missing_cells_are_empty_and_keep_their_row():
    assert round_trip_csv({"v": [np.nan, 1.5]}) == [["v"], [""], ["1.5"]]
    assert round_trip_csv({"v": [None, "", "a"]}) == [["v"], [""], [""], ["a"]]
    assert round_trip_csv({"n": [1, -2], "v": [None, "a"]}) == [["n", "v"], ["1", ""], ["-2", "a"]]


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(A1)",
        " =x",
        "\t=x",
        "=",
        "-a-b",
        "+cmd|' /C calc'!A0",
        "+1+1",
        "-SUM(1)",
        "＝1",
        '=HYPERLINK("a","b")',
    ],
)
def test_formulas_are_escaped(text):
    assert round_trip_csv({text: [text]}) == [["'" + text]] * 2


@pytest.mark.parametrize("text", ["+", "-", "+1", "-1.5e3", "007", "a=b", 'a, "b"', "two\nlines", "é ✅"])
def test_other_text_is_unchanged(text):
    assert round_trip_csv({text: [text], "n": [1]}) == [[text, "n"], [text, "1"]]


@pytest.mark.parametrize(
    "text",
    [
        "+ve",
        "-ve",
        "@home",
        "@bob12",
        "-été",
        "+/-",
        "--",
        "-1,234.5",
        "-3.5%",
        "-$5",
        "+1 (555) 123-4567",
        "a\u200f",
    ],
)
def test_words_numbers_and_phone_numbers_are_unchanged(text):
    assert round_trip_csv({text: [text]}) == [[text]] * 2


def test_control_characters_are_escaped():
    assert round_trip_csv({"v": ["\x1b[2Ja\rb\x9b"]})[1] == [r"\x1b[2Ja\rb\x9b"]
    assert escape_control_characters("é\n\x07\u202e\udce9") == r"é\n\x07\u202e\udce9"
