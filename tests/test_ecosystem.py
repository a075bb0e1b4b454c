"""The scikit-learn regressor, and kernels exported to scikit-learn and tinygp."""

import importlib
import sys

import numpy as np
import pytest
import tinygp
from made_up import SALES, sales_result
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxcomp as jc
import jaxcomp.sklearn
import jaxcomp.tinygp
from jaxcomp._grammar.trees import count_parameters
from jaxcomp._kernels.params import index_of
from jaxcomp.sklearn import CompositionalRegressor

pytestmark = pytest.mark.slow

X = 2010 + np.arange(120)[:, None] / 12


def test_check_estimator():
    check_estimator(CompositionalRegressor(["LIN"], effort="low"), on_skip=None)


def test_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(StandardScaler(), CompositionalRegressor(jc.COMPOSITIONS))
    folds = list(KFold(10).split(X))[-1:] + list(KFold(10).split(X))[:1]
    assert cross_val_score(pipeline, X, SALES, cv=folds).min() > 0.95
    mean, std = pipeline.fit(X, SALES).predict(X + 1, return_std=True)
    np.testing.assert_allclose([mean, std], sales_result().predict(X + 1)[:2], rtol=1e-3)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize(
    "text", ["LIN+RBF*PER", "SM(2)+RQ", "MAT12*AFTER+MAT32+MAT52*BEFORE+CONST"]
)
def test_exports_have_the_same_covariance(x64, text, columns):
    tree, random = jc.parse(text), np.random.default_rng(0)
    params = index_of(tree, columns).unflatten(
        random.uniform(0.5, 2, count_parameters(tree, columns))
    )
    a, b = random.uniform(0, 3, (2, 6, columns))
    kernel = jaxcomp.sklearn.export_kernel(tree, params)
    np.testing.assert_allclose(kernel(a, b), jc.gram(tree, params, a, b), atol=1e-12)
    noisy = jc.gram(tree, params, a) + params.noise_variance * np.eye(6)
    np.testing.assert_allclose(kernel(a), noisy, atol=1e-12)
    np.testing.assert_allclose(kernel.diag(a), np.diag(noisy))
    exported = jaxcomp.tinygp.export_kernel(tree, params)
    np.testing.assert_allclose(exported(a, b), jc.gram(tree, params, a, b), atol=1e-12)


@pytest.mark.parametrize("text", ["RBF", "PER", "RQ", "MAT12", "MAT32", "MAT52"])
def test_one_lengthscale_for_several_columns_is_still_a_product_of_them(text):
    tree, random = jc.parse(text), np.random.default_rng(0)
    params = index_of(tree, 1).unflatten(random.uniform(0.5, 2, count_parameters(tree, 1)))
    params = params._replace(variances=np.ones(1))
    kernel = clone(jaxcomp.sklearn.export_kernel(tree, params, noise=False))
    a, b = random.uniform(0, 3, (2, 6, 2))
    assert isinstance(kernel.k2, kernels.StationaryKernelMixin)  # Still scikit-learn's own.
    np.testing.assert_allclose(kernel(a, b), jc.gram(tree, params, a, b), atol=1e-5)
    np.testing.assert_allclose(kernel(a, eval_gradient=True)[0], kernel(a, a))


def test_other_libraries_reproduce_a_fit(x64):
    result = jc.search(SALES, candidates=jc.COMPOSITIONS, criterion="bic")
    best, y = result.best, SALES.to_numpy() - result.mean
    kernel = jaxcomp.sklearn.export_kernel(best.kernel, best.params)
    peer = GaussianProcessRegressor(kernel, alpha=0).fit(X, y)
    mean, std = peer.predict(X + 1, return_std=True)
    np.testing.assert_allclose(
        [mean + result.mean, std], result.predict(X + 1, best.kernel)[:2], 1e-6
    )
    kernel = jaxcomp.tinygp.export_kernel(best.kernel, best.params)
    process = tinygp.GaussianProcess(kernel, X[:, 0], diag=best.params.noise_variance)
    assert process.log_probability(y) == pytest.approx(best.log_likelihood, abs=1e-5)


@pytest.mark.parametrize(("name", "needs"), [("sklearn", "sklearn.base"), ("tinygp", "tinygp")])
def test_a_missing_extra_names_its_command(monkeypatch, name, needs):
    monkeypatch.setitem(sys.modules, needs, None)
    monkeypatch.delitem(sys.modules, f"jaxcomp.{name}")
    with pytest.raises(ImportError, match="pip install"):
        importlib.import_module(f"jaxcomp.{name}")


def test_the_regressor_gives_the_open_search_its_criterion():
    from jaxcomp.sklearn import CompositionalRegressor

    with pytest.raises(ValueError, match=r"criterion.*lml"):
        CompositionalRegressor("discover", criterion="lml").fit([[0], [1], [2]], [1, 2, 4])
