"""Between the optimiser's coordinates θ and the values of the parameters.

Both are flat vectors of a layout, on the last axis. The host and the programs share this code.
"""

import math

import numpy as np

from jaxcomp._data.series import Frame
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.layout import Layout, Structure, alone
from jaxcomp._kernels.params import index_of
from jaxcomp._kernels.roles import NOISE, OFFSET, VARIANCE
from jaxcomp._support.numerics import A


def jitter(float32: bool) -> float:
    """The noise that is added for each unit of signal variance, to bound the condition number."""
    return 4e-6 if float32 else 1e-9


def decode(layout: Layout, structure: Structure, theta: A, frame: Frame | None, extra: float) -> A:
    """The values for standard y, and for x in a frame or else standard. `extra` is the jitter."""
    values = _transform(layout, theta, "decode")
    origin, unit = _units(layout, structure, theta, frame)
    return origin + unit * (values + extra * _signal_as_noise(layout, values))


def to_values(tree: Kernel, theta: A, frame: Frame, y_scale: A, float32: bool) -> A:
    """A tree's parameters in the data's units, with the jitter counted into the noise."""
    return in_data_units(*alone(tree, frame.scale.shape[-1]), theta, frame, y_scale, float32)


def in_data_units(
    layout: Layout, structure: Structure, theta: A, frame: Frame, y_scale: A, float32: bool
) -> A:
    return decode(layout, structure, theta, frame, jitter(float32)) * _y_units(layout, y_scale)


def to_theta(tree: Kernel, values: A, frame: Frame, y_scale: A, float32: bool) -> A:
    """The inverse of `to_values`."""
    return encode(*alone(tree, frame.scale.shape[-1]), values, frame, y_scale, float32)


def encode(
    layout: Layout, structure: Structure, values: A, frame: Frame, y_scale: A, float32: bool
) -> A:
    xp, values = values.__array_namespace__(), values / _y_units(layout, y_scale)
    theta = xp.zeros_like(values)
    # The first pass gets the offsets right, on which the units of the variances depend.
    for _ in range(2):
        origin, unit = _units(layout, structure, theta, frame)
        standard = (values - origin) / unit
        plain = standard - jitter(float32) * _signal_as_noise(layout, standard)
        theta = _transform(layout, xp.maximum(plain, standard - abs(standard) * 0.999999), "encode")
    return theta


def total_variance(tree: Kernel, values: np.ndarray, frame: Frame) -> np.ndarray:
    """Of an observation, averaged over the span of x, in the data's units."""
    frame = frame._replace(scale=np.where(frame.scale > 0, frame.scale, 1))
    theta = to_theta(tree, values, frame, np.ones(()), float32=False)
    return np.exp(theta[index_of(tree, len(frame.scale)).of(NOISE, VARIANCE)]).sum()


def _transform(layout: Layout, flat: A, way: str) -> A:
    xp, result = flat.__array_namespace__(), flat
    transforms = [entry.role.transform for entry in layout.index.entries]
    for transform in dict.fromkeys(transforms):
        mine = np.array([own is transform for own in transforms])
        result = xp.where(mine, getattr(transform, way)(xp, xp.where(mine, flat, 1)), result)
    return result


def _signal_as_noise(layout: Layout, values: A) -> A:
    """The sum of the variances at the place of the noise, and 0 elsewhere."""
    xp, index = values.__array_namespace__(), layout.index
    total = sum(values[..., place, None] for place in index.variances)
    return xp.where(index.mask(NOISE), total, 0)


def _units(layout: Layout, structure: Structure, theta: A, frame: Frame | None) -> tuple[A, A]:
    """What standard values are added to and multiplied by."""
    xp, index = theta.__array_namespace__(), layout.index
    origin, scale = xp.zeros_like(theta), xp.ones_like(theta)
    unit = scale
    if frame is not None:
        columns, roles = _columns(layout, structure), [entry.role for entry in index.entries]
        origin = xp.where(np.array([r.located for r in roles]), frame.shift[..., columns], 0)
        scale = frame.scale[..., columns]
        unit = scale ** np.array([role.x_power for role in roles], theta.dtype)
    # The θ of a term with a line in it is its variance over the span: the mean of (x − offset)².
    terms = np.array([entry.term for entry in index.entries])
    sizes = [
        xp.where(
            index.mask(VARIANCE) & structure.factors[terms, socket],
            sum((scale[..., i, None] / xp.cos(theta[..., i, None])) ** 2 / 12 for i in offsets),
            1,
        )
        for socket in range(len(layout.sockets))
        if (offsets := index.of(OFFSET, leaves=[socket]))
    ]
    return origin, unit / math.prod(sizes)


def _columns(layout: Layout, structure: Structure[A]) -> A:
    """The column whose units each parameter has. One that is shared has its leader's."""
    columns, places = layout.columns_of(structure), structure.places
    if not layout.sharing or layout.columns == 1:
        return columns
    return columns[(structure.leaders[places, None] == places).argmax(1)]


def _y_units(layout: Layout, y_scale: A) -> A:
    powers = [entry.role.y_power for entry in layout.index.entries]
    return y_scale[..., None] ** np.array(powers, y_scale.dtype)
