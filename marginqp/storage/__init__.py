"""Solutions in files: versioned JSON, which holds numbers and names and never code."""

from marginqp.storage.saved import SavedSolution, check_target, load, save

__all__ = ["SavedSolution", "check_target", "load", "save"]
