import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svmcli.analysis import equivalence
from svmcli.data.dataset import build_dataset
from svmcli.kernels.functions import KERNEL_FUNCTIONS
from svmcli.operators import reduction
from svmcli.options import FitOptions
from svmcli.utils.runtime import Runtime

NON_EQUIVALENT = ("ridge", "spectrum-half")


def index_by_operator(result):
    return {comparison["operator"]: comparison for comparison in result["comparisons"]}


def test_only_green_kernels_and_binary_spectra_are_equivalent_to_svm(report, examples):
    comparisons = index_by_operator(report("equivalence", examples / "sinc.csv"))
    equivalent = {"sobolev", "gaussian", "linear-spline", "cubic-spline", "spectrum-0-1"}
    assert set(comparisons) == {*equivalent, *NON_EQUIVALENT}
    for name, comparison in comparisons.items():
        assert comparison["same_matrix"] == comparison["same_machine"] == (name in equivalent)
        assert comparison["svm"]["terms"] < 100
        assert comparison["network"]["terms"] == (comparison["svm"]["terms"] if name in equivalent else 100)
        assert comparison["expansion_norm"] == pytest.approx(comparison["squared_norm"], rel=1e-8)
        assert name == "ridge" or (comparison["reproducing_error"] < 1e-10) == (name in equivalent)
    svr = report("fit", examples / "sinc.csv", "--kernel", "laplacian")["machines"][0]
    assert comparisons["sobolev"]["network"]["primal"] == pytest.approx(svr["primal"], rel=1e-10)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from(["epsilon", "squared"]), st.booleans())
def test_equivalence_holds_on_random_data(seed, feature_count, loss, bias):
    rng = np.random.default_rng(seed)
    x = np.round(rng.normal(5, 3, (30, feature_count)), 1)
    y, weights = np.sin(x).sum(axis=1) + rng.normal(size=30), rng.uniform(0.5, 2, 30)
    options = FitOptions(
        loss=loss, bias=bias, parameters={"C": 10 ** rng.uniform(0, 2)}, scale=bool(seed % 2)
    )
    result = equivalence.compare_operators(build_dataset(x, y, weights, "regression"), options, Runtime())
    for comparison in result.comparisons:
        assert (
            comparison.is_same_matrix
            == comparison.is_same_function
            == (comparison.name not in NON_EQUIVALENT)
        )


def test_report_is_independent_of_job_count(report, examples):
    serial, parallel = (report("equivalence", examples / "sinc.csv", "--jobs", jobs) for jobs in (1, 2))
    assert serial == parallel


@pytest.mark.parametrize(("operator", "kernel"), [("periodic", "periodic"), ("gaussian", "rbf")])
def test_penalty_matrix_is_computed_independently_of_kernel(report, examples, monkeypatch, operator, kernel):
    def measure_distance():
        result = report("equivalence", examples / "sinc.csv", "--operator", operator)
        return index_by_operator(result)[operator]["matrix_distance"]

    assert measure_distance() < 1e-12
    original = KERNEL_FUNCTIONS[kernel]
    monkeypatch.setitem(KERNEL_FUNCTIONS, kernel, lambda *arguments: 1.25 * original(*arguments))
    assert measure_distance() == pytest.approx(0.2)


def test_operators_of_other_dimensions_are_skipped_with_warning(svmcli, examples, tmp_path):
    arguments = "equivalence", examples / "pima_train.csv", "--target", "bmi"
    result = svmcli(*arguments, "--plot", tmp_path / "figure.svg")
    assert "(one dimension only)" in result.stderr and "thin-plate (two dimensions only)" in result.stderr
    assert result.stdout.count("D = K, same machine") == result.stdout.count("different machines") == 1
    assert "different machines" in (tmp_path / "figure.svg").read_text(encoding="utf-8")
    for operator in ("sobolev", "cubic-spline"):
        assert "one dimension only" in svmcli(*arguments, "--operator", operator, code=1).stderr


@pytest.mark.parametrize(
    ("options", "message", "exit_code"),
    [
        ("--operator rkhs", "by definition", 2),
        ("--kind svc", "remove --kind svc", 2),
        ("--loss huber", "epsilon or squared", 2),
        ("--operator ridge --kernel sigmoid", "not positive semidefinite", 1),
    ],
)
def test_unsupported_options_are_rejected(svmcli, examples, options, message, exit_code):
    assert message in svmcli("equivalence", examples / "sinc.csv", *options.split(), code=exit_code).stderr


def test_row_limit_is_enforced(svmcli, tmp_path):
    x = np.linspace(0, 1, 2001)
    pd.DataFrame({"x": x, "y": x**2}).to_csv(tmp_path / "data.csv", index=False)
    assert "limit of 2,000" in svmcli("equivalence", tmp_path / "data.csv", code=1).stderr


@pytest.mark.parametrize(("feature_count", "max_feature_count"), [(1, 500), (1, 10), (2, 10)])
def test_cholesky_reduction_matches_diagonalization(monkeypatch, feature_count, max_feature_count):
    rng = np.random.default_rng(0)
    x = np.round(rng.normal(size=(70, feature_count)), 2)
    dataset = build_dataset(
        x, np.sin(x).sum(axis=1) + rng.normal(size=70), rng.uniform(1, 2, 70), "regression"
    )
    expected = equivalence.compare_operators(dataset, FitOptions(), Runtime()).comparisons
    monkeypatch.setattr(reduction, "MAX_DIAGONALIZED_ROWS", 0)
    monkeypatch.setattr(reduction, "MAX_FEATURE_COUNT", max_feature_count)
    monkeypatch.setattr(reduction, "_validate_spectrum", None)  # Only diagonalization calls it.
    actual = equivalence.compare_operators(dataset, FitOptions(), Runtime()).comparisons
    for comparison, reference in zip(actual, expected, strict=True):
        # D is not K and both are singular to rounding, so this one network depends on where D is truncated.
        if comparison.name != "spectrum-half":
            assert comparison.network.predictions == pytest.approx(reference.network.predictions, abs=1e-5)
        assert comparison.is_same_function == (comparison.name not in NON_EQUIVALENT)


def test_warning_about_target_outliers_is_printed(svmcli):
    data = "x,y\n" + "".join(f"{x / 7},{1e6 if x == 9 else np.sin(x)}\n" for x in range(20))
    assert "1 extreme outlier" in svmcli("equivalence", "-", "--operator", "gaussian", stdin=data).stderr
