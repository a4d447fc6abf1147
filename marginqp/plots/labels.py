"""Labels beside points, each put where it hides least."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from marginqp.core.arrays import Dense, Vector
from marginqp.core.errors import TooLargeError
from marginqp.plots import style

#: More labels than this cannot be told apart in one picture.
MOST_LABELS = 100
#: The sides of a point on which its label is tried, the best first.
_SIDES = np.array([(1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)])
#: How many lines of text away it is tried. A label that is not next to its point gets a line to it.
_DISTANCES = (0, 1, 2, 3)
#: In axes that are not this many lines of text high, labels are set smaller, or they would cover the data.
_FEWEST_LINES = 14
#: Two labels that overlap cannot be read, so in a crowd that costs this many times more than hiding a point.
_ON_A_LABEL = 100

Label = tuple[Vector, str]


def require_few(count: int, things: str, option: str) -> None:
    if count > MOST_LABELS:
        raise TooLargeError(
            f"There are {count:,} {things}, and the limit for labels in a picture is {MOST_LABELS}. "
            f"Solve on fewer rows, or drop {option_name(option)}."
        )


def option_name(keyword: str) -> str:
    """As it is written in Python and on the command line."""
    return f"{keyword} (--{keyword.replace('_', '-')})"


def place(ax: Axes, labels: Sequence[Label], avoid: Dense) -> None:
    """Write each label beside its point, clear of the others and of the points `avoid` if there is room.

    This measures in pixels, so it comes after the caption, which settles the size of the axes.
    """
    point = ax.figure.dpi / 72
    radius = style.marker_size(0.9) * point  # that of a support vector's ring
    centres = ax.transData.transform(avoid)
    taken = np.hstack([centres - radius, centres + radius])
    size = min(style.font_points("small"), ax.bbox.height / point / _FEWEST_LINES)
    backing = {"facecolor": ax.get_facecolor(), "edgecolor": "none", "boxstyle": "square,pad=0.05"}
    look: dict[str, Any] = {"size": size, "ha": "center", "va": "center", "zorder": 7, **style.AS_TEXT}
    if to_rgba(ax.get_facecolor())[3]:  # transparent axes have no colour to put behind text
        look["bbox"] = backing | {"alpha": 0.7}
    for xy, words in labels:
        text = ax.annotate(words, tuple(xy), (0, 0), textcoords="offset points", gid="label", **look)
        text.set_in_layout(False)
        half, centre = np.array(text.get_window_extent().size) / 2 + point, ax.transData.transform(xy)
        unit = _SIDES / np.linalg.norm(_SIDES, axis=1, keepdims=True)
        corners = np.vstack([unit * (radius + 2 * half[1] * lines) for lines in _DISTANCES])
        offsets = corners + np.tile(_SIDES, (len(_DISTANCES), 1)) * half
        boxes = np.hstack([centre + offsets - half, centre + offsets + half])
        outside = 4 * half.prod() - _shared_area(boxes, np.array([ax.bbox.extents]))
        # A label's own point may touch it. Among places that hide nothing, the first is taken.
        others = taken[np.abs((taken[:, :2] + taken[:, 2:]) / 2 - centre).max(axis=1) > 1]
        on_labels = _shared_area(boxes, taken[len(centres) :])
        best = int(np.argmin(np.round(_shared_area(boxes, others) + 2 * outside + _ON_A_LABEL * on_labels)))
        text.xyann = tuple(offsets[best] / point)
        taken = np.vstack([taken, boxes[best]])
        if best >= len(_SIDES):
            line = {
                "arrowstyle": "-",
                "color": style.muted(),
                "lw": style.line_width(style.THIN),
                "shrinkA": 0,
            }
            ax.annotate(
                "", tuple(xy), tuple(corners[best] / point), textcoords="offset points", arrowprops=line
            )


def _shared_area(boxes: Dense, others: Dense) -> Vector:
    """For each box (left, bottom, right, top), the area that it shares with the others."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return np.maximum(sides, 0).prod(axis=2).sum(axis=1)
