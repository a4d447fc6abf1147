"""Pictures of results. Each takes `ax=`, a Matplotlib Axes to draw on, and returns it."""

from marginqp.plots.curves import convergence, path
from marginqp.plots.hulls import witness
from marginqp.plots.multipliers import losses, slackness
from marginqp.plots.street import boundary, side_by_side

__all__ = ["boundary", "convergence", "losses", "path", "side_by_side", "slackness", "witness"]
