"""Compare two formulations as symbolic forms."""

from typing import Any


def compare(a: Any, b: Any) -> tuple[bool, list[str]]:
    """Whether the two are proved to be one problem on all data, and otherwise how they differ.

    Each is what `verify` was given: a family, a formulation, or a function that makes a formulation.
    """
    return False, []
