"""The trainer of a regularization network whose operator is not the RKHS norm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from formulations import operator_network
from svmcli.errors import LimitError, Message, Option
from svmcli.kernels.gram import GramMatrix
from svmcli.model.model import Machine
from svmcli.operators.domain import build_null_space
from svmcli.operators.reduction import (
    BYTES_PER_MATRIX_ENTRY,
    MAX_DENSE_ROW_COUNT,
    Reduction,
    reduce_green_kernel,
    reduce_ridge_penalty,
)
from svmcli.solver.dispatch import Solution
from svmcli.solver.program import QuadraticProgram
from svmcli.training.context import Subproblem, kernel_property
from svmcli.training.qp import QPResult, QPTrainer
from svmcli.utils.arrays import Floats


@dataclass(frozen=True)
class OperatorNetworkTrainer(QPTrainer):
    @property
    def formulation(self) -> ModuleType:
        return operator_network

    @property
    def warnings(self) -> Sequence[Message]:
        return ()

    @property
    def gram(self) -> GramMatrix:
        """G = K D⁻¹ K"""
        return self.reduction.gram

    @kernel_property
    def reduction(self) -> Reduction:
        context, operator = self.context, self.context.options.operator_spec
        null_space = build_null_space(context.dataset, context.options, context.x)
        if self._stores_kernel_matrix:
            self._check_matrix_size()
        if operator.name == "ridge":
            return reduce_ridge_penalty(context.gram, null_space, context.weights)
        return reduce_green_kernel(context.gram, null_space, operator.null_space_degree is not None)

    def estimate_memory(self, row_count: int) -> int:
        return BYTES_PER_MATRIX_ENTRY * row_count**2 if self._stores_kernel_matrix else 0

    def build_arguments(self, y: Floats, costs: Floats) -> dict[str, Any]:
        return self.reduction.build_arguments(y, costs, self.context.parameters.get("epsilon"))

    def extract_result(
        self, subproblem: Subproblem, problem: QuadraticProgram, solution: Solution
    ) -> QPResult:
        context, certificate = self.context, solution.certificate
        expansion = self.reduction.recover_expansion(subproblem.y, certificate)
        support = np.flatnonzero((expansion.a != 0) | (certificate.beta != 0))
        offsets = (
            certificate.intervals[0] - certificate.multipliers[0] if context.options.bias else np.zeros(2)
        )
        low, high = (float(expansion.b + offset) if np.isfinite(offset) else None for offset in offsets)
        result = super().extract_result(subproblem, problem, solution)
        assert result.machine.certificate
        saved_certificate = replace(
            result.machine.certificate,
            b_interval=(low, high),
            alpha=np.abs(certificate.beta[support]),
            slack=certificate.slack[support],
            bounded=certificate.bounded[support],
        )
        linear_part = expansion.gamma if expansion.gamma.size else None
        w = expansion.a @ context.x if context.kernel.name == "linear" else linear_part
        machine = Machine(None, support, expansion.a[support], expansion.b, w, saved_certificate)
        return replace(result, machine=machine, fitted=expansion.fitted)

    @property
    def _stores_kernel_matrix(self) -> bool:
        operator = self.context.options.operator_spec
        return operator.name == "ridge" or operator.null_space_degree is not None

    def _check_matrix_size(self) -> None:
        context, row_count = self.context, len(self.context.weights)
        cause = t"{Option('operator', context.options.operator)} stores the full kernel matrix"
        advice = t"Fit a sample, or use {Option('operator', 'gaussian')}."
        if row_count > MAX_DENSE_ROW_COUNT:
            raise LimitError(
                t"{cause}: {row_count:,} rows exceed the limit of {MAX_DENSE_ROW_COUNT:,}. {advice}"
            )
        if (required_bytes := self.estimate_memory(row_count)) > context.runtime.memory_bytes:
            memory = Option("memory", required_bytes // 10**6 + 1)
            raise LimitError(t"{cause}: {row_count:,} rows need {memory} or more. {advice}")
