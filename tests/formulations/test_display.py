"""The display formulas of every registered machine equal its CVXPY problems."""

import importlib

import numpy as np
import pytest

from formulations import gram_form, operator_network
from svmcli.explain.algebra import group_lagrangian, join_terms
from svmcli.explain.notation import (
    SYMBOLS,
    add_derived_values,
    convert_to_latex,
    evaluate_formula,
    key_by_symbol,
)
from svmcli.explain.primal_dual import get_variable_values
from svmcli.registry import MACHINES, PARAMETERS

ROW_COUNT = 6
PARAMETER_VALUE = 0.4  # Not 0.5, at which the pinball loss is symmetric.
SPECS = {spec.formulation: spec for spec in MACHINES if spec.formulation}
VARIANTS = [*SPECS, "svmc hard", "svmc no-bias", "svmr no-bias", "rn no-bias", "rn network", "svmr network"]


def declare_problems(name, generator):
    """Return the formulas, the primal, the dual, the features, and the constants by symbol."""
    phi, y, c = (
        generator.normal(size=(ROW_COUNT, 3)),
        np.tile([-1.0, 1.0], 3),
        generator.uniform(1, 2, ROW_COUNT),
    )
    module_name, _, variant = name.partition(" ")
    module, spec = importlib.import_module(f"formulations.{module_name}"), SPECS[module_name]
    formulas = module.FORMULAS
    y = y * generator.uniform(1, 3, ROW_COUNT) if spec.task == "regression" else y
    arguments = {
        key: PARAMETER_VALUE
        if PARAMETERS[key].range.contains(PARAMETER_VALUE)
        else PARAMETERS[key].default(1.0)
        for key in spec.parameter_names
        if key != "C"
    }
    constants = key_by_symbol(arguments) | {"yᵢ": y, "cᵢ": c}
    if variant == "hard":
        formulas, c = module.HARD_MARGIN_FORMULAS, np.full(ROW_COUNT, np.inf)
    elif variant == "no-bias":
        formulas, arguments["bias"] = formulas.without_bias(), False
    elif variant == "network":
        formulas, module = operator_network.make_formulas(formulas, False), operator_network
        arguments["free"] = np.ones((ROW_COUNT, 1))
    primal, dual = (
        module.primal(phi, y, c, **arguments),
        module.dual(gram_form(phi @ phi.T), y, c, **arguments),
    )
    return formulas, primal, dual, phi, constants


def randomize_variables(problem, generator):
    for variable in problem.variables():
        variable.value = generator.normal(size=variable.shape)
    return get_variable_values(problem)


def add_primal_terms(values, phi, b):
    squared_norm = values["w"] @ values["w"]
    return values | {"fᵢ": phi @ values["w"] + b, "‖w‖²": squared_norm, "aᵀDa": squared_norm}


def add_dual_terms(formulas, values, phi):
    values = add_derived_values(formulas, values)
    w = phi.T @ values["βᵢ"]
    return values | {"βᵀKβ": w @ w, "βᵀGβ": w @ w}


def assert_constraints_equal(constraints, problem, values):
    finite_constraints = [item for item in problem.constraints if np.isfinite(item.expr.value).all()]
    for actual, expected in zip(constraints, finite_constraints, strict=True):
        slack = evaluate_formula(actual.constraint_slack, values)
        assert slack == pytest.approx(expected.expr.value if actual.is_equality else -expected.expr.value)
        operator = next(operator for operator in "=≥≤" if operator in actual.relation)
        left, right = (evaluate_formula(side, values) for side in actual.relation.split(operator))
        assert (operator == "=") == (type(expected).__name__ == "Equality")
        difference = {"=": abs(left - right), "≥": left - right, "≤": right - left}[operator]
        assert difference == pytest.approx(abs(slack) if actual.is_equality else slack)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("seed", range(2))
