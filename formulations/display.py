"""The types of a machine's `FORMULAS`: its mathematics as text, which `svmcli explain` prints and evaluates.

fᵢ is f(xᵢ), and gᵢ is fᵢ − b.
"""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Constraint:
    relation: str
    multiplier: str  # In the symbols of the other problem.
    constraint_slack: str  # The expression that is ≥ 0 for an inequality, or = 0 for an equality.

    @property
    def is_equality(self) -> bool:
        return " = " in self.relation

    @property
    def lagrangian_term(self) -> str:
        """The multiplier times the constraint slack, which is zero at the optimum."""
        slack = self.constraint_slack
        return self.multiplier + (f"({slack})" if " " in slack else slack)


def make_nonnegative(symbol: str, multiplier: str) -> Constraint:
    return Constraint(f"{symbol} ≥ 0", multiplier, symbol)


def make_box(symbol: str, lower_multiplier: str, upper_multiplier: str) -> tuple[Constraint, Constraint]:
    """Return the two constraints of 0 ≤ `symbol` ≤ cᵢ."""
    upper = Constraint(f"{symbol} ≤ cᵢ", upper_multiplier, f"cᵢ − {symbol}")
    return make_nonnegative(symbol, lower_multiplier), upper


BIAS_CONSTRAINT = Constraint("Σ βᵢ = 0", "b", "Σ βᵢ")


@dataclass(frozen=True)
class Formulas:
    """Constraints are in the order of the CVXPY problems' constraints."""

    primal: str
    constraints: tuple[Constraint, ...]
    stationarity: dict[str, str]  # The condition ∂L/∂v = 0 for each primal variable v other than w.
    beta: str
    dual: str
    dual_constraints: tuple[Constraint, ...]
    slacks: dict[str, str]  # The optimal value of each slack variable for a given f.
    measure: tuple[str, str]  # The name and formula of the quantity that a row's constraint restricts.
    # A row's location if its constraint is inactive, if it is active, and if it needs a slack variable.
    region_labels: tuple[str, str, str]
    free_vector_bias: str  # The b that the KKT conditions of a free support vector imply.
    loss: str = ""  # Empty unless the machine minimises mean loss + λ‖f‖².
    remark: str = ""  # Relates a machine without `loss` to one with it; $ delimits mathematics.
    model: str = "f(x) = ⟨w, φ(x)⟩ + b"
    expansion: tuple[str, str] = ("w", "w = Σ βᵢφ(xᵢ)")  # The penalised variable and its stationarity.
    penalty: str = "‖w‖²"

    @property
    def lagrangian(self) -> str:
        terms = (
            f"{'+' if constraint.is_equality else '−'} Σ {constraint.lagrangian_term}"
            for constraint in self.constraints
        )
        return " ".join([self.primal, *terms])

    @property
    def inequalities(self) -> list[Constraint]:
        return [constraint for constraint in self.constraints if not constraint.is_equality]

    @property
    def free_variables(self) -> list[str]:
        """The primal variables that are multipliers of the dual's equalities, b first."""
        return [constraint.multiplier for constraint in self.dual_constraints if constraint.is_equality]

    def without_bias(self) -> Self:
        return replace(
            self,
            model=self.model.replace(" + b", ""),
            stationarity={name: condition for name, condition in self.stationarity.items() if name != "b"},
            dual_constraints=tuple(
                constraint for constraint in self.dual_constraints if constraint.multiplier != "b"
            ),
        )
