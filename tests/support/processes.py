"""Python in a process of its own, for what depends on the environment or on the order of imports."""

import os
import subprocess
import sys
from pathlib import Path

import marginqp


def python(*arguments, cwd=None, **variables):
    """The bytes that a successful run prints."""
    variables = {"PYTHONPATH": Path(marginqp.__file__).parents[1], **variables}
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout
