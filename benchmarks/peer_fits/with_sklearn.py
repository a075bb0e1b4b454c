"""scikit-learn's regressor, with its own L-BFGS-B and restarts."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from peer_fits import box, compose

SHIFT = 6  # scikit-learn's parameters are positive, and an offset goes down to -5.


class Line(kernels.Kernel):
    """LIN with an offset. `DotProduct` is a different model, of rank two."""

    def __init__(self, place, place_bounds):
        self.place, self.place_bounds = place, place_bounds

    @property
    def hyperparameter_place(self):
        return kernels.Hyperparameter("place", "numeric", self.place_bounds)

    def __call__(self, X, Y=None, eval_gradient=False):
        a, b = (v + SHIFT - self.place for v in (X, X if Y is None else Y))
        return (a * b.T, -self.place * (a + b.T)[..., None]) if eval_gradient else a * b.T

    def diag(self, X):
        return (X[:, 0] + SHIFT - self.place) ** 2

    def is_stationary(self):
        return False


def prepare(tree, x, y, starts, steps):
    bounds, usual = box(tree, x)
    noise, *values = np.exp([usual.mean(0), *bounds]).T  # Each is (start, lower, upper).
    leaves = {
        "LIN": lambda c: Line(np.log(c[0]) + SHIFT, tuple(np.log(c[1:]) + SHIFT)),
        "RBF": lambda s: kernels.RBF(s[0], tuple(s[1:])),
        "PER": lambda p, s: kernels.ExpSineSquared(s[0], p[0], tuple(s[1:]), tuple(p[1:])),
    }
    kernel = compose(
        tree, iter(values), leaves, lambda v, k: kernels.ConstantKernel(v[0], tuple(v[1:])) * k
    )
    kernel += kernels.WhiteKernel(noise[0], tuple(noise[1:]))
    model = GaussianProcessRegressor(kernel, n_restarts_optimizer=starts - 1, random_state=0)
    warnings.simplefilter("ignore", ConvergenceWarning)
    return lambda: [
        model.fit(a[:, None], b).log_marginal_likelihood_value_ for a, b in zip(x, y, strict=True)
    ]