def test_objectives_and_constraints_match_at_random_points(name, seed):
    generator = np.random.default_rng(seed)
    formulas, primal, dual, phi, constants = declare_problems(name, generator)
    values = add_primal_terms(constants | randomize_variables(primal.problem, generator), phi, primal.b.value)
    assert evaluate_formula(formulas.primal, values) == pytest.approx(primal.problem.objective.value)
    assert_constraints_equal(formulas.constraints, primal.problem, values)
    constraint_ids = [constraint.id for constraint in primal.problem.constraints]
    for variable_name, constraint in primal.multipliers.items():
        assert formulas.constraints[constraint_ids.index(constraint.id)].multiplier == SYMBOLS[variable_name]

    values = add_dual_terms(formulas, constants | randomize_variables(dual.problem, generator), phi)
    assert values["βᵢ"] == pytest.approx(dual.beta.value)
    assert evaluate_formula(formulas.dual, values) == pytest.approx(dual.problem.objective.value)
    assert_constraints_equal(formulas.dual_constraints, dual.problem, values)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "svmc hard"])
def test_optimum_is_a_stationary_point_of_the_lagrangian(name):
    formulas, primal, dual, phi, values = declare_problems(name, np.random.default_rng(2))
    for problem in (primal.problem, dual.problem):
        problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
        values |= get_variable_values(problem)
    values = add_dual_terms(formulas, values | {"b": primal.b.value}, phi)

    def evaluate_lagrangian(symbol, step):
        point = values | {symbol: values[symbol] + step}
        return evaluate_formula(formulas.lagrangian, add_primal_terms(point, phi, point["b"]))

    assert evaluate_lagrangian("w", 0) == pytest.approx(-evaluate_formula(formulas.dual, values), abs=1e-6)
    for symbol in ["w", *formulas.stationarity]:
        step = 1e-5 * np.random.default_rng(3).normal(size=np.shape(values[symbol]))
        assert abs(evaluate_lagrangian(symbol, step) - evaluate_lagrangian(symbol, -step)) < 1e-9
    values = add_primal_terms(values, phi, values["b"])
    for group in group_lagrangian(formulas)[0]:
        expected = evaluate_formula(join_terms([group.term]), values)
        assert evaluate_formula(group.stationary_value, values) == pytest.approx(expected, abs=1e-6)
    conditions = [condition.split(" = ") for condition in formulas.stationarity.values()]
    for left, right in [*conditions, *formulas.slacks.items()]:
        assert evaluate_formula(left, values) == pytest.approx(evaluate_formula(right, values), abs=1e-4)
    if formulas.loss:
        assert evaluate_formula(f"½‖w‖² + Σ cᵢ({formulas.loss})", values) == pytest.approx(
            primal.problem.value
        )


@pytest.mark.parametrize("name", VARIANTS)
def test_collected_terms_sum_to_the_lagrangian(name):
    generator = np.random.default_rng(4)
    formulas, primal, dual, phi, values = declare_problems(name, generator)
    values |= randomize_variables(primal.problem, generator) | randomize_variables(dual.problem, generator)
    values |= {symbol: generator.normal(size=ROW_COUNT) for symbol in ("μᵢ", "μ*ᵢ")} | {"b": primal.b.value}
    values = add_dual_terms(formulas, add_primal_terms(values, phi, values["b"]), phi)
    groups, constant_terms = group_lagrangian(formulas)
    collected = "½‖w‖² − Σ βᵢ(fᵢ − b) + " + join_terms([(1, "0"), *(g.term for g in groups), *constant_terms])
    assert evaluate_formula(collected, values) == pytest.approx(evaluate_formula(formulas.lagrangian, values))


@pytest.mark.parametrize("name", SPECS)
def test_latex_of_formulas_is_ascii(name):
    formulas = importlib.import_module(f"formulations.{name}").FORMULAS
    texts = [formulas.lagrangian, formulas.dual, formulas.loss, formulas.free_vector_bias, formulas.model]
    texts += [
        *formulas.stationarity.values(),
        *(constraint.relation for constraint in formulas.dual_constraints),
    ]
    assert convert_to_latex(" ".join(texts)).isascii()
