"""The periods worth trying: scans against fitted models, and a pool that all trees share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.periods import FLAT, Peaks, Probe
from jaxcomp._grammar.edits import Edge
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.params import has_role, index_of
from jaxcomp._kernels.roles import LENGTH, STIFF
from jaxcomp._search.race import best
from jaxcomp._search.runner import Runner, Task

_LINES = (-1.05, 0.0, 1.05)  # Angles of lines that cross zero at the start, middle and end.


class _Scan(NamedTuple):
    background: Kernel | None
    stiff: bool
    weighted: bool
    probe: Probe


class Pool:
    def __init__(self, runner: Runner, size: int) -> None:
        self.runner, self.size, self.rows = runner, size, runner.rows
        self.shared: dict[int, list[Peaks]] = {}

    def prepare(
        self, edges: Sequence[Edge], fits: Mapping[Kernel, Outcome]
    ) -> Iterator[tuple[Edge, np.ndarray, dict[int, Peaks] | None]]:
        """Each edge with a fit of its parent, and the peaks at which a new cycle should start."""
        thetas: dict[tuple[Kernel | None, bool], np.ndarray] = {}
        thetas[None, False] = np.zeros((len(self.rows), 1))
        thetas |= {(e.parent, False): fits[e.parent].theta for e in edges if e.parent}
        cyclic = [e for e in edges if e.child.leaves[e.newcomers[0]].seeks_cycle]
        # A fitted RBF can swallow a cycle whole, so smooth parents are also tried held stiff.
        smooth = dict.fromkeys(
            e.parent
            for e in cyclic
            if e.parent and len(e.parent.leaves) == 1 and has_role(e.parent.leaves[0], LENGTH)
        )
        thetas |= self._stiffen(list(smooth), fits)
        wanted = {
            (edge, stiff): self._scans(edge, stiff)
            for edge in cyclic
            for stiff in (False, True)
            if (edge.parent, stiff) in thetas
        }
        hosts = {scan: edge.child for (edge, _), scans in wanted.items() for scan in scans}
        tasks = [
            self._task(scan, thetas[scan.background, scan.stiff], host)
            for scan, host in hosts.items()
        ]
        found = {
            scan: strongest([Peaks(*(a.reshape(len(a), -1) for a in peaks))], self.size)
            for scan, peaks in zip(hosts, self.runner.scan(tasks), strict=True)
        }
        for scan, peaks in found.items():
            if not scan.probe.sinusoid:
                self.shared.setdefault(int(scan.probe.column), []).append(peaks)
        for edge in edges:
            if edge not in cyclic:
                yield edge, thetas[edge.parent, False], None
        for (edge, stiff), scans in wanted.items():
            peaks_of = {int(s.probe.column): found[s] for s in scans}
            if not scans[0].probe.sinusoid:
                peaks_of = {c: self.with_shared(own, c, self.rows) for c, own in peaks_of.items()}
            yield edge, thetas[edge.parent, stiff], peaks_of

    def with_shared(self, own: Peaks, column: int, rows: np.ndarray) -> Peaks:
        """Some series' own peaks, then half as many again from all the scans so far."""
        shared = [Peaks(*(a[rows] for a in peaks)) for peaks in self.shared.get(column, [])]
        return strongest([own._replace(gain=own.gain + 1e6), *shared], own.gain.shape[1] * 3 // 2)

    def _scans(self, edge: Edge, stiff: bool) -> list[_Scan]:
        (index,) = edge.newcomers
        tree, leaf = edge.child, edge.child.leaves[index]
        others = [
            tree.leaves[i] for term in tree.terms if index in term for i in term if i != index
        ]
        # A line times a cycle no longer is a line, so the parent is no background for it.
        weighted = any(f.kind.additive for f in others) and len(tree.leaves) == 2
        columns = range(self.runner.columns) if leaf.column is None else [leaf.column]
        return [
            _Scan(None if weighted else edge.parent, stiff, weighted, self.runner.probe(leaf, c))
            for c in columns
        ]

    def _task(self, scan: _Scan, theta: np.ndarray, host: Kernel) -> Task:
        if scan.background is None:
            # White noise is any tree with its terms switched off.
            theta = np.tile(index_of(host, self.runner.columns).neutral, (len(self.rows), 1))
        angles = _LINES if scan.weighted else (FLAT,)
        options = [scan.probe._replace(angle=angle) for angle in angles]
        theta = np.repeat(theta[:, None], len(angles), 1)
        return Task(scan.background or host, self.rows, theta, options=options)

    def _stiffen(
        self, trees: list[Kernel], fits: Mapping[Kernel, Outcome]
    ) -> dict[tuple[Kernel | None, bool], np.ndarray]:
        tasks = []
        for tree in trees:
            index, theta = index_of(tree, self.runner.columns), fits[tree].theta.copy()
            theta[:, index.noise], theta[:, index.variances] = -1.0, -0.5
            theta[:, index.of(LENGTH)] = STIFF
            tasks.append(Task(tree, self.rows, theta[:, None], held=index.of(LENGTH)))
        results = self.runner.descend(tasks, steps=3, tolerance=0.1)
        return {(tree, True): best(r).theta for tree, r in zip(trees, results, strict=True)}


def strongest(scans: Sequence[Peaks], count: int) -> Peaks:
    """The `count` peaks (series, count) of most gain that are at distinct frequencies."""
    peaks = Peaks(*(np.concatenate(parts, 1) for parts in zip(*scans, strict=True)))
    gain, rows = np.nan_to_num(peaks.gain, nan=-np.inf, neginf=-np.inf), np.arange(len(peaks.gain))
    chosen = []
    for turn in range(count):
        pick = gain.argmax(1)
        peak = Peaks(*(a[rows, pick] for a in peaks))
        # The first is kept even with no peak at all, so that every tree has a start.
        fallback = np.nan if turn else 2.0
        frequency = np.where(np.isfinite(gain[rows, pick]), peak.frequency, fallback)
        chosen.append(
            peak._replace(frequency=frequency, log_variance=np.nan_to_num(peak.log_variance))
        )
        gain[np.abs(peaks.frequency - peak.frequency[:, None]) < 0.3] = -np.inf
    return Peaks(*(np.stack(parts, 1) for parts in zip(*chosen, strict=True)))
