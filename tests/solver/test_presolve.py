import numpy as np
import pytest

from formulations import rn, squared_hinge, svmc, svmr
from svmcli.kernels.functions import Kernel
from svmcli.solver.dispatch import solve_program
from svmcli.solver.kkt import DualIterate, KKTChecker
from svmcli.solver.presolve import DuplicateRowReduction, has_conflicting_duplicates

RBF = Kernel("rbf", 0.5)


@pytest.mark.parametrize(
    "formulation, arguments", [(svmc, {}), (squared_hinge, {}), (rn, {}), (svmr, {"epsilon": 0.1})]
)
def test_the_expanded_solution_is_optimal_for_the_original_rows(formulation, arguments, build_program):
    rng = np.random.default_rng(0)
    x, y = rng.integers(6, size=(60, 1)), rng.choice([-1, 1], 60)
    program = build_program(x, y, rng.uniform(0.5, 2, 60), formulation, RBF, **arguments)
    reduction = DuplicateRowReduction.from_program(program)
    assert len(reduction.reduced_program.gram) == len(np.unique(np.c_[x, y], axis=0))
    solution = solve_program(reduction.reduced_program, 1e-10, route="working-set")
    t = reduction.expand_solution(solution.certificate.t)
    assert program.compute_error(KKTChecker(program.form, program.gram).check(DualIterate(t))) < 1e-9


def test_few_duplicates_are_not_merged(build_program):
    program = build_program([[0], [0], [1], [2], [3]], [1, 1, -1, 1, -1], kernel=RBF)
    assert DuplicateRowReduction.from_program(program) is None


@pytest.mark.parametrize("y, expected", [([1, -1, 1], True), ([1, 1, -1], False)])
def test_duplicates_conflict_only_if_their_labels_differ(y, expected, build_program):
    assert has_conflicting_duplicates(build_program([[0], [0], [1]], y, np.inf, kernel=RBF)) == expected
