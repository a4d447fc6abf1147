"""The figure, and the text around the axes, which is measured so that it fits at any size of font."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Bbox, ScaledTranslation

from marginqp.core.errors import InputError
from marginqp.plots.style import AS_TEXT, font_points, shortened

#: The largest font, in points, that leaves room for the data in a figure of Matplotlib's default size.
_LARGEST_FONT_AT_DEFAULT_SIZE = 14
#: The title, notes and legend may take this share of the height. Beyond it, they are set smaller.
_MOST_TEXT_HEIGHT = 0.4
#: The multiples of their own font sizes that are tried in turn. Below the last they could not be read.
_FONT_SCALES = 0.9 ** np.arange(10)
#: More columns than this no longer read as a list.
_MOST_LEGEND_COLUMNS = 4
#: Points between two pieces of text, and between text and the edge of the figure.
_GAP = 4
#: Moving the axes changes their ticks, and so the room that they need. It settles in this many passes.
_LAYOUT_PASSES = 3


def figure_settings(panels: int = 1) -> dict[str, Any]:
    """The arguments of a new figure. A size that the user has not set grows with a large font."""
    size = np.array(rcParams["figure.figsize"], dtype=float)
    if np.array_equal(size, rcParamsDefault["figure.figsize"]):
        size *= max(rcParams["font.size"] / _LARGEST_FONT_AT_DEFAULT_SIZE, 1)
        size[0] *= max(0.8 * panels, 1)
    return {"figsize": tuple(size), "layout": "constrained"}


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(**figure_settings())[1]
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    return ax


def caption(ax: Axes, title: Any, notes: Sequence[str], x: str, y: str, entries: Sequence[Any]) -> Axes:
    """Write the title, the notes under it, the names of the axes and the legend, and make room for them."""
    room, point = _room(ax), ax.figure.dpi / 72
    ax.set_xlabel(x, **AS_TEXT)
    ax.set_ylabel(y, **AS_TEXT)
    width = room.width - 4 * _GAP * point
    y_names = [(each, each.get_ylabel(), each.yaxis.label.get_fontsize()) for each in _with_twins(ax)]
    for each, name, size in y_names:  # for now, in the height that the axes are likely to keep
        _fit_axis_name(each.yaxis, name, size, (0.8 - _MOST_TEXT_HEIGHT) * room.height)
        width -= _overhang(each, each.yaxis)[:, 0].sum()
    if not _has_engine(ax):
        width = min(width, ax.get_position(original=True).width * ax.figure.bbox.width)
    _fit_axis_name(ax.xaxis, x, ax.xaxis.label.get_fontsize(), width)
    # The x axis has its numbers and name below, and the y axis may have a power of ten above.
    below = _overhang(ax, ax.xaxis)[0, 1] / point
    power = ax.yaxis.get_offset_text()
    above = _GAP + (font_points(power.get_fontsize()) + _GAP if power.get_text() else 0)

    side = rcParams["axes.titlelocation"]
    across = {"left": 0.0, "center": 0.5, "right": 1.0}[side]
    ax.set_anchor((across, 0.5))  # axes that are drawn to scale may be narrower than the text
    place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
    note = ax.annotate("", (across, 1), (0, above), ha=side, gid="notes", **place, **AS_TEXT)
    for scale in _FONT_SCALES:
        note.set_fontsize(scale * font_points("small"))
        _wrap(note, notes, width)
        pad = above + note.get_window_extent().height / point + rcParams["axes.titlepad"]
        heading = ax.set_title(
            "", fontsize=scale * font_points(rcParams["axes.titlesize"]), pad=pad, y=1, va="bottom", **AS_TEXT
        )
        _wrap(heading, [shortened(title, 120)], width)
        legend = _legend(ax, entries, scale * font_points(rcParams["legend.fontsize"]), width, below)
        boxes = [part.get_window_extent() for part in (heading, note, legend)]
        if sum(box.height for box in boxes) <= _MOST_TEXT_HEIGHT * room.height and boxes[-1].width <= width:
            break
    for _ in range(_LAYOUT_PASSES):
        if not _make_room(ax, room):
            break
        for each, name, size in y_names:
            _fit_axis_name(each.yaxis, name, size, ax.bbox.height)
    else:
        _make_room(ax, room)
    return ax


def _has_engine(ax: Axes) -> bool:
    """Whether Matplotlib itself moves these axes to make room for text."""
    engine = ax.figure.get_layout_engine()
    return isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine) and bool(ax.get_subplotspec())


def _with_twins(ax: Axes) -> list[Axes]:
    """The axes, and any that lie over them to give a second scale."""
    return [
        each for each in ax.get_shared_x_axes().get_siblings(ax) if _slot(each).bounds == _slot(ax).bounds
    ]


def _slot(ax: Axes) -> Bbox:
    """Where the axes were first put, in pixels."""
    spec, figure = ax.get_subplotspec(), ax.figure
    box = spec.get_position(figure) if spec else ax.get_position(original=True)  # type: ignore[arg-type]
    return box.transformed(figure.transSubfigure)


def _room(ax: Axes) -> Bbox:
    """The part of the figure that belongs to these axes and their text. Under an engine, only its size."""
    own, slots = _slot(ax), [_slot(each) for each in ax.figure.axes]
    if _has_engine(ax):
        return Bbox.from_bounds(
            0, 0, *(np.multiply(ax.figure.bbox.size, own.size) / Bbox.union([own, *slots]).size)
        )
    low, high = ax.figure.bbox.get_points().copy()
    for other in slots:  # halfway to each neighbour
        (start, end), (own_start, own_end) = other.get_points(), own.get_points()
        low = np.where(end <= own_start, np.maximum(low, (end + own_start) / 2), low)
        high = np.where(start >= own_end, np.minimum(high, (start + own_end) / 2), high)
    return Bbox([low, high])


def _overhang(ax: Axes, part: Any) -> Any:
    """How far a part reaches beyond the axes, in pixels: [[left, below], [right, above]]."""
    ax.apply_aspect()
    box = part.get_tightbbox() or ax.bbox
    return np.maximum((box.get_points() - ax.bbox.get_points()) * [[-1], [1]], 0)


def _make_room(ax: Axes, room: Bbox) -> bool:
    """Shrink the axes until their text is inside `room`, as a colour bar does. Returns whether they moved."""
    before = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    if _has_engine(ax):
        figure: Any = ax.get_figure(root=True)
        figure.get_layout_engine().execute(figure)
    else:
        left_below, right_above = np.max([_overhang(each, each) for each in _with_twins(ax)], axis=0)
        inner = room.padded(-_GAP * ax.figure.dpi / 72)
        # Text that is wider than axes drawn to scale already has the blank beside them.
        blank = (before.width - ax.bbox.width) / 2
        left_below[0] = max(left_below[0] - blank, _overhang(ax, ax.yaxis)[0, 0])
        right_above[0] = max(right_above[0] - blank, 0)
        low, high = (
            np.maximum(before.min, inner.min + left_below),
            np.minimum(before.max, inner.max - right_above),
        )
        if (low < high).all():
            ax.set_position(Bbox([low, high]).transformed(ax.figure.transSubfigure.inverted()))
            ax.set_in_layout(True)  # so that a later tight_layout() still places them
    ax.apply_aspect()
    after = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    return bool(np.abs(after.get_points() - before.get_points()).max() > 1)


def _wrap(
    text: Text,
    paragraphs: Sequence[str],
    most: float,
    length: Callable[[Bbox], float] = lambda box: box.width,
) -> None:
    """Set the text, in lines of at most `most` pixels."""
    letters = max(map(len, paragraphs))
    text.set_text("\n".join(filter(None, paragraphs)))
    while letters > 1 and (found := length(text.get_window_extent())) > most:
        letters = max(min(int(letters * most / found), letters - 1), 1)
        text.set_text("\n".join(line for each in paragraphs for line in _lines(each, letters)))


def _lines(paragraph: str, letters: int) -> list[str]:
    """Broken after a semicolon where that is possible."""
    lines: list[str] = []
    for clause in paragraph.replace("; ", ";\n").splitlines():
        if lines and len(lines[-1]) + len(clause) < letters:
            lines[-1] += f" {clause}"
        else:
            lines += textwrap.wrap(clause, letters)
    return lines


def _fit_axis_name(axis: Any, name: str, size: Any, most: float) -> None:
    """Set it in `most` pixels, smaller if need be. Height is scarce, so only y may take two lines."""
    text, upright = axis.label, axis.axis_name == "y"
    for scale in _FONT_SCALES:
        text.set_fontsize(scale * font_points(size))
        _wrap(text, [name], most, lambda box: box.height if upright else box.width)
        if text.get_text().count("\n") <= upright and text.get_text().split() == name.split():
            return


def _legend(ax: Axes, entries: Sequence[Any], size: float, width: float, below: float) -> Legend:
    """`below` points under the axes, where it hides no data, in as many columns as fit in `width` pixels."""
    under = ax.transAxes + ScaledTranslation(0, -below / 72, ax.figure.dpi_scale_trans)
    across = ax.get_anchor()[0]
    side = "left" if across == 0 else "right" if across == 1 else "center"
    look: dict[str, Any] = {"loc": f"upper {side}", "bbox_to_anchor": (across, 0), "bbox_transform": under}
    look |= {
        "frameon": False,
        "borderaxespad": 0,
        "columnspacing": 1,
        "handletextpad": 0.5,
        "labelspacing": 0.3,
    }
    for columns in range(min(len(entries), _MOST_LEGEND_COLUMNS), 0, -1):
        legend = ax.legend(entries, ["."] * len(entries), fontsize=size, ncols=columns, **look)
        for text, entry in zip(legend.get_texts(), entries, strict=True):
            text.set(text=entry.get_label(), **AS_TEXT)  # set late: a legend drops names that start with "_"
        if legend.get_window_extent().width <= width:
            break
    return legend
