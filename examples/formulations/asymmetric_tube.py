"""Regression whose tube has its own width on each side: y may lie `above` over f, or `below` under it."""

import cvxpy as cp

from formulations import Primal

TASK = "regression"


def primal(phi, y, c, bias=True, above=0.1, below=0.3):
    w = cp.Variable(phi.shape[1], name="w")
    b = cp.Variable(name="b") if bias else 0
    residual = y - (phi @ w + b)
    loss = cp.pos(residual - above) + cp.pos(-residual - below)
    return Primal(cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + c @ loss)), w, b)
