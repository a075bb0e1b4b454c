"""The slow, trusted reference for the evidence: BlackJAX's tempered SMC, from the prior.

It shares the model and the prior with the search, and none of its starts, its optimiser or its
draws. posterior.py uses it.
"""

from functools import partial
from itertools import product
from operator import itemgetter

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import resampling
from scipy import special, stats

import jaxcomp as jc
from jaxcomp._data.series import Data
from jaxcomp._fitting.limits import Limits
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import FAR, Warp
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._search import chunks, stepping

PARTICLES, MOVES = 1000, 12
_observed = jax.jit(partial(jc.sample_prior, noisy=True), static_argnums=1)


def support(limits):
    """The bounds of θ. An angle comes round after π."""
    turns = (limits.most >= FAR) & (limits.precision == 0)
    return np.where(turns, [[-np.pi / 2], [np.pi / 2]], [limits.least, limits.most])


def from_prior(rng, limits, count):
    """θ (count, P)."""
    (lower, upper), u = support(limits), rng.random((count, len(limits.lower)))
    sd = np.where(limits.precision > 0, limits.precision, 1) ** -0.5
    ends = [(limits.warped(end)[0] - limits.centre) / sd for end in (lower, upper)]
    normal = stats.truncnorm.ppf(u, *ends, limits.centre, sd)
    normal = np.select(
        [limits.warp == Warp.LOG, limits.warp == Warp.TAN],
        [np.exp(np.minimum(normal, 50)), np.arctan(normal)],
        normal,
    )
    return np.where(limits.precision > 0, normal, lower + u * (upper - lower))


@partial(jax.jit, static_argnums=0)
def _tempered(model, key, problem, tree, particles, bounds):
    objective = model.objective(
        model.solvers[0], True, model.view(problem, True), tree, particles[0]
    )
    points, used = objective.points, bounds[0] < bounds[1]

    def log_prior(theta):
        inside = jnp.all(~used | ((bounds[0] <= theta) & (theta <= bounds[1])))
        return jnp.where(inside, -objective.limits.surprise(jnp.clip(theta, *bounds)), -jnp.inf)

    def log_likelihood(theta):
        score = objective.solver.evaluate(
            objective.covariance(jnp.clip(theta, *bounds)), points
        ).score
        return jnp.nan_to_num(score.log_likelihood(points.n), nan=-1e30, neginf=-1e30)

    def temper(carry):
        key, state, total = carry
        key, own = jax.random.split(key)

        def jump(key, theta):
            # Differences between particles, at many scales, suit every mode and cross between them.
            pair, size, mask = jax.random.split(key, 3)
            a, b = jax.random.choice(pair, state.particles, (2,))
            scale = jax.random.choice(size, jnp.array([1, 0.5, 0.5, 0.2, 0.05]))
            return scale * (a - b) * jax.random.bernoulli(mask, 0.6, theta.shape)

        walk = blackjax.additive_step_random_walk.build_kernel()
        smc = blackjax.adaptive_tempered_smc(
            log_prior,
            log_likelihood,
            lambda key, state, logdensity: walk(key, state, logdensity, jump),
            blackjax.additive_step_random_walk.init,
            {},
            resampling.systematic,
            target_ess=0.6,
            num_mcmc_steps=MOVES,
        )
        state, info = smc.step(own, state)
        return key, state, total + info.log_likelihood_increment

    start = key, blackjax.smc.tempered.init(particles), 0.0
    key, state, total = jax.lax.while_loop(lambda carry: carry[1][2] < 1, temper, start)
    return total, state.particles[resampling.systematic(key, state.weights, PARTICLES)]


def posterior(x, y, trees, seed, prior=None, center=True, x_new=None):
    """The log evidence (series, trees) of y (series, n) at x (series, n).

    With `x_new` and no centring, also each tree's predictions there, (2, series, trees, m).
    """
    rng, found = np.random.default_rng(seed), np.empty((len(y), len(trees)))
    moments = np.zeros((2, *found.shape, 0 if x_new is None else len(x_new)))
    settings = Settings(criterion="evidence", prior=True, stated=prior or jc.Prior(), center=center)
    with devices.computing("float64"):
        job = chunks.Job(tuple(trees), settings, 1)
        for chunk in map(stepping.resolve, chunks.cut(job, Data(x[..., None], y))):
            for row, (slot, tree) in product(chunk.rows, enumerate(trees)):
                place, limits = chunk.places[row], chunk.limits(tree, row[None])
                limits = Limits(*(part[0] for part in limits))
                model, as_data = chunk.setting.model(job.layout(tree), [tree])
                padding = [(0, 0), (0, model.layout.parameters - len(limits.lower))]
                theta = np.pad(from_prior(rng, limits, PARTICLES), padding)
                problem = jax.tree.map(itemgetter(row), chunk.problems)
                given = problem, jax.tree.map(itemgetter(0), as_data)
                key = jax.random.key(rng.integers(2**31))
                own, theta = _tempered(model, key, *given, theta, np.pad(support(limits), padding))
                found[place, slot] = chunk.to_density(row, float(own))
                if x_new is not None:
                    theta = np.asarray(theta)[:, : len(limits.lower)]
                    values = chunk.to_values(tree, row.repeat(PARTICLES), theta)
                    moments[:, place, slot] = _predicted(tree, values, x[place], y[place], x_new)
    return found, moments


@partial(jax.jit, static_argnums=0)
def _predicted(tree, values, x, y, x_new):
    """The mean of y and of its square."""

    def one(flat):
        return jc.posterior(tree, index_of(tree, 1).unflatten(flat), x, y, x_new)

    mean, _, variance = jax.vmap(one)(values)
    return mean.mean(0), (variance + mean**2).mean(0)


def reference(x, y, trees, **options):
    """The weights by two runs, their mean error in total variation, and the mean and sd of y."""
    runs = [posterior(x, y, trees, seed, **options) for seed in (0, 1)]
    first, second = (special.softmax(evidence, 1) for evidence, _ in runs)
    weights = special.softmax(np.logaddexp(runs[0][0], runs[1][0]), 1)
    mean, square = np.sum(weights[..., None] * (runs[0][1] + runs[1][1]) / 2, 2)
    # The average of two runs errs by half of their difference.
    return weights, abs(first - second).sum(1).mean() / 4, mean, np.sqrt(square - mean**2)


def drawn(rng, trees, prior, count, n):
    """Series from a pinned prior, at random x: each one's tree and parameters, x, and y."""
    truth, x = rng.integers(len(trees), size=count), rng.uniform(*prior.span[0], (count, n))
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), (count, 2))
        params = [prior.sample(key, trees[i]) for key, i in zip(keys[:, 0], truth, strict=True)]
        y = [
            _observed(*own)[0]
            for own in zip(keys[:, 1], [trees[i] for i in truth], params, x, strict=True)
        ]
    return truth, params, x, np.array(y)
