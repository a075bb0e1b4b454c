"""The search's step on the edits of one tree, which may be another for each series."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting import offers, schedule
from jaxcomp._fitting.moves import GUESSES, Relation
from jaxcomp._fitting.offers import Offer, Room
from jaxcomp._fitting.plan import Setting, Stage
from jaxcomp._fitting.schedule import Draft
from jaxcomp._fitting.step import Race
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import WN
from jaxcomp._search import refits, stepping
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.discover import changes, moves
from jaxcomp._search.space import Space

_STARTS = {"guess": GUESSES, "peak": 9}


class Brood(NamedTuple):
    """A tree in slot 0, itself again in slot 1, its edits, and last those that add a change."""

    trees: tuple[Kernel, ...]
    offers: tuple[Offer, ...]
    changes: tuple[changes.Change, ...]


@lru_cache(maxsize=1 << 12)
def brood_of(setting: Setting, space: Space, tree: Kernel) -> Brood:
    priors, layout = setting.priors, space.layout

    def takes(child: Kernel) -> bool:
        """A search that runs in linear time leaves out the trees that would not."""
        return setting.is_linear(child, layout) or not setting.is_linear(WN, layout)

    edges = [edge for edge in moves.edges(space, tree) if takes(edge.child)]
    made = [o for o in offers.restarts(tree, priors.columns, 1, 0, 0) if o.move == "overtone"]
    for slot, edge in enumerate(edges, 2):
        own = offers.births(priors, edge, slot, 0)
        made += [offer for offer in own if not (offer.scan and offer.scan.stiff)]
        made += offers.pairs(priors, edge, slot, 0)
    added = [change for change in changes.options(space, tree) if takes(change.child)]
    trees = (
        tree,
        tree,
        *(e.child for e in edges),
        *(c.child for c in added for _ in range(changes.NOISES)),
    )
    return Brood(trees, (*made, *refits.stays(trees, priors.columns)[1:]), tuple(added))


@lru_cache(maxsize=1 << 12)
def _room_for(setting: Setting, space: Space, tree: Kernel) -> Room:
    own = brood_of(setting, space, tree)
    return refits.usual_room(space, len(own.trees)).holding([(own.offers, _STARTS)])


def editing(
    setting: Setting, space: Space, parents: Sequence[Kernel], race: Race, whole: bool
) -> Stage:
    """For each series, the edits of its parent. On a `whole` long series, those fitted so far."""
    room = Room.enclosing([_room_for(setting, space, tree) for tree in dict.fromkeys(parents)])
    return refits.stacked([_editing(setting, space, tree, room, race, whole) for tree in parents])


@lru_cache(maxsize=1 << 10)
def _editing(
    setting: Setting, space: Space, tree: Kernel, room: Room, race: Race, whole: bool
) -> Stage:
    own, subsample = brood_of(setting, space, tree), setting.subsamples([WN], space.layout)
    starts = {"overtone": 0, "pair": 0} | schedule.RESCAN if whole else _STARTS
    # On the whole series the scan is only for a cycle that is a term of its own.
    made = [offer for offer in own.offers if not (whole and Relation.BESIDE in offer.parts)]
    draft = Draft(made, race, starts, {"exact": whole})
    return refits.stage(setting, space, own.trees, draft, room, subsample and not whole)


def compile_ahead(chunk: Chunk, space: Space, race: Race) -> None:
    for whole in {False, chunk.setting.subsamples([WN], space.layout)}:
        stage = editing(chunk.setting, space, [WN] * chunk.capacity, race, whole)
        theta = np.zeros((len(chunk.rows), *stage.trees.codes.shape[1:]))
        stepping.compile_ahead(chunk, stage, stepping.start(chunk, theta))
