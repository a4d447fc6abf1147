"""LIBSVM files: on each line a label, then index:value for the cells that are not zero."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

from marginqp.core.errors import InputError, TooLargeError
from marginqp.core.progress import report
from marginqp.data.dataset import MAX_FEATURES, MAX_MAGNITUDE
from marginqp.data.reading.cells import as_numpy, coded_column, is_number, tidy
from marginqp.data.reading.options import Options, Precedent
from marginqp.data.reading.sheet import Sheet, comma_list

FROM_ZERO = "indices count from 0"
#: The text that is parsed at once, which bounds the memory for its intermediate arrays.
_BLOCK_BYTES = 2**22
#: With each pair on a line of its own, the pairs are a table of two columns that Arrow reads quickly.
_ONE_PAIR_A_LINE = bytes.maketrans(b" \t", b"\n\n")
_UNUSUAL_START = re.compile(rb'\s*(?:"([^"]*)"|([^\s:]+)(?!\S))?\s*(?:qid:\S*\s*)?')
_PAIR = re.compile(r"([0-9]+):([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)")


@dataclass
class _ParsedLines:
    lines: list[int] = field(default_factory=list)
    labels: list[bytes] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)


def read_libsvm(text: bytes, options: Options, precedent: Precedent) -> Sheet:
    if precedent.kernel:
        text = re.sub(rb"0:\?(?<!\S0:\?)", b"0:0", text)  # LIBSVM's manual writes a test row's serial so
    rows, skipped = _ParsedLines(), _title_lines(text, options)
    parts = [_pairs(block, rows) for block in _blocks(text, rows, max(skipped, default=options.skip or 0))]
    if not rows.lines:
        raise InputError("It has no rows. Check that the export succeeded.")
    indices, values = (np.concatenate(part) for part in zip(*parts, strict=True))
    starts = np.concatenate([[0], np.cumsum(rows.sizes)])

    def place(row: int) -> str:
        return f"line {rows.lines[row]}"

    has_zero = indices.min(initial=1) == 0
    zero_based = has_zero if options.zero_based is None else options.zero_based
    if has_zero and not zero_based:
        row = int(np.searchsorted(starts, np.argmin(indices), "right")) - 1
        raise InputError(
            f"There is an index 0 on {place(row)}, but the columns count from 1. If both the training file "
            "and this one count from 0, train with --zero-based."
        )
    indices -= not zero_based
    starts = starts.astype(np.int32 if len(values) < 2**31 else np.int64)
    X = sp.csr_array((values, indices, starts), shape=(len(rows.lines), indices.max(initial=0) + 1))
    X.sort_indices()
    if not X.has_canonical_format:
        cells = X.tocoo()
        at = np.argmax((np.diff(cells.row) == 0) & (np.diff(cells.col) == 0))
        raise InputError(
            f"The index {cells.col[at] + (not zero_based)} is twice on {place(cells.row[at])}. Delete one."
        )
    distinct = {label: code for code, label in enumerate(dict.fromkeys(rows.labels))}
    codes = np.fromiter(map(distinct.__getitem__, rows.labels), np.intp)
    label = coded_column(("label", 0), [word.decode() for word in distinct], codes, na=options.na)
    notes = [f"skipped line{'s' * (len(skipped) > 1)} {comma_list(skipped)}"] * bool(skipped)
    notes += [FROM_ZERO] * bool(zero_based)
    return Sheet(X.shape[0], matrix=X, label=label, notes=notes, place=place, zero_based=bool(zero_based))


def _title_lines(text: bytes, options: Options) -> list[int]:
    """The lines of words above the data. A lone word is a label if labels are words."""
    titles: dict[int, int] = {}
    for number, line in enumerate(io.BytesIO(text) if options.skip is None else (), 1):
        if not (words := line.partition(b"#")[0].decode().split(None, 2)):
            continue
        numeric = is_number(tidy(words[0].strip('"')))
        has_pair = any(re.match(r"(qid|-?\d+):", word) for word in words[:2]) or re.match(
            rb'"[^"]*"\s+\d+:', line
        )
        if has_pair or (numeric and (len(words) == 1 or words[1][0].isdigit())):
            return [number for number, count in titles.items() if numeric or count > 1]
        titles[number] = len(words)
    return []


def _blocks(text: bytes, rows: _ParsedLines, skip: int) -> Iterator[list[bytes]]:
    """The pairs of each line, a few megabytes at a time. Adds each line's other facts to `rows`."""
    stream, done = io.BytesIO(text), 0
    while lines := stream.readlines(_BLOCK_BYTES):
        block = []
        for number, line in enumerate(lines, done + 1):
            words = (line[: line.index(b"#")] if b"#" in line else line).split(None, 1)
            if not words or number <= skip or line.startswith(b"```"):
                continue
            label, pairs = words if len(words) == 2 else (words[0], b"")
            if b":" in label or b'"' in label or pairs.startswith(b"qid:"):
                line = b" ".join(words)
                start: Any = _UNUSUAL_START.match(line)
                label, pairs = start[1] or start[2] or b"", line[start.end() :]
            rows.lines.append(number)
            rows.labels.append(label)
            rows.sizes.append(pairs.count(b":"))
            block.append(pairs)
        done += len(lines)
        report(f"reading line {done:,}")
        yield block


def _pairs(block: list[bytes], rows: _ParsedLines) -> tuple[Any, Any]:
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n".join([b"index:value", *block, b""]).translate(_ONE_PAIR_A_LINE)),
            parse_options=pyarrow.csv.ParseOptions(delimiter=":", quote_char=False),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types={"index": pa.int32(), "value": pa.float64()}, null_values=[]
            ),
        )
    except pa.ArrowInvalid:
        _refuse(block, rows)
    indices, values = map(as_numpy, table.columns)
    within = 0 <= indices.min(initial=0) <= indices.max(initial=0) <= MAX_FEATURES
    if not (within and np.abs(values).max(initial=0) <= MAX_MAGNITUDE):
        _refuse(block, rows)
    return indices, values


def _refuse(block: list[bytes], rows: _ParsedLines) -> NoReturn:
    for line, pairs in zip(rows.lines[-len(block) :], block, strict=True):
        for word in re.findall(r"[^ \t\n]+", pairs.decode()):
            where = f"Line {line} has {comma_list([repr(word)])}"
            if not (pair := _PAIR.fullmatch(word)):
                raise InputError(
                    f"{where}, where LIBSVM's format needs index:value, with a whole index and a finite "
                    "number that uses a decimal point. Correct it, or use --format csv if this is a table."
                )
            if float(pair[1]) > MAX_FEATURES:
                raise TooLargeError(
                    f"{where}, and the limit for an index is {MAX_FEATURES:,}. Renumber them."
                )
            if abs(float(pair[2])) > MAX_MAGNITUDE:
                raise InputError(f"{where}, past the limit of {MAX_MAGNITUDE:g}. Rescale the feature.")
    raise InputError(f"Lines {rows.lines[-len(block)]} to {rows.lines[-1]} are not in LIBSVM's format.")
