"""What `compare` returns."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from marginqp.comparison.grid import Grid, Job
from marginqp.comparison.journal import VERSION, Record, is_journal, read_journal
from marginqp.comparison.ranking import (
    SHIFT,
    Standing,
    duration,
    grouped,
    power,
    standings,
    times_to_reach,
    was_stopped,
)
from marginqp.comparison.rows import COLUMNS, Row
from marginqp.core.errors import InputError
from marginqp.core.files import write_atomically
from marginqp.core.spreadsheet import inert
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.reading.source import refuse_overwrite

_LISTED = 12
FilePath = str | PathLike[str]


class Comparison(Tabular):
    """One row for each run, with the rankings and exports that come from them.

    Attributes
    ----------
    rows
        In the order of the grid.
    grid
        What was asked for: the names, accuracies and limits.
    machines
        The hardware and versions of each host.
    """

    def __init__(self, record: Record, source: Grid | None = None) -> None:
        self.rows: list[Row] = [row for _, row in sorted(record.rows.items())]
        self.grid, self.machines = record.grid, record.machines
        self.accuracies: list[float] = self.grid["accuracies"]
        self._source = source

    @classmethod
    def load(cls, path: FilePath) -> "Comparison":
        """The rows of a saved run, finished or not."""
        return cls(read_journal(path))

    @property
    def false_claims(self) -> list[Row]:
        return [row for row in self.rows if row.false_claim]

    @property
    def passed(self) -> bool:
        """Whether every run was made, and every problem has a certified answer from some backend."""
        return len(self.rows) == self.grid["runs"] and not self._unsolved

    @property
    def middle_accuracy(self) -> float:
        return self.accuracies[len(self.accuracies) // 2]

    @cached_property
    def penalty(self) -> float:
        """The seconds charged for a problem that was not solved."""
        return self.grid["time_limit"] or 10 * max((row.seconds for row in self.rows), default=0.0)

    @cached_property
    def ranking(self) -> list[Standing]:
        return standings(self.rows, self.accuracies, self.penalty)

    def to_frame(self) -> Any:
        """A pandas data frame with one row for each run."""
        import pandas as pd

        frame = pd.DataFrame([[getattr(row, name) for name in COLUMNS] for row in self.rows], columns=COLUMNS)
        numbers = [name for name in COLUMNS if name.endswith(("seconds", "_mib", "objective", "optimum"))]
        return frame.astype(dict.fromkeys(numbers, float) | {"iterations": "Int64"})

    def times(self) -> Any:
        """A data frame of the seconds that each solver took to reach each accuracy; infinite if never."""
        import pandas as pd

        lines = [
            (*problem, *solver, accuracy, seconds)
            for accuracy in self.accuracies
            for solver, problems in times_to_reach(self.rows, accuracy).items()
            for problem, seconds in problems.items()
        ]
        return pd.DataFrame(
            lines, columns=["dataset", "formulation", "backend", "mode", "accuracy", "seconds"]
        )

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {
                "format": "marginqp comparison results",
                "version": VERSION,
                "passed": self.passed,
                "grid": self.grid,
                "machines": self.machines,
                "ranking": [asdict(standing) for standing in self.ranking],
                "rows": [row.to_dict() for row in self.rows],
            }
        )

    def to_json(self, path: FilePath) -> None:
        self._write(path, json.dumps(self.to_dict()))

    def to_csv(self, path: FilePath) -> None:
        """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
        frame = self.to_frame()
        for name in frame.select_dtypes(exclude=["number", "bool"]):
            frame[name] = frame[name].map(inert)
        self._write(path, frame.to_csv(index=False, lineterminator="\r\n"))

    def to_html(self, path: FilePath) -> None:
        """One self-contained page, with no scripts and no links to other files."""
        from marginqp.comparison.report import page

        self._write(path, page(self))

    def script(self, row: int, path: FilePath | None = None) -> str:
        """A stand-alone Python script, data included, that repeats one run. Written to `path` if given."""
        from marginqp.comparison.scripts import script

        job, grid = self._job(row)
        text = script(self.rows[row], job, self.machines, *map(grid.pieces.value, job.pieces))
        if path is not None:
            self._write(path, text)
        return text

    def to_mps(self, row: int, path: FilePath) -> None:
        """The problem of one run, if it is an LP or a QP."""
        from marginqp.comparison.mps import write_mps

        job, grid = self._job(row)
        require_writable(path, self._inputs)
        write_mps(grid.pieces.value(job.formulation), path, grid.pieces.value(job.dataset))

    def tables(self) -> list[Table]:
        tables = [self.ranking_table(), self.formulation_table(), self.claim_counts()]
        tables += [self.claims_table(_LISTED), self.stopped_table(_LISTED)]
        return [table for table in tables if table.rows or table.notes]

    def ranking_table(self) -> Table:
        columns = [f"solved to {power(accuracy)}" for accuracy in self.accuracies]
        lines = [
            [
                each.backend + ("*" if each.different_problem else ""),
                each.mode,
                *map(_solved, each.success, each.seconds),
                each.false_claims,
                each.stopped,
                each.declined,
            ]
            for each in self.ranking
        ]
        notes = [
            "Each gap has the share of problems solved to it, and the shifted geometric mean of the time "
            f"(shift {duration(SHIFT)}; an unsolved problem counts as {duration(self.penalty)}).",
            "The last columns count the problems with a false claim; with a run that met a limit, crashed or "
            "raised; and that the backend does not take.",
        ]
        flagged = {each.backend: each.different_problem for each in self.ranking if each.different_problem}
        notes += [f"* {name} solves a different problem: it {how}." for name, how in flagged.items()]
        if len(self.rows) < self.grid["runs"]:
            notes.append(f"Only {len(self.rows)} of {self.grid['runs']} runs have been made.")
        if len({machine["host"] for machine in self.machines}) > 1:
            notes.append("The runs were made on several hosts, whose speeds may differ.")
        if unsolved := self._unsolved:
            notes.append(f"No backend certified {len(unsolved)} of them, such as {' by '.join(unsolved[0])}.")
        problems = len({row.problem for row in self.rows})
        title = f"Ranking over {problems} problem{'s' * (problems != 1)}"
        return Table(
            title, ["backend", "mode", *columns, "false claims", "stopped", "declined"], lines, notes
        )

    def formulation_table(self) -> Table:
        accuracy = self.middle_accuracy
        by_name = {
            name: {(each.backend, each.mode): each for each in standings(rows, [accuracy], self.penalty)}
            for name, rows in grouped(self.rows, lambda row: row.formulation).items()
        }
        lines = [
            [
                each.backend,
                each.mode,
                *(_cell(one.get((each.backend, each.mode))) for one in by_name.values()),
            ]
            for each in self.ranking
        ]
        title = f"Solved to {power(accuracy)}, by formulation"
        return Table(title, ["backend", "mode", *by_name], lines if len(by_name) > 1 else [])

    def claim_counts(self) -> Table:
        """Problems on which each solver made each kind of false claim."""
        kinds = ["optimal", "infeasible", "unbounded"]
        kinds += sorted({row.claimed_status for row in self.false_claims} - set(kinds))
        lines = [
            [*solver, len({row.problem for row in rows if row.ended != "declined"})]
            + [len({r.problem for r in rows if r.false_claim and r.claimed_status == kind}) for kind in kinds]
            for solver, rows in grouped(self.rows, lambda row: row.solver).items()
            if any(row.false_claim for row in rows)
        ]
        return Table("False claims", ["backend", "mode", "problems", *(f"false {k}" for k in kinds)], lines)

    def claims_table(self, most: int) -> Table:
        return _listing("Evidence of false claims", self.false_claims, "evidence", most)

    def stopped_table(self, most: int) -> Table:
        return _listing(
            "Runs that were stopped", [row for row in self.rows if was_stopped(row)], "message", most
        )

    def __repr__(self) -> str:
        return f"Comparison({len(self.rows)} runs, {len(self.false_claims)} false claims)"

    @cached_property
    def _unsolved(self) -> list[tuple[str, str]]:
        return [
            problem
            for problem, rows in grouped(self.rows, lambda row: row.problem).items()
            if all(row.status in ("failed", "inaccurate") for row in rows)
        ]

    @property
    def _inputs(self) -> list[FilePath]:
        datasets = self._source.datasets.values() if self._source else ()
        return [data.source.path for data in datasets if data.source]

    def _write(self, path: FilePath, text: str) -> None:
        require_writable(path, self._inputs)
        with write_atomically(path) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")

    def _job(self, row: int) -> tuple[Job, Grid]:
        if self._source is None:
            raise InputError(
                "A saved run holds no data. Repeat the comparison with the same file, which runs nothing "
                "again, and export from its result."
            )
        if not isinstance(row, Integral) or not 0 <= row < len(self.rows):
            raise InputError(f"There is no row {row!r}. Choose from 0 to {len(self.rows) - 1}.")
        return self._source.jobs[row], self._source


