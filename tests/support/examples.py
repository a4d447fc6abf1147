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
from pathlib import Path

from tests.support import ROOT

_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
_TIME = re.compile(r"[\d.,]+(?:e-\d+)? (?:us|ms|s)\b|[\d.]+(?:x| times) (?=as|faster|slower)")
_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)")
_ROUNDING = 1e-7


def shows(shown, real):
    """Whether the text that a page shows is what was printed, wherever its lines break."""
    pieces, real = [_words(piece) for piece in re.split(r"^\.\.\.$", shown, flags=re.M)], _words(real)

    def rest_matches(pieces, start):
        end = start + len(pieces[0])
        if end > len(real) or not all(map(_same_word, pieces[0], real[start:end])):
            return False
        if len(pieces) == 1:
            return end == len(real)
        return any(rest_matches(pieces[1:], later) for later in range(end, len(real) + 1))

    return rest_matches(pieces, 0)


def _words(text):
    """The widths of a table's columns follow its numbers, so they are left out."""
    text = re.sub(r"-{3,}", "---", _TIME.sub("TIME", " ".join(text.split())))
    return _NUMBER.sub(r" \1 ", text).split()


def _same_word(a, b):
    return a == b or bool(_NUMBER.fullmatch(a) and _NUMBER.fullmatch(b) and _same_number(float(a), float(b)))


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
    return subprocess.run(command, shell=True, **options).stdout.replace(os.getcwd(), "/your/folder")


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
