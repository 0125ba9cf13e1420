"""Fits too large for polishing. The duality gap is recomputed here from the textbook formulas."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from svmcli.data.dataset import build_dataset
from svmcli.errors import LimitError, NoSolutionError
from svmcli.model.serialization import serialize_model
from svmcli.options import FitOptions
from svmcli.registry import PARAMETERS
from svmcli.training.assembly import assemble_model
from svmcli.training.context import build_training_context
from svmcli.training.pipeline import make_qp_trainer, train_model
from svmcli.utils.runtime import Runtime


def make_noisy_data(row_count, feature_count=4, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + 0.5 * rng.normal(size=row_count)


def fit_model(x, y, runtime=None, **arguments):
    parameters = {name: arguments.pop(name) for name in PARAMETERS if name in arguments}
    options = FitOptions(scale=False, parameters=parameters, **arguments)
    classes = tuple(map(str, range(int(y.max()) + 1))) if options.task == "classification" else ()
    return train_model(build_dataset(x, y, None, options.task, classes=classes), options, runtime).model


def assert_optimal(model, x, y, tol):
    machine, parameters = model.machines[0], model.kernel.to_dict()
    beta, cost = machine.coefficients, model.parameters["C"]
    expansion = pairwise_kernels(x, model.vectors, parameters.pop("name"), **parameters) @ beta
    f, squared_norm = expansion + machine.b, beta @ expansion[model.row_numbers - 1]
    if model.kind == "svc":
        y = 2.0 * y - 1
        loss, penalty = np.maximum(0, 1 - y * f), 0
        assert (beta * y[model.row_numbers - 1] > 0).all()
    elif model.kind == "svr":
        epsilon = model.parameters["epsilon"]
        loss, penalty = np.maximum(0, np.abs(y - f) - epsilon), epsilon * np.abs(beta).sum()
    else:
        loss, penalty = (y - f) ** 2, beta @ beta / (4 * cost)
    assert model.kind == "rn" or np.abs(beta).max() <= cost
    assert not model.bias or abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
    primal, dual = (
        squared_norm / 2 + cost * loss.sum(),
        y[model.row_numbers - 1] @ beta - penalty - squared_norm / 2,
    )
    assert -1e-9 <= (primal - dual) / primal <= tol
    assert machine.certificate.primal == pytest.approx(primal, rel=1e-7)
    assert machine.certificate.kkt_violation <= tol


@pytest.mark.parametrize(
    "row_count, arguments",
    [
        (5500, {"kind": "svc"}),
        (5500, {"kind": "svr", "tol": 1e-6}),
        (5500, {"kind": "svc", "kernel": "linear", "C": 100}),
        (5500, {"kind": "svr", "kernel": "linear", "bias": False}),
        (3500, {"kind": "rn", "tol": 1e-6}),
        (3500, {"kind": "rn", "kernel": "linear"}),
        (1500, {"kind": "svc", "C": 1e4}),
        (1500, {"kind": "svc", "gamma": 10, "bias": False}),
        (1500, {"kind": "svr", "kernel": "poly", "epsilon": 0}),
    ],
    ids=str,
)
def test_the_tolerance_is_reached(row_count, arguments):
    x, y = make_noisy_data(row_count)
    y = (y > 0).astype(int) if arguments["kind"] == "svc" else y
    assert_optimal(fit_model(x, y, **arguments), x, y, arguments.get("tol", 1e-3))


def test_sorted_imbalanced_duplicate_rows_are_solved():
    x, y = make_noisy_data(2000)
    order = np.repeat(np.argsort(y), 3)
    x, y = x[order], (y[order] > np.quantile(y, 0.99)).astype(int)
    assert_optimal(fit_model(x, y, kind="svc", C=10), x, y, 1e-3)


@pytest.mark.parametrize("kind", ["svc", "nu-svc", "svr", "nu-svr", "one-class"])
def test_duplicate_rows_give_the_weighted_fit(kind):
    x, y = make_noisy_data(400)
    x, counts = x.round(), np.random.default_rng(1).integers(1, 7, 400)
    options = FitOptions(kind=kind, tol=1e-7)
    y, classes = ((y > 0).astype(int), ("a", "b")) if "svc" in kind else (y, ())
    weighted, repeated = (
        train_model(build_dataset(*arrays, options.task, classes=classes), options)
        .model.machines[0]
        .certificate
        for arrays in ((x, y, counts), (x.repeat(counts, axis=0), y.repeat(counts), None))
    )
    assert repeated.primal == pytest.approx(weighted.primal, rel=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_wide_dense_and_sparse_data_are_solved(kernel):
    x, y = make_noisy_data(1200, 150)
    y = (y > 0).astype(int)
    assert_optimal(fit_model(x, y, kind="svc", kernel=kernel), x, y, 1e-3)
    wide = sparse.random_array((1200, 5000), density=0.004, format="csr", rng=0)
    model = fit_model(wide, y, kind="svc", kernel=kernel)
    assert sparse.issparse(model.vectors)
    assert_optimal(model, wide, y, 1e-3)


def test_a_noiseless_curve_is_solved_at_a_large_cost():
    """The loss is nearly zero, so the relative gap needs a far smaller violation than the tolerance."""
    x = np.random.default_rng(0).normal(size=(5500, 1))
    y = np.sin(2 * x[:, 0]) + x[:, 0]
    assert_optimal(fit_model(x, y, kind="svr", C=1000, gamma=10), x, y, 1e-3)


@pytest.mark.parametrize("kernel, row_count", [("linear", 3000), ("poly", 1200), ("rbf", 6000)])
def test_inseparable_classes_are_reported(kernel, row_count):
    x, y = make_noisy_data(row_count, 2)
    with pytest.raises(NoSolutionError, match="separable"):
        fit_model(x, (y > 0).astype(int), kind="svc", kernel=kernel, C=np.inf)


@pytest.mark.parametrize("kind, class_count", [("svr", 0), ("rn", 0), ("svc", 5)])
def test_the_model_does_not_depend_on_jobs(kind, class_count):
    x, y = make_noisy_data(5200)
    y = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y) if class_count else y
    assert serialize_model(fit_model(x, y, Runtime(1), kind=kind)) == serialize_model(
        fit_model(x, y, Runtime(3), kind=kind)
    )


@pytest.mark.parametrize("kind", ["svr", "rn"])
def test_kernel_values_stay_within_memory(kind):
    x, y = make_noisy_data(6000)
    fit_model(x[:50], y[:50], kind=kind)
    tracemalloc.start()
    model = fit_model(x, y, Runtime(1, memory_bytes=10 * 10**6), kind=kind)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 10**6  # K alone would take 288 MB
    assert_optimal(model, x, y, 1e-3)


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("kind", ["svc", "svr"])
def test_warm_starts_that_reuse_the_cached_product_are_optimal(kind, copy_count):
    x, y = (np.repeat(values, copy_count, axis=0) for values in make_noisy_data(1500 // copy_count))
    y, options = (y > 0) * 1 if kind == "svc" else y, FitOptions(kind, scale=False)
    dataset = build_dataset(x, y, None, options.task, classes=("0", "1") if kind == "svc" else ())
    base_context, warm_start, previous_cost = build_training_context(dataset, options, Runtime()), None, 1.0
    for cost in (0.07, 0.3, 0.31, 7.0, 0.9):
        context = base_context.with_hyperparameters(options.with_parameters(C=cost))
        warm_start = warm_start and warm_start.scale_multipliers(cost / previous_cost)
        result = make_qp_trainer(context, is_search_step=True).train(context.subproblems[0], warm_start)
        assert_optimal(assemble_model(context, [result.machine]), x, y, options.tol)
        warm_start, previous_cost = result.warm_start, cost


@pytest.mark.parametrize(
    "row_count, arguments, expected",
    [
        (2001, {"kind": "svr", "route": "whole"}, "route='whole' .* 2,001 rows exceed the maximum of 2,000"),
        (2001, {"kind": "svr", "form": "primal"}, "form='primal' .* 2,001 rows exceed the maximum of 2,000"),
        (6001, {"kind": "nu-svr", "bias": False}, "6,001 rows exceed the maximum of 6,000"),
    ],
)
def test_a_size_limit_names_the_option_and_the_row_count(row_count, arguments, expected):
    with pytest.raises(LimitError, match=expected):
        fit_model(*make_noisy_data(row_count), **arguments)
