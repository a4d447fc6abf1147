"""Pictures of results, drawn with Matplotlib.

Each function takes `ax`, the Axes to draw on, and returns it. Without one it opens a new figure. Colours,
fonts, line widths, marker sizes and the figure's size come from Matplotlib's settings.
"""

from marginqp.plots.boundaries import boundary, side_by_side
from marginqp.plots.curves import convergence, path
from marginqp.plots.hulls import witness
from marginqp.plots.multipliers import losses, slackness

__all__ = ["boundary", "convergence", "losses", "path", "side_by_side", "slackness", "witness"]
