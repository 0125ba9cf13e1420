"""The trainer of a low-rank fit: the same formulations on a Nyström approximation of the kernel."""

from dataclasses import dataclass, replace

import numpy as np

from svmcli.kernels.gram import GramMatrix
from svmcli.kernels.nystroem import NystroemApproximation
from svmcli.solver.dispatch import Solution
from svmcli.solver.program import QuadraticProgram
from svmcli.training.context import Subproblem, kernel_property
from svmcli.training.qp import QPResult, QPTrainer
from svmcli.utils.arrays import Floats, Indices

# A landmark whose relative pivot is smaller adds almost nothing, and would make the coefficients cancel.
PIVOT_TOLERANCE = 1e-8


@dataclass(frozen=True)
class LowRankTrainer(QPTrainer):
    @kernel_property
    def _approximation(self) -> tuple[GramMatrix, Indices, Floats]:
        """The approximate Gram matrix, the sorted landmarks, and the map from w to their coefficients."""
        options = self.context.options
        assert options.rank
        nystroem = NystroemApproximation.from_sample(
            self.context.gram, options.rank, PIVOT_TOLERANCE, options.seed
        )
        order = np.argsort(nystroem.landmarks)
        return (
            nystroem.build_gram_matrix(),
            nystroem.landmarks[order],
            nystroem.compute_whitening(len(order))[order],
        )

    @property
    def gram(self) -> GramMatrix:
        return self._approximation[0]

    def extract_result(
        self, subproblem: Subproblem, problem: QuadraticProgram, solution: Solution
    ) -> QPResult:
        """Express f = Φw + b as an expansion on the landmarks, each of which keeps its row's multiplier."""
        result, (_, landmarks, whitening) = (
            super().extract_result(subproblem, problem, solution),
            self._approximation,
        )
        machine, certificate = result.machine, result.machine.certificate
        assert machine.w is not None and certificate

        def select_landmarks(values: Floats) -> Floats:
            by_row = np.zeros(len(self.gram), values.dtype)
            by_row[machine.support] = values
            return by_row[landmarks]

        arrays = {
            name: select_landmarks(getattr(certificate, name)) for name in ("alpha", "slack", "bounded")
        }
        machine = replace(
            machine,
            support=landmarks,
            coefficients=whitening @ machine.w,
            w=None,
            certificate=replace(certificate, **arrays),  # type: ignore[arg-type]
        )
        return replace(result, machine=machine)