def require_writable(path: FilePath, protected: Sequence[FilePath] = ()) -> None:
    """An export may replace an earlier export, but no saved run and none of the `protected` files."""
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in an existing folder.")
    refuse_overwrite(path, *protected)
    if target in (Path(other).resolve() for other in protected):
        raise InputError(f"{path} is named twice. Give each output its own file.")
    if is_journal(target):
        raise InputError(f"{path} is a saved run, and is never overwritten. Name another file.")


def _cell(standing: Standing | None) -> str | None:
    if standing is None or standing.declined == standing.problems:
        return None
    return _solved(standing.success[0], standing.seconds[0])


def _solved(share: float, seconds: float) -> str:
    percent = min(max(round(100 * share), 1), 99 if share < 1 else 100)  # "100%" means all
    return f"{percent}% in {duration(seconds)}" if share else "none"


def _shortened(message: str) -> str:
    """Without the audit's list of residuals, which the row keeps."""
    return message.partition(" Not certified:")[0]


def _listing(title: str, rows: Sequence[Row], column: str, most: int) -> Table:
    """One line for each solver and problem."""
    firsts = [same[0] for same in grouped(rows, lambda row: (row.solver, row.problem)).values()]
    lines = [[row.row, *row.solver, *row.problem, _shortened(getattr(row, column))] for row in firsts[:most]]
    notes = [f"And {len(firsts) - most} more, which the rows hold."] if len(firsts) > most else []
    return Table(title, ["row", "backend", "mode", "data set", "formulation", column], lines, notes)
