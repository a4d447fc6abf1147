"""`boundary`, which picks the picture for each kind of problem."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from marginqp.core.errors import InputError
from marginqp.data.kinds import Kind
from marginqp.plots import labels, layout
from marginqp.plots.facts import require_solution
from marginqp.plots.hulls import witness
from marginqp.plots.many_classes import draw_many_classes
from marginqp.plots.points import mark_support
from marginqp.plots.two_classes import Annotations, draw_boundary
from marginqp.plots.without_classes import draw_one_class, draw_regression
from marginqp.results.solution import Solution
from marginqp.results.witness import HullWitness

_OTHER_KINDS = {
    Kind.MULTICLASS: draw_many_classes,
    Kind.REGRESSION: draw_regression,
    Kind.ONE_CLASS: draw_one_class,
}


def boundary(
    solution: Solution,
    ax: Axes | None = None,
    *,
    features: Any = None,
    title: str | None = None,
    number_points: bool = False,
    draw_w: bool = False,
    label_width: bool = False,
    label_slacks: bool = False,
) -> Axes:
    """Draw the data with the decision boundary, the margins, the support vectors and the slacks.

    Parameters
    ----------
    solution : Solution
        What `mq.solve` returns. One that is `not_separable` has no boundary, and is drawn as its `witness`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    features : pair of str or int, optional
        Two columns to draw over, by name or by position from 0. Any others are held at their means, so a
        row may appear on the wrong side, and slacks are left out.
    title : str, optional
        By default, the formulation with its parameters.
    number_points : bool, default False
        Write each row's number beside it. Rows count from 0, as in `solution.support` and `mq.worked`.
    draw_w : bool, default False
        Draw an arrow from the boundary in the direction of w. Its length means nothing. It needs the linear
        kernel.
    label_width : bool, default False
        Draw an arrow from one margin to the other, and write its length. With a kernel that length is in
        feature space, so it is written under the title, with no arrow.
    label_slacks : bool, default False
        Write each slack that is not 0 beside its row. The slack is how far `y f(x)` falls short of its value
        on the margin.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If a label would not be true. `draw_w`, `label_width` and `label_slacks` need two classes, and cannot
        go with `features` that leave some out. The last two also need margins, which the logistic loss lacks.
    TooLargeError
        For more than 100 numbers or slacks to write, and for `features` with a kernel on more than 10,000
        features.

    Notes
    -----
    The margins are where `y f(x)` is 1, or the value that the formulation asks for instead, such as rho in
    the nu-SVM. If there is no one such value, the dashed lines are at 1 and are not called margins.

    One feature is drawn against f(x). With more than two, the horizontal axis is the signed distance to the
    boundary, or f(x) with a kernel, so every row keeps its true side and margin. The vertical axis is then a
    direction in which the data varies most. Two features are drawn to one scale if their ranges are within
    a factor of 4. For standardised data the axes show your own units, while w, lengths and right angles are
    those of the standardised features.

    For many classes the picture shows the region that each class wins. With more than two features it is
    drawn over two principal components of the scores, which lose nothing for three classes. For one class
    it shows the contour f = 0 and the outliers. For regression it shows the fit over the only feature, or
    else the fitted values against the targets.

    Where w = 0, or the data is not separable, the picture says so and has no arrows.
    Rows of weight 0 are not drawn. Above 300, support vectors get no rings and slacks no lines.
    """
    require_solution(solution)
    if isinstance(solution.witness, HullWitness):
        return witness(solution, ax, features=features, title=title, number_points=number_points)
    require_solution(solution, "classifier")
    if number_points:
        labels.require_few(solution.sample.n, "rows", "number_points")
    wanted, kind = Annotations(draw_w, label_width, label_slacks), solution.data.kind
    if kind == Kind.TWO_CLASS:
        drawing = draw_boundary(solution, ax, features, wanted)
    else:
        wanted.refuse(f"This problem is for {kind.words}, and has no band between two margins.")
        drawing = _OTHER_KINDS[kind](solution, ax, features)
        mark_support(drawing, solution)
    return drawing.finish(solution, title, number_points)


def side_by_side(*solutions: Solution, ax: Any = None, **options: Any) -> Any:
    """Draw the boundaries of several solutions in a row, to compare them.

    Parameters
    ----------
    *solutions : Solution
        Two or more.
    ax : sequence of matplotlib.axes.Axes, optional
        One for each solution. By default, in a new figure.
    **options
        Passed on to `boundary`, such as `features` or `number_points`.

    Returns
    -------
    sequence of matplotlib.axes.Axes
    """
    if len(solutions) < 2:
        raise InputError("side_by_side needs two or more solutions. For one, use boundary.")
    for solution in solutions:
        require_solution(solution)
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(1, len(solutions), **layout.figure_settings(len(solutions)))[1]
    if np.size(ax) != len(solutions):
        raise InputError(f"ax holds {np.size(ax)} Axes for {len(solutions)} solutions. Give one for each.")
    for solution, panel in zip(solutions, np.ravel(ax), strict=True):
        boundary(solution, panel, **options)
    return ax
