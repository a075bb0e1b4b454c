"""Keeps a search within its time, apart from compiling."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(Exception):
    pass


class Clock:
    """Work is counted in scores: the time that one lane takes to evaluate its loss."""

    STEP = 5  # A Newton step, in scores.

    def __init__(self) -> None:
        self.deadline, self.stopped = math.inf, 0.0
        self.hurried = False  # whether any work was left out
        self.scores: dict[int, float] = {}  # seconds for one score, by the length of the series

    def now(self) -> float:
        return time.monotonic() - self.stopped

    @contextmanager
    def aside(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.stopped += time.monotonic() - start

    @contextmanager
    def timing(self, n: int, scores: int, at_most: bool = False) -> Iterator[None]:
        """Learn what a score costs. Work that is `at_most` that size can only raise the cost."""
        start = self.now()
        yield
        if scores:
            least = self.scores.get(n, 0) / (1 if at_most else 2)
            self.scores[n] = max((self.now() - start) / scores, least)

    def affords(self, n: int, scores: int) -> float:
        """How many times there is time for so much work. If not once, the search is over."""
        # A length that has not been timed yet is guessed from the others.
        guess = max((cost * n / other for other, cost in self.scores.items()), default=0)
        left = self.deadline - self.now()
        if (times := left / max(scores * self.scores.get(n, guess), 1e-9)) < 1:
            self.deadline, self.hurried = math.inf, True  # What was found is still to be recorded.
            raise OutOfTime
        return times
