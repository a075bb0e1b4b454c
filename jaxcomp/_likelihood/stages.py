"""One evaluation of the likelihood and its gradient, as four stages that can be timed apart."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcomp._covariance import noise, signal
from jaxcomp._grammar import Kernel
from jaxcomp._likelihood import dense, factored, lattice, toeplitz
from jaxcomp._likelihood.common import Score
from jaxcomp._params import Params


class Inputs(NamedTuple):
    params: Params
    x: Array  # (n, columns)
    y: Array
    y_error: Array | None

    @property
    def seen(self) -> Array:
        return ~jnp.isnan(self.y)

    @property
    def values(self) -> Array:
        return jnp.where(self.seen, self.y, 0)


class Gram(NamedTuple):
    cov: Any  # tables of lags on a grid; elsewhere the signal's matrix and the noise
    matrix: Any  # C, which the Toeplitz core never forms
    pull_back: Callable[..., Any]  # from a derivative in `cov` to one in the inputs


class Stages(NamedTuple):
    """Each stage takes the inputs and what all the earlier stages returned."""

    tree: Kernel
    core: Literal["toeplitz", "grid", "pairwise"]

    def gram(self, inputs: Inputs) -> Gram:
        with jax.named_scope("gram"):
            cov, pull_back = jax.vjp(self._covariance, inputs)
            return Gram(cov, self._matrix(cov, inputs.seen), pull_back)

    def cholesky(self, inputs: Inputs, gram: Gram) -> Any:
        if self.core == "toeplitz":
            return toeplitz.factorise(gram.cov, inputs.seen)
        return dense.inverse_root(gram.matrix)

    def solves(self, inputs: Inputs, gram: Gram, factor: Any) -> tuple[Array, Any]:
        """The log likelihood, and what its gradient needs."""
        if self.core == "toeplitz":
            solution: Any = toeplitz.substitute(gram.cov, factor, inputs.values, inputs.seen)
        else:
            solution = dense.substitute(factor, inputs.values)
        return _density(solution.score, inputs), solution

    def gradient(self, inputs: Inputs, gram: Gram, _: Any, solved: tuple[Array, Any]) -> Inputs:
        cov, solution = gram.cov, solved[1]
        with jax.named_scope("gradient"):
            if self.core == "toeplitz":
                back: Any = toeplitz.pull_back(cov, solution)
            elif self.core == "grid":
                slope = dense.sensitivity(solution, inputs.seen)
                back = jax.tree.map(jnp.zeros_like, cov)._replace(noise=jnp.diagonal(slope))
                for g in factored.group(self.tree).terms.any(1).nonzero()[0].tolist():
                    table, *envelope = lattice.pull_back(cov, g, slope, None)
                    envelopes = back.envelopes.at[g - 1].set(*envelope) if g else back.envelopes
                    back = back._replace(tables=back.tables.at[g].set(table), envelopes=envelopes)
            else:
                slope = dense.sensitivity(solution, inputs.seen)
                back = (slope, jnp.diagonal(slope))
            return gram.pull_back(back)[0]._replace(y=-solution.alpha)

    def value(self, inputs: Inputs) -> Array:
        with jax.named_scope("gram"):
            cov = self._covariance(inputs)
        if self.core == "toeplitz":
            return _density(toeplitz.solve(cov, inputs.values, inputs.seen).score, inputs)
        return _density(dense.score(self._matrix(cov, inputs.seen), inputs.values), inputs)

    def value_and_gradient(self, inputs: Inputs) -> tuple[Array, Inputs]:
        gram = self.gram(inputs)
        factor = self.cholesky(inputs, gram)
        solved = self.solves(inputs, gram, factor)
        return solved[0], self.gradient(inputs, gram, factor, solved)

    def _covariance(self, inputs: Inputs) -> Any:
        tree, (params, x, _, errors) = self.tree, inputs
        errors = None if errors is None else jnp.where(inputs.seen, errors, 0)
        if self.core == "pairwise":
            return signal(tree, params, x[:, None], x[None]), noise(tree, params, x, errors)
        x = x[:, 0]
        lags = jnp.arange(len(x), dtype=x.dtype) * ((x[-1] - x[0]) / (len(x) - 1))
        banks = [
            factored.Bank(leaf.kind, 1, jax.tree.map(jnp.ravel, factor))
            for leaf, factor in zip(tree.leaves, params.factors, strict=True)
        ]
        level = params.noise_variance + (0 if errors is None else errors**2)
        return factored.build(banks, params.variances, level, factored.group(tree), x, lags)

    def _matrix(self, cov: Any, seen: Array) -> Any:
        if self.core == "grid":
            return lattice.matrix(cov, None, seen)
        return dense.assemble(cov[0], cov[1], seen) if self.core == "pairwise" else None


def _density(score: Score, inputs: Inputs) -> Array:
    value = score.log_likelihood(inputs.seen.sum(dtype=inputs.y.dtype))
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)
