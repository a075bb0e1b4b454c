"""Find the structure of a function from its points.

The examples in all the docstrings take these names as given.

Examples:
    >>> import jax
    >>> import numpy as np
    >>> import jaxcomp as jc
    >>> from jaxcomp import LIN, PER, RBF
    >>> x, y = jc.load_example("airline")
    >>> result = jc.search(x, y, [LIN, LIN + PER])
"""

import importlib
from typing import TYPE_CHECKING

from jaxcomp._data.examples import load_example
from jaxcomp._fitting.fit import Fit, fit
from jaxcomp._fitting.guess import init_params
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.prior import Prior
from jaxcomp._gp.likelihood import log_marginal_likelihood
from jaxcomp._gp.posterior import (
    gram,
    leave_one_out,
    posterior,
    posterior_covariance,
    sample_posterior,
    sample_prior,
)
from jaxcomp._grammar.parsing import parse
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import (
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
    enumerate_kernels,
)
from jaxcomp._kernels.custom import define_kernel
from jaxcomp._kernels.params import Params
from jaxcomp._posterior.infer import Belief, infer
from jaxcomp._posterior.learn import Learning, learn
from jaxcomp._runtime import store as _store  # noqa: F401  (It notes the source as it is now.)
from jaxcomp._runtime.devices import use_all_cores
from jaxcomp._solvers.conditioning import Posterior
from jaxcomp._support.status import Status

# The searches and the reader load when they are first named.
_LATE = {
    "Candidate": "_result",
    "Prediction": "_analysis.prediction",
    "Result": "_result",
    "discover": "_api",
    "load": "_result",
    "read": "_data.inputs",
    "search": "_api",
}

if TYPE_CHECKING:
    from jaxcomp._analysis.prediction import Prediction
    from jaxcomp._api import discover, search
    from jaxcomp._data.inputs import read
    from jaxcomp._result import Candidate, Result, load
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LATE[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})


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
    "Belief",
    "Candidate",
    "Fit",
    "Kernel",
    "Learning",
    "Params",
    "Posterior",
    "Prediction",
    "Prior",
    "Result",
    "Status",
    "damped_newton",
    "define_kernel",
    "discover",
    "enumerate_kernels",
    "fit",
    "gram",
    "infer",
    "init_params",
    "learn",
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
