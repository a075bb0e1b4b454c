"""Importing this loads matplotlib."""

import io

from matplotlib.figure import Figure


class ShownFigure(Figure):
    """A notebook displays a plain `Figure` only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()
