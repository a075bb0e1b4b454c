"""Which move suits which pair of trees. That is known before tracing, and becomes a `Round`."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.moves import MOVES, Relation
from jaxcomp._fitting.scans import WHITE, Scans
from jaxcomp._fitting.step import NEUTRAL, OWN, Offers, Race, Round
from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel, Leaf, is_spectral
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import has_role, index_of, sources
from jaxcomp._kernels.roles import CYCLIC, LENGTH, OFFSET, PERIOD

_MOST_FOCI = 2  # The periods of a tree that one round moves, and likewise its lines.


class Scan(NamedTuple):
    """See `Scans`."""

    slot: int
    dropped: tuple[int, ...]
    stiff: bool
    weighted: bool
    sinusoid: bool
    codes: tuple[int, ...]


class Offer(NamedTuple):
    """See `Offers`."""

    move: str
    slot: int
    donor: int
    sources: np.ndarray
    parts: np.ndarray
    scan: Scan | None = None


def is_mixture(tree: Kernel) -> bool:
    return is_spectral(tree) and len(tree.terms) == len(tree.leaves) and len(set(tree.leaves)) == 1


def itself(tree: Kernel) -> Edge:
    return Edge(tree, tree, tuple(range(len(tree.leaves))))


def along(
    move: str, edge: Edge, columns: int, slot: int, donor: int, focus: Collection[int] = ()
) -> Offer:
    """The parent's fit for the child, with some of the child's leaves as the move's focus."""
    index, source = index_of(edge.child, columns), sources(edge, columns)
    parts = np.zeros(len(index), np.int8)
    beside = {i for term in edge.child.terms if set(term) & set(focus) for i in term}
    parts[index.of(leaves=beside)] = Relation.BESIDE
    parts[index.of(leaves=focus)] = Relation.FOCUS
    parts[[place for place in index.variances if source[place] < 0]] = Relation.NEW_TERM
    return Offer(move, slot, donor, source if edge.parent else np.full(len(index), NEUTRAL), parts)


def births(priors: PriorTable, edge: Edge, slot: int, donor: int) -> Iterator[Offer]:
    """For a tree that has a base kernel more than the donor's, or another, or one fewer."""
    tree, columns = edge.child, priors.columns
    cycles = [i for i in edge.newcomers if tree.leaves[i].seeks_cycle]
    if not cycles:
        yield along(
            "inherit" if tree == WN else "guess", edge, columns, slot, donor, edge.newcomers
        )
        return
    offer, index = along("peak", edge, columns, slot, donor, cycles[:1]), index_of(tree, columns)
    scan = _scan_for(priors, tree.leaves[cycles[0]], donor if edge.parent else WHITE)
    if len(tree.leaves) == 2 and (offer.parts[index.of(OFFSET)] == Relation.BESIDE).any():
        # A line times a cycle is still a line if the cycle is faint, and otherwise is none.
        yield offer._replace(scan=scan._replace(weighted=True))
        scan = scan._replace(slot=WHITE, weighted=True)
    # A fitted curve can swallow a cycle whole, so it is also tried stiff.
    curve = isinstance(edge.parent, Leaf) and has_role(edge.parent, LENGTH)
    own = index.of(leaves=cycles[:1])
    read = sorted({index.entries[place].column for place in own})
    for stiff in (False, True) if curve else (False,):
        yield offer._replace(scan=scan._replace(stiff=stiff))
    # On several columns the cycle may also run along any one alone.
    for column in read if len(read) > 1 else ():
        parts = offer.parts.copy()
        parts[[place for place in own if index.entries[place].column != column]] = Relation.PARTNER
        yield offer._replace(parts=parts, scan=scan)


def splits(edge: Edge, columns: int, slot: int, donor: int) -> Iterator[Offer]:
    """For a spectral mixture with one component more than the donor's."""
    offer, index = (
        along("split", edge, columns, slot, donor, edge.newcomers),
        index_of(edge.child, columns),
    )
    for old in set(range(len(edge.child.leaves))) - set(edge.newcomers):
        parts = offer.parts.copy()
        parts[[index.variances[old], *index.of(leaves=[old])]] = Relation.PARTNER
        yield offer._replace(parts=parts)


def pairs(priors: PriorTable, edge: Edge, slot: int, donor: int) -> Iterator[Offer]:
    """For an edit that adds a plain cycle to a tree that has one period.

    One sharp cycle, at a common multiple of two periods or at an alias of it, explains both. A
    curve can follow the slower one too. A scan against such a fit finds nothing.
    """
    tree, columns = edge.child, priors.columns
    if edge.parent is None or edge.origins.count(None) != 1:
        return
    index, before = index_of(tree, columns), index_of(edge.parent, columns)
    sought = all(leaf.seeks_cycle for leaf in tree.leaves if leaf.kind.cyclic)
    counts = len(before.of(PERIOD)), len(index.of(PERIOD))
    if not (sought and counts == (1, 2) and tuple(edge.newcomers) in tree.terms):
        return
    offer = along("pair", edge, columns, slot, donor, edge.newcomers)
    old = [place for place in index.of(PERIOD) if offer.parts[place] != Relation.FOCUS]
    terms = [t for t, term in enumerate(tree.terms) if index.entries[old[0]].leaf in term]
    variances = [index.variances[t] for t in terms]
    offer.parts[[*old, *variances]] = Relation.PARTNER
    scan = _scan_for(priors, tree.leaves[edge.newcomers[0]], donor)
    scan = scan._replace(sinusoid=True, dropped=tuple(offer.sources[variances].tolist()))
    for stiff in (False, True) if before.of(LENGTH) else (False,):
        yield offer._replace(scan=scan._replace(stiff=stiff))


