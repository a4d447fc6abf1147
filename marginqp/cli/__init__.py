"""The `marginqp` command. Each module in `commands` is one subcommand, and imports its work late."""

import importlib
import os
import sys
from typing import Annotated

import typer

import marginqp as mq
from marginqp.cli.runner import as_command
from marginqp.cli.terminal import escape_unencodable_output
from marginqp.core.stopping import still_running

#: In the order of `--help`, which shows the first line of each command's docstring.
_COMMANDS = {
    "Fit and predict": ("solve", "path", "predict"),
    "Check the mathematics": ("derive", "verify", "check", "claims"),
    "Check a saved answer": ("audit", "recheck"),
    "Choose a solver": ("compare",),
}


def _version(wanted: bool) -> None:
    if wanted:
        print(f"marginqp {mq.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    escape_unencodable_output()
    app = typer.Typer(
        help="Solve support vector machines and their relatives, with a certificate that each answer is "
        "optimal.\n\nStart with 'marginqp solve FILE'. 'marginqp COMMAND --help' lists a command's options.",
        epilog="Results go to standard output, and notes to standard error. The exit status is 0 if all "
        "held, 1 if a check failed, 2 for bad input, and 130 after Ctrl-C.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for heading, names in _COMMANDS.items():
        for name in names:
            command = importlib.import_module(f"marginqp.cli.commands.{name}").command
            app.command(name, rich_help_panel=heading)(as_command(command))
    try:
        app(arguments, prog_name="marginqp")
    except SystemExit as stop:
        if arguments is None and still_running():  # a library's clean-up may wait for that call, or crash it
            sys.stdout.flush()
            os._exit(int(stop.code or 0))
        raise
