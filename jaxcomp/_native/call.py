"""The native core's one call, as a JAX function of one lane. Under `vmap` it is still one call.

C is the tree's covariance, plus the known noise, plus each basis column's outer product times its
variance. Where a lane is not live, or C is not positive definite, all its results are NaN.
"""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

TARGET = "jaxcomp_evaluate"
# Both are in the order of their enums in the C++.
Method = Literal["toeplitz", "lattice", "dense"]
METHODS: tuple[Method, ...] = get_args(Method)
KINDS = (
    "LIN",
    "RBF",
    "PER",
    "SM",
    "MAT12",
    "MAT32",
    "MAT52",
    "RQ",
    "CONST",
    "WN",
    "BEFORE",
    "AFTER",
)


class Lane(NamedTuple):
    live: ArrayLike
    leaves: ArrayLike  # (leaves, 3): a kind, a column or −1 for all, its first parameter's place
    factors: ArrayLike  # (terms, leaves): the leaves of each term
    values: Array  # the noise, each term's variance, the leaves' parameters, each basis variance
    x: Array  # (n, columns)
    y: Array
    seen: Array
    known_noise: Array
    basis: ArrayLike  # (count, n). Any at the end that have no variance are left out of the model.


class Request(NamedTuple):
    """What is wanted besides the score."""

    alpha: bool = False
    directions: Array | None = None  # (P, values), for the slopes
    information: bool = False  # along those
    rows: Array | None = None  # (m, n), to whiten
    lags: tuple[Array, Array | None, int] | None = None  # weights, cells, and the number of sums
    precisions: bool = False
    gram_only: bool = False  # Stop once C is made, and give nothing: a benchmark times that.


class Results(NamedTuple):
    """What was not asked for is empty."""

    method: Array  # its place in METHODS; −1 if nothing was solved
    score: Array  # yᵀα and log |C|, where α = C⁻¹y
    alpha: Array
    slopes: Array  # (2, P): αᵀ(∂C)α, and the trace of C⁻¹ ∂C
    information: Array  # (P, P): V C⁻¹ Vᵀ, where the rows of V are (∂C) α
    whitened: Array  # (m, n): rows L⁻ᵀ, where C = LLᵀ with the points in their own order
    precisions: Array  # (n,): of each point, given those before it
    lag_sums: Array


def evaluate(lane: Lane, request: Request, fastest: Method = "toeplitz") -> Results:
    n, dtype = len(lane.y), lane.values.dtype
    directions, rows = (
        jnp.zeros((0, width), dtype) if given is None else given
        for given, width in ((request.directions, len(lane.values)), (request.rows, n))
    )
    weights, cells, size = request.lags or (jnp.zeros(0, dtype), None, 0)
    cells = jnp.arange(len(weights)) if cells is None else cells
    p, curved = len(directions), len(directions) * request.information
    shapes: tuple[tuple[int, ...], ...]
    shapes = (2,), (n * request.alpha,), (2, p), (curved, curved), rows.shape
    shapes += (n * request.precisions,), (size,)
    results = [jax.ShapeDtypeStruct((), jnp.int32)]
    results += [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    operands = *lane, directions, rows, weights, cells.astype(jnp.int32)
    # With "expand_dims", what the lanes share is not copied for each.
    found = jax.ffi.ffi_call(TARGET, results, vmap_method="expand_dims")(
        *operands, fastest=np.int32(METHODS.index(fastest)), gram_only=request.gram_only
    )
    # Under `shard_map` a foreign call's results do not vary between devices until they are told to.
    varying = [jnp.zeros_like(a, jnp.int8, shape=()) for a in operands if isinstance(a, Array)]
    return Results(*(result + sum(varying, np.int8(0)).astype(result.dtype) for result in found))
