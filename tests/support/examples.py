"""Runs the examples of one page of the manual, and holds the output that the page shows against the real one.

    python -m tests.support.examples docs/start.md             # exits with 1 if an output is not true
    python -m tests.support.examples docs/start.md --update    # writes the real output in its place

A page's blocks run in order, in one namespace and an empty folder.

- A `python` block that prints must be followed by a `text` block with what it prints.
- A `python` block whose first line is a comment such as `# notes.py` is saved as that file, and is not run.
- A `console` block has one command after `$ `, and then its output. An `sh` block is not run.

A line of `...` stands for any lines. Times, and numbers at the size of rounding, differ between machines, so
they match any other such number.
"""

import io
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from functools import cache
from pathlib import Path

from tests.support import ROOT

_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
_TIME = re.compile(r"[\d.,]+(?:e-\d+)? (?:us|ms|s)\b|[\d.]+(?:x| times) (?=as|faster|slower)")
_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)")
_ROUNDING = 1e-7


def shows(shown, real):
    """Whether the lines that a page shows are those that were printed."""
    shown, real = ([_parts(line) for line in text.splitlines() if line.strip()] for text in (shown, real))

    @cache
    def rest_matches(i, j):
        if i == len(shown):
            return j == len(real)
        if shown[i] == ["..."]:
            return any(rest_matches(i + 1, k) for k in range(j, len(real) + 1))
        return j < len(real) and _same_line(shown[i], real[j]) and rest_matches(i + 1, j + 1)

    return rest_matches(0, 0)


def _parts(line):
    """Words and numbers in turn. The widths of a table's columns follow its numbers, so they are left out."""
    line = re.sub(r"-{3,}", "---", _TIME.sub("TIME", line))
    return [" ".join(part.split()) for part in _NUMBER.split(line)]


def _same_line(shown, real):
    numbers = zip(shown[1::2], real[1::2], strict=False)
    return shown[::2] == real[::2] and all(_same_number(float(a), float(b)) for a, b in numbers)


def _same_number(a, b):
    return math.isclose(a, b, rel_tol=1e-4) or max(abs(a), abs(b)) < _ROUNDING


def _printed(code, namespace):
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    return printed.getvalue()


def _output_of(command):
    command = re.sub(r"^marginqp", f"{shlex.quote(sys.executable)} -m marginqp", command)
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": variables}
    return subprocess.run(command, shell=True, **options).stdout


def with_real_output(page):
    """The page's text, with the real output wherever it shows another."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}

    def run(block):
        language, source, shown = block.groups("")
        first, _, rest = source.partition("\n")
        if language == "console":
            shown, real = rest, _output_of(first.removeprefix("$ "))
        elif file := re.fullmatch(r"# (\w+\.py)", first):
            Path(file[1]).write_text(source, encoding="utf-8")
            return block[0]
        else:
            above = "\n" * (text.count("\n", 0, block.start()) + 1)  # so that an error names the page's line
            real = _printed(compile(above + source, page, "exec"), namespace)
        if shows(shown, real):
            return block[0]
        real = "".join(f"{line.rstrip()}\n" for line in real.strip("\n").splitlines())
        if language == "console":
            return f"```console\n{first}\n{real}```\n"
        return f"```python\n{source}```\n" + (f"\n```text\n{real}```\n" if real else "")

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return _BLOCK.sub(run, text)


if __name__ == "__main__":
    import difflib

    os.environ |= {"COLUMNS": "100", "MPLBACKEND": "agg"}
    page = Path(sys.argv[1]).resolve()
    before, after = page.read_text(encoding="utf-8"), with_real_output(page)
    sys.stdout.writelines(difflib.unified_diff(before.splitlines(True), after.splitlines(True), n=1))
    if "--update" in sys.argv:
        page.write_text(after, encoding="utf-8")
    elif before != after:
        sys.exit(1)
