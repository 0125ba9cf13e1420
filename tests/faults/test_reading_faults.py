"""Inputs that can be misread without an error: each gives the right value or names its ambiguity."""

import io
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmcli.data import batches
from svmcli.data.categories import match_label
from svmcli.data.cells import parse_numbers
from svmcli.data.dataset import load_dataset
from svmcli.errors import DataError
from svmcli.model.serialization import load_model
from svmcli.options import ColumnOptions, ReadOptions

DATA = Path(__file__).parent / "data"


@pytest.fixture
def fit_model(svmcli, tmp_path):
    def fit_model(name, *options):
        svmcli("fit", DATA / name, *options, "-o", tmp_path / "model.json")
        return tmp_path / "model.json"

    return fit_model


@pytest.fixture
def predict_rows(svmcli):
    return lambda *arguments, **keywords: pd.read_csv(
        io.StringIO(svmcli("predict", *arguments, **keywords).stdout), skip_blank_lines=False
    )


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, **options):
        (tmp_path / "train").write_text(text)
        return load_dataset(str(tmp_path / "train"), ReadOptions(**options), ColumnOptions(), "regression")

    return load_text


@pytest.fixture
def read_first_feature(tmp_path):
    def read_first_feature(text, schema, **options):
        (tmp_path / "new").write_text(text)
        reader = batches.BatchReader(str(tmp_path / "new"), ReadOptions(**options), schema)
        return np.concatenate([batch.x[:, 0] for batch in reader]).tolist()

    return read_first_feature


def make_table(cells, separator=";"):
    return f"u{separator}y\n" + "".join(f"{cell}{separator}{row * 3}\n" for row, cell in enumerate(cells))


def convert_to_version_1(schema):
    features = tuple(replace(feature, format=None) for feature in schema.features)
    return replace(schema, features=features, file_format=None)


def test_unseen_or_empty_category_sets_no_indicator(fit_model, predict_rows, svmcli):
    arguments = fit_model("unseen_level.csv"), DATA / "unseen_level_new.csv"
    actual = predict_rows(*arguments, "--decision")
    assert list(actual["prediction"]) == ["yes", "yes", "no", "no"]
    assert list(actual["decision"]) == pytest.approx([1.30936, 1.0296, -1.30294, -1.36741], abs=1e-4)
    assert "2 rows where 'site'" in svmcli("predict", *arguments).stderr
    assert list(predict_rows(*arguments, "--missing", "drop")["prediction"].isna()) == [0, 1, 1, 0]
    assert "'west'" in svmcli("predict", *arguments, "--missing", "error", code=1).stderr


def test_category_found_only_in_incomplete_rows(fit_model, predict_rows):
    actual = predict_rows(fit_model("level_in_dropped_rows.csv"), DATA / "level_in_dropped_rows_new.csv")
    assert list(actual["prediction"]) == pytest.approx([205.86], abs=0.01)


def test_label_with_final_full_stop(fit_model, report):
    scores = report("score", fit_model("label_full_stop.csv"), DATA / "label_full_stop_new.csv")
    assert scores["accuracy"] == pytest.approx(0.825)


@pytest.mark.parametrize(
    ("label", "classes", "expected"),
    [
        ("yes", ("No", "Yes"), 1),
        ("0.50", ("0.5", "1.5"), 0),
        ("0,5", ("0.5", "1.5"), 0),
        ("1", ("-1", "+1"), 1),
        ("01", ("0", "1"), 1),
        (">10K", ("<=10K.", ">10K."), 1),
        ("a", ("A", "a"), 1),
        ("7", ("007", "7"), 1),
        ("YES", ("Yes", "yes"), None),
        ("1,200", ("1.2", "5"), None),
        ("NA", ("K", "Na"), None),
        ("Na", ("K", "NA"), None),
        ("maybe", ("no", "yes"), None),
    ],
)
def test_label_matching(label, classes, expected):
    assert match_label(label, classes) == expected


