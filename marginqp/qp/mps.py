"""MPS and QPS files, in free or fixed format.

HiGHS has a reader, but it drops an entry in an undeclared row without a word, and so solves another problem.
"""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from marginqp.core.errors import InputError
from marginqp.qp.program import NO_BOUND, QP, is_symmetric

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([ed][+-]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
#: In fixed format, the columns of each field. Only there may a name hold spaces.
_FIELDS = ((1, 3), (4, 12), (14, 22), (24, 36), (39, 47), (49, 61))
_SENSES = {"MIN": 1, "MINIMIZE": 1, "MINIMISE": 1, "MAX": -1, "MAXIMIZE": -1, "MAXIMISE": -1}
_DISCRETE = "makes a variable integer or semi-continuous. Only convex problems are read, so relax it."
#: Sections whose line says nothing that is read, so data must never be taken for one.
_BARE = ("NAME", "ROWS", "COLUMNS", "QUADOBJ", "QMATRIX")
_UNSUPPORTED = ("QCMATRIX", "CSECTION", "SOS", "SETS", "INDICATORS", "GENCONS", "PWLOBJ", "LAZYCONS")


class _LineError(InputError):
    def __init__(self, number: int, message: str) -> None:
        super().__init__(f"Line {number}: {message}")
        self.number = number


def parse_mps(text: str) -> QP:
    lines = text.split("\n")
    try:
        return _MPSReader().read(lines, str.split)
    except _LineError as free:
        try:
            return _MPSReader().read(lines, _fixed_fields)
        except _LineError as fixed:  # the format that got further is the file's
            raise InputError(str(fixed if fixed.number > free.number else free)) from None


def _fixed_fields(line: str) -> list[str]:
    fields = [field for start, end in _FIELDS if (field := line[start:end].strip())]
    if "".join("".join(fields).split()) != "".join(line.split()):
        raise InputError("it has text outside the columns of fixed format.")
    return fields


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{text!r} is not a number. Write numbers as in -1234.5 or 1e-3.")
    return float(text.lower().replace("d", "e"))


class _MPSReader:
    def __init__(self) -> None:
        self.sense, self.objective = 1, ""
        self.kinds: dict[str, str] = {}
        self.columns: dict[str, int] = {}
        self.entries: dict[tuple[str, int], float] = {}
        self.curvature: dict[tuple[int, int], float] = {}
        self.by_row: dict[str, dict[str, float]] = {"RHS": {}, "RANGES": {}}
        self.lower: dict[int, float] = {}
        self.upper: dict[int, float] = {}
        self.bounds: dict[tuple[str, int], float] = {}
        self.sets: dict[str, str] = {}
        self.section = ""

    def read(self, lines: list[str], split: Callable[[str], list[str]]) -> QP:
        readers: dict[str, Callable[[list[str]], None]] = {
            "NAME": lambda fields: None,
            "OBJSENSE": self._sense,
            "OBJSENS": self._sense,
            "OBJNAME": lambda fields: setattr(self, "objective", " ".join(fields)),
            "ROWS": self._row,
            "COLUMNS": self._column,
            "BOUNDS": self._bound,
            **dict.fromkeys(self.by_row, self._row_value),
            **dict.fromkeys(("QUADOBJ", "QMATRIX", "QSECTION"), self._quadratic),
        }
        for number, line in enumerate(lines, 1):
            if line.strip().upper() == "*SENSE:MAXIMIZE":  # all that PuLP writes of a maximum
                self.sense = -1
            if not (words := line.split()) or line[0] == "*":
                continue
            # A column's entries, whatever its name looks like.
            entries = self.section == "COLUMNS" and len(words) > 2 and words[1] in self.kinds
            if words[0].startswith("*"):
                if entries and words[0].strip("*"):
                    raise _LineError(
                        number,
                        "it may be a comment or a column. Put its * in the first column, or rename it.",
                    )
                continue
            word = words[0].upper()
            header = self._is_header(line, words, entries)
            try:
                if header and word == "ENDATA":
                    rest = (line for line in lines[number:] if line.strip(" \t\x1a")[:1] not in ("", "*"))
                    if any(rest):
                        raise InputError("text follows ENDATA. Keep one problem, with one ENDATA at its end.")
                    break
                if header and word in _UNSUPPORTED:
                    raise InputError(f"a {word} section is beyond an LP or a QP, and is not read.")
                if header and word in readers:
                    self._begin(word, words[1:], readers[word])
                elif not self.section or (len(words) == 1 and not self.section.startswith("OBJ")):
                    raise InputError(f"{words[0]!r:.40} is no section of an MPS file, such as NAME or ROWS.")
                elif self.section == "NAME":
                    raise InputError("data comes before any section. Start with ROWS.")
                else:
                    readers[self.section](split(self._uncommented(line)))
            except InputError as error:
                raise _LineError(number, str(error)) from None
        else:
            raise InputError("It has no ENDATA line, so it is cut short or is not an MPS file.")
        return self._program()

    def _is_header(self, line: str, words: list[str], entries: bool) -> bool:
        """Free format lets data start in the first column, and a set may be named RHS."""
        if len(words) == 1:
            return True
        word = words[0].upper()
        names_data = entries or word in (*self.by_row, "BOUNDS") or words[0] in self.columns
        too_long = len(words) > 2 and bool(self.kinds) and word in _BARE
        indented = line[0].isspace() and self.section
        return not (names_data or too_long or indented)

    def _uncommented(self, line: str) -> str:
        """A $ where a row's name could follow begins a comment, unless it is a row's name."""
        words = list(re.finditer(r"\S+", line)) if "$" in line else []
        places = {"ROWS": words[2:3], "COLUMNS": words[3:6:2], "RHS": words[2:6], "RANGES": words[2:6]}
        for word in places.get(self.section, []):
            if word[0].startswith("$") and word[0] not in self.kinds:
                return line[: word.start()]
        return line

    def _begin(self, section: str, rest: list[str], reader: Callable[[list[str]], None]) -> None:
        self.section = section
        if rest and section.startswith("OBJ"):
            reader(rest)
        if rest and section == "QSECTION" and " ".join(rest) != self.objective:
            raise InputError("a quadratic constraint is beyond an LP or a QP, and is not read.")

    def _sense(self, fields: list[str]) -> None:
        if (word := " ".join(fields).upper()) not in _SENSES:
            raise InputError(f"the sense is {word!r:.40}. Write MIN or MAX.")
        self.sense = _SENSES[word]

    def _row(self, fields: list[str]) -> None:
        if len(fields) != 2 or (kind := fields[0].upper()) not in ("N", "E", "L", "G"):
            raise InputError("a row is N, E, L or G, and then its name.")
        if fields[1] in self.kinds:
            raise InputError(f"the row {fields[1]!r} is declared twice. Rename one.")
        self.kinds[fields[1]] = kind
        if kind == "N" and not self.objective:  # later ones limit nothing
            self.objective = fields[1]

    def _column(self, fields: list[str]) -> None:
        if len(fields) == 3 and fields[1].strip("'\"").upper() == "MARKER" and fields[1] not in self.kinds:
            raise InputError(f"a MARKER {_DISCRETE}")
        if len(fields) not in (3, 5):
            raise InputError("it needs a column's name, and then one or two rows, each with its value.")
        column = self.columns.setdefault(fields[0], len(self.columns))
        for row, value in self._pairs(fields[1:]):
            if (row, column) in self.entries:
                raise InputError(f"{fields[0]!r} has a second entry in the row {row!r}. Keep one.")
            self.entries[row, column] = value

    def _row_value(self, fields: list[str]) -> None:
        if not 2 <= len(fields) <= 5:
            raise InputError("it needs a set's name, and then one or two rows, each with its value.")
        if len(fields) % 2:  # the set's name may be left out
            self._require_one_set(fields.pop(0))
        for row, value in self._pairs(fields):
            if row in self.by_row[self.section]:
                raise InputError(f"the row {row!r} has a second value in {self.section}. Keep one.")
            self.by_row[self.section][row] = value

    def _bound(self, fields: list[str]) -> None:
        kind, *rest = fields[0].upper(), *fields[1:]
        if kind in ("BV", "LI", "UI", "SC", "SI"):
            raise InputError(f"a {kind} bound {_DISCRETE}")
        valued = kind in ("LO", "UP", "FX")
        if not valued and kind not in ("FR", "MI", "PL"):
            raise InputError(f"{kind!r:.40} is no kind of bound. Write LO, UP, FX, FR, MI or PL.")
        # Some writers put a number after a bound that needs none.
        value = _number(rest.pop()) if rest and (valued or len(rest) == 3) else math.nan
        if len(rest) not in (1, 2):
            raise InputError("it needs a kind of bound, a set's name, a column and a value.")
        if len(rest) == 2:
            self._require_one_set(rest[0])
        column = self._known(rest[-1])
        if valued and self.bounds.setdefault((kind, column), value) != value:
            raise InputError(
                f"{rest[-1]!r} has a second {kind} bound, and readers differ on which holds. Keep one."
            )
        if kind in ("LO", "FX", "FR", "MI"):
            self.lower[column] = value if valued else -math.inf
        if kind in ("UP", "FX", "FR", "PL"):
            self.upper[column] = value if valued else math.inf

    def _quadratic(self, fields: list[str]) -> None:
        """QMATRIX lists all of P, and the others one triangle."""
        if len(fields) not in (3, 5):
            raise InputError("it needs two columns and a value.")
        for name, text in zip(fields[1::2], fields[2::2], strict=True):
            i, j = self._known(fields[0]), self._known(name)
            if (i, j) in self.curvature:
                raise InputError(
                    f"the entry of {fields[0]!r} and {name!r} is given twice. "
                    "QUADOBJ and QSECTION list one triangle of the matrix, and QMATRIX lists both."
                )
            self.curvature[i, j] = _number(text)
            if self.section != "QMATRIX":
                self.curvature[j, i] = self.curvature[i, j]

    def _pairs(self, fields: list[str]) -> Iterator[tuple[str, float]]:
        for row, text in zip(fields[::2], fields[1::2], strict=True):
            if row not in self.kinds:
                raise InputError(f"the row {row!r:.40} is not in ROWS. Declare it there.")
            yield row, _number(text)

    def _known(self, name: str) -> int:
        if name not in self.columns:
            raise InputError(f"the column {name!r:.40} is not in COLUMNS. Declare it there.")
        return self.columns[name]

    def _require_one_set(self, name: str) -> None:
        if (first := self.sets.setdefault(self.section, name)) != name:
            raise InputError(f"{self.section} has two sets, {first!r} and {name!r}. Keep one.")

    def _limits(self, row: str) -> tuple[float, float]:
        kind, level = self.kinds[row], self.by_row["RHS"].get(row, 0.0)
        width = self.by_row["RANGES"].get(row, 0.0 if kind == "E" else math.inf)
        length = math.inf if abs(width) >= NO_BOUND else abs(width)
        if kind == "G" or (kind == "E" and width >= 0):
            return level, (level + length if length < math.inf else length)
        return (level - length if length < math.inf else -length), level

    def _program(self) -> QP:
        if not (n := len(self.columns)):
            raise InputError("It has no COLUMNS, so there is nothing to solve.")
        if self.objective and self.kinds.get(self.objective) != "N":
            raise InputError(f"OBJNAME is {self.objective!r}, which is not a row of kind N.")
        rows = {row: k for k, row in enumerate(row for row, kind in self.kinds.items() if kind != "N")}
        A = _sparse({(rows[r], j): v for (r, j), v in self.entries.items() if r in rows}, (len(rows), n))
        P = _sparse(self.curvature, (n, n))
        if not is_symmetric(P):
            raise InputError("QMATRIX is not symmetric. List both triangles, or name the section QUADOBJ.")
        limits = [self._limits(row) for row in rows]
        for column in range(n):
            most = self.upper.get(column, math.inf)
            # A negative upper bound with no lower one frees the column below, by the usual convention.
            limits.append((self.lower.get(column, -math.inf if most < 0 else 0.0), most))
        lower, upper = np.array(limits).T
        A = sp.vstack([A, sp.eye_array(n)])
        q = [self.entries.get((self.objective, column), 0.0) for column in range(n)]
        constant = -self.by_row["RHS"].get(self.objective, 0.0)  # it stands on the other side
        return QP.from_arrays(P, q, A, lower, upper, constant, self.sense)


def _sparse(entries: dict[tuple[int, int], float], shape: tuple[int, int]) -> sp.csr_array:
    places = np.array(list(entries), dtype=np.int32).reshape(-1, 2)
    return sp.csr_array((list(entries.values()), places.T), shape=shape, dtype=float)
