"""A run on disk: one JSON object a line, only ever appended to.

The first line names the format and the grid. Each later one holds a "row" or a "machine".
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from marginqp.comparison.machine import versions
from marginqp.comparison.rows import Row
from marginqp.core.errors import InputError

FORMAT, VERSION = "marginqp comparison", 1
_SYNC_SECONDS = 1.0


@dataclass
class Record:
    """What a run has gathered so far."""

    grid: dict[str, Any]
    versions: dict[str, str]
    rows: dict[int, Row] = field(default_factory=dict)
    machines: list[dict[str, Any]] = field(default_factory=list)


class Journal:
    def __init__(self, file: BinaryIO, record: Record) -> None:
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
            journal = Journal(file, Record(grid, versions()))
            journal.append({"format": FORMAT, "version": VERSION, "grid": grid, "versions": versions()})
        try:
            yield journal
        finally:
            os.fsync(file.fileno())


def read_journal(path: str | PathLike[str]) -> Record:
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


def _parsed(content: bytes, path: Any) -> Record:
    lines = content.split(b"\n")[:-1]
    try:
        header = json.loads(lines[0])
        if header["format"] != FORMAT:
            raise ValueError
        newer, record = header["version"] > VERSION, Record(header.get("grid"), header.get("versions"))
    except (IndexError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is not a saved comparison, and was left as it is. Name another file."
        ) from None
    if newer:
        raise InputError(f"{path} has format version {header['version']}. Upgrade marginqp to read it.")
    for number, line in enumerate(lines[1:], 2):
        try:
            entry = json.loads(line)
            if "machine" in entry:
                record.machines.append(entry["machine"])
            else:
                record.rows[entry["row"]["row"]] = Row.from_dict(entry["row"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"Line {number} of {path} is damaged. Delete it, and its run is made again."
            ) from None
    return record


def _require_same(record: Record, grid: dict[str, Any], path: Any) -> None:
    remedy = "It was left as it is. Repeat the arguments that began it, or name a new file."
    if changed := [name for name in grid if name != "runs" and grid[name] != record.grid.get(name)]:
        raise InputError(f"{path} holds a different grid: its {' and '.join(changed)} differ. {remedy}")
    for name, version in record.versions.items():
        if len(record.rows) < grid["runs"] and versions().get(name) != version:
            raise InputError(
                f"{path} was begun with {name} {version}, which is no longer installed, so its times "
                "would be mixed. Go back to that version, or name a new file."
            )
