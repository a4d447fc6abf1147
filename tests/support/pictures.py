"""Data to draw, and ways to read a picture back."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from matplotlib.figure import Figure

import marginqp as mq
from tests.support.generators import gaussians


def blobs(n=40, d=2, apart=1.5, seed=0, sparse=False, **options):
    y = np.arange(n) % 2
    X = gaussians(y, d, apart / np.sqrt(d), seed)
    return mq.Dataset(sp.csr_array(X) if sparse else X, y, **options)


def drawn(picture, *results, **options):
    ax = Figure().add_subplot()
    assert picture(*results, ax=ax, **options) is ax
    return ax


def part(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def outline(ax, gid):
    return np.vstack([lines.get_paths()[0].vertices for lines in part(ax, gid)])


def words(ax):
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts, *ax.get_legend().get_texts()]
    return " ".join(text.get_text().replace("\n", " ") for text in texts)


def faults_of_layout(figure):
    boxes = [
        (text.get_text(), text.get_window_extent().padded(-1)) for ax in figure.axes for text in texts_of(ax)
    ]
    faults = [
        f"cut off: {words}"
        for words, box in boxes
        if (box.min < 0).any() or (box.max > figure.bbox.max).any()
    ]
    faults += [
        f"overlap: {a} and {b}" for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)
    ]
    for ax in figure.axes:
        if ax.get_legend() and ax.get_legend().get_window_extent().padded(-1).overlaps(ax.bbox):
            faults.append("the legend covers the axes")
        if ax.bbox.height < 0.25 * figure.bbox.height / ax.get_gridspec().nrows:
            faults.append("the axes are squeezed")
    return faults


def texts_of(ax):
    """All the text of one Axes that is drawn."""
    found = [*ax.texts, *(ax.get_legend().get_texts() if ax.get_legend() else ())]
    found += [child for child in ax.get_children() if type(child) is plt.Text]  # the titles
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        ticks = [*axis.get_majorticklabels(), *axis.get_minorticklabels()]
        ticks = [t for t in ticks if low <= t.get_position()[axis is ax.yaxis] <= high]
        found += [axis.label, axis.get_offset_text(), *ticks] if axis.get_visible() else []
    return [text for text in found if text.get_text() and text.get_visible()]
