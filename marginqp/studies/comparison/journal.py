"""A run on disk: one JSON object a line, only ever appended to.

The first line names the format and the grid. Each later one holds a "row" or a "machine".
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, PositiveFloat, PositiveInt, TypeAdapter, ValidationError, conlist

from marginqp.core.errors import InputError
from marginqp.studies.comparison.grid import parameters_in
from marginqp.studies.comparison.machine import Machine, versions
from marginqp.studies.comparison.rows import DRIVEN, END_TO_END, Ending, Row

FORMAT, VERSION = "marginqp comparison", 2
#: Every row is flushed at once. It is forced to the disk, which is slow, at most this often.
_SYNC_SECONDS = 1.0
_ROW = TypeAdapter(Row)


class _StoredGrid(BaseModel):
    """The defaults are for version 1."""

    datasets: list[list[str]]
    formulations: conlist(conlist(str, min_length=2))  # type: ignore[valid-type]
    parameters: dict[str, str] = {}
    backends: list[list[str]]
    question: str = END_TO_END
    accuracies: conlist(PositiveFloat, min_length=1)  # type: ignore[valid-type]
    repeats: PositiveInt
    time_limit: PositiveFloat | None
    memory_limit: float | None
    threads: int
    runs: int


@dataclass
class RunRecord:
    """What a run has gathered so far."""

    grid: dict[str, Any]
    versions: dict[str, str]
    version: int = VERSION
    rows: dict[int, Row] = field(default_factory=dict)
    machines: list[dict[str, Any]] = field(default_factory=list)


class Journal:
    """A `RunRecord`, and the open file that each addition also goes to."""

    def __init__(self, file: BinaryIO, record: RunRecord) -> None:
        self._file, self.record = file, record
        self._synced = time.monotonic()

    def add(self, row: Row, machine: dict[str, Any] | None) -> None:
        if machine and machine not in self.record.machines:
            self.append({"machine": machine})
            self.record.machines.append(machine)
        self.append({"row": row.to_dict()})
        self.record.rows[row.row] = row

    def append(self, entry: dict[str, Any]) -> None:
        self._file.write(json.dumps(entry, allow_nan=False).encode() + b"\n")
        self._file.flush()
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()


@contextmanager
def open_journal(path: str | PathLike[str], grid: dict[str, Any]) -> Iterator[Journal]:
    """A new journal, or the one at `path` if it is of this very grid. Any other file is left untouched."""
    try:
        file = Path(path).open("a+b")  # noqa: SIM115
    except OSError as error:
        raise InputError(
            f"Cannot save to {path}: {error.strerror}. Name a file in an existing folder."
        ) from None
    with file:
        _lock(file, path)
        file.seek(0)
        if content := file.read():
            journal = Journal(file, _parsed(content, path))
            _require_same(journal.record, grid, path)
            if not content.endswith(b"\n"):
                file.truncate(content.rfind(b"\n") + 1)  # a line that a kill cut short
        else:
            journal = Journal(file, RunRecord(grid, versions()))
            journal.append({"format": FORMAT, "version": VERSION, "grid": grid, "versions": versions()})
        try:
            yield journal
        finally:
            os.fsync(file.fileno())


def read_journal(path: str | PathLike[str]) -> RunRecord:
    try:
        return _parsed(Path(path).read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def is_journal(path: Path) -> bool:
    start = json.dumps({"format": FORMAT})[:-1].encode()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _lock(file: BinaryIO, path: Any) -> None:
    if os.name == "posix":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another comparison is writing to {path}. Wait, or name a new file.") from None


def _parsed(content: bytes, path: Any) -> RunRecord:
    lines = content.split(b"\n")[:-1]  # without a last line that was cut short
    try:
        header = json.loads(lines[0])
        name, version = header["format"], header["version"]
    except (IndexError, ValueError, KeyError, TypeError):
        name = version = None
    if name != FORMAT:
        raise InputError(f"{path} is not a saved comparison, and was left as it is. Name another file.")
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade marginqp to read it.")
    number = 1
    try:
        grid = _StoredGrid.model_validate(header["grid"]).model_dump()
        known = TypeAdapter(dict[str, str]).validate_python(header["versions"])
        record = RunRecord(grid, known, TypeAdapter(PositiveInt).validate_python(version))
        for number, line in enumerate(lines[1:], 2):  # noqa: B007
            if "machine" in (entry := json.loads(line)):
                record.machines.append(Machine.model_validate(entry["machine"]).model_dump())
            else:
                row = _ROW.validate_python(entry["row"])
                record.rows[row.row] = row
    except (ValueError, KeyError, TypeError) as error:
        fault = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f" ({'.'.join(map(str, fault['loc']))}: {fault['msg']})" if fault else ""
        remedy = "Delete it, and its run is made again." if number > 1 else "Mend it, or name a new file."
        raise InputError(f"Line {number} of {path} is damaged{cause}. {remedy}") from None
    return _from_version_1(record) if record.version == 1 else record


def _from_version_1(record: RunRecord) -> RunRecord:
    """It had only formulations, all graded by the audit. "As shipped" meant the defaults that CVXPY sets."""
    record.grid["parameters"] = {name: parameters_in(name) for name, *_ in record.grid["formulations"]}
    for key, row in record.rows.items():
        graded_by = "audit" if row.attempts and row.ended != Ending.DECLINED else ""
        record.rows[key] = replace(row, graded_by=graded_by, settings=row.route, tuned=row.mode == DRIVEN)
    return record


def _require_same(record: RunRecord, grid: dict[str, Any], path: Any) -> None:
    remedy = "It was left as it is. Repeat the arguments that began it, or name a new file."
    if record.version != VERSION:
        raise InputError(f"{path} was timed by the rules of an older release. Load it, or name a new file.")
    given = [name for name in grid if name not in ("runs", "parameters")]
    if changed := [name for name in given if grid[name] != record.grid[name]]:
        raise InputError(f"{path} holds a different grid: its {' and '.join(changed)} differ. {remedy}")
    for name, version in record.versions.items():
        if len(record.rows) < grid["runs"] and versions().get(name) != version:
            raise InputError(
                f"{path} was begun with {name} {version}, which is no longer installed, so its times "
                "would be mixed. Go back to that version, or name a new file."
            )
