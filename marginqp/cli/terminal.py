"""The console: its encoding, and notes and progress on standard error."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from marginqp.core.progress import listening
from marginqp.core.tables import printable

_QUIET_SECONDS = 1.0


def escape_unencodable_output() -> None:
    """Python does this for standard error, but lets standard output raise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[None]:
    """Within this block, work that lasts over a second shows a status line, if stderr is a terminal."""
    began, terminal = time.perf_counter(), sys.stderr.isatty()
    line: Any = None

    def update(message: str) -> None:
        nonlocal line
        seconds = time.perf_counter() - began
        if terminal and seconds > _QUIET_SECONDS:
            from rich.console import Console
            from rich.text import Text

            line = line or stack.enter_context(Console(stderr=True).status("", spinner="line"))
            line.update(Text(f"{seconds:.0f} s  {printable(message)}"))

    with ExitStack() as stack, listening(update):
        yield
