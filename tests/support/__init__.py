"""What several test files share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Files that released versions wrote, which must keep opening.
STORED = Path(__file__).parent / "stored"
