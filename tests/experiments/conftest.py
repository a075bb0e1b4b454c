"""The quick simulations, run once each. They share their shapes, and so their compilations."""

import functools

import pytest

import jaxcomp as jc
from jaxcomp import experiments
from jaxcomp.experiments import _observers


@pytest.fixture(scope="session", autouse=True)
def remembered_searches():
    """Many tests show the observers the very same displays. Those are searched once."""
    known = {}

    def search(x, y, y_error, progress, **settings):
        errors = None if y_error is None else y_error.tobytes()
        key = x.tobytes(), y.tobytes(), y.shape, errors, repr(settings)
        if key not in known:
            known[key] = jc.search(x, y, y_error=y_error, progress=progress, **settings)
        return known[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_observers, "search", search)
        yield


@pytest.fixture(scope="module")
def few_draws():
    """What the designs do with observers does not depend on how fine their priors are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_observers, "_DRAWS", 8)
        patch.setattr(_observers, "_FEW_OPTIONS", 0)
        yield


@pytest.fixture(scope="session")
def quick():
    return functools.cache(lambda name: experiments.simulate(name, quick=True))
