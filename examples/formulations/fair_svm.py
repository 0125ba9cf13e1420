"""An SVM whose mean f in each group of the column `column` is within `limit` of the overall mean f."""

import cvxpy as cp
import pandas as pd

from formulations import Primal

TASK = "classification"


def primal(phi, y, c, bias=True, columns=None, column="sex", limit=0.05):
    w = cp.Variable(phi.shape[1], name="w")
    b = cp.Variable(name="b") if bias else 0
    groups = pd.get_dummies(columns[column]).to_numpy(float).T
    contrasts = groups / groups.sum(axis=1, keepdims=True) - 1 / len(y)
    parity = cp.abs(contrasts @ phi @ w) <= limit
    hinge = cp.pos(1 - cp.multiply(y, phi @ w + b))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + c @ hinge), [parity])
    return Primal(problem, w, b, {"parity": parity})
