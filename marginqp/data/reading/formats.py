"""Which reader a file gets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.data.reading.arff import is_arff, read_arff
from marginqp.data.reading.binary import read_mat, read_npz, read_parquet
from marginqp.data.reading.delimited import read_delimited
from marginqp.data.reading.libsvm import read_libsvm
from marginqp.data.reading.options import Options, Precedent
from marginqp.data.reading.sheet import Sheet
from marginqp.data.reading.source import as_text, contents, is_libsvm
from marginqp.data.reading.unread import refuse_unread_format


def open_sheet(path: Path, options: Options, precedent: Precedent) -> Sheet:
    """The contents decide, since data files carry every extension and none."""
    report(f"reading {path.name}")
    raw, format = contents(path), options.format
    if format is None:
        refuse_unread_format(raw)
    if format == "parquet" or (format is None and raw.startswith(b"PAR1\x15")):
        return read_parquet(raw, options)
    if format == "npz" or (format is None and raw.startswith((b"PK\x03\x04", b"\x93NUMPY"))):
        return read_npz(raw, options)
    # Version 4 has no signature, and starts with a small binary number.
    is_mat = raw[124:128] in (b"\0\1IM", b"\1\0MI") or (path.suffix.lower() == ".mat" and b"\0\0" in raw[:4])
    if format == "mat" or (format is None and is_mat):
        return read_mat(raw, options)
    text = as_text(raw, options.encoding)
    if format == "arff" or (format is None and is_arff(text)):
        return read_arff(text, options)
    if format == "libsvm" or (format is None and options.delimiter is None and is_libsvm(text)):
        return read_libsvm(text, options, precedent)
    return read_delimited(text, options, precedent)


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Errors in this block name the file."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
