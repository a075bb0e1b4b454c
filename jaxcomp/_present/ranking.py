"""The ranking as rows of text, from the parameters alone: nothing here compiles a program."""

from collections.abc import Sequence

import numpy as np

from jaxcomp._analysis.odd import odd_runs
from jaxcomp._analysis.terms import factors_of, summarise
from jaxcomp._grammar.trees import is_spectral
from jaxcomp._records.fits import Fits
from jaxcomp._support.phrases import listing
from jaxcomp._support.status import Status
from jaxcomp._support.text import number, printable

_CLOSE = 3.0  # In nats: odds of 20 to 1, where evidence is usually called strong.
MEASURES = {"bic": "BIC", "lml": "log likelihood", "evidence": "log evidence"}
PATH_HEADINGS = ("step", "kernel", "BIC")
# The columns that are aligned left.
WORDY = ("series", "kernel", "period", "term", "parameter", "needs a look", "cycles")
_NAMED = 6  # Odd points in a row that are named one by one.


def periods(fits: Fits, row: int, slot: int) -> str:
    """The cycles of one fit that repeat within the data, those of larger terms first."""
    if not np.isfinite(fits.log_likelihood[row, slot]):
        return ""
    params = fits.params(row, slot)
    terms = [summarise(factors, fits, row) for factors in factors_of(fits.tree(row, slot), params)]
    largest = filter(None, (terms[i] for i in np.argsort(-params.variances, kind="stable")))
    found = [fits.labels.duration(period) for term in largest for period in term.periods]
    found = list(dict.fromkeys(found))
    if len(found) > 1:
        found = [text.split(" (")[0] for text in found]
    return ", ".join(found[:3]) + (f" and {len(found) - 3} more" if found[3:] else "")


def headings(fits: Fits) -> tuple[str, ...]:
    """Those of `batch_rows` for a batch, and else of `single_rows`."""
    measures = _measures(fits)
    if fits.batched:
        return ("series", "points", "kernel", "weight", *measures, "period")
    return ("rank", "kernel", "weight", *measures, "params", "period")


def single_rows(fits: Fits, row: int = 0) -> list[tuple[str, ...]]:
    return [
        (
            str(rank),
            str(fits.tree(row, slot)),
            *_scores(fits, row, slot),
            str(fits.n_params[row, slot]),
            periods(fits, row, slot),
        )
        for rank, slot in enumerate(fits.ranked(row), 1)
    ]


def batch_rows(fits: Fits, limit: int | None = None) -> list[tuple[str, ...]]:
    """Each series' winner."""
    winners = zip(fits.names[:limit], fits.score.argmax(1), strict=False)
    return [
        (
            printable(name),
            str(fits.n[row]),
            str(fits.tree(row, slot)) if fits.weights[row].any() else "",
            *_scores(fits, row, slot),
            periods(fits, row, slot),
        )
        for row, (name, slot) in enumerate(winners)
    ]


def path_rows(fits: Fits) -> list[tuple[str, ...]]:
    steps = fits.paths[0] if fits.paths else ()
    return [(str(step), tree, f"{bic:.1f}") for step, (tree, bic) in enumerate(steps, 1)]


def weighting(fits: Fits) -> list[str]:
    """A word on the weights, where they are not those of BIC or the likelihood."""
    if fits.stored_weights is not None:
        return ["The weights are those that were saved, and are flatter than BIC's."]
    posterior = "The weights are posterior probabilities."
    return [posterior] * (fits.settings.criterion == "evidence")


