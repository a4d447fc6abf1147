"""A QPS file with every kind of range and bound, and its answer."""

from pathlib import Path

PATH = Path(__file__).with_name("sample.qps")
# The columns part but for H and I, where 3 H + H^2 + H I + I^2 is least at (-2, 1).
POINT = [4, 2, 3, -2, -2, -4, 0.5, -2, 1]
OPTIMUM = -6 + 2000 - 3 - 2 + 2 - 4 - 3 + 10
