"""A linear SVM with the L1 penalty, a linear program. A small C sets the weights of weak features to 0."""

import cvxpy as cp

from formulations import Primal

TASK = "classification"


def primal(phi, y, c, bias=True):
    w = cp.Variable(phi.shape[1], name="w")
    b = cp.Variable(name="b") if bias else 0
    hinge = cp.pos(1 - cp.multiply(y, phi @ w + b))
    return Primal(cp.Problem(cp.Minimize(cp.norm1(w) + c @ hinge)), w, b)
