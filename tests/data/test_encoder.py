from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from svmcli.data.batches import build_batch
from svmcli.data.dataset import build_dataset


def build_unsupervised(x, weights=None, missing="drop"):
    return build_dataset(x, None, weights, "unsupervised", missing)


def test_categorical_option_keeps_near_duplicates_distinct(load_column):
    dataset = load_column("k", [0, "3+", "a", "A"], categorical=("k",))
    assert dataset.schema.encoded_names == ("k=0", "k=3+", "k=A", "k=a", "u")


def test_dates_round_trip_through_seconds(load_column):
    cells = ["2024-03-01", "2024-03-01 12:30", "2024-03-01T14:00:00+02:00", "1600-01-01T00:00:00Z"]
    dataset = load_column("when", cells)
    dates = [(2024, 3, 1), (2024, 3, 1, 12, 30), (2024, 3, 1, 12), (1600, 1, 1)]
    assert dataset.x[:, 0].tolist() == [datetime(*date, tzinfo=UTC).timestamp() for date in dates]
    assert dataset.schema.decode_rows(dataset.x)["when"][2] == "2024-03-01T12:00:00"
    assert dataset.schema.decode_rows(dataset.x[:1])["when"][0] == "2024-03-01"


def test_times_of_day(load_column):
    dataset = load_column("at", ["8:30", "23:59:10.5"])
    assert dataset.x[:, 0].tolist() == [30600, 86350.5]
    assert dataset.schema.decode_rows(dataset.x)["at"].tolist() == ["08:30:00", "23:59:10.5"]


def test_missing_numbers(load_column):
    cells = [1, "NA", 3, 4, -999.0]
    assert load_column("k", cells, na=("-999",), missing="drop").row_numbers.tolist() == [1, 3, 4]
    assert_array_equal(load_column("k", cells, missing="mean").x[:, 0], [1, np.nan, 3, 4, -999])


def test_data_frame_dtypes():
    frame = pd.DataFrame(
        {
            "id": pd.array([1, 2], "Int64"),
            "grade": pd.Categorical([3, 1]),
            "when": pd.to_datetime(["1970-01-02 00:00", "1970-01-01 00:01"]),
            "constant": 5.0,
        }
    )
    assert build_unsupervised(frame).x.tolist() == [[1, 0, 1, 86400, 5], [2, 1, 0, 60, 5]]


@pytest.mark.parametrize("shape", [(20_000, 7), (30, 150)])
def test_array_is_unchanged(shape):
    x = np.random.default_rng(0).normal(size=shape)
    dataset = build_unsupervised(x)
    assert_array_equal(dataset.x, x)
    assert_array_equal(build_batch(sparse.csr_array(x), dataset.schema)[0].x, x)
    assert np.shares_memory(dataset.x, x)


def test_a_table_that_threads_assemble_keeps_every_cell(load_text):
    values = np.random.default_rng(0).integers(10**6, size=(90_000, 21)) / 16
    frame = pd.DataFrame(values).add_prefix("v")
    frame.insert(20, "side", np.where(values[:, 0] > 30_000, "left", "right"))
    dataset = load_text(frame.to_csv(index=False))
    assert_array_equal(dataset.x, np.c_[values[:, :20], frame.side == "left", frame.side == "right"])
