import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from svmcli.errors import DataError, LimitError


def dump_libsvm(column_count, density, zero_based=False):
    x = sparse.random_array((30, column_count), density=density, rng=0).toarray()
    x[0, 0] = x[0, -1] = 1
    file = io.BytesIO()
    dump_svmlight_file(x, np.arange(30) % 2, file, zero_based=zero_based, comment="a comment")
    return file.getvalue()


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize(("column_count", "density", "is_sparse"), [(6, 0.5, False), (900, 0.01, True)])
def test_agrees_with_scikit_learn(load_text, read_batches, column_count, density, is_sparse, zero_based):
    text = dump_libsvm(column_count, density, zero_based)
    x, y = load_svmlight_file(io.BytesIO(text))
    dataset = load_text(text)
    (batch,), _ = read_batches(text, dataset.schema, with_target=True)
    assert dataset.schema.is_sparse == sparse.issparse(dataset.x) == sparse.issparse(batch.x) == is_sparse
    for actual in (dataset.x, batch.x):
        assert_array_equal(sparse.csr_array(actual).toarray(), x.toarray())
    assert_array_equal(dataset.y, y)
    assert_array_equal(batch.y.astype(float), y)


def test_comments_query_ids_and_unsorted_indices(load_text):
    dataset = load_text("-1\n+1 qid:3 3:1e1\t1:.5 # note\r\n\n-1  1:-2 \n")
    assert dataset.x.tolist() == [[0, 0, 0], [0.5, 0, 10], [-2, 0, 0]]
    assert dataset.schema.classes == ("-1", "+1")


def test_label_is_never_a_feature(load_text):
    assert load_text("1 1:2\n1 1:3\n", "unsupervised").schema.feature_names == ("x1",)


def test_new_rows_may_omit_labels_and_have_unknown_indices(load_text, read_batches):
    schema = load_text("a 1:1 3:2\nb 2:1\n", ignore=("x2",)).schema
    (batch,), warnings = read_batches("2:5 3:7 9:1\n1:4\n", schema)
    assert_allclose(batch.x, [[0, 7], [4, 0]])
    assert "above 3" in warnings[0]


@pytest.mark.parametrize(
    ("row", "error", "expected"),
    [
        ("1 1:2 2:x", DataError, "line 2: '2:x'"),
        ("1 1:nan", DataError, "line 2: '1:nan'"),
        ("1 1:1e999", DataError, "line 2, index 1"),
        ("1 2:1 1:1 2:3", DataError, "line 2, index 2.*twice"),
        ("1 99999999999:1", LimitError, "line 2.*2,000,000"),
    ],
)
def test_error_message(load_text, row, error, expected):
    with pytest.raises(error, match=expected):
        load_text(f"0 1:1\n{row}\n")


def test_model_with_named_columns(load_text, read_batches, penguins):
    with pytest.raises(DataError, match="LIBSVM.*'island'"):
        read_batches("1 1:2\n", load_text(penguins).schema)
