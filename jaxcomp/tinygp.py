"""Fitted kernels as tinygp kernels."""

import jax.numpy as jnp
from jax import Array

from jaxcomp._gp.arguments import as_covariance, as_floats
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import Params

try:
    import equinox
    from tinygp import kernels
except ImportError as error:
    raise ImportError("This needs tinygp. Run: pip install tinygp") from error

__all__ = ["export_kernel"]


def export_kernel(tree: Kernel, params: Params) -> kernels.Kernel:
    """The covariance of the function as a tinygp kernel, differentiable in its `params`.

    tinygp takes noise apart: pass `diag=params.noise_variance` to its GaussianProcess. Terms with
    WN are noise too, and are left out.

    Returns:
        A `tinygp.kernels.Kernel`.

    Examples:
        >>> from jaxcomp.tinygp import export_kernel
        >>> kernel = export_kernel(LIN, jc.Params([2.0], ({"offset": 0.0},), noise_variance=0.25))
        >>> print(kernel(np.array([1.0, 2.0]), np.array([3.0])))
        [[ 6.]
         [12.]]
    """
    return _Tree(tree, params)


class _Tree(kernels.Kernel):
    tree: Kernel = equinox.field(static=True)
    params: Params

    def evaluate(self, X1: Array, X2: Array) -> Array:
        a, b = as_floats(jnp.atleast_1d(X1), jnp.atleast_1d(X2))
        return as_covariance(self.tree, self.params, a[None]).signal(a, b)
