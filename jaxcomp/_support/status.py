"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """How the fit of one candidate to one series ended.

    Attributes:
        CONVERGED: it had nothing more to gain.
        STEP_LIMIT: usable, but still improving when its steps ran out.
        FAILED: no data, or no start gave a finite likelihood.
        NOT_FITTED: `discover` kept this tree only for other series of the batch.

    Examples:
        >>> result.best.status
        <Status.CONVERGED: 0>
    """

    CONVERGED = 0
    STEP_LIMIT = 1
    FAILED = 2
    NOT_FITTED = 3
