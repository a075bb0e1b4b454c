"""Ends a chunk's search early, between two steps: at a deadline, or when it is told to."""

import math
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from jaxcomp._runtime.programs import seconds_compiling


class Stopped(Exception):
    pass


class Clock:
    def __init__(self, interrupt: threading.Event | None = None) -> None:
        self.interrupt, self.deadline = interrupt or threading.Event(), math.inf
        self.hurried = False  # whether any work was left out
        self.durations: dict[Hashable, float] = {}  # of the last step of each kind

    @staticmethod
    def now() -> float:
        """Compiling does not count."""
        return time.monotonic() - seconds_compiling()

    @contextmanager
    def step(self, kind: Hashable) -> Iterator[None]:
        """Refuses a step that would end nearer to the deadline if it were left out."""
        start = self.now()
        if self.interrupt.is_set() or start + self.durations.get(kind, 0) / 2 > self.deadline:
            self.hurried = True
            raise Stopped
        yield
        self.durations[kind] = self.now() - start

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """For work that a result cannot do without."""
        before = self.interrupt, self.deadline
        self.interrupt, self.deadline = threading.Event(), math.inf
        try:
            yield
        finally:
            self.interrupt, self.deadline = before
