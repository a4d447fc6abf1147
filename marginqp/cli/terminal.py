"""The console: its encoding, and notes and progress on standard error."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from textwrap import TextWrapper
from typing import Any

from marginqp.core.progress import listening
from marginqp.core.tables import PAGE_WIDTH, printable

#: Work that ends sooner than this would only make the status line flicker.
_QUIET_SECONDS = 1.0


def escape_unencodable_output() -> None:
    """Python does this for standard error, but lets standard output raise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def note(message: str) -> None:
    """A message on standard error. A long line goes on, indented, in the next."""
    wrapper = TextWrapper(PAGE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    print("\n".join(map(wrapper.fill, printable(message).split("\n"))), file=sys.stderr)


def note_what_was_read(source: object, description: str) -> None:
    """On one line if it fits, and otherwise with a line for each of its parts."""
    line = f"{source}: {description}"
    note(line if len(line) <= PAGE_WIDTH else line.replace("; ", ";\n  "))


@contextmanager
def show_progress() -> Iterator[None]:
    """Show what long work is doing, as the command line does: `with mq.show_progress(): ...`.

    Within the block, work that lasts over a second gets a status line on standard error. Nothing is shown
    unless that is a terminal.
    """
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
