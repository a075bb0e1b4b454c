"""The rounds that fit a list of trees: small ones first, each starting from its relatives' fits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxcomp._fitting import offers
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.moves import GUESSES
from jaxcomp._fitting.offers import Offer, Room, along, is_mixture, itself
from jaxcomp._fitting.step import Race, Round
from jaxcomp._grammar.edits import Edge, as_part_of, parents, swap
from jaxcomp._grammar.trees import Kernel, Sum, order

_ALL_PARENTS = 4  # Larger trees have too many relatives to fit them all, and take two.
_LENDERS = 4
_PARTS = 6


@dataclass(frozen=True, kw_only=True)
class Effort:
    starts: tuple[tuple[str, int], ...]  # the most that some moves make of one fit
    birth: Race
    restarts: int  # rounds of them
    restart: Race
    closing: Race  # on all the points, at their true x
    rough: bool = False  # whether a wider search goes on from its fits
    at_once: bool = False  # whether all births are in one round, as the parents are fitted already
    sweeps: int = 0  # further rounds of births, each with a round of random starts after it


_GUESSES = ("guess", 2 * GUESSES)
_FEW = (("beat", 0), ("peak", 9))
_BRIEF = Race(tried=2, trial_steps=2, margin=0, steps=10, tolerance=0.05)
_USUAL = Effort(
    starts=(_GUESSES, ("beat", 0)),
    birth=Race(tried=4, trial_steps=2, steps=20, tolerance=0.15),
    restarts=2,
    restart=Race(
        tried=4, spare=1, slack=100.0, trial_steps=2, margin=1.0, steps=20, tolerance=0.15
    ),
    closing=Race(tried=1, steps=40, tolerance=0.005),
)
EFFORTS = {
    "low": Effort(
        starts=(*_FEW, _GUESSES),
        birth=_BRIEF,
        restarts=0,
        restart=_BRIEF,
        closing=_BRIEF._replace(tolerance=0.005),
    ),
    "default": _USUAL,
    "high": replace(_USUAL, sweeps=4, closing=Race(tried=1, steps=100, tolerance=1e-4)),
}
QUICK = Effort(
    rough=True,
    starts=_FEW,
    birth=_BRIEF,
    restarts=1,
    restart=_BRIEF._replace(tried=1),
    closing=_BRIEF._replace(tried=1),
)
# For fits to much the same points as those that the state holds.
AGAIN = replace(QUICK, starts=(("guess", GUESSES), ("peak", 3)), restarts=0, at_once=True)
_WIDE = Race(tried=4, trial_steps=6, finished=2, margin=10, steps=40, tolerance=0.005)
# A subsample can miss a faint cycle, so the whole series is scanned too.
RESCAN = {"guess": 0, "peak": 1}


def effort_of(name: str, criterion: str) -> Effort:
    """A `beat` is often the higher optimum and seldom the truth, so only "lml" asks for it."""
    effort = EFFORTS[name]
    if criterion != "lml" or not effort.restarts:
        return effort
    return replace(effort, starts=tuple(own for own in effort.starts if own[0] != "beat"))


def alike(effort: Effort) -> tuple[Effort, ...]:
    """The efforts that share a program with this one."""
    return (QUICK, AGAIN) if effort.rough else (effort_of("default", "lml"),)


class Draft(NamedTuple):
    """A round before it has its shapes."""

    offers: list[Offer]
    race: Race
    starts: dict[str, int]
    flags: dict[str, Any]  # see `Round`


class Lineage(NamedTuple):
    """Some trees and all that they descend from, each in a slot, smallest first."""

    priors: PriorTable
    listed: tuple[Kernel, ...]
    trees: tuple[Kernel, ...]
    edges: tuple[tuple[Edge, ...], ...]  # that lead to each

    def slot(self, tree: Kernel | None) -> int:
        return self.trees.index(tree) if tree else 0

    def births(self, size: int | None = None) -> Iterator[Offer]:
        for slot, tree in enumerate(self.trees):
            for edge in self.edges[slot] if size in (None, len(tree.leaves)) else ():
                donor = self.slot(edge.parent)
                yield from offers.births(self.priors, edge, slot, donor)
                if edge.parent and is_mixture(tree):
                    yield from offers.splits(edge, self.priors.columns, slot, donor)

    def stays(self) -> Iterator[Offer]:
        for slot, tree in enumerate(self.trees):
            yield along("inherit", itself(tree), self.priors.columns, slot, slot)

    def parts(self) -> Iterator[Offer]:
        """Each sum from the sums of some of its terms. Under a proper prior a spare term costs."""
        for slot, tree in enumerate(self.trees if not self.priors.proper else ()):
            edges = [as_part_of(tree, part) for part in self.trees[:slot] if isinstance(tree, Sum)]
            for edge in [edge for edge in edges if edge][-_PARTS:]:
                yield along("inherit", edge, self.priors.columns, slot, self.slot(edge.parent))

    def restarts(self, turn: int) -> Iterator[Offer]:
        columns = self.priors.columns
        for slot, tree in enumerate(self.trees):
            yield from offers.restarts(tree, columns, slot, slot, turn)
            for edge in self.edges[slot]:
                if edge.parent and not is_mixture(tree):
                    yield along("borrow", edge, columns, slot, self.slot(edge.parent))
            larger = [t for t in self.trees if t != tree and set(tree.leaves) <= set(t.leaves)]
            if not is_mixture(tree):
                for lender in larger[:_LENDERS]:
                    yield offers.loan(tree, lender, columns, slot, self.slot(lender))
            for edge in self.edges[slot] if is_mixture(tree) and len(tree.leaves) > 1 else ():
                smaller = self.slot(edge.parent)
                if turn:
                    yield from offers.splits(edge, columns, slot, smaller)
                # Components can stand in for each other, so each is dropped in turn.
                for dropped in (swap(tree, index, None) for index in range(len(tree.leaves))):
                    assert dropped is not None
                    yield along("inherit", dropped, columns, smaller, slot)

    def shakes(self, turn: int) -> Iterator[Offer]:
        for slot, tree in enumerate(self.trees):
            count = len(tree.leaves)
            for focus in ([turn % count], [(turn + 1) % count], range(count)):
                yield along("shake", itself(tree), self.priors.columns, slot, slot, focus)


@lru_cache(maxsize=256)
def lineage_of(priors: PriorTable, trees: tuple[Kernel, ...]) -> Lineage:
    found = relatives(trees)
    return Lineage(priors, trees, tuple(found), tuple(found.values()))


def relatives(trees: Sequence[Kernel]) -> dict[Kernel, tuple[Edge, ...]]:
    """The trees and all that they descend from, smallest first, with the edges that lead in."""
    found: dict[Kernel, tuple[Edge, ...]] = {}
    waiting = list(trees)
    while waiting:
        if (tree := waiting.pop()) not in found:
            edges = parents(tree)
            if len(tree.leaves) > _ALL_PARENTS:
                edges = edges[: 2 if tree in trees else 1]
            found[tree] = edges
            waiting += [edge.parent for edge in edges if edge.parent]
    return dict(sorted(found.items(), key=lambda item: order(item[0])))


def exploring(lineage: Lineage, effort: Effort) -> Iterator[Draft]:
    """The rounds that look for each tree's best optimum. A fit that the state holds is a start."""
    starts, sizes = dict(effort.starts), sorted({len(tree.leaves) for tree in lineage.trees})
    for number, size in enumerate([None] if effort.at_once else sizes):
        given = () if number else lineage.stays()
        yield Draft([*given, *lineage.births(size)], effort.birth, starts, {})
    for turn in range(effort.restarts):
        # Only a fit that has moved since the last turn has anything new to offer.
        yield Draft([*lineage.restarts(turn)], effort.restart, starts, {"only_news": turn > 0})
    for turn in range(effort.sweeps):
        yield Draft(
            [*lineage.births()], _WIDE, {}, {"skipped": turn % 2 * 4, "jitter": turn // 2 / 4}
        )
        yield Draft([*lineage.shakes(turn)], _WIDE, {}, {})
        yield Draft([*lineage.restarts(turn)], _WIDE, {}, {})


def closing(lineage: Lineage, effort: Effort, rescan: bool) -> Iterator[Draft]:
    """Each listed tree to convergence on the true series, and then none below a part of itself."""

    def listed(made: Iterable[Offer]) -> list[Offer]:
        return [offer for offer in made if lineage.trees[offer.slot] in lineage.listed]

    race = effort.closing
    stays = listed([*lineage.stays(), *(lineage.births() if rescan else ())])
    yield Draft(stays, race, RESCAN, {"exact": True, "rescore": True})
    if parts := listed(lineage.parts()):
        yield Draft(parts, race._replace(slack=-1e-3), {}, {"exact": True})


def updating(lineage: Lineage) -> Draft:
    """One short round from the present fits, for a series that has changed."""
    starts = {
        "guess": GUESSES,
        "peak": 6,
        "overtone": 2,
        "slow": 0,
        "beat": 0,
        "cross": 0,
    }
    made = [*lineage.stays(), *lineage.births(), *lineage.restarts(0)]
    return Draft(made, _BRIEF._replace(steps=6), starts, {"exact": True, "rescore": True})


def shaped(draft: Draft, room: Room, seed: Sequence[int]) -> Round:
    """`seed` is the user's, and then whatever sets this round apart."""
    made = offers.as_round(draft.offers, room, draft.starts, draft.race)
    made = made._replace(jitter=0.25 * (seed[0] > 0))._replace(**draft.flags)
    # Drawn column by column, so that a wider layout changes nothing.
    dice = np.random.default_rng(seed).random(made.dice.shape[::-1]).T
    return made._replace(dice=dice)
