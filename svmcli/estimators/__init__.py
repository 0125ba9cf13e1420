"""Every machine as a scikit-learn estimator, trained by the same function as on the command line."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        "svmcli.estimators needs scikit-learn. In a clone, run uv sync --extra sklearn "
        "or pip install '.[sklearn]'."
    ) from error

from svmcli.estimators.attributes import Certificate
from svmcli.estimators.classes import BPM, RN, RVC, RVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svmcli.estimators.loading import ESTIMATOR_CLASSES, load

__all__ = ["BPM", "RN", "RVC", "RVR", "SVC", "SVR", "Certificate", "NuSVC", "NuSVR", "OneClassSVM", "load"]

# Also expose the classes generated for any other kinds in the registry.
globals().update({cls.__name__: cls for cls in ESTIMATOR_CLASSES.values()})
