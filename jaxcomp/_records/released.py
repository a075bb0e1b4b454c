"""What keeps the results and checkpoints of format 1 as they were."""

import numpy as np


def tempered_weights(bic: np.ndarray, n_params: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The logarithms of the weights that `discover` gave, up to a constant for each series."""
    gap = (np.nan_to_num(bic.min(1, keepdims=True), posinf=0) - bic) / 2
    winners = np.take_along_axis(n_params, bic.argmin(1)[:, None], 1)
    refund = (n_params - winners) * np.log(np.maximum(n, 1))[:, None] / 4
    return np.asarray(np.minimum((gap + refund) / 4, gap / 100))
