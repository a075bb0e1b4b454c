"""A scikit-learn regressor, and fitted kernels as scikit-learn kernels."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxcomp._api import discover, search
from jaxcomp._grammar.trees import Kernel, Leaf
from jaxcomp._kernels.base import LIN, RBF
from jaxcomp._kernels.covariance import leaf_values
from jaxcomp._kernels.params import Params

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.gaussian_process import kernels
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("This needs scikit-learn. Run: pip install 'scikit-learn>=1.6'") from error

__all__ = ["CompositionalRegressor", "export_kernel"]


class CompositionalRegressor(RegressorMixin, BaseEstimator):
    """Gaussian-process regression that chooses its own kernel.

    `candidates` is a list of kernels or their names for `jaxcomp.search`, or "discover" for
    `jaxcomp.discover`. None is `search`'s default on one feature, and LIN, RBF and LIN+RBF on
    several. The other parameters are those of `search`. After `fit`, `result_` is the whole result
    and `kernel_` the best tree.

    Examples:
        >>> from jaxcomp.sklearn import CompositionalRegressor
        >>> model = CompositionalRegressor([LIN, LIN + PER]).fit(x[:, None], y)
        >>> round(model.score(x[:, None], y), 2)
        0.95
    """

    def __init__(
        self,
        candidates: Sequence[Kernel | str] | str | None = None,
        *,
        criterion: str = "evidence",
        effort: str = "default",
        center: bool = True,
        seed: int = 0,
    ) -> None:
        self.candidates = candidates
        self.criterion = criterion
        self.effort = effort
        self.center = center
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> "CompositionalRegressor":
        """Search for the structure of y (n,) over X (n, features).

        Returns:
            The regressor itself, now with `result_` and `kernel_`.

        Examples:
            >>> from jaxcomp.sklearn import CompositionalRegressor
            >>> CompositionalRegressor([LIN, LIN + PER]).fit(x[:, None], y).kernel_
            LIN+PER
        """
        inputs, y = validate_data(
            self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2
        )
        options: dict[str, Any] = {"effort": self.effort, "center": self.center, "seed": self.seed}
        if isinstance(self.candidates, str) and self.candidates == "discover":
            self.result_ = discover(inputs, y, criterion=self.criterion, **options)
        else:
            # A cycle in every feature at once is rare, and has many parameters to fit.
            usual = None if inputs.shape[1] == 1 else (LIN, RBF, LIN + RBF)
            trees = usual if self.candidates is None else self.candidates
            self.result_ = search(inputs, y, trees, criterion=self.criterion, **options)
        self.kernel_ = self.result_.best.kernel
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The mean over candidates and, if asked, the standard deviation of a new observation.

        Returns:
            The mean (m,) or, with `return_std`, the mean and the standard deviation.

        Examples:
            >>> from jaxcomp.sklearn import CompositionalRegressor
            >>> model = CompositionalRegressor([LIN, LIN + PER]).fit(x[:, None], y)
            >>> mean, std = model.predict([[1961.0], [1961.5]], return_std=True)
            >>> mean.shape, std.shape
            ((2,), (2,))
        """
        check_is_fitted(self)
        prediction = self.result_.predict(validate_data(self, X, reset=False, dtype=np.float64))
        return (prediction.mean, prediction.std) if return_std else prediction.mean


def export_kernel(tree: Kernel, params: Params, *, noise: bool = True) -> kernels.Kernel:
    """The same covariance as a scikit-learn kernel, with its parameters fixed.

    With `noise`, it ends in a WhiteKernel of the noise variance.

    Returns:
        A kernel for `GaussianProcessRegressor`.

    Examples:
        >>> from jaxcomp.sklearn import export_kernel
        >>> export_kernel(RBF, jc.Params([4.0], ({"lengthscale": 3.0},), noise_variance=0.25))
        2**2 * RBF(length_scale=3) + WhiteKernel(noise_level=0.25)
    """
    leaves = [_leaf(leaf, factor) for leaf, factor in zip(tree.leaves, params.factors, strict=True)]
    terms = [
        functools.reduce(
            operator.mul,
            (leaves[i] for i in term),
            kernels.ConstantKernel(float(variance), "fixed"),
        )
        for term, variance in zip(tree.terms, params.variances, strict=True)
    ]
    if noise:
        terms.append(kernels.WhiteKernel(float(params.noise_variance), "fixed"))
    return functools.reduce(operator.add, terms)


def _leaf(leaf: Leaf, factor: dict[str, Any]) -> kernels.Kernel:
    values = {name: np.asarray(value, float).tolist() for name, value in factor.items()}
    name, length = leaf.kind.name, values.get("lengthscale")
    if name == "WN":
        return kernels.WhiteKernel(1.0, "fixed")
    if leaf.column is None and name == "RBF":
        return kernels.RBF(length, "fixed")
    if leaf.column is None and all(isinstance(value, float) for value in values.values()):
        if name == "PER":
            return ExpSineSquared(length, values["period"], "fixed", "fixed")
        if name == "RQ":
            return RationalQuadratic(length, values["alpha"], "fixed", "fixed")
        if name in ("MAT12", "MAT32", "MAT52"):
            return Matern(length, "fixed", int(name[3]) / 2)
    return _Base(leaf, values)


class _ByColumn(kernels.Kernel):
    """On several columns scikit-learn takes a distance, and jaxcomp a product of the columns."""

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        one, X = super().__call__, np.atleast_2d(X)
        if X.shape[1] == 1:
            return one(X, Y, eval_gradient)
        columns = np.hsplit(X, X.shape[1])
        others = [None] * len(columns) if Y is None else np.hsplit(np.atleast_2d(Y), len(columns))
        gram = functools.reduce(operator.mul, map(one, columns, others))
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram


class ExpSineSquared(_ByColumn, kernels.ExpSineSquared):
    pass


class RationalQuadratic(_ByColumn, kernels.RationalQuadratic):
    pass


class Matern(_ByColumn, kernels.Matern):
    pass


class _Base(kernels.Kernel):
    """A base kernel that scikit-learn lacks, computed by jaxcomp."""

    def __init__(self, leaf: Leaf, values: dict[str, Any]) -> None:
        self.leaf = leaf
        self.values = values

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        X = np.atleast_2d(X)
        gram = self._between(X[:, None], (X if Y is None else np.atleast_2d(Y))[None])
        return (gram, np.empty((*gram.shape, 0))) if eval_gradient else gram

    def diag(self, X: ArrayLike) -> np.ndarray:
        return self._between(X, X)

    def is_stationary(self) -> bool:
        return self.leaf.kind.stationary

    def __repr__(self) -> str:
        return f"{self.leaf}({', '.join(f'{k}={v}' for k, v in self.values.items())})"

    def _between(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        with jax.enable_x64():
            factor = {name: jax.numpy.asarray(value, float) for name, value in self.values.items()}
            points = (jax.numpy.asarray(side, float) for side in (a, b))
            return np.array(leaf_values(self.leaf, factor, *points))
