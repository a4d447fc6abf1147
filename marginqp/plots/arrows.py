"""The arrow of w, and the arrow across the band between the margins."""

import numpy as np
from scipy.spatial import KDTree

from marginqp.core.arrays import Dense, Vector
from marginqp.plots import style
from marginqp.plots.points import Drawing
from marginqp.plots.views import ScoreFunction

#: The length of w's arrow, as a share of the picture. Its true length could be far too large or small.
_W_LENGTH = 0.3
#: Places along the boundary at which an arrow is tried, as shares of the picture from its middle.
_PLACES = np.linspace(-0.45, 0.45, 37)
#: An arrow this far from every point, as a share of the picture, is clear. Further would only be off centre.
_CLEAR = 0.2
#: A line counts as this many points when labels and arrows keep clear of it. No label fits between them.
POINTS_ALONG = 12


def unit_step(gradient: Vector, units: Vector) -> Vector:
    """The shortest step that adds 1 to an affine f, where each axis has the unit of length in `units`."""
    direction = units**2 * gradient
    return direction / (direction @ gradient)


def positions(
    units: Vector,
    corners: Dense,
    obstacles: Dense,
    f: ScoreFunction,
    gradient: Vector,
    level: float | None,
    draw_w: bool,
) -> dict[str, Dense]:
    """The ends of the arrows "width", from f = -level to level, and "w", each clear of the `obstacles`."""
    middle, size = corners.mean(axis=0), corners[1] - corners[0]
    steps: dict[str, Dense] = {}
    if level is not None:
        steps["width"] = np.outer([-level, level], unit_step(gradient, units))
    if draw_w:
        step = unit_step(gradient, units)
        steps["w"] = np.outer([0, _W_LENGTH], step / np.linalg.norm(step / size))
    ends = {}
    for name, offsets in steps.items():
        nearest = middle - f(middle[None])[0] * unit_step(gradient, size)
        along = np.array([-gradient[1], gradient[0]])
        feet = nearest + np.outer(_PLACES, along / np.linalg.norm(along / size))
        shafts = (feet[:, None] + _shaft(offsets) - middle) / size
        clearance = KDTree((obstacles - middle) / size).query(shafts)[0].min(axis=1)
        outside = np.maximum(np.abs(shafts).max(axis=(1, 2)) - _PLACES[-1], 0)
        # Staying in the picture counts most, then clearance, and the distance from the middle breaks ties.
        best = np.argmax(np.minimum(clearance, _CLEAR) - 2 * outside - 0.01 * np.abs(_PLACES))
        ends[name] = feet[best] + offsets
        obstacles = np.vstack([obstacles, _shaft(ends[name])])
    return ends


def draw(drawing: Drawing, ends: dict[str, Dense], width: str) -> None:
    """Draw what `positions` found. `width` is the label of that arrow."""
    for name, (tail, head) in ends.items():
        look = {"color": style.foreground(), "lw": style.line_width(), "shrinkA": 0, "shrinkB": 0}
        look["arrowstyle"] = "-|>" if name == "w" else "<->"
        drawing.ax.annotate("", head, tail, arrowprops=look, zorder=6, gid=name, annotation_clip=False)
        drawing.arrow_labels.append((head, "w") if name == "w" else ((3 * tail + head) / 4, width))
        drawing.line_points.append(_shaft(ends[name]))


def _shaft(ends: Dense) -> Dense:
    """Points along an arrow."""
    return np.linspace(ends[0], ends[1], POINTS_ALONG)
