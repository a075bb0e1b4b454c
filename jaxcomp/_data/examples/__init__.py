"""Two classic monthly series. Each file credits its source in its first lines."""

from importlib import resources

import numpy as np

# Name -> what y measures.
EXAMPLES = {"airline": "passengers (thousands)", "mauna-loa": "CO2 (ppm)"}


def load_example(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `(x, y)` of a bundled monthly series, with x in decimal years.

    "airline" is international airline passengers in thousands, 1949 to 1960 (Box and Jenkins).
    "mauna-loa" is atmospheric CO2 in ppm, 1965 to 2001 (Keeling and Whorf, Scripps).

    Returns:
        Two float arrays (n,).

    Examples:
        >>> x, y = jc.load_example("airline")
        >>> print(len(x), x[0], y[0])
        144 1949.0 112.0
    """
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}. Choose from: {', '.join(EXAMPLES)}.")
    lines = resources.files(__name__).joinpath(f"{name}.csv").read_text("utf-8").splitlines()
    rows = [line.split(",") for line in lines if not line.startswith("#")][1:]
    months = np.array([month for month, _ in rows], "datetime64[M]")
    return 1970 + months.astype(int) / 12, np.array([value for _, value in rows], float)
