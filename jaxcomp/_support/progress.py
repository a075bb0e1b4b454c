"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
from contextlib import suppress

from tqdm import tqdm

PAUSE = 30.0  # Seconds before a log's first line, and at least between its lines.


def progress_bar(wanted: bool | None, name: str, total: int, unit: str) -> tqdm:
    """A bar if it is `wanted`. For None, a bar on a terminal and lines elsewhere."""
    shown = sys.stderr is not None and (wanted is None or wanted)
    logged = shown and wanted is None and not sys.stderr.isatty()
    counts = " {n:.0f}/{total} {unit} [{elapsed}<{remaining}{postfix}]"
    return (_Lines if logged else tqdm)(
        desc=name,
        total=total,
        unit=unit,
        disable=not shown,
        delay=0 if wanted else min(1, PAUSE),
        miniters=0,
        leave=False,
        bar_format=("{desc}: {percentage:.0f}%," if logged else "{l_bar}{bar}|") + counts,
    )


class _Lines(tqdm):
    """Silent in a short job. In a long one the lines thin out, so that the log stays small."""

    written = 0.0  # Seconds into the job.

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        elapsed = self.format_dict["elapsed"]
        if msg is None and elapsed - self.written >= max(PAUSE, min(elapsed / 10, 20 * PAUSE)):
            self.written = elapsed
            with suppress(OSError):  # A full log is no reason to stop.
                print(self, file=sys.stderr, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        """A log has nothing to rub out."""
