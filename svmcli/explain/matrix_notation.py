"""Writes any quadratic program and its Wolfe dual in matrix notation, from the program's matrices alone.

Each block of the matrices is recognised as a multiple of Φ, y, c or the like, or is given a name.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from formulations.matrices import ProblemMatrices
from svmcli.explain.algebra import Term, join_terms, make_terms, negate_terms
from svmcli.explain.document import Number
from svmcli.explain.notation import GREEK_COMMANDS, add_subscript
from svmcli.explain.number_format import format_constant
from svmcli.utils.arrays import Floats, Indices

MATCH_TOLERANCE = 1e-13  # Relative to a block's largest entry.
RESERVED_SYMBOLS = frozenset("wbcyfxiknYKLMΦφβλ")
_GREEK_LETTERS = {command.removeprefix("var"): letter for letter, command in GREEK_COMMANDS.items()}


@dataclass(frozen=True, eq=False)
class Vector:
    """A variable of the primal, or the multiplier of one of its constraints."""

    name: str  # The user's; empty for a variable that has none.
    symbol: str
    indices: Indices  # Among the columns, or among the rows, of the matrix A.


@dataclass(frozen=True)
class Factor:
    """A block of a matrix as `scale` times a symbol."""

    scale: float
    symbol: str
    transposed_symbol: str


def select_symbol(name: str, prefix: str, number: int, used_symbols: set[str]) -> str:
    """Return the letter that `name` spells, else `prefix` with `name` or `number` as its subscript."""
    letter = name.removesuffix("_star")
    letter = _GREEK_LETTERS.get(letter, letter if re.fullmatch("[a-zA-Z]", letter) else "")
    candidates = [
        letter and letter + "*" * name.endswith("_star"),
        f"{prefix}_{name}"
        if re.fullmatch(r"(?!(multiplier|auxiliary)_\d)[a-zA-Z]\w*", name, re.ASCII)
        else "",
        add_subscript(prefix, number),
    ]
    symbol = next(symbol for symbol in candidates if symbol and symbol not in used_symbols)
    used_symbols.add(symbol)
    return symbol


class MatrixNotation:
    def __init__(
        self,
        matrices: ProblemMatrices,
        variables: Iterable[Vector],
        multipliers: Iterable[Vector],
        known_blocks: Mapping[tuple[str, str], Any],
    ) -> None:
        """`known_blocks` maps a symbol and the symbol of its transpose to a matrix."""
        self.matrices, self.variables = matrices, list(variables)
        self.multipliers = [item for item in multipliers if np.isfinite(matrices.h[item.indices]).any()]
        self._known_blocks = {key: sparse.csr_array(block) for key, block in known_blocks.items()}
        self.named_blocks: dict[str, sparse.csr_array] = {}

    def is_equality(self, multiplier: Vector) -> bool:
        return bool(multiplier.indices[0] < self.matrices.equality_count)

    def format_objective(self) -> str:
        linear_terms = [
            term
            for variable in self.variables
            for term in self._build_product_terms(
                self.matrices.q[variable.indices, None], variable.symbol, True
            )
        ]
        return join_terms([*self._iter_quadratic_terms(), *linear_terms, *self._constant_terms])

    def format_constraint(self, multiplier: Vector) -> str:
        sign, left, right = self._orient_constraint(multiplier)
        operator = "=" if self.is_equality(multiplier) else "≤" if sign > 0 else "≥"
        return f"{join_terms(left)} {operator} {join_terms(right)}"

    def format_lagrangian(self) -> str:
        return join_terms([(1, self.format_objective()), *map(self.format_lagrangian_term, self.multipliers)])

    def format_lagrangian_term(self, multiplier: Vector) -> Term:
        sign, left, right = self._orient_constraint(multiplier)
        slack = join_terms(left + negate_terms(right))
        factor = multiplier.symbol + "ᵀ" * (len(multiplier.indices) > 1)
        is_symbol = " " not in slack and not slack[0].isdigit() and factor[-1] == "ᵀ"
        return sign, factor + (slack if is_symbol else f"({slack})")

    def format_stationarity(self, variable: Vector) -> str:
        quadratic, linear = self._build_gradient_terms(variable)
        if quadratic:
            return f"{join_terms(quadratic)} = {join_terms(negate_terms(linear))}"
        left, right = ([(1, text) for sign, text in linear if sign == side] for side in (-1, 1))
        return f"{join_terms(left or right)} = {join_terms(right if left else [])}"

    def format_beta(self) -> str | None:
        """Return β if stationarity in w, the first variable, reads w = Φᵀβ."""
        quadratic, linear = self._build_gradient_terms(self.variables[0])
        if quadratic != [(1, "w")] or not all("Φᵀ" in text for _, text in linear):
            return None
        return join_terms((-sign, text.replace("Φᵀ", "")) for sign, text in linear)

    def compute_beta(self, multiplier_values: Floats, y: Floats) -> Floats:
        """Evaluate the formula of `format_beta`."""
        beta, w = np.zeros(len(y)), self.variables[0]
        for multiplier in self.multipliers:
            for factor in self._decompose_block(self.matrices.a[multiplier.indices][:, w.indices]):
                beta -= (
                    factor.scale * (y if "Y" in factor.symbol else 1) * multiplier_values[multiplier.indices]
                )
        return beta

    def format_dual_objective(self) -> str:
        """A variable with a square stays in the objective, and its stationarity condition defines it."""
        terms = [
            term
            for multiplier in self.multipliers
            for term in self._build_product_terms(
                -self.matrices.h[multiplier.indices, None], multiplier.symbol, True
            )
        ]
        squares = negate_terms(self._iter_quadratic_terms())
        if self.format_beta():
            squares[0] = -1, "½βᵀKβ"
        return join_terms([*terms, *squares, *self._constant_terms])

    @property
    def _constant_terms(self) -> list[Term]:
        return make_terms([(format_constant(self.matrices.r), "")])

    def _iter_quadratic_terms(self) -> Iterator[Term]:
        for left in self.variables:
            for right in self.variables:
                for factor in self._decompose_block(self.matrices.p[left.indices][:, right.indices]):
                    coefficient = Number("½") if factor.scale == 1 else format_constant(factor.scale / 2)
                    product = f"{left.symbol}ᵀ{factor.symbol}{right.symbol}"
                    if left is right and not factor.symbol:
                        product = f"‖{left.symbol}‖²"
                    yield from make_terms([(coefficient, product)])

    def _orient_constraint(self, multiplier: Vector) -> tuple[int, list[Term], list[Term]]:
        """Return a sign, and the terms of Ax and of h times that sign. The first term is then positive."""
        rows = self.matrices.a[multiplier.indices]
        left = [
            term
            for item in self.variables
            for term in self._build_product_terms(rows[:, item.indices], item.symbol)
        ]
        right = self._build_product_terms(self.matrices.h[multiplier.indices, None], "")
        return (-1, negate_terms(left), negate_terms(right)) if left and left[0][0] < 0 else (1, left, right)

    def _build_gradient_terms(self, variable: Vector) -> tuple[list[Term], list[Term]]:
        """Return the terms of the Lagrangian's gradient in the primal variables, and the other terms."""
        rows = self.matrices.p[variable.indices]
        columns = self.matrices.a[:, variable.indices]
        quadratic = [
            term
            for item in self.variables
            for term in self._build_product_terms(rows[:, item.indices], item.symbol)
        ]
        linear = self._build_product_terms(self.matrices.q[variable.indices, None], "")
        for multiplier in self.multipliers:
            linear += self._build_product_terms(columns[multiplier.indices], multiplier.symbol, True)
        return quadratic, linear

    def _build_product_terms(self, block: Any, symbol: str, is_transposed: bool = False) -> list[Term]:
        return make_terms(
            (
                format_constant(factor.scale),
                (factor.transposed_symbol if is_transposed else factor.symbol) + symbol,
            )
            for factor in self._decompose_block(sparse.csr_array(block))
        )

    def _decompose_block(self, block: sparse.csr_array) -> list[Factor]:
        """Write `block` as a multiple of one pattern, as a·y + d, or else as a named constant."""
        if not block.count_nonzero():
            return []
        y = self._known_blocks["y", "yᵀ"]
        affine_patterns = [(("y", "yᵀ"), y), (("", "Σ "), sparse.csr_array(np.ones(y.shape)))]
        for patterns in [*([pattern] for pattern in self._iter_patterns(*block.shape)), affine_patterns]:
            if patterns[0][1].shape != block.shape or not np.isfinite(block.data).all():
                continue
            entries = sparse.hstack(
                [pattern.reshape((-1, 1)) for _, pattern in patterns] + [block.reshape((-1, 1))], "csr"
            )
            entries = entries[np.diff(entries.indptr) > 0].toarray()
            scales = np.linalg.lstsq(entries[:, :-1], entries[:, -1])[0]
            if np.abs(entries @ np.r_[scales, -1]).max() <= MATCH_TOLERANCE * abs(block).max():
                rounded_scales = (float(f"{scale:.12g}") for scale in scales)
                return [Factor(scale, *key) for scale, (key, _) in zip(rounded_scales, patterns, strict=True)]
        sign = np.sign(block.data[0])
        names = (
            name
            for name, other in self.named_blocks.items()
            if other.shape == block.shape and not (other != sign * block).nnz
        )
        symbol = next(names, add_subscript("M", len(self.named_blocks) + 1))
        self.named_blocks[symbol] = sign * block
        return [Factor(sign, symbol, symbol + "ᵀ")]

    def _iter_patterns(self, height: int, width: int) -> Iterator[tuple[tuple[str, str], sparse.csr_array]]:
        """Φ comes first, since it can equal another pattern by chance. A scalar is broadcast."""
        yield from ((key, block) for key, block in self._known_blocks.items() if "Φ" in key[0])
        yield ("", ""), sparse.eye_array(height, format="csr")
        yield ("", "Σ "), sparse.csr_array(np.ones((height, 1)))
        yield ("Σ ", ""), sparse.csr_array(np.ones((1, width)))
        for (symbol, transposed_symbol), block in self._known_blocks.items():
            yield (symbol, transposed_symbol), block
            yield (transposed_symbol, symbol), sparse.csr_array(block.T)
