"""GPyTorch in batch mode, with Adam and exact Cholesky factorisations."""

import math

import gpytorch
import numpy as np
import torch
from gpytorch import kernels

from peer_fits import box, compose, random_starts, rates

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Line(kernels.Kernel):
    def __init__(self, batch_shape):
        super().__init__(batch_shape=batch_shape)
        self.offset = torch.nn.Parameter(torch.zeros(*batch_shape, 1, 1))

    def forward(self, x1, x2, **_):
        return (x1 - self.offset) * (x2 - self.offset).mT


class Model(gpytorch.models.ExactGP):
    """`raw` lists the torch parameters in the order of θ."""

    def __init__(self, tree, x, y):
        batch = {"batch_shape": x.shape[:1]}
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=power(1), **batch)
        super().__init__(x, y, likelihood)
        own, variances = [], []

        def made(kernel, *names):
            own.extend(getattr(kernel, name) for name in names)
            return kernel

        def component(*_):
            linear = gpytorch.constraints.Positive(lambda f: 100 * f, lambda f: f / 100)
            kernel = kernels.SpectralMixtureKernel(
                1, mixture_means_constraint=linear, mixture_scales_constraint=power(0.5), **batch
            )
            kernel.mixture_weights = torch.ones(*x.shape[:1], 1)
            kernel.raw_mixture_weights.requires_grad_(False)
            return made(kernel, "raw_mixture_means", "raw_mixture_scales")

        def scale(_, kernel):
            kernel = kernels.ScaleKernel(kernel, outputscale_constraint=power(1), **batch)
            variances.append(kernel.raw_outputscale)
            return kernel

        cycle = {"period_length_constraint": power(1), "lengthscale_constraint": power(2)}
        leaves = {
            "LIN": lambda _: made(Line(**batch), "offset"),
            "RBF": lambda _: made(
                kernels.RBFKernel(lengthscale_constraint=power(1), **batch), "raw_lengthscale"
            ),
            "PER": lambda *_: made(
                kernels.PeriodicKernel(**cycle, **batch), "raw_period_length", "raw_lengthscale"
            ),
            "SM": component,
        }
        self.kernel = compose(tree, iter(range(999)), leaves, scale)
        self.raw = [likelihood.raw_noise, *variances, *own]

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], self.kernel(x))


def power(k):
    """The constraint under which a parameter is exp(k θ)."""
    return gpytorch.constraints.Positive(lambda t: torch.exp(k * t), lambda v: torch.log(v) / k)


def prepare(tree, x, y, starts, steps):
    torch.set_default_dtype(torch.float64)
    bounds, theta = box(tree, x)[0], random_starts(tree, x, starts)

    def fit(rows, steps):
        a, b, start = (
            torch.tensor(v, device=DEVICE)
            for v in (x[rows].repeat(starts, 0), y[rows].repeat(starts, 0), np.vstack(theta[rows]))
        )
        model = Model(tree, a[..., None], b).to(DEVICE)
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        for raw, values in zip(model.raw, start.T, strict=True):
            raw.data.copy_(values.view_as(raw))
        groups = zip(model.raw, rates(tree), strict=True)
        adam = torch.optim.Adam([{"params": [raw], "lr": float(rate)} for raw, rate in groups])
        best = torch.full_like(b[:, 0], -math.inf)
        with (
            gpytorch.settings.fast_computations(False, False, False),
            gpytorch.settings.debug(False),
        ):
            for _ in range(steps):
                adam.zero_grad()
                value = objective(model(a[..., None]), b) * b.shape[1]
                (-value.sum()).backward()
                adam.step()
                best = torch.fmax(best, value.detach())
                for raw, limits in zip(model.raw, bounds.T, strict=True):
                    raw.data.clamp_(*limits)
        return best.view(-1, starts).amax(1).cpu().numpy()

    # Batches that fill a GPU, or that are small enough for a CPU's cache.
    size = max(1, (4096 if DEVICE == "cuda" else 24) // starts)
    batches = [slice(first, first + size) for first in range(0, len(x), size)]
    fit(batches[0], 1)
    return lambda: np.concatenate([fit(rows, steps) for rows in batches])
