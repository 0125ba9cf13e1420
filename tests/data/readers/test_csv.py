"""Each variant of a CSV file gives the same data as the clean file."""

import csv
import gzip
import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from svmcli.data.dataset import load_dataset
from svmcli.options import ColumnOptions, ReadOptions


def map_lines(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


def map_data_lines(transform):
    return lambda text: text.partition("\n")[0] + "\n" + map_lines(transform)(text.partition("\n")[2])


def to_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


quote_cells = map_lines(lambda line: '"' + line.replace(",", '","') + '"')

VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "aligned with spaces": map_lines(lambda line: "".join(f"{cell:>19}" for cell in line.split(","))),
    "decimal commas": to_decimal_commas,
    "quoted decimal commas": lambda text: quote_cells(text).replace(".", ","),
    "byte-order mark": lambda text: "\ufeff" + text,
    "byte-order marks inside": map_lines(lambda line: "\ufeff" + line),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 99),
    "no final line end": str.rstrip,
    "quotes": quote_cells,
    "spaces around values": lambda text: text.replace(",", " , "),
    "spaces before quotes": lambda text: quote_cells(text).replace(",", ", "),
    "no-break spaces": lambda text: text.replace(",", "\xa0,"),
    "NUL padding": lambda text: text.replace("Dream", "Dream\0\0", 5),
    "trailing separator": map_lines(lambda line: line + ","),
    "trailing separator on rows": map_data_lines(lambda line: line + ", "),
    "trailing separator on header": lambda text: text.replace("\n", ",\n", 1),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n \t\n,,,,,,,\n", 9) + '"",""\n\n',
    "title": lambda text: "Palmer penguins\n\n" + text,
    "padded title": lambda text: "Palmer penguins,,,,,,,\n,,,,,,,\n" + text,
    "title with commas": lambda text: "Penguins, by island, sex, year, size\n" + text,
    "export details": lambda text: "# Survey\nExported,2024-01-31\n" + text,
    "Excel's sep line": lambda text: "sep=;\n" + to_decimal_commas(text),
    "gzip": lambda text: gzip.compress(text.encode()),
    "empty for NA": lambda text: text.replace("NA", ""),
    "NaN for NA": lambda text: text.replace("NA", "NaN"),
    "n/a for NA": lambda text: text.replace("NA", "n/a"),
    "integers with a point": lambda text: text.replace(",2007,", ",2007.0,"),
    "several at once": lambda text: gzip.compress(
        ("\ufeffResults, 2024;;\n\n" + to_decimal_commas(text)).replace("\n", ";\r\n").encode()
    ),
}


def assert_same_data(actual, expected):
    assert (actual.schema.features, actual.schema.classes) == (
        expected.schema.features,
        expected.schema.classes,
    )
    for name in ("x", "y", "row_numbers"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_clean_file_matches_pandas(load_text, penguins, penguin_frame):
    dataset = load_text(penguins, missing="drop")
    frame = penguin_frame.dropna(subset="body_mass_g").fillna({"sex": "NA"})
    expected = pd.get_dummies(frame.drop(columns="species"), prefix_sep="=")
    assert sorted(dataset.schema.encoded_names) == sorted(expected)
    assert_array_equal(dataset.x, expected[list(dataset.schema.encoded_names)].to_numpy(float))
    assert_array_equal(np.array(dataset.schema.classes)[dataset.y], frame["species"])
    assert_array_equal(dataset.row_numbers, frame.index + 1)
    assert dataset.input_row_count == 344 and dataset.x.flags.c_contiguous


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_the_same_data(load_text, penguins, variant):
    assert_same_data(load_text(VARIANTS[variant](penguins)), load_text(penguins))


@pytest.mark.parametrize("variant", ["quotes", "blank rows", "spaces around values", "decimal commas"])
def test_data_is_independent_of_the_block_size(load_text, penguins, variant, request):
    text = "".join(penguins.splitlines(keepends=True)[::6])
    clean = load_text(text)
    request.getfixturevalue("small_blocks")
    assert_same_data(load_text(VARIANTS[variant](text)), clean)


def test_standard_input_may_be_gzip(load_text, penguins, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(penguins.encode()))))
    assert_same_data(load_dataset("-", ReadOptions(), ColumnOptions(), None), load_text(penguins))
    assert not sys.stdin.closed


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_encoding_option(load_text, penguins, encoding):
    text = penguins.replace("Adelie", "Adélie")
    assert_same_data(load_text(text.encode(encoding), encoding=encoding), load_text(text))


def test_labels_are_unicode_normalized(load_text):
    assert load_text("x,y\n1,é\n2,e\u0301\n3,b\n").schema.classes == ("b", "é")


def test_options_override_detection(load_text, penguins):
    text = "a:b:c:d:e:f:g:h\n" + re.sub("NA", "-999", penguins.replace(",", ":").replace(".", ","))
    assert_same_data(load_text(text, sep=":", decimal=",", skip_rows=1, na=("-999",)), load_text(penguins))


def test_no_header(load_text, penguins):
    dataset = load_text(penguins.partition("\n")[2], header=False)
    assert (dataset.schema.feature_names[0], dataset.schema.target) == ("x1", "x8")
    assert_array_equal(dataset.x, load_text(penguins).x)


@pytest.mark.parametrize(
    ("text", "options"),
    [("0,1,2\n.5,3,1\n.7,4,0\n", {}), ("400,410,y\n.5,3,a\n.7,4,b\n", {"skip_rows": 0})],
)
def test_numbers_as_column_names(load_text, text, options):
    assert load_text(text, **options).x.tolist() == [[0.5, 3], [0.7, 4]]


def test_quotes_inside_cells(load_text):
    dataset = load_text('pipe,y\n5" wide,a\n"say ""hi"", twice",b\n"two\n\nlines",a\n6" wide,b\n')
    assert dataset.schema.features[0].categories == ('5" wide', '6" wide', 'say "hi", twice', "two\n\nlines")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.floats(-1e300, 1e300), st.text('ab ,;"\n|\té')), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(load_text, rows, sep, quoting):
    rows = [(number, f"<{text}>") for number, text in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=sep, quoting=quoting).writerows([("x", "word"), *rows])
    dataset = load_text(text.getvalue(), "unsupervised", sep=sep, keep_all=True, categorical=("word",))
    assert list(dataset.schema.decode_rows(dataset.x).itertuples(index=False, name=None)) == rows


def test_dense_data_needs_no_scipy(write_file, penguins, pytestconfig):
    code = (
        "import sys, svmcli.data.batches, svmcli.data.scaling, svmcli.data.dataset as d;"
        "d.load_dataset(sys.argv[1], d.ReadOptions(), d.ColumnOptions(), None);"
        "sys.exit('scipy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write_file(penguins)], check=True, cwd=pytestconfig.rootpath)


def test_wide_file(load_text):
    x = np.random.default_rng(0).normal(size=(4, 400))
    x[0, 5] = np.nan
    frame = pd.DataFrame(x).add_prefix("v").assign(y=["007", "None", "007", "None"])
    dataset = load_text(frame.to_csv(index=False, na_rep="NA"), missing="mean")
    assert_array_equal(dataset.x, x)
    assert dataset.schema.classes == ("007", "None")


def test_labels_keep_their_spelling_in_a_block_of_numbers(load_text, small_blocks):
    dataset = load_text("u,y\n" + "1,a\n2,b\n" * 40 + "3,007\n4,7\n" * 60)
    assert dataset.schema.classes == ("007", "7", "a", "b")
    assert np.bincount(dataset.y).tolist() == [60, 60, 40, 40]
