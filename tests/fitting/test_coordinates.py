"""Coordinates and values, for every role."""

import numpy as np
import pytest

import jaxcomp as jc
from jaxcomp._data.series import Frame
from jaxcomp._fitting.coordinates import to_theta, to_values
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import ROLES

TREE = jc.parse("LIN*PER + LIN[0]*LIN*AFTER + SM(1)*RQ")


def test_the_tree_has_every_role():
    assert {entry.role for entry in index_of(TREE, 1).entries} == set(ROLES.values())


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("float32", [False, True])
def test_values_lead_back_to_their_coordinates(columns, float32):
    rng = np.random.default_rng(0)
    theta = rng.uniform(0.1, 1.4, (50, len(index_of(TREE, columns))))
    units = Frame(rng.normal(0, 50, (50, columns)), rng.lognormal(0, 2, (50, columns)))
    given = units, rng.lognormal(0, 5, 50), float32
    np.testing.assert_allclose(to_theta(TREE, to_values(TREE, theta, *given), *given), theta, 1e-7)


def test_a_lines_coordinate_is_its_variance_over_the_span():
    frame, x = Frame(np.array([5.0]), np.array([20.0])), np.linspace(5, 25, 100_001)
    values = to_values(jc.LIN, np.array([0, np.log(3), 0.9]), frame, np.array(2.0), False)
    (variance,), (line,), _ = index_of(jc.LIN, 1).unflatten(values)
    assert variance * np.mean((x - line["offset"]) ** 2) == pytest.approx(3 * 2**2, rel=1e-4)
