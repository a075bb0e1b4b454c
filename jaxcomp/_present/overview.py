"""A batch at a glance, with the series that need a look on top."""

import numpy as np

from jaxcomp._analysis import forecast
from jaxcomp._analysis.changes import changes
from jaxcomp._analysis.cycles import cycles
from jaxcomp._kernels.params import has_role
from jaxcomp._kernels.roles import LOCATION
from jaxcomp._present import words
from jaxcomp._records.fits import Fits
from jaxcomp._support.text import number

HEADINGS = ("series", "needs a look", "points", "last", "next", "lower", "upper", "cycles")
_FEW = 12
_KINDS = {"slope": "new slope", "noise": "new noise level", "pattern": "new pattern"}


def overview(fits: Fits, most: int, level: float) -> dict[int, tuple[str, ...]]:
    """The cells of up to `most` series, by their number in the batch."""
    breaks = [any(has_role(leaf, LOCATION) for leaf in tree.leaves) for tree in fits.trees]
    signs = (np.array([*breaks, False])[fits.tree_index] * fits.weights).sum(1) + fits.odd.any(1)
    signs += 4 * ~fits.weights.any(1) + 2 * fits.cut_short
    rows = np.sort(np.argsort(-signs, kind="stable")[:most])
    some, ahead = fits.rows(rows), np.full((3, len(rows)), np.nan)
    if fits.columns == 1 and forecast.reach(some, 1):
        ahead = forecast.mixture(some, forecast.future(some, 1), forecast.tails(level))[..., 0]
    found, urgency = {}, {}
    for row, values in zip(rows.tolist(), ahead.T, strict=True):
        one = fits.rows(row)
        reasons, y = _reasons(one), one.observed(0)[1][-1 : None if one.columns == 1 else 0]
        last = np.exp(y) if fits.labels.log else y
        numbers = [
            "" if np.isnan(v) else number(v) for v in (*(last if len(y) else [np.nan]), *values)
        ]
        periods = [one.labels.duration(c.period) for c in cycles(one) if c.likely]
        named = ", ".join(period.partition(" (")[0] for period in periods)
        found[row] = (fits.names[row], "; ".join(reasons), f"{one.n[0]:,}", *numbers, named)
        urgency[row] = max(reasons.values(), default=0)
    return {row: found[row] for row in sorted(found, key=lambda row: -urgency[row])}


def _reasons(fits: Fits) -> dict[str, float]:
    """Each with its urgency. A change or an odd point has more, the later it is."""
    if not fits.weights.any():
        return {"failed": 4}
    found = {"search cut short": 3.0} if fits.cut_short[0] else {}
    x = fits.observed(0)[0][:, 0]
    for change in changes(fits):
        date = words.dates(fits, change).get("date") or fits.labels.place(change.at)
        kind = _KINDS.get(change.kind) or f"{change.kind} {'up' if change.size > 0 else 'down'}"
        found[f"{kind} from {date}"] = 1 + (change.at - x[0]) / np.ptp(x)
    if count := int((odd := fits.odd[0] & ~fits.idle[0]).sum()):
        latest = fits.data.x[0, odd, 0].max()
        text = (
            "the last point is odd" if latest == x[-1] else f"{count} odd point{'s' * (count > 1)}"
        )
        found[text] = 0.5 + (latest - x[0]) / (np.ptp(x) or 1) + (latest == x[-1])
    return found | ({"few points": 0.4} if fits.n[0] < _FEW else {})
