"""What every subcommand shares: option groups, `--json`, errors and the exit status."""

import ctypes
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import typer

from marginqp.cli.terminal import note, show_progress
from marginqp.core.errors import InputError
from marginqp.core.spelling import on_command_line
from marginqp.core.tables import PAGE_WIDTH, Tabular, jsonable, show


@dataclass(frozen=True)
class Outcome:
    """What a command found. With `--json`, each of `extras` goes under its name in the result's object."""

    result: Tabular
    passed: bool
    extras: Sequence[tuple[str, Tabular]] = ()


def as_command(command: Callable[..., Outcome]) -> Callable[..., None]:
    """A Typer command. A parameter whose type is a dataclass stands for that class's fields."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @on_command_line()
    def run(as_json: bool, **given: Any) -> None:
        try:
            with _output_to_stderr(), show_progress():
                built = {
                    name: groups[name](**{key: given.pop(key) for key in members[name]}) for name in groups
                }
                outcome = command(**built, **given)
        except (InputError, OSError, MemoryError) as error:
            message = str(error) or "Out of memory. Use fewer rows or another backend."
            note(f"error: {message}")
            if as_json:
                print(json.dumps({"error": message}))
            raise typer.Exit(2) from None
        _show(outcome, as_json)
        raise typer.Exit(0 if outcome.passed else 1)

    json_flag = Annotated[
        bool,
        typer.Option(
            "--json",
            help="Print one JSON object instead of tables. Infinities are the strings 'inf' and '-inf'.",
        ),
    ]
    flat = [member for name, p in declared.items() for member in members.get(name, {name: p}).values()]
    flat.append(
        inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=json_flag)
    )
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    # Typer keeps a docstring's line breaks, and then wraps the lines again at the terminal's width.
    paragraphs = (inspect.getdoc(command) or "").split("\n\n")
    run.__doc__ = "\n\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)
    return run


def _show(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        print(json.dumps(outcome.result.to_dict() | jsonable(dict(outcome.extras))))
        return
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else PAGE_WIDTH)
    parts = [outcome.result, *(extra for _, extra in outcome.extras)]
    for number, table in enumerate(table for part in parts for table in part.tables()):
        if number:
            console.print()
        show(console, table)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Solvers and users' files print, some from C. None of that may land in the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
