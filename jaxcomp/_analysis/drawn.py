"""A result's posterior as a record of its own, with one draw of the parameters in each slot."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.model import WHOLE
from jaxcomp._kernels.params import Params, index_of
from jaxcomp._records.fits import BY_SLOT, Fits
from jaxcomp._runtime import devices
from jaxcomp._search.asking import chunks_of
from jaxcomp._search.draws import MOST, draws_of
from jaxcomp._search.placing import as_tasks
from jaxcomp._support.numerics import slices

_MANY, _FEW = 64, 16  # Draws that predict, for a tree of at least this weight and for another:
_WEIGHTY = _FEW / _MANY  # So no mixture has more sampling error than one tree alone.
_NORMAL = 4096  # Draws of Laplace's approximation cost nothing, until they predict.
_TOGETHER = 32  # Slots whose draws are held at once.


class Drawn(NamedTuple):
    fits: Fits
    slots: np.ndarray  # (batch, draws): whose each one is; −1 for a place that is spare
    shares: np.ndarray  # (batch, draws): its weight within that slot

    def weights(self, of_slots: np.ndarray) -> np.ndarray:
        return np.take_along_axis(of_slots, self.slots, 1) * self.shares


def predicting(fits: Fits, wanted: np.ndarray) -> Drawn:
    """What the wanted slots predict by. Without an evidence, that is the fit alone."""
    many = (fits.weights >= _WEIGHTY) & (fits.n <= WHOLE)[:, None]
    bayesian = fits.settings.criterion == "evidence"
    counts = np.where(many, _MANY, _FEW) if bayesian else 1
    counts = counts * (wanted & np.isfinite(fits.log_likelihood))
    return _drawn(fits, counts) if bayesian else _repeated(fits, counts)


def parameters(fits: Fits, slots: list[int]) -> dict[int, np.ndarray]:
    """For a single series, each slot's draws (count, P) in the data's units."""
    sampled = fits.settings.criterion == "evidence" and fits.n[0] <= WHOLE
    counts = np.zeros(fits.status.shape, int)
    counts[0, slots] = MOST if sampled else _NORMAL
    drawn = _drawn(fits, counts)
    return {slot: drawn.fits.values[0, drawn.slots[0] == slot] for slot in slots}


def intervals(fits: Fits, slots: list[int]) -> dict[int, tuple[Params, Params]]:
    """The `interval` of each of the slots that has a fit. Drawing several at once is faster."""
    fitted = [slot for slot in slots if np.isfinite(fits.log_likelihood[0, slot])]
    return {
        slot: _central(fits, slot, draws)
        for some in slices(len(fitted), _TOGETHER)
        for slot, draws in parameters(fits, fitted[some]).items()
    }


def interval(fits: Fits, slot: int) -> tuple[Params, Params] | None:
    """Both ends of each parameter's central 95%, and at least as far out as the mode."""
    return intervals(fits, [slot]).get(slot)


def _central(fits: Fits, slot: int, draws: np.ndarray) -> tuple[Params, Params]:
    index, mode = index_of(fits.tree(0, slot), fits.columns), fits.values[0, slot]
    low, high = np.quantile(draws, [0.025, 0.975], 0)
    fixed = np.isclose(low, high, rtol=1e-12, atol=0)
    low, high = np.where(fixed, mode, [np.minimum(low, mode), np.maximum(high, mode)])
    return index.unflatten(low), index.unflatten(high)


def _repeated(fits: Fits, counts: np.ndarray) -> Drawn:
    """Each slot's fit so many times, with its copies side by side."""
    ends = counts.cumsum(1)
    places = np.arange(max(ends[:, -1].max(), 1))
    slots = np.where(places < ends[:, -1:], np.sum(places[:, None] >= ends[:, None], 2), -1)
    rows, used = np.arange(len(fits))[:, None], slots >= 0
    by_slot = {name: fits.arrays[name][rows, slots] for name in BY_SLOT}
    by_slot["log_likelihood"] = np.where(used, by_slot["log_likelihood"], -np.inf)
    return Drawn(replace(fits, **by_slot), slots, used / counts[rows, slots].clip(1))  # type: ignore[arg-type]


def _drawn(fits: Fits, counts: np.ndarray) -> Drawn:
    drawn, firsts = _repeated(fits, counts), counts.cumsum(1) - counts
    settings = replace(fits.settings, dtype=devices.widest_dtype())
    with devices.computing(settings.dtype):
        for chunk in chunks_of(fits, settings):
            modes, most = as_tasks(chunk, fits, counts > 0), counts[chunk.places].max()
            found = draws_of(chunk, [task for task, _ in modes], most)
            for (task, slots), theta in zip(modes, found, strict=True):
                rows = chunk.places[task.rows]
                lanes, draws = np.nonzero(np.arange(most) < counts[rows, slots, None])
                values = chunk.to_values(task.tree, task.rows[lanes], theta[lanes, draws])
                places = firsts[rows, slots][lanes] + draws
                drawn.fits.values[rows[lanes], places, : values.shape[1]] = values
    return drawn