def odd_points(fits: Fits, row: int = 0) -> list[str]:
    """Sentences that name the points which were left out, if any were."""
    x, idle, lines = fits.data.x[row, :, 0], fits.idle[row], []
    if idle.any():
        last = fits.labels.place(x[idle].max())
        lines.append(
            f"It had not begun by {last}, so its first {idle.sum():,} zeros were left out."
        )
    if not len(odd := np.flatnonzero(fits.odd[row] & ~idle)):
        return lines
    places = [f"number {i + 1}" for i in odd if fits.columns > 1]
    for run in odd_runs(fits, row) if fits.columns == 1 else ():
        named = list(map(fits.labels.place, x[run]))
        places += named if len(run) <= _NAMED else [f"{named[0]} to {named[-1]}"]
    noun, verb = ("point", "is odd, and was") if len(odd) == 1 else ("points", "are odd, and were")
    return [*lines, f"The {noun} at {listing(places)} {verb} left out of the fit."]


def cut_short(fits: Fits) -> list[str]:
    """A sentence that says so, if time or an interrupt ended any series' search."""
    count = int(fits.cut_short.sum())
    which = f" for {count:,} of the {len(fits):,} series" * fits.batched
    return [f"The search was cut short{which}, so it may have missed structure."] * bool(count)


def percent(share: float) -> str:
    return "under 1%" if share < 0.005 else "over 99%" if share > 0.995 else f"{share:.0%}"


def evidence(fits: Fits, row: int = 0) -> list[str]:
    """A sentence on how far the winner leads, if it has a rival."""
    score = fits.score[row]
    slots = [slot for slot in fits.ranked(row) if np.isfinite(score[slot])]
    if len(slots) < 2:
        return []
    close = [slot for slot in slots if score[slots[0]] - score[slot] < _CLOSE]
    if len(close) > 1:
        named = [f"{fits.tree(row, slot)} ({fits.weights[row, slot]:.0%})" for slot in close]
        listed = ", ".join(named[:3]) + (f" and {len(named) - 3} more" if named[3:] else "")
        return [f"The evidence is close between {listed}."]
    by_bic = fits.settings.criterion == "bic"
    gap = number((1 + by_bic) * (score[slots[0]] - score[slots[1]]))
    return [
        f"The evidence is clear: the runner-up, {fits.tree(row, slots[1])}, trails by {gap} in "
        f"{MEASURES[fits.settings.criterion]}."
    ]


def single_text(fits: Fits) -> str:
    return "\n".join([table(headings(fits), single_rows(fits)), "", *verdict(fits)])


def verdict(fits: Fits) -> list[str]:
    """The best of each family in words, the winner's first."""
    lines: list[str] = []
    leaders: dict[str, int] = {}
    for slot in fits.ranked(0):
        family = "spectral mixture" if is_spectral(fits.tree(0, slot)) else "composition"
        if np.isfinite(fits.bic[0, slot]):
            leaders.setdefault(family, slot)
    for family, slot in leaders.items():
        tree, cycles = fits.tree(0, slot), periods(fits, 0, slot)
        lines.append(f"Best {family}: {tree}, {tree.describe()}.")
        lines += [f"  Period: {cycles}."] if cycles else []
        if fits.status[0, slot] == Status.STEP_LIMIT:
            lines.append(
                "  Its fit was still improving when its steps ran out: try a higher effort."
            )
    return lines + odd_points(fits) + evidence(fits) + cut_short(fits)


def batch_text(fits: Fits) -> str:
    return "\n".join([table(headings(fits), batch_rows(fits)), *cut_short(fits)])


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    padded = [
        [(str.ljust if column[0] in WORDY else str.rjust)(cell, width) for cell in column]
        for column in columns
        for width in [max(map(len, column))]
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _measures(fits: Fits) -> dict[str, np.ndarray]:
    """What explains the order. Under the evidence, a likelihood at the mode would not."""
    if fits.settings.criterion == "evidence":
        return {"log evidence": fits.log_evidence}
    return {"BIC": fits.bic, "log lik.": fits.log_likelihood}


def _scores(fits: Fits, row: int, slot: int) -> list[str]:
    values = [measure[row, slot] for measure in _measures(fits).values()]
    if not np.isfinite(fits.bic[row, slot]):
        return ["", "failed", *[""] * (len(values) - 1)]
    return [f"{fits.weights[row, slot]:.3f}", *(f"{value:.1f}" for value in values)]
