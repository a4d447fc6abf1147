"""Options of `solve`: score held-out rows, and save the solution."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import marginqp as mq
from marginqp.cli.terminal import note, note_what_was_read
from marginqp.core.tables import Tabular

if TYPE_CHECKING:
    from marginqp.results.solution import Solution

_PANEL = "Output"


@dataclass(frozen=True)
class OutputOptions:
    test: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Predict the rows of this file too, and measure the fit if it has labels.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    save: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write the solution as JSON, for predict and audit.", rich_help_panel=_PANEL
        ),
    ] = None

    def __post_init__(self) -> None:
        """Refuse a wrong path before the solve, which may be long."""
        if self.test is not None and not self.test.exists():
            raise mq.InputError(f"--test {self.test}: there is no such file. Check the path.")
        if self.save is not None:
            from marginqp.storage import check_target

            check_target(self.save)

    def extras(self, solution: "Solution") -> list[tuple[str, Tabular]]:
        if self.save is not None:
            mq.save(solution, self.save)
            note(f"saved {self.save}")
        if self.test is None:
            return []
        if solution.classifier is None:
            note(f"{self.test} was not scored: this solution is '{solution.status}' and has no classifier.")
            return []
        source = solution.data.source
        scored = mq.predict(solution, self.test, encoding=source and source.encoding)
        note_what_was_read(self.test, scored.describe())
        measured = any(value is not None for value in scored.figures.values())
        return [("test", scored.summary() if measured else scored)]
