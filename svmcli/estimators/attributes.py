"""The fitted attributes, in scikit-learn's layout and sign convention."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.utils.validation import check_is_fitted

from svmcli.errors import ModelError
from svmcli.model.model import Machine, Model, OptimalityCertificate
from svmcli.model.multiclass import build_coefficient_matrix
from svmcli.utils.arrays import Floats, Indices, Matrix


@dataclass(frozen=True)
class Certificate:
    """The sums of the objectives, and the largest gap and KKT violation, over all pairs of classes."""

    primal: float
    dual: float
    gap: float
    kkt_violation: float
    machines: tuple[OptimalityCertificate, ...] = field(repr=False)


def _count_iterations(machine: Machine) -> int:
    if machine.certificate is None:  # An RVM records its steps, and a BPM its bounces.
        return int(machine.diagnostics.get("steps", machine.diagnostics.get("bounces", 0)))
    if (stats := machine.certificate.solver_stats) is None:
        raise AttributeError("a version 1 model file does not record n_iter_.")
    iteration_count = stats.osqp_iterations + stats.smo_iterations + stats.newton_steps + stats.cg_iterations
    return iteration_count + (stats.solver == "cholesky")


class FittedAttributesMixin:
    model_: Model

    @property
    def _fitted_model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    @property
    def _class_order(self) -> Indices:
        """The permutation that groups the vectors by class."""
        return np.argsort(self._fitted_model.class_indices, kind="stable")

    @property
    def _sign(self) -> int:
        """In scikit-learn the later of two classes is positive, but the earlier of each pair among more."""
        return -1 if len(self._fitted_model.machines) > 1 else 1

    @property
    def support_(self) -> Indices:
        return self._fitted_model.row_numbers[self._class_order] - 1

    @property
    def support_vectors_(self) -> Matrix:
        model = self._fitted_model
        return model.schema.expand_columns(model.vectors[self._class_order])

    @property
    def n_support_(self) -> Indices:
        model = self._fitted_model
        return np.bincount(model.class_indices, minlength=len(model.schema.classes) or 1)

    @property
    def dual_coef_(self) -> Floats:
        try:
            return self._sign * build_coefficient_matrix(self._fitted_model)[:, self._class_order]
        except ModelError as error:  # `hasattr` and scikit-learn's HTML display expect an AttributeError.
            raise AttributeError(f"there is no dual_coef_: {error}") from None

    @property
    def coef_(self) -> Matrix:
        return self._stack_weights(self._fitted_model.scaling.scale, "coef_")

    @property
    def scaled_coef_(self) -> Matrix:
        """The weights of the scaled features. Unlike `coef_`, they do not depend on the columns' units."""
        return self._stack_weights(1.0, "scaled_coef_")

    def _stack_weights(self, divisor: Floats | float, name: str) -> Matrix:
        model = self._fitted_model
        if model.machines[0].w is None:
            raise AttributeError(f"{name} requires kernel='linear', but the kernel is {model.kernel.name!r}.")
        weights = np.array([machine.w for machine in model.machines])
        return model.schema.expand_columns(self._sign * weights / divisor)

    @property
    def intercept_(self) -> Floats:
        model = self._fitted_model
        return self._sign * np.array(
            [
                machine.b if machine.w is None else model.get_primal_weights(machine)[1]
                for machine in model.machines
            ]
        )

    @property
    def n_iter_(self) -> Indices | int:
        """As in scikit-learn, a classifier has a count for each pair of classes."""
        model = self._fitted_model
        counts = list(map(_count_iterations, model.machines))
        return np.array(counts) if model.schema.classes else counts[0]

    @property
    def certificate_(self) -> Certificate:
        machines = self._fitted_model.machines
        certificates = tuple(machine.certificate for machine in machines if machine.certificate)
        if not certificates:
            raise AttributeError(f"{type(self).__name__} has no certificate_: it is not a quadratic program.")
        return Certificate(
            primal=sum(certificate.primal for certificate in certificates),
            dual=sum(certificate.dual for certificate in certificates),
            gap=max(certificate.gap for certificate in certificates),
            kkt_violation=max(certificate.kkt_violation for certificate in certificates),
            machines=certificates,
        )
