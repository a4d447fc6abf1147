"""The contents of a file, and which kind of file it is."""

import importlib
import json
import lzma
import re
import zlib
from os import PathLike
from pathlib import Path

from marginqp.core.errors import InputError

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\xfd7zXZ": "lzma"}
_LIBSVM_LINE = re.compile(
    rb'^[ \t]*(?:(?:"[^"\n]*"|[^\s:,;]+)[ \t]+)?(?:qid:\d+[ \t]+)?'
    rb"-?\d+:(?:[^\s:,;]+[ \t]*(?:$|#)|[^\s:;]+[ \t]+-?\d+:)",
    re.MULTILINE,
)


def contents(path: Path) -> bytes:
    """The file's bytes, decompressed."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read it ({error.strerror}). Check the path.") from None
    for signature, module in _COMPRESSIONS.items():
        if re.match(signature, raw):
            try:
                return importlib.import_module(module).decompress(raw)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"The compressed file is damaged ({error}). Fetch it again.") from None
    return raw


def as_text(raw: bytes, encoding: str | None) -> bytes:
    """UTF-8 with no byte-order mark, and with \\n at the end of each line."""
    encoding = encoding or json.detect_encoding(raw)
    try:
        if encoding != "utf-8" or not raw.isascii():
            raw = raw.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Give --encoding cp1252, for example.") from None
    except UnicodeError as error:
        raise InputError(
            f"It is not {encoding} text ({error}). Name its encoding, as in --encoding cp1252, "
            "or save it as UTF-8."
        ) from None
    if b"\r" in raw:
        raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return raw


def is_libsvm(text: bytes) -> bool:
    return bool(_LIBSVM_LINE.search(text[: text.find(b"\n", 2**14) + 1 or None]))


def refuse_overwrite(target: str | PathLike[str], *inputs: str | PathLike[str] | None) -> None:
    """Raise if writing `target` would replace one of the `inputs`, under any of its names."""
    for given in inputs:
        if given and Path(target).exists() and Path(given).exists() and Path(target).samefile(given):
            raise InputError(f"Writing {target} would destroy the input {given}. Choose another name.")


def require_replaceable(target: str | PathLike[str], start: bytes, kind: str) -> None:
    """Raise unless `target` is new, empty, or an earlier output, whose first bytes match `start`."""
    path = Path(target)
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write {target}. Name a file in an existing folder.")
    if path.is_file():
        with path.open("rb") as file:
            if not (head := file.read(4096)) or re.match(start, head):
                return
    if path.exists():
        raise InputError(f"{target} is not {kind}, and writing would destroy it. Choose another name.")
