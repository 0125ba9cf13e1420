"""Builds the stand-alone CVXPY script of `explain --code` from the source of the formulations."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from formulations import base
from svmcli.explain.fit import ExplainedFit
from svmcli.kernels.functions import KERNEL_FUNCTIONS, Kernel, compute_distance
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense

LINE_WIDTH = 100
MAX_LISTED_FEATURE_COUNT = 100  # With more features than this and than rows, the script lists K, not x.

HEADER_CODE = '''\
"""{title}: the primal and the dual, solved independently. It needs only CVXPY."""

import warnings
from collections import namedtuple

import cvxpy as cp
import numpy as np
{imports}
Primal = namedtuple("Primal", "problem w b multipliers")
Dual = namedtuple("Dual", "problem beta equalities")
'''
FACTORIZATION_CODE = """\
eigenvalues, eigenvectors = np.linalg.eigh({matrix})
is_positive = eigenvalues >= 1e-13 * eigenvalues.max()
phi = eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])  # {matrix} = phi @ phi.T"""
SOLVE_CODE = """\
def solve_first_convergent(*declarations):
    \"""Try equivalent declarations under several OSQP settings, and return the first that converges.\"""
    settings = dict(eps_abs=1e-9, eps_rel=1e-9, max_iter=200_000, adaptive_rho_interval=200)
    for overrides in (dict(), dict(sigma=1e-3), dict(adaptive_rho=False), dict(scaling=0)):
        for declared in declarations:
            with warnings.catch_warnings(action="ignore"):
                declared.problem.solve(cp.OSQP, warm_start=False, **settings, **overrides)
            if declared.problem.status == cp.OPTIMAL:
                return declared
    raise SystemExit("OSQP did not converge. Standardise the features or use a smaller C.")


solved_primal = solve_first_convergent(primal(phi, {arguments}))
solved_dual = solve_first_convergent(
    dual(gram_form({matrix}), {arguments}),
    dual(lambda beta: cp.sum_squares(phi.T @ beta), {arguments}),  # better conditioned
)

print("primal", solved_primal.problem.value)
print("dual", -solved_dual.problem.value)
print("beta", solved_dual.beta.value.round(8) + 0.0)"""


def build_script(fit: ExplainedFit) -> str:
    """The script contains only numbers from the input, since a name could end a comment or a string."""
    arguments = ", ".join(
        name if isinstance(value, np.ndarray) else f"{name}={value!r}"
        for name, value in fit.problem.arguments.items()
    )
    data_code = "\n".join([*_iter_data_lines(fit), *_iter_feature_lines(fit)])
    solve_code = SOLVE_CODE.format(arguments=arguments, matrix="G" if fit.is_network else "K")
    if not fit.is_network:
        solve_code += '\nprint("b", solved_primal.b.value)'
    imports = "from scipy.spatial.distance import cdist\n" if "cdist" in data_code else ""
    header = HEADER_CODE.format(title=fit.context.spec.title, imports=imports)
    return "\n\n".join([header, *_collect_sources(fit.trainer.formulation), data_code, solve_code]) + "\n"


def _collect_sources(formulation: ModuleType) -> list[str]:
    """Return the source of `primal` and `dual`, preceded by that of the functions that they call."""
    sources = [_get_untyped_source(formulation.primal), _get_untyped_source(formulation.dual)]
    for name, module in inspect.getmembers(formulation, inspect.ismodule):
        if module.__name__.startswith("formulations.") and f"{name}.dual(" in sources[-1]:
            sources[-1] = sources[-1].replace(f"{name}.dual(", f"{name}_dual(")
            sources.insert(0, _get_untyped_source(module.dual).replace("def dual(", f"def {name}_dual("))
    calls = "".join(sources) + "gram_form("
    helpers = [
        _get_untyped_source(function)
        for name, function in inspect.getmembers(base, inspect.isfunction)
        if inspect.getmodule(function) is base and f"{name}(" in calls
    ]
    return helpers + sources


def _get_untyped_source(function: Callable[..., Any]) -> str:
    """Remove the annotations, whose types the script does not define."""
    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return re.sub(
        r"(?s).*?:\n", f"def {function.__name__}{signature}:\n", inspect.getsource(function), count=1
    )


def _iter_data_lines(fit: ExplainedFit) -> Iterator[str]:
    context = fit.context
    costs = fit.costs
    row_indices = fit.subproblem.row_indices
    kernel, scaling = context.kernel, context.scaling
    yield _format_assignment("y", fit.subproblem.y)
    if len(set(costs)) > 1:
        yield _format_assignment("c", costs)
    else:
        yield f"c = np.full(len(y), {_format_literal(costs[0])})"
    if _lists_gram_matrix(fit):
        yield _format_assignment("K", context.gram.take(row_indices).to_array())
        return
    x = to_dense(context.dataset.x[row_indices])
    yield _format_assignment("x", np.where(np.isnan(x), scaling.fill, x))
    if not scaling.is_identity:
        yield from (_format_assignment("mean", scaling.center), _format_assignment("std", scaling.scale))
        yield "x = (x - mean) / std"
    yield build_kernel_code(kernel)


def build_kernel_code(kernel: Kernel) -> str:
    """Return code that computes K from x, by the source of the function that training calls."""
    if kernel.name == "linear":
        return "K = x @ x.T"
    function, scale = KERNEL_FUNCTIONS[kernel.name], kernel.argument_scale
    source = _get_untyped_source(function).replace("exp_in_place(", "np.exp(")
    helpers = [_get_untyped_source(compute_distance)] if "compute_distance(" in source else []
    if kernel.spec.is_radial:
        arguments = f'-{scale!r} * cdist(x, x, "sqeuclidean")'
    else:
        arguments = f"{scale!r} * x @ x.T + {kernel.coef0!r}" + (
            f", {kernel.degree}" if kernel.degree else ""
        )
    return "\n\n".join(["", *helpers, source, f"K = {function.__name__}({arguments})"])


def _lists_gram_matrix(fit: ExplainedFit) -> bool:
    is_wide = fit.model.schema.encoded_width > max(fit.row_count, MAX_LISTED_FEATURE_COUNT)
    return fit.context.kernel.name == "precomputed" or is_wide


def _iter_feature_lines(fit: ExplainedFit) -> Iterator[str]:
    """Yield the code that defines `phi`, and for an operator network `free` and `G`."""
    options = fit.context.options
    if not fit.is_network:
        is_explicit = fit.context.kernel.name == "linear" and not _lists_gram_matrix(fit)
        yield "phi = x" if is_explicit else FACTORIZATION_CODE.format(matrix="K")
        return
    degree = options.operator_spec.null_space_degree
    constant = f"np.ones((len(y), {int(options.bias)}))"
    yield f"free = np.c_[{constant}, x]" if degree == 1 else f"free = {constant}"
    if options.operator == "ridge":
        yield f"phi = K * np.sqrt(c / {fit.context.parameters['C']!r})  # D = 1 / the row weights"
        yield "G = phi @ phi.T"
        return
    if degree is None:
        yield "G = K  # since D = K"
    else:
        yield "projector = np.eye(len(y)) - free @ np.linalg.pinv(free)"
        yield "G = projector @ K @ projector  # D = K, which is only conditionally positive definite"
        yield "G = (G + G.T) / 2"
    yield FACTORIZATION_CODE.format(matrix="G")


def _format_literal(value: Any) -> str:
    return re.sub(r"\binf\b", "np.inf", repr(value.tolist()))


def _format_assignment(name: str, values: Floats) -> str:
    statement = f"{name} = np.array({_format_literal(values)})"
    return textwrap.fill(statement, LINE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
