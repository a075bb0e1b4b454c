"""The slow, trusted reference for the evidence: BlackJAX's tempered SMC, from the prior.

It shares the model and the prior with the search, and none of its starts, its optimiser or its
approximation. calibration.py uses it, and draws series from the same prior.
"""

from functools import partial
from operator import itemgetter

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import resampling
from scipy import special, stats

import jaxcomp as jc
from jaxcomp._data.series import Data, Frame
from jaxcomp._fitting.coordinates import to_values
from jaxcomp._fitting.limits import Limits, PriorTable
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import FAR, NOISE, VARIANCE, Warp
from jaxcomp._records.fits import Settings
from jaxcomp._runtime import devices
from jaxcomp._search import chunks

PARTICLES, MOVES = 500, 12
_gram = jax.jit(jc.gram, static_argnums=0)


def support(limits):
    """The bounds of θ. An angle comes round after π."""
    return np.where(limits.upper < FAR, limits[:2], [[-np.pi / 2], [np.pi / 2]])


def from_prior(rng, limits, count):
    """θ (count, P)."""
    (lower, upper), u = support(limits), rng.random((count, len(limits.lower)))
    sd = np.where(limits.precision > 0, limits.precision, 1) ** -0.5
    ends = [(limits.warped(end)[0] - limits.centre) / sd for end in (lower, upper)]
    normal = stats.truncnorm.ppf(u, *ends, limits.centre, sd)
    normal = np.select(
        [limits.warp == Warp.LOG, limits.warp == Warp.TAN],
        [np.exp(normal), np.arctan(normal)],
        normal,
    )
    return np.where(limits.precision > 0, normal, lower + u * (upper - lower))


def draw(rng, tree, seen, x):
    """Flat parameters, and y at x, for a series that is seen on a grid from 0 to 1."""
    book = PriorTable(
        trees=(tree,), columns=1, stated=jc.Prior(), float32=False, prior=True, proper=True
    )
    frame, one, index = Frame(np.zeros(1), np.ones(1)), np.ones(()), index_of(tree, 1)
    rows = book.table(np.diff(seen[:2]), frame, one)
    (theta,) = from_prior(rng, Limits(*rows[book.codes(tree)].T), 1)
    values = to_values(tree, theta, frame, one, float32=False)
    with jax.enable_x64(True):
        matrix = np.asarray(_gram(tree, index.unflatten(values), x))
    matrix = (
        matrix
        + np.exp(theta[index.of(NOISE, VARIANCE)]).sum()
        + values[index.noise] * np.eye(len(x))
    )
    return values, np.linalg.cholesky(matrix) @ rng.normal(size=len(x))


@partial(jax.jit, static_argnums=0)
def _log_evidence(model, key, problem, tree, particles, bounds):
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
    return jax.lax.while_loop(lambda carry: carry[1][2] < 1, temper, start)[2]


def log_evidence(x, y, trees, wanted, seed=0):
    """Of y (series, n) at x (n,), for the `wanted` (series, trees); −inf for the others."""
    data, rng = Data(np.tile(x[:, None], (len(y), 1, 1)), y), np.random.default_rng(seed)
    found = np.full(wanted.shape, -np.inf)
    with devices.computing("float64"):
        job = chunks.Job(tuple(trees), Settings(criterion="evidence", prior=True), 1)
        for chunk in chunks.cut(job, data):
            for row, slot in zip(*np.nonzero(wanted[chunk.places]), strict=True):
                tree = trees[slot]
                limits = Limits(*(a[0] for a in chunk.limits(tree, np.array([row]))))
                model, as_data = chunk.setting.model(job.layout(tree), [tree])
                padding = [(0, 0), (0, model.layout.parameters - len(limits.lower))]
                theta = np.pad(from_prior(rng, limits, PARTICLES), padding)
                problem = jax.tree.map(itemgetter(row), chunk.problems)
                given = problem, jax.tree.map(itemgetter(0), as_data)
                key = jax.random.key(rng.integers(2**31))
                own = _log_evidence(model, key, *given, theta, np.pad(support(limits), padding))
                found[chunk.places[row], slot] = chunk.to_density(row, float(own))
    return found


def weights(x, y, trees, wanted):
    return special.softmax(log_evidence(x, y, trees, wanted), 1)
