"""The behaviour that the Bayesian machines share with the others: weights, classes, files and limits."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import rbf_kernel

from svmcli.errors import LimitError, NotReachedError
from svmcli.utils.runtime import Runtime
from tests.bayes.support import FittedMachine, make_noisy_classes

X, Y = make_noisy_classes()
parametrize_kind = pytest.mark.parametrize("kind", ["rvm", "bpm"])


@pytest.mark.parametrize(("kind", "y"), [("rvm", Y + X[:, 0]), ("rvm", Y), ("bpm", Y)])
def test_integer_weights_equal_repeated_rows(kind, y):
    counts = np.arange(len(y)) % 3
    indices = np.random.default_rng(0).permutation(np.repeat(np.arange(len(y)), counts))
    weighted, repeated = FittedMachine(kind, X, y, counts), FittedMachine(kind, X[indices], y[indices])
    assert weighted(X) == pytest.approx(repeated(X), abs=1e-6)


def test_large_weights_cause_warning():
    assert (
        "divide them by their mean, 50." in FittedMachine("rvm", X, Y, np.full(40, 50.0)).result.warnings[0]
    )


@parametrize_kind
def test_class_weight_equals_row_weights(kind):
    options = {"gamma": 0.5, "scale": False}
    actual = FittedMachine(kind, X, Y, class_weight={"yes": 3.0}, **options)(X)
    assert actual == pytest.approx(FittedMachine(kind, X, Y, 1 + 2.0 * Y, **options)(X), abs=1e-6)
    assert actual != pytest.approx(FittedMachine(kind, X, Y, **options)(X), abs=0.05)


@parametrize_kind
@pytest.mark.parametrize("bias", [True, False])
def test_kernel_expansion_matches_primal_weights(kind, bias):
    x = X + 1
    fit = FittedMachine(kind, x, Y, kernel="linear", scale=False, bias=bias)
    expansion = x @ x[fit.support_indices].T @ fit.machine.coefficients + fit.machine.b
    assert fit(x) == pytest.approx(expansion) == fit.result.subproblem_results[0].fitted
    assert (fit.machine.b != 0) == bias


@parametrize_kind
def test_sparse_and_precomputed_inputs_match_dense_input(kind):
    expected, gram = FittedMachine(kind, X, Y, gamma=0.5, scale=False)(X), rbf_kernel(X, gamma=0.5)
    sparse_fit = FittedMachine(kind, csr_array(X), Y, gamma=0.5, scale=False)
    assert sparse_fit(csr_array(X)) == pytest.approx(expected, abs=0.05)
    assert FittedMachine(kind, gram, Y, kernel="precomputed")(gram) == pytest.approx(expected, abs=0.05)


@parametrize_kind
def test_multiclass_model_round_trips_through_file(svmcli, report, examples, tmp_path, kind):
    penguins, sample, model = examples / "penguins.csv", tmp_path / "sample.csv", tmp_path / "model.json"
    pd.read_csv(penguins)[::4].to_csv(sample, index=False)
    machines = report("fit", sample, "--kind", kind, "-o", model)["machines"]
    assert len(machines) == 3
    assert not any("gap" in machine for machine in machines)
    assert report("score", model, penguins)["accuracy"] > 0.9  # The largest class has 44% of the rows.
    expected_rows = [vector["row"] for machine in machines for vector in machine["support_vectors"]]
    assert pd.read_csv(io.StringIO(svmcli("vectors", model).stdout))["row"].tolist() == expected_rows


@pytest.mark.parametrize(("kind", "limit"), [("rvm", 15_000), ("bpm", 5000)])
def test_row_limit_is_enforced(kind, limit):
    x = np.arange(limit + 1.0)[:, None]
    with pytest.raises(LimitError, match=f"{limit + 1:,} rows, which exceeds the limit of {limit:,}"):
        FittedMachine(kind, x, x[:, 0] > 9)


@parametrize_kind
def test_memory_and_time_limits_are_enforced(kind):
    with pytest.raises(LimitError, match="memory=1 or more"):
        FittedMachine(kind, X, Y, runtime=Runtime(memory_bytes=10_000))
    with pytest.raises(NotReachedError, match="time.limit"):
        FittedMachine(kind, X, Y, runtime=Runtime(deadline=0.0))
