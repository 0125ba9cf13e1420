import numpy as np


def make_noisy_curve():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 6, 40))
    return x, np.sin(x) + x / 3 + 0.2 * rng.normal(size=40)
