"""A setting is an option on the command line and an argument in Python. Messages use the caller's spelling.

So a message may be written with either: `--missing drop` reaches Python as `missing='drop'`, and `kernel=`
reaches the command line as `--kernel`. Quote a value that is not one of the fixed words, as in `--drop 'id'`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
_SWITCHES = {
    "--header": "header=True",
    "--no-header": "header=False",
    "--zero-based": "zero_based=True",
    "--scale": "scale=True",
}
_FOR_READING = "label|positive|negative|drop|keep|weights|extra|missing|text|na|format|skip|delimiter|decimal"
_VALUE = r"""'[^']*'|"[^"]*"|-?\d+\b|(?:drop|mean|one-hot|csv|cp1252)\b"""
#: An option starts a word, so one in a file's name or at the start of a quoted cell is left alone.
_OPTION = re.compile(
    rf"(?<![^\s(])(?:({'|'.join(_SWITCHES)})|--({_FOR_READING}|encoding)(?: ({_VALUE}))?)(?![\w-])"
)
_SUBJECT = r"^(tol|time_limit|memory_limit|seed|repeats|threads|workers|cv|instances|question)(?= must )"
_ARGUMENT = re.compile(rf"{_SUBJECT}|(?<= )(kernel|workers|scoring)=(?=[.,]?(?:\s|$))")


@contextmanager
def on_command_line() -> Iterator[None]:
    """Within this block, messages name options."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def for_caller(*, python: str, command_line: str) -> str:
    """One of two wordings, where the remedies differ by more than a spelling."""
    return command_line if _ON_COMMAND_LINE.get() else python


def respelled(message: str) -> str:
    """`message` with each setting spelled as the caller would write it."""
    if not _ON_COMMAND_LINE.get():
        return _OPTION.sub(_as_argument, message)
    message = re.sub(r"(?<=[Pp]ass )intercept=False", "--no-intercept", message)
    return _ARGUMENT.sub(lambda found: "--" + (found[1] or found[2]).replace("_", "-"), message)


def _as_argument(found: re.Match[str]) -> str:
    switch, name, value = found.groups("")
    return _SWITCHES[switch] if switch else f"{name}={repr(value) if value[:1].isalpha() else value}"
