"""A linear SVM whose f never decreases in the features named in `increasing`, by default all of them."""

import cvxpy as cp

from formulations import Primal

TASK = "classification"


def primal(phi, y, c, bias=True, feature_names=(), increasing=()):
    w = cp.Variable(phi.shape[1], name="w")
    b = cp.Variable(name="b") if bias else 0
    indices = [feature_names.index(name) for name in increasing]
    signs = (w[indices] if indices else w) >= 0
    hinge = cp.pos(1 - cp.multiply(y, phi @ w + b))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + c @ hinge), [signs])
    return Primal(problem, w, b, {"sign": signs})
