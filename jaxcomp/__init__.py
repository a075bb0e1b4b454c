"""Find the structure of a function from its points."""

from jaxcomp._api import discover, search
from jaxcomp._covariance import gram
from jaxcomp._examples import load_example
from jaxcomp._fits import Status
from jaxcomp._fitting.devices import use_all_cores
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.traced import Fit, fit, init_params
from jaxcomp._grammar import Kernel
from jaxcomp._inputs import read
from jaxcomp._kernels import (
    AFTER,
    BEFORE,
    COMPOSITIONS,
    CONST,
    LIN,
    MAT12,
    MAT32,
    MAT52,
    PER,
    RBF,
    RQ,
    SM,
    SPECTRAL_MIXTURES,
    WN,
    define_kernel,
    enumerate_kernels,
)
from jaxcomp._likelihood.auto import log_marginal_likelihood
from jaxcomp._params import Params
from jaxcomp._parsing import parse
from jaxcomp._prediction import Prediction
from jaxcomp._process import (
    Posterior,
    leave_one_out,
    posterior,
    posterior_covariance,
    sample_posterior,
    sample_prior,
)
from jaxcomp._result import Candidate, Result, load

__all__ = [
    "AFTER",
    "BEFORE",
    "COMPOSITIONS",
    "CONST",
    "LIN",
    "MAT12",
    "MAT32",
    "MAT52",
    "PER",
    "RBF",
    "RQ",
    "SM",
    "SPECTRAL_MIXTURES",
    "WN",
    "Candidate",
    "Fit",
    "Kernel",
    "Params",
    "Posterior",
    "Prediction",
    "Result",
    "Status",
    "damped_newton",
    "define_kernel",
    "discover",
    "enumerate_kernels",
    "fit",
    "gram",
    "init_params",
    "leave_one_out",
    "load",
    "load_example",
    "log_marginal_likelihood",
    "parse",
    "posterior",
    "posterior_covariance",
    "read",
    "sample_posterior",
    "sample_prior",
    "search",
    "use_all_cores",
]
