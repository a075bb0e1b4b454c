"""A fit as the sum of its terms."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxcomp._analysis.drawn import predicting
from jaxcomp._analysis.driven import columns_at
from jaxcomp._analysis.fitted import Fitted
from jaxcomp._data.labels import Places
from jaxcomp._grammar.trees import Kernel, Product, combine
from jaxcomp._records.fits import Fits

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class Part:
    """The posterior of one additive term.

    Attributes:
        kernel: the term's product of base kernels.
        mean: its posterior mean at each x.
        std: its posterior standard deviation at each x.
        share: of the variance, over the observed points.

    Examples:
        >>> trend, cycle = result.decompose().parts
        >>> cycle.kernel, cycle.mean.shape
        (PER, (144,))
    """

    kernel: Kernel
    mean: np.ndarray
    std: np.ndarray
    share: float


@dataclasses.dataclass(frozen=True)
class Decomposition:
    """`mean` plus the means of the `parts` is the prediction of `kernel` at `x`.

    Attributes:
        kernel: the tree.
        x: where the parts are evaluated.
        mean: what was subtracted from y before fitting.
        parts: in the order of `kernel.terms`.
        noise_share: the share of the variance that no part has.
        drivers: what the covariates and sharp spikes add at each x, or None without any. The
            parts and their shares are of what they leave.

    Examples:
        >>> whole = result.decompose()
        >>> total = whole.mean + sum(part.mean for part in whole.parts)
        >>> np.allclose(total, result.predict(x, whole.kernel).mean)
        True
    """

    kernel: Kernel
    x: Places
    mean: float
    parts: tuple[Part, ...]
    noise_share: float
    drivers: np.ndarray | None = None

    def to_frame(self) -> "pd.DataFrame":
        """A pandas DataFrame with a row for each x, and each part's mean and standard deviation.

        Returns:
            The column mean, then two columns for each part.

        Examples:
            >>> list(result.decompose().to_frame())
            ['mean', '1: LIN', '1: std', '2: PER', '2: std']
        """
        import pandas as pd

        columns = {"mean": np.full(len(self.x), self.mean)}
        columns |= {} if self.drivers is None else {"drivers": self.drivers}
        for i, part in enumerate(self.parts, 1):
            columns |= {f"{i}: {part.kernel}": part.mean, f"{i}: std": part.std}
        return pd.DataFrame(columns, pd.Index(self.x, name="x") if np.ndim(self.x) == 1 else None)


def decompose(fits: Fits, slot: int, x_new: np.ndarray | None = None) -> Decomposition:
    """One slot's parts at x_new (m, columns), by default at the observed points."""
    fitted, labels = Fitted.of(fits, 0, slot), fits.fitted_labels
    drawn = predicting(fits, np.arange(fits.status.shape[1])[None] == slot).fits
    draws = [Fitted.of(drawn, 0, place) for place in range(drawn.status.shape[1])]
    tree, n, white = fitted.tree, len(fitted.y), fitted.white
    points = fitted.x if x_new is None else np.concatenate([fitted.x, x_new])
    each, spreads = np.stack([draw.terms(points) for draw in draws], 1)
    means, stds = each.mean(0), np.sqrt(np.mean(spreads**2, 0) + each.var(0))
    # Parts are correlated, so their variances are compared with their own sum and not with y's.
    sizes = np.where(white, np.mean(stds[:, :n] ** 2, 1), np.var(means[:, :n], 1))
    noise = np.mean([draw.params.noise_variance for draw in draws]) + np.mean(fitted.y_error**2)
    total, shown = sizes.sum() + noise, slice(0 if x_new is None else n, None)
    parts = tuple(
        Part(combine(Product, [tree.leaves[i] for i in term]), mean[shown], std[shown], size)
        for term, mean, std, size in zip(
            tree.terms, means, stds, (sizes / total).tolist(), strict=True
        )
    )
    x = points[shown] if points.shape[1] > 1 else labels.to_index(points[shown, 0])
    centre = float(np.mean([draw.centre() for draw in draws]))
    drivers = None
    if fitted.basis.size:
        basis = fitted.basis if x_new is None else fitted.spread * columns_at(fits, x_new[None])[0]
        drivers = basis @ np.mean([draw.coefficients() for draw in draws], 0)
    return Decomposition(tree, x, centre, parts, float(noise / total), drivers)
