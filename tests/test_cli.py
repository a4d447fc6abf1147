import subprocess
import sys

import pytest

import marginqp as mq


@pytest.fixture
def points(tmp_path):
    file = tmp_path / "points.csv"
    file.write_text("x,label\n1.5,no\n3.5,yes\n0.5,no\n")
    return file


def test_solve(cli, points):
    run = cli("solve", points, "-C", 10, "--json")
    assert run.code == 0
    assert {name: run.json[name] for name in ("status", "n", "d")} == {"status": "optimal", "n": 3, "d": 1}
    assert run.json["objective"] == pytest.approx(0.5)
    assert "duality_gap" in cli("solve", points, "-f", "hinge", "-p", "lam=0.1").out


def test_an_answer_that_is_not_certified_exits_with_1(cli, points):
    run = cli("solve", points, "--backend", "subgradient")
    assert (run.code, "Not certified" in run.out) == (1, True)
    assert cli("check", points, "-f", "soft_margin", "-f", "squared_hinge").code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-C", 0], "C must be"),
        (["--backend", "nope"], "installed ones"),
        (["-f", "nope"], "soft_margin"),
        (["--gamma", 2], "no gamma"),
        (["-p", "C"], "NAME=VALUE"),
    ],
)
@pytest.mark.parametrize("command", ["solve", "check"])
def test_bad_input_exits_with_2(cli, points, command, arguments, cause):
    run = cli(command, points, *arguments)
    assert (run.code, run.out) == (2, "")
    assert cause in run.err


def test_labels_cannot_drive_the_terminal(cli, tmp_path):
    file = tmp_path / "labels.csv"
    file.write_text("x,label\n1.5,[bold]a\n3.5,\x1b[2Jb\n0.5,[bold]a\n")
    run = cli("solve", file)
    assert run.code == 0
    assert "\x1b" not in run.out + run.err


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "marginqp", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert "numpy" not in imports


def test_every_public_name_loads():
    assert [name for name in mq.__all__ if getattr(mq, name, None) is None] == []
