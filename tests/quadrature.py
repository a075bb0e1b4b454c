"""Posteriors by a sum over a grid of the parameters, in plain NumPy."""

import numpy as np
from scipy import special, stats

SCORES = np.linspace(-5, 5, 41)


def rbf(x, lengthscale):
    return np.exp(-0.5 * ((x[:, None] - x) / lengthscale) ** 2)


def per(x, period):
    return np.exp(-2 * np.sin(np.pi * (x[:, None] - x) / period) ** 2)


def lognormal(median, sd, scores=SCORES):
    """Values, and the logarithms of their probabilities."""
    return median * np.exp(sd * scores), special.log_softmax(-0.5 * scores**2)


def evidence(matrices, log_priors, y):
    each = [stats.multivariate_normal.logpdf(y, cov=matrix) for matrix in matrices]
    return special.logsumexp(np.add(each, log_priors))


def next_point(matrices, log_priors, y):
    """For matrices of one more point than y: the log evidence of y, and the mean and variance."""
    n, matrices = len(y), np.asarray(matrices)
    known, cross = matrices[:, :n, :n], matrices[:, n, :n]
    solved = np.linalg.solve(known, np.stack([np.broadcast_to(y, cross.shape), cross], -1))
    likelihood = -0.5 * (solved[..., 0] @ y + np.linalg.slogdet(2 * np.pi * known)[1])
    means = np.sum(cross * solved[..., 0], 1)
    variances = matrices[:, n, n] - np.sum(cross * solved[..., 1], 1)
    weights = special.softmax(likelihood + log_priors)
    mean = weights @ means
    spread = weights @ (variances + (means - mean) ** 2)
    return special.logsumexp(likelihood + log_priors), mean, spread
