"""A slip in a user's own Python is bad input: one line that says where, and no traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marginqp.core.errors import InputError


def described(error: BaseException, file: str) -> str:
    """The error, with the last line of `file` that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    where = f" (line {frames[-1].lineno}: {frames[-1].line})" if frames else ""
    if isinstance(error, SystemExit):
        return f"it exits when imported{where}. Put that under `if __name__ == '__main__':`."
    return f"{type(error).__name__}: {error}{where}"


@contextmanager
def blamed_on(function: Any, what: str) -> Iterator[None]:
    """Within this block, an exception is the fault of the user's `function`, which is known as `what`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        file = getattr(getattr(function, "__code__", None), "co_filename", "")
        raise InputError(f"{what} raised {described(error, file)}") from error