def _scan_for(priors: PriorTable, leaf: Leaf, slot: int) -> Scan:
    index, codes = index_of(leaf, priors.columns), [0] * priors.columns
    for place in index.of(*CYCLIC):
        codes[index.entries[place].column] = int(priors.codes(leaf)[place])
    return Scan(slot, (), False, False, not index.of(PERIOD), tuple(codes))


def restarts(tree: Kernel, columns: int, slot: int, donor: int, turn: int) -> Iterator[Offer]:
    """From a tree's own fit, in search of a better optimum."""
    index, whole = index_of(tree, columns), along("", itself(tree), columns, slot, donor)
    cycles = [pair for pair in index.cycles if tree.leaves[index.entries[pair[0]].leaf].seeks_cycle]
    lines = [(i,) for i in index.of(OFFSET) if (index.entries[i].leaf,) not in tree.terms]
    for moves, foci in ((("overtone", "slow", "beat"), cycles), (("cross",), lines)):
        for k in range(min(len(foci), _MOST_FOCI)):
            parts = whole.parts.copy()
            parts[list(foci[(turn * _MOST_FOCI + k) % len(foci)])] = Relation.FOCUS
            yield from (whole._replace(move=move, parts=parts) for move in moves)


def loan(tree: Kernel, lender: Kernel, columns: int, slot: int, donor: int) -> Offer:
    """A tree's own fit, with the noise and every base kernel that the lender has taken from it."""
    free: list[Leaf | None] = list(lender.leaves)
    origins = []
    for leaf in tree.leaves:
        origins.append(free.index(leaf) if leaf in free else None)
        if leaf in free:
            free[free.index(leaf)] = None
    offer = along("borrow", Edge(tree, lender, tuple(origins)), columns, slot, donor)
    return offer._replace(sources=np.where(offer.sources < 0, OWN, offer.sources))


class Room(NamedTuple):
    """The shapes of a round. Rounds with the same share a program."""

    slots: int
    parameters: int
    columns: int
    scans: int
    offers: tuple[tuple[str, int, int], ...]  # a move, its offers to a slot, and the starts of each

    @staticmethod
    def enclosing(rooms: Sequence["Room"]) -> "Room":
        most: dict[str, tuple[int, ...]] = {}
        for move, *sizes in (own for room in rooms for own in room.offers):
            most[move] = tuple(map(max, sizes, most.get(move, sizes)))
        offers = tuple((move, count, starts) for move, (count, starts) in sorted(most.items()))
        slots, parameters, columns, scans = map(
            max, zip(*(room[:4] for room in rooms), strict=True)
        )
        return Room(slots, parameters, columns, scans, offers)

    def holding(self, rounds: Iterable[tuple[Sequence[Offer], Mapping[str, int]]]) -> "Room":
        """Large enough too for each of these arguments of `as_round`."""
        rooms = [self]
        for offers, starts in rounds:
            made = [offer for offer in offers if _starts(offer.move, starts)]
            counts = Counter((offer.move, offer.slot) for offer in made).items()
            sizes = tuple((move, count, _starts(move, starts)) for (move, _), count in counts)
            rooms.append(self._replace(scans=len({o.scan for o in made} - {None}), offers=sizes))
        return self.enclosing(rooms)


def _starts(move: str, limits: Mapping[str, int]) -> int:
    return min(MOVES[move].starts, limits.get(move, MOVES[move].starts))


def as_round(offers: Sequence[Offer], room: Room, starts: Mapping[str, int], race: Race) -> Round:
    """`starts` are the most that some moves may make of one fit."""
    offers = [offer for offer in offers if _starts(offer.move, starts)]
    listed = [scan for scan in dict.fromkeys(offer.scan for offer in offers) if scan]
    tables, filled = {}, Counter[tuple[str, int]]()
    for move, count, most in room.offers:
        numbers, each = (
            np.zeros((2, room.slots, count, *s), np.int16) for s in ((), (room.parameters,))
        )
        tables[move] = Offers._make([*numbers, *each, np.zeros((room.slots, count, most), bool)])
        tables[move].sources[:] = NEUTRAL
    for move, slot, donor, source, parts, scan in offers:
        table, place = tables[move], (slot, filled[move, slot])
        filled[move, slot] += 1
        table.donor[place], table.scan[place] = donor, listed.index(scan) if scan else 0
        table.sources[place][: len(source)], table.parts[place][: len(parts)] = source, parts
        table.wanted[place][: _starts(move, starts)] = True
    shapes = (), (room.parameters,), (), (), (), (room.columns,)
    kinds = np.int16, bool, bool, bool, bool, np.int16
    scans = Scans(*(np.zeros((room.scans, *own), k) for own, k in zip(shapes, kinds, strict=True)))
    for k, scan in enumerate(listed):
        dropped = np.isin(range(room.parameters), scan.dropped)
        for name, value in (scan._asdict() | {"dropped": dropped}).items():
            getattr(scans, name)[k] = value
    return Round(tables, scans, race, np.zeros((2, MOVES["shake"].starts, room.parameters)))
