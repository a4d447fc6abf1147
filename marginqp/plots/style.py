"""Colours and sizes, which are read from Matplotlib's settings each time a picture is drawn."""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D

from marginqp.core.tables import printable

#: Shapes and dashes repeat what a colour says, for colour-blind readers and grey print. There is a prime
#: number of each, so that they seldom come round together with the colours.
_MARKERS = "o^sDvP*X<>p"
_DASHES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 3)))
#: Users' names go through neither mathtext nor TeX.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Line widths, as multiples of `lines.linewidth`.
THIN, MEDIUM = 0.5, 0.75


def foreground(opacity: float = 1.0) -> Any:
    """The colour of text, which every style makes readable on its background."""
    return to_rgba(rcParams["text.color"], opacity)


def muted() -> Any:
    """The colour of what matters less."""
    return foreground(0.7)


def colour(number: int) -> Any:
    """The colour of the n-th class or line."""
    colours = rcParams["axes.prop_cycle"].by_key().get("color", [foreground()])
    return to_rgba(colours[number % len(colours)])


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def series(number: int) -> dict[str, Any]:
    """The look of the n-th line of a chart."""
    dashes = rcParams["axes.prop_cycle"].by_key().get("linestyle", _DASHES)
    return {"color": colour(number), "linestyle": dashes[number % len(dashes)]}


def line_width(multiple: float = 1.0) -> float:
    return multiple * rcParams["lines.linewidth"]


def font_points(size: Any) -> float:
    """A font size, which may be a word such as "small", as a number."""
    return FontProperties(size=size).get_size_in_points()


def marker_size(multiple: float = 1.0) -> float:
    return multiple * rcParams["lines.markersize"]


def marker_area(n: int) -> float:
    """The area of each of n points: the usual one up to about 150, and then less, so that they stay apart."""
    return marker_size() ** 2 * float(np.clip(12 / np.sqrt(n), 0.08, 1))


def legend_entry(label: str, **look: Any) -> Line2D:
    look = {"color": foreground(), "linestyle": "none", "marker": "none", **look}
    return Line2D([], [], label=label, **look)


def shortened(text: Any, most: int = 40) -> str:
    line = printable(str(text)).replace("\n", " ")
    return line if len(line) <= most else line[: most - 1] + "…"
