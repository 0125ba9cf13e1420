"""Kernel machines as CVXPY problems: one module a machine, with its `primal`, Wolfe `dual` and `FORMULAS`.

    >>> import numpy as np
    >>> from formulations import gram_form, svmc
    >>> x, y = np.array([[0.0], [1.0], [2.0], [4.0]]), np.array([-1.0, 1.0, -1.0, 1.0])
    >>> round(float(svmc.primal(x, y, c=np.ones(4)).problem.solve("OSQP")), 4)
    2.625
    >>> round(float(svmc.dual(gram_form(x @ x.T), y, c=np.ones(4)).problem.solve("OSQP")), 4)
    -2.625

Notation: row i has the features phi[i], the target y[i] and the cost c[i] = C * weight[i].
The machine is f = phi @ w + b = K @ beta + b, where K = phi @ phi.T.
Duals are minimised, so the primal optimum is minus the dual's.
"""

from formulations.base import Dual, Primal, gram_form
from formulations.wolfe import dualize

__all__ = ["Dual", "Primal", "dualize", "gram_form"]
