"""A user's declaration with the arguments of one fit: its validated primal and dual, and their structure."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np

from formulations.base import Dual, Primal, QuadraticForm, gram_form
from formulations.matrices import (
    ProblemClassError,
    ProblemMatrices,
    compile_matrices,
    normalize_problem,
    rewrite_problem,
)
from svmcli.errors import FormulationError, InseparableError, NoSolutionError, NotReachedError, Option
from svmcli.solver.canonicalization import CompiledDual, compile_dual
from svmcli.solver.derived_dual import declare_standard_dual, derive_standard_form, make_compiled_dual
from svmcli.solver.dual_check import check_dual
from svmcli.solver.probing import RowProblem, declare_on_rows, is_rotation_invariant
from svmcli.solver.shared_variable import SharedVariableDual, derive_shared_variable_dual
from svmcli.training.declaration import Declaration
from svmcli.utils.arrays import Floats
from svmcli.utils.runtime import Runtime


def _has_variables(problem: cp.Problem, expression: cp.Expression) -> bool:
    return {item.id for item in problem.variables()} >= {item.id for item in expression.variables()}


@dataclass(frozen=True)
class UserProblem:
    declaration: Declaration
    arguments: Mapping[str, Any]  # See `Declaration.call_function`.

    @property
    def row_count(self) -> int:
        return len(self.arguments["y"])

    @contextmanager
    def attribute_errors(self, function_name: str = "primal") -> Iterator[None]:
        """Add the user's file to the errors of the solver, which does not know it."""
        path = self.declaration.path
        try:
            yield
        except ProblemClassError as error:
            is_hard = np.isinf(self.arguments["c"]).any() and "infinite" in str(error)
            advice = t" Give a finite {Option('C')}." if is_hard else ""
            raise FormulationError(t"{path}: the {function_name} {error!s}.{advice}") from None
        except InseparableError:
            raise InseparableError(
                f"{path}: the problem is infeasible: the classes are not separable by this kernel."
            ) from None
        except (FormulationError, NoSolutionError, NotReachedError) as error:
            if str(error).startswith(path):
                raise
            raise type(error)(t"{path}: {error}") from None

    def declare_primal(self, phi: Floats) -> Primal:
        primal = self.declaration.call_function("primal", phi.copy(), self.arguments)
        if not (isinstance(primal, Primal) and isinstance(primal.problem, cp.Problem)):
            actual = (
                f"Primal({type(primal.problem).__name__}, ...)"
                if isinstance(primal, Primal)
                else type(primal).__name__
            )
            raise self.declaration.make_error(
                f"primal must return formulations.Primal(cp.Problem, w, b), not {actual}."
            )
        with self.attribute_errors():
            problem = normalize_problem(primal.problem)
        problem, w = self._resolve_weights(problem, primal.w, phi.shape[1])
        problem, b = self._resolve_bias(problem, primal.b)
        return Primal(problem, w, b, primal.multipliers or {})

    def _resolve_weights(self, problem: cp.Problem, w: Any, width: int) -> tuple[cp.Problem, cp.Variable]:
        """An expression, such as the difference of two non-negative variables, gets a variable of its own."""
        is_vector = isinstance(w, cp.Expression) and w.shape == (width,) and w.is_affine()
        if not (is_vector and w.variables() and _has_variables(problem, w)):
            raise self.declaration.make_error(
                "Primal.w must be the problem's cp.Variable(phi.shape[1]), or an affine expression of that "
                "shape in its variables."
            )
        if isinstance(w, cp.Variable):
            return problem, w
        variable = cp.Variable(width, name="w")
        return cp.Problem(problem.objective, [*problem.constraints, variable - w == 0]), variable

    def _resolve_bias(self, problem: cp.Problem, b: Any) -> tuple[cp.Problem, cp.Expression]:
        """Under `bias=False`, 0 replaces a variable b, whether or not the primal constrains it to 0."""
        b = cp.Constant(b or 0.0) if b is None or isinstance(b, Real) else b
        is_scalar = isinstance(b, cp.Expression) and b.size == 1 and b.is_affine()
        if is_scalar and not self.arguments["bias"] and isinstance(b, cp.Variable):
            zero = cp.Constant(np.zeros(b.shape))
            problem = rewrite_problem(problem, lambda node: zero if node is b else None)
            constraints = [item for item in problem.constraints if item.variables() or not item.value()]
            return cp.Problem(problem.objective, constraints), cp.Constant(0.0)
        if not (is_scalar and _has_variables(problem, b)):
            raise self.declaration.make_error(
                "Primal.b must be a scalar variable of the problem, or a constant."
            )
        if not self.arguments["bias"] and (b.variables() or np.any(b.value)):
            raise self.declaration.make_error(
                t"{Option('bias', False)} fixes b = 0, but primal ignores its argument bias=False."
            )
        return problem, b

    def declare_dual(self, quadratic: QuadraticForm) -> Dual:
        dual = self.declaration.call_function("dual", quadratic, self.arguments)
        is_valid = isinstance(dual, Dual) and isinstance(dual.problem, cp.Problem)
        if not (is_valid and isinstance(dual.beta, cp.Expression) and dual.beta.shape == (self.row_count,)):
            raise self.declaration.make_error(
                "dual must return formulations.Dual(cp.Problem, beta), with an entry of beta for each row."
            )
        return dual

    def compile_primal(self, phi: Floats) -> tuple[Primal, ProblemMatrices]:
        primal = self.declare_primal(phi)
        with self.attribute_errors():
            return primal, compile_matrices(primal.problem)

    def can_compile_primal(self, phi: Floats) -> bool:
        with suppress(FormulationError):
            return bool(self.compile_primal(phi))
        return False

    # Synthetic features can fail where the real ones do not. A real error recurs on the real features.
    @cached_property
    def row_problem(self) -> RowProblem | None:
        with suppress(FormulationError):
            return declare_on_rows(self.declare_primal, self.row_count)
        return None

    @cached_property
    def uses_components(self) -> bool:
        """Whether the primal depends on the basis of w, which only the linear kernel defines."""
        with suppress(FormulationError):
            return not is_rotation_invariant(self.declare_primal, self.row_count)
        return True

    @cached_property
    def derived_dual(self) -> CompiledDual | None:
        with self.attribute_errors():
            declared = self.row_problem
            return derive_standard_form(declared, declared.matrices) if declared else None

    @cached_property
    def shared_variable_dual(self) -> SharedVariableDual | None:
        if self.derived_dual or not self.row_problem:
            return None
        with self.attribute_errors():
            return derive_shared_variable_dual(self.row_problem)

    @property
    def any_derived_dual(self) -> CompiledDual | None:
        return self.shared_variable_dual.compiled if self.shared_variable_dual else self.derived_dual

    def compile_declared_dual(self) -> CompiledDual | None:
        """Return None unless it has the standard form, with finite losses and b as a plain variable."""
        rows = self.row_problem
        if not rows or (rows.b is not None) != self.arguments["bias"] or rows.b_factor != 1:
            return None
        module: Any = SimpleNamespace(dual=self.declare_dual)
        with suppress(ValueError):
            form = compile_dual(module, {}).form
            return None if form.has_hard_constraints else make_compiled_dual(form)
        return None

    def make_module(self, dual: CompiledDual) -> Any:
        """Return the equivalent of a module of `formulations`, with the standard form `dual`."""
        return SimpleNamespace(
            primal=lambda phi, **_: self.declare_primal(phi),
            dual=lambda quadratic, **_: declare_standard_dual(dual, quadratic),
        )

    def check_dual(self, phi: Floats, runtime: Runtime) -> float:
        """Return the relative gap of the declared dual on the features `phi`; see `dual_check.check_dual`."""
        primal, dual = self.compile_primal(phi)[0], self.declare_dual(gram_form(phi @ phi.T))
        with self.attribute_errors("dual"):
            form = self.derived_dual.form if self.derived_dual else None
            return check_dual(primal, dual, phi, form, self.row_problem is not None, runtime)
