"""The path of a formulation along one parameter, with cross-validation."""

from marginqp.studies.path.paths import Path, grid, path

__all__ = ["Path", "grid", "path"]