def test_categories_use_label_matching(load_text, read_first_feature):
    schema = load_text(make_table(["north", "south"] * 2)).schema
    assert read_first_feature(make_table(["North", "north.", "SOUTH"]), schema) == [1, 1, 0]


@pytest.mark.parametrize(("training_base", "new_base"), [(1, 0), (0, 1)])
def test_index_base_differs_from_the_model(fit_model, svmcli, report, training_base, new_base):
    model, new = fit_model(f"index_base_{training_base}.txt"), DATA / f"index_base_{new_base}.txt"
    assert load_model(str(model)).schema.file_format.index_base == training_base
    message = svmcli("score", model, new, code=1).stderr
    assert "index 0" in message and f"--index-base {new_base}" in message
    assert report("score", model, new, "--index-base", new_base)["accuracy"] == pytest.approx(0.995)


def test_index_base_option_in_training(load_text, read_first_feature):
    schema = load_text("1 1:2\n2 2:3\n", index_base=0).schema
    assert schema.feature_names == ("x0", "x1", "x2")
    assert read_first_feature("0:5 1:2\n", schema) == [5]
    with pytest.raises(DataError, match="line 2.*index 0.*index_base=0"):
        load_text("1 1:2\n2 0:3\n", index_base=1)


def test_model_records_the_decimal_comma(fit_model, predict_rows):
    model = fit_model("decimal_comma.csv", "--kernel", "linear", "--epsilon", 1)
    actual = predict_rows(model, DATA / "decimal_comma_new.csv")
    assert list(actual["prediction"]) == pytest.approx([1200, 2500], abs=2)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (make_table(["1,200", "3"]), {}, [1.2, 3]),
        (make_table(["1.200,5", "1.200.000"]), {}, [1200.5, 1200000]),
        (make_table(["1.200", "2.5"]), {}, [1.2, 2.5]),
        (make_table(["1.200"]), {"decimal": "."}, [1.2]),
        ("u\n1.200\n2,5\n", {}, [1200, 2.5]),
    ],
)
def test_new_rows_for_a_decimal_comma_model(load_text, read_first_feature, text, options, expected):
    schema = load_text(make_table(["511,5", "344,5"])).schema
    assert read_first_feature(text, schema, **options) == expected


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (make_table(["511,5", "344,5"]), make_table(["1.200"], ",")),
        (make_table([511, 2945]), make_table(["1.200"])),
        (make_table([511, 2945]), make_table(["2.000"], "\t")),
        (make_table([511.5, 2945.5], ","), make_table([950, "1.200"])),
    ],
)
def test_ambiguous_point_in_new_rows(load_text, read_first_feature, training, new):
    with pytest.raises(DataError, match="ambiguous.*thousands='.'.*decimal='.'"):
        read_first_feature(new, load_text(training).schema)


def test_thousands_point_advice_works_and_is_recorded(fit_model, svmcli, predict_rows):
    message = svmcli("fit", DATA / "thousands_point.tsv", "--kernel", "linear", code=1).stderr
    assert "line 4" in message and "--thousands . " in message
    model = fit_model("thousands_point.tsv", "--kernel", "linear", "--epsilon", 0.01, "--thousands", ".")
    actual = predict_rows(model, "-", stdin="Preis\n950\n1.200\n")
    assert list(actual["prediction"]) == pytest.approx([950, 1200], abs=0.1)


@pytest.mark.parametrize("separator", [";", "\t", "|", ","])
@pytest.mark.parametrize("cell", ["4.908", "4.000"])
def test_thousands_point_after_the_sample(load_text, separator, cell):
    text = make_table([*range(100, 700)] * 2 + [cell], separator)
    with pytest.raises(DataError, match=f"line 1202.*'{cell}' is ambiguous"):
        load_text(text)
    assert load_text(text, thousands=".").x[-1, 0] == int(cell.replace(".", ""))
    assert load_text(text, decimal=".").x[-1, 0] == float(cell)


