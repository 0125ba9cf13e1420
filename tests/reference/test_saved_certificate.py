"""Recompute each certificate from the saved JSON and the data, with no code from the package."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

KERNEL_OPTIONS = ["--kernel rbf", "--kernel linear", "--kernel poly --degree 2", "--kernel laplacian"]
KERNEL_MACHINES = [
    "--kind svc -C 3",
    "--kind svc --class-weight balanced --probability",
    "--kind svc --loss squared-hinge",
    "--kind svc -C inf",
    "--kind svr",
    "--kind svr --loss huber --delta 0.2",
    "--kind svr --loss quantile --quantile 0.8",
    "--kind rn -C 5",
    "--kind rn --loss epsilon",
    "--kind rn --operator ridge",
    "--kind rn --operator ridge --loss epsilon",
    "--kind nu-svc --nu 0.45",
    "--kind nu-svr --nu 0.4",
    "--kind one-class --nu 0.2",
]
OPERATOR_FEATURE_COUNTS = {
    "sobolev": 3,
    "gaussian": 3,
    "linear-spline": 1,
    "cubic-spline": 1,
    "thin-plate": 2,
    "periodic": 1,
}


def make_table(options, seed, row_count=48, feature_count=3, class_count=2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count))
    y = 20 + x[:, 0] + np.sin(2 * x[:, -1]) + 0.3 * rng.normal(size=row_count)
    if "svc" in options:
        y = np.arange(row_count) % class_count
        x += (9 if "inf" in options else 1.5) * np.eye(feature_count)[y]
    if "one-class" in options:
        x += 3  # The origin must lie outside the rows for the linear kernel.
    table = pd.DataFrame(x).add_prefix("x").assign(weight=rng.uniform(0.5, 2, row_count))
    return table if "one-class" in options else table.assign(y=y)


def compute_kernel(kernel, x):
    distance, gamma = cdist(x, x), kernel.get("gamma")
    match kernel["name"]:
        case "linear":
            return x @ x.T
        case "poly":
            return (gamma * x @ x.T + kernel["coef0"]) ** kernel["degree"]
        case "rbf":
            return np.exp(-gamma * distance**2)
        case "laplacian":
            return np.exp(-gamma * distance)
        case "linear-spline":
            return -distance / 2
        case "cubic-spline":
            return distance**3 / 12
        case "thin-plate":
            return distance**2 * np.log(np.where(distance > 0, distance, 1)) / (8 * np.pi)
        case "periodic":
            r = distance % (2 * np.pi)
            return (np.pi**4 / 90 - np.pi**2 * r**2 / 12 + np.pi * r**3 / 12 - r**4 / 48) / np.pi
    raise AssertionError(kernel)


@dataclass
class DualTerms:
    """The dual maximises linear·β − ½βᵀKβ − ½Σ diagonal·β² − epsilon·Σ|β| over lower ≤ β ≤ upper."""

    linear: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    diagonal: np.ndarray | float = 0.0
    epsilon: float = 0.0


def compute_loss_and_dual_terms(model, machine, y, f, costs):
    """Return the primal objective without ½‖w‖², and the terms of the dual."""
    parameters, residual, infinite = model["parameters"], y - f, np.full(len(y), np.inf)

    def make_signed_box(bound):
        return np.where(y > 0, 0, -bound), np.where(y > 0, bound, 0)

    match model["kind"], model["loss"]:
        case "svc", "hinge":
            loss = 0 if parameters["C"] is None else costs @ np.maximum(0, 1 - y * f)
            return loss, DualTerms(y, *make_signed_box(costs))
        case "svc", "squared-hinge":
            return costs @ np.maximum(0, 1 - y * f) ** 2, DualTerms(
                y, *make_signed_box(infinite), 0.5 / costs
            )
        case "nu-svc", _:
            rho = machine["facts"]["rho"]
            loss = costs @ (np.maximum(0, rho - y * f) - parameters["nu"] * rho)
            return loss, DualTerms(rho * y, *make_signed_box(costs))
        case "one-class", _:
            loss = costs @ (np.maximum(0, -f) + parameters["nu"] * machine["b"])
            return loss, DualTerms(0 * y, 0 * costs, costs)
        case "nu-svr", _:
            epsilon = machine["facts"]["epsilon"]
            loss = costs @ (np.maximum(0, np.abs(residual) - epsilon) + parameters["nu"] * epsilon)
            return loss, DualTerms(y, -costs, costs, epsilon=epsilon)
        case _, "epsilon":
            epsilon = parameters["epsilon"]
            return costs @ np.maximum(0, np.abs(residual) - epsilon), DualTerms(y, -costs, costs, 0, epsilon)
        case _, "huber":
            delta, magnitude = parameters["delta"], np.abs(residual)
            loss = costs @ np.where(magnitude <= delta, magnitude**2, 2 * delta * magnitude - delta**2)
            return loss, DualTerms(y, -2 * costs * delta, 2 * costs * delta, 0.5 / costs)
        case _, "quantile":
            tau = parameters["quantile"]
            loss = costs @ np.maximum(tau * residual, (tau - 1) * residual)
            return loss, DualTerms(y, (tau - 1) * costs, tau * costs)
        case _, "squared":
            return costs @ residual**2, DualTerms(y, -infinite, infinite, 0.5 / costs)
    raise AssertionError(model["kind"])


def compute_bias_bounds(terms, beta, f_without_bias):
    """Return the lower and upper bound that the KKT conditions put on b."""
    gradient = terms.linear - f_without_bias - terms.diagonal * beta
    can_increase = ~np.isclose(beta, terms.upper, rtol=1e-12, atol=0)
    can_decrease = ~np.isclose(beta, terms.lower, rtol=1e-12, atol=0)
    return (
        (gradient - terms.epsilon * np.where(beta >= 0, 1, -1))[can_increase].max(initial=-np.inf),
        (gradient - terms.epsilon * np.where(beta > 0, 1, -1))[can_decrease].min(initial=np.inf),
    )


def check_machine(model, machine, x, y, weights, support, max_gap):
    kind, parameters, certificate = model["kind"], model["parameters"], machine["optimum"]
    costs = (parameters.get("C", 1.0) or np.inf) * weights
    rho = machine["facts"].get("rho", 1.0)  # nu-svc saves its coefficients and b divided by rho.
    kernel, b = compute_kernel(model["kernel"], x), rho * machine["b"]
    coefficients = np.zeros(len(y))
    coefficients[support] = rho * np.array(machine["coefficients"])
    w = rho * np.array(machine["w"] or np.zeros(x.shape[1]))
    is_linear = model["kernel"]["name"] == "linear"
    f = (0 if is_linear else kernel @ coefficients) + x @ w + b

    beta = coefficients
    dual_norm = beta @ kernel @ beta
    primal_norm = w @ w if is_linear else dual_norm
    if model["operator"] == "ridge":
        beta = np.zeros(len(y))
        beta[support] = certificate["alpha"] * np.sign(y - f)[support]
        primal_norm, dual_norm = coefficients**2 @ (1 / weights), (kernel @ beta) ** 2 @ weights
    loss, terms = compute_loss_and_dual_terms(model, machine, y, f, costs)

    rounding = 1e-9 * np.abs(beta).sum()
    assert (terms.lower - rounding <= beta).all() and (beta <= terms.upper + rounding).all()
    total = parameters.get("nu", 0) * (0 if np.isinf(costs).any() else costs.sum())
    if model["bias"]:
        assert beta.sum() == pytest.approx(total if kind == "one-class" else 0, abs=rounding)
    if model["operator"] in ("cubic-spline", "thin-plate"):
        assert beta @ x == pytest.approx(0, abs=rounding)
    if kind == "nu-svc":
        assert y @ beta == pytest.approx(total, abs=rounding)
    if kind == "nu-svr":
        assert np.abs(beta).sum() <= total + rounding

    primal = primal_norm / 2 + loss
    if np.isinf(costs).all():
        primal /= (y * f).min() ** 2
    dual = -dual_norm / 2 - np.sum(terms.diagonal * beta**2) / 2
    if kind != "nu-svc":
        dual += terms.linear @ beta - (0 if kind == "nu-svr" else terms.epsilon * np.abs(beta).sum())
    gap = (primal - dual) / abs(primal)
    assert (certificate["primal"], certificate["dual"]) == pytest.approx((primal, dual), rel=1e-9)
    assert certificate["gap"] == pytest.approx(gap, abs=1e-9)
    assert -1e-9 <= gap <= max_gap

    if not model["bias"]:
        assert b == 0
        return
    low, high = compute_bias_bounds(terms, beta, f - b)
    if kind == "one-class":
        violation_scale = np.median(kernel.diagonal()) * weights.mean()  # An upper bound on it.
    else:
        violation_scale = rho if machine["classes"] else np.sqrt(np.cov(y, aweights=weights, ddof=0))
    tolerance = (certificate["kkt_violation"] + 1e-9) * violation_scale
    # A one-class b keeps free vectors at f > 0 despite a relative error of 1e-11 in the kernel values.
    inlier_margin = 2e-11 * abs(b) if kind == "one-class" else 0
    assert low - tolerance <= b <= high + tolerance + inlier_margin
    saved_low, saved_high = certificate["b_interval"]
    b_rounding = 4 * np.spacing(abs(machine["b"]) + 1)
    assert saved_low is None or saved_low - b_rounding <= machine["b"]
    assert saved_high is None or machine["b"] <= saved_high + b_rounding
    if not kind.startswith("nu-") and model["operator"] not in ("cubic-spline", "thin-plate"):
        saved = [-np.inf if saved_low is None else saved_low, np.inf if saved_high is None else saved_high]
        assert saved == pytest.approx(sorted([low, high]), abs=1e-8 * violation_scale + inlier_margin)


def check_model(model, table, max_gap=1e-8):
    x = table.filter(like="x").to_numpy()
    vector_rows = np.array(model["rows"]) - 1
    assert np.reshape(model["vectors"], (-1, x.shape[1])) == pytest.approx(x[vector_rows], rel=1e-14)
    x = (x - model["scaling"]["center"]) / model["scaling"]["scale"]
    y, weights = np.array(table.get("y", np.zeros(len(x)))), table.weight.to_numpy()
    if model["options"]["class_weight"] == "balanced":
        totals = np.bincount(y, weights)
        weights = weights * totals.mean() / totals[y]
    for machine in model["machines"]:
        pair = machine["classes"]
        rows = np.flatnonzero(np.isin(y, pair)) if pair else np.arange(len(y))
        targets = np.where(y[rows] == pair[1], 1.0, -1.0) if pair else y
        support = np.searchsorted(rows, vector_rows[machine["support"]])
        check_machine(model, machine, x[rows], targets, weights[rows], support, max_gap)


@pytest.fixture(scope="module")
def fit_model(svmcli, tmp_path_factory):
    path = tmp_path_factory.mktemp("certificate") / "data.csv"

    def fit_table(table, options):
        table.to_csv(path, index=False)
        result = svmcli("fit", path, "--weight", "weight", "-o", "-", *options.split())
        return json.loads(result.stdout)["model"]

    return fit_table


@pytest.mark.parametrize("kernel", KERNEL_OPTIONS)
@pytest.mark.parametrize("options", KERNEL_MACHINES)
@settings(max_examples=3)
@given(
    seed=st.integers(0, 10**6), class_count=st.sampled_from([2, 3]), bias=st.booleans(), scale=st.booleans()
)
@example(seed=0, class_count=2, bias=True, scale=False)
def test_kernel_machines(fit_model, options, kernel, seed, class_count, bias, scale):
    if "one-class" in options:
        bias, scale = True, scale and "linear" not in kernel
    options = f"{options} {kernel}{'' if bias else ' --no-bias'}{'' if scale else ' --no-scale'}"
    table = make_table(options, seed, class_count=class_count)
    check_model(fit_model(table, options), table)


@pytest.mark.parametrize("loss", ["squared", "epsilon"])
@pytest.mark.parametrize("operator", OPERATOR_FEATURE_COUNTS)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_operator_networks(fit_model, operator, loss, seed):
    options = f"--kind rn --operator {operator} --loss {loss}"
    table = make_table(options, seed, feature_count=OPERATOR_FEATURE_COUNTS[operator])
    check_model(fit_model(table, options), table)


@pytest.mark.parametrize("kernel", KERNEL_OPTIONS[:2])
@pytest.mark.parametrize("options", [options for options in KERNEL_MACHINES if "ridge" not in options])
def test_fits_above_1000_rows(fit_model, options, kernel):
    options = f"{options.removesuffix(' --probability')} {kernel} --no-scale"
    table = make_table(options, seed=1, row_count=1100)
    check_model(fit_model(table, options), table, max_gap=1e-3)


@pytest.mark.parametrize("field", ["b", "coefficients"])
def test_the_check_rejects_a_perturbed_model(fit_model, field):
    table = make_table("--kind svr", seed=0)
    model = fit_model(table, "--kind svr")
    machine = model["machines"][0]
    machine[field] = (np.array(machine[field]) * (1 - 1e-6)).tolist()
    with pytest.raises(AssertionError):
        check_model(model, table)
