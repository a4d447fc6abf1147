import json
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from marginqp.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs the command line in this process."""
    monkeypatch.delenv("COLUMNS", raising=False)  # or the tables would wrap at the width of this terminal

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return Run(
            stop.value.code, out, err.replace("\n  ", " ")
        )  # a message wraps where a path's length says

    return run
