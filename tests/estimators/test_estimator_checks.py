"""All of scikit-learn's estimator checks, on every estimator."""

from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmcli.estimators import BPM, RN, RVC, RVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM


class GaussianKernel:
    def __call__(self, x, z):
        return rbf_kernel(x, z, gamma=0.3)

    def __repr__(self):
        """It is part of the test IDs, which must be the same in every worker."""
        return "GaussianKernel()"


# The checks' classes are too imbalanced for nu=0.5.
ESTIMATORS = [SVC(), NuSVC(nu=0.35), SVR(), NuSVR(), RN(), OneClassSVM(), RVR(), RVC(), BPM()]
ESTIMATORS.append(SVR(kernel=GaussianKernel()))
EXPECTED_FAILURES = {
    NuSVC: {"check_class_weight_classifiers": "The class weights 1000 and 0.0001 allow no nu above 2.2e-7."},
    BPM: {
        f"check_sample_weight_equivalence_on_{storage}_data": "A Monte Carlo estimate cannot agree to 1e-7."
        for storage in ("dense", "sparse")
    },
}


@parametrize_with_checks(
    ESTIMATORS,
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator), {}),
    xfail_strict=True,
)
def test_estimator_check(estimator, check):
    check(estimator)
