"""The map over live lanes: what it gives, and that it runs no others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcomp._runtime.lanes import IDLE, Work, map_live


def added(live, shared, row, own):
    return {"value": shared + row + own, "live": live}


def multiplied(live, shared, row, own):
    return {"value": shared * row * own, "live": live}


@pytest.mark.parametrize("widths", [(1, 4), (7, 1000)])
def test_each_lane_gets_its_own_work_under_any_nest_of_vmaps(widths):
    rng, works = np.random.default_rng(0), [*map(Work, (added, multiplied), widths)]
    choice, shared = rng.integers(IDLE, 2, (2, 3, 4, 5)), np.float32(rng.normal(size=(3, 1, 1, 2)))
    row, own = (np.float32(rng.normal(size=shape)) for shape in ((4, 1, 2), (2, 3, 4, 5, 2)))

    def one(choice, shared, own):
        blank = {"value": -own, "live": jnp.zeros(choice.shape, bool)}
        return map_live(works, choice, (shared, row, own), blank)

    found = jax.jit(jax.vmap(jax.vmap(one), (0, None, 0)))(choice, shared, own)
    options = [shared + row + own, shared * row * own, -own]
    np.testing.assert_allclose(
        found["value"], np.choose(choice[..., None] % 3, options), 1e-5, 1e-6
    )
    np.testing.assert_array_equal(found["live"], choice != IDLE)
    alone = one(choice[1, 2], shared[2], own[1, 2])
    np.testing.assert_allclose(alone["value"], found["value"][1, 2], 1e-5, 1e-6)


@pytest.mark.parametrize(("live", "blocks"), [(0, 0), (8, 1), (9, 2)])
def test_a_batch_runs_only_as_many_blocks_as_its_live_lanes_fill(live, blocks):
    calls = []

    def noted(_, value):
        jax.debug.callback(calls.append, 0)
        return value + 1

    def one(choice, values):
        return map_live([Work(noted, 8)], choice, (values,), values)

    choice = np.random.default_rng(1).permutation(np.arange(600) < live).reshape(30, 20) - 1
    found = jax.vmap(one)(choice, np.zeros(choice.shape, np.float32))
    np.testing.assert_array_equal(found, choice + 1)
    jax.effects_barrier()
    assert len(calls) == blocks
