"""Users' formulations in the trainer, against Clarabel on the same declaration."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formulations import Dual, Primal, huber, nu_svc, nu_svr, quantile, rn, squared_hinge, svmc, svmr
from svmcli.data.dataset import build_dataset
from svmcli.errors import FormulationError, LimitError, NoSolutionError
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.training.declaration import load_formulation
from svmcli.training.pipeline import train_model

GAMMA = 0.5


def make_module(build, task="classification"):
    """`build(w, f, y, c)` returns the objective, or a tuple of it and the constraints."""

    def primal(phi, y, c, bias=True):
        w, b = cp.Variable(phi.shape[1]), cp.Variable() if bias else 0
        built = build(w, phi @ w + b, y, c)
        objective, *constraints = built if isinstance(built, tuple) else (built,)
        return Primal(cp.Problem(cp.Minimize(objective), constraints), w, b)

    return SimpleNamespace(TASK=task, primal=primal)


def make_data(task, row_count=40, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count + 10, 3))
    y = (x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * rng.normal(size=len(x)))[:row_count]
    y = y if task == "regression" else np.where(y > 0.2, 1.0, -1.0)
    return x[:row_count], y, rng.uniform(0.5, 2, row_count), x[row_count:]


def train(module, x, y, weights, parameters=None, **options):
    classes = () if module.TASK == "regression" else ("a", "b")
    dataset = build_dataset(x, y > 0 if classes else y, weights, module.TASK, classes=classes)
    parameters = {"C": 1.0, **({} if "kernel" in options else {"gamma": GAMMA}), **(parameters or {})}
    formulation = None if "kind" in options else load_formulation(module)
    return train_model(
        dataset, FitOptions(formulation=formulation, parameters=parameters, scale=False, **options)
    ).model


def compute_kernel(x, z):
    return np.exp(-GAMMA * ((x[:, None] - z) ** 2).sum(axis=2))


def assert_matches_clarabel(module, data=None, cost=1.0, **options):
    """Return the route. b need not be unique, so the predictions are compared without it."""
    x, y, weights, new_x = data or make_data(module.TASK)
    model = train(module, x, y, weights, {"C": cost}, **options)
    phi, new_phi = x, new_x
    if "kernel" not in options:
        values, vectors = np.linalg.eigh(compute_kernel(x, x))
        whitening = vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])
        phi, new_phi = compute_kernel(x, x) @ whitening, compute_kernel(new_x, x) @ whitening
    primal = module.primal(phi, y, cost * weights, bias=options.get("bias", True))
    optimum = primal.problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    (machine,) = model.machines
    assert (machine.certificate.primal, machine.certificate.dual) == pytest.approx((optimum,) * 2, 1e-7, 1e-9)
    decisions = Predictor(model).compute_decisions(new_x)[:, 0]
    assert decisions - machine.b == pytest.approx(new_phi @ primal.w.value, abs=1e-4)
    low, high = machine.certificate.b_interval
    if options.get("bias", True) and machine.certificate.route != "general-qp":
        assert (
            (-np.inf if low is None else low) - 1e-4
            <= primal.b.value
            <= (np.inf if high is None else high) + 1e-4
        )
    return machine.certificate.route


def make_penalty(w):
    return cp.sum_squares(w) / 2


def shortfall(f, y):
    return 1 - cp.multiply(y, f)


def build_scaled_slacks(w, f, y, c):
    xi = cp.Variable(len(y), nonneg=True)
    return 7 * (make_penalty(w) + 2 * c @ xi) + 3, 5 * cp.multiply(y, f) + 10 * xi >= 5


def build_row_loop(w, f, y, c):
    slacks = [cp.Variable() for _ in y]
    margins = [y[i] * f[i] >= 1 - slack for i, slack in enumerate(slacks)]
    return make_penalty(w) + c @ cp.hstack(slacks), *margins, *(slack >= 0 for slack in slacks)


SEPARABLE = {
    "maximum": lambda w, f, y, c: make_penalty(w) + c @ cp.maximum(shortfall(f, y), -0.3 * shortfall(f, y)),
    "scaled-slacks": build_scaled_slacks,
    "row-loop": build_row_loop,
    "mean-loss": lambda w, f, y, c: cp.sum_squares(0.2 * w) + cp.sum(cp.pos(shortfall(f, y))) / len(y),
    "squared-hinge": lambda w, f, y, c: cp.sum(w**2) + cp.sum_squares(cp.pos(shortfall(f, y))),
    "huber-hinge": lambda w, f, y, c: make_penalty(w) + c @ cp.huber(cp.pos(shortfall(f, y)), 0.4),
    "double-hinge": lambda w, f, y, c: (
        make_penalty(w) + c @ (cp.pos(shortfall(f, y)) + cp.pos(shortfall(f, y) - 0.6))
    ),
    "margin-mean": lambda w, f, y, c: make_penalty(w) + c @ (cp.pos(shortfall(f, y)) + 0.1 * shortfall(f, y)),
    "by-class": lambda w, f, y, c: (
        make_penalty(w) + cp.sum(cp.pos(1 - f[y > 0])) + cp.sum_squares(1 + f[y < 0])
    ),
    "masked": lambda w, f, y, c: make_penalty(w) + (c * (c > 0.8)) @ cp.pos(shortfall(f, y)),
    "r-quantile": lambda w, f, y, c: make_penalty(w) + c @ (cp.abs(y - f) / 2 + 0.3 * (y - f)),
    "r-tube": lambda w, f, y, c: make_penalty(w) + c @ cp.pos(cp.abs(y - f) - 0.2),
    "r-squared-tube": lambda w, f, y, c: make_penalty(w) + c @ cp.square(cp.pos(cp.abs(y - f) - 0.2)),
    "r-expectile": lambda w, f, y, c: (
        make_penalty(w) + c @ (cp.square(cp.pos(y - f)) + 3 * cp.square(cp.neg(y - f)))
    ),
    "r-elastic": lambda w, f, y, c: cp.quad_form(w, np.eye(w.size)) + cp.norm1(y - f) + cp.sum_squares(y - f),
}
GENERAL = {
    "mean-f": lambda w, f, y, c: (make_penalty(w) + c @ cp.pos(shortfall(f, y)), cp.sum(f[::2]) >= 4),
    "slack-budget": lambda w, f, y, c: (make_penalty(w), c @ cp.pos(shortfall(f, y)) <= 12),
    "largest-losses": lambda w, f, y, c: make_penalty(w) + cp.sum_largest(cp.pos(shortfall(f, y)), 25),
    "r-nonnegative": lambda w, f, y, c: (make_penalty(w) + c @ cp.square(y - f), f >= 0),
    "r-ordered": lambda w, f, y, c: (cp.sum_squares(2 * w) + c @ cp.abs(y - f), cp.diff(f[:8]) >= 0),
    "r-minimax": lambda w, f, y, c: make_penalty(w) + 5 * cp.norm_inf(y - f),
}


def get_module(name):
    return make_module(
        (SEPARABLE | GENERAL)[name], "regression" if name.startswith("r-") else "classification"
    )


@pytest.mark.parametrize("name", SEPARABLE)
def test_separable_loss_takes_the_standard_route(name):
    assert assert_matches_clarabel(get_module(name)) == "whole"


def build_nu_classifier(w, f, y, c, nu=0.55):
    rho = cp.Variable(nonneg=True)
    return make_penalty(w) - nu * rho + c @ cp.pos(rho - cp.multiply(y, f)) / c.sum()


def build_nu_regression(w, f, y, c, minimum=0.0, nu=0.4):
    width = cp.Variable()
    return 3 * (
        make_penalty(w) + nu * c.sum() * width / 2 + c @ cp.pos(cp.abs(y - f) - width / 2)
    ), width >= minimum


@pytest.mark.parametrize("options", [{}, {"solver": "smo", "kernel": "linear"}], ids=str)
@pytest.mark.parametrize(
    ("build", "task"), [(build_nu_classifier, "classification"), (build_nu_regression, "regression")]
)
def test_nu_machine_takes_the_standard_route(build, task, options):
    assert assert_matches_clarabel(make_module(build, task), **options) != "general-qp"


def build_concave_tube(w, f, y, c):
    """The tube is not linear in the shared variable."""
    width = cp.Variable()
    return make_penalty(w) + 5 * width + c @ cp.pos(cp.abs(y - f) - cp.minimum(width, 0.5 * width + 0.1))


@pytest.mark.parametrize(
    "build",
    [
        lambda *arguments: build_nu_regression(*arguments, minimum=3.0),
        lambda *arguments: build_nu_regression(*arguments, nu=1.5),
        build_concave_tube,
    ],
)
def test_shared_variable_that_is_no_multiplier_at_the_optimum(build):
    assert assert_matches_clarabel(make_module(build, "regression")) == "general-qp"


def declare_penalized_bias(phi, y, c, bias=True):
    w, b = cp.Variable(phi.shape[1]), cp.Variable()
    objective = cp.sum_squares(w) + 0.3 * cp.square(b) + c @ cp.pos(shortfall(phi @ w + b, y))
    return Primal(cp.Problem(cp.Minimize(objective)), w, b)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "linear"}, {"route": "working-set"}, {"solver": "smo"}, {"rank": 40}], ids=str
)
def test_penalized_bias_takes_the_standard_route(options):
    module = SimpleNamespace(TASK="classification", primal=declare_penalized_bias)
    assert assert_matches_clarabel(module, **options) != "general-qp"


def test_declared_dual_with_a_nonneg_attribute():
    def dual(quadratic, y, c, nu, bias=True):
        alpha = cp.Variable(len(y), nonneg=True)
        beta = cp.multiply(y, alpha)
        constraints = [alpha <= c, cp.sum(beta) == 0, nu * c.sum() - cp.sum(alpha) == 0]
        return Dual(cp.Problem(cp.Maximize(-quadratic(beta) / 2), constraints), beta)

    data, module = (
        make_data("classification")[:3],
        SimpleNamespace(TASK=nu_svc.TASK, primal=nu_svc.primal, dual=dual),
    )
    actual, expected = (train(item, *data).machines[0] for item in (module, nu_svc))
    assert actual.coefficients == pytest.approx(expected.coefficients)


def test_w_as_a_difference_of_nonnegative_variables():
    def primal(phi, y, c, bias=True):
        parts, b = cp.Variable((2, phi.shape[1]), nonneg=True), cp.Variable()
        w = parts[0] - parts[1]
        return Primal(cp.Problem(cp.Minimize(cp.sum(parts) + c @ cp.pos(shortfall(phi @ w + b, y)))), w, b)

    assert_matches_clarabel(SimpleNamespace(TASK="classification", primal=primal), kernel="linear")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda *arguments: build_nu_classifier(*arguments, nu=1.2), "unbounded"),
        (lambda w, f, y, c: make_penalty(w) - cp.sum(f) + cp.sum(cp.pos(shortfall(f, y))) / 2, "unbounded"),
        (
            lambda w, f, y, c: (make_penalty(w) + c @ cp.pos(shortfall(f, y)), f >= 1, cp.mean(f) <= 0.9),
            "infeasible",
        ),
    ],
)
def test_problem_without_an_optimum_on_badly_scaled_features(build, cause):
    x, y, weights, _ = make_data("classification", 20)
    with pytest.raises(NoSolutionError, match=cause):
        train(make_module(build), (x + 5) * [1e6, 1e3, 1e-3], y, weights, kernel="linear")


@pytest.mark.parametrize("name", GENERAL)
def test_general_qp(name):
    assert assert_matches_clarabel(get_module(name)) == "general-qp"


@pytest.mark.parametrize("name", ["double-hinge", "margin-mean", "masked", "r-elastic"])
@pytest.mark.parametrize(
    "options",
    [{"route": "working-set", "bias": False}, {"solver": "smo"}, {"form": "primal", "kernel": "linear"}],
    ids=str,
)
def test_solver_options(name, options):
    assert_matches_clarabel(get_module(name), **options)


TERMS = (
    cp.pos,
    cp.neg,
    cp.abs,
    cp.square,
    lambda r: cp.huber(r, 0.3),
    lambda r: cp.square(cp.pos(r)),
    lambda r: cp.maximum(r, -2 * r - 1, 0.5 * r + 0.1),
)


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.sampled_from(TERMS), st.sampled_from([0, -0.5, 0.25]), st.sampled_from([1, 0.1, 3])),
        min_size=1,
        max_size=3,
    )
)
def test_any_sum_of_piecewise_terms(terms):
    def build_objective(w, f, y, c):
        return make_penalty(w) + sum(factor * c @ term(y - f - shift) for term, shift, factor in terms)

    assert (
        assert_matches_clarabel(make_module(build_objective, "regression"), kernel="linear") != "general-qp"
    )


@pytest.mark.parametrize(
    ("module", "kind", "loss"),
    [
        (svmc, "svc", None),
        (squared_hinge, "svc", "squared-hinge"),
        (svmr, "svr", None),
        (huber, "svr", "huber"),
        (quantile, "svr", "quantile"),
        (rn, "rn", None),
        (nu_svr, "nu-svr", None),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_built_in_module_equals_its_machine_with_default_parameters(module, kind, loss):
    x, y, weights, new_x = make_data(module.TASK)
    actual, expected = (
        train(module, x, y, weights, {"C": None}, **options) for options in ({}, {"kind": kind, "loss": loss})
    )
    assert actual.parameters == expected.parameters
    assert actual.machines[0].certificate.route == expected.machines[0].certificate.route
    assert Predictor(actual).compute_decisions(new_x) == pytest.approx(
        Predictor(expected).compute_decisions(new_x), abs=1e-8
    )


@pytest.mark.parametrize("square", [lambda w: cp.norm(w) ** 2, lambda w: w @ w])
def test_spellings_of_the_penalty_that_cvxpy_does_not_take_as_quadratic(square):
    data, module = (
        make_data("regression")[:3],
        make_module(lambda w, f, y, c: square(w) / 2 + c @ (y - f) ** 2, "regression"),
    )
    actual, expected = (train(module, *data, **options).machines[0] for options in ({}, {"kind": "rn"}))
    assert actual.coefficients == pytest.approx(expected.coefficients)


def test_general_qp_keeps_only_its_support_vectors():
    data = make_data("regression")[:3]
    actual = train(SimpleNamespace(TASK="regression", primal=nu_svr.primal), *data, form="primal")
    expected = train(nu_svr, *data, kind="nu-svr")
    assert actual.machines[0].certificate.route == "general-qp"
    assert actual.row_numbers.tolist() == expected.row_numbers.tolist()
    assert actual.machines[0].coefficients == pytest.approx(expected.machines[0].coefficients, abs=1e-7)


@pytest.mark.parametrize(("x_offset", "y_offset"), [(1.7e9, 0), (0, 1e9)])
def test_large_offset_changes_only_b_of_a_general_qp(x_offset, y_offset):
    x, y, weights, _ = make_data("regression")
    actual, expected = (
        train(get_module("r-minimax"), *data, weights, kernel="linear").machines[0]
        for data in ((x + x_offset, y + y_offset), (x, y))
    )
    assert actual.w == pytest.approx(expected.w, abs=1e-5)
    assert actual.b == pytest.approx(expected.b + y_offset - x_offset * actual.w.sum(), abs=1e-4)


def test_general_qp_with_no_active_constraint():
    def build_objective(w, f, y, c):
        shift = cp.Variable(len(y), bounds=[-100, 100])
        return make_penalty(w) + c @ cp.square(y - f - shift), cp.sum(f) <= 1000

    assert (
        assert_matches_clarabel(make_module(build_objective, "regression"), kernel="linear") == "general-qp"
    )


def test_hard_margin():
    x, y, weights, _ = make_data("classification")
    actual, expected = (
        train(svmc, x, y, weights, {"C": np.inf}, **options) for options in ({}, {"kind": "svc"})
    )
    assert actual.machines[0].certificate.primal == pytest.approx(expected.machines[0].certificate.primal)
    with pytest.raises(NoSolutionError, match="svmc.py: the problem is infeasible"):
        train(svmc, x, y, weights, {"C": np.inf}, kernel="linear")


def test_declared_dual_without_a_solution():
    with pytest.raises(NoSolutionError, match="nu_svc.py: the problem is unbounded"):
        train(nu_svc, *make_data("classification")[:3], {"nu": 1.5})


@pytest.mark.parametrize("name", ["maximum", "mean-f"])
def test_full_rank_approximation_is_exact(name):
    x, y, weights, new_x = make_data("classification")
    actual, expected = (
        Predictor(train(get_module(name), x, y, weights, rank=rank)) for rank in (len(y), None)
    )
    assert actual.compute_decisions(new_x) == pytest.approx(expected.compute_decisions(new_x), abs=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda w, f, y, c: (make_penalty(w) + c @ cp.pos(shortfall(f, y)), w[0] <= 100),
        lambda w, f, y, c: make_penalty(w) + 1e-4 * cp.norm1(w) + c @ cp.pos(shortfall(f, y)),
        lambda w, f, y, c: make_penalty(w) / w.size + c @ cp.pos(shortfall(f, y)),
    ],
)
def test_components_of_w_need_the_linear_kernel(build):
    assert assert_matches_clarabel(make_module(build), kernel="linear") == "general-qp"
    with pytest.raises(FormulationError, match="components of w.*kernel='linear'"):
        train(make_module(build), *make_data("classification")[:3])


def test_other_uses_of_phi_are_not_mistaken_for_a_loss_in_f():
    def primal(phi, y, c, bias=True):
        w, b = cp.Variable(phi.shape[1]), cp.Variable()
        margins = (y[:, None] * phi) @ w + y * b
        return Primal(
            cp.Problem(cp.Minimize(make_penalty(w) + c @ cp.pos(np.linalg.norm(phi, axis=1) - margins))), w, b
        )

    assert (
        assert_matches_clarabel(SimpleNamespace(TASK="classification", primal=primal), kernel="linear")
        == "general-qp"
    )


def test_size_limit_applies_only_to_a_general_qp():
    x, y, weights, _ = make_data("classification", 2100)
    with pytest.raises(LimitError, match="2,100 rows exceed the limit of 2,000"):
        train(get_module("mean-f"), x, y, weights)
    certificate = train(get_module("double-hinge"), x, y, weights).machines[0].certificate
    assert (certificate.route, certificate.gap <= 1e-3) == ("working-set", True)
