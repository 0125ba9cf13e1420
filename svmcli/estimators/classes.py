"""The classifiers, regressors and outlier detector. `estimator_dataclass` adds each kind's arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from svmcli.data.dataset import Dataset
from svmcli.errors import OptionError
from svmcli.estimators.base import KernelMachine, estimator_dataclass
from svmcli.estimators.callable_kernel import KernelFunction
from svmcli.estimators.formulation import FormulationMixin
from svmcli.estimators.validation import validate_targets
from svmcli.model.multiclass import compute_vote_scores
from svmcli.options import FitOptions
from svmcli.utils.arrays import Floats


def _check_probability(classifier: Classifier) -> bool:
    if not getattr(classifier, "probability", classifier.has_native_probabilities):
        raise AttributeError("probabilities require probability=True.")
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, KernelMachine):
    task = "classification"

    class_weight: str | Mapping[Any, float] | None = None
    decision_function_shape: str = "ovr"
    positive: Any = None
    threshold: float | None = None

    @property
    def class_weight_(self) -> Floats:
        class_weights = self._fitted_model.class_weights
        return np.ones(len(self.classes_)) if class_weights is None else class_weights

    def predict(self, X: Any) -> NDArray[Any]:
        x = self._encode_features(X)
        return self.classes_[self._predictor.map_decisions(self._predictor.predict_class_indices, x)]

    def decision_function(self, X: Any) -> Floats:
        """Return f for two classes. For more, a score for each class ("ovr") or −f for each pair ("ovo")."""
        x, shape = self._encode_features(X), self.decision_function_shape
        if shape not in ("ovr", "ovo"):
            raise OptionError(f"decision_function_shape must be 'ovr' or 'ovo', not {shape!r}.")
        if len(self.classes_) == 2:
            return self._predictor.map_decisions(np.ravel, x)
        return self._predictor.map_decisions(self._compute_class_scores if shape == "ovr" else np.negative, x)

    @available_if(_check_probability)
    def predict_proba(self, X: Any) -> Floats:
        x = self._encode_features(X)
        if not self.model_.has_probabilities:
            raise OptionError("this model was fitted without probability=True; fit it again.")
        return self._predictor.map_decisions(self._predictor.compute_probabilities, x)

    @available_if(_check_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _compute_class_scores(self, decisions: Floats) -> Floats:
        return compute_vote_scores(decisions, len(self.classes_))

    def _encode_targets(self, y: Any) -> tuple[Any, dict[str, Any]]:
        labels, class_indices = np.unique(validate_targets(self, y, are_labels=True), return_inverse=True)
        return class_indices, {str(label): label for label in labels}

    def _build_options(self, dataset: Dataset, labels: list[Any], **overrides: Any) -> FitOptions:
        factors, name_by_label = self.class_weight, dict(zip(labels, dataset.schema.classes, strict=True))
        if isinstance(factors, Mapping):
            # A fold may lack a class, so unknown labels are ignored if every class has a factor.
            # Otherwise they are probably misspelled, and are passed on for training to reject.
            kept_labels = name_by_label if name_by_label.keys() <= factors.keys() else factors
            factors = {name_by_label.get(label, repr(label)): factors[label] for label in kept_labels}
        elif not isinstance(factors, str | None):
            raise OptionError(f"class_weight must be 'balanced' or a dictionary by label, not {factors!r}.")
        positive = None if self.positive is None else name_by_label.get(self.positive, str(self.positive))
        return super()._build_options(dataset, labels, class_weight=factors, positive=positive, **overrides)


class Regressor(RegressorMixin, KernelMachine):
    task = "regression"

    def predict(self, X: Any) -> Floats:
        x = self._encode_features(X)
        return self._predictor.map_decisions(self._predictor.predict_labels, x)

    def _encode_targets(self, y: Any) -> tuple[Any, dict[str, Any]]:
        return validate_targets(self, y, are_labels=False), {}


class OutlierDetector(OutlierMixin, KernelMachine):
    task = "unsupervised"

    def predict(self, X: Any) -> NDArray[Any]:
        """Return 1 for an inlier and −1 for an outlier."""
        x = self._encode_features(X)
        return self._predictor.map_decisions(self._predictor.predict_labels, x)

    def decision_function(self, X: Any) -> Floats:
        x = self._encode_features(X)
        return self._predictor.map_decisions(np.ravel, x)

    def score_samples(self, X: Any) -> Floats:
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Floats:
        return -self.intercept_


@estimator_dataclass
class SVC(FormulationMixin, Classifier):
    """Support vector classification, with `loss` "hinge", "squared-hinge" or "squared"."""

    kind = "svc"


@estimator_dataclass
class NuSVC(Classifier):
    """ν-classification: `nu` bounds the fraction of margin errors."""

    kind = "nu-svc"

    nu: float = 0.5


@estimator_dataclass
class RVC(Classifier):
    """Relevance vector classification, whose probabilities need no calibration."""

    kind = "rvm"
    has_native_probabilities = True

    def _compute_class_scores(self, decisions: Floats) -> Floats:
        scores = self._predictor.compute_weighted_probabilities(decisions)
        return scores / scores.sum(axis=1, keepdims=True)


@estimator_dataclass
class BPM(Classifier):
    """The Bayes point machine."""

    kind = "bpm"


@estimator_dataclass
class SVR(FormulationMixin, Regressor):
    """Support vector regression, with `loss` "epsilon", "huber" (`delta`) or "quantile"."""

    kind = "svr"


@estimator_dataclass
class NuSVR(Regressor):
    """ν-regression: `nu` bounds the fraction of rows outside the tube, whose width is fitted."""

    kind = "nu-svr"

    nu: float = 0.5


@estimator_dataclass
class RN(Regressor):
    """A regularization network, with `loss` "squared" or "epsilon". An `operator` may select the kernel."""

    kind = "rn"

    kernel: str | KernelFunction | None = None


@estimator_dataclass
class RVR(Regressor):
    """Relevance vector regression."""

    kind = "rvm"

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """With `return_std`, also return the predictive standard deviation at each row."""
        x = self._encode_features(X)
        means = self._predictor.map_decisions(self._predictor.predict_labels, x)
        return (means, self._predictor.compute_predictive_std(x)) if return_std else means


@estimator_dataclass
class OneClassSVM(OutlierDetector):
    """The one-class machine: `nu` bounds the fraction of outliers."""

    kind = "one-class"

    nu: float = 0.5
