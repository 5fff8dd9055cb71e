"""Making matplotlib figures, and saving them as files or as images inside a page."""

import base64
import io
import math
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS: tuple[str, ...] = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# Then some of Paul Tol's, for those who compare more systems.
COLOURS += ("#332288", "#999933", "#882255", "#44AA99", "#661100", "#AA4499")

_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def colour(index: int) -> str:
    """Return the colour of the system with this index. The colours repeat when they run out."""
    return COLOURS[index % len(COLOURS)]


def panels(count: int = 1, width: float = 6.4, height: float = 3.6, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` axes, with `columns` to a row. `width` and `height` are of each, in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


@dataclass(frozen=True)
class Chart:
    """A figure with its caption. `key` holds the caption's sentences that say what any stand-in names mean."""

    name: str
    caption: str
    figure: Figure
    dpi: int = 130
    key: tuple[str, ...] = ()

    def saved(self, format: str) -> bytes:
        """Return the figure as the bytes of a png, svg or pdf file. The same figure always gives the same bytes."""
        out = io.BytesIO()
        # Publishers refuse the Type 3 fonts that a PDF would get by default.
        with matplotlib.rc_context({"svg.hashsalt": "dnli-bench", "pdf.fonttype": 42}):
            self.figure.savefig(out, format=format, dpi=self.dpi, metadata=_NO_DATE.get(format))
        return out.getvalue()

    @property
    def data_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.saved("png")).decode()
