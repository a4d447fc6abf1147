"""Users' text in a file that a spreadsheet may open."""

import re

from marginqp.core.tables import printable

_FORMULA = re.compile(r"\s*(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)[=+@-]")


def inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) else text
