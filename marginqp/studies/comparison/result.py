"""What `compare` returns."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from marginqp.core.errors import InputError
from marginqp.core.files import write_atomically
from marginqp.core.spreadsheet import inert
from marginqp.core.tables import Table, Tabular, jsonable
from marginqp.data.reading.source import refuse_overwrite
from marginqp.qp.program import Stated
from marginqp.studies.comparison.grid import RunGrid
from marginqp.studies.comparison.journal import VERSION, RunRecord, is_journal, read_journal
from marginqp.studies.comparison.ranking import Standing, timings
from marginqp.studies.comparison.rows import COLUMNS, Row
from marginqp.studies.comparison.summary import Summary

#: The printed result lists this many false claims and stopped runs, and counts the rest.
_LISTED = 8
FilePath = str | PathLike[str]


class Comparison(Tabular):
    """What `compare` returns: one row for each run, with the ranking and the exports. Print it for a report.

    Attributes
    ----------
    rows
        One for each run. A row has the columns of `to_frame` as attributes.
    grid
        What was asked for: the names, accuracies and limits.
    accuracies
        The gaps that were asked for, loosest first.
    machines
        The hardware and the package versions of each host.
    """

    def __init__(
        self, record: RunRecord, source: RunGrid | None = None, files: Sequence[FilePath] = ()
    ) -> None:
        self.rows: list[Row] = [row for _, row in sorted(record.rows.items())]
        self.grid, self.machines = record.grid, record.machines
        self.accuracies: list[float] = self.grid["accuracies"]
        self._record, self._source, self._files = record, source, files

    @classmethod
    def load(cls, path: FilePath) -> "Comparison":
        """Open the file that `compare(save=...)` wrote, whether or not the comparison finished."""
        return cls(read_journal(path))

    @property
    def false_claims(self) -> list[Row]:
        """The rows whose claimed status a certified answer refutes. Each says how in `evidence`."""
        return [row for row in self.rows if row.false_claim]

    @property
    def passed(self) -> bool:
        """Whether every run was made, and every problem has an answer that passed."""
        return len(self.rows) == self.grid["runs"] and not self._summary.unsolved

    @property
    def ranking(self) -> list[Standing]:
        """Each solver in each mode, best first.

        An entry has `backend` and `mode`. Its `success` (the share of problems solved) and `seconds` (the
        mean time) have one number for each accuracy. `false_claims`, `declined` and `stopped` count problems.
        """
        return self._summary.ranking

    @property
    def verdict(self) -> str:
        """Which solver comes first and by how much, in a few sentences."""
        return self._summary.verdict()

    def to_frame(self) -> Any:
        """A pandas data frame with one row for each run. These are its columns.

        `row`, `dataset`, `formulation`, `backend`, `mode`, `tol`, `repeat`
            Which run it is. `tol` is the gap that was asked for. A QP's name is in `dataset`.
        `n`, `d`
            The data's rows and features, or a QP's variables and constraints.
        `status`, `claimed_status`
            The verdict at `tol`, and the solver's own word.
        `graded_by`
            "audit" or "kkt", which certify an answer, or "residuals", which does not.
        `ended`, `message`
            "finished", "declined", "time_limit", "memory_limit", "crashed", "error" (the solver raised or
            reported one) or "bad_input"; and the details.
        `gap`
            The relative duality gap. A model's answer with no multipliers is bounded by the reference's.
        `accuracy`
            What the ranking uses. It is the gap, or in a QP or a cone program a failed residual if that is
            larger. Where there is no optimum, it is 0 if the solver said so, and otherwise infinite.
        `objective`, `optimum`
            The answer's objective, and that of the reference solution where one was certified.
        `false_claim`, `evidence`
            Whether the reference refutes `claimed_status`, and how.
        `different_problem`
            How the solver's problem differs from the one that is graded, if it does.
        `seconds`
            What is ranked: `solve_seconds`, plus `compile_seconds` if the question is "end to end".
        `compile_seconds`, `solve_seconds`, `audit_seconds`
            The time to build the problem, to solve it, and to check the answer.
        `cold_seconds`
            A backend's first run in a worker, and any run that imported or compiled code, is made again.
            This is the time of the first, and the other columns are of the last.
        `iterations`, `attempts`, `route`
            Totals over the attempts that are timed, and the attempt that gave the answer.
        `settings`, `tuned`
            The options that the solver was given. `tuned` is false for a run as shipped, even where that is
            reported as the driven row.
        `peak_mib`, `added_mib`
            The worker's peak resident memory, and the part of it that the run added.
        `threads`, `host`, `worker`
            Where it ran.
        """
        import pandas as pd

        frame = pd.DataFrame([vars(row) | {"ended": row.ended.value} for row in self.rows], columns=COLUMNS)
        numbers = [name for name in COLUMNS if name.endswith(("seconds", "_mib", "objective", "optimum"))]
        return frame.astype(dict.fromkeys(numbers, float) | {"iterations": "Int64"})

    def times(self) -> Any:
        """A data frame of the median, least and greatest seconds to each accuracy; infinite if never."""
        import pandas as pd

        lines = [
            (*problem, *solver, accuracy, *timing[:3])
            for accuracy in self.accuracies
            for solver, problems in timings(self.rows, accuracy, {}).items()
            for problem, timing in problems.items()
        ]
        columns = ["dataset", "formulation", "backend", "mode", "accuracy", "seconds", "fastest", "slowest"]
        return pd.DataFrame(lines, columns=columns)

    def to_dict(self) -> dict[str, Any]:
        """The verdict, limits, grid, machines, ranking and rows, in JSON's types. Infinity is "inf"."""
        header = {"format": "marginqp comparison results", "version": VERSION, "passed": self.passed}
        found: dict[str, Any] = {"verdict": self.verdict, "limits": list(self._summary.limits())}
        found |= {"ranking": list(map(asdict, self.ranking)), "rows": [row.to_dict() for row in self.rows]}
        return jsonable(header | {"grid": self.grid, "machines": self.machines} | found)

    def to_json(self, path: FilePath) -> None:
        """Write `to_dict()` to a file."""
        self._write(path, json.dumps(self.to_dict()))

    def to_csv(self, path: FilePath) -> None:
        """Write `to_frame()` to a file. Text that looks like a spreadsheet formula gets an apostrophe."""
        frame = self.to_frame()
        for name in frame.select_dtypes(exclude=["number", "bool"]):
            frame[name] = frame[name].map(inert)
        self._write(path, frame.to_csv(index=False, lineterminator="\r\n"))

    def to_html(self, path: FilePath) -> None:
        """Write the report, with charts, as one page that has no scripts and needs no other file."""
        from marginqp.studies.comparison.report import page

        self._write(path, page(self._summary))

    def script(self, row: int, path: FilePath | None = None) -> str:
        """A stand-alone Python script, data included, that repeats one run. Written to `path` if given."""
        from marginqp.studies.comparison.scripts import script

        job, *inputs = self._job(row)
        text = script(self.rows[row], job, self.machines, *inputs)
        if path is not None:
            self._write(path, text)
        return text

    def to_mps(self, row: int, path: FilePath) -> None:
        """Write the problem of one run with `write_mps`, if it is an LP or a QP."""
        from marginqp.studies.comparison.mps import write_mps

        _, data, formulation, _ = self._job(row)
        require_writable(path, self._files)
        write_mps(formulation.problem(data) if formulation else Stated(data).problem, path)

    def tables(self) -> list[Table]:
        summary = self._summary
        tables = [Table("", (), [], [self.verdict]), summary.ranking_table(), summary.formulation_table()]
        if len(self.accuracies) > 1:
            tables.append(summary.accuracy_table())
        tables += [summary.claim_counts(), summary.claims_table(_LISTED), summary.stopped_table(_LISTED)]
        tables.append(Table("Limits of this comparison", (), [], list(summary.limits())))
        return [table for table in tables if table.rows or table.notes]

    def __repr__(self) -> str:
        return f"Comparison({len(self.rows)} runs, {len(self.false_claims)} false claims)"

    @cached_property
    def _summary(self) -> Summary:
        return Summary(self._record, self.rows)

    def _write(self, path: FilePath, text: str) -> None:
        require_writable(path, self._files)
        with write_atomically(path) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")

    def _job(self, row: int) -> tuple[Any, ...]:
        """The job, its data, its formulation, and the backend that gave the answer."""
        if self._source is None:
            raise InputError(
                "A saved run holds no data. Repeat the comparison with the same file, which runs nothing "
                "again, and export from its result."
            )
        if not isinstance(row, Integral) or not 0 <= row < len(self.rows):
            raise InputError(f"There is no row {row!r}. Choose from 0 to {len(self.rows) - 1}.")
        job = [job for batch in self._source.batches for job in batch][row]
        backend = job.backend if self.rows[row].tuned else job.shipped or job.backend
        return job, *(self._source.inputs.values[key] for key in (job.dataset, job.formulation, backend))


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