@pytest.mark.parametrize("cells", [[950, "4.908"], ["4.908", 950]])
def test_thousands_point_in_another_block(load_text, read_first_feature, monkeypatch, cells):
    schema = load_text(make_table([511.5, 2945.5], ",")).schema
    monkeypatch.setattr(batches, "MAX_BATCH_ROWS", 1)
    with pytest.raises(DataError, match="'4.908' is ambiguous"):
        read_first_feature(make_table(cells, "\t"), schema)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [([950, 1.125, 0.125], ";"), ([950, 1.125, 2.5], "\t"), ([1.125, 2.375], "\t"), ([3, 1.125], ",")],
)
def test_three_decimals_are_accepted(load_text, read_first_feature, cells, separator):
    dataset = load_text(make_table(cells, separator))
    assert dataset.x[:, 0].tolist() == cells
    assert read_first_feature(make_table([1.125], separator), dataset.schema) == [1.125]


@pytest.mark.parametrize(("cell", "mark"), [("1,200", ","), ("1 200", " "), ("1'200", "'"), ("1.200,0", ".")])
def test_thousands_option(load_text, cell, mark):
    assert load_text(make_table([950, cell]), thousands=mark).x[:, 0].tolist() == [950, 1200]


@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_grouped_number_round_trip(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert parse_numbers(np.array([text], dtype=object), *marks)[0] == pytest.approx(cents / 100, rel=1e-14)


@pytest.mark.parametrize("cell", ["1.5", "12.34", "1234.567", "0.123"])
def test_misplaced_thousands_mark_is_an_error(load_text, cell):
    with pytest.raises(DataError, match="line 3"):
        load_text(make_table(["1.200", cell]), thousands=".")


def test_phone_numbers_are_categories(load_text):
    cells = ("+44 20 7946", "020 7946 0958")
    assert load_text(make_table(cells * 2)).schema.features[0].categories == cells


def test_durations_without_a_zero_hour(fit_model, predict_rows):
    model = fit_model("durations.csv", "--kernel", "linear", "--epsilon", 0.01)
    actual = predict_rows(model, "-", stdin="finish\n55:38\n20:00\n")
    assert list(actual["prediction"]) == pytest.approx([3338, 1200], abs=0.1)


def test_times_of_day_may_omit_seconds(load_text):
    assert load_text(make_table(["14:30", "9:15:05", "1:02:51"])).x[:, 0].tolist() == [52200, 33305, 3771]


@pytest.mark.parametrize("cells", [["3:45", "1:02:51"], ["55:38", "0:45:10"], ["55:38", "14:30:05"]])
def test_ambiguous_times_in_training(load_text, cells):
    with pytest.raises(DataError, match="line 2.*ambiguous.*h:mm or m:ss"):
        load_text(make_table(cells))


@pytest.mark.parametrize(
    ("training", "new"), [(["1:02:51", "1:10:00"], "55:38"), (["55:38", "48:10"], "1:02:51")]
)
def test_ambiguous_time_in_new_rows(load_text, read_first_feature, training, new):
    with pytest.raises(DataError, match=f"'{new}' is ambiguous"):
        read_first_feature(make_table([new]), load_text(make_table(training)).schema)


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (make_table(["511,5", "344,5"]), make_table(["1.200"]), [1.2]),
        (make_table([511, 344]), make_table([950, "1.200"], "\t"), [950, 1.2]),
        (make_table(["1:02:51", "1:10:00"]), make_table(["55:38"]), [200280]),
        ("1 1:2\n2 1:3\n", "0:5 1:2\n", [2]),
    ],
)
def test_version_1_schema_reads_the_same_values(load_text, read_first_feature, training, new, expected):
    assert read_first_feature(new, convert_to_version_1(load_text(training).schema)) == expected
