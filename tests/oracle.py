"""The model in plain NumPy, from a candidate's JSON. It shares no code with the package."""

import numpy as np
from scipy.special import expit


def _matern(d, lengthscale, order):
    r = np.sqrt(order) * np.abs(d) / lengthscale
    return {1: 1, 3: 1 + r, 5: 1 + r + r**2 / 3}[order] * np.exp(-r)


FORMULAS = {
    "LIN": lambda a, b, offset: (a - offset) * (b - offset),
    "RBF": lambda a, b, lengthscale: np.exp(-((a - b) ** 2) / (2 * lengthscale**2)),
    "PER": lambda a, b, period, lengthscale: np.exp(
        -2 * np.sin(np.pi * (a - b) / period) ** 2 / lengthscale**2
    ),
    "SM": lambda a, b, frequency, bandwidth: (
        np.exp(-2 * np.pi**2 * (a - b) ** 2 * bandwidth) * np.cos(2 * np.pi * (a - b) * frequency)
    ),
    "MAT12": lambda a, b, lengthscale: _matern(a - b, lengthscale, 1),
    "MAT32": lambda a, b, lengthscale: _matern(a - b, lengthscale, 3),
    "MAT52": lambda a, b, lengthscale: _matern(a - b, lengthscale, 5),
    "RQ": lambda a, b, lengthscale, alpha: (
        (1 + (a - b) ** 2 / (2 * alpha * lengthscale**2)) ** -alpha
    ),
    "CONST": lambda a, b: np.ones_like(a - b),
    "WN": lambda a, b: np.ones_like(a - b),  # Its terms go on the diagonal: see `noise`.
    "AFTER": lambda a, b, location, width: (
        expit((a - location) / width) * expit((b - location) / width)
    ),
    "BEFORE": lambda a, b, location, width: (
        expit((location - a) / width) * expit((location - b) / width)
    ),
}


def as_json(tree, params):
    """A tree and its parameters in the form of a candidate's JSON."""
    factors = [
        {"kind": leaf.kind.name, **({} if leaf.column is None else {"column": leaf.column}), **own}
        for leaf, own in zip(tree.leaves, params.factors, strict=True)
    ]
    terms = [
        {"variance": float(variance), "factors": [factors[i] for i in term]}
        for term, variance in zip(tree.terms, params.variances, strict=True)
    ]
    return {"terms": terms, "noise_variance": float(params.noise_variance)}


def signal(fit, a, b, white=False):
    """The covariance of the function or, if `white`, the sum of the terms with WN in them."""
    a, b = (np.asarray(v, float).reshape(len(v), -1) for v in (a, b))
    total = np.zeros((len(a), len(b)))
    for term in fit["terms"]:
        if any(factor["kind"] == "WN" for factor in term["factors"]) == white:
            total += term["variance"] * np.prod([_factor(f, a, b) for f in term["factors"]], 0)
    return total


def noise(fit, x):
    return fit["noise_variance"] + np.diag(signal(fit, x, x, white=True))


def log_likelihood(fit, x, y, y_error=0.0):
    _, y, matrix = _observed(fit, x, y, y_error)
    sign, log_det = np.linalg.slogdet(matrix)
    assert sign > 0
    return -0.5 * (y @ np.linalg.solve(matrix, y) + log_det + len(y) * np.log(2 * np.pi))


def posterior(fit, x, y, new, y_error=0.0):
    """The mean and covariance of the function."""
    x, y, matrix = _observed(fit, x, y, y_error)
    cross = signal(fit, x, new)
    weights = np.linalg.solve(matrix, cross)
    return weights.T @ y, signal(fit, new, new) - weights.T @ cross


def assert_likelihoods(result, x, y, y_error=0.0, atol=2e-3):
    """Every candidate of a single result has the likelihood that its JSON implies."""
    report = result.to_dict()
    for fit in report["candidates"]:
        expected = log_likelihood(fit, x, np.asarray(y) - report["mean"], y_error)
        np.testing.assert_allclose(
            fit["log_likelihood"], expected, rtol=0, atol=atol, err_msg=fit["kernel"]
        )


def periods(candidate):
    """The periods of a candidate's cycles, with the largest term's first."""
    terms = sorted(candidate.to_dict()["terms"], key=lambda term: -term["variance"])
    factors = [f for term in terms for f in term["factors"]]
    return [
        f.get("period") or 1 / f["frequency"]
        for f in factors
        if f.get("period") or f.get("frequency")
    ]


def differences(function, point, h=1e-6):
    steps = h * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in steps]) / (2 * h)


def _observed(fit, x, y, y_error):
    seen = ~np.isnan(np.asarray(y, float))
    x, y, errors = (np.asarray(v, float)[seen] for v in (x, y, np.broadcast_to(y_error, len(y))))
    return x, y, signal(fit, x, x) + np.diag(noise(fit, x) + errors**2)


def _factor(factor, a, b):
    values = {k: np.asarray(v, float) for k, v in factor.items() if k not in ("kind", "column")}
    columns = [factor["column"]] if "column" in factor else slice(None)
    each = FORMULAS[factor["kind"]](a[:, None, columns], b[None, :, columns], **values)
    return each.sum(-1) if factor["kind"] == "LIN" else each.prod(-1)
