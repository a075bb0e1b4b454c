"""Questions to finished fits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcomp._grammar.trees import count_parameters
from jaxcomp._records.fits import Fits, Settings
from jaxcomp._runtime import devices
from jaxcomp._search.chunks import Chunk, Job, cut
from jaxcomp._search.joint import Joint, Probe, probe


class Question(NamedTuple):
    """The posterior of one fit at a few points: see `Probe`."""

    row: int
    slot: int
    x: np.ndarray = np.zeros(0)
    terms: Sequence[bool] | None = None
    basis: np.ndarray | None = None


def ask(fits: Fits, questions: Sequence[Question]) -> list[Joint]:
    if not questions:
        return []
    by_row, found = defaultdict(list), dict[int, Joint]()
    for number, question in enumerate(questions):
        by_row[question.row].append(number)
    settings = replace(fits.settings, dtype=devices.widest_dtype())
    with devices.computing(settings.dtype):
        for chunk in chunks_of(fits, settings):
            probes, thetas = {}, {}
            for place, row in enumerate(chunk.places.tolist()):
                for number in by_row[row]:
                    _, slot, x, terms, basis = questions[number]
                    tree = fits.tree(row, slot)
                    if (row, slot) not in thetas:
                        values = fits.values[row, slot, None, : count_parameters(tree, 1)]
                        thetas[row, slot] = chunk.to_theta(tree, np.array([place]), values)[0]
                    probes[number] = Probe(tree, place, thetas[row, slot], x, terms, basis)
            found.update(zip(probes, probe(chunk, list(probes.values())), strict=True))
    return [found[number] for number in range(len(questions))]


def chunks_of(fits: Fits, settings: Settings) -> Iterator[Chunk]:
    """The series as the trees were fitted to them, in the shapes that the search had."""
    for chunk in cut(Job(fits.trees, settings, fits.columns), fits.transformed):
        yield chunk.revised(chunk.rows, chunk.edges, (fits.odd & ~fits.idle)[chunk.places])
