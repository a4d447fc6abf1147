"""Which reader a file gets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from marginqp.core.errors import InputError
from marginqp.core.progress import report
from marginqp.data.reading.binary import read_npz, read_parquet
from marginqp.data.reading.delimited import read_delimited
from marginqp.data.reading.libsvm import read_libsvm
from marginqp.data.reading.options import Options
from marginqp.data.reading.sheet import Sheet
from marginqp.data.reading.source import as_text, contents, is_libsvm


def open_sheet(path: Path, options: Options, usual_decimal: str | None = None) -> Sheet:
    """The contents decide, since data files carry every extension and none."""
    report(f"reading {path.name}")
    raw, kind = contents(path), options.format
    if kind == "parquet" or (kind is None and raw.startswith(b"PAR1\x15")):
        return read_parquet(raw, options)
    if kind == "npz" or (kind is None and raw.startswith((b"PK\x03\x04", b"\x93NUMPY"))):
        return read_npz(raw, options)
    text = as_text(raw, options.encoding)
    if kind == "libsvm" or (kind is None and options.delimiter is None and is_libsvm(text)):
        return read_libsvm(text, options)
    return read_delimited(text, options, usual_decimal)


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Errors in this block name the file."""
    try:
        yield
    except InputError as error:
        named = type(error)(f"{path}: {error}")
        if " --" in str(error):
            named.add_note("In Python the options are keywords: --missing drop is missing='drop'.")
        raise named from None
