"""What the results and checkpoints of earlier formats become when they are loaded."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxcomp._records.fits import Fits, Settings


def stored_weights(header: Mapping[str, Any], fits: Fits) -> np.ndarray | None:
    """The weights of a `discover` of format 1, which format 2 marked as "tempered". Else None."""
    settings = header["settings"]
    if not settings.get("tempered", header["version"] == 1 and settings["method"] == "discover"):
        return None
    bic, n_params = fits.bic, fits.n_params
    gap = (np.nan_to_num(bic.min(1, keepdims=True), posinf=0) - bic) / 2
    winners = np.take_along_axis(n_params, bic.argmin(1)[:, None], 1)
    refund = (n_params - winners) * np.log(np.maximum(fits.n, 1))[:, None] / 4
    weights = np.exp(np.minimum((gap + refund) / 4, gap / 100))
    return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1))


def job_of(
    stored: Mapping[str, Any], version: int, asked: Mapping[str, Any], calendar: Collection[str]
) -> dict[str, Any]:
    """A checkpoint's job in today's terms, to be compared with the one that is `asked` for.

    Format 2 listed only those of the `calendar`'s cycles that its batch could show. Today all are
    listed, and each series is searched with its own.
    """
    job = {key: value for key, value in stored.items() if key != "tempered"}
    job |= Settings.from_json(stored).to_json()
    absent = set(calendar) - set(job["kernels"])
    others = [name for name in asked["kernels"] if name not in absent]
    if version == 2 and others == list(job["kernels"]) != asked["kernels"]:
        job["kernels"], leaves = asked["kernels"], asked["stated"]["leaves"]
        # The probability of any other cycle depends on whether one is known.
        job["stated"]["leaves"] |= {name: leaves[name] for name in {*absent, "PER"} & {*leaves}}
    return job
