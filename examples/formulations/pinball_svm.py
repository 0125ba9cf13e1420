"""The pinball SVM: rows beyond the margin also have a loss, of slope tau, which resists noise near it."""

import cvxpy as cp

from formulations import Primal

TASK = "classification"


def primal(phi, y, c, bias=True, tau=0.5):
    w = cp.Variable(phi.shape[1], name="w")
    b = cp.Variable(name="b") if bias else 0
    xi = cp.Variable(len(y), name="xi")
    shortfall = 1 - cp.multiply(y, phi @ w + b)
    inside, beyond = xi >= shortfall, xi >= -tau * shortfall
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + c @ xi), [inside, beyond])
    return Primal(problem, w, b, {"alpha": inside, "mu": beyond})
